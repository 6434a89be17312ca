"""Holding the arguments of public functions to their annotations. Ranges and choices are left to the steps."""

import os
import reprlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache, wraps
from types import NoneType, UnionType
from typing import Any, Literal, ParamSpec, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import NDArray

from .errors import InputError, arg

P = ParamSpec("P")
R = TypeVar("R")

_ALSO: dict[Any, Any] = {
    float: int,
    np.random.Generator: (np.random.SeedSequence, np.random.BitGenerator, np.random.RandomState),
}
_WORDS: dict[Any, str] = {
    NoneType: "None",
    bool: "True or False",
    int: "a whole number",
    float: "a number",
    str: "one name",
    os.PathLike: "a path",
    NDArray: "a one-dimensional array",
    Sequence: "a list",
    Mapping: "a dict",
}
_ITEMS: dict[Any, str] = {str: " of names", bool: " of booleans", float: " of numbers"}
# By name, since neither package is a dependency.
_CONTAINERS = {
    "MuData": ' Pass one modality, such as `mdata["rna"]`.',
    "SpatialData": ' Pass one table, such as `sdata.tables["table"]`.',
}


class _Mismatch(Exception):
    """A value is not of a type."""


def checked(func: Callable[P, R]) -> Callable[P, R]:
    """Make a function `conform` each argument that it is given."""
    hints, positional = get_type_hints(func), func.__code__.co_varnames[: func.__code__.co_argcount]

    @wraps(func)
    def call(*args: Any, **kwargs: Any) -> R:
        # Surplus and unknown arguments pass, so that Python itself refuses them.
        known: Any = [conform(name, value, hints[name]) for name, value in zip(positional, args, strict=False)]
        named: Any = {name: conform(name, value, hints.get(name, Any)) for name, value in kwargs.items()}
        return func(*known, *args[len(known) :], **named)

    return call


def conform(name: str, value: object, hint: Any) -> Any:
    """Return an argument as its annotation promises it, with NumPy's scalars as Python's and iterables as lists."""
    try:
        return _convert(value, hint)
    except _Mismatch:
        *others, last = (_describe(*option) for option in _options(hint))
        wanted = f"{', '.join(others)} or {last}" if others else last
        is_plain = isinstance(value, str | bytes | int | float | list | tuple | set | dict | np.generic | None)
        given = reprlib.repr(value) if is_plain else f"the {type(value).__name__} that was given"
        advice = "".join(_CONTAINERS.get(kind.__name__, "") for kind in type(value).__mro__)
        raise InputError(f"{arg(name)} must be {wanted}, not {given}.{advice}") from None


@cache
def _options(hint: Any) -> list[tuple[Any, tuple[Any, ...]]]:
    """Return the origin and parameters of each type in a union. Lists come late, since trying one uses up its value."""
    members = get_args(hint) if get_origin(hint) in (Union, UnionType) else [hint]
    options = [(get_origin(member) or member, get_args(member)) for member in members]
    options = [(NDArray if kind is np.ndarray else kind, inner) for kind, inner in options]
    return sorted(options, key=lambda option: (option[0] is NoneType, option[0] is Sequence))


def _convert(value: Any, hint: Any) -> Any:
    if hint is Any or hint is object or type(value) is hint:
        return value
    value = value.item() if isinstance(value, np.generic) else value
    for kind, inner in _options(hint):
        with suppress(_Mismatch):
            return _as_kind(value, kind, inner)
    raise _Mismatch


def _as_kind(value: Any, kind: Any, inner: tuple[Any, ...]) -> Any:
    if kind is bool:
        if isinstance(value, int) and value in (0, 1):
            return bool(value)
    elif kind is Literal:
        if isinstance(value, type(inner[0])):
            return value
    elif kind is NDArray:
        with suppress(ValueError):  # a ragged list
            if np.ndim(value) == 1 and np.asarray(value).dtype.kind in "biufOU":
                return value
    elif kind is Sequence:
        if isinstance(value, Iterable) and not isinstance(value, bytes | Mapping) and getattr(value, "ndim", 1) == 1:
            # The order of a set changes from one process to the next.
            items = sorted(value, key=str) if isinstance(value, set | frozenset) else value
            return [_convert(item, inner[0]) for item in ([value] if isinstance(value, str) else items)]
    elif kind is Mapping:
        if isinstance(value, Mapping):
            return {_convert(key, inner[0]): _convert(item, inner[1]) for key, item in value.items()}
    elif isinstance(value, (kind, _ALSO.get(kind, ()))) and not isinstance(value, bool):
        return value
    raise _Mismatch


def _describe(kind: Any, inner: tuple[Any, ...]) -> str:
    if kind is Literal:
        return ", ".join(map(repr, inner))
    if kind in _WORDS:
        return _WORDS[kind] + (_ITEMS.get(inner[-1], "") if kind in (Sequence, Mapping) else "")
    return f"{'an' if kind.__name__[0] in 'AEIOU' else 'a'} {kind.__name__}"
