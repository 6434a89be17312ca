"""A mean for each gene in each of many levels, such as donors, at a cost that does not grow with their number.

The weights stay those of the fit that ignores the levels, since any weights give unbiased moments. Only the residuals
change, and the share of its variance that a cell keeps in them.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.sparse import csr_array

from ..arrays import Floats, Ints
from ..jit import vector_kernel
from .blocks import CellBlocks, add_up, membership
from .design import Design, column_products, solve
from .genes import GeneFit
from .weights import Weights, plain_arrays


def fit_levels(counts: CellBlocks, design: Design, fit: GeneFit) -> tuple[GeneFit, Weights]:
    """Return the fit with the variances within levels, and the weights whose residuals are about the levels' means."""
    assert design.levels is not None
    codes, n_levels = design.levels.codes, int(design.levels.codes.max()) + 1
    [totals] = add_up(counts.map_cells(partial(_level_totals, codes, n_levels)))
    exposure = membership(codes, n_levels) @ design.matrix("mean")
    rates = totals / exposure[:, :1]
    # A level scales the fitted mean, so that a covariate's effect is in proportion to the level's own mean.
    expected = exposure @ fit.beta
    scales = np.divide(totals, expected, out=np.zeros(expected.shape), where=expected != 0)
    weights = replace(fit.estimate_weights(), scales=scales)
    gamma = solve(*add_up(counts.map_cells(partial(_variance_sums, design, weights, rates))))
    # Where no level has two counts, the sum is 0 but for rounding.
    gamma[:, (totals.max(axis=0) <= 1) | fit.singular] = 0
    return replace(fit, gamma=gamma), weights


def _level_totals(codes: Ints, n_levels: int, block: csr_array, cells: slice) -> list[Floats]:
    return [(membership(codes[cells], n_levels) @ block).toarray()]


def _variance_sums(design: Design, weights: Weights, rates: Floats, block: csr_array, cells: slice) -> list[Floats]:
    design = design[cells]
    assert design.levels is not None
    matrix = design.matrix("var") / design.depth[:, None] ** 2
    products = column_products(matrix * design.depth[:, None]) * design.levels.kept[:, None]
    left, right = (np.zeros((factors.shape[1], block.shape[1])) for factors in (products, matrix))
    starts, genes, values = plain_arrays(block)
    depth, codes, share = np.array(design.depth), np.array(design.levels.codes), np.array(design.levels.share)
    for rows, u, e in weights.tiles(block, design):
        _square_less_noise(starts[rows.start :], genes, values, depth[rows], share[rows], codes[rows], rates, u, e)
        left += products[rows].T @ u
        right += matrix[rows].T @ e
    return [left, right]


@vector_kernel
def _square_less_noise(
    starts: Ints,
    genes: Ints,
    counts: Floats,
    depth: Floats,
    share: Floats,
    codes: Ints,
    rates: Floats,
    u: Floats,
    e: Floats,
) -> None:
    """Square the weights and the weighted residuals, and take from these the noise of `jackknife.unit_sums`."""
    for i in range(len(e)):
        weight, value, rate, own = u[i], e[i], rates[codes[i]], depth[i] * share[i]
        for j in range(len(value)):
            weight[j] *= weight[j]
            value[j] = value[j] * value[j] - weight[j] * own * rate[j]
        for entry in range(starts[i], starts[i + 1]):
            value[genes[entry]] -= weight[genes[entry]] * counts[entry] * (1 - 2 * share[i])
