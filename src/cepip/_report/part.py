"""One subset of one stored result, as the report reads it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import pandas as pd

from .._core.arrays import Array
from .._runtime.errors import OK
from .._store.schema import Result
from .._store.stored import Stored
from .notes import Notes

R = TypeVar("R", bound=Result)


@dataclass(frozen=True)
class Part:
    """What the report says of it comes from stored values alone."""

    stored: Stored
    subset: str
    outdated: str = ""
    """Why it is not of the cells at hand, whose values may then not be used."""
    notes: Notes = field(default_factory=Notes, compare=False)
    """Those of its report."""

    @property
    def params(self) -> dict[str, Any]:
        """The settings."""
        return self.stored.params

    @property
    def name(self) -> str:
        """The result and its subset, for a note."""
        return f"{self.stored.key!r} in {self.subset}" if self.stored.is_split else repr(self.stored.key)

    @property
    def goi(self) -> str:
        """An analysis's gene of interest."""
        return self.params["goi"] if self.stored.kind == "fit" else ""

    @property
    def negated(self) -> str:
        """The word that belongs before the partners' mean, if it was negated."""
        return "negated " if self.params.get("direction") == "negative" else ""

    @property
    def reference(self) -> str:
        """What a projection was learned from."""
        name = self.settings("project")["reference"]
        return f"the reference cohort ({name})" if name else "the reference cohort"

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The values that are known."""
        (row,) = self.table("summary").to_dict("records")
        return {str(name): value for name, value in row.items() if not pd.isna(value)}

    @cached_property
    def stops(self) -> dict[str, str]:
        """Why steps stopped."""
        rows = self.table("status")
        return {step: why for step, why in zip(rows["step"], rows["status"], strict=True) if why != OK.message}

    def table(self, name: str, *columns: str) -> pd.DataFrame:
        """Return the subset's rows of a table. If none is stored, it is empty, with these columns."""
        return self.stored.table(name, self.subset, columns)

    def result(self, step: str, kind: type[R]) -> R:
        """Return what a step found, without the per-cell values."""
        return self.stored.results(step, kind, self.subset)[self.subset]

    def values(self, name: str) -> Array:
        """Return a per-cell value of the subset's cells, with labels as codes."""
        return self.stored.values(name)[self.stored.rows[self.subset]]

    def settings(self, step: str) -> dict[str, Any]:
        """Return a step's settings, which lie flat for the method's own steps."""
        own = self.params.get(step)
        return own if isinstance(own, dict) else self.params


def records(frame: pd.DataFrame) -> list[dict[Any, Any]]:
    """Return a table's rows."""
    return frame.to_dict("records")
