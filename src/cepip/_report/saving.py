"""`cepip.save`."""

import os
import platform
import warnings
from collections.abc import Callable, Mapping
from importlib.metadata import version
from pathlib import Path

import matplotlib.pyplot as plt
from anndata import AnnData

from .._core.errors import CepipWarning, InputError, check_number
from .._core.parallel import progress
from .._docs import documented
from .._store.stored import Stored
from .._store.write import detached
from .checks import run_cheap_checks
from .contents import Plot, find_results, plots_of, tables_of
from .folder import Names, our_files, staged
from .page import render
from .workbook import write_tables

_PACKAGES = ("cepip", "anndata", "numpy", "scipy", "pandas", "numba", "matplotlib", "statsmodels")


@documented(
    folder="The folder, which is made if need be. An earlier save in it is replaced; other files never are.",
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
    dpi: int = 130,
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
    check_number("dpi", dpi, 20, 1200)
    our_files(Path(folder))
    notes: list[str] = []
    first = find_results(adata, key)[0]
    if subset is not None:
        first.pick(subset)
    try:
        first.check_same_cells()
    except InputError:
        notes = ["The cells have changed since the analysis. The text is of all of it; the plots show what is left."]
        checks = False
    if checks and first.kind == "fit":
        adata = detached(adata)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", CepipWarning)  # they are stored, and the report lists them
            notes = run_cheap_checks(adata, key, n_jobs)
    return save_with(adata, Path(folder), key=key, subset=subset, figures=figures, dpi=dpi, notes=notes)


def save_with(
    adata: AnnData,
    folder: Path,
    *,
    key: str = "cepip",
    subset: object | None = None,
    figures: bool = True,
    dpi: int = 130,
    notes: list[str] | None = None,
    extra_files: Mapping[str, Callable[[Path], object]] | None = None,
) -> Path:
    """Save what is stored, with notes for the report, and further files that the given functions write."""
    results = {
        stored: [str(subset)] if str(subset) in stored.subsets and subset is not None else stored.subsets
        for stored in find_results(adata, key)
    }
    versions = {"python": platform.python_version()} | {name: version(name) for name in _PACKAGES}
    settings = {"settings": {stored.key: stored.params for stored in results}, "versions": versions}
    with staged(folder, settings) as scratch:
        names = Names(200)
        write_tables({names(name): table for stored in results for name, table in tables_of(stored)}, scratch)
        plots = [
            (stored, plot)
            for stored, subsets in results.items()
            for level in subsets
            for plot in sorted(plots_of(stored, level), key=lambda plot: plot.number)
        ]
        drawn = _draw(plots if figures else [], results, scratch, dpi)
        (scratch / "00_report.html").write_text(render(results, drawn, notes or [], versions["cepip"]), "utf-8")
        for name, write in (extra_files or {}).items():
            write(scratch / name)
    return folder / "00_report.html"


def _draw(
    plots: list[tuple[Stored, Plot]], results: Mapping[Stored, list[str]], folder: Path, dpi: int
) -> dict[str, list[tuple[Plot, Path]]]:
    drawn: dict[str, list[tuple[Plot, Path]]] = {stored.key: [] for stored in results}
    names = Names(60)
    for stored, plot in progress(plots, "Figures", len(plots)):
        stem = names(f"{plot.number}_{plot.label}" + f"_{plot.subset}" * (stored.params["groupby"] is not None))
        with plt.ioff():
            figure = plot.draw().figure
        try:
            for ending in ("png", "pdf"):
                figure.savefig(folder / f"{stem}.{ending}", dpi=dpi)
        finally:
            plt.close(figure)
        drawn[stored.key].append((plot, folder / f"{stem}.png"))
    return drawn
