"""A mean for each gene in each of many levels, such as donors, without a column of the design for each.

The weights stay those of the fit that ignores the levels, since any weights give unbiased moments. Only the residuals
change, and the share of its variance that a cell keeps in them.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.sparse import coo_array, csr_array

from ..._runtime.jit import vector_kernel
from ..arrays import Bools, Floats, Ints
from .blocks import CellBlocks, add_up, membership
from .design import Regressors, column_products
from .genes import GeneFit
from .weights import plain_arrays


@dataclass(frozen=True)
class LevelMeans:
    """Each gene's mean in each level."""

    scales: Floats
    """Levels × genes: what a level multiplies the fitted mean by. A covariate's effect is then in proportion to it."""
    rates: Floats
    """Levels × genes: counts over depth."""
    shows_variance: Bools
    """Genes with two counts in some level. For the others, the sum of squares is 0 but for rounding."""

    @classmethod
    def of(cls, counts: CellBlocks, design: Regressors, fit: GeneFit) -> "LevelMeans":
        """Total the counts, in one pass."""
        assert design.levels is not None
        codes, n_levels = design.levels.codes, int(design.levels.codes.max()) + 1
        [totals] = add_up(counts.map_cells(partial(_level_totals, codes, n_levels)))
        exposure = membership(codes, n_levels) @ design.matrix("mean")
        expected = exposure @ fit.beta
        scales = np.divide(totals, expected, out=expected, where=expected != 0)
        return cls(scales, totals / exposure[:, :1], totals.max(axis=0) > 1)


def _level_totals(codes: Ints, n_levels: int, block: csr_array, cells: slice) -> list[Floats]:
    rows = np.repeat(codes[cells].astype(block.indices.dtype), np.diff(block.indptr))
    totals = coo_array((block.data, (rows, block.indices)), (n_levels, block.shape[1]), dtype=float)
    return [totals.toarray()]


class VarianceSums:
    """The normal equations of each gene's variance within levels, in one block of cells."""

    def __init__(self, block: csr_array, design: Regressors, rates: Floats) -> None:
        assert design.levels is not None
        self._block, self._rates = block, rates
        self._cells = np.array(design.depth), np.array(design.levels.share), np.array(design.levels.codes)
        self._matrix = design.matrix("var") / design.depth[:, None] ** 2
        self._products = column_products(self._matrix * design.depth[:, None]) * design.levels.kept[:, None]
        self.sums = [np.zeros((factors.shape[1], block.shape[1])) for factors in (self._products, self._matrix)]

    def add(self, rows: slice, u: Floats, e: Floats) -> None:
        """Add one of `CellWeights.tiles`, and overwrite it."""
        depth, share, codes = self._cells
        _square_less_noise(*plain_arrays(self._block, rows), depth[rows], share[rows], codes[rows], self._rates, u, e)
        self.sums[0] += self._products[rows].T @ u
        self.sums[1] += self._matrix[rows].T @ e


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
