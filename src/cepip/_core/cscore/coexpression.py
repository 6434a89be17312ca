"""Estimates and tests of co-expression."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.sparse import csr_array

from ..._runtime.parallel import thread_map
from ..arrays import Bools, Floats, Ints
from ..blocks.matrix import PANEL_ENTRIES
from .blocks import CellBlocks, add_up
from .design import Regressors, make_design, solve
from .genes import GeneFit, fit_genes
from .levels import LevelMeans, VarianceSums
from .null import MAX_DEPTH_STRATA, MAX_STRATA, ShuffledNull, StratumSums, stratify
from .pairs import GROUP_CELLS, is_single_precision, pair_sums
from .products import PANEL_GENES, GenePanel, join_panels, make_panels
from .pvalues import adjust_pairs, pair_pvalues
from .settings import CscoreSettings
from .weights import CellWeights

_BLOCK_BYTES = 2**28  # the working copies of a block of 8 million counts


@dataclass(frozen=True)
class Coexpression:
    """The result of CS-CORE. All that concerns an all-zero gene, or a pair whose regression is singular, is NaN.

    Attributes
    ----------
    est, test_stat, pval
        Rows × genes correlations of expression, standard normal statistics and two-sided p-values.
    pval_adj
        Benjamini–Hochberg over the distinct pairs; NaN for a gene with itself.
    clipped
        Where `est` lay beyond ±1.
    mu_beta, sigma2_beta
        Coefficients × genes of the mean and the variance: the baseline, then the standardised covariates.
    total_counts
        Per gene.
    invalid_variance
        Genes whose estimated variance is not positive, or whose regression is singular. Their `est` is 0.
        The singular ones have no coefficients and no tests.
    rare, all_zero
        Genes with fewer counts than `min_counts`, and with none.
    iterations, converged
        The rounds of reweighting, and whether they met `eps`.
    """

    est: Floats
    test_stat: Floats
    pval: Floats
    pval_adj: Floats
    clipped: Bools
    mu_beta: Floats
    sigma2_beta: Floats
    total_counts: Floats
    invalid_variance: Bools
    rare: Bools
    all_zero: Bools
    iterations: int
    converged: bool


def cscore(
    counts: CellBlocks,
    depth: Floats,
    covariates: Floats,
    settings: CscoreSettings,
    *,
    goi: Ints | None = None,
    levels: Ints | None = None,
    n_threads: int = 1,
) -> Coexpression:
    """Estimate and test the co-expression of pairs of genes.

    Parameters
    ----------
    counts
        Cells × genes.
    depth
        Each cell's positive total over the whole transcriptome.
    covariates
        Cells × covariates, on any scale; there may be none.
    settings
        The options.
    goi
        The positions of the genes that make the rows of the result. By default, all genes.
    levels
        A code per cell, such as its donor's. Each gene has its own mean in each. For the robust method only.
    n_threads
        Changes no result.
    """
    design = make_design(depth, covariates, settings, levels)
    fit = fit_genes(counts, design, n_threads)
    rows, order = (None, slice(None)) if goi is None else np.unique(goi, return_inverse=True)
    pairs = _Pairs(counts, design, fit, rows, n_threads)
    covariance, test_stat, gamma = pairs.robust() if settings.method == "robust" else (*pairs.published(), fit.gamma)
    est, clipped = pairs.correlation(covariance, gamma[0])
    test_stat[fit.singular[pairs.row_genes]] = test_stat[:, fit.singular] = np.nan
    pval = pair_pvalues(test_stat, pairs.row_genes)
    all_zero = fit.total_counts == 0
    return Coexpression(
        est=est[order],
        test_stat=test_stat[order],
        pval=pval[order],
        pval_adj=adjust_pairs(pval, pairs.row_genes)[order],
        clipped=clipped[order],
        mu_beta=np.where(all_zero | fit.singular, np.nan, fit.beta),
        sigma2_beta=np.where(all_zero | fit.singular, np.nan, gamma),
        total_counts=fit.total_counts,
        invalid_variance=~(gamma[0] > 0) & ~all_zero,
        rare=fit.total_counts < settings.min_counts,
        all_zero=all_zero,
        iterations=fit.iterations,
        converged=fit.converged,
    )


def estimate_only(counts: CellBlocks, design: Regressors, n_threads: int) -> tuple[Floats, Bools]:
    """Return `est` for all pairs, and which genes have no valid variance."""
    fit = fit_genes(counts, design, n_threads)
    pairs = _Pairs(counts, design, fit, None, n_threads)
    return pairs.correlation(pairs.covariance(), fit.gamma[0])[0], ~(fit.gamma[0] > 0)


def memory_needed(
    n_rows: int, n_genes: int, n_covariates: int, n_cells: int = 2**31, n_threads: int = 1, n_levels: int = 0
) -> int:
    """Estimate the peak bytes of `cscore`: those of its largest stage, and of the counts if they are kept."""
    size, panel, is_square = n_covariates + 1, min(n_rows, PANEL_GENES), n_rows == n_genes
    # In floats for each gene.
    sums = size * (size + 3) // 2 * ((n_genes + panel) // 2 if is_square else n_rows)
    strata = 16 * (MAX_STRATA if n_covariates else MAX_DEPTH_STRATA) + (36 if n_covariates else 20) * n_levels
    groups = 3 * min(n_cells, GROUP_CELLS * (n_threads + (n_threads > 1))) if is_square else 8 * panel
    panels = (3 * size * size + 12) * min(n_rows, n_threads * panel)
    # The totals and one block's share of them; the regressions; the results and their adjustment.
    per_gene = max(2 * sums + groups + strata, sums + 4 * n_rows + strata + panels, 8 * n_rows)
    weighted_panels = min(n_cells, GROUP_CELLS) * size * (size + 1) // 2 * min(n_rows, n_threads * panel)
    entries = n_cells * n_genes  # as if none were 0
    return 8 * (per_gene * n_genes + weighted_panels + min(entries, PANEL_ENTRIES)) + min(16 * entries, _BLOCK_BYTES)


class _Pairs:
    """The covariance regressions of the pairs that were asked for."""

    def __init__(self, counts: CellBlocks, design: Regressors, fit: GeneFit, goi: Ints | None, n_threads: int) -> None:
        self.counts, self.design, self.fit, self.n_threads = counts, design, fit, n_threads
        self.row_genes = np.arange(counts.shape[1]) if goi is None else goi
        # Panels hold the genes from most to least expressed, so that the sparser gene of a pair sets its cost.
        self.order = np.argsort(-fit.total_counts, kind="stable")
        self.rank = np.argsort(self.order)
        self.goi = None if goi is None else self.rank[goi]
        self.panels = make_panels(counts.shape[1], self.goi)

    def covariance(self) -> Floats:
        """Estimate the covariances without testing them."""
        return self._regress(self._sums(self.fit.estimate_weights()))[0]

    def published(self) -> tuple[Floats, Floats]:
        """Return the covariances and the statistics of a second regression, whose weights are taken at their word."""

        def statistic(panel: GenePanel, contrast: Floats, right: Floats) -> Floats:
            with np.errstate(invalid="ignore"):
                return (contrast * right).sum(axis=0) / np.sqrt(contrast[0])

        return self.covariance(), self._regress(self._sums(self.fit.published_test_weights()), statistic)[1]

    def robust(self) -> tuple[Floats, Floats, Floats]:
        """Return the covariances, their statistics under shuffling, and the coefficients of the variances."""
        strata, weights, gamma = stratify(self.design, self.fit), self.fit.estimate_weights(), self.fit.gamma
        if self.design.levels is None:
            *sums, powers, columns, products = self._sums(weights, strata.labels)
        else:
            means = LevelMeans.of(self.counts, self.design, self.fit)
            weights, rates = replace(weights, scales=means.scales), means.rates.take(self.order, axis=1)
            *sums, powers, columns, products, left, right = self._sums(weights, strata.labels, rates)
            gamma = np.where(means.shows_variance & ~self.fit.singular, solve(left, right)[:, self.rank], 0)
        centred, levels = self.design.adjusts("mean"), self.design.levels is not None
        # Nearly collinear covariates would magnify the rounding of the variances.
        single = self.goi is None and is_single_precision(self.design, len(self.rank)) and columns.shape[1] == 1
        null = ShuffledNull(powers, columns, products, strata.classes, centred=centred, levels=levels, single=single)
        covariance, test_stat = self._regress(sums, null.statistic)
        return covariance, test_stat, gamma

    def correlation(self, covariance: Floats, variance: Floats) -> tuple[Floats, Bools]:
        """Scale the covariances in place, and tell which had to be clipped."""
        scale = 1 / np.sqrt(np.where(variance > 0, variance, np.inf))
        est = covariance
        for row, gene in zip(est, self.row_genes, strict=True):
            row *= scale[gene] * scale
        est[np.arange(len(est)), self.row_genes] = np.where(self.fit.total_counts[self.row_genes] > 0, 1, np.nan)
        clipped = (est > 1) | (est < -1)
        return np.clip(est, -1, 1, out=est), clipped

    def _sums(self, weights: CellWeights, strata: Ints | None = None, rates: Floats | None = None) -> list[Floats]:
        weights = weights.take_genes(self.order)
        func = partial(_block_sums, self.design, weights, self.rank, self.goi, strata, rates, self.n_threads)
        return add_up(self.counts.map_cells(func))

    def _regress(
        self, sums: list[Floats], statistic: Callable[[GenePanel, Floats, Floats], Floats] | None = None
    ) -> list[Floats]:
        """Return the baseline coefficient of each pair and, if one is given, its statistic."""

        def task(position: int) -> list[Floats]:
            left, right = sums[position :: len(self.panels)]
            baseline = np.broadcast_to(np.eye(len(right))[0, :, None, None], right.shape)
            contrast = solve(left, baseline)
            tests = [statistic(self.panels[position], contrast, right)] if statistic else []
            return [(contrast * right).sum(axis=0), *tests]

        parts = thread_map(task, range(len(self.panels)), self.n_threads)
        return [self._assemble(pieces) for pieces in zip(*parts, strict=True)]

    def _assemble(self, pieces: tuple[Floats, ...]) -> Floats:
        """Join the panels into rows × genes, in the caller's order of genes."""
        matrix = join_panels(pieces, self.order) if self.goi is None else np.hstack(pieces).T.take(self.rank, axis=1)
        all_zero = self.fit.total_counts == 0
        matrix[all_zero[self.row_genes]] = matrix[:, all_zero] = np.nan
        return matrix


def _block_sums(
    design: Regressors,
    weights: CellWeights,
    rank: Ints,
    goi: Ints | None,
    strata: Ints | None,
    rates: Floats | None,
    n_threads: int,
    block: csr_array,
    cells: slice,
) -> list[Floats]:
    rows, design = np.arange(cells.start, cells.stop), design[cells]
    if design.levels is not None:  # a level's means and sums then stay in the cache
        order = np.argsort(design.levels.codes, kind="stable")
        block, rows, design = block[order], rows[order], design[order]
    block = csr_array((block.data, rank.astype(block.indices.dtype)[block.indices], block.indptr), block.shape)
    sums = pair_sums(block, design, weights, goi, n_threads)
    if strata is None:
        return sums
    by_stratum = StratumSums(design, strata[rows], int(strata.max()) + 1, block.shape[1])
    parts = (by_stratum,) if rates is None else (by_stratum, VarianceSums(block, design, rates))
    for tile in weights.tiles(block, design):
        for part in parts:
            part.add(*tile)
    return [*sums, *(total for part in parts for total in part.sums)]
