"""The genes × genes matrices of a stored CS-CORE result."""

import numpy as np
import pandas as pd

from .._core.errors import check_choice
from .._read.expression import Expression
from .stored import Stored


def gene_matrix(stored: Stored, value: str, subset: object | None) -> pd.DataFrame:
    """Return one matrix, without the genes that have since been dropped."""
    entry, params = stored.entry, stored.params
    check_choice("value", value, entry["matrices"])
    rows, columns = (pd.Index(np.asarray(entry[name], object)) for name in ("row_genes", "column_genes"))
    use_raw = params["use_raw"] and stored.adata.raw is not None
    var = stored.adata.raw.var if use_raw else stored.adata.var
    symbols = params["gene_symbols"] if params["gene_symbols"] in var.columns else None
    present = Expression(stored.adata, use_raw=use_raw, gene_symbols=symbols).labels
    if stored.adata.n_vars == entry["n_vars"]:  # at most renamed
        present = columns
    matrix = entry["matrices"][value][stored.subsets.index(stored.pick(subset))]
    keep_rows, keep_columns = rows.isin(present) | (params.get("goi") is not None), columns.isin(present)
    return pd.DataFrame(matrix[np.ix_(keep_rows, keep_columns)], rows[keep_rows], columns[keep_columns])
