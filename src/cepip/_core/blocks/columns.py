"""Whole columns of a matrix, for work that needs all of a gene's values at once."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np

from ..._runtime.jit import kernel
from ..arrays import Array, Floats, Ints
from . import matrix as blocks
from .matrix import Matrix, Tile, runs_of

R = TypeVar("R")


@dataclass(frozen=True)
class Columns:
    """The values other than 0, in a run for each gene or for each gene and label. A run's cells rise."""

    values: Floats
    cells: Ints
    """Not kept where there are labels."""
    starts: Ints
    stops: Ints
    n_cells: int

    @classmethod
    def of_dense(cls, rows: Floats) -> "Columns":
        """Take vectors × cells."""
        vector, cells = np.nonzero(rows)
        edges = np.searchsorted(vector, np.arange(len(rows) + 1))
        return cls(rows[vector, cells], cells.astype(np.int32), edges[:-1], edges[1:], rows.shape[1])

    @classmethod
    def of_tiles(cls, tiles: Iterable[Tile], room: Ints, labels: Array | None, n_cells: int) -> "Columns":
        """Move each tile's values straight to their places. Joining the tiles first would take three times as long."""
        edges = np.append(0, np.cumsum(room, dtype=np.int64))
        values, stops = np.empty(0), edges[:-1].copy()
        cells = np.empty(edges[-1] if labels is None else 0, np.int32)
        labels = np.zeros(n_cells, np.uint8) if labels is None else labels
        for block, own_cells, genes in tiles:
            values = values if values.size else np.empty(edges[-1] + 1, block.dtype)
            entries = block.data, block.indices, block.indptr, block.format == "csr"
            first = genes.start * room.shape[1]
            _scatter(*entries, own_cells.start, labels, room.shape[1], stops[first:], values, cells)
        assert np.all(stops <= edges[1:]), "a gene has more values than it was given room for"
        return cls(values, cells, edges[:-1], stops, n_cells)

    def take(self, runs: slice) -> "Columns":
        """Narrow to some runs, without copying."""
        return Columns(self.values, self.cells, self.starts[runs], self.stops[runs], self.n_cells)

    def parts(self, entries: int, multiple: int = 1) -> list[slice]:
        """Split the runs into parts of about so many values, each a whole multiple of runs long."""
        sizes = (self.stops - self.starts).reshape(-1, multiple).sum(axis=1)
        return [slice(multiple * part.start, multiple * part.stop) for part in runs_of(sizes, entries)]


def map_columns(
    matrix: Matrix, func: Callable[[Columns, Ints], R], room: Ints, labels: Array | None = None
) -> Iterator[R]:
    """Apply `func(columns, their positions)` to panels of genes. A matrix that is stored by cells is read for each.

    `room` bounds the non-zeros of each gene or, given the cells' labels, of genes × labels.
    """
    room = room[:, None] if labels is None else room
    panels = [np.arange(part.start, part.stop) for part in runs_of(room.sum(axis=1), blocks.PANEL_ENTRIES)]
    on_panels = (partial(_on_panel, func, genes, room[genes], labels, matrix.shape[0]) for genes in panels)
    return matrix.map_parts(
        [(work, matrix.take_genes(genes)) for work, genes in zip(on_panels, panels, strict=True)], "Genes"
    )


def _on_panel(
    func: Callable[[Columns, Ints], R],
    genes: Ints,
    room: Ints,
    labels: Array | None,
    n_cells: int,
    tiles: Iterable[Tile],
) -> R:
    return func(Columns.of_tiles(tiles, room, labels, n_cells), genes)


@kernel
def _scatter(
    data: Array,
    indices: Array,
    indptr: Array,
    by_cell: bool,
    first_cell: int,
    labels: Array,
    n_labels: int,
    stops: Array,
    values: Array,
    cells: Array,
) -> None:
    for major in range(indptr.size - 1):
        for entry in range(np.uint64(indptr[major]), np.uint64(indptr[major + 1])):
            cell, gene = (major, np.int64(indices[entry])) if by_cell else (np.int64(indices[entry]), major)
            run = np.uint64(gene * n_labels + labels[np.uint64(first_cell + cell)])
            place = min(stops[run], values.size - 1)
            stops[run] += 1
            values[np.uint64(place)] = data[entry]
            if place < cells.size:
                cells[np.uint64(place)] = first_cell + cell
