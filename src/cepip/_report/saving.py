"""`cepip.save`."""

import os
import platform
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
from anndata import AnnData
from xlsxwriter.exceptions import FileCreateError

from .._core.errors import CepipWarning, InputError, check_number
from .._core.parallel import progress
from .._docs import documented
from .._store.stored import Stored
from .._store.write import detached
from .checks import run_cheap_checks
from .contents import Plot, find_results, plots_of, tables_of
from .folder import REPORT, Names, check_folder, last_save, staged
from .manifest import left_over
from .page import render
from .workbook import write_tables

_PACKAGES = ("cepip", "anndata", "numpy", "scipy", "pandas", "numba", "matplotlib", "statsmodels")


@documented(
    folder="The folder, which is made if need be. Only the unedited files of an earlier save are ever replaced.",
    key="The analysis to save. Any screens, scans and CS-CORE results are always saved with it.",
    subset="Draw and report only this level of `groupby`. The tables have all levels.",
    checks="Run the cheap checks of trust for the report, if they have not run: `controls`, `bend` and, up to 50,000\n"
    "cells, `stability` without the Module. `adata` is not changed.",
    figures="Draw the figures, which takes most of the time.",
    dpi="The resolution of the PNG files, and of the cells in the PDF files.",
)
def save(
    adata: AnnData,
    folder: str | os.PathLike[str],
    *,
    key: str = "cepip",
    subset: object | None = None,
    checks: bool = True,
    figures: bool = True,
    dpi: float = 130,
    n_jobs: int | None = None,
) -> Path:
    """Save the tables, figures and settings, and a report that can be read without Python.

    Returns
    -------
    The path of the report. The folder holds `00_report.html`, `01_settings.json`, `02_tables.xlsx`, `03_*.csv` for
    the tables that are too large for a sheet, and each figure as PNG and PDF, numbered from 10 in pipeline order.

    Examples
    --------
    >>> import cepip, tempfile
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.fit(adata, "GOI", donor_key="donor")
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     cepip.save(adata, folder).name
    '00_report.html'
    """
    folder = check_folder(folder)
    replaces = last_save(folder)
    check_number("dpi", dpi, 20, 1200)
    notes: list[str] = []
    first = find_results(adata, [key])[0]
    if subset is not None:
        first.pick(subset)
    if checks and first.kind == "fit" and not _why_outdated(first):
        adata = detached(adata)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", CepipWarning)  # they are stored, and the report lists them
            notes = run_cheap_checks(adata, key, n_jobs)
    return save_with(adata, folder, keys=[key], subset=subset, figures=figures, dpi=dpi, notes=notes, replaces=replaces)


def save_with(
    adata: AnnData,
    folder: Path,
    *,
    keys: Sequence[str] = ("cepip",),
    source: str | None = None,
    subset: object | None = None,
    figures: bool = True,
    dpi: float = 130,
    notes: list[str] | None = None,
    extra_files: Mapping[str, Callable[[Path], object]] | None = None,
    replaces: str | None = None,
) -> Path:
    """Save what is stored, with notes for the report, and further files that the given functions write.

    `keys` are the analyses, if there are any, and `source` names the data.
    `replaces` is the folder's `last_save` from before the analysis.
    """
    results = {
        stored: [str(subset)] if str(subset) in stored.subsets and subset is not None else stored.subsets
        for stored in find_results(adata, keys)
    }
    versions = {"python": platform.python_version()} | {name: version(name) for name in _PACKAGES}
    outdated = {stored.key: reason for stored in results if (reason := _why_outdated(stored))}
    settings = {
        "source": source,
        "settings": {stored.key: stored.params for stored in results},
        "other_cells": outdated,
        "versions": versions,
    }
    with _naming_the_cause(folder), staged(folder, settings, replaces) as scratch:
        write_tables(_tables(results, outdated), scratch)
        plots = [
            (stored, plot)
            for stored, subsets in results.items()
            if stored.key not in outdated  # a figure would mix the old result with the new cells
            for level in subsets
            for plot in sorted(plots_of(stored, level), key=lambda plot: plot.number)
        ]
        drawn = _draw(plots if figures else [], results, scratch, dpi)

        def write_report(notes: list[str]) -> None:
            earlier = [name for name in left_over(folder, scratch) if name != REPORT]
            page = render(results, drawn, notes=notes, outdated=outdated, left_over=earlier, version=versions["cepip"])
            (scratch / REPORT).write_text(page, "utf-8")

        _write_with_extras(write_report, notes or [], extra_files or {}, scratch)
    return folder / REPORT


def _write_with_extras(
    write_report: Callable[[list[str]], None],
    notes: list[str],
    files: Mapping[str, Callable[[Path], object]],
    folder: Path,
) -> None:
    """Write the further files and the report. If they fail, or leave it no room, the report goes without them."""
    try:
        for name, write in files.items():
            write(folder / name)
        write_report(notes)
    except Exception as error:
        if not files:
            raise
        for name in files:
            (folder / name).unlink(missing_ok=True)
        note = f"{', '.join(files)} could not be written, and is left out: {_cause(error)}"
        write_report([*notes, note])
        warnings.warn(note, CepipWarning, stacklevel=1)


@contextmanager
def _naming_the_cause(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, FileCreateError) as error:
        raise InputError(f"Cannot save into {str(folder)!r}: {_cause(error)}") from error


def _cause(error: BaseException) -> str:
    """Give the system's words for a failure, which HDF5 and xlsxwriter wrap in errors of their own."""
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, OSError) and cause.errno:
            return f"{os.strerror(cause.errno)}."
        cause = cause.__context__
    return " ".join([f"{str(error).rstrip('.') or type(error).__name__}.", *getattr(error, "__notes__", [])])


def _why_outdated(stored: Stored) -> str | None:
    try:
        stored.check_same_cells()
    except InputError as error:
        return f"The cells have changed since {stored.key!r} was computed. {error}"
    return None


def _tables(results: Iterable[Stored], outdated: Mapping[str, str]) -> dict[str, pd.DataFrame]:
    """Return the tables by name, led by a list of those that were computed on other cells, if there are any."""
    names, tables, marked = Names(200), {}, []
    for stored in results:
        try:
            for label, table in tables_of(stored):
                tables[name := names(label)] = table
                if stored.key in outdated:
                    marked.append((stored.key, name, outdated[stored.key]))
        except InputError as error:
            if stored.key not in outdated:
                raise
            marked.append((stored.key, "", f"Further tables are left out. {error}"))
    if not marked:
        return tables
    return {names("other_cells"): pd.DataFrame(marked, columns=["result", "table", "warning"])} | tables


def _draw(
    plots: list[tuple[Stored, Plot]], results: Mapping[Stored, list[str]], folder: Path, dpi: float
) -> dict[str, list[tuple[Plot, Path]]]:
    drawn: dict[str, list[tuple[Plot, Path]]] = {stored.key: [] for stored in results}
    names = Names(60)
    for stored, plot in progress(plots, "Figures", len(plots)):
        stem = names(f"{plot.number}_{plot.label}" + f"_{plot.subset}" * stored.is_split)
        with plt.ioff():
            figure = plot.draw().figure
        try:
            for ending in ("png", "pdf"):
                figure.savefig(folder / f"{stem}.{ending}", dpi=dpi)
        finally:
            plt.close(figure)
        drawn[stored.key].append((plot, folder / f"{stem}.png"))
    return drawn
