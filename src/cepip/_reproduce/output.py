"""The folders and logs of a reproduction."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
from anndata import AnnData

from .._report.folder import staged
from .._report.saving import save_with
from .._runtime.errors import CepipWarning
from ..datasets._download import published_file
from ..datasets._seaad import read_published


def read_reference(name: str, folder: Path | None) -> pd.DataFrame:
    """Read a table of published values: from the folder if it is there, and otherwise from the R package's."""
    path = published_file(name, folder if folder is not None and (folder / name).is_file() else None)
    return read_published(path, ["arm", "region_set", "step", "item", "value", "tolerance"])


@contextmanager
def recorded_log() -> Iterator[io.StringIO]:
    """Keep a copy of the log. The data's warnings go there too, since a reproduction cannot act on them."""
    logger, log = logging.getLogger("cepip"), io.StringIO()
    handler, level = logging.StreamHandler(log), logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", CepipWarning)
            warnings.showwarning = lambda message, *_, **__: print("warning:", message, file=log)
            yield log
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def save_arm(adata: AnnData, folder: Path, log: io.StringIO, *, figures: bool) -> None:
    """Save one arm with its log."""
    save_with(
        adata,
        folder,
        figures=figures,
        extra_files={"04_log.txt": lambda path: path.write_text(log.getvalue(), "utf-8")},
    )


def save_check(check: pd.DataFrame, folder: Path) -> Path:
    """Save the check table beside the arms' folders."""
    with staged(folder, {"statuses": check["status"].value_counts().to_dict()}) as scratch:
        check.to_csv(scratch / "00_check.csv", index=False)
    return folder / "00_check.csv"
