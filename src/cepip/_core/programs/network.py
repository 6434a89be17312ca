"""The adjusted correlations of all pairs of some genes."""

from dataclasses import dataclass
from functools import partial, reduce
from operator import iadd

import numpy as np

from ..._runtime.parallel import thread_map
from ..arrays import Floats, Ints
from ..partners.adjusted import Adjusted, z_scores

_CELLS_PER_BLOCK = 2048
_CELLS_FOR_SPREAD = 4096
"""Σa²b² only corrects a standard error, so in more cells than this it comes from a sample of them."""


@dataclass(frozen=True)
class Network:
    """Genes × genes, with zeros on the diagonal."""

    r: Floats
    z: Floats
    n_free: float
    detected: Floats
    """The share of cells in which each gene is."""

    @property
    def mean_r(self) -> float:
        """Over the pairs of different genes."""
        return float(self.r.sum(dtype=np.float64) / (self.r.size - len(self.r)))

    def among(self, genes: Ints) -> "Network":
        """Narrow to some genes."""
        return Network(self.r[np.ix_(genes, genes)], self.z[np.ix_(genes, genes)], self.n_free, self.detected[genes])


def correlate_all(adjusted: Adjusted, parts: list[Ints], n_threads: int) -> tuple[Network, list[Network]]:
    """Return the network of all cells, and that of each part of them. The parts' products add up, so they are free."""
    nuisance, n_cells = adjusted.nuisance, adjusted.matrix.shape[0]
    products = [_gram(adjusted, cells, n_threads, power=1) for cells in parts]
    stride = -(-n_cells // _CELLS_FOR_SPREAD)
    spread = _gram(adjusted, np.arange(0, n_cells, stride), n_threads, power=2) * (n_cells / -(-n_cells // stride))
    # z is r times this, in all cells.
    precision = z_scores(np.float32(1), spread, nuisance).astype(np.float32, copy=False)

    def network(gram: Floats, share: float) -> Network:
        scale = 1 / np.sqrt(np.maximum(gram.diagonal(), 1e-6 * share))
        gram *= scale
        gram *= scale[:, None]
        np.fill_diagonal(gram, 0)
        z = gram * precision
        z *= np.float32(np.sqrt(share))
        return Network(gram, z, share * nuisance.n_free, adjusted.totals.positive[0] / n_cells)

    whole = network(reduce(np.add, products), 1.0)
    return whole, [network(gram, cells.size / n_cells) for gram, cells in zip(products, parts, strict=True)]


def _gram(adjusted: Adjusted, cells: Ints, n_threads: int, *, power: int) -> Floats:
    """Sum the products of the unit residuals' powers. With this many targets, dense blocks beat sparse products."""
    blocks = np.array_split(cells, max(1, -(-cells.size // _CELLS_PER_BLOCK)))
    return reduce(iadd, thread_map(partial(_block_gram, adjusted, power), blocks, n_threads))


def _block_gram(adjusted: Adjusted, power: int, cells: Ints) -> Floats:
    residuals = adjusted.unit_residuals(cells)
    if power == 2:
        residuals *= residuals
    return residuals.T @ residuals
