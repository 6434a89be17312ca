"""CS-CORE, and its differences between two groups."""

from typing import Any

import numpy as np
import pandas as pd

from ... import get
from ..._runtime.errors import counted
from ..methods import CS_CORE, adjusted_for
from ..part import Part, records
from ..text import FDR, TOP, Block, Passage, TextTable, estimate, first_of, number, p_value, series, stated

_MAX_ROWS = 2 * TOP
_MAX_SAID = 3


def _tested_pairs(part: Part, size: str) -> pd.DataFrame:
    """Return the pairs that have a p, clearest first."""
    pairs = get.cscore_pairs(part.stored.adata, key=part.stored.key, subset=part.subset).dropna(subset="pval")
    return pairs.iloc[np.lexsort((-pairs.get("test_stat", pairs[size]).abs(), pairs["pval"]))]


def _pair(row: dict[str, Any]) -> str:
    return f"{row['gene_1']} with {row['gene_2']}"


def cscore(part: Part) -> Passage:
    """Name the pairs of genes that are most clearly co-expressed."""
    found, params, pairs = part.summary, part.params, _tested_pairs(part, "est")
    clear = pairs[pairs["pval_adj"] < FDR]
    finding = (
        f"By CS-CORE, {len(clear):,} of {counted(len(pairs), 'pair')} of genes are clearly correlated (FDR < {FDR}) in "
        f"{counted(found['n_cells'], 'cell')}"
    )
    if len(clear):
        best = series(f"{_pair(row)} ({number(row['est'], '+.2f')})" for row in records(clear.head(_MAX_SAID)))
        finding += f", {(clear['est'] < 0).sum():,} of them negatively. The clearest: {best}"
    table = TextTable(
        f"Correlations by CS-CORE, which stop at ±1, with the clearest first.{first_of(_MAX_ROWS, len(pairs))}",
        ["Genes", "Correlation", "FDR"],
        [[_pair(row), number(row["est"], "+.2f"), p_value(row["pval_adj"])] for row in records(pairs.head(_MAX_ROWS))],
    )
    within = " within donors" if params.get("donor_key") else ""
    trust = "CS-CORE was not told the donors, so genes that merely differ between donors can seem co-expressed."
    method = f"Co-expression{within} was estimated from raw counts with CS-CORE ({CS_CORE.tag}"
    if params.get("method") == "robust":
        method += "; robust variant"
    method += f"){adjusted_for(params['covariates'])}"
    return Passage(
        "coexpression",
        [f"{finding}."],
        [table] if len(pairs) else [],
        ["CS-CORE's FDR rests on the cells, within donors, and so holds for these donors." if within else trust],
        [f"{method}, with Benjamini–Hochberg correction."],
    )


def diff_cscore(part: Part) -> Passage:
    """Name the pairs of genes whose correlation differs most clearly."""
    found, pairs = part.summary, _tested_pairs(part, "delta")
    first, second, n_permutations = found["first"], found["second"], int(found["n_permutations"])
    clear, design = pairs[pairs["pval_adj"] < FDR], counted(found["n_cells"], "cell")
    if "n_donors_first" in found:
        design += f"; donors: {found['n_donors_second']:.0f} {second} and {found['n_donors_first']:.0f} {first}"
        if found["n_donors_both"]:
            design += f", with {found['n_donors_both']:.0f} on both sides"

    def change(row: dict[str, Any]) -> str:
        return estimate(row["delta"], row.get("ci_low", np.nan), row.get("ci_high", np.nan))

    def said(row: dict[str, Any]) -> str:
        return (
            f"{_pair(row)}, {number(row['est_second'])} against {number(row['est_first'])}: a difference of "
            f"{change(row).replace('(', '(95% interval ')}, {stated('FDR', row['pval_adj'])}"
        )

    groups = f"in {second} against {first} ({design})"
    if pairs.empty:
        finding = f"No pair of genes could be tested {groups}."
    elif clear.empty:
        finding = f"Of {counted(len(pairs), 'pair')} of genes, none has a clearly different correlation {groups}, "
        finding += f"which does not rule out differences. The nearest is {said(records(pairs)[0])}."
    else:
        finding = f"Of {counted(len(pairs), 'pair')} of genes, {len(clear):,} {'has' if len(clear) == 1 else 'have'} a "
        finding += f"clearly different correlation {groups}. The clearest is {said(records(clear)[0])}."
    details: list[Block] = []
    if len(clear) > 1:
        genes = pd.concat([clear["gene_1"], clear["gene_2"]]).value_counts().head(TOP)
        details.append(f"The genes in most such pairs: {series(f'{gene} ({n})' for gene, n in genes.items())}.")
    difference = "Difference (95% interval)" if "ci_low" in pairs else "Difference"
    table = TextTable(
        f"Correlations by CS-CORE, with the clearest difference first.{first_of(_MAX_ROWS, len(pairs))}",
        ["Genes", f"In {second}", f"In {first}", difference, "FDR"],
        [
            [_pair(row), number(row["est_second"]), number(row["est_first"]), change(row), p_value(row["pval_adj"])]
            for row in records(pairs.head(_MAX_ROWS))
        ],
    )
    trust = "Differences in correlation were tested with donors as the replicates."
    if n_permutations:
        trust += f" With {n_permutations:,} permutations, no p can be below {2 / (n_permutations + 1):.2g}."
    test = (
        f"{n_permutations:,} permutations of the donors' labels"
        if n_permutations
        else "a leave-one-donor-out jackknife"
    )
    method = (
        f"CS-CORE correlations ({CS_CORE.tag}) were compared between {second} and {first} by {test}, with "
        "Benjamini–Hochberg correction."
    )
    return Passage("coexpression", [finding], [*details, table] if len(pairs) else details, [trust], [method])
