"""The weights of cells × genes, and the loops that evaluate them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from ..._runtime.jit import vector_kernel
from ..arrays import Floats, Ints
from .blocks import spans
from .design import Regressors

_TILE_ENTRIES = 2**15
_MIN_TILE_CELLS = 8
_SUM_CELLS = 256

_Form = tuple[float, bool, float]


@dataclass(frozen=True)
class CellWeights:
    """The weights u = 1 / (m + a·s² + b·m²) of cells with depth s and fitted mean m.

    The methods take the design of the mean, whose first column is the depth.

    Attributes
    ----------
    beta
        Coefficients × genes of the mean.
    floor
        Per gene, the least m / s that enters a weight.
    by_depth, by_mean
        a, per gene, and b.
    squared
        Whether the denominator is squared.
    guarded
        Whether a denominator that is not positive becomes 1.
    scales
        Levels × genes: what each of the design's levels multiplies m by, in the residuals of `tiles`.
    """

    beta: Floats
    floor: Floats
    by_depth: Floats
    by_mean: float = 0.0
    squared: bool = False
    guarded: bool = True
    scales: Floats | None = None

    def take_genes(self, genes: Ints) -> "CellWeights":
        """Keep these genes, in this order."""
        scales = None if self.scales is None else self.scales.take(genes, axis=1)
        return replace(
            self, beta=self.beta[:, genes], floor=self.floor[genes], by_depth=self.by_depth[genes], scales=scales
        )

    def evaluate(self, design: Floats) -> Floats:
        """Return s·u and m, each cells × genes."""
        out = np.empty((2, len(design), len(self.floor)))
        _evaluate(np.ascontiguousarray(design), *self._arguments(), *out)
        return out

    def tiles(self, block: csr_array, design: Regressors, min_cells: int = 0) -> Iterator[tuple[slice, Floats, Floats]]:
        """Yield some cells, their s·u and their s·u·(x − m), in cache-sized arrays that the next tile overwrites."""
        n_cells = max(min_cells, _MIN_TILE_CELLS, _TILE_ENTRIES // block.shape[1])
        matrix, arguments = np.ascontiguousarray(design.matrix("mean")), self._arguments()
        buffer = np.empty((2, min(n_cells, block.shape[0]), block.shape[1]))
        for cells in spans(block.shape[0], n_cells):
            weights, values = buffer[:, : cells.stop - cells.start]
            _evaluate(matrix[cells], *arguments, weights, values)
            if self.scales is not None and design.levels is not None:
                _scale(np.array(design.levels.codes[cells]), self.scales, values)
            _weigh_residuals(*plain_arrays(block, cells), weights, values)
            yield cells, weights, values

    def times_counts(self, block: csr_array, design: Floats, *, excess: bool = False) -> csr_array:
        """Return u·x; or, for the `excess` variance (x − m)² − m, u times what x adds to it."""
        starts, genes, values = plain_arrays(block, slice(0, block.shape[0]))
        _weigh_counts(starts, genes, values, excess, np.ascontiguousarray(design), *self._arguments())
        return csr_array((values, block.indices, block.indptr), block.shape)

    def sums(self, design: Floats, of_weights: Floats, of_excess: Floats) -> list[Floats]:
        """Return `of_weights.T @ u`, and `of_excess.T @ (u·(m² − m))`, which is the excess variance of zero counts."""
        beta, floor, by_depth, form = self._arguments()
        slopes = _in_threes(beta.T).T.copy()
        padded = [_in_threes(matrix) for matrix in (design, of_weights, of_excess)]
        weight_sums, excess_sums = (np.zeros((len(floor), len(matrix))) for matrix in padded[1:])
        for cells in spans(len(design), _SUM_CELLS):
            tiles = [matrix[:, cells].copy() for matrix in padded]
            _add_sums(tiles[0], tiles[1], tiles[2], slopes, floor, by_depth, form, weight_sums, excess_sums)
        return [weight_sums.T[: of_weights.shape[1]], excess_sums.T[: of_excess.shape[1]]]

    def _arguments(self) -> tuple[Floats, Floats, Floats, _Form]:
        form = float(self.by_mean), self.squared, 0.0 if self.guarded else -np.inf
        return np.ascontiguousarray(self.beta), self.floor, self.by_depth, form


def plain_arrays(block: csr_array, rows: slice) -> tuple[Ints, Ints, Floats]:
    """Copy to fixed types, so that kernels compile once; unsigned, so that they skip the check for negative indices."""
    starts = block.indptr[rows.start : rows.stop + 1]
    own = slice(starts[0], starts[-1])
    return (starts - starts[0]).astype(np.uint64), block.indices[own].astype(np.uint32), block.data[own].astype(float)


def _in_threes(matrix: Floats) -> Floats:
    """Transpose, and pad with rows of zeros to a multiple of three."""
    padded = np.zeros((-(-matrix.shape[1] // 3) * 3, len(matrix)))
    padded[: matrix.shape[1]] = matrix.T
    return padded


@vector_kernel
def _weight(mean: float, depth: float, floor: float, by_depth: float, form: _Form) -> float:
    by_mean, squared, lowest = form
    floored = max(mean, depth * floor)
    variance = floored + depth * depth * by_depth + floored * floored * by_mean
    if squared:
        variance *= variance
    return 1 / (variance if variance > lowest else 1.0)


@vector_kernel
def _evaluate(
    design: Floats, beta: Floats, floor: Floats, by_depth: Floats, form: _Form, weights: Floats, means: Floats
) -> None:
    for i in range(len(design)):
        depth, weight, mean = design[i, 0], weights[i], means[i]
        for j in range(len(mean)):
            mean[j] = depth * beta[0, j]
        for column in range(1, len(beta)):
            value, slope = design[i, column], beta[column]
            for j in range(len(mean)):
                mean[j] += value * slope[j]
        for j in range(len(mean)):
            weight[j] = depth * _weight(mean[j], depth, floor[j], by_depth[j], form)


@vector_kernel
def _scale(codes: Ints, scales: Floats, means: Floats) -> None:
    for i in range(len(means)):
        mean, scale = means[i], scales[codes[i]]
        for j in range(len(mean)):
            mean[j] *= scale[j]


@vector_kernel
def _weigh_residuals(starts: Ints, genes: Ints, counts: Floats, weights: Floats, means: Floats) -> None:
    """Overwrite the fitted means with the weighted residuals."""
    for i in range(len(means)):
        weight, mean = weights[i], means[i]
        for entry in range(starts[i], starts[i + 1]):
            mean[genes[entry]] -= counts[entry]
        for j in range(len(mean)):
            mean[j] *= -weight[j]


@vector_kernel
def _weigh_counts(
    starts: Ints,
    genes: Ints,
    counts: Floats,
    excess: bool,
    design: Floats,
    beta: Floats,
    floor: Floats,
    by_depth: Floats,
    form: _Form,
) -> None:
    means = np.empty(len(floor))
    for i in range(len(design)):
        own, values = genes[starts[i] : starts[i + 1]], counts[starts[i] : starts[i + 1]]
        depth = design[i, 0]
        for k in range(len(own)):
            means[k] = depth * beta[0, own[k]]
        for column in range(1, len(beta)):
            value, slope = design[i, column], beta[column]
            for k in range(len(own)):
                means[k] += value * slope[own[k]]
        for k in range(len(own)):
            weight = _weight(means[k], depth, floor[own[k]], by_depth[own[k]], form)
            values[k] *= weight * (values[k] - 2 * means[k] if excess else 1.0)


@vector_kernel
def _add_sums(
    design: Floats,
    of_weights: Floats,
    of_excess: Floats,
    slopes: Floats,
    floor: Floats,
    by_depth: Floats,
    form: _Form,
    weight_sums: Floats,
    excess_sums: Floats,
) -> None:
    """Work on one gene at a time, so that all stays in the fastest cache, and on three columns per loop."""
    n_cells = design.shape[1]
    weights, means = np.empty(n_cells), np.empty(n_cells)
    for j in range(len(floor)):
        for k in range(0, len(design), 3):
            a, b, c = slopes[j, k], slopes[j, k + 1], slopes[j, k + 2]
            for i in range(n_cells):
                term = a * design[k, i] + b * design[k + 1, i] + c * design[k + 2, i]
                means[i] = means[i] + term if k else term
        gene_floor, gene_by_depth = floor[j], by_depth[j]
        for i in range(n_cells):
            mean = means[i]
            weight = _weight(mean, design[0, i], gene_floor, gene_by_depth, form)
            weights[i], means[i] = weight, weight * mean * (mean - 1)
        for columns, values, sums in ((of_weights, weights, weight_sums), (of_excess, means, excess_sums)):
            for k in range(0, len(columns), 3):
                a = b = c = 0.0
                for i in range(n_cells):
                    a += values[i] * columns[k, i]
                    b += values[i] * columns[k + 1, i]
                    c += values[i] * columns[k + 2, i]
                sums[j, k] += a
                sums[j, k + 1] += b
                sums[j, k + 2] += c
