"""Normalising counts, for the command line."""

import warnings
from typing import Any

import numpy as np
from anndata import AnnData
from scipy import sparse

from .._core.errors import InputError, arg
from .._read.expression import Expression
from .._read.population import read_numeric

_LAYER = "cepip_log"


def add_normalised_layer(expression: Expression, depth_key: str | None) -> str:
    """Add log1p of the counts per 10,000 as a layer, and return its name."""
    adata: AnnData = expression.adata
    if _LAYER in adata.layers and "cepip" not in adata.uns:
        raise InputError(
            f"The layer {_LAYER!r} would be replaced. Analyse it with {arg('layer', _LAYER)}, or rename it."
        )
    cells = np.arange(adata.n_obs)
    depth, doubts = expression.depth(cells)
    if depth_key is not None:
        depth = read_numeric(adata, depth_key, cells, "depth_key")
    elif doubts:
        warnings.warn(doubts[0], stacklevel=2)
    counts: Any = adata.X if expression.layer is None else adata.layers[expression.layer]
    logged = sparse.csr_matrix(counts, dtype=np.float64, copy=True)
    logged.data = np.log1p(logged.data / np.repeat(np.where(depth > 0, depth, np.inf), np.diff(logged.indptr)) * 1e4)
    logged.data /= np.log(expression.log_base)  # the base that later steps will undo
    adata.layers[_LAYER] = logged
    return _LAYER
