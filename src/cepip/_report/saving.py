"""`cepip.save`."""

import os
import platform
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

from anndata import AnnData
from xlsxwriter.exceptions import FileCreateError

from .._docs import documented
from .._read.frames import as_names
from .._runtime.errors import CepipWarning, InputError, check_number
from .._store.schema import DEFAULT_KEYS
from .._store.stored import Stored, result_keys
from .._store.write import detached
from .checks import run_cheap_checks
from .contents import find_results
from .figures import save_figures
from .folder import REPORT, WORKBOOK, check_folder, last_save, staged, whole_or_absent
from .manifest import left_over
from .notes import Notes, fault_log, system_code
from .outline import Chapter, Outline, opening
from .page import bare_page, render
from .part import Part
from .tables import all_tables
from .workbook import write_tables

_PACKAGES = ("cepip", "anndata", "numpy", "scipy", "pandas", "numba", "matplotlib", "statsmodels")


@documented(
    folder="The folder, which is made if need be. Only the unedited files of an earlier save are ever replaced.",
    key='The analysis to save, or several. By default `"cepip"` or, if there is none of that name, all of them.\n'
    "Any programs, screens, scans and CS-CORE results are always saved too.",
    source="The name of the data, such as that of their file, for the report. By default, that of a backed file.",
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
    key: str | Sequence[str] | None = None,
    source: str | None = None,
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
    notes = Notes()
    keys = _default_keys(adata) if key is None else as_names(key, "key")
    results = find_results(adata, keys)
    source = adata.filename.name if source is None and adata.filename else source
    if subset is not None:
        next((stored for stored in results if str(subset) in stored.subsets), results[0]).pick(subset)
    if to_check := [stored.key for stored in results if checks and stored.kind == "fit" and not _why_outdated(stored)]:
        adata = detached(adata)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", CepipWarning)  # they are stored, and the report lists them
            for name in to_check:
                run_cheap_checks(adata, name, n_jobs, notes)
    save_with(
        adata, folder, keys=keys, source=source, subset=subset, figures=figures, dpi=dpi, notes=notes, replaces=replaces
    )
    return folder / REPORT


def _default_keys(adata: AnnData) -> list[str]:
    keys = result_keys(adata, "fit")
    return [DEFAULT_KEYS["fit"]] if DEFAULT_KEYS["fit"] in keys else keys


def save_with(
    adata: AnnData,
    folder: Path,
    *,
    keys: Sequence[str] = ("cepip",),
    other_keys: Sequence[str] | None = None,
    source: str | None = None,
    subset: object | None = None,
    figures: bool = True,
    dpi: float = 130,
    notes: Notes | None = None,
    extra_files: Mapping[str, Callable[[Path], object]] | None = None,
    replaces: str | None = None,
) -> Outline:
    """Save what is stored, with notes for the report, and further files that the given functions write.

    `keys` are the analyses, if there are any, and `other_keys` narrow the other results. `source` names the data.
    `replaces` is the folder's `last_save` from before the analysis.
    """
    notes, results = notes or Notes(), find_results(adata, keys)
    results = [stored for stored in results if other_keys is None or stored.key in {*keys, *other_keys}]
    versions = {"python": platform.python_version()} | {name: version(name) for name in _PACKAGES}
    outdated = {stored.key: reason for stored in results if (reason := _why_outdated(stored))}
    settings = {
        "source": source,
        "settings": {stored.key: stored.params for stored in results},
        "other_cells": outdated,
        "versions": versions,
    }
    parts = [
        Part(stored, level, outdated.get(stored.key, ""), notes)
        for stored in results
        for level in ([str(subset)] if subset is not None and str(subset) in stored.subsets else stored.subsets)
    ]
    outline = Outline([Chapter(part.name, "", [part]) for part in parts], None, source)
    with notes.optional("The cells could not be described"):
        outline = Outline.of(parts, source)
    with _naming_the_cause(folder), staged(folder, settings, replaces) as scratch:
        with notes.optional(f"{WORKBOOK} could not be written"), whole_or_absent(scratch):
            tables, topics = all_tables(results, outdated, outline)
            write_tables(tables, scratch, topics=topics, findings=opening(outline))
        pictures = save_figures(parts, scratch, dpi, notes) if figures else []

        def write_report() -> None:
            earlier = [name for name in left_over(folder, scratch) if name != REPORT]
            page = None
            with notes.optional("The report could not be laid out"):
                page = render(outline, pictures, notes=notes, left_over=earlier, version=versions["cepip"])
            (scratch / REPORT).write_text(page or bare_page(notes), "utf-8")

        _write_with_extras(write_report, notes, extra_files or {}, scratch)
    notes.warn()
    return outline


def _write_with_extras(
    write_report: Callable[[], None], notes: Notes, files: Mapping[str, Callable[[Path], object]], folder: Path
) -> None:
    """Write the further files and the report. If they fail, or leave it no room, the report goes without them."""
    try:
        with whole_or_absent(folder):
            for name, write in files.items():
                write(folder / name)
            write_report()
    except Exception as error:
        if not files:
            raise
        fault_log.debug("A further file was left out.", exc_info=error)
        notes.add(f"{', '.join(files)} could not be written, and is left out: {_cause(error)}", warns=True)
        write_report()


@contextmanager
def _naming_the_cause(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, FileCreateError) as error:
        raise InputError(f"Cannot save into {str(folder)!r}: {_cause(error)}") from error


def _cause(error: BaseException) -> str:
    if code := system_code(error):
        return f"{os.strerror(code)}."
    return " ".join([f"{str(error).rstrip('.') or type(error).__name__}.", *getattr(error, "__notes__", [])])


def _why_outdated(stored: Stored) -> str | None:
    try:
        stored.check_same_cells()
    except InputError as error:
        return f"The cells have changed since {stored.key!r} was computed. {error}"
    return None
