"""Writing the annotated AnnData, without loading what is on disk."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import anndata
import h5py
import numpy as np
from anndata.abc import CSCDataset, CSRDataset

from .._core.blocks.matrix import SLAB_ENTRIES, runs_of
from .._read.expression import NORMALISED_LAYER, Expression

# Every HDF5 reads gzip. Higher levels take longer, and save no more.
_COMPRESSED = {"compression": "gzip", "compression_opts": 1}


def write_file(adata: anndata.AnnData, path: Path) -> None:
    """Write an h5ad file, even if it was read from an earlier or a later anndata's."""
    # With a chunk cache, HDF5 meets a full disk only while closing, where it cannot raise, and then crashes.
    with (
        anndata.settings.override(allow_write_nullable_strings=True, disallow_forward_slash_in_h5ad=False),
        h5py.File(path, "w", rdcc_nbytes=0, locking=False) as file,
    ):
        anndata.experimental.write_dispatched(file, "/", adata, _write_element, dataset_kwargs=_COMPRESSED)
        if adata.raw is None:
            file.pop("raw", None)  # earlier anndatas cannot read a stored None
        if NORMALISED_LAYER in adata.uns and NORMALISED_LAYER not in adata.layers:
            _write_normalised(file["layers"], Expression(adata, NORMALISED_LAYER))


def _write_element(write_func: Any, store: Any, elem_name: str, elem: Any, *, iospec: Any, dataset_kwargs: Any) -> None:
    if isinstance(elem, CSRDataset | CSCDataset) and 0 not in elem.shape:
        _write_blocks(store, elem_name, _stored_blocks(elem))
    else:
        write_func(store, elem_name, elem, dataset_kwargs=dataset_kwargs)


def _stored_blocks(matrix: Any) -> Iterator[Any]:
    for run in runs_of(np.diff(matrix.group["indptr"][:]), SLAB_ENTRIES):
        yield matrix[run] if matrix.format == "csr" else matrix[:, run]


def _write_normalised(layers: h5py.Group, logged: Expression) -> None:
    """Write the layer for other tools to read. Counts in `.raw` may have other genes than a layer must."""
    if logged.ids.equals(logged.adata.var_names):
        _write_blocks(layers, NORMALISED_LAYER, logged.matrix.map_cells(lambda rows, _: rows.astype(np.float32)))


def _write_blocks(group: h5py.Group, name: str, blocks: Iterator[Any]) -> None:
    """Write CSR blocks one below the other, or CSC blocks side by side."""
    options = _COMPRESSED | {"indptr_dtype": np.int64, "chunks": (2**16,)}
    anndata.io.write_elem(group, name, next(blocks), dataset_kwargs=options)
    written = group[name]
    for block in blocks:
        ends = block.indptr[1:].astype(np.int64) + written["data"].size
        for part, values in (("data", block.data), ("indices", block.indices), ("indptr", ends)):
            size = written[part].size
            written[part].resize((size + values.size,))
            written[part][size:] = values
        written.attrs["shape"] += np.multiply(block.shape, [1, 0] if block.format == "csr" else [0, 1])
