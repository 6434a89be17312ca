"""AnnData files for the command line."""

from pathlib import Path

import anndata
import numpy as np
from scipy import sparse

from .._core.errors import InputError
from .._core.scale import COUNTS
from .._core.totals import cell_totals
from .expression import Expression
from .population import read_numeric

_LAYER = "cepip_log"


def read_file(path: Path, *, backed: bool) -> anndata.AnnData:
    """Read an h5ad file."""
    if not path.is_file():
        raise InputError(f"There is no file {str(path)!r}.")
    try:
        return anndata.read_h5ad(path, backed="r" if backed else None)
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{str(path)!r} cannot be read as h5ad ({error}). Save it with `AnnData.write_h5ad`."
        ) from error


def write_file(adata: anndata.AnnData, path: Path) -> None:
    """Write an h5ad file, even if it was read from a later anndata's."""
    with anndata.settings.override(allow_write_nullable_strings=True):
        adata.write_h5ad(path)


def add_normalised_layer(adata: anndata.AnnData, depth_key: str | None, layer: str | None = None) -> str:
    """Add log1p of the counts per 10,000 as a layer, and return its name."""
    expression = Expression(adata, layer)
    depth, _, scale = cell_totals(expression.matrix)
    expression.check(scale, needs=COUNTS)
    if depth_key is not None:
        depth = read_numeric(adata, depth_key, np.arange(adata.n_obs), "--depth-key")
    if _LAYER in adata.layers and "cepip" not in adata.uns:
        raise InputError(f"The layer {_LAYER!r} would be replaced. Analyse it with `layer={_LAYER!r}`, or rename it.")
    logged = sparse.csr_matrix(adata.X if layer is None else adata.layers[layer], dtype=np.float64, copy=True)
    base = np.log(expression.log_base)  # that which later steps will undo
    logged.data = (
        np.log1p(logged.data / np.repeat(np.where(depth > 0, depth, np.inf), np.diff(logged.indptr)) * 1e4) / base
    )
    adata.layers[_LAYER] = logged
    return _LAYER
