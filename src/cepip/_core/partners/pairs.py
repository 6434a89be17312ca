"""Spearman's and Kendall's correlations of some genes with all others, for the pairs that are strong enough."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..._runtime.errors import InputError, arg
from ..._runtime.jit import kernel
from ..._runtime.parallel import thread_map
from ..arrays import Array, Bools, Floats, Ints
from ..blocks.columns import Columns, map_columns
from ..blocks.matrix import Matrix
from ..ranks.columns import MAX_CELLS, SparseRanks
from ..ranks.concordance import correlations_with

PAIR = np.dtype([("goi", np.int64), ("partner", np.int64), ("rs", np.float64), ("tau", np.float64)])

_GOI_BYTES = 2**30
_PART_ENTRIES = 2**20
_GOIS_AT_ONCE = 192
_SINGLE_PRECISION_SLACK = 0.005


@dataclass(frozen=True)
class Targets:
    """GOIs, ready to be correlated."""

    ids: Ints
    """Rising positions among the genes; negative for vectors that are not genes."""
    ranks: Floats
    """Centred, as GOIs × cells."""
    norms: Floats
    untied: Floats

    @classmethod
    def of(cls, ids: Ints, ranks: Floats) -> "Targets":
        """Measure centred ranks."""
        return cls(ids, ranks, *_measure(ranks))

    def fewest_cells(self, rs: float) -> int:
        """Return in how many cells a non-negative partner must be expressed to reach ±rs with some GOI.

        Its ranks are constant on its zeros, so at best it loses the GOI's variance in its lowest, or highest, cells.
        """
        return self.ranks.shape[1] - _most_zeros(self.ranks, (1 - rs**2 + 1e-9) * self.norms**2)

    def pairs_with(self, partner: int, ranks: Floats, norm: float, rows: Ints) -> np.ndarray:
        """Return the `PAIR`s of some GOIs with one partner, in double precision."""
        products, taus = correlations_with(ranks, self.ranks, rows, self.untied)
        pairs = np.empty(rows.size, PAIR)
        pairs["goi"], pairs["partner"], pairs["tau"] = self.ids[rows], partner, taus
        pairs["rs"] = np.clip(products / (norm * self.norms[rows]), -1, 1)
        return pairs


def targets(matrix: Matrix, genes: Ints, room: Ints, vectors: Floats) -> Iterator[Targets]:
    """Rank the GOIs in batches of bounded size. Vector i, of vectors × cells, gets the id i − len(vectors)."""
    n = matrix.shape[0]
    if n > MAX_CELLS:
        raise InputError(f"The screen takes at most {MAX_CELLS:,} cells, and there are {n:,}. Pass {arg('max_cells')}.")
    if len(vectors):
        yield Targets.of(np.arange(-len(vectors), 0), SparseRanks.of(Columns.of_dense(vectors)).dense())
    size = max(1, _GOI_BYTES // (4 * n))
    for start in range(0, genes.size, size):
        batch = genes[start : start + size]
        ranks = np.empty((batch.size, n), np.float32)
        for parts in map_columns(matrix.take_genes(batch), partial(_rank_panel, matrix.n_threads), room[batch]):
            for positions, part in parts:
                ranks[positions] = part.dense()
        yield Targets.of(batch, ranks)


def _rank_panel(n_threads: int, panel: Columns, positions: Ints) -> list[tuple[Ints, SparseRanks]]:
    parts = panel.parts(_PART_ENTRIES)
    return list(thread_map(lambda part: (positions[part], SparseRanks.of(panel.take(part))), parts, n_threads))


def strong_pairs(
    matrix: Matrix, batch: Targets, partners: Ints, room: Ints, *, gois: Ints, rs: float, negative: bool
) -> np.ndarray:
    """Return the `PAIR`s that reach rs. A pair of two `gois` is given once, with the earlier as its GOI."""
    passes, found = partial(_passes, rs - _SINGLE_PRECISION_SLACK, negative), [np.empty(0, PAIR)]

    def within_batch(start: int) -> list[np.ndarray]:
        stop = min(start + _GOIS_AT_ONCE, batch.ids.size)
        marks = passes(batch.ranks[start:stop] @ batch.ranks[:stop].T, batch.norms[start:stop], batch.norms[:stop])
        proposed = ((at, np.flatnonzero(row[:at])) for at, row in enumerate(marks, start))
        return [
            batch.pairs_with(batch.ids[at], batch.ranks[at], batch.norms[at], rows)
            for at, rows in proposed
            if rows.size
        ]

    if batch.ids[0] >= 0:  # GOIs are too dense to gain by a sparse product, and are ranked already
        for among_gois in thread_map(within_batch, range(0, batch.ids.size, _GOIS_AT_ONCE), matrix.n_threads):
            found += among_gois
        partners = partners[~np.isin(partners, gois) | (partners > batch.ids[-1])]
    search = partial(_search_panel, batch, partners, passes, matrix.n_threads)
    pairs = np.concatenate([*found, *map_columns(matrix.take_genes(partners), search, room[partners])])
    return pairs[(np.abs(pairs["rs"]) if negative else pairs["rs"]) >= rs]


def _passes(rs: float, negative: bool, products: Floats, norms: Floats, target_norms: Floats) -> Bools:
    """Propose pairs by their products in single precision."""
    scales = np.outer(norms, target_norms)
    return ((np.abs(products) if negative else products) > rs * scales) & (scales > 0)


def _search_panel(
    batch: Targets, partners: Ints, passes: partial[Bools], n_threads: int, panel: Columns, positions: Ints
) -> np.ndarray:
    def search(part: slice) -> np.ndarray:
        own, ids = SparseRanks.of(panel.take(part)), partners[positions[part]]
        marks = passes(own.products(batch.ranks), own.norms, batch.norms)
        found = (
            batch.pairs_with(ids[at], own.dense(np.array([at]))[0], own.norms[at], np.flatnonzero(marks[at]))
            for at in np.flatnonzero(marks.any(axis=1))
        )
        return np.concatenate([np.empty(0, PAIR), *found])

    # Each part goes through all of the GOIs' ranks once, which must be the smaller share of its work.
    return np.concatenate(list(thread_map(search, panel.parts(max(_PART_ENTRIES, 32 * panel.n_cells)), n_threads)))


def nearest_pairs(matrix: Matrix, goi: Targets, partners: Ints, room: Ints, *, sign: int, count: int) -> np.ndarray:
    """Return the `PAIR`s of one GOI with the highest (or, for sign −1, the lowest) rs, however weak."""
    panels = map_columns(matrix.take_genes(partners), partial(_spearman_panel, goi), room[partners])
    rs = np.concatenate([np.empty(0), *panels])
    top = np.sort(np.argsort(-sign * np.nan_to_num(rs), kind="stable")[:count])
    if not (best := partners[top[sign * rs[top] > 0]]).size:
        return np.empty(0, PAIR)
    own = SparseRanks.of(Columns.of_dense(matrix.take_genes(best).to_dense()))
    found = np.concatenate(
        [goi.pairs_with(*gene, np.array([0])) for gene in zip(best, own.dense(), own.norms, strict=True)]
    )
    return found[np.argsort(-sign * found["rs"], kind="stable")]


def _spearman_panel(goi: Targets, panel: Columns, _: Ints) -> Floats:
    parts = (SparseRanks.of(panel.take(part)) for part in panel.parts(_PART_ENTRIES))
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.concatenate([own.products(goi.ranks)[:, 0] / (own.norms * goi.norms[0]) for own in parts])


@kernel
def _count_ties(ranks: Array, counts: Array) -> None:
    """Count the cells at each centred rank c, in `counts[(c + n − 1) // 2]`. No two ranks share a place."""
    counts[:] = 0
    for centred in ranks:
        counts[np.uint64((np.int64(centred) + ranks.size - 1) >> 1)] += 1


@kernel
def _measure(ranks: Array) -> tuple[Array, Array]:
    n_rows, n = ranks.shape
    norms, untied, counts = np.empty(n_rows), np.empty(n_rows), np.empty(n, np.int32)
    for row in range(n_rows):
        _count_ties(ranks[row], counts)
        squares, cubes = np.int64(0), np.float64(0)
        for size in counts:
            squares, cubes = squares + np.int64(size) * size, cubes + np.float64(size) * size * size
        norms[row], untied[row] = np.sqrt((np.float64(n) * n * n - cubes) / 3), np.float64(n) * n - squares
    return norms, untied


@kernel
def _most_zeros(ranks: Array, losses: Array) -> int:
    """Return the most cells, from either end of some row, whose ranks vary by no more than that row's loss."""
    n, most = ranks.shape[1], 0
    counts = np.empty(n, np.int32)
    for row in range(ranks.shape[0]):
        _count_ties(ranks[row], counts)
        for sizes in (counts[::1], counts[::-1]):
            taken, total, squares = 0, 0.0, 0.0
            for size in sizes:
                centred = 2.0 * taken + size - n
                for _ in range(size):
                    taken, total, squares = taken + 1, total + centred, squares + centred * centred
                    most = max(most, taken * (squares * taken - total * total <= losses[row] * taken))
    return most
