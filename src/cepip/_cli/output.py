"""The folder of results, and what is printed at the end."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import matplotlib
from anndata import AnnData

from .._pipeline.messages import logger
from .._report.folder import REPORT, check_folder, last_save
from .._report.notes import Notes
from .._report.outline import Outline
from .._report.saving import save_with
from .._runtime.errors import InputError
from .annotated import write_file
from .messages import one_line

ANNOTATED = "05_annotated.h5ad"

matplotlib.use("agg")


@dataclass
class Findings:
    """Where a run has stored its results, and what it has to say beside them."""

    analyses: dict[str, str] = field(default_factory=dict)
    """Their keys, each with its level of `--groupby` if it is of one alone."""
    programs: list[str] = field(default_factory=list)
    notes: Notes = field(default_factory=Notes)
    mistakes: list[InputError] = field(default_factory=list)
    """What refused the steps that the user asked for. The rest is saved before the run ends on one."""

    @contextmanager
    def step(self, missing: str, *, level: str = "", is_asked: bool = True) -> Iterator[None]:
        """Go on without a step if it fails."""
        with self.notes.optional(missing, level=level, may_refuse=True):
            try:
                yield
            except InputError as error:
                if is_asked:
                    self.mistakes.append(error)
                raise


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
        folder = check_folder(folder, [ANNOTATED] if annotated else [])
        return cls(folder, last_save(folder), figures, annotated)

    def save(self, adata: AnnData, found: Findings, source: str) -> None:
        """Write the report and its files, and print the result."""
        logger.info("Writing the report.\n")
        outline = save_with(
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
        lines: list[str] = []
        with found.notes.optional("The findings could not be printed"):
            lines += _in_words(outline, are_programs=bool(found.programs))
        for line in [*lines, *found.notes]:
            print(one_line(line))
        print(f"Report: {self.folder / REPORT}")


def _in_words(outline: Outline, *, are_programs: bool) -> Iterator[str]:
    """Yield what the report opens with. For a named gene the verdict comes first, where scripts look for it."""
    for chapter in outline.chapters:
        if are_programs or chapter.parts[0].stored.is_projected:
            first, rest = chapter.cells, chapter.findings
            if chapter.grade:
                rest.append(
                    chapter.verdict if chapter.grade == "Not analysed" else f"{chapter.grade}. {chapter.verdict}"
                )
        else:
            first, rest = chapter.verdict, chapter.findings
        are_several = outline.groupby is not None or len(outline.chapters) > 1
        yield f"{outline.heading(chapter)}: {first}" if are_several else first
        yield from (f"- {text}" for text in rest)
