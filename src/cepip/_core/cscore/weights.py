"""Weights and weighted responses of cells × genes, a cache-sized tile at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from ..arrays import Floats, Ints
from ..jit import vector_kernel
from .blocks import spans
from .design import Design

# The responses: x, x − m and (x − m)² − m, for a count x with fitted mean m.
COUNT, RESIDUAL, EXCESS = range(3)

_TILE_ENTRIES = 2**15
_MIN_TILE_CELLS = 8


@dataclass(frozen=True)
class Weights:
    """The weights sᵏ / (m + a·s² + b·m²) of cells with depth s and fitted mean m.

    Attributes
    ----------
    beta
        Coefficients × genes of the mean.
    floor
        Per gene, the least m / s that enters a weight.
    by_depth, by_mean
        a, per gene, and b.
    depth_power
        k.
    squared
        Whether the denominator is squared.
    guarded
        Whether a denominator that is not positive becomes 1.
    """

    beta: Floats
    floor: Floats
    by_depth: Floats
    by_mean: float = 0.0
    depth_power: int = 0
    squared: bool = False
    guarded: bool = True

    def take_genes(self, genes: Ints) -> "Weights":
        """Keep these genes, in this order."""
        return replace(self, beta=self.beta.take(genes, axis=1), floor=self.floor[genes], by_depth=self.by_depth[genes])

    def evaluate(self, mean_design: Floats, out: Floats | None = None) -> Floats:
        """Return the weights and the fitted means, each cells × genes."""
        if out is None:
            out = np.empty((2, len(mean_design), len(self.floor)))
        options = self.by_mean, self.depth_power, self.squared, self.guarded
        mean_design, beta = np.ascontiguousarray(mean_design), np.ascontiguousarray(self.beta)
        _weigh(mean_design, beta, self.floor, self.by_depth, *options, out[0], out[1])
        return out

    def tiles(
        self, block: csr_array, design: Design, response: int, n_cells: int | None = None
    ) -> Iterator[tuple[slice, Floats, Floats]]:
        """Yield some cells, their weights and their weighted responses, in arrays that the next tile overwrites."""
        n_cells = n_cells or max(_MIN_TILE_CELLS, _TILE_ENTRIES // block.shape[1])
        mean_design = design.matrix("mean")
        # Fixed types, so that the kernel compiles once; unsigned, so that it skips the check for negative indices.
        indptr, indices, data = (
            block.indptr.astype(np.uint64),
            block.indices.astype(np.uint32),
            block.data.astype(float),
        )
        buffer = np.empty((2, min(n_cells, block.shape[0]), block.shape[1]))
        for cells in spans(block.shape[0], n_cells):
            weights, values = self.evaluate(mean_design[cells], buffer[:, : cells.stop - cells.start])
            _respond(response, indptr[cells.start :], indices, data, weights, values)
            yield cells, weights, values


@vector_kernel
def _weigh(
    design: Floats,
    beta: Floats,
    floor: Floats,
    by_depth: Floats,
    by_mean: float,
    depth_power: int,
    squared: bool,
    guarded: bool,
    weights: Floats,
    means: Floats,
) -> None:
    n_cells, n_genes = weights.shape
    lowest = 0.0 if guarded else -np.inf
    for i in range(n_cells):
        depth, weight, mean = design[i, 0], weights[i], means[i]
        for j in range(n_genes):
            mean[j] = depth * beta[0, j]
        for column in range(1, len(beta)):
            value, slope = design[i, column], beta[column]
            for j in range(n_genes):
                mean[j] += value * slope[j]
        numerator = depth**depth_power
        for j in range(n_genes):
            floored = max(mean[j], depth * floor[j])
            variance = floored + depth * depth * by_depth[j] + floored * floored * by_mean
            if squared:
                variance *= variance
            weight[j] = numerator / (variance if variance > lowest else 1.0)


@vector_kernel
def _respond(response: int, indptr: Ints, indices: Ints, data: Floats, weights: Floats, means: Floats) -> None:
    """Overwrite the fitted means with the weighted responses."""
    n_cells, n_genes = weights.shape
    counts = np.zeros(n_genes)
    for i in range(n_cells):
        for entry in range(indptr[i], indptr[i + 1]):
            counts[indices[entry]] = data[entry]
        for j in range(n_genes):
            value, mean = counts[j], means[i, j]
            counts[j] = 0
            if response != COUNT:
                value -= mean
            if response == EXCESS:
                value = value * value - mean
            means[i, j] = weights[i, j] * value
