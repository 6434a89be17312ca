"""One subset's analysis, and how steps advance it."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Protocol

import numpy as np

from ..arrays import Array
from ..donors import Donors
from ..errors import AnalysisError
from ..ranks.order import Ranks, rank

OK = "ok"

Table = Mapping[str, Any]
"""Columns of equal length. A scalar fills its column."""

NEEDS: dict[str, tuple[str, ...]] = {
    "fit": (),
    "inflection_point": ("fit",),
    "skcs": ("fit",),
    "band": ("inflection_point", "skcs"),
    "cmrf": ("band",),
    "validate": ("cmrf",),
    "class_tests": ("cmrf",),
    "donor_shares": ("inflection_point",),
    "deg": ("inflection_point",),
    "associate": ("donor_shares",),
    "stability": ("inflection_point",),
    "controls": ("fit",),
    "bend": ("fit",),
    "check_partners": ("fit",),
}
"""The steps in order, each with those that must come before it."""

METHOD_STEPS = tuple(NEEDS)[:6]

_READ_THE_MODULE = ("donor_shares", "deg", "stability")


def outdated_by(step: str, done: Collection[str]) -> set[str]:
    """Return a step, and those of the steps done that no longer hold once it has run."""
    outdated = {step}
    for other in (name for name in NEEDS if name in done):
        if outdated & {*NEEDS[other], *(("band", "cmrf") if other in _READ_THE_MODULE else ())}:
            outdated.add(other)
    return outdated


@dataclass(frozen=True)
class Output:
    """What a step adds."""

    cells: Mapping[str, Array] = field(default_factory=dict)
    summary: Mapping[str, Any] = field(default_factory=dict)
    tables: Mapping[str, Table] = field(default_factory=dict)
    status: str = OK
    warnings: tuple[Warning, ...] = ()


@dataclass
class Run:
    """What the steps so far know of one subset."""

    cells: dict[str, Array]
    summary: dict[str, Any] = field(default_factory=dict)
    tables: dict[str, Table] = field(default_factory=dict)
    status: dict[str, str] = field(default_factory=dict)
    terms: list[str] = field(default_factory=list)
    """The names of the columns of `cells["covariates"]`."""

    @cached_property
    def donors(self) -> Donors:
        """The cells' donors and weights."""
        return Donors.of(self.cells.get("donor"), self.cells["x"].size)

    @cached_property
    def ranks(self) -> tuple[Ranks, Ranks]:
        """The ranks of x and y."""
        return rank(self.cells["x"]), rank(self.cells["y"])

    def restart(self) -> "Run":
        """Return the run as it was before the fit."""
        cells = {name: self.cells[name] for name in ("x", "donor", "covariates", "y_spine") if name in self.cells}
        return Run(cells | {"y": self.cells.get("y_unadjusted", self.cells["y"])}, terms=self.terms)

    def absorb(self, step: str, output: Output) -> None:
        """Take in a step's output."""
        self.cells.update(output.cells)
        self.summary.update(output.summary)
        self.tables.update(output.tables)
        self.status[step] = output.status


class Step(Protocol):
    """A step with its settings: a frozen dataclass whose fields are the user's arguments."""

    name: ClassVar[str]

    def __call__(self, run: Run, n_threads: int) -> Output:
        """Compute the step. An `AnalysisError` stops it with a status."""


def advance(run: Run, steps: Iterable[Step], *, n_threads: int) -> dict[str, Output]:
    """Apply steps in order. A step whose prerequisite stopped takes over its status."""
    outputs = {}
    for step in steps:
        stopped = [run.status[need] for need in NEEDS[step.name] if run.status[need] != OK]
        try:
            output = Output(status=stopped[0]) if stopped else step(run, n_threads)
        except AnalysisError as error:
            output = Output(status=str(error))
        run.absorb(step.name, output)
        outputs[step.name] = output
    return outputs


def stack(tables: Iterable[Table]) -> dict[str, Array]:
    """Put tables one below the other. A column that some lack is NaN there."""
    given = list(tables)
    names = list(dict.fromkeys(name for table in given for name in table))
    filled = [np.broadcast_arrays(*(np.atleast_1d(table.get(name, np.nan)) for name in names)) for table in given]
    return {name: np.concatenate([table[i] for table in filled]) for i, name in enumerate(names)}
