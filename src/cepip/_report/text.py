"""What a page is made of, and how its numbers and lists are written."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from .._pipeline.step import Section

SECTIONS: dict[Section, str] = {
    "programs": "Gene programs",
    "relation": "The relation over all cells",
    "states": "The states",
    "conditions": "Donors and conditions",
    "genes": "Genes that differ between the states",
    "replication": "Replication",
    "checks": "The checks",
    "screen": "Screen for partners",
    "scan": "Scan of many genes",
    "coexpression": "Co-expression from counts",
    "diagnostics": "Diagnostics",
}
"""In their order, with their headings."""
BACKGROUND: set[Section] = {"checks", "diagnostics"}
"""The sections that add nothing to the opening's findings."""

FDR = 0.05
"""What counts as clear, where a step has no threshold of its own."""
TOP = 10
"""The rows of a table of genes. The workbook has them all."""
MAX_NAMED = 60
"""The partners that a sentence lists."""


@dataclass(frozen=True)
class TextTable:
    """Values that are already text."""

    caption: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Aside:
    """Advice on reading that holds for any data, and so is given once on a page."""

    text: str


@dataclass(frozen=True)
class Caution:
    """A warning, or why a step stopped."""

    text: str


Block = str | TextTable | Aside | Caution


@dataclass(frozen=True)
class Passage:
    """What one step has to say of one subset."""

    section: Section
    findings: Sequence[str] = ()
    """For the opening, and the start of the section."""
    details: Sequence[Block] = ()
    trust: Sequence[str] = ()
    """For the opening alone."""
    methods: Sequence[str] = ()
    brief: str | None = None
    """For the index, if the findings are too long for it."""


def series(names: Iterable[object], limit: int | None = None) -> str:
    """Write "A, B and C", or "A, B and 5 more"."""
    words = [str(name) for name in names]
    if limit is not None and len(words) > limit + 1:
        words[limit:] = [f"{len(words) - limit:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def number(value: float, spec: str = ".2f") -> str:
    """Write a number with a true minus sign, and nothing for one that is missing."""
    sign = "+" if spec.startswith("+") else ""
    return "" if pd.isna(value) else format(value, f"{sign}z{spec.removeprefix('+')}").replace("-", "−")


def estimate(value: float, low: float, high: float, spec: str = "+.2f") -> str:
    """Write a value with its interval, if it has one."""
    return number(value, spec) + (f" ({number(low, spec)} to {number(high, spec)})" if pd.notna(low) else "")


def p_value(p: float) -> str:
    """Write a p-value or an FDR."""
    return "<0.0001" if p < 1e-4 else number(p, ".2g")


def stated(name: str, p: float) -> str:
    """Write "p = 0.02" or "FDR < 0.0001"."""
    return f"{name} = {p_value(p)}".replace("= <", "< ")


def as_text(value: Any) -> str:
    """Write any value of a stored table."""
    if pd.isna(value):
        return ""
    if isinstance(value, bool):
        return "Yes" if value else "No"
    if isinstance(value, float):
        return number(value, ",.0f" if value.is_integer() else ".3g")
    return str(value)


def sentence(text: str) -> str:
    """End a status, which may lack it, with a full stop."""
    return text if text.endswith((".", "?")) else f"{text}."


def first_of(shown: int, total: int) -> str:
    """End a table's caption, if the table is cut short."""
    return f" The first {shown} of {total:,}; the saved tables have them all." if total > shown else ""
