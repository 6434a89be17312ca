"""How each kind of storage is cut into slabs."""

from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from .._core.arrays import Array, Ints
from .._core.blocks import matrix as core
from .._core.blocks.cutting import computable
from .._core.blocks.matrix import Matrix, Slab
from .._runtime.errors import InputError

_SKIPPED_ENTRIES = 2**14
"""Reading through a shorter gap takes less time than a second read."""


def open_matrix(stored: Any, n_threads: int = 1, slab_scale: int = 1) -> Matrix:
    """Wrap a matrix in memory, in HDF5 or zarr, or in Dask, without reading its values."""
    if np.dtype(stored.dtype).kind not in "fiub":
        raise InputError(f"The expression matrix holds {stored.dtype}, not numbers.")
    entries = slab_scale * core.SLAB_ENTRIES
    is_lazy = hasattr(stored, "to_delayed")
    if is_lazy:
        slabs = _dask_slabs(stored)
    elif hasattr(stored, "tocsr"):
        stored = stored if stored.format == "csc" else stored.tocsr()
        slabs = _compressed_slabs(stored, stored.data, stored.indices, stored.indptr, entries)
    elif hasattr(stored, "group"):  # anndata's backed CSR and CSC; their own slicing can load the whole matrix
        slabs = _compressed_slabs(
            stored, stored.group["data"], stored.group["indices"], stored.group["indptr"][:], entries
        )
    else:
        n_cells, n_genes = stored.shape
        runs = core.runs_of(np.full(n_cells, n_genes), entries, core.SLAB_CELLS)
        slabs = [Slab(range(run.start, run.stop), range(n_genes), partial(_load_dense, stored, run)) for run in runs]
    return Matrix(slabs, np.arange(stored.shape[0]), np.arange(stored.shape[1]), is_lazy, n_threads)


def is_on_disk(stored: Any) -> bool:
    """Whether reading a matrix takes more than looking at it. Dask's may also be computed."""
    return not (isinstance(stored, np.ndarray) or hasattr(stored, "tocsr"))


def _dask_slabs(stored: Any) -> list[Slab]:
    rows, columns = ([range(*ends) for ends in pairwise(np.cumsum([0, *sizes]))] for sizes in stored.chunks)
    chunks = stored.to_delayed()
    return [Slab(cells, genes, chunks[i, j]) for i, cells in enumerate(rows) for j, genes in enumerate(columns)]


def _compressed_slabs(stored: Any, data: Any, indices: Any, indptr: Ints, entries: int) -> list[Slab]:
    by_cell = stored.format == "csr"
    across = range(stored.shape[1 if by_cell else 0])
    # SciPy remembers its answer for a matrix in memory, which spares every pass a check of each slab.
    is_canonical = getattr(stored, "has_canonical_format", False)
    slabs = []
    for run in core.runs_of(np.diff(indptr), entries, core.SLAB_CELLS):
        along = range(run.start, run.stop)
        starts = indptr[run.start : run.stop + 1]
        load = partial(_load_compressed, data, indices, starts, len(across), by_cell, is_canonical)
        pick = partial(_load_genes, data, indices, starts, len(across)) if is_on_disk(stored) else None
        slabs.append(Slab(along, across, load) if by_cell else Slab(across, along, load, pick))
    return slabs


def _load_compressed(
    data: Any, indices: Any, indptr: Ints, width: int, by_cell: bool, is_canonical: bool
) -> core.Sparse:
    entries = slice(int(indptr[0]), int(indptr[-1]))
    shape = (indptr.size - 1, width)
    block = sparse.csr_array(shape) if by_cell else sparse.csc_array(shape[::-1])
    # SciPy's constructor would copy these views.
    block.data, block.indices = computable(data[entries]), indices[entries].astype(np.int32, copy=False)
    block.indptr = (indptr - indptr[0]).astype(np.int32)
    if is_canonical:
        block.has_canonical_format = True
    return block


def _load_genes(data: Any, indices: Any, indptr: Ints, n_cells: int, genes: Ints) -> core.Sparse:
    starts, stops = indptr[genes], indptr[genes + 1]
    firsts = np.append(0, 1 + np.flatnonzero(starts[1:] - stops[:-1] > _SKIPPED_ENTRIES)).tolist()

    def picked(stored: Any) -> Array:
        parts = []
        for run in (slice(*ends) for ends in pairwise([*firsts, genes.size])):
            first, last = int(starts[run][0]), int(stops[run][-1])
            values = stored[first:last]
            parts += [values[start:stop] for start, stop in zip(starts[run] - first, stops[run] - first, strict=True)]
        return np.concatenate(parts)

    edges = np.append(0, np.cumsum(stops - starts))
    return _load_compressed(picked(data), picked(indices), edges, n_cells, False, False)


def _load_dense(stored: Any, rows: slice) -> Array:
    return np.asarray(stored[rows])


def entries_by_cell(stored: Any) -> Ints | None:
    """Return how many values each cell has in a backed CSR matrix, which its index shows."""
    return np.diff(stored.group["indptr"][:]) if hasattr(stored, "group") and stored.format == "csr" else None
