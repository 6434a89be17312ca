"""The normal equations of the covariance regression, for many pairs of genes at once.

The weight of a pair is the product of its genes' weights. So with U the cells × genes weights, E the weighted
residuals and D the design, the equations of all pairs are the matrices Uᵀ diag(DₐD_b) U and Eᵀ diag(Dₐ) E.
Among similar cells U has low rank, and E is a sparse matrix plus one of low rank.
"""

from functools import partial

import numpy as np
from scipy.sparse import csr_array

from ..arrays import Floats, Ints
from ..parallel import thread_map
from .design import Design, column_products
from .grouping import equal_groups
from .lowrank import compress
from .products import Dense, LowRank, SparsePlusLowRank, make_panels
from .weights import RESIDUAL, Weights

GROUP_CELLS = 3072
_TILE_ENTRIES = 2**16
# Beyond these, dense products are the faster.
_MIN_GENES_TO_COMPRESS = 256
_MAX_RANK_SHARE = 0.3
_MAX_DENSITY = 0.3

_Terms = tuple[Dense | LowRank, Dense | SparsePlusLowRank]


def pair_sums(block: csr_array, design: Design, weights: Weights, goi: Ints | None, n_threads: int) -> list[Floats]:
    """Return the upper triangles of the left-hand sides, for each panel, and then the right-hand sides likewise."""
    n_genes = block.shape[1]
    panels = make_panels(n_genes, goi)
    matrix, products = _factors(design)
    shapes = [(n_genes - panel.first, len(np.arange(n_genes)[panel.genes])) for panel in panels]
    sums = [np.zeros((factors.shape[1], *shape)) for factors in (products, matrix) for shape in shapes]

    def add(terms: _Terms, position: int) -> None:
        for term, total in zip(terms, sums[position :: len(panels)], strict=True):
            total += term.product(panels[position])

    if goi is None and n_genes >= _MIN_GENES_TO_COMPRESS:
        features = np.log(design.depth)[:, None]
        if design.adjusts("mean"):
            features = np.hstack([features, design.covariates])
        groups = equal_groups(features, GROUP_CELLS)
        parts = thread_map(lambda rows: _compressed_terms(block[rows], design[rows], weights), groups, n_threads)
    else:
        tiles = weights.tiles(block, design, RESIDUAL, max(_TILE_ENTRIES // n_genes, 4 * shapes[0][1], 16))
        parts = ((Dense(u, products[rows]), Dense(e, matrix[rows])) for rows, u, e in tiles)
    for terms in parts:
        list(thread_map(partial(add, terms), range(len(panels)), min(n_threads, len(panels))))
        del terms  # or it would outlive the making of the next
    return sums


def _factors(design: Design) -> tuple[Floats, Floats]:
    """Return the diagonals for E and for U, less the depth that each gene's weight carries."""
    matrix = design.pair_matrix()
    return matrix, column_products(matrix * design.depth[:, None])


def _compressed_terms(block: csr_array, design: Design, weights: Weights) -> _Terms:
    matrix, products = _factors(design)
    max_rank = int(_MAX_RANK_SHARE * min(block.shape))
    u, m = weights.evaluate(design.matrix("mean"))
    factored = compress(u, max_rank)
    left = LowRank(*factored, products) if factored else Dense(u, products)

    # The residuals' sign cancels in the products, so these are U∘M − U∘X.
    entries = np.repeat(np.arange(block.shape[0]) * block.shape[1], np.diff(block.indptr)) + block.indices
    if factored and block.nnz < _MAX_DENSITY * u.size:
        if design.adjusts("mean"):
            factored = compress(u * m, max_rank)
        else:
            factored = design.depth[:, None] * factored[0], factored[1] * weights.beta
        if factored:
            sparse = csr_array((-u.ravel()[entries] * block.data, block.indices, block.indptr), block.shape)
            return left, SparsePlusLowRank(sparse, *factored, matrix)
    m.ravel()[entries] -= block.data
    m *= u
    return left, Dense(m, matrix)
