"""The folder of results, and what is printed at the end."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import matplotlib
from anndata import AnnData

from .._report.folder import check_folder, last_save
from .._report.prose import verdict
from .._report.saving import save_with
from .._store.stored import Stored
from .files import write_file
from .messages import one_line

ANNOTATED = "05_annotated.h5ad"

matplotlib.use("agg")


@dataclass
class Findings:
    """Where a run has stored its results, and what it has to say beside them."""

    analyses: dict[str, str] = field(default_factory=dict)
    """Their keys, each with its level of `--groupby` if it is of one alone."""
    programs: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def note(self, level: str, text: str) -> None:
        """Say something of one level, or with an empty one of the whole run."""
        if (note := f"{level}: " * bool(level) + text) not in self.notes:
            self.notes.append(note)


@dataclass(frozen=True)
class Output:
    """A folder that has been checked, and the save that it held before the work."""

    folder: Path
    replaces: str
    figures: bool
    annotated: bool

    @classmethod
    def open(cls, folder: Path, *, figures: bool, annotated: bool) -> Self:
        """Refuse a folder that the results could not go into."""
        folder = check_folder(folder, [ANNOTATED] * annotated)
        return cls(folder, last_save(folder), figures, annotated)

    def save(self, adata: AnnData, found: Findings, source: str) -> None:
        """Write the report and its files, and print the result."""
        keys: Sequence[str] = list(found.analyses)
        path = save_with(
            adata,
            self.folder,
            keys=keys,
            source=source,
            figures=self.figures,
            notes=found.notes,
            extra_files={ANNOTATED: lambda path: write_file(adata, path)} if self.annotated else {},
            replaces=self.replaces,
        )
        for key, level in found.analyses.items():
            stored = Stored(adata, key)
            for subset in stored.subsets:
                name = subset if stored.is_split else level
                print(f"{name}: " * bool(name) + one_line(verdict(stored, subset)))
        for note in found.notes:
            print(one_line(note))
        print(f"Report: {path}")
