"""Sorting the entries of a sparse block, which subsetting genes leaves in any order."""

import numpy as np

from ..._runtime.jit import kernel
from ..arrays import Array


@kernel
def sorted_entries(data: Array, indices: Array, indptr: Array, width: int) -> tuple[Array, Array, Array]:
    """Sort each row and add up its duplicates. An entry's place is the number of marks before its own."""
    values, columns = np.zeros(indptr[-1], data.dtype), np.empty(indptr[-1], indices.dtype)
    starts, one = np.zeros_like(indptr), np.uint64(1)
    marks, before = np.zeros(width // 64 + 1, np.uint64), np.zeros(width // 64 + 1, np.uint64)
    for row in range(indptr.size - 1):
        first, last, count = np.uint64(indptr[row]), np.uint64(indptr[row + 1]), np.uint64(starts[row])
        marks[:] = 0
        for entry in range(first, last):
            marks[np.uint64(indices[entry] >> 6)] |= one << np.uint64(indices[entry] & 63)
        for word in range(marks.size):
            before[word] = count
            count += _count_bits(marks[word])
        for entry in range(first, last):
            at, bit = np.uint64(indices[entry] >> 6), one << np.uint64(indices[entry] & 63)
            place = before[at] + _count_bits(marks[at] & (bit - one))
            values[place] += data[entry]
            columns[place] = indices[entry]
        starts[row + 1] = count
    return values[: starts[-1]], columns[: starts[-1]], starts


@kernel
def _count_bits(word: np.uint64) -> np.uint64:
    count = np.uint64(0)
    while word:  # LLVM makes one instruction of this loop
        word &= word - np.uint64(1)
        count += np.uint64(1)
    return count
