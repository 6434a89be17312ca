"""The normal equations of the covariance regression, for many pairs of genes at once.

The weight of a pair is the product of its genes' weights. So with U the cells × genes weights, E the weighted
residuals and D the design, the equations of all pairs are the matrices Uᵀ diag(DₐD_b) U and Eᵀ diag(Dₐ) E.
Among similar cells U has low rank, and E is a sparse matrix plus one of low rank.
"""

from functools import partial

import numpy as np
from numpy.typing import DTypeLike
from scipy.sparse import csr_array

from ..._runtime.parallel import cancelling, thread_map
from ..arrays import Floats, Ints
from .design import Regressors, column_products
from .grouping import equal_groups
from .interpolation import POLE_MARGIN, depth_bins, node_depths, node_shares
from .lowrank import compress
from .products import Dense, LowRank, SparsePlusLowRank, make_panels
from .weights import CellWeights

GROUP_CELLS = 3072
# Beyond these, dense products are the faster.
_MIN_GENES_TO_COMPRESS = 256
_MAX_RANK_SHARE = 0.3
_MAX_DENSITY = 0.3
# The means of levels make E dense. From here on its product is most of the work, and single precision halves that.
_MIN_GENES_FOR_SINGLE = 400
_MAX_CONDITION_FOR_SINGLE = 10  # nearly collinear covariates magnify the rounding

_Terms = tuple[Dense | LowRank, Dense | SparsePlusLowRank]


def pair_sums(
    block: csr_array, design: Regressors, weights: CellWeights, goi: Ints | None, n_threads: int
) -> list[Floats]:
    """Return the upper triangles of the left-hand sides, for each panel, and then the right-hand sides likewise."""
    n_genes = block.shape[1]
    panels = make_panels(n_genes, goi)
    matrix, products = _factors(design)
    shapes = [(n_genes - panel.first, len(np.arange(n_genes)[panel.genes])) for panel in panels]
    sums: list[Floats] = [np.zeros((factors.shape[1], *shape)) for factors in (products, matrix) for shape in shapes]

    def add(terms: _Terms, position: int) -> None:
        for term, total in zip(terms, sums[position :: len(panels)], strict=True):
            total += term.product(panels[position])

    if goi is None and n_genes >= _MIN_GENES_TO_COMPRESS:
        dtype = np.float32 if is_single_precision(design, n_genes) else np.float64
        make = partial(_compressed_terms if design.adjusts("mean") else _interpolated_terms, dtype=dtype)
        parts = thread_map(lambda rows: make(block[rows], design[rows], weights), _similar_cells(design), n_threads)
    else:
        tiles = weights.tiles(block, design, min_cells=max(32, 4 * shapes[0][1]))
        parts = ((Dense(u, products[rows]), Dense(e, matrix[rows])) for rows, u, e in tiles)
    with cancelling(parts):
        for terms in parts:
            list(thread_map(partial(add, terms), range(len(panels)), min(n_threads, len(panels))))
            del terms  # or it would outlive the making of the next
    return sums


def is_single_precision(design: Regressors, n_genes: int) -> bool:
    """Tell whether all pairs of this many genes are multiplied in single precision."""
    if design.levels is None or n_genes < _MIN_GENES_FOR_SINGLE:
        return False
    return not design.adjusts("covar") or bool(np.linalg.cond(design.covariates) < _MAX_CONDITION_FOR_SINGLE)


def _factors(design: Regressors) -> tuple[Floats, Floats]:
    """Return the diagonals for E and for U, allowing for the factor of depth in each of those."""
    matrix = design.pair_matrix()
    products = column_products(matrix * design.depth[:, None])
    return matrix, products if design.levels is None else products * design.levels.kept[:, None]


def _similar_cells(design: Regressors) -> list[Ints]:
    if design.adjusts("mean"):
        return equal_groups(np.column_stack([np.log(design.depth), design.covariates]), GROUP_CELLS)
    bins = depth_bins(design.depth)
    members = (np.flatnonzero(bins == label) for label in np.unique(bins))
    return [part for cells in members for part in np.array_split(cells, -(-len(cells) // GROUP_CELLS))]


def _compressed_terms(block: csr_array, design: Regressors, weights: CellWeights, dtype: DTypeLike) -> _Terms:
    """Find the low-rank factors from the values themselves, which works for any weights."""
    products = _factors(design)[1]
    max_rank = int(_MAX_RANK_SHARE * min(block.shape))
    u, m = weights.evaluate(design.matrix("mean"))
    factored = compress(u, max_rank)
    left = LowRank(*factored, products) if factored else Dense(u, products)
    m *= u
    factored = compress(m, max_rank) if factored and _stays_sparse(block, design) else None
    del u, m
    return left, _residual_term(block, design, weights, factored, dtype)


def _interpolated_terms(block: csr_array, design: Regressors, weights: CellWeights, dtype: DTypeLike) -> _Terms:
    """Write the low-rank factors down, for cells of one bin and weights that depend on depth alone."""
    depth = design.depth[:, None]
    label = depth_bins(depth).item(0)
    # A negative variance can put a pole close to these depths. Such genes get exact columns.
    exact = np.flatnonzero(weights.beta[0] + POLE_MARGIN * depth.max() * weights.by_depth < 0)
    basis = np.hstack([node_shares(design.depth, label), weights.take_genes(exact).evaluate(depth)[0]])
    at_nodes = weights.evaluate(node_depths(label))[0]
    at_nodes[:, exact] = 0
    loadings = np.vstack([at_nodes, exact[:, None] == np.arange(block.shape[1])])
    factored = (depth * basis, loadings * weights.beta) if _stays_sparse(block, design) else None
    return LowRank(basis, loadings, _factors(design)[1]), _residual_term(block, design, weights, factored, dtype)


def _residual_term(
    block: csr_array,
    design: Regressors,
    weights: CellWeights,
    weighted_means: tuple[Floats, Floats] | None,
    dtype: DTypeLike,
) -> Dense | SparsePlusLowRank:
    if weighted_means is None:
        residuals = np.empty(block.shape, dtype)
        for rows, _, tile in weights.tiles(block, design):
            residuals[rows] = tile
        return Dense(residuals, design.pair_matrix().astype(dtype))
    # The weighted counts lack the factor of depth, so it leaves the weighted means and the diagonal too.
    basis, loadings = weighted_means
    depth = design.depth[:, None]
    weighted_counts = weights.times_counts(block, design.matrix("mean"))
    return SparsePlusLowRank(weighted_counts, -basis / depth, loadings, design.matrix("covar"))


def _stays_sparse(block: csr_array, design: Regressors) -> bool:
    """Tell whether E is sparse plus low rank. The means of many levels are not of low rank."""
    return design.levels is None and block.nnz < _MAX_DENSITY * block.shape[0] * block.shape[1]
