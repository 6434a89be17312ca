"""The adjusted correlation: that of two genes once donors, depth and covariates are regressed out of both.

A residual is orthogonal to the design, so its products with another gene's residuals expand into sums over that gene's
non-zeros. The matrix is never made dense, and donors, or the levels of a batch, cost one sum each.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from ..._runtime.errors import AnalysisError
from ..._runtime.jit import vector_kernel
from ..arrays import Array, Floats, Ints
from ..blocks.matrix import Matrix, Tile
from ..blocks.totals import Totals, accumulate
from ..donors import Donors
from .indicators import Indicators, split_covariates

_MIN_FREE_CELLS = 5
_UNROLLED = 3
"""The kernels spell out this many columns of the basis, which is a third faster than a loop over them."""
_ROUNDING = 1e-9
"""The share of a sum of squares below which what is left of it is rounding error."""


@dataclass(frozen=True)
class Nuisance:
    """What is regressed out: a mean for each donor, a cubic in log depth, and any covariates."""

    donors: Ints
    """Codes from 0, all of which occur. Without donors, every code is 0."""
    depth: Floats
    basis: Floats
    """Cells × orthonormal columns, which are orthogonal to donors and indicators too. Zeros fill it up to three."""
    n_free: int
    """The residual degrees of freedom."""
    indicators: Indicators
    """Those of the covariates, if they are many. A few are part of the basis."""

    @classmethod
    def of(cls, donors: Ints | None, depth: Floats, covariates: Floats | sparse.csr_array | None = None) -> "Nuisance":
        """Build the design. Terms that the donors or the other terms already hold are dropped."""
        codes = Donors.of(donors, depth.size).codes
        numbers, levels = split_covariates(np.empty((depth.size, 0)) if covariates is None else covariates)
        indicators, terms = Indicators.of(levels, _members(codes)), np.column_stack([depth_powers(depth), numbers])
        terms = terms[:, np.ptp(terms, axis=0) > 0]
        within = _less_means(codes, indicators, terms / terms.std(axis=0))
        directions, sizes, _ = np.linalg.svd(within, full_matrices=False)
        rank = int(np.sum(sizes**2 > _ROUNDING * depth.size))
        basis = np.zeros((depth.size, max(rank, _UNROLLED)))
        basis[:, :rank] = directions[:, :rank]
        n_free = depth.size - int(codes.max(initial=0)) - 1 - rank - indicators.rank
        nuisance = cls(codes, depth, basis, n_free, indicators)
        if nuisance.n_free < _MIN_FREE_CELLS:
            raise AnalysisError(
                f"{depth.size} cells of {nuisance.n_donors} donors are too few to adjust for donors and depth. "
                "Use more cells."
            )
        return nuisance

    @property
    def n_donors(self) -> int:
        """How many means are fitted."""
        return int(self.donors.max()) + 1

    def residuals(self, values: Floats) -> Floats:
        """Return the residuals of cells × columns, scaled to unit length. A column that has none is 0."""
        rest = _less_means(self.donors, self.indicators, values)
        rest -= self.basis @ (self.basis.T @ rest)
        rss = np.einsum("ij,ij->j", rest, rest)
        varies = rss > _ROUNDING * np.einsum("ij,ij->j", values, values)
        return np.ascontiguousarray(rest * np.divide(1, np.sqrt(rss), out=np.zeros_like(rss), where=varies))


def depth_powers(depth: Floats) -> Floats:
    """Return cells × the first three powers of centred log depth.

    Log values level off where counts run out, so a straight line in log depth would leave some of its effect.
    """
    logged = np.log1p(depth)
    return np.vander(logged - logged.mean(), 4, increasing=True)[:, 1:]


def _members(donors: Ints) -> sparse.csc_array:
    return sparse.csc_array((np.ones(donors.size), donors, np.arange(donors.size + 1)))


def _sum_within(donors: Ints, values: Floats) -> Floats:
    return _members(donors) @ values


def _centre_within(donors: Ints, values: Floats) -> Floats:
    return values - (_sum_within(donors, values) / np.bincount(donors)[:, None])[donors]


def _less_means(donors: Ints, indicators: Indicators, values: Floats) -> Floats:
    """Take off the means of the donors and of the indicators' levels."""
    rest = _centre_within(donors, values)
    if indicators.rank:
        rest -= _centre_within(donors, indicators.matrix @ indicators.effects(indicators.matrix.T @ rest))
    return rest


@dataclass(frozen=True)
class Adjusted:
    """A matrix, with the regression of each of its genes on the nuisance."""

    matrix: Matrix
    nuisance: Nuisance
    totals: Totals
    """Over all cells."""
    means: Floats
    """Donors × genes, less what the `effects` add to them."""
    slopes: Floats
    """Genes × columns of the basis."""
    lengths: Floats
    """Of each gene's residuals; NaN if it has none."""
    effects: Floats
    """Levels of the indicators × genes."""

    @classmethod
    def of(cls, matrix: Matrix, nuisance: Nuisance) -> "Adjusted":
        """Regress every gene, in one pass, and another if there are indicators."""
        add, width = partial(_add_tile, nuisance.basis), 2 + nuisance.basis.shape[1]
        by_donor, overall, scale = accumulate(
            matrix, nuisance.donors, nuisance.n_donors, add, n_by_label=1, n_overall=width
        )
        sums, positive, squares, slopes = by_donor[:, :, 0], overall[:, 0], overall[:, 1], overall[:, 2:].copy()
        means = sums / np.bincount(nuisance.donors)[:, None]
        rss = squares - np.einsum("dg,dg->g", means, sums) - np.einsum("gk,gk->g", slopes, slopes)
        indicators = nuisance.indicators
        effects: Floats = np.zeros((indicators.matrix.shape[1], matrix.shape[1]))
        if indicators.rank:
            products = -indicators.shares.T @ sums
            for genes, part in matrix.map(partial(_tile_level_sums, indicators.matrix)):
                products[:, genes] += part
            effects = indicators.effects(products)
            rss -= np.einsum("lg,lg->g", effects, products)
            means -= indicators.shares @ effects
        lengths = np.sqrt(np.where(rss > _ROUNDING * squares, rss, np.nan))
        totals = Totals(sums.sum(axis=0)[None], positive[None].astype(np.int32), scale)
        return cls(matrix, nuisance, totals, means, slopes, lengths, effects)

    def products(self, residuals: Floats) -> Floats:
        """Return genes × columns: Σab with some of `Nuisance.residuals`. One pass."""
        products = np.zeros((self.matrix.shape[1], residuals.shape[1]))
        for genes, part in self.matrix.map(partial(_tile_products, residuals)):
            products[genes] += part
        return products

    def test(self, residuals: Floats) -> tuple[Floats, Floats]:
        """Return the correlations with those, and their z = Σab / √(Σa²b²), which is normal for independent genes."""
        sums = np.zeros((self.matrix.shape[1], 2, residuals.shape[1]))
        fits = self.means, self.effects, self.slopes
        for genes, part in self.matrix.map(partial(_tile_test, self.nuisance, *fits, residuals)):
            sums[genes] += part
        r = sums[:, 0] / self.lengths[:, None]
        spread = (sums[:, 1] + self._fitted_squares(residuals**2)) / self.lengths[:, None] ** 2
        return r, z_scores(r, spread, self.nuisance)

    def among(self, genes: Ints) -> "Adjusted":
        """Narrow to some genes, given by rising position. `totals` stay those of all."""
        fits = self.means[:, genes], self.slopes[genes], self.lengths[genes], self.effects[:, genes]
        return Adjusted(self.matrix.take_genes(genes), self.nuisance, self.totals, *fits)

    def unit_residuals(self, cells: Ints) -> Floats:
        """Return some cells × genes, dense and in single precision. Over all cells, a gene's have the length 1."""
        nuisance, blocks = self.nuisance, self.matrix.take_cells(cells).map_cells(lambda rows, _: rows.toarray())
        values = (
            np.concatenate(list(blocks), dtype=np.float32)
            if cells.size
            else np.empty((0, self.lengths.size), np.float32)
        )
        values -= self.means.astype(np.float32)[nuisance.donors[cells]]
        values -= nuisance.basis[cells].astype(np.float32) @ self.slopes.T.astype(np.float32)
        if nuisance.indicators.rank:
            values -= nuisance.indicators.matrix[cells].astype(np.float32) @ self.effects.astype(np.float32)
        values *= np.nan_to_num(1 / self.lengths).astype(np.float32)
        return values

    def _fitted_squares(self, weights: Floats) -> Floats:
        """Return Σ weight × fitted², for genes × columns of weights."""
        donors, basis = self.nuisance.donors, self.nuisance.basis
        total = (self.means**2).T @ _sum_within(donors, weights)
        for column, slope in zip(basis.T, self.slopes.T, strict=True):
            weighted = column[:, None] * weights
            total += slope[:, None] * (
                2 * self.means.T @ _sum_within(donors, weighted) + self.slopes @ (basis.T @ weighted)
            )
        if self.nuisance.indicators.rank:
            levels = self.nuisance.indicators.matrix
            design = sparse.hstack([levels, _members(donors).T, sparse.csr_array(basis)], format="csr")
            coefficients, by_level = np.vstack([self.effects, 2 * self.means, 2 * self.slopes.T]), levels.T.tocsr()
            for own, weight in zip(total.T, weights.T, strict=True):
                own += np.einsum("lg,lg->g", self.effects, (by_level * weight) @ design @ coefficients)
        return total


def z_scores(r: Floats | np.floating, spread: Floats, nuisance: Nuisance) -> Floats:
    """Divide correlations by their standard errors, given Σa²b² of the unit residuals.

    Two rarely detected genes seldom meet in a cell, and Σa²b² then misses the variance that a meeting would add. So
    the variance is at least that of residuals whose sizes are unrelated.
    """
    return r * np.sqrt(nuisance.n_free / np.maximum(nuisance.donors.size * spread, 1))


def _by_donor(tile: Tile, donors: Ints) -> tuple[Array, Array, Array, Ints]:
    """Return a tile's rows for a kernel, and an order that keeps one donor's sums in the cache."""
    rows = tile.values.tocsr()
    return rows.data, rows.indices, rows.indptr, np.argsort(donors, kind="stable")


def _add_tile(basis: Floats, tile: Tile, donors: Ints, by_donor: Floats, overall: Floats, first_gene: int) -> None:
    sums = by_donor.reshape(by_donor.shape[:2])
    _add_moments(*_by_donor(tile, donors), donors, basis[tile.cells], sums, overall[first_gene:], first_gene)


@vector_kernel
def _add_moments(
    data: Array,
    indices: Array,
    indptr: Array,
    order: Array,
    donors: Array,
    basis: Array,
    by_donor: Array,
    overall: Array,
    first_gene: int,
) -> None:
    """Add each gene's sums by donor, its positive cells, its squares and its products with the basis."""
    for cell in order:
        sums, first, second, third = by_donor[donors[cell], first_gene:], basis[cell, 0], basis[cell, 1], basis[cell, 2]
        for entry in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):
            gene, value = np.uint32(indices[entry]), np.float64(data[entry])
            sums[gene] += value
            overall[gene, 0] += value > 0
            overall[gene, 1] += value * value
            overall[gene, 2] += value * first
            overall[gene, 3] += value * second
            overall[gene, 4] += value * third
            for column in range(_UNROLLED, basis.shape[1]):
                overall[gene, 2 + column] += value * basis[cell, column]


def _tile_products(residuals: Floats, tile: Tile) -> tuple[slice, Floats]:
    return tile.genes, tile.values.T @ residuals[tile.cells]


def _tile_level_sums(levels: sparse.csr_array, tile: Tile) -> tuple[slice, Floats]:
    return tile.genes, (levels[tile.cells].T.tocsr() @ tile.values.tocsr()).toarray()


def _tile_test(
    nuisance: Nuisance, means: Floats, effects: Floats, slopes: Floats, residuals: Floats, tile: Tile
) -> tuple[slice, Floats]:
    sums = np.zeros((tile.values.shape[1], 2, residuals.shape[1]))
    donors, basis = nuisance.donors[tile.cells], nuisance.basis[tile.cells]
    rows = nuisance.indicators.matrix[tile.cells]
    levels = rows.indptr.astype(np.int64), rows.indices.astype(np.int64)
    fit = np.ascontiguousarray(means[:, tile.genes]), np.ascontiguousarray(effects[:, tile.genes]), slopes[tile.genes]
    _add_products(*_by_donor(tile, donors), donors, *levels, basis, *fit, residuals[tile.cells], sums)
    return tile.genes, sums


@vector_kernel
def _add_products(
    data: Array,
    indices: Array,
    indptr: Array,
    order: Array,
    donors: Array,
    level_starts: Array,
    levels: Array,
    basis: Array,
    means: Array,
    effects: Array,
    slopes: Array,
    residuals: Array,
    sums: Array,
) -> None:
    """Add Σ a·x, and Σ a²·((x − fitted)² − fitted²), whose terms are 0 wherever x is."""
    shifted = np.empty(means.shape[1])
    for cell in order:
        own, first, second, third = means[donors[cell]], basis[cell, 0], basis[cell, 1], basis[cell, 2]
        targets, leading = residuals[cell], residuals[cell, 0]
        for level in levels[level_starts[cell] : level_starts[cell + 1]]:
            for entry in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):
                gene = np.uint32(indices[entry])
                shifted[gene] = own[gene] + effects[level, gene]
            own = shifted
        for entry in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):
            gene, value = np.uint32(indices[entry]), np.float64(data[entry])
            fitted = own[gene] + first * slopes[gene, 0] + second * slopes[gene, 1] + third * slopes[gene, 2]
            for column in range(_UNROLLED, basis.shape[1]):
                fitted += basis[cell, column] * slopes[gene, column]
            excess = value * (value - 2 * fitted)
            if targets.size == 1:  # setting up a vectorised loop costs more than its one step
                sums[gene, 0, 0] += value * leading
                sums[gene, 1, 0] += excess * leading * leading
                continue
            for target in range(targets.size):
                sums[gene, 0, target] += value * targets[target]
                sums[gene, 1, target] += excess * targets[target] * targets[target]
