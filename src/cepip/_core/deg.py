"""Differential expression between the four groups, by donor or by cell."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal

import numpy as np
from scipy import sparse

from .arrays import Array, Bools, Floats, Ints
from .blocks.matrix import Matrix, runs_of
from .errors import AnalysisError, arg, check_choice, check_number
from .labels import GROUPS
from .parallel import thread_map
from .ranks.columns import rank_sums
from .ranks.order import adjust_fdr, normal_p, rank_sum_variance, signed_ranks

Unit = Literal["donor", "cell"]

CONTRASTS = ("PostIP_vs_PreIP", "NMPost_vs_NMPre", "PostIP_vs_NMPost", "PreIP_vs_NMPre")


@dataclass(frozen=True)
class DegSettings:
    """The thresholds of `tl.deg`."""

    unit: Unit = "donor"
    min_cells: int = 10
    min_pct: float = 0.05
    min_cells_donor: int = 3
    min_donors: int = 5
    min_pct_donors: float = 0.05
    fdr: float = 0.05
    lfc: float = 0.25

    def __post_init__(self) -> None:
        check_choice("unit", self.unit, Unit)
        for name in ("min_cells", "min_cells_donor", "min_donors"):
            check_number(name, getattr(self, name), 1, whole=True)
        for name in ("min_pct", "min_pct_donors", "fdr"):
            check_number(name, getattr(self, name), 0, 1)
        check_number("lfc", self.lfc, 0)


@dataclass(frozen=True)
class GroupTotals:
    """One subset's totals by group and donor. By cell, all cells count as one donor's."""

    sizes: Ints
    sums: Floats
    """Groups × donors × genes, before the log."""
    positive: Ints
    """Groups × genes."""

    @cached_property
    def is_finite(self) -> Bools:
        """The genes that have a value in every cell."""
        return np.isfinite(self.sums.sum(axis=(0, 1)))


@dataclass(frozen=True)
class Contrast:
    """Two groups of one subset, and the genes expressed enough to be tested."""

    totals: GroupTotals
    pair: list[int]
    donors: Ints
    genes: Ints
    pct: Floats
    """2 × tested genes."""

    def log2fc(self, genes: Ints) -> Floats:
        """Return donors × genes."""
        first, second = (
            np.log2(
                self.totals.sums[group][np.ix_(self.donors, genes)] / self.totals.sizes[group, self.donors, None] + 1
            )
            for group in self.pair
        )
        return first - second


def paired_donors(totals: GroupTotals, pair: list[int], settings: DegSettings) -> Ints:
    """Return the donors with enough cells in both groups."""
    return np.flatnonzero(
        totals.sizes[pair].min(axis=0) >= (settings.min_cells_donor if settings.unit == "donor" else 1)
    )


def prepare(totals: GroupTotals, pair: list[int], settings: DegSettings) -> Contrast:
    """Check that a contrast can be tested, and choose its genes."""
    sizes = totals.sizes[pair].sum(axis=1)
    if sizes.min() < settings.min_cells:
        small = GROUPS[pair[int(sizes.argmin())]]
        raise AnalysisError(f"{small} has {sizes.min()} cells, and {arg('min_cells')} is {settings.min_cells}.")
    donors = paired_donors(totals, pair, settings)
    if settings.unit == "donor" and donors.size < settings.min_donors:
        raise AnalysisError(
            f"{donors.size} donors have {settings.min_cells_donor} cells in both groups, "
            f"and {arg('min_donors')} is {settings.min_donors}."
        )
    pct = totals.positive[pair] / sizes[:, None]
    genes = np.flatnonzero((pct.max(axis=0) >= settings.min_pct) & totals.is_finite)
    return Contrast(totals, pair, donors, genes, pct[:, genes])


def compare_by_donor(contrast: Contrast, settings: DegSettings) -> dict[str, Array]:
    """Test each gene's per-donor fold changes against zero."""
    log2fc, excess, variance, n = np.empty((4, contrast.genes.size))
    for part in runs_of(np.full(contrast.genes.size, contrast.donors.size), 2**17):
        changes = np.ascontiguousarray(contrast.log2fc(contrast.genes[part]).T)
        ranks = signed_ranks(changes)
        log2fc[part], excess[part], variance[part], n[part] = (
            changes.mean(axis=1),
            ranks.excess,
            ranks.variance,
            ranks.n,
        )
    testable = np.where(n >= 3, 1.0, np.nan)
    columns = {
        "log2fc": log2fc * testable,
        "pval": normal_p(excess, variance, two_sided=True) * testable,
        "r_rb": 4 * excess / (n * (n + 1) * testable),
        "auc": np.full(n.size, np.nan),
        "n_donors": np.full(n.size, float(contrast.donors.size)),
    }
    return _table(contrast, columns, n / contrast.donors.size >= settings.min_pct_donors, settings)


def compare_by_cell(
    matrix: Matrix, groups: Ints, contrasts: list[Contrast], settings: DegSettings
) -> Iterator[dict[str, Array]]:
    """Rank each gene once, and test it in every contrast."""
    genes = np.unique(np.concatenate([contrast.genes for contrast in contrasts]))
    pairs = np.array([contrast.pair for contrast in contrasts])
    compared = np.isin(groups, pairs)
    rank_panel = partial(_rank_panel, groups[compared].astype(np.uint8), pairs, matrix.n_threads)
    entries = contrasts[0].totals.positive[np.unique(pairs)].sum(axis=0)[genes]
    panels = matrix.take_cells(compared).take_genes(genes).map_genes(rank_panel, entries)
    sums = np.concatenate([np.empty((0, len(pairs), 2)), *panels])
    for position, contrast in enumerate(contrasts):
        u, ties = sums[np.searchsorted(genes, contrast.genes), position].T
        n_first, n_second = contrast.totals.sizes[contrast.pair, 0].tolist()
        variance = rank_sum_variance(n_first, n_second, ties)
        auc = u / (n_first * n_second)
        columns = {
            "log2fc": contrast.log2fc(contrast.genes)[0],
            "pval": normal_p(u - n_first * n_second / 2, variance, two_sided=True),
            "r_rb": 2 * auc - 1,
            "auc": auc,
            "n_donors": np.full(u.size, np.nan),
        }
        yield _table(contrast, columns, np.ones(u.size, bool), settings)


def _rank_panel(groups: Ints, pairs: Ints, n_threads: int, panel: sparse.csc_array, _: Ints) -> Floats:
    parts = runs_of(np.diff(panel.indptr), 2**19)
    return np.concatenate(
        list(thread_map(lambda part: rank_sums(panel[:, part], groups, len(GROUPS), pairs), parts, n_threads))
    )


def _table(contrast: Contrast, columns: dict[str, Array], keep: Array, settings: DegSettings) -> dict[str, Array]:
    table = {"gene": contrast.genes, **columns, "pct_first": contrast.pct[0], "pct_second": contrast.pct[1]}
    rows = np.flatnonzero(keep)
    rows = rows[np.lexsort((-np.abs(columns["log2fc"][rows]), columns["pval"][rows]))]
    table = {name: values[rows] for name, values in table.items()}
    adjusted = adjust_fdr(table["pval"])
    significant = (adjusted < settings.fdr) & (np.abs(table["log2fc"]) >= settings.lfc)
    return table | {"pval_adj": adjusted, "significant": significant}
