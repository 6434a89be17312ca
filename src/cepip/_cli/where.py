"""Choosing cells with `--where`."""

import operator
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.arrays import Bools
from .._read.frames import as_mask, column, did_you_mean, in_memory, levels_of, texts
from .._runtime.errors import InputError, listing

_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_OPERATOR = r"!=|==|<=|>=|[=<>]"
_SEPARATOR = r"\s+(?:and|AND)\s+|\s*(?:&+|[,;])\s*|\s+"
_BOOLEANS = {"true": "True", "yes": "True", "1": "True", "false": "False", "no": "False", "0": "False"}
_MISSING = {"na", "nan"}


@dataclass(frozen=True)
class Selection:
    """Some cells, and how they were chosen."""

    mask: Bools
    conditions: tuple[str, ...] = ()

    def narrowed(self, condition: str, mask: Bools) -> "Selection":
        """Keep those that also meet a condition."""
        return Selection(self.mask & mask, (*self.conditions, condition))

    def by_level(self, adata: AnnData, groupby: str) -> dict[str, "Selection"]:
        """Split them by a column of `.obs`."""
        codes, levels = levels_of(column(adata.obs, groupby, "groupby").where(self.mask))
        return {level: self.narrowed(f"{groupby}={level}", codes == code) for code, level in enumerate(texts(levels))}

    def as_column(self, adata: AnnData) -> str | None:
        """Return a `mask_obs`: a column that is named after the conditions, so that a result says what it is of."""
        if not self.conditions:
            return None
        name = column_name(self.conditions)
        if name not in adata.obs.columns:
            adata.obs[name] = self.mask
        elif not np.array_equal(as_mask(column(adata.obs, name, "where"), "where"), self.mask):
            raise InputError(f"--where: the column {name!r} of `.obs` marks other cells. Rename it.")
        return name


def column_name(conditions: Sequence[str]) -> str:
    """Name the column that marks the cells which meet some conditions."""
    return " & ".join(conditions).replace("/", "\N{DIVISION SLASH}")  # h5ad cannot hold a slash


def choose_cells(adata: AnnData, where: Sequence[Sequence[str]], mask_obs: str | None) -> Selection:
    """Return the cells that pass `--mask-obs` and every `--where`, each of which is given as the shell's words."""
    cells = Selection(np.ones(adata.n_obs, bool))
    if mask_obs is not None:
        if not _is_boolean(values := column(adata.obs, mask_obs, "mask_obs")):
            raise InputError(f"--mask-obs: {mask_obs!r} is not boolean. Choose by value with --where {mask_obs}=VALUE.")
        cells = cells.narrowed(mask_obs, as_mask(values, "mask_obs"))
    conditions: dict[tuple[str, str], list[str]] = {}
    for words in where:
        for name, sign, value in _parse(" ".join(words).strip(), in_memory(adata.obs)):
            conditions.setdefault((name, sign), []).append(value)
    for (name, sign), given in conditions.items():
        values = column(adata.obs, name, "where")
        if sign in _ORDERS:
            mask = np.all([_passes(values, sign, bound) for bound in given], axis=0)
        else:
            # Nobody means that a cell is of two types at once, so a repeated `=` adds values.
            mask = np.any([_is_among(values, wanted) for wanted in given], axis=0)
            mask = mask if sign == "=" else ~mask & values.notna().to_numpy()
        cells = cells.narrowed(f"{name}{sign}{','.join(given)}", mask)
    if cells.conditions and not cells.mask.any():
        raise InputError(f"No cell has {' and '.join(cells.conditions)}.")
    return cells


def _parse(text: str, obs: pd.DataFrame) -> Iterator[tuple[str, str, str]]:
    """Yield each column, operator and value. A value runs on, through spaces and commas, up to the next condition."""
    known = "".join(f"{re.escape(name)}|" for name in sorted(map(str, obs.columns), key=len, reverse=True))
    while (flag := re.match(rf"({known}(?!))(?:$|(?!\s*(?:{_OPERATOR}))(?:{_SEPARATOR}))", text)) and _is_boolean(
        column(obs, flag[1], "where")
    ):
        yield flag[1], "=", "True"
        if not (text := text[flag.end() :]):
            return
    if (first := re.match(rf"({known}[^=<>!]+?)\s*({_OPERATOR})\s*", text)) is None:
        raise InputError(
            f"--where {text} is no condition. Write COLUMN=VALUE, and put one with < or > in quotes, since the shell "
            "takes those for itself."
        )
    heads = [first, *re.compile(rf"(?:{_SEPARATOR})({known}[\w.]+)\s*({_OPERATOR})\s*").finditer(text, first.end())]
    for head, end in zip(heads, [*(head.start() for head in heads[1:]), len(text)], strict=True):
        if not (value := text[head.end() : end]):
            raise InputError(f"--where {head[1]}{head[2]} lacks a value. For a missing one, write NA.")
        yield head[1], head[2].replace("==", "="), value


def _is_boolean(values: pd.Series) -> bool:
    return pd.api.types.infer_dtype(levels_of(values)[1]) == "boolean"


def _passes(values: pd.Series, sign: str, bound: str) -> Bools:
    codes, levels = levels_of(values)
    numbers, number = _as_numbers(levels), _as_numbers(pd.Index([bound]))[0]
    if np.isnan(numbers).any():
        raise InputError(
            f"--where: {sign} needs numbers, and {values.name!r} has {listing(levels)}. Name them after =."
        )
    if np.isnan(number):
        raise InputError(f"--where {values.name}{sign}{bound}: {bound!r} is not a number.")
    return np.append(_ORDERS[sign](numbers, float(number)), False)[codes]


def _as_numbers(levels: pd.Index) -> np.ndarray:
    """Return NaN for other text. Single precision stays, or 0.1 would not equal what is stored as 0.1."""
    if levels.dtype.kind == "f":
        return levels.to_numpy()
    return pd.to_numeric(pd.Series(texts(levels), dtype=object), errors="coerce").to_numpy(np.float64)


def _is_among(values: pd.Series, wanted: str) -> Bools:
    """Match a list with commas. A level may have commas too, so the longest run of its parts that is one counts."""
    codes, levels = levels_of(values)
    chosen, parts = np.zeros(len(levels) + 1, bool), wanted.split(",")
    while parts:
        runs = ((count, _find(",".join(parts[:count]), levels)) for count in range(len(parts), 0, -1))
        count, code = next(((count, code) for count, code in runs if code is not None), (0, None))
        if code is None:
            raise InputError(_no_such_value(str(values.name), wanted, parts[0].strip(), levels))
        chosen[code], parts = True, parts[count:]
    return chosen[codes]


def _find(text: str, levels: pd.Index) -> int | None:
    """Return the code of the level that some text names, which is −1 for a missing value."""
    names, bare = texts(levels), text.strip().strip("'\"")
    for spelling in (text, text.strip(), bare):
        if spelling in names:
            return names.index(spelling)
    if set(names) <= {"True", "False"} and _BOOLEANS.get(bare.casefold()) in names:
        return names.index(_BOOLEANS[bare.casefold()])
    if (equal := np.flatnonzero(_as_numbers(levels) == float(_as_numbers(pd.Index([bare]))[0]))).size == 1:
        return int(equal[0])
    return -1 if bare.casefold() in _MISSING else None


def _no_such_value(name: str, wanted: str, part: str, levels: pd.Index) -> str:
    hint = did_you_mean(part, levels) or did_you_mean(wanted, levels)
    if len(words := part.split()) > 1 and all(word in texts(levels) for word in words):
        hint = f" Put commas between values: {name}={','.join(words)}."
    return f"--where: no cell has {part!r} as its {name!r}.{hint} The values are: {listing(texts(levels), 20)}."
