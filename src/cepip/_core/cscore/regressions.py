"""The weighted regressions of each gene's mean and variance, in two ways that give the same answer."""

from functools import partial

import numpy as np
from scipy.sparse import csc_array, csr_array

from ..._runtime.parallel import thread_map
from ..arrays import Floats, Ints
from .blocks import CellBlocks, add_up, row_range, spans
from .design import Regressors, column_products, solve
from .interpolation import depth_bins, node_depths, node_shares
from .weights import CellWeights

_CELLS_PER_TASK = 2048


class StreamedRegressions:
    """Regressions with any design, at one pass over the counts each.

    Attributes
    ----------
    total_counts
        Per gene.
    start
        The unweighted coefficients of the mean and of the variance.
    """

    def __init__(self, counts: CellBlocks, design: Regressors, n_threads: int) -> None:
        self._counts, self._design, self._n_threads = counts, design, n_threads
        self.total_counts, pp, px, qq, qx, qpx, qp, qpp = add_up(counts.map_cells(partial(_unweighted_sums, design)))
        beta = solve(pp[:, None], px)
        # (x − m)² − m, expanded so that it needs no second pass
        excess = qx - 2 * np.einsum("abj,bj->aj", qpx, beta) + np.einsum("abc,bj,cj->aj", qpp, beta, beta) - qp @ beta
        self.start = beta, solve(qq[:, None], excess)

    def fit(self, regression: str, weights: CellWeights) -> Floats:
        """Return the coefficients × genes of "mean" or "var"."""
        func = partial(_weighted_sums, self._design, regression, weights, self._n_threads)
        return solve(*add_up(self._counts.map_cells(func)))


def _unweighted_sums(design: Regressors, block: csr_array, cells: slice) -> list[Floats]:
    p, q = design[cells].matrix("mean"), design[cells].matrix("var")
    x, squares = _by_gene(block)
    return [
        x.sum(axis=1),
        column_products(p).sum(axis=0),
        (x @ p).T,
        column_products(q).sum(axis=0),
        (squares @ q).T,
        np.stack([(x @ (column[:, None] * p)).T for column in q.T]),
        q.T @ p,
        np.stack([(column * p.T) @ p for column in q.T]),
    ]


def _weighted_sums(
    design: Regressors, regression: str, weights: CellWeights, n_threads: int, block: csr_array, cells: slice
) -> list[Floats]:
    def task(rows: slice) -> list[Floats]:
        part = design[cells][rows]
        mean_design, matrix = part.matrix("mean"), part.matrix(regression)
        is_variance = regression == "var"
        right = (weights.times_counts(row_range(block, rows), mean_design, excess=is_variance).T @ matrix).T
        left, at_zero = weights.sums(mean_design, column_products(matrix), matrix if is_variance else matrix[:, :0])
        return [left, right + at_zero if is_variance else right]

    return add_up(thread_map(task, spans(block.shape[0], _CELLS_PER_TASK), n_threads))


class InterpolatedRegressions:
    """Regressions on depth alone, at one pass over the counts for all of them.

    Without covariates a weight is a smooth function of log depth. Interpolating it turns a sum over cells into a
    sum over a few nodes, among which each cell shares out 1, x and x² once and for all. The attributes are those
    of `StreamedRegressions`.
    """

    def __init__(self, counts: CellBlocks, design: Regressors, n_threads: int) -> None:
        bins = np.unique(depth_bins(design.depth))
        self._depth = node_depths(bins)
        func = partial(_share_out, design.depth, bins, n_threads)
        self.total_counts, self._n, self._x, self._xx = add_up(counts.map_cells(func))
        beta = self._fit("mean", 1.0, 0.0)
        self.start = beta, self._fit("var", 1.0, self._depth * beta)

    def fit(self, regression: str, weights: CellWeights) -> Floats:
        """Return the coefficients × genes of "mean" or "var"."""
        scaled, means = weights.evaluate(self._depth)
        return self._fit(regression, scaled / self._depth, means)

    def _fit(self, regression: str, u: Floats | float, m: Floats | float) -> Floats:
        if regression == "mean":
            t, y = self._depth, self._x
        else:
            t, y = self._depth**2, self._xx - 2 * m * self._x + (m * m - m) * self._n
        return (u * t * y).sum(axis=0, keepdims=True) / (u * t * t * self._n).sum(axis=0)


def _share_out(depth: Floats, bins: Ints, n_threads: int, block: csr_array, cells: slice) -> list[Floats]:
    depth = depth[cells]
    cell_bins = depth_bins(depth)

    def task(label: int) -> tuple[Floats, ...]:
        rows = np.flatnonzero(cell_bins == label)
        shares = node_shares(depth[rows], label)
        x, squares = _by_gene(block[rows])
        return x.sum(axis=1), shares.sum(axis=0)[:, None], (x @ shares).T, (squares @ shares).T

    totals, *at_nodes = zip(*thread_map(task, bins, n_threads), strict=True)
    return [np.sum(totals, axis=0), *map(np.vstack, at_nodes)]


def _by_gene(block: csr_array) -> list[csc_array]:
    """Return the genes × cells counts and their squares, as floats."""
    values = block.data.astype(float)
    return [csc_array((data, block.indices, block.indptr), block.shape[::-1]) for data in (values, values**2)]
