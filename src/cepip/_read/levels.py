"""What the words of a column mean: a missing value, a donor who is none, or a control."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from .._core.arrays import Bools
from .frames import is_numeric, levels_of, texts

MISSING_WORDS = {"", "?", "na", "n/a", "#n/a", "<na>", "nan", "null", "missing", "unknown"}
MISSING_WORDS |= {"not available", "not applicable", "not reported"}
_NO_DONOR = re.compile(r"(doublet|multiplet|negative)s?|unassigned|undetermined|ambiguous|pooled|mixed|none|dbl|amb")
_CONTROL = re.compile(
    r"((healthy|normal|negative)[ _-]?)?(controls?|ctrl|ctl|con)|healthy|normal|hc|unaffected|baseline"
    r"|untreated|unstim(ulated)?|vehicle|dmso|placebo|mock|sham|wt|wild[ _-]?type|no|none|false|pre|before"
)
_NEGATION = re.compile(r"(no|non|not)[ _-]")


def without_placeholders(values: pd.Series) -> pd.Series:
    """Make blanks, and the usual words for a missing value, missing."""
    if is_numeric(values):
        return values
    codes, levels = levels_of(values)
    return as_missing(values, np.array([*(word in MISSING_WORDS for word in _words(levels)), False])[codes])


def as_missing(values: pd.Series, marked: Bools) -> pd.Series:
    """Make some values missing, and keep booleans and integers what they are."""
    if not marked.any():
        return values
    if isinstance(values.dtype, pd.CategoricalDtype):
        return values.mask(marked).cat.remove_unused_categories()
    return (values.convert_dtypes() if values.dtype.kind in "biu" else values).mask(marked)


def are_no_donors(labels: pd.Index) -> Bools:
    """Mark the placeholders, and what a demultiplexer calls the cells that it cannot assign."""
    return np.array([word in MISSING_WORDS or _NO_DONOR.fullmatch(word) is not None for word in _words(labels)], bool)


def control_among(levels: Sequence[str]) -> int | None:
    """Find the one level that reads like a control. The first in the alphabet is as often the disease."""
    controls = [place for place, word in enumerate(_words(levels)) if _CONTROL.fullmatch(word)]
    return controls[0] if len(controls) == 1 else None


def is_negation(level: str) -> bool:
    """Whether a level reads like "No dementia" or "non-responder"."""
    return _NEGATION.match(level.casefold()) is not None


def _words(labels: Sequence[object] | pd.Index) -> list[str]:
    return [text.strip().casefold() for text in texts(labels)]
