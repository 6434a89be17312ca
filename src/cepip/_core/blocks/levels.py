"""Work in which each level of cells has genes of its own, done for all levels in one pass."""

from functools import partial

import numpy as np
from scipy import sparse

from ..arrays import Floats, Ints
from .matrix import Matrix, Tile


def gather(matrix: Matrix, levels: Ints, genes: list[Ints], dtype: type[np.floating]) -> list[Matrix]:
    """Hold each level's cells and genes in memory, with the genes in the order given."""
    needed, width = np.unique(np.concatenate(genes)), max(own.size for own in genes)
    columns = np.full((len(genes), needed.size), -1, np.int32)
    for row, own in zip(columns, genes, strict=True):
        row[np.searchsorted(needed, own)] = np.arange(own.size)
    bands: dict[int, sparse.csr_array] = {}
    for start, part in matrix.take_genes(needed).map(partial(_renumber, levels, columns, width, dtype)):
        bands[start] = bands[start] + part if start in bands else part
    blocks: list[list[sparse.csr_array]] = [[] for _ in genes]
    for start in sorted(bands):
        band = bands.pop(start)
        own_levels = levels[start : start + band.shape[0]]
        for level in np.unique(own_levels):
            blocks[level].append(band[np.flatnonzero(own_levels == level)][:, : genes[level].size])
    return [_in_memory(sparse.csr_array(sparse.vstack(blocks.pop(0)))) for _ in genes]


def _renumber(
    levels: Ints, columns: Ints, width: int, dtype: type[np.floating], tile: Tile
) -> tuple[int, sparse.csr_array]:
    rows = tile.values.tocsr()
    column = columns[np.repeat(levels[tile.cells], np.diff(rows.indptr)), tile.genes.start + rows.indices]
    kept = np.flatnonzero(column >= 0)
    entries = rows.data[kept].astype(dtype), column[kept], np.searchsorted(kept, rows.indptr).astype(np.int32)
    return tile.cells.start, sparse.csr_array(entries, (rows.shape[0], width))


def _in_memory(block: sparse.csr_array) -> Matrix:
    block.sum_duplicates()
    return Matrix.of_tiles([Tile(block, slice(0, block.shape[0]), slice(0, block.shape[1]))])


def own_scores(matrix: Matrix, levels: Ints, weights: sparse.csr_array, owners: Ints, columns: Ints) -> Floats:
    """Return cells × columns. Each set of `weights` (genes × sets) scores its owner's cells; the others are NaN."""
    scores = np.full((matrix.shape[0], int(columns.max(initial=-1)) + 1), np.nan, np.float32)
    for owner, column in zip(owners, columns, strict=True):
        scores[levels == owner, column] = 0
    genes = np.flatnonzero(np.diff(weights.indptr))
    for cells, sets, values in matrix.take_genes(genes).map(partial(_tile_scores, levels, weights[genes], owners)):
        scores[cells, columns[sets]] += values
    return scores


def _tile_scores(levels: Ints, weights: sparse.csr_array, owners: Ints, tile: Tile) -> tuple[Ints, Ints, Floats]:
    products = (tile.values @ weights[tile.genes]).tocoo()
    cells = tile.cells.start + products.row
    is_own = levels[cells] == owners[products.col]
    return cells[is_own], products.col[is_own], products.data[is_own]
