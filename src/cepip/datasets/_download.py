"""The published files: where they are, and their cache."""

import os
from pathlib import Path

from .._core.errors import InputError, arg

_EXAMPLES = "https://huggingface.co/datasets/kahkengwong/cepip_example/resolve/main"
_REFERENCES = (
    "https://raw.githubusercontent.com/kahkengwong/cepip/4615bf347b3a8fbfb88a870959a50d70064f1ab7/inst/reference"
)

_SOURCES = dict.fromkeys(["seaad_reference.csv", "cmpb_pca_reference.csv"], _REFERENCES) | dict.fromkeys(
    ["pvm3_cells.csv", "hkg8_cells.csv", "donors.csv", "pvm3_deg_NeoC.rds", "pvm3_deg_NonNeoC.rds"], _EXAMPLES
)


def _cache() -> Path:
    import pooch

    return Path(os.environ.get("CEPIP_CACHE") or pooch.os_cache("cepip"))


def published_file(name: str, folder: str | os.PathLike[str] | None) -> Path:
    """Return a published file: from the user's folder, or else from the cache, downloading it once."""
    if folder is not None:
        if not (path := Path(folder, name)).is_file():
            raise InputError(f"{name} is not in {str(folder)!r}. Download it from {_SOURCES[name]}/{name}")
        return path
    import pooch

    url = f"{os.environ.get('CEPIP_DATA_URL', _SOURCES[name]).rstrip('/')}/{name}"
    try:
        # No checksums are published. A download that is cut off fails on its length, and pooch keeps none of it.
        return Path(pooch.retrieve(url, known_hash=None, fname=name, path=_cache()))
    except OSError as error:
        raise InputError(
            f"{name} could not be downloaded from {url} ({type(error).__name__}). Try again, or fetch the files "
            f"yourself and pass their {arg('folder')}."
        ) from error


def clear_cache() -> None:
    """Delete the downloaded files. The cache is the folder `CEPIP_CACHE`, or else the user's cache folder.

    Examples
    --------
    >>> import cepip
    >>> cepip.datasets.clear_cache()
    """
    for name in _SOURCES:
        (_cache() / name).unlink(missing_ok=True)
