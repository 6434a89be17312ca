"""Normalising counts, for the command line."""

import numpy as np
from anndata import AnnData
from scipy import sparse

from .._core.blocks.scale import COUNTS, Scale
from .._core.errors import InputError, arg
from .._read.depth import depth_of_counts
from .._read.expression import Expression
from .._read.kind import check_kind
from .._store.schema import NORMALISED_LAYER
from .._store.stored import result_keys


def add_normalised_layer(expression: Expression, depth_key: str | None) -> str:
    """Add log1p of the counts per 10,000 as a layer, and return its name."""
    adata: AnnData = expression.adata
    if NORMALISED_LAYER in adata.layers and not (result_keys(adata, "fit") or result_keys(adata, "programs")):
        raise InputError(
            f"The layer {NORMALISED_LAYER!r} would be replaced. "
            f"Analyse it with {arg('layer', NORMALISED_LAYER)}, or rename it."
        )
    cells = np.arange(adata.n_obs)
    depth, matrix = depth_of_counts(expression, cells, depth_key), expression.matrix
    logged = sparse.csr_matrix(sparse.vstack(list(matrix.map_cells(lambda rows, _: rows))), dtype=np.float64, copy=True)
    check_kind(expression, Scale.of(logged.data), COUNTS)
    logged.data = np.log1p(logged.data / np.repeat(np.where(depth > 0, depth, np.inf), np.diff(logged.indptr)) * 1e4)
    logged.data /= np.log(expression.log_base)  # the base that `.uns` records
    adata.layers[NORMALISED_LAYER] = logged
    return NORMALISED_LAYER
