"""Sums over the cells of each label, for every gene, in one pass."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from ..._runtime.jit import kernel
from ..._runtime.parallel import cancelling
from ..arrays import Array, Bools, Floats, Ints
from .matrix import Matrix, Tile, dense_batches
from .scale import Scale


@dataclass(frozen=True)
class Totals:
    """Labels × genes."""

    sums: Floats
    positive: Ints
    """Cells with a value above 0."""
    scale: Scale

    @property
    def is_finite(self) -> Bools:
        """The genes that no cell has a NaN or infinity in, as those that an outer join added would."""
        return np.isfinite(self.sums.sum(axis=0))


Adder = Callable[[Tile, Ints, Floats, Floats, int], None]
"""`add(tile, its cells' labels, labels × genes × sums, genes × sums, where its first gene is in those two)`."""


def gene_totals(
    matrix: Matrix,
    labels: Ints | None = None,
    n_labels: int = 1,
    log_base: float | None = None,
    weights: Floats | None = None,
) -> Totals:
    """Add up the values or, given the base of their log1p, the values before it. `weights` are the cells'."""
    labels = np.zeros(matrix.shape[0], np.int32) if labels is None else labels
    add = partial(_add_tile, log_base, np.ones(matrix.shape[0]) if weights is None else weights)
    totals, _, scale = accumulate(matrix, labels, n_labels, add, n_by_label=2, n_overall=0)
    return Totals(totals[:, :, 0], totals[:, :, 1].astype(np.int32), scale)


def weighted_sums(matrix: Matrix, labels: Ints, weights: Floats, log_base: float | None) -> tuple[Floats, Scale]:
    """Return those sums alone, which is twice as fast for many labels."""
    add = partial(_add_tile, log_base, weights)
    sums, _, scale = accumulate(matrix, labels, labels.max() + 1, add, n_by_label=1, n_overall=0)
    return sums[:, :, 0], scale


def accumulate(
    matrix: Matrix, labels: Ints, n_labels: int, add: Adder, *, n_by_label: int, n_overall: int
) -> tuple[Floats, Floats, Scale]:
    """Build up some sums for each label and gene, and others for each gene."""
    labels, n_genes, scale = labels.astype(np.int32), matrix.shape[1], Scale()
    by_label, overall = np.zeros((n_labels, n_genes, n_by_label)), np.zeros((n_genes, n_overall))
    for tile_scale, part in matrix.map(partial(_subtotals, labels, add, n_by_label, n_overall)):
        scale += tile_scale
        if isinstance(part, Tile):
            add(part, labels[part.cells], by_label, overall, part.genes.start)
        else:
            present, genes, tile_by_label, tile_overall = part
            by_label[present, genes] += tile_by_label
            overall[genes] += tile_overall
    return by_label, overall, scale


def _subtotals(
    labels: Ints, add: Adder, n_by_label: int, n_overall: int, tile: Tile
) -> tuple[Scale, Tile | tuple[Ints, slice, Floats, Floats]]:
    """Return the tile's sums, or the tile itself if it holds so many labels that it is the smaller."""
    scale, n_genes = Scale.of(tile.values.data), tile.values.shape[1]
    present, local = np.unique(labels[tile.cells], return_inverse=True)
    if present.size > 1 and 4 * present.size * n_genes > tile.values.nnz:
        return scale, tile
    by_label, overall = np.zeros((present.size, n_genes, n_by_label)), np.zeros((n_genes, n_overall))
    add(tile, local.astype(np.int32), by_label, overall, 0)
    return scale, (present, tile.genes, by_label, overall)


def _add_tile(
    log_base: float | None, weights: Floats, tile: Tile, labels: Ints, totals: Floats, _: Floats, first_gene: int
) -> None:
    values, by_cell = tile.values, tile.values.format == "csr"
    # One label's cells after another's, so that its totals stay in the processor's cache.
    order = np.argsort(labels, kind="stable") if by_cell else np.arange(values.shape[1])
    entries, rate = (values.data, values.indices, values.indptr), np.log(log_base) if log_base else 0.0
    _add(*entries, order, by_cell, labels, weights[tile.cells], rate, totals, first_gene)


@kernel
def _add(
    data: Array,
    indices: Array,
    indptr: Array,
    order: Array,
    by_cell: bool,
    labels: Array,
    weights: Array,
    rate: float,
    totals: Array,
    first_gene: int,
) -> None:
    # A cell's normalised values repeat, since counts do: remembering some spares most exponentials.
    known = np.zeros((256, 2))
    for major in order:
        for entry in range(np.uint64(indptr[major]), np.uint64(indptr[major + 1])):
            value = np.float64(data[entry])
            if rate:
                slot = np.uint8(np.int64(value * 4096) & 255)
                if known[slot, 0] != value:
                    known[slot, 0], known[slot, 1] = value, np.expm1(rate * value)
                value = known[slot, 1]
            cell, gene = (major, np.int64(indices[entry])) if by_cell else (np.int64(indices[entry]), major)
            label, column = np.uint64(labels[np.uint64(cell)]), np.uint64(first_gene + gene)
            totals[label, column, 0] += value * weights[np.uint64(cell)]
            if totals.shape[2] > 1:
                totals[label, column, 1] += value > 0


@dataclass(frozen=True)
class CellTotals:
    """Of each cell's finite values other than 0."""

    sums: Floats
    detected: Floats
    least: Floats
    """Infinite if there are none."""
    scale: Scale


def cell_totals(matrix: Matrix) -> CellTotals:
    """Go through every cell's values."""
    (sums, detected), least, scale = np.zeros((2, matrix.shape[0])), np.full(matrix.shape[0], np.inf), Scale()
    for cells, part, tile_scale in matrix.map(_tile_cell_totals):
        sums[cells] += part[0]
        detected[cells] += part[1]
        least[cells] = np.minimum(least[cells], part[2])
        scale += tile_scale
    return CellTotals(sums, detected, least, scale)


def _tile_cell_totals(tile: Tile) -> tuple[slice, Floats, Scale]:
    rows, scale = tile.values.tocsr(), Scale.of(tile.values.data)
    if scale.n_not_finite:
        rows = rows.copy()
        rows.data[~np.isfinite(rows.data)] = 0
        rows.eliminate_zeros()
    counts = np.diff(rows.indptr)
    totals, starts = (
        np.array([np.zeros(counts.size), counts, np.full(counts.size, np.inf)]),
        rows.indptr[:-1][counts > 0],
    )
    if starts.size:
        totals[0, counts > 0] = np.add.reduceat(rows.data, starts, dtype=np.float64)
        totals[2, counts > 0] = np.minimum.reduceat(rows.data, starts)
    return tile.cells, totals, scale


def without_values(matrix: Matrix) -> Bools:
    """Mark the cells in which nothing is detected. Of a matrix stored by genes, a few slabs often rule out all."""
    is_empty = np.ones(matrix.shape[0], bool)
    with cancelling(matrix.map(_cells_with_values)) as found:
        for cells in found:
            is_empty[cells] = False
            if not is_empty.any():
                break
    return is_empty


def _cells_with_values(tile: Tile) -> Ints:
    entries = tile.values.tocoo(copy=False)
    return tile.cells.start + entries.row[np.isfinite(entries.data)]


def set_means(matrix: Matrix, sets: Sequence[Ints]) -> Iterator[Floats]:
    """Yield the sets' composites as sets × cells, as many at a time as one pass can hold."""
    for batch in dense_batches(np.full(len(sets), matrix.shape[0])):
        yield _products(matrix, mean_weights(sets[batch], matrix.shape[1]))


def set_sums(matrix: Matrix, sets: Sequence[Ints]) -> Floats:
    """Return the sums of some sets' genes as sets × cells."""
    return _products(matrix, 1.0 * (mean_weights(sets, matrix.shape[1]) > 0))


def _products(matrix: Matrix, weights: sparse.csr_array) -> Floats:
    genes, products = np.flatnonzero(np.diff(weights.indptr)), np.zeros((weights.shape[1], matrix.shape[0]))
    for cells, part in matrix.take_genes(genes).map(partial(_tile_means, weights[genes])):
        products[:, cells] += part.T
    return products


def mean_weights(sets: Sequence[Ints], n_genes: int) -> sparse.csr_array:
    """Return genes × sets: each gene's share in each set's mean."""
    sizes = np.array([members.size for members in sets])
    places = np.concatenate(sets), np.repeat(np.arange(sizes.size), sizes)
    return sparse.csr_array((1 / np.repeat(sizes, sizes), places), (n_genes, sizes.size))


def _tile_means(shares: sparse.csr_array, tile: Tile) -> tuple[slice, Floats]:
    return tile.cells, (tile.values @ shares[tile.genes]).toarray()
