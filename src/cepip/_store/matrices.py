"""The genes × genes matrices of a stored CS-CORE result."""

import numpy as np
import pandas as pd

from .._read.expression import Expression
from .._runtime.errors import check_choice
from .stored import Stored

_VALUES = ("est", "delta", "est_first", "est_second", "ci_low", "ci_high", "test_stat", "pval", "pval_adj", "clipped")


def gene_matrix(stored: Stored, value: str, subset: object | None) -> pd.DataFrame:
    """Return one matrix, without the genes that have since been dropped."""
    entry, params = stored.entry, stored.params
    check_choice("value", value, entry["matrices"])
    rows, columns = (pd.Index(np.asarray(entry[name], object)) for name in ("row_genes", "column_genes"))
    present = (stored.genes or Expression(stored.adata)).labels
    if stored.adata.n_vars == entry["n_vars"]:  # at most renamed
        present = columns
    matrix = entry["matrices"][value][stored.subsets.index(stored.pick(subset))]
    keep_rows, keep_columns = rows.isin(present) | (params.get("goi") is not None), columns.isin(present)
    return pd.DataFrame(matrix[np.ix_(keep_rows, keep_columns)], rows[keep_rows], columns[keep_columns])


def pair_table(stored: Stored, subset: object | None) -> pd.DataFrame:
    """Return the matrices as one table, with each pair of different genes once."""
    parts = []
    for level in stored.subsets if subset is None else [stored.pick(subset)]:
        matrices = {name: gene_matrix(stored, name, level) for name in _VALUES if name in stored.entry["matrices"]}
        rows, columns = matrices["pval"].axes
        # A column that is also a row counts only for the rows before it.
        as_row = np.arange(columns.size) if stored.params.get("goi") is None else rows.get_indexer(columns)
        first, second = np.nonzero((as_row < 0) | (as_row > np.arange(rows.size)[:, None]))
        values = {name: matrix.to_numpy()[first, second] for name, matrix in matrices.items()}
        parts.append(pd.DataFrame({"subset": level, "gene_1": rows[first], "gene_2": columns[second], **values}))
    return pd.concat(parts, ignore_index=True)
