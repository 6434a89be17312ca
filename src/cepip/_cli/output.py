"""The folder of results, and what is printed at the end."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import matplotlib
from anndata import AnnData

from .._pipeline.messages import logger
from .._report.folder import check_folder, last_save
from .._report.outline import Outline
from .._report.part import Part
from .._report.saving import save_with
from .._store.stored import open_result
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
        logger.info("Writing the report.\n")
        path = save_with(
            adata,
            self.folder,
            keys=list(found.analyses),
            other_keys=found.programs,
            source=source,
            figures=self.figures,
            notes=found.notes,
            extra_files={ANNOTATED: lambda path: write_file(adata, path)} if self.annotated else {},
            replaces=self.replaces,
        )
        for line in [*_in_words(adata, found), *found.notes]:
            print(one_line(line))
        print(f"Report: {path}")


def _in_words(adata: AnnData, found: Findings) -> Iterator[str]:
    """Yield what the report opens with. For a named gene the verdict comes first, where scripts look for it."""
    results = [open_result(adata, key) for key in (*found.analyses, *found.programs)]
    outline = Outline.of([Part(stored, subset, "") for stored in results for subset in stored.subsets], None)
    for chapter in outline.chapters:
        if found.programs or chapter.parts[0].stored.is_projected:
            verdict = f"{chapter.grade}. " * (chapter.grade != "Not analysed") + chapter.verdict
            first, rest = chapter.cells, [*chapter.findings, *[verdict] * bool(chapter.grade)]
        else:
            first, rest = chapter.verdict, chapter.findings
        yield f"{outline.heading(chapter)}: " * (outline.groupby is not None or len(outline.chapters) > 1) + first
        yield from (f"- {text}" for text in rest)
