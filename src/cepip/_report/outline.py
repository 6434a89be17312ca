"""What a report says, and in which order: a chapter for each set of cells, which opens with its findings."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from .._core.trust.verdict import Grade, grade
from .._pipeline.step import Section
from .._runtime.errors import counted
from .census import Census
from .part import Part
from .prose import passages
from .text import MAX_NAMED, SECTIONS, Caution, Passage, series

ANALYSED, FOUND, TRUST = "What was analysed", "What was found", "How far to trust it"


@dataclass
class Chapter:
    """The results of one set of cells: one analysis at most, which comes first, and any others."""

    name: str
    """The cells' type or level, if they have one."""
    cells: str
    parts: list[Part] = field(default_factory=list)

    @property
    def analysis(self) -> Part | None:
        """The analysis."""
        return self.parts[0] if self.parts[0].stored.kind == "fit" else None

    @cached_property
    def by_step(self) -> dict[tuple[Part, str], Passage]:
        """All that there is to say."""
        return {(part, step): passage for part in self.parts for step, passage in passages(part).items()}

    @property
    def passages(self) -> list[Passage]:
        """The same, in the order of the sections."""
        return sorted(self.by_step.values(), key=lambda passage: list(SECTIONS).index(passage.section))

    @property
    def outdated(self) -> list[str]:
        """Why any results are not of the cells at hand."""
        said = "What this page says of it is of the earlier cells, and has no figures."
        return [f"{part.outdated} {said}" for part in self.parts if part.outdated]

    @property
    def findings(self) -> list[str]:
        """The findings."""
        return [text for passage in self.passages for text in passage.findings]

    @property
    def brief(self) -> str:
        """The findings, for the index."""
        said = (" ".join(passage.findings) if passage.brief is None else passage.brief for passage in self.passages)
        return " ".join(filter(None, said))

    @property
    def grade(self) -> Grade | None:
        """The analysis's verdict in a few words."""
        return grade(self.analysis.summary) if self.analysis else None

    @property
    def verdict(self) -> str:
        """How far to trust it, for the index."""
        if not self.analysis:
            return " ".join(self.trust)
        has_warnings = any(Caution in map(type, passage.details) for passage in self.passages)
        return self.analysis.summary["verdict"] + (" Its chapter has warnings." if has_warnings else "")

    @property
    def size(self) -> str:
        """The cells and donors, for the index."""
        found = self.parts[0].summary
        return ", ".join(counted(found[f"n_{noun}s"], noun) for noun in ("cell", "donor") if found.get(f"n_{noun}s"))

    @property
    def trust(self) -> list[str]:
        """The verdict, and what else bears on the findings."""
        ordered = sorted(self.passages, key=lambda passage: passage.section != "relation")
        said = list(dict.fromkeys(text for passage in ordered for text in passage.trust))
        if self.grade not in {None, "Not analysed"} and all(passage.section != "replication" for passage in ordered):
            said.append("Nothing here was tested in a second cohort.")
        if self.grade in {"Passed the checks", "Passed, with cautions"}:
            said.append("No check can rule out RNA from other cells, doublets or mislabelled cells: read the genes.")
        if warned := [f"“{SECTIONS[one.section]}”" for one in self.passages if Caution in map(type, one.details)]:
            said.append(f"There are warnings under {series(dict.fromkeys(warned))}.")
        return said


@dataclass(frozen=True)
class Outline:
    """A report without its figures."""

    chapters: list[Chapter]
    groupby: str | None
    """The column whose levels the chapters are."""
    source: str | None

    @classmethod
    def of(cls, parts: Sequence[Part], source: str | None) -> "Outline":
        """Sort results, of which the analyses come first, by their cells."""
        census = Census(parts[0].stored.adata)
        groupby = next((part.params["groupby"] for part in parts if part.stored.is_split), None)
        chapters: list[Chapter] = []
        for part in parts:
            name = _name(part, census, groupby)
            is_unknown = not part.stored.is_split and census.cells(part) is None
            same = [chapter for chapter in chapters if chapter.name == name or (is_unknown and len(chapters) == 1)]
            same = [chapter for chapter in same if census.are_alike(chapter.parts[0], part)]
            if part.stored.kind == "fit" or not same:
                chapters.append(Chapter(name, census.describe(part), [part]))
            else:
                same[0].parts.append(part)
        return cls(chapters, groupby, source)

    @property
    def title(self) -> str:
        """What the page is about."""
        gois = {chapter.analysis.goi for chapter in self.chapters if chapter.analysis}
        subject = f"Co-expression with {gois.pop()}" if len(gois) == 1 else "Co-expression"
        if len(self.chapters) > 1:
            return subject + (f", by {self.groupby}" if self.groupby else "")
        return subject + (f" in {self.chapters[0].name}" if self.chapters[0].name else "")

    def heading(self, chapter: Chapter) -> str:
        """Tell a chapter from the others."""
        name = chapter.name or ("Selected cells" if chapter.parts[0].params.get("mask_obs") else "All cells")
        is_shared = sum(other.name == chapter.name for other in self.chapters) > 1
        return f"{name} ({chapter.parts[0].stored.key})" if is_shared else name

    @property
    def analysed(self) -> str:
        """The data and the cells."""
        if len(self.chapters) == 1:
            cells = self.chapters[0].cells
        else:
            total = counted(self.chapters[0].parts[0].stored.entry["n_obs"], "cell")
            by = f", by {self.groupby}" if self.groupby else ""
            cells = f"{len(self.chapters)} sets of cells{by}, each on its own. The data have {total}."
        return f"{self.source}: {cells}" if self.source else cells

    def methods(self, version: str) -> str:
        """Return a paragraph for a paper. What holds for several chapters is said once."""
        ordered = sorted(
            (passage for chapter in self.chapters for passage in chapter.passages),
            key=lambda passage: _METHODS_ORDER.index(passage.section),
        )
        said = dict.fromkeys(text for passage in ordered for text in passage.methods if text)
        start = f"Co-expression was analysed with cepip {version}"
        start += f", separately for each level of {self.groupby}." if self.groupby else "."
        return " ".join([start, *said, *dict.fromkeys(self._subjects())])

    def _subjects(self) -> Iterator[str]:
        for chapter in self.chapters:
            if (part := chapter.analysis) and len(partners := part.table("partners", "partner")):
                size, n_donors = counted(part.summary["n_cells"], "cell"), part.summary.get("n_donors")
                size += f" from {counted(n_donors, 'donor')}" if n_donors else ""
                if part.params["expressed_only"]:
                    size += " in which the gene of interest was detected"
                yield (
                    f"In {f'{chapter.name} ({size})' if chapter.name else size}, the gene of interest was {part.goi}, "
                    f"with the partner{'s' if len(partners) > 1 else ''} {series(partners['partner'], MAX_NAMED)}."
                )


# The Module is defined before the steps that use it.
_METHODS_ORDER: list[Section] = list(
    dict.fromkeys(["programs", "screen", "relation", "states", "diagnostics", *SECTIONS])
)


def _name(part: Part, census: Census, groupby: str | None) -> str:
    """Name a result's cells by their level of `groupby`, or else by their labels."""
    column, level = part.params.get("groupby"), part.subset
    if not part.stored.is_split:
        cells = census.cells(part)
        if groupby is None or cells is None or (shared := census.level(groupby, cells)) is None:
            return census.cell_type(part) or ""
        column, level = groupby, shared
    is_telling = column == groupby and any(map(str.isalpha, level)) and level not in {"True", "False"}
    return level if is_telling else f"{column} {level}"


def opening(outline: Outline) -> dict[str, list[str]]:
    """Return the sentences of the opening as plain text, by heading."""
    said, are_several = {ANALYSED: [outline.analysed]}, len(outline.chapters) > 1
    for chapter in outline.chapters:
        own = {
            ANALYSED: [chapter.cells if are_several else outline.analysed, *chapter.outdated],
            FOUND: chapter.findings,
            TRUST: [f"{chapter.grade}.", *chapter.trust] if chapter.grade else chapter.trust,
        }
        prefix = f"{outline.heading(chapter)}: " if are_several else ""
        said |= {prefix + heading: texts for heading, texts in own.items() if texts}
    return said
