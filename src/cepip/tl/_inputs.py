"""From a GOI, partners and a population to each subset's x, y and donors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._core.arrays import Array, Floats, Ints
from .._core.composite import composite, usable_cells
from .._core.errors import CepipWarning, InputError, check_choice, check_number, listing
from .._core.partners.screen import ScreenSettings
from .._core.steps.run import Output, Run
from .._read.expression import Expression
from .._read.frames import as_names
from .._read.population import UNNAMED, Population, read_covariates

_SMALL_DONOR = ScreenSettings.min_donor_cells


@dataclass(frozen=True)
class CellChoice:
    """The arguments that turn a population's values into the cells to analyse."""

    expressed_only: bool = False
    direction: str = "positive"
    min_donor_cells: int | None = None

    def __post_init__(self) -> None:
        check_choice("direction", self.direction, ("positive", "negative"))
        if self.min_donor_cells is not None:
            check_number("min_donor_cells", self.min_donor_cells, 0, whole=True)

    @property
    def sign(self) -> int:
        """The factor of the composite."""
        return 1 if self.direction == "positive" else -1


@dataclass(frozen=True)
class Input:
    """One subset, ready for the fit."""

    run: Run
    rows: Ints
    """The analysed cells' positions in the AnnData."""
    about: Output
    """Tables and warnings about the input, which are stored with the fit."""

    def with_fit(self, fit: Output) -> Output:
        """Add what is known of the input to the fit's output."""
        summary = {"n_cells": self.rows.size, **fit.summary, **self.about.summary}
        tables = {**self.about.tables, **fit.tables}
        return replace(fit, summary=summary, tables=tables, warnings=self.about.warnings + fit.warnings)


def check_roles(goi: str, partners: list[str], argument: str = "partners") -> None:
    """Refuse a composite that is empty, or that holds the GOI."""
    if not partners:
        raise InputError(f"`{argument}` is empty. Name at least one gene, or pass `{argument}=None`.")
    if goi in partners:
        raise InputError(f"The GOI {goi!r} is among its `{argument}`. Remove it: it would correlate with itself.")


def read_pair(
    expression: Expression, names: list[str], positions: Ints, cells: Ints, choice: CellChoice
) -> tuple[Floats, Floats, tuple[Warning, ...]]:
    """Read the GOI, which comes first, and the composite of the others."""
    values, scale = expression.read(names, positions, cells)
    warnings = expression.check(scale, allow_scaled=not choice.expressed_only)
    return values[0].copy(), choice.sign * composite(values[1:]), warnings


def read_spine(expression: Expression, y_spine: str | Sequence[str] | Floats, cells: Ints) -> Floats:
    """Read the composite that the spine is to follow."""
    if np.asarray(y_spine).dtype.kind in "OUS":
        names = as_names(y_spine, "y_spine")  # type: ignore[arg-type]
        return composite(expression.read(names, expression.locate(names, "y_spine"), cells)[0])
    values = np.asarray(y_spine, np.float64)
    if values.shape != (expression.adata.n_obs,) or not np.isfinite(values[cells]).all():
        raise InputError("`y_spine` must be a name, several names, or a finite value for each cell of `adata`.")
    return values[cells]


def spine_param(y_spine: object) -> Any:
    """Describe `y_spine` for `params`."""
    if y_spine is None or isinstance(y_spine, str):
        return y_spine
    return list(y_spine) if np.asarray(y_spine).dtype.kind in "OUS" else UNNAMED  # type: ignore[call-overload]


def read_extras(
    expression: Expression, population: Population, arguments: Mapping[str, Any], sign: int
) -> tuple[dict[str, Array], list[str]]:
    """Read the population's donors, covariates and `y_spine`. Also returns the covariates' terms."""
    extras: dict[str, Array] = {}
    terms: list[str] = []
    if population.donor_codes is not None:
        extras["donor"] = population.donor_codes
    if names := as_names(arguments.get("covariates"), "covariates"):
        extras["covariates"], terms = read_covariates(expression.adata, names, population.cells)
    if arguments.get("y_spine") is not None:
        extras["y_spine"] = sign * read_spine(expression, arguments["y_spine"], population.cells)
    return extras, terms


def make_input(
    cells: dict[str, Array], rows: Ints, terms: list[str], population: Population, choice: CellChoice, about: Output
) -> Input:
    """Drop the cells that are not to be analysed, and count each donor's."""
    keep, donors = usable_cells(cells["x"], cells.get("donor"), choice.expressed_only, choice.min_donor_cells or 0)
    if donors is not None and population.donor_labels is not None:
        about = replace(about, tables={**about.tables, "donors": donors})
        small = donors["donor"][(donors["n_cells"] > 0) & (donors["n_cells"] < _SMALL_DONOR)]
        if small.size and choice.min_donor_cells is None:
            warning = CepipWarning(
                f"Donors with fewer than {_SMALL_DONOR} cells weigh as much as any other: "
                f"{listing(population.donor_labels[small])}. `min_donor_cells={_SMALL_DONOR}` leaves them out."
            )
            about = replace(about, warnings=(*about.warnings, warning))
    if not keep.all():
        cells, rows = {name: values[keep] for name, values in cells.items()}, rows[keep]
    return Input(Run(cells, terms=terms), rows, about)
