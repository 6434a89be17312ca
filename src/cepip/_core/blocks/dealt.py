"""Reading a matrix on disk once for all levels, though their cells are interleaved and they are analysed in turn.

The first pass for only some levels deals each slab's rows out to all of them. Later passes read their own levels'
rows back.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np
from scipy import sparse

from ..._runtime.parallel import cancelling, progress, thread_map
from ..._runtime.spool import Spool
from ..arrays import Ints
from .cutting import Sparse, cut_block
from .matrix import Matrix, Tile, runs_of

R = TypeVar("R")

_MOST_CELLS = 0.75
"""A pass for levels with a greater share of the cells is taken to be for all of them."""


class _Dealt(NamedTuple):
    """What is kept of a slab."""

    genes: Ints
    places: dict[int, range]
    """Of each level's rows in the spool."""


class Dealer:
    """Keeps the rows of as many levels as there is room for. `levels` are rising positions among all cells."""

    def __init__(self, whole: Matrix, levels: Sequence[Ints]) -> None:
        self._whole, self._levels = whole, levels
        self._sizes, self._codes = np.array([cells.size for cells in levels]), np.full(whole.shape[0], -1, np.int32)
        for code, cells in enumerate(levels):
            self._codes[cells] = code
        self._bounds = np.array([[s.cells.start, s.cells.stop, s.genes.start, s.genes.stop] for s in whole.slabs]).T
        self._room = float(self._sizes.sum())
        """How many cells are thought to fit."""
        self._start_anew(np.empty(0, int))

    def prepare(self, cells: Ints, genes: Ints) -> bool:
        """Deal what a pass needs, if that is worth it and fits. Returns whether `read` can serve the pass."""
        levels = np.flatnonzero(np.bincount(self._codes[cells] + 1)) - 1
        if not levels.size or levels[0] < 0:
            return False
        is_worth = self._sizes[levels].sum() <= min(_MOST_CELLS * self._sizes.sum(), self._room)
        if not np.isin(levels, self._kept).all():
            if not is_worth:
                return False
            self._start_anew(self._with_next(levels))
        lacking = [at for at, own in self._overlaps(cells, genes) if not self._has(at, genes[own])]
        if lacking and is_worth and not self._deal(lacking, genes):
            self._room = 0.9 * self._sizes[self._kept].sum() * len(self._dealt) / len(self._whole.slabs)
            self._start_anew(np.empty(0, int))
            return self.prepare(cells, genes)
        return is_worth or not lacking

    def read(self, cells: Ints, genes: Ints) -> Sparse:
        """Return some of what was prepared."""
        bands: dict[tuple[int, int], list[int]] = {}
        for at, own in self._overlaps(cells, genes):
            bands.setdefault((own.start, own.stop), []).append(at)
        blocks = [self._read(slabs, cells, genes[start:stop]) for (start, stop), slabs in bands.items()]
        return blocks[0] if len(blocks) == 1 else sparse.hstack(blocks, format=blocks[0].format)

    def _start_anew(self, levels: Ints) -> None:
        self._kept, self._spool, self._dealt = levels, Spool(), dict[int, _Dealt]()

    def _with_next(self, levels: Ints) -> Ints:
        """Add as many of the levels that follow as fit."""
        others = np.roll(np.arange(self._sizes.size), -levels[0])
        order = np.append(levels, others[~np.isin(others, levels)])
        return order[np.cumsum(self._sizes[order]) <= self._room]

    def _overlaps(self, cells: Ints, genes: Ints) -> list[tuple[int, slice]]:
        """Return the slabs that hold some of these cells and genes, and which of the genes."""
        top, bottom, left, right = self._bounds
        near = np.flatnonzero((top <= cells[-1]) & (bottom > cells[0]) & (left <= genes[-1]) & (right > genes[0]))
        rows, columns = np.searchsorted(cells, self._bounds[:2, near]), np.searchsorted(genes, self._bounds[2:, near])
        spans = zip(near.tolist(), rows.T.tolist(), columns.T.tolist(), strict=True)
        return [(at, slice(*j)) for at, i, j in spans if i[1] > i[0] and j[1] > j[0]]

    def _has(self, at: int, genes: Ints) -> bool:
        if at not in self._dealt:
            return False
        kept = self._dealt[at].genes
        return kept.size == len(self._whole.slabs[at].genes) or bool(np.isin(genes, kept).all())

    def _deal(self, lacking: list[int], genes: Ints) -> bool:
        """Read some slabs, and return whether they fitted. One whose genes can be picked is first read for `genes`."""
        is_wanted, slabs = np.isin(self._whole.genes, genes), [self._whole.slabs[at] for at in lacking]
        for at, slab in zip(lacking, slabs, strict=True):
            is_wanted[slab.genes.start : slab.genes.stop] |= slab.pick is None or at in self._dealt
        matrix = replace(self._whole, slabs=slabs).take_cells(np.isin(self._codes, self._kept)).take_genes(is_wanted)
        with cancelling(matrix.map(partial(_split, self._codes[matrix.cells]))) as found:
            for at, (own, blocks) in zip(lacking, found, strict=True):
                try:
                    places = {level: self._spool.put(block) for level, block in blocks.items()}
                except OSError:
                    return False
                self._dealt[at] = _Dealt(matrix.genes[own], places)
        return True

    def _read(self, slabs: list[int], cells: Ints, genes: Ints) -> Sparse:
        """Read from slabs that have the same genes."""
        blocks, held, kept_genes = list[Sparse](), list[Ints](), self._dealt[slabs[0]].genes
        for level in np.unique(self._codes[cells]).tolist():
            own = self._levels[level]
            for at, (start, stop) in zip(slabs, np.searchsorted(own, self._bounds[:2, slabs]).T.tolist(), strict=True):
                if stop > start:
                    blocks.append(self._spool.get(self._dealt[at].places[level]))
                    held.append(own[start:stop])
        block = blocks[0] if len(blocks) == 1 else sparse.vstack(blocks, format=blocks[0].format)
        block.has_canonical_format = True  # as the tiles were, which spares a check
        if not np.array_equal(rows := np.concatenate(held), cells):
            order = np.argsort(rows, kind="stable")
            block = block[order[np.searchsorted(rows[order], cells)]]
        return cut_block(block, None, np.searchsorted(kept_genes, genes) if genes.size < kept_genes.size else None)


def _split(codes: Ints, tile: Tile) -> tuple[slice, dict[int, Sparse]]:
    """Return a tile's genes, and the rows of each level."""
    order = np.argsort(codes[tile.cells], kind="stable")
    levels, starts = np.unique(codes[tile.cells][order], return_index=True)
    rows, blocks = tile.values.tocsr()[order], dict[int, Sparse]()
    for level, (start, stop) in zip(levels.tolist(), pairwise([*starts, order.size]), strict=True):
        entries = slice(rows.indptr[start], rows.indptr[stop])  # SciPy's own slicing would look at each
        parts = rows.data[entries], rows.indices[entries], rows.indptr[start : stop + 1] - entries.start
        blocks[level] = sparse.csr_array(parts, (stop - start, rows.shape[1])).asformat(tile.values.format)
    return tile.genes, blocks


@dataclass(frozen=True, kw_only=True)
class Dealt(Matrix):
    """A matrix whose passes go through a dealer, whenever that can serve them."""

    dealer: Dealer

    @classmethod
    def of(cls, matrix: Matrix, dealer: Dealer) -> "Dealt":
        """`matrix` is the dealer's, in slabs of any size."""
        return cls(matrix.slabs, matrix.cells, matrix.genes, matrix.is_lazy, matrix.n_threads, dealer=dealer)

    def map(self, func: Callable[[Tile], R]) -> Iterator[R]:
        """Use up one pass before starting another, which may discard what this one reads."""
        if 0 in self.shape or not self.dealer.prepare(self.cells, self.genes):
            return super().map(func)

        def on_tile(place: tuple[slice, slice]) -> R:
            return func(Tile(self.dealer.read(self.cells[place[0]], self.genes[place[1]]), *place))

        places = self._places()
        return progress(thread_map(on_tile, places, self.n_threads), "Reading", len(places))

    def _places(self) -> list[tuple[slice, slice]]:
        """Return those of the storage's tiles, so that sums round alike. Dask's would have too few rows of a level."""
        if not (self.is_lazy and self.is_by_cells):
            return [(cut.cells, cut.genes) for _, cut in self._cuts()]
        height = max(len(slab.cells) for slab in self.slabs)
        return [(run, slice(0, self.genes.size)) for run in runs_of(np.ones(self.cells.size, int), height)]
