"""Differential expression between the four groups, by donor or by cell."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal

import numpy as np

from .._runtime.errors import OK, AnalysisError, InputError, Status, arg, check_choice, check_number
from .._runtime.parallel import thread_map
from .arrays import Array, Bools, Floats, Ints
from .blocks.columns import Columns, map_columns
from .blocks.matrix import Matrix, runs_of
from .labels import GROUPS
from .moderated import DonorWeights, moderated_t
from .ranks.columns import rank_sums
from .ranks.order import adjust_fdr, normal_p, normal_z, rank_sum_variance, signed_ranks
from .size_factors import MIN_GENES, best_measured, size_factors

Unit = Literal["donor", "cell"]
DegTest = Literal["moderated", "wilcoxon"]

CONTRASTS = ("PostIP_vs_PreIP", "NMPost_vs_NMPre", "PostIP_vs_NMPost", "PreIP_vs_NMPre")

_FEWEST_CHANGES = 3
"""A gene that changes in fewer donors gets no p."""
_PRIOR_COUNT = 0.5
"""Keeps the moderated test's fold change finite where a group has no count."""


@dataclass(frozen=True)
class DegSettings:
    """The test and the thresholds of `tl.deg`."""

    unit: Unit = "donor"
    test: DegTest = "moderated"
    size_factors: bool = True
    min_cells: int = 10
    min_pct: float = 0.05
    min_cells_donor: int = 3
    min_donors: int = 5
    min_pct_donors: float = 0.05
    fdr: float = 0.05
    lfc: float = 0.25

    def __post_init__(self) -> None:
        check_choice("unit", self.unit, Unit)
        check_choice("test", self.test, DegTest)
        if self.unit == "cell" and self.test == "moderated":
            raise InputError(f"{arg('test', self.test)} compares donors. Leave it out, or pass {arg('unit', 'donor')}.")
        for name in ("min_cells", "min_cells_donor", "min_donors"):
            check_number(name, getattr(self, name), 1, whole=True)
        for name in ("min_pct", "min_pct_donors", "fdr"):
            check_number(name, getattr(self, name), 0, 1)
        check_number("lfc", self.lfc, 0)


@dataclass(frozen=True)
class GroupTotals:
    """One subset's totals by group and donor. By cell, all cells count as one donor's."""

    sizes: Ints
    weights: Floats
    """The sum of the cells' weights: their depths for the moderated test, and otherwise 1."""
    sums: Floats
    """Groups × donors × genes, weighted and before the log."""
    positive: Ints
    """Groups × genes."""
    has_negative: bool = False

    @cached_property
    def is_finite(self) -> Bools:
        """The genes that have a value in every cell."""
        return np.isfinite(self.sums.sum(axis=(0, 1)))

    @cached_property
    def one_count(self) -> float:
        """What a single count adds to a sum that is weighted by depth.

        The target sum is seldom recorded, and a depth may be known only up to a factor. But a cell that has one of the
        scarcest genes has it once, so those genes show the unit. If no gene is scarce, this is a few counts.
        """
        sums, n_cells = self.sums.sum(axis=(0, 1)), self.positive.sum(axis=0)
        seen = self.is_finite & (sums > 0)
        return float(np.quantile(sums[seen] / n_cells[seen], 0.1)) if seen.any() else 1.0


@dataclass(frozen=True)
class Contrast:
    """Two groups of one subset, and the genes expressed enough to be tested."""

    totals: GroupTotals
    pair: list[int]
    donors: Ints
    genes: Ints
    pct: Floats
    """2 × tested genes."""
    weights: Floats
    """2 × donors: those of the totals, times any size factors."""

    def means(self, genes: Ints) -> Floats:
        """Return 2 × genes × donors, before the log."""
        sums = self.totals.sums[np.ix_(np.array(self.pair), self.donors, genes)]
        return np.ascontiguousarray(sums.transpose(0, 2, 1)) / self.weights[:, None]

    def in_parts(self, genes: Ints) -> Iterator[tuple[slice, Floats]]:
        """Yield those means for a few of the genes at a time."""
        for part in runs_of(np.full(genes.size, self.donors.size), 2**17):
            yield part, self.means(genes[part])


def _log2fc(means: Floats, prior: float = 1) -> Floats:
    """Compare two groups' means. The default prior is R's, whose weight depends on the target sum."""
    return np.log2(means[0] + prior) - np.log2(means[1] + prior)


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
            f"only {donors.size} donors have at least {settings.min_cells_donor} cells in both groups, "
            f"and {arg('min_donors')} is {settings.min_donors}."
        )
    pct = totals.positive[pair] / sizes[:, None]
    genes = np.flatnonzero((pct.max(axis=0) >= settings.min_pct) & totals.is_finite)
    contrast = Contrast(totals, pair, donors, genes, pct[:, genes], totals.weights[pair][:, donors])
    is_scaled = settings.test == "moderated" and settings.size_factors and genes.size >= MIN_GENES
    return _with_size_factors(contrast) if is_scaled and donors.size else contrast


def _with_size_factors(contrast: Contrast) -> Contrast:
    genes, depths = contrast.genes, contrast.weights
    absences, abundance = np.empty(genes.size, np.int64), np.empty(genes.size)
    for part, means in contrast.in_parts(genes):
        absences[part], abundance[part] = np.sum(means == 0, axis=(0, 2)), np.einsum("sgd,sd->g", means, depths)
    means = contrast.means(genes[best_measured(absences, abundance)])
    return replace(contrast, weights=depths * size_factors(means, depths, DonorWeights.of(depths).shares))


def compare_by_donor(contrast: Contrast, settings: DegSettings) -> dict[str, Array]:
    """Test each gene's changes within donors against zero."""
    log2fc, excess, variance, n = np.empty((4, contrast.genes.size))
    for part, means in contrast.in_parts(contrast.genes):
        changes = _log2fc(means)
        ranks = signed_ranks(changes)
        log2fc[part], excess[part], variance[part], n[part] = (
            changes.mean(axis=1),
            ranks.excess,
            ranks.variance,
            ranks.n,
        )
    keep, testable = n / contrast.donors.size >= settings.min_pct_donors, n >= _FEWEST_CHANGES
    tested = np.flatnonzero(keep & testable)
    found = np.full((3, n.size), np.nan)
    if settings.test == "wilcoxon":
        rank_sum = excess[tested], variance[tested]
        found[:, tested] = log2fc[tested], normal_z(*rank_sum), normal_p(*rank_sum, two_sided=True)
    elif tested.size:
        found[:, tested] = _moderated(contrast, contrast.genes[tested])
    columns = {
        **dict(zip(("log2fc", "stat", "pval"), found, strict=True)),
        "r_rb": 4 * excess / np.where(testable, n * (n + 1), np.nan),
        "auc": np.full(n.size, np.nan),
        "n_donors": np.full(n.size, float(contrast.donors.size)),
    }
    return _table(contrast, columns, keep, settings)


def _moderated(contrast: Contrast, genes: Ints) -> tuple[Floats, Floats, Floats]:
    """Return the fold change, t and p. Means are compared before the log, since those of logs follow depth."""
    weights, depths = DonorWeights.of(contrast.weights), contrast.weights
    overall, (variance, abundance) = np.empty((2, genes.size)), np.empty((2, genes.size))
    for part, means in contrast.in_parts(genes):
        overall[:, part], variance[part] = means @ weights.shares, weights.variance(means[0] - means[1])
        abundance[part] = np.einsum("sgd,sd->g", means, depths / depths.sum(axis=0) * weights.shares)
    # A gene that varies by rounding alone would spoil the prior of the others.
    varies = (abundance > 0) & (variance > (1e-10 * abundance) ** 2)
    t, p = np.full((2, genes.size), np.nan)
    t[varies], p[varies] = moderated_t(
        (overall[0] - overall[1])[varies], variance[varies], weights.df, abundance[varies]
    )
    # Both groups get the same prior, so the sign is that of t. The shallower one sets how small a mean can be seen.
    prior = _PRIOR_COUNT * contrast.totals.one_count / depths.sum(axis=1).min()
    return _log2fc(np.maximum(overall, 0), prior), t, p


def reach(contrast: Contrast, table: dict[str, Array], settings: DegSettings) -> Status:
    """Say so if no gene passes the FDR, and the donors are too few for one gene to do so however much it changed."""
    n_donors, n_genes = contrast.donors.size, np.count_nonzero(~np.isnan(table["pval"]))
    if settings.unit == "cell" or np.any(table["pval_adj"] < settings.fdr):
        return OK
    if n_donors < _FEWEST_CHANGES:
        return Status("too_few_donors", f"A test needs {_FEWEST_CHANGES} paired donors, and has {n_donors}.")
    unanimous = signed_ranks(np.arange(1.0, n_donors + 1)[None])
    least = normal_p(unanimous.excess, unanimous.variance, two_sided=True)[0]
    if settings.test == "moderated" or not n_genes or least * n_genes < settings.fdr:
        return OK
    return Status(
        "too_few_donors",
        f"With {n_donors} paired donors, a gene that rises in all has a signed-rank p of {least:.2g}, which alone "
        f"cannot reach an FDR of {settings.fdr:g} among {n_genes:,} genes. Pass {arg('test', 'moderated')}.",
    )


def compare_by_cell(
    matrix: Matrix, groups: Ints, contrasts: list[Contrast], settings: DegSettings
) -> Iterator[dict[str, Array]]:
    """Rank each gene once, and test it in every contrast."""
    genes = np.unique(np.concatenate([contrast.genes for contrast in contrasts]))
    pairs = np.array([contrast.pair for contrast in contrasts])
    compared = np.isin(groups, pairs)
    totals, used = contrasts[0].totals, np.unique(pairs)
    sizes = totals.sizes[used, 0]
    room = np.tile(sizes, (genes.size, 1)) if totals.has_negative else totals.positive[np.ix_(used, genes)].T
    rank_panel = partial(_rank_panel, sizes, np.searchsorted(used, pairs), matrix.n_threads)
    labels = np.searchsorted(used, groups[compared]).astype(np.uint8)
    panels = map_columns(matrix.take_cells(compared).take_genes(genes), rank_panel, room, labels)
    sums = np.concatenate([np.empty((0, len(pairs), 2)), *panels])
    for position, contrast in enumerate(contrasts):
        u, ties = sums[np.searchsorted(genes, contrast.genes), position].T
        n_first, n_second = contrast.totals.sizes[contrast.pair, 0].tolist()
        variance = rank_sum_variance(n_first, n_second, ties)
        auc, excess = u / (n_first * n_second), u - n_first * n_second / 2
        columns = {
            "log2fc": _log2fc(contrast.means(contrast.genes))[:, 0],
            "stat": normal_z(excess, variance),
            "pval": normal_p(excess, variance, two_sided=True),
            "r_rb": 2 * auc - 1,
            "auc": auc,
            "n_donors": np.full(u.size, np.nan),
        }
        yield _table(contrast, columns, np.ones(u.size, bool), settings)


def _rank_panel(sizes: Ints, pairs: Ints, n_threads: int, panel: Columns, _: Ints) -> Floats:
    parts = panel.parts(2**19, sizes.size)
    return np.concatenate(list(thread_map(lambda part: rank_sums(panel.take(part), sizes, pairs), parts, n_threads)))


def _table(contrast: Contrast, columns: dict[str, Array], keep: Array, settings: DegSettings) -> dict[str, Array]:
    table = {"gene": contrast.genes, **columns, "pct_first": contrast.pct[0], "pct_second": contrast.pct[1]}
    rows = np.flatnonzero(keep)
    rows = rows[np.lexsort((-np.abs(columns["log2fc"][rows]), columns["pval"][rows]))]
    table = {name: values[rows] for name, values in table.items()}
    adjusted = adjust_fdr(table["pval"])
    significant = (adjusted < settings.fdr) & (np.abs(table["log2fc"]) >= settings.lfc)
    return table | {"pval_adj": adjusted, "significant": significant}
