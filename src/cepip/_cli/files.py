"""AnnData files for the command line."""

from pathlib import Path

import anndata

from .._core.errors import InputError


def read_file(path: Path, *, backed: bool) -> anndata.AnnData:
    """Read an h5ad file."""
    if not path.is_file():
        raise InputError(f"There is no file {str(path)!r}.")
    try:
        return anndata.read_h5ad(path, backed="r" if backed else None)
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{str(path)!r} cannot be read as h5ad. Convert it first; for a 10x file, with scanpy.read_10x_h5."
        ) from error


def write_file(adata: anndata.AnnData, path: Path) -> None:
    """Write an h5ad file, even if it was read from a later anndata's."""
    with anndata.settings.override(allow_write_nullable_strings=True):
        adata.write_h5ad(path)
