"""Sums over the cells of each label, for every gene, in one pass."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from .arrays import Array, Floats, Ints
from .jit import kernel
from .matrix import Matrix, Tile
from .scale import Scale


@dataclass(frozen=True)
class Totals:
    """Labels × genes."""

    sums: Floats
    positive: Ints
    """Cells with a value above 0."""
    scale: Scale


def gene_totals(matrix: Matrix, labels: Ints | None = None, n_labels: int = 1, log_base: float | None = None) -> Totals:
    """Add up the values or, given the base of their log1p, the values before it."""
    labels = np.zeros(matrix.shape[0], np.int32) if labels is None else labels.astype(np.int32)
    rate = np.log(log_base) if log_base else 0.0
    totals = np.zeros((n_labels, matrix.shape[1], 2))
    scale = Scale()
    for tile_scale, part in matrix.map(partial(_tile_totals, labels, rate)):
        scale += tile_scale
        if isinstance(part, Tile):
            _add_tile(part, labels[part.cells], rate, totals, part.genes.start)
        else:
            present, genes, subtotals = part
            totals[present, genes] += subtotals
    return Totals(totals[:, :, 0], totals[:, :, 1].astype(np.int32), scale)


def _tile_totals(labels: Ints, rate: float, tile: Tile) -> tuple[Scale, Tile | tuple[Ints, slice, Floats]]:
    """Return the tile's totals, or the tile itself if it holds so many labels that it is the smaller."""
    scale = Scale.of(tile.values.data)
    present, local = np.unique(labels[tile.cells], return_inverse=True)
    if present.size > 1 and 4 * present.size * tile.values.shape[1] > tile.values.nnz:
        return scale, tile
    subtotals = np.zeros((present.size, tile.values.shape[1], 2))
    _add_tile(tile, local.astype(np.int32), rate, subtotals, 0)
    return scale, (present, tile.genes, subtotals)


def _add_tile(tile: Tile, labels: Ints, rate: float, totals: Floats, first_gene: int) -> None:
    values = tile.values
    _add(values.data, values.indices, values.indptr, values.format == "csr", labels, rate, totals, first_gene)


@kernel
def _add(
    data: Array,
    indices: Array,
    indptr: Array,
    by_cell: bool,
    labels: Array,
    rate: float,
    totals: Array,
    first_gene: int,
) -> None:
    # A cell's normalised values repeat, since counts do: remembering some spares most exponentials.
    known = np.zeros((256, 2))
    for major in range(indptr.size - 1):
        for entry in range(np.uint64(indptr[major]), np.uint64(indptr[major + 1])):
            value = np.float64(data[entry])
            if rate:
                slot = np.uint8(np.int64(value * 4096) & 255)
                if known[slot, 0] != value:
                    known[slot, 0], known[slot, 1] = value, np.expm1(rate * value)
                value = known[slot, 1]
            cell, gene = (major, np.int64(indices[entry])) if by_cell else (np.int64(indices[entry]), major)
            label, column = np.uint64(labels[np.uint64(cell)]), np.uint64(first_gene + gene)
            totals[label, column, 0] += value
            totals[label, column, 1] += value > 0


def cell_totals(matrix: Matrix) -> tuple[Floats, Floats, Scale]:
    """Return each cell's sum and number of non-zero genes."""
    sums, detected, scale = np.zeros(matrix.shape[0]), np.zeros(matrix.shape[0]), Scale()
    for cells, tile_sums, tile_detected, tile_scale in matrix.map(_tile_cell_totals):
        sums[cells] += tile_sums
        detected[cells] += tile_detected
        scale += tile_scale
    return sums, detected, scale


def _tile_cell_totals(tile: Tile) -> tuple[slice, Floats, Ints, Scale]:
    values = tile.values
    return tile.cells, values @ np.ones(values.shape[1]), values.count_nonzero(axis=1), Scale.of(values.data)
