"""Ranks within sparse columns. A gene's zeros share one rank and need no sorting.

A centred rank is 2·rank − (n + 1). These are whole numbers, which single precision holds exactly.
"""

from dataclasses import dataclass

import numpy as np

from ..._runtime.jit import kernel, vector_kernel
from ..arrays import Array, Bools, Floats, Ints
from ..blocks.columns import Columns

MAX_CELLS = 2**24
_CELLS_AT_ONCE, _TARGETS_AT_ONCE = 1024, 128
"""A block of this size stays in the second-level cache."""


@dataclass(frozen=True)
class SparseRanks:
    """The centred ranks of some genes' values other than 0, and that of each gene's zeros."""

    ranks: Floats
    of_zeros: Floats
    norms: Floats
    cells: Ints
    edges: Ints
    n_cells: int

    @classmethod
    def of(cls, columns: Columns) -> "SparseRanks":
        """Rank every column."""
        edges = np.append(0, np.cumsum(columns.stops - columns.starts))
        values, cells = (_compact(array, columns.starts, edges) for array in (columns.values, columns.cells))
        return cls(
            *_centred_ranks(values, _sorted_places(values, edges), edges, columns.n_cells),
            cells,
            edges,
            columns.n_cells,
        )

    def dense(self, genes: Ints | None = None) -> Floats:
        """Return the centred ranks of some genes, or of all, as genes × cells."""
        genes = np.arange(self.norms.size) if genes is None else genes
        return _spread(self.ranks, self.cells, self.edges, self.of_zeros, genes, self.n_cells)

    def products(self, targets: Floats) -> Floats:
        """Return genes × targets, in single precision, given targets × cells that each sum to 0."""
        return _products(self.ranks, self.cells, self.edges, self.of_zeros, targets)


def _compact(array: Array, starts: Ints, edges: Ints) -> Array:
    """Close any gaps between runs."""
    if np.array_equal(starts - starts[0], edges[:-1]):
        return array[starts[0] : starts[0] + edges[-1]]
    return array[np.repeat(starts - edges[:-1], np.diff(edges)) + np.arange(edges[-1])]


def _sorted_places(values: Floats, edges: Ints) -> Array:
    """Return each run's argsort in the low 24 bits.

    NumPy sorts integers several times faster than it argsorts, so a value's leading 40 bits and its place make one.
    """
    keys = _keys(values, edges)
    _sort_runs(keys, edges[:-1], edges[1:])
    for run in np.flatnonzero(_are_misordered(values, keys, edges)):
        keys[edges[run] : edges[run + 1]] = values[edges[run] : edges[run + 1]].argsort()
    return keys


def _sort_runs(values: Array, starts: Ints, stops: Ints) -> None:
    # NumPy's vectorised sort is several times faster than numba's.
    for start, stop in zip(starts.tolist(), stops.tolist(), strict=True):
        values[start:stop].sort()


@kernel
def _keys(values: Array, edges: Array) -> Array:
    keys = np.empty(values.size, np.int64)
    for run in range(edges.size - 1):
        own, own_keys = values[edges[run] : edges[run + 1]], keys[edges[run] : edges[run + 1]]
        for place in range(own.size):
            bits = np.float64(own[place]).view(np.int64)
            own_keys[place] = ((bits ^ ((bits >> 63) & (2**63 - 1))) & -MAX_CELLS) | place
    return keys


@kernel
def _are_misordered(values: Array, keys: Array, edges: Array) -> Bools:
    """Mark the runs with values that differ only in the bits that were cut off."""
    found = np.zeros(edges.size - 1, np.bool_)
    for run in range(edges.size - 1):
        own, own_keys = values[edges[run] : edges[run + 1]], keys[edges[run] : edges[run + 1]]
        previous, falls = -np.inf, False
        for key in own_keys:
            value = own[np.uint64(key & (MAX_CELLS - 1))]
            previous, falls = value, falls | (value < previous)
        found[run] = falls
    return found


@kernel
def _centred_ranks(values: Array, keys: Array, edges: Array, n: int) -> tuple[Array, Array, Array]:
    found, of_zeros, norms = np.empty(values.size, np.float32), np.empty(edges.size - 1), np.empty(edges.size - 1)
    for run in range(edges.size - 1):
        start, stop = edges[run], edges[run + 1]
        own, own_keys, ranks = values[start:stop], keys[start:stop], found[start:stop]
        n_zeros, n_negative = n - own.size, 0
        for value in own:
            n_negative += value < 0
        zero = 2 * n_negative + n_zeros - n
        first, squares = 0, np.float64(n_zeros) * zero * zero
        while first < own.size:
            last, value = first + 1, own[np.uint64(own_keys[first] & (MAX_CELLS - 1))]
            while last < own.size and own[np.uint64(own_keys[last] & (MAX_CELLS - 1))] == value:
                last += 1
            centred = first + last + (2 * n_zeros if value > 0 else 0) - n
            squares += np.float64(last - first) * centred * centred
            for key in own_keys[first:last]:
                ranks[np.uint64(key & (MAX_CELLS - 1))] = centred
            first = last
        of_zeros[run], norms[run] = zero, np.sqrt(squares)
    return found, of_zeros, norms


@kernel
def _spread(ranks: Array, cells: Array, edges: Array, of_zeros: Array, genes: Array, n: int) -> Array:
    dense = np.empty((genes.size, n), np.float32)
    for row in range(genes.size):
        gene, own = genes[row], dense[row]
        for cell in range(n):
            own[cell] = of_zeros[gene]
        for entry in range(np.uint64(edges[gene]), np.uint64(edges[gene + 1])):
            own[np.uint32(cells[entry])] = ranks[entry]
    return dense


@vector_kernel
def _products(ranks: Array, cells: Array, edges: Array, of_zeros: Array, targets: Array) -> Array:
    """Shift each gene's ranks so that its zeros stay zero, which changes no product with a centred target."""
    n_targets, n_cells = targets.shape
    products = np.zeros((edges.size - 1, n_targets), np.float32)
    for first in range(0, n_targets, _TARGETS_AT_ONCE):
        width, reached = min(_TARGETS_AT_ONCE, n_targets - first), edges[:-1].copy()
        block = np.empty((_CELLS_AT_ONCE, width), np.float32)
        for start in range(0, n_cells, _CELLS_AT_ONCE):
            stop = min(start + _CELLS_AT_ONCE, n_cells)
            for cell in range(start, stop):
                for j in range(width):
                    block[cell - start, j] = targets[first + j, cell]
            for gene in range(edges.size - 1):
                sums, at, zero = products[gene, first : first + width], reached[gene], np.float32(of_zeros[gene])
                while at + 4 <= edges[gene + 1] and cells[at + 3] < stop:
                    a, b, c, d = cells[at] - start, cells[at + 1] - start, cells[at + 2] - start, cells[at + 3] - start
                    p, q, r, s = ranks[at] - zero, ranks[at + 1] - zero, ranks[at + 2] - zero, ranks[at + 3] - zero
                    for j in range(width):
                        sums[j] += p * block[a, j] + q * block[b, j] + r * block[c, j] + s * block[d, j]
                    at += 4
                while at < edges[gene + 1] and cells[at] < stop:
                    a, p = cells[at] - start, ranks[at] - zero
                    for j in range(width):
                        sums[j] += p * block[a, j]
                    at += 1
                reached[gene] = at
    return products


def rank_sums(columns: Columns, sizes: Ints, pairs: Ints) -> Floats:
    """Return Mann and Whitney's U and Σ(t³ − t) for pairs of labels: genes × pairs × 2. This sorts the runs."""
    _sort_runs(columns.values, columns.starts, columns.stops)
    starts, stops = (edges.reshape(-1, sizes.size) for edges in (columns.starts, columns.stops))
    return _rank_sums(columns.values, starts, stops, sizes.astype(np.float64), pairs)


@kernel
def _rank_sums(values: Array, starts: Array, stops: Array, sizes: Array, pairs: Array) -> Array:
    result = np.empty((starts.shape[0], pairs.shape[0], 2))
    for gene in range(starts.shape[0]):
        for pair in range(pairs.shape[0]):
            one, other = pairs[pair, 0], pairs[pair, 1]
            first, second = (
                values[starts[gene, one] : stops[gene, one]],
                values[starts[gene, other] : stops[gene, other]],
            )
            u, ties = _merge(first, second)
            zeros_first, zeros_second = sizes[one] - first.size, sizes[other] - second.size
            u += (first.size - _count_negative(first)) * zeros_second
            u += zeros_first * (_count_negative(second) + zeros_second / 2)
            result[gene, pair, 0], result[gene, pair, 1] = (
                u,
                ties + (zeros_first + zeros_second) ** 3 - zeros_first - zeros_second,
            )
    return result


@kernel
def _count_negative(rising: Array) -> int:
    count = 0
    while count < rising.size and rising[count] < 0:
        count += 1
    return count


@kernel
def _merge(first: Array, second: Array) -> tuple[float, float]:
    """Return U and Σ(t³ − t) of two sorted runs, with no branch on their values.

    Among equal values the first run's are taken first, so each of the second's has met all that it ties with.
    """
    i = j = tied = tied_first = twice_u = np.int64(0)
    previous, ties = np.nan, 0.0
    for _ in range(first.size + second.size):
        a = first[np.uint64(i)] if i < first.size else np.inf
        b = second[np.uint64(j)] if j < second.size else np.inf
        is_first, value = np.int64(a <= b), min(a, b)
        is_same = np.int64(value == previous)
        tied, tied_first = tied * is_same + 1, tied_first * is_same + is_first
        twice_u += (1 - is_first) * (2 * (first.size - i) + tied_first)
        ties += 3.0 * tied * (tied - 1)
        i, j, previous = i + is_first, j + 1 - is_first, value
    return twice_u / 2, ties
