"""The report: one HTML page that needs no other file."""

import html
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from operator import attrgetter

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from .._pipeline.step import Section
from .figures import Picture
from .methods import cited_in
from .outline import ANALYSED, FOUND, TRUST, Chapter, Outline
from .terms import Glossary
from .text import SECTIONS, Aside, Block, Caution, TextTable

_NARROW = 48
"""The characters in a row of a table that still fits a phone."""


@dataclass(frozen=True)
class _Section:
    id: str
    heading: str
    blocks: list[Block | Picture]


@dataclass(frozen=True)
class _Chapter:
    id: str
    prefix: str
    """Of its sections' ids."""
    heading: str
    about: Chapter
    sections: list[_Section]
    diagnostics: list[Block | Picture]


def render(
    outline: Outline, pictures: Sequence[Picture], *, notes: Iterable[str], left_over: list[str], version: str
) -> str:
    """Return the page. `notes` are about the save, and `left_over` are the files of earlier ones that stay."""
    methods = outline.methods(version)
    return _TEMPLATES.get_template("report.html.jinja").render(
        outline=outline,
        chapters=list(_lay_out(outline, pictures)),
        headings={"analysed": ANALYSED, "found": FOUND, "trust": TRUST, **SECTIONS},
        glossary=Glossary(),
        methods=methods,
        references=cited_in(methods),
        notes=list(map(Caution, notes)),
        left_over=left_over,
        version=version,
    )


def bare_page(notes: Iterable[str]) -> str:
    """Return a page that only says why there is no report, so that the other files can still be saved."""
    said = "".join(f"<p>{html.escape(text)}</p>" for text in [*notes, "The tables and figures are in this folder."])
    return f'<!DOCTYPE html><html lang="en"><meta charset="utf-8"><title>cepip</title>{said}</html>'


def _lay_out(outline: Outline, pictures: Sequence[Picture]) -> Iterator[_Chapter]:
    advised = set[Aside]()
    for number, chapter in enumerate(outline.chapters, 1):
        prefix = f"cells-{number}-" if len(outline.chapters) > 1 else ""
        found = {name: _tidied(_blocks(chapter, name, pictures), advised) for name in SECTIONS}
        diagnostics = found.pop("diagnostics")
        sections = [_Section(prefix + name, SECTIONS[name], own) for name, own in found.items() if own]
        yield _Chapter(f"cells-{number}", prefix, outline.heading(chapter), chapter, sections, diagnostics)


def _blocks(chapter: Chapter, section: Section, pictures: Sequence[Picture]) -> Iterator[Block | Picture]:
    """Yield each step's words, and then its figures."""
    own = [picture for picture in pictures if picture.plot.section == section]
    for (part, step), passage in chapter.by_step.items():
        if passage.section == section:
            yield from (*passage.findings, *passage.details)
        yield from (picture for picture in own if (picture.plot.part, picture.plot.step) == (part, step))


def _tidied(blocks: Iterable[Block | Picture], advised: set[Aside]) -> list[Block | Picture]:
    """Drop what has been said, and join the tables without a caption, to which several steps add rows."""
    kept: list[Block | Picture] = []
    for block in blocks:
        if isinstance(block, Aside):
            if block not in advised:
                kept.append(block)
            advised.add(block)
        elif isinstance(block, TextTable) and not block.caption:
            first = next((one for one in kept if isinstance(one, TextTable) and one.headings == block.headings), None)
            if first is None:
                kept.append(block)
            else:
                kept[kept.index(first)] = replace(first, rows=[*first.rows, *block.rows])
        elif block not in kept:
            kept.append(block)
    return kept


def _words(block: Block | Picture) -> str:
    """Return all the text of a block, in which terms are sought."""
    if isinstance(block, TextTable):
        return " ".join([block.caption, *block.headings, *(text for row in block.rows for text in row)])
    if isinstance(block, Picture):
        return block.plot.caption
    return block if isinstance(block, str) else block.text


def _is_wide(table: TextTable) -> bool:
    columns = zip([max(heading.split(), key=len, default="") for heading in table.headings], *table.rows, strict=True)
    return sum(max(map(len, column)) for column in columns) > _NARROW


def _prose(text: str) -> Markup:
    """Escape all but quotes, so that a sentence can be found in the file as it is. Not for attributes."""
    return Markup(html.escape(text, quote=False))


_TEMPLATES = Environment(
    loader=PackageLoader("cepip._report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {"prose": _prose, "words": _words, "kind": lambda block: type(block).__name__}
_TEMPLATES.filters["runs"] = lambda items, name: groupby(items, attrgetter(name))
_TEMPLATES.tests["wide"] = _is_wide
