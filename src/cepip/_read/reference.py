"""The results in a file, without its matrices."""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import h5py
from anndata import AnnData
from anndata.io import read_elem
from scipy import sparse

from .._runtime.errors import InputError, arg
from .expression import NORMALISED_LAYER

FILE_NAME = "cepip_read_from"
"""The key of `.uns` that names the file, in what `open_reference` returns."""


def open_reference(path: str | os.PathLike[str]) -> AnnData:
    """Read the annotations and the stored results of an h5ad file or a zarr folder."""
    path = Path(path).expanduser()
    if not path.exists():
        raise InputError(f"{arg('reference')}: there is no file {str(path)!r}.")
    try:
        with ExitStack() as stack:
            if path.is_dir():
                import zarr

                return _read_results(zarr.open_group(path, mode="r"), path.name)
            return _read_results(stack.enter_context(h5py.File(path, "r")), path.name)
    except Exception as error:  # a damaged file can make its readers raise anything
        raise InputError(
            f"{arg('reference')}: {str(path)!r} cannot be read as an AnnData ({error}). Name the h5ad file or zarr "
            "folder that holds the results, such as 05_annotated.h5ad."
        ) from error


def _read_results(file: Any, name: str) -> AnnData:
    entries = file.get("uns", {})
    keys = [key for key in entries if hasattr(entries[key], "keys") and "format_version" in entries[key]]
    keys += [NORMALISED_LAYER] if NORMALISED_LAYER in entries else []
    read: Any = read_elem
    obs, raw = read(file["obs"]), None
    if "raw" in file and hasattr(file["raw"], "keys"):
        raw_var = read(file["raw/var"])
        raw = {"X": sparse.csr_matrix((len(obs), len(raw_var))), "var": raw_var}
    return AnnData(
        obs=obs,
        var=read(file["var"]),
        uns={key: read(entries[key]) for key in keys} | {FILE_NAME: name},
        obsm={key: read(file["obsm"][key]) for key in keys if key in file["obsm"]},
        raw=raw,
    )
