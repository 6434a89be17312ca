"""The main model: curve, EP and TREP."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..arrays import Array, Floats
from ..design import Design, centred_design
from ..errors import AnalysisError, InputError, check_choice, check_number
from ..smooth.explanatory import MainFit, fit_main
from ..smooth.smoother import Curve, Model, Smoother, fit_thin_plate
from ..smooth.spline import Cubics
from .run import Output, Run, Table

PLOT_POINTS = 200
MIN_CELLS = 10
_POWERS = ("c0", "c1", "c2", "c3")


def basis_size(name: str, value: int | str | None) -> int | None:
    """Check a basis size, and return None where PRSS is to choose it."""
    if value is None or value == "prss":
        return None
    if not isinstance(value, int | np.integer) or not 3 <= value <= 50:
        raise InputError(f'`{name}={value!r}` must be "prss" or a whole number from 3 to 50.')
    return int(value)


@dataclass(frozen=True)
class FitStep:
    """`tl.fit`. The later steps fit their own curves in the same way."""

    name: ClassVar[str] = "fit"

    k: int | str = "prss"
    k_max: int = 10
    gamma: float = 1.5
    min_donors: int = 3
    smoother: str = "thin_plate"
    monotone: bool = False

    def __post_init__(self) -> None:
        basis_size("k", self.k)
        check_number("k_max", self.k_max, 3, 50, whole=True)
        check_number("gamma", self.gamma, 0.1, 10)
        check_number("min_donors", self.min_donors, 2, whole=True)
        check_choice("smoother", self.smoother, ("thin_plate", "pygam"))
        if self.monotone and self.smoother != "pygam":
            raise InputError('`monotone=True` needs `smoother="pygam"`.')

    @property
    def smooth(self) -> Smoother:
        """The function that fits curves."""
        if self.smoother == "pygam":
            from ..smooth.pspline import fit_pspline

            return fit_pspline
        return fit_thin_plate

    def model(self, k: int | str | None = None) -> Model:
        """Return the main model with a given basis size."""
        size = basis_size("k", k)
        return Model(size, self.k_max, self.gamma, min_donors=self.min_donors, rising=self.monotone)

    def refit(self, run: Run, cells: Array, k: int | str | None = None) -> MainFit:
        """Fit the main model to some of the cells."""
        x, y = run.cells["x"][cells], run.cells["y"][cells]
        return fit_main(x, y, run.donors.among(cells), self.model(k), self.smooth)

    def main(self, run: Run, y: Floats) -> tuple[MainFit, Design | None]:
        """Fit the main model, with the run's covariates, to a composite."""
        design = centred_design(run.cells["covariates"], run.terms) if "covariates" in run.cells else None
        columns = design.columns if design else None
        return fit_main(run.cells["x"], y, run.donors, self.model(self.k), self.smooth, columns), design

    def __call__(self, run: Run, n_threads: int) -> Output:
        x, y = run.cells["x"], run.cells["y"]
        if x.size < MIN_CELLS:
            raise AnalysisError(f"There are {x.size} cells to analyse, and the fit needs {MIN_CELLS}.")
        fit, covariates = self.main(run, y)
        if fit.de_pop > 1 - 1e-10:
            raise AnalysisError("The composite is an exact function of the GOI. Choose partners other than the GOI.")
        cells = {"x": x, "y": fit.y, "fitted": fit.fitted, "ep": fit.ep, "trep": fit.trep}
        if "donor" in run.cells:
            cells["donor"] = run.cells["donor"]
        search, cubics = fit.curve.search, fit.curve.cubics
        tables: dict[str, Table] = {
            "prss": search | {"de": 1 - search["rss"] / fit.null_rss, "selected": search["k"] == fit.curve.k},
            "curve": curve_table(fit.curve, x),
            "spline": {"start": cubics.starts} | dict(zip(_POWERS, cubics.coefficients[:, :, 0].T, strict=True)),
        }
        if covariates:
            cells["y_unadjusted"] = y
            effects = fit.curve.covariate_effects / covariates.scales
            tables["covariate_effects"] = {"term": covariates.terms, "effect": effects}
        summary = {"n_cells": x.size, "n_donors": run.donors.count} | fit_summary(fit)
        return Output(cells, summary | {"edf": fit.curve.edf}, tables)


def stored_curve(run: Run) -> Cubics:
    """Rebuild the main curve from its table."""
    table = run.tables["spline"]
    return Cubics(np.array(table["start"]), np.stack([table[power] for power in _POWERS], axis=1)[:, :, None].copy())


def fit_summary(fit: MainFit, prefix: str = "") -> dict[str, float]:
    """Return a fit's entries in the summary."""
    values = {"k": fit.curve.k, "de": fit.de, "de_pop": fit.de_pop, "n_trep": int(fit.trep.sum())}
    return {prefix + name: value for name, value in values.items()}


def curve_table(curve: Curve, x: Floats) -> Table:
    """Tabulate a curve across the range of x, for the plots."""
    grid = np.linspace(x.min(), x.max(), PLOT_POINTS)
    return {"x": grid, "y": curve(grid), "se": curve.standard_error(grid)}


def spread(values: Array, cells: Array, missing: float | bool) -> Array:
    """Put the values of the marked cells in their places among all cells."""
    everywhere = np.full(cells.size, missing, values.dtype)
    everywhere[cells] = values
    return everywhere
