"""The published files: where they are, and their cache."""

import os
import re
from functools import partial
from pathlib import Path

from .._runtime.errors import InputError, arg

_EXAMPLES = "https://huggingface.co/datasets/kahkengwong/cepip_example/resolve/main"
_REFERENCES = (
    "https://raw.githubusercontent.com/kahkengwong/cepip/4615bf347b3a8fbfb88a870959a50d70064f1ab7/inst/reference"
)

_SOURCES = dict.fromkeys(["seaad_reference.csv", "cmpb_pca_reference.csv"], _REFERENCES) | dict.fromkeys(
    ["pvm3_cells.csv", "hkg8_cells.csv", "donors.csv", "pvm3_deg_NeoC.rds", "pvm3_deg_NonNeoC.rds"], _EXAMPLES
)
_ROWS = {"pvm3_cells.csv": 24_463, "hkg8_cells.csv": 2_511}


def _cache() -> Path:
    import pooch

    return Path(os.environ.get("CEPIP_CACHE") or pooch.os_cache("cepip")).expanduser()


def published_file(name: str, folder: str | os.PathLike[str] | None) -> Path:
    """Return a published file: from the user's folder, or else from the cache, downloading it once."""
    source = os.environ.get("CEPIP_DATA_URL") or _SOURCES[name]
    if folder is None and not source.lower().startswith(("http://", "https://")):
        folder = Path(source).expanduser()
        if not folder.is_dir():
            raise InputError(f"CEPIP_DATA_URL is {source!r}, which is neither an http(s) address nor a folder.")
    if folder is not None:
        if not (path := Path(folder, name).expanduser()).is_file():
            raise InputError(f"{name} is not in {str(folder)!r}. Download it from {_SOURCES[name]}/{name}")
        return path
    import pooch

    url = f"{source.rstrip('/')}/{name}"
    try:
        return Path(
            pooch.retrieve(url, known_hash=None, fname=name, path=_cache(), downloader=partial(_download, name))
        )
    except (OSError, InputError) as error:
        raise InputError(
            f"{name} could not be downloaded from {url} ({error}). Try again, or fetch the files "
            f"yourself and pass their {arg('folder')}."
        ) from error


def _download(name: str, url: str, path: str, _: object) -> None:
    """Fetch a file for pooch, which keeps none of it after an error. No checksums are published."""
    import pooch

    answers = []
    pooch.HTTPDownloader(hooks={"response": lambda answer, **_: answers.append(answer)})(url, path, None)
    content, headers = Path(path).read_bytes(), answers[-1].headers
    if re.match(rb"(\xef\xbb\xbf)?\s*(<|\Z)", content):
        raise InputError("the server sent a web page, or nothing, in its place")
    if "Content-Length" in headers or headers.get("Transfer-Encoding") == "chunked":
        return  # such a transfer fails by itself if it is cut short
    if name not in _ROWS:
        raise InputError("the server does not give its length, so it may be cut short")
    if (rows := content.count(b"\n") - 1) != _ROWS[name]:
        raise InputError(f"it has {max(rows, 0):,} of the {_ROWS[name]:,} cells")


def clear_cache() -> None:
    """Delete the downloaded files. The cache is the folder `CEPIP_CACHE`, or else the user's cache folder.

    Examples
    --------
    >>> import cepip
    >>> cepip.datasets.clear_cache()
    """
    for name in _SOURCES:
        (_cache() / name).unlink(missing_ok=True)
