"""Ranks within the sparse columns of a panel of genes. A gene's zeros share one rank and need no sorting."""

from itertools import pairwise

import numpy as np
from scipy import sparse

from ..arrays import Array, Floats, Ints
from ..jit import kernel


def _sorted_entries(panel: sparse.csc_array) -> tuple[Floats, Ints]:
    """Return the values and their cells, each gene's by rising value."""
    order = np.empty(panel.nnz, np.int64)
    for start, stop in pairwise(panel.indptr.tolist()):
        # NumPy's vectorised sort is several times faster than numba's.
        np.add(panel.data[start:stop].argsort(), start, out=order[start:stop])
    return panel.data[order], panel.indices[order]


def centred_ranks(panel: sparse.csc_array) -> Floats:
    """Return 2·rank − (n + 1) as genes × cells. These are whole numbers, so single precision holds them exactly."""
    return _centred_ranks(*_sorted_entries(panel), panel.indptr, panel.shape[0])


@kernel
def _centred_ranks(values: Array, cells: Array, indptr: Array, n: int) -> Array:
    ranks = np.empty((indptr.size - 1, n), np.float32)
    for gene in range(indptr.size - 1):
        start, stop = indptr[gene], indptr[gene + 1]
        n_zeros, n_negative = n - (stop - start), 0
        while start + n_negative < stop and values[start + n_negative] < 0:
            n_negative += 1
        for cell in range(n):
            ranks[gene, cell] = 2 * n_negative + n_zeros - n
        first = start
        while first < stop:
            last = first + 1
            while last < stop and values[last] == values[first]:
                last += 1
            below = first - start + (n_zeros if values[first] > 0 else 0)
            for entry in range(first, last):
                ranks[gene, cells[entry]] = 2 * below + (last - first) - n
            first = last
    return ranks


def rank_sums(panel: sparse.csc_array, groups: Ints, n_groups: int, pairs: Ints) -> Floats:
    """Return Mann and Whitney's U and Σ(t³ − t) for each pair of groups, from one sort: genes × pairs × 2."""
    values, cells = _sorted_entries(panel)
    sizes = np.bincount(groups, minlength=n_groups).astype(np.float64)
    return _rank_sums(values, groups[cells], panel.indptr, sizes, pairs)


@kernel
def _rank_sums(values: Array, groups: Array, indptr: Array, sizes: Array, pairs: Array) -> Array:
    result = np.zeros((indptr.size - 1, pairs.shape[0], 2))
    counts = np.zeros((3, sizes.size))
    below, level, negative = counts[0], counts[1], counts[2]
    for gene in range(indptr.size - 1):
        for group in range(sizes.size):
            below[group] = negative[group] = 0.0
        for entry in range(indptr[gene], indptr[gene + 1]):
            level[groups[entry]] += 1
            if entry + 1 < indptr[gene + 1] and values[entry + 1] == values[entry]:
                continue
            for pair in range(pairs.shape[0]):
                first, second = pairs[pair, 0], pairs[pair, 1]
                tied = level[first] + level[second]
                result[gene, pair, 0] += level[first] * (below[second] + level[second] / 2)
                result[gene, pair, 1] += tied * (tied * tied - 1)
            for group in range(sizes.size):
                below[group] += level[group]
                negative[group] += level[group] * (values[entry] < 0)
                level[group] = 0.0
        for pair in range(pairs.shape[0]):
            first, second = pairs[pair, 0], pairs[pair, 1]
            zeros_first, zeros_second = sizes[first] - below[first], sizes[second] - below[second]
            tied = zeros_first + zeros_second
            result[gene, pair, 0] += (below[first] - negative[first]) * zeros_second
            result[gene, pair, 0] += zeros_first * (negative[second] + zeros_second / 2)
            result[gene, pair, 1] += tied * (tied * tied - 1)
    return result
