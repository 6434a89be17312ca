"""A cells × genes matrix that is only ever seen a slab at a time, wherever it is kept.

Slabs follow the storage: runs of cells for CSR, runs of genes for CSC, chunks for Dask. Every operation is a function
of tiles, which are slabs cut down to the selected cells and genes.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
from scipy import sparse

from ..._runtime.blas import with_serial_blas
from ..._runtime.memory import free_bytes
from ..._runtime.parallel import active_client, compute_tasks, progress, share, thread_map
from ..arrays import Array, Floats, Ints
from .cutting import Sparse, cut_block, log_normalised, unlogged

C = TypeVar("C")
R = TypeVar("R")

SLAB_ENTRIES = 2**21
SLAB_CELLS = 2**16
PANEL_ENTRIES = 40_000_000
DENSE_ENTRIES = 2**25
"""How many dense values one pass may build up."""


class Conversion(NamedTuple):
    """How stored values become those that are read: `convert(values, a number for each of their cells)`."""

    convert: Callable[[Sparse, Floats], Sparse]
    by_cell: Floats

    def of_rows(self, rows: Ints | slice | None) -> "Conversion":
        """Narrow to some cells."""
        return self if rows is None else Conversion(self.convert, self.by_cell[rows])


@dataclass(frozen=True)
class Slab:
    """A rectangle of the stored matrix."""

    cells: range
    genes: range
    source: Any
    """A function that loads it, or a Dask task."""
    pick: Callable[[Ints], Sparse] | None = None
    """A function that loads only some of its genes, where the storage makes that cheaper."""
    conversion: "Conversion | None" = None


class Tile(NamedTuple):
    """Canonical sparse values, and their place among the selected cells and genes. They must not be changed."""

    values: Sparse
    cells: slice
    genes: slice


class _Cut(NamedTuple):
    """The selected rows and columns of a slab (None for all), and where they go."""

    rows: Ints | None
    columns: Ints | None
    cells: slice
    genes: slice
    conversion: Conversion | None


@dataclass(frozen=True)
class Matrix:
    """Selected cells and genes, both in stored order, of a matrix in slabs."""

    slabs: Sequence[Slab]
    cells: Ints
    genes: Ints
    is_lazy: bool = False
    n_threads: int = 1

    @staticmethod
    def of_tiles(tiles: list[Tile]) -> "Matrix":
        """Join all the tiles of a pass in memory."""
        block = _join(tiles)
        cells, genes = map(range, block.shape)
        return Matrix([Slab(cells, genes, partial(_same, block))], np.array(cells, int), np.array(genes, int))

    @property
    def shape(self) -> tuple[int, int]:
        """Cells and genes selected."""
        return self.cells.size, self.genes.size

    def take_cells(self, positions: Array) -> "Matrix":
        """Narrow to a mask, or to rising positions."""
        return replace(self, cells=self.cells[positions])

    def take_genes(self, positions: Array) -> "Matrix":
        """Narrow to a mask, or to rising positions."""
        return replace(self, genes=self.genes[positions])

    def normalised(self, depth: Floats) -> "Matrix":
        """Read counts as log1p of counts per 10,000. Only the values that a pass selects are computed."""
        return self._converted(Conversion(log_normalised, np.where(depth > 0, depth, np.inf)))

    def unlogged(self, base: float, worth: Floats, *, whole: bool) -> "Matrix":
        """Read log values as counts, given what one count of each cell is worth."""
        return self._converted(Conversion(partial(unlogged, np.log(base), whole), worth))

    def _converted(self, conversion: Conversion) -> "Matrix":
        slabs = [
            replace(slab, conversion=conversion.of_rows(slice(slab.cells.start, slab.cells.stop)))
            for slab in self.slabs
        ]
        return replace(self, slabs=slabs)

    def map(self, func: Callable[[Tile], R]) -> Iterator[R]:
        """Apply a function to every tile, in one pass, and yield the results in order."""
        return self._pass(partial(_apply, func), [_picked(*job) for job in self._cuts()])

    def map_and_keep(self, func: Callable[[Tile], R], other: "Matrix", tiles: list[Tile]) -> Iterator[R]:
        """Do as `map` does, and in the same pass add another selection of these slabs to `tiles`."""
        jobs = [(slab, cuts) for slab in self.slabs if any(cuts := (self._cut(slab), other._cut(slab)))]
        for results, kept in self._pass(partial(_apply_and_keep, func), jobs):
            tiles += kept
            yield from results

    def _pass(self, work: Callable[[Any, C], R], jobs: Sequence[tuple[Slab, C]]) -> Iterator[R]:
        if self.is_lazy:
            results = compute_tasks(_tasks(work, jobs))
        else:
            results = thread_map(lambda job: work(job[0].source(), job[1]), jobs, self.n_threads)
        return progress(results, "Reading", len(jobs))

    def to_dense(self) -> Floats:
        """Read the selection, which must be small, as genes × cells."""
        dense = np.zeros(self.shape[::-1])
        for tile in self.map(_same):
            dense[tile.genes, tile.cells] = tile.values.toarray().T
        return dense

    @property
    def is_by_cells(self) -> bool:
        """Whether every slab holds whole rows of the selection."""
        return all(cut.genes == slice(0, self.genes.size) for _, cut in self._cuts())

    def held(self, max_entries: float) -> "Matrix":
        """Keep the selection in memory for many passes, unless it is too large or belongs on Dask workers."""
        if self.is_lazy and active_client() is not None:
            return self
        slabs, entries = [], 0
        max_entries = min(max_entries, free_bytes() / 48)  # a sixth of what is free, at 8 bytes each
        for block, cells in self.map_cells(lambda *run: run):
            if (entries := entries + block.nnz) > max_entries:
                return self
            slabs.append(Slab(range(cells.start, cells.stop), range(self.genes.size), partial(_same, block)))
        return Matrix(slabs, np.arange(self.cells.size), np.arange(self.genes.size), n_threads=self.n_threads)

    def for_passes(self, cells: Ints) -> "Matrix":
        """Narrow to some cells that will be read several times. A small share of the rows is picked out only once."""
        narrowed = self.take_cells(cells)
        return narrowed.held(PANEL_ENTRIES) if 2 * cells.size <= self.cells.size and self.is_by_cells else narrowed

    def map_cells(self, func: Callable[[sparse.csr_array, slice], R]) -> Iterator[R]:
        """Apply `func(whole rows, their positions)` to runs of cells, one run at a time.

        A matrix that is stored by genes is read once for each run.
        """
        if self.is_by_cells:
            return replace(self, n_threads=1).map(lambda tile: func(tile.values.tocsr(), tile.cells))
        bands = runs_of(np.full(self.cells.size, self.genes.size), 2 * PANEL_ENTRIES, SLAB_CELLS)
        parts = [(partial(_on_rows, func, band), replace(self, cells=self.cells[band])) for band in bands]
        return self.map_parts(parts, "Reading")

    def map_parts(self, parts: Sequence[tuple[Callable[[Iterable[Tile]], R], "Matrix"]], label: str) -> Iterator[R]:
        """Apply each function to all the tiles of its own selection, one selection at a time."""
        if not self.is_lazy or active_client() is None:
            return progress((func(part.map(_same)) for func, part in parts), label, len(parts))
        from dask import delayed

        read = partial(_apply, _same)
        tasks = [delayed(_call)(share(func), _tasks(read, part._cuts())) for func, part in parts]
        return progress(compute_tasks(tasks, batch=1), label, len(parts))

    def _cuts(self) -> list[tuple[Slab, _Cut]]:
        return [(slab, cut) for slab in self.slabs if (cut := self._cut(slab))]

    def _cut(self, slab: Slab) -> _Cut | None:
        (rows, cells), (columns, genes) = _overlap(self.cells, slab.cells), _overlap(self.genes, slab.genes)
        if cells.stop == cells.start or genes.stop == genes.start:
            return None
        return _Cut(rows, columns, cells, genes, slab.conversion and slab.conversion.of_rows(rows))


def dense_batches(sizes: Ints, longest: int | None = None) -> list[slice]:
    """Split items, given how many dense values each needs, into batches that one pass can serve."""
    return runs_of(sizes, DENSE_ENTRIES, longest)


def runs_of(sizes: Ints, budget: int, longest: int | None = None) -> list[slice]:
    """Split items into runs whose sizes add up to at most the budget, or that are one item long."""
    ends = np.append(0, np.cumsum(sizes, dtype=np.int64))
    runs, start = [], 0
    while start < sizes.size:
        stop = max(start + 1, int(np.searchsorted(ends, ends[start] + budget, side="right")) - 1)
        runs.append(slice(start, min(stop, start + (longest or sizes.size))))
        start = runs[-1].stop
    return runs


def _overlap(selected: Ints, span: range) -> tuple[Ints | None, slice]:
    start, stop = np.searchsorted(selected, [span.start, span.stop]).tolist()
    return (None if stop - start == len(span) else selected[start:stop] - span.start), slice(start, stop)


def _picked(slab: Slab, cut: _Cut) -> tuple[Slab, _Cut]:
    if slab.pick is None or cut.columns is None:
        return slab, cut
    return replace(slab, source=partial(slab.pick, cut.columns)), cut._replace(columns=None)


def _same(value: R) -> R:
    return value


@with_serial_blas  # on a Dask worker
def _call(func: Callable[..., R], *arguments: Any) -> R:
    return func(*arguments)


def _tasks(work: Callable[[Any, C], R], jobs: Sequence[tuple[Slab, C]]) -> list[Any]:
    from dask import delayed

    shared = share(work)
    return [delayed(_call)(shared, slab.source, share(cut)) for slab, cut in jobs]


def _apply_and_keep(
    func: Callable[[Tile], R], block: Any, cuts: tuple[_Cut | None, _Cut | None]
) -> tuple[list[R], list[Tile]]:
    own, kept = cuts
    return [_apply(func, block, own)] if own else [], [_apply(_same, block, kept)] if kept else []


def _apply(func: Callable[[Tile], R], block: Any, cut: _Cut) -> R:
    values = cut_block(block, cut.rows, cut.columns)
    if cut.conversion is not None:
        values = cut.conversion.convert(values, cut.conversion.by_cell)
    return func(Tile(values, cut.cells, cut.genes))


def _join(tiles: list[Tile]) -> Any:
    """Join tiles, emptying the list so that their memory is free before the result is converted."""
    bands: dict[int, list[Sparse]] = {}
    for tile in tiles:
        bands.setdefault(tile.cells.start, []).append(tile.values)
    tiles.clear()
    joined = [band[0] if len(band) == 1 else sparse.hstack(band) for band in bands.values()]
    return joined[0] if len(joined) == 1 else sparse.vstack(joined, format="csr")


def _on_rows(func: Callable[[sparse.csr_array, slice], R], cells: slice, tiles: Iterable[Tile]) -> R:
    return func(_join(list(tiles)).tocsr(), cells)
