"""The layout of stored results. A step declares what it writes as the fields of a `Result`."""

from dataclasses import dataclass, field, fields
from functools import cache
from typing import Any, Literal

from .._runtime.errors import OK, Status

FORMAT_VERSION = 2

Kind = Literal["fit", "screen", "scan", "cscore", "diff_cscore", "programs"]
"""The kinds of result, each named after the function that starts it."""

DEFAULT_KEYS: dict[Kind, str] = {
    "fit": "cepip",
    "screen": "cepip_screen",
    "programs": "cepip_programs",
    "scan": "cepip_scan",
    "cscore": "cscore",
    "diff_cscore": "diff_cscore",
}


EMBEDDINGS = ("umap", "tsne")
"""The report draws the states on the first of these that `.obsm` has."""

Trait = Literal["share", "level", "coupling"]
UNITS: dict[Trait, str] = {"share": "percentage points", "level": "log2 fold change", "coupling": "correlation"}
MEAN = "log expression"
"""The unit of a level that is a difference of mean scores: where there are no counts, and in results of 0.2.0."""

Slot = Literal["obs", "cells", "summary", "model", "tables"]


def stored_in(slot: Slot, *, name: str | None = None) -> Any:
    """Declare a field of a `Result`. It is None, and is not stored, where the step did not get that far.

    `cells` go to `.obsm[key]`, and `obs` are also copied to `.obs`. `summary` and `model` hold one value for a subset:
    what users read, and what is needed to label other cells.
    """
    return field(default=None, metadata={"slot": slot, "name": name})


@dataclass(frozen=True, kw_only=True)
class Result:
    """What a step found in one subset."""

    status: Status = OK
    warnings: tuple[Warning, ...] = ()

    @classmethod
    @cache
    def places(cls) -> dict[str, tuple[Slot, str]]:
        """Return the slot of each field, and its name there."""
        stored = (item for item in fields(cls) if item.metadata)
        return {item.name: (item.metadata["slot"], item.metadata["name"] or item.name) for item in stored}

    def in_slot(self, slot: Slot) -> dict[str, Any]:
        """Return what there is to store in a slot."""
        values = {name: getattr(self, field) for field, (where, name) in self.places().items() if where == slot}
        return {name: value for name, value in values.items() if value is not None}

    def describe(self, goi: str) -> str:
        """Put a result whose status is ok into words, for the log and the report."""
        return ""


def obs_name(key: str, name: str) -> str:
    """Return the `.obs` column of a per-cell value."""
    return f"{key}_{name}"


def obsm_name(name: str, index_name: object) -> str:
    """Return a column of `.obsm`. anndata cannot save one with a slash, or one that is named like the index."""
    return name.replace("/", "_") + ("_" if name == index_name else "")


def colors_name(key: str, name: str) -> str:
    """Return the `.uns` entry that scanpy takes a column's colours from."""
    return f"{key}_{name}_colors"
