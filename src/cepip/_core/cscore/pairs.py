"""The normal equations of the covariance regression, for many pairs of genes at once.

The weight of a pair is the product of its genes' weights. So with U the cells × genes weights, E the weighted
residuals and D the design, the equations of all pairs are the matrices Uᵀ diag(DₐD_b) U and Eᵀ diag(Dₐ) E.
Among similar cells U has low rank, and E is a sparse matrix plus one of low rank.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.sparse import csr_array

from ..arrays import Floats, Ints
from ..jit import kernel
from ..parallel import thread_map
from .blocks import spans
from .design import Design, column_products
from .grouping import equal_groups
from .lowrank import compress
from .weights import RESIDUAL, Weights

PANEL_GENES = 128
GROUP_CELLS = 3072
_TILE_ENTRIES = 2**17
# Beyond these, dense products are the faster.
_MIN_GENES_TO_COMPRESS = 256
_MAX_RANK_SHARE = 0.3
_MAX_DENSITY = 0.25


@dataclass(frozen=True)
class Panel:
    """A rectangle of pairs: some genes against those from `first` on."""

    genes: slice | Ints
    first: int

    def outer(self, left: Floats, right: Floats) -> Floats:
        """Return this part of `left.T @ right`."""
        return left[:, self.genes].T @ right[:, self.first :]

    def weighted_outer(self, values: Floats, factors: Floats) -> Floats:
        """Return this part of `values.T @ diag(f) @ values` for each column f of `factors`."""
        left = factors.T[:, None, :] * values[:, self.genes].T
        return (left.reshape(-1, len(values)) @ values[:, self.first :]).reshape(*left.shape[:2], -1)


def make_panels(n_genes: int, goi: Ints | None) -> list[Panel]:
    """Cover the rows of the genes of interest, or else the upper triangle."""
    if goi is None:
        return [Panel(genes, genes.start) for genes in spans(n_genes, PANEL_GENES)]
    return [Panel(goi[rows], 0) for rows in spans(len(goi), PANEL_GENES)]


def pair_sums(block: csr_array, design: Design, weights: Weights, goi: Ints | None, n_threads: int) -> list[Floats]:
    """Return the upper triangles of the left-hand sides, for each panel, and then the right-hand sides likewise."""
    n_genes = block.shape[1]
    panels = make_panels(n_genes, goi)
    matrix, products = _factors(design)
    size = matrix.shape[1]
    shapes = [(len(np.arange(n_genes)[panel.genes]), n_genes - panel.first) for panel in panels]
    sums = [np.zeros((depth, *shape)) for depth in (size * (size + 1) // 2, size) for shape in shapes]

    def add(terms: tuple["_Term", "_Term"], position: int) -> None:
        for term, total in zip(terms, sums[position :: len(panels)], strict=True):
            term.add_to(total, panels[position])

    if goi is None and n_genes >= _MIN_GENES_TO_COMPRESS:
        groups = equal_groups(_features(design, weights), GROUP_CELLS)
        parts = thread_map(lambda rows: _compressed_terms(block[rows], design[rows], weights), groups, n_threads)
    else:
        tiles = weights.tiles(block, design, RESIDUAL, max(_TILE_ENTRIES // n_genes, 4 * shapes[0][0], 16))
        parts = ((_Dense(u, products[rows]), _Dense(e, matrix[rows])) for rows, u, e in tiles)
    for terms in parts:
        list(thread_map(partial(add, terms), range(len(panels)), min(n_threads, len(panels))))
    return sums


def _factors(design: Design) -> tuple[Floats, Floats]:
    """Return the diagonals for E and for U, less the depth that each gene's weight carries."""
    matrix = design.pair_matrix()
    return matrix, column_products(matrix * design.depth[:, None])


def _features(design: Design, weights: Weights) -> Floats:
    """Return what the weights depend on."""
    log_depth = np.log(design.depth)[:, None]
    return np.hstack([log_depth, design.covariates]) if len(weights.beta) > 1 else log_depth


@dataclass(frozen=True)
class _Dense:
    """Vᵀ diag(f) V for each column f of `factors`."""

    values: Floats
    factors: Floats

    def add_to(self, total: Floats, panel: Panel) -> None:
        total += panel.weighted_outer(self.values, self.factors)


class _LowRank:
    """The same for V = basis @ loadings."""

    def __init__(self, basis: Floats, loadings: Floats, factors: Floats) -> None:
        self.left = loadings
        self.rights = [(factor * basis.T) @ basis @ loadings for factor in factors.T]

    def add_to(self, total: Floats, panel: Panel) -> None:
        for layer, right in zip(total, self.rights, strict=True):
            layer += panel.outer(self.left, right)


class _SparsePlusLowRank(_LowRank):
    """The same for V = sparse + basis @ loadings, on and above the diagonal only."""

    def __init__(self, sparse: csr_array, basis: Floats, loadings: Floats, factors: Floats) -> None:
        super().__init__(basis, loadings, factors)
        self.crosses = [(sparse.T @ (factor[:, None] * basis)).T for factor in factors.T]
        for right, cross in zip(self.rights, self.crosses, strict=True):
            right += cross
        self.factors = np.ascontiguousarray(factors.T)
        self.by_cell = sparse.indptr.astype(np.uint32), sparse.indices.astype(np.uint32), sparse.data
        entries = csr_array((np.arange(sparse.nnz, dtype=np.uint32), sparse.indices, sparse.indptr), sparse.shape)
        by_gene = entries.tocsc()
        self.by_gene = by_gene.indptr.astype(np.uint32), by_gene.indices.astype(np.uint32), by_gene.data

    def add_to(self, total: Floats, panel: Panel) -> None:
        super().add_to(total, panel)
        for layer, cross, factor in zip(total, self.crosses, self.factors, strict=True):
            layer += panel.outer(cross, self.left)
            _add_sparse_products(*self.by_cell, *self.by_gene, factor, np.uint64(panel.first), layer)


_Term = _Dense | _LowRank


def _compressed_terms(block: csr_array, design: Design, weights: Weights) -> tuple[_Term, _Term]:
    matrix, products = _factors(design)
    max_rank = int(_MAX_RANK_SHARE * min(block.shape))
    u, e = weights.evaluate(design.matrix("mean"))
    e *= u
    entries = np.repeat(np.arange(block.shape[0]) * block.shape[1], np.diff(block.indptr)) + block.indices
    weighted_counts = block.data * u.ravel()[entries]

    factored = compress(u, max_rank)
    left = _LowRank(*factored, products) if factored else _Dense(u, products)
    if factored and block.nnz < _MAX_DENSITY * u.size and (factored := compress(e, max_rank)):
        sparse = csr_array((-weighted_counts, block.indices, block.indptr), block.shape)
        return left, _SparsePlusLowRank(sparse, *factored, matrix)
    e.ravel()[entries] -= weighted_counts
    return left, _Dense(e, matrix)


@kernel
def _add_sparse_products(
    cell_starts: Ints,
    genes: Ints,
    values: Floats,
    gene_starts: Ints,
    cells: Ints,
    entries: Ints,
    factor: Floats,
    first: np.uint64,
    out: Floats,
) -> None:
    """Add the rows from `first` on of the upper triangle, each in turn so that it stays in the fastest cache."""
    row = np.zeros(len(gene_starts) - 1)
    for j in range(len(out)):
        gene = np.intp(first) + j
        for position in range(gene_starts[gene], gene_starts[gene + 1]):
            cell, own = cells[position], entries[position]
            scale = factor[cell] * values[own]
            for entry in range(np.uint64(own), np.uint64(cell_starts[cell + 1])):
                row[genes[entry]] += scale * values[entry]
        for k in range(j, out.shape[1]):
            out[j, k] += row[np.intp(first) + k]
            row[np.intp(first) + k] = 0
