"""Cutting some rows and columns out of a block of any format, as canonical sparse values."""

from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from ..._runtime.jit import kernel
from ..arrays import Array, Floats, Ints
from .tidy import sorted_entries

Sparse: TypeAlias = sparse.csr_array | sparse.csc_array


def cut_block(block: Any, rows: Ints | None, columns: Ints | None) -> Sparse:
    """Return rising rows and columns (None for all), sorted and without zeros. The block is never changed."""
    if not hasattr(block, "format"):
        block = block if rows is None else block[rows]
        return _from_dense(block if columns is None else block[:, columns])
    by_cell = block.format != "csc"
    if not isinstance(block, Sparse):  # a sparse matrix of another class
        block = sparse.csr_array(block) if by_cell else sparse.csc_array(block)
    if rows is None and columns is None and block.has_canonical_format and block.data.all():
        return block.astype(computable(block.data[:0]).dtype, copy=False)
    majors, minors = (rows, columns) if by_cell else (columns, rows)
    n_majors, n_minors = block.shape if by_cell else block.shape[::-1]
    majors = np.arange(n_majors) if majors is None else majors.astype(np.int64, copy=False)
    minors = np.arange(n_minors) if minors is None else minors
    places = np.full(n_minors, -1, np.int32)
    places[minors] = np.arange(minors.size)
    room = int(np.sum(block.indptr[majors + 1] - block.indptr[majors]))
    is_search = 64 * minors.size * majors.size < room and block.has_canonical_format
    wanted = minors.astype(np.int32) if is_search else np.empty(0, np.int32)
    room = minors.size * majors.size if is_search else room
    index_type = np.int32 if room < 2**31 - 1 else np.int64
    data, indices = np.empty(room + 1, computable(block.data[:0]).dtype), np.empty(room + 1, index_type)
    indptr = np.zeros(majors.size + 1, index_type)
    _select(block.data, block.indices, block.indptr, majors, places, wanted, data, indices, indptr)
    kept: Sparse = sparse.csr_array((data, indices, indptr), shape=(majors.size, minors.size))
    if not kept.has_canonical_format:
        kept = sparse.csr_array(sorted_entries(data, indices, indptr, minors.size), shape=kept.shape)
        if kept.nnz < indptr[-1]:  # duplicates may cancel
            kept.eliminate_zeros()
    return kept if by_cell else kept.T


def log_normalised(counts: Sparse, depth: Floats) -> Sparse:
    """Return log1p of canonical counts per 10,000, in double precision."""
    values = _by_entry(counts, depth)
    np.divide(counts.data, values, out=values)
    return _with_values(counts, np.log1p(np.multiply(values, 1e4, out=values), out=values))


def unlogged(rate: float, whole: bool, logs: Sparse, worth: Floats) -> Sparse:
    """Return canonical log values as counts. `rate` is the log of their base."""
    counts = np.expm1(np.multiply(logs.data, rate, dtype=np.float64)) / _by_entry(logs, worth)
    return _with_values(logs, np.rint(counts, out=counts) if whole else counts)


def _by_entry(block: Sparse, by_cell: Floats) -> Floats:
    return np.repeat(by_cell, np.diff(block.indptr)) if block.format == "csr" else by_cell[block.indices]


def _with_values(block: Sparse, values: Floats) -> Sparse:
    changed = type(block)((values, block.indices, block.indptr), block.shape)
    changed.has_canonical_format = True
    return changed


def computable(values: Array) -> Array:
    """Return values as float32 or float64, the types that kernels are compiled for."""
    return values.astype(np.result_type(values.dtype, np.float32), copy=False)


def _from_dense(block: Any) -> Sparse:
    dense = computable(np.ascontiguousarray(block))
    entries = np.flatnonzero(dense != 0)
    starts = np.searchsorted(entries, np.arange(dense.shape[0] + 1) * dense.shape[1]).astype(np.int32)
    columns = entries - np.repeat(np.arange(len(dense)) * dense.shape[1], np.diff(starts))
    return sparse.csr_array((dense.ravel()[entries], columns.astype(np.int32), starts), shape=dense.shape)


@kernel
def _select(
    data: Array,
    indices: Array,
    indptr: Array,
    majors: Array,
    places: Array,
    wanted: Array,
    kept_data: Array,
    kept_indices: Array,
    kept_indptr: Array,
) -> None:
    """Make both cuts in one pass, where SciPy takes three. A few `wanted` are looked up instead of scanned for."""
    size = np.uint64(0)
    for number in range(majors.size):
        low, stop = np.uint64(indptr[majors[number]]), np.uint64(indptr[majors[number] + 1])
        for index in wanted:
            high = stop
            while low < high:
                middle = (low + high) >> np.uint64(1)
                low, high = (middle + np.uint64(1), high) if indices[middle] < index else (low, middle)
            if low < stop and indices[low] == index and data[low] != 0:
                kept_data[size], kept_indices[size] = data[low], places[index]
                size += np.uint64(1)
        for entry in range(stop if wanted.size else low, stop):
            place = places[np.uint64(indices[entry])]
            kept_data[size], kept_indices[size] = data[entry], place
            size += np.uint64((place >= 0) & (data[entry] != 0))
        kept_indptr[number + 1] = size
