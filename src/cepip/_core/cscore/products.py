"""Products Vᵀ diag(f) V of cells × genes matrices V, a panel of genes at a time and for several f at once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from ..._runtime.jit import kernel, vector_kernel
from ..arrays import Floats, Ints
from .blocks import row_range, spans

PANEL_GENES = 128
_TILE_CELLS = 400  # so that a dense panel of them stays in cache


@dataclass(frozen=True)
class GenePanel:
    """A rectangle of pairs: the genes from `first` on, against some `genes`."""

    first: int
    genes: slice | Ints


def make_panels(n_genes: int, goi: Ints | None) -> list[GenePanel]:
    """Cover the columns of the genes of interest, or else the lower triangle."""
    if goi is None:
        return [GenePanel(genes.start, genes) for genes in spans(n_genes, PANEL_GENES)]
    return [GenePanel(0, goi[part]) for part in spans(len(goi), PANEL_GENES)]


def join_panels(pieces: Sequence[Floats], order: Ints) -> Floats:
    """Return the symmetric matrix of which these are the lower triangle's panels. `order` gives their genes' places."""
    matrix, rank = np.empty((len(order),) * 2), np.argsort(order).astype(np.uint32)
    rows = np.empty((pieces[0].shape[1], len(order)))  # one panel's, which are few enough to stay in the cache
    for position, piece in enumerate(pieces):
        first, width = len(order) - len(piece), piece.shape[1]
        for earlier in pieces[:position]:
            rows[:width, -len(earlier) :][:, : earlier.shape[1]] = earlier[-len(piece) :][:width]
        rows[:width, first:] = piece.T
        np.copyto(rows[:width, first : first + width], piece[:width], where=np.tri(width, dtype=bool))
        _place_rows(rows, order[first : first + width], rank, matrix)
    return matrix


@kernel
def _place_rows(rows: Floats, places: Ints, columns: Ints, matrix: Floats) -> None:
    for j in range(len(places)):
        row, out = rows[j], matrix[places[j]]
        for k in range(len(columns)):
            out[k] = row[columns[k]]


@dataclass(frozen=True)
class Dense:
    """V = `values`, with an f in each column of `factors`."""

    values: Floats
    factors: Floats

    def product(self, panel: GenePanel) -> Floats:
        """Return the panel of the product for each f."""
        right = self.factors[:, :, None] * self.values[:, None, panel.genes]
        product = self.values[:, panel.first :].T @ right.reshape(len(right), -1)
        return product.reshape(-1, *right.shape[1:]).swapaxes(0, 1)


class Single:
    """V = `values`, multiplied in single precision, and scaled meanwhile so that nothing overflows."""

    def __init__(self, values: Floats, factors: Floats) -> None:
        largest = np.maximum(values.max(axis=0), -values.min(axis=0))
        self._scale = np.where(largest > 0, largest, 1)
        scaled = np.multiply(values, 1 / self._scale, out=np.empty(values.shape, np.float32))
        self._scaled = Dense(scaled, factors.astype(np.float32))

    def product(self, panel: GenePanel) -> Floats:
        """Return the panel of the product for each f."""
        return self._scaled.product(panel) * np.outer(self._scale[panel.first :], self._scale[panel.genes])


class LowRank:
    """V = `basis @ loadings`."""

    def __init__(self, basis: Floats, loadings: Floats, factors: Floats) -> None:
        self._loadings = loadings
        self._cores = np.stack([(factor * basis.T) @ basis for factor in factors.T])

    def product(self, panel: GenePanel) -> Floats:
        """Return the panel of the product for each f."""
        return self._loadings[:, panel.first :].T @ (self._cores @ self._loadings[:, panel.genes])


class SparsePlusLowRank:
    """V = `sparse + basis @ loadings`. It is fastest when the densest genes come first."""

    def __init__(self, sparse: csr_array, basis: Floats, loadings: Floats, factors: Floats) -> None:
        self._tiles = []
        cross = np.zeros((factors.shape[1], sparse.shape[1], basis.shape[1]))
        for cells in spans(len(basis), _TILE_CELLS):
            tile = row_range(sparse, cells).tocsc()
            arrays = tile.indptr.astype(np.int64), tile.indices.astype(np.uint32), tile.data, factors[cells].copy()
            self._tiles.append(arrays)
            _add_sparse_product(*arrays, basis[cells].copy(), cross)
        # All but the product of the sparse parts is cross @ loadings plus its transpose.
        cross += loadings.T @ np.stack([(factor / 2 * basis.T) @ basis for factor in factors.T])
        repeated = np.broadcast_to(loadings.T, cross.shape)
        self._left, self._right = np.dstack([cross, repeated]), np.dstack([repeated, cross])

    def product(self, panel: GenePanel) -> Floats:
        """Return the panel of the product for each f. The panel must start on the diagonal."""
        product = self._left[:, panel.first :] @ self._right[:, panel.genes].swapaxes(1, 2)
        for starts, cells, values, factors in self._tiles:
            dense = _first_columns(starts[panel.first :], cells, values, len(factors), product.shape[2])
            _add_sparse_product(starts[panel.first :], cells, values, factors, dense, product)
        return product


@kernel
def _first_columns(starts: Ints, cells: Ints, values: Floats, n_cells: int, n_genes: int) -> Floats:
    spare = np.zeros(n_cells * n_genes + 8)
    start = 8 - np.int64(spare.ctypes.data) // 8 % 8  # rows that begin on a cache line are read a quarter faster
    dense = spare[start : start + n_cells * n_genes].reshape(n_cells, n_genes)
    for gene in range(n_genes):
        for entry in range(starts[gene], starts[gene + 1]):
            dense[cells[entry], gene] = values[entry]
    return dense


@vector_kernel
def _add_sparse_product(starts: Ints, cells: Ints, values: Floats, factors: Floats, dense: Floats, out: Floats) -> None:
    """Add `sparse.T @ diag(f) @ dense` to a layer of `out` for each f, with `sparse` compressed by gene."""

    def term(entry: int, end: int, layer: int) -> tuple[int, float]:
        position = np.uint64(min(entry, end - 1))
        cell = cells[position]
        return cell, values[position] * factors[cell, layer] * (entry < end)

    for gene in range(out.shape[1]):
        end = starts[gene + 1]
        # Four cells at once: their rows of `dense` stay in cache for every f, and `out` is written less often.
        for entry in range(starts[gene], end, 4):
            for layer in range(len(out)):
                i, a = term(entry, end, layer)
                j, b = term(entry + 1, end, layer)
                k, c = term(entry + 2, end, layer)
                m, d = term(entry + 3, end, layer)
                for col in range(out.shape[2]):
                    out[layer, gene, col] += (
                        a * dense[i, col] + b * dense[j, col] + c * dense[k, col] + d * dense[m, col]
                    )
