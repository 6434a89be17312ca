"""Co-expression within units, from sums that add over units, so that leaving a donor out is a subtraction.

A unit is a donor's cells within one group. A gene with T counts in a unit has the fitted means m = T·p, where p is a
cell's share of the unit's depth. With r = x − m and w = 1/(m + θm²), A = w·m·r and B = w·m², the sums are N = AᵀA and
M = BᵀB, and ΣN/ΣM estimates the covariance of expression relative to its means.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from ..arrays import Floats, Ints
from .blocks import add_up, spans
from .lowrank import compress

_TILE_CELLS = 1024
_MIN_GENES_TO_COMPRESS = 512


@dataclass(frozen=True)
class Sums:
    """N and M: genes × genes, after any leading axes, such as one of units."""

    products: Floats
    weights: Floats

    def __getitem__(self, units: int | slice | Ints) -> "Sums":
        return Sums(self.products[units], self.weights[units])

    def of_genes(self, genes: slice) -> "Sums":
        """Narrow to some genes."""
        return Sums(self.products[..., genes, genes], self.weights[..., genes, genes])

    def total(self) -> "Sums":
        """Add up the units on the first axis."""
        return Sums(self.products.sum(axis=0), self.weights.sum(axis=0))

    def correlation(self) -> Floats:
        """Return the correlations, not clipped to ±1. NaN for a gene whose variance is not positive."""
        covariance = np.divide(
            self.products, self.weights, out=np.full(self.products.shape, np.nan), where=self.weights > 0
        )
        variance = np.diagonal(covariance, axis1=-2, axis2=-1)
        scale = np.sqrt(np.where(variance > 0, variance, np.nan))
        return covariance / (scale[..., :, None] * scale[..., None, :])

    def leave_one_out(self) -> Floats:
        """Return units × genes × genes: the correlations without each unit on the first axis in turn."""
        total = self.total()
        return Sums(total.products - self.products, total.weights - self.weights).correlation()


def unit_members(unit: Ints, n_units: int = 0) -> list[Ints]:
    """Return the cells of each unit, given a code from 0 up for each cell."""
    return np.split(np.argsort(unit, kind="stable"), np.cumsum(np.bincount(unit, minlength=n_units))[:-1])


def sums_by_unit(counts: Floats, depth: Floats, unit: Ints, n_units: int = 0) -> Sums:
    """Return units × genes × genes sums, for a few genes. A unit with fewer than two cells has zeros.

    Pass the units of all groups at once, so that they share θ, and index the result for each group.
    """
    matrix, members = csr_array(counts), unit_members(unit, n_units)
    dispersion = dispersions(matrix, depth, members)
    parts = [unit_sums(matrix[cells], depth[cells], dispersion) for cells in members]
    return Sums(np.stack([part.products for part in parts]), np.stack([part.weights for part in parts]))


def unit_sums(
    counts: csr_array, depth: Floats, dispersion: Floats, effects: tuple[Floats, Floats] | None = None
) -> Sums:
    """Return the sums of one unit's cells × genes.

    `effects` are cells × covariates, centred in the unit, and the covariates × genes relative slopes of the means.
    """
    n_cells, n_genes = counts.shape
    if n_cells < 2:
        return Sums(np.zeros((n_genes, n_genes)), np.zeros((n_genes, n_genes)))
    totals, share = counts.sum(axis=0, dtype=float), depth / depth.sum()
    kept = np.sqrt(kept_variance(share, share @ share))

    def of_tile(cells: slice) -> list[Floats]:
        x, p = counts[cells].toarray(), share[cells, None]
        mean = p * totals
        if effects is not None:
            mean *= np.maximum(1 + effects[0][cells] @ effects[1], 0)
        damping = 1 / (1 + dispersion * mean)
        a, b = damping * (x - mean), damping * mean * kept[cells, None]
        # Without covariates B is a smooth function of depth, and so of low rank.
        factored = compress(b, len(b) // 4) if effects is None and n_genes >= _MIN_GENES_TO_COMPRESS else None
        weights = b.T @ b if factored is None else factored[1].T.copy() @ factored[1]
        return [a.T @ a, weights, (damping * damping * (x * (1 - 2 * p) + mean * p)).sum(axis=0)]

    products, weights, noise = add_up(map(of_tile, spans(n_cells, _TILE_CELLS)))
    # Given T, counts are multinomial: r² less this noise is unbiased, and grows as T(T − 1), not as T².
    diagonal = np.diag_indices(n_genes)
    products[diagonal] = np.where(totals > 1, products[diagonal] - noise, 0)
    weights[diagonal] *= 1 - 1 / np.maximum(totals, 1)
    return Sums(products, weights)


def kept_variance(share: Floats, sum_of_squares: Floats | float) -> Floats:
    """Return how much of its variance a cell keeps about its unit's fitted mean: (n − 1)/n at equal depths."""
    return (1 - share) ** 2 + np.maximum(sum_of_squares - share**2, 0)


def dispersions(counts: csr_array, depth: Floats, members: list[Ints]) -> Floats:
    """Return θ: each gene's relative variance within units, but at least the median one. It only sets weights."""
    excess, expected = np.zeros((2, counts.shape[1]))
    for cells in (cells for cells in members if len(cells) > 1):
        x, share = counts[cells].astype(float), depth[cells] / depth[cells].sum()
        totals = x.sum(axis=0)
        # Σ (r² − noise)/p, which needs only the counts that are not 0
        x.data *= x.data - 1
        excess += (1 / share) @ x - totals * (totals - 1)
        expected += totals * (totals - 1) * (share @ kept_variance(share, share @ share))
    own = np.divide(excess, expected, out=np.zeros(excess.shape), where=(excess > 0) & (expected > 0))
    return np.maximum(own, np.median(own[own > 0])) if own.any() else own
