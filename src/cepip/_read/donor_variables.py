"""Values that belong to donors, from `.obs` or from a table."""

import os
import re
from collections.abc import Mapping
from typing import TypeAlias
from unicodedata import normalize

import numpy as np
import pandas as pd

from .._core.arrays import Floats, Ints
from .._runtime.errors import InputError, arg, listing
from .frames import as_floats, identities, is_numeric, levels_of, texts
from .levels import control_among

DonorTable: TypeAlias = pd.DataFrame | str | os.PathLike[str] | None
Level: TypeAlias = str | bool | float
Baseline: TypeAlias = Level | Mapping[str, Level] | None

_MAX_LEVELS_LIKE_NUMBERS = 6
_GENOTYPE = re.compile(r"(?:([a-z])/?\1)+", re.IGNORECASE)
"""Such as Aa, in which the letter case means something."""


def match_donors(ids: pd.Index, donors: pd.Index, what: str) -> Ints:
    """Return each donor's position among some ids, or −1. `7`, `7.0` and `007` match unless that is ambiguous."""
    exact = [pd.Index([normalize("NFC", name).strip() for name in texts(names)]) for names in (ids, donors)]
    loose = [names.map(lambda name: re.sub(r"^0*(\d+?)(\.0+)?$", r"\1", name)) for names in exact]
    known, wanted = exact if loose[1].has_duplicates else loose
    repeated = known.duplicated(keep=False) & known.isin(wanted)
    if repeated.any():
        raise InputError(f"{what} has more than one row for the donors {listing(ids[repeated].unique())}.")
    first = np.flatnonzero(~known.duplicated())
    positions = np.append(first, -1)[known[first].get_indexer(wanted)]
    if np.all(positions < 0):
        raise InputError(f"No donor of {what} ({listing(ids, 3)}) is among those of the cells ({listing(donors, 3)}).")
    return positions


def check_not_mistyped(values: pd.Series, name: str) -> None:
    """Refuse text that would silently become categories: numbers with a stray word, or one level spelled two ways."""
    if is_numeric(values) or getattr(values.dtype, "ordered", False):
        return
    text = pd.Series(values.dropna().unique()).astype(str)
    is_number = pd.to_numeric(text, errors="coerce").notna()
    looks_numeric = text.str.fullmatch(r"[<>≤≥~(]?\s*[+−-]?[\d.,'\s]*\d\s*[+%)]?")
    are_levels = len(text) <= min(_MAX_LEVELS_LIKE_NUMBERS, values.count() / 2)  # such as 1% and 5%, or 0, 1 and 2+
    if looks_numeric.sum() > max(2, len(text) / 2) and not is_number.all() and not are_levels:
        raise InputError(
            f"{name!r} looks numeric, but holds {listing(text[~is_number], 3)}. "
            "Write plain numbers with a decimal point, and leave missing values empty."
        )
    if is_number.all() and len(text) > max(_MAX_LEVELS_LIKE_NUMBERS, values.count() / 2):
        raise InputError(f"{name!r} holds numbers as text. Convert it with `pandas.to_numeric`.")
    words = text.str.strip()
    if (alike := words.where(words.str.fullmatch(_GENOTYPE), words.str.casefold()).duplicated(keep=False)).any():
        raise InputError(f"{name!r} has levels that differ only in case or spaces: {listing(text[alike])}. Use one.")


def reference_param(reference: Baseline) -> Level | list[str] | None:
    """Return `reference` as it can be stored: a column's name may have a slash, which a key of `.uns` may not."""
    return [f"{name}={level}" for name, level in reference.items()] if isinstance(reference, Mapping) else reference


def references_of(variables: Mapping[str, pd.Series], reference: Baseline) -> dict[str, str]:
    """Return the reference level of the variables that get one. A single level goes to each variable that has it."""
    if reference is None:
        return {}
    levels = {name: identities(levels_of(values)[1]) for name, values in variables.items()}
    if not isinstance(reference, Mapping):
        (level,) = identities([reference])
        if found := {name: level for name in variables if level in levels[name]}:
            return found
        known = "; ".join(f"{name!r} has {listing(own)}" for name, own in levels.items())
        raise InputError(f"{arg('reference', reference)} is no variable's level. Choose one: {known}.")
    wanted = dict(zip(reference, identities(reference.values()), strict=True))
    for name, level in wanted.items():
        if name not in variables:
            raise InputError(f"{arg('reference')} names {name!r}, which is not tested. Use {listing(variables)}.")
        if level not in levels[name]:
            raise InputError(
                f"{arg('reference')}: {name!r} has no level {level!r}. Use one of {listing(levels[name])}."
            )
    return wanted


def code_outcome(values: pd.Series, name: str, reference: str | None = None) -> tuple[Floats, str]:
    """Return an outcome as numbers, and how any levels were coded. The reference, a control or the first is 0."""
    if is_numeric(values) and reference is None:
        return as_floats(values), ""
    codes, levels = levels_of(values)
    if is_ordered := getattr(values.dtype, "ordered", False):
        codes, levels = values.cat.codes.to_numpy(), values.cat.categories
    elif len(levels) > 2:
        raise InputError(
            f"The outcome {name!r} has {len(levels)} unordered levels ({listing(levels)}). "
            "Make it an ordered categorical, or keep two levels."
        )
    numbers, names = np.where(codes < 0, np.nan, codes), identities(levels)
    if reference in names[1:-1]:
        raise InputError(
            f"{arg('reference')}: {reference!r} is in the middle of the ordered levels of {name!r}. "
            f"Use {names[0]!r} or {names[-1]!r}."
        )
    if reference is None and not is_ordered and (control := control_among(names)) is not None:
        reference = names[control]
    if reference in names[1:]:
        numbers, levels = len(levels) - 1 - numbers, levels[::-1]
    return numbers, ", ".join(f"{level} = {code}" for code, level in enumerate(levels))
