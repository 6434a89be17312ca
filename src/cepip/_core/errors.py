"""The package's errors and warnings."""

from collections.abc import Collection, Iterable
from itertools import islice
from numbers import Integral, Real


class InputError(ValueError):
    """The data or an argument cannot be used. The message names the cause and the fix."""


class MissingError(InputError, KeyError):
    """A gene, column, layer or stored result is not there."""

    __str__ = InputError.__str__  # KeyError would quote the message


class AnalysisError(InputError):
    """These cells cannot be analysed. Under `groupby`, the message becomes the level's status."""


class CepipWarning(UserWarning):
    """Something about the data weakens a result."""


class NoInflectionWarning(CepipWarning):
    """There is no inflection point, or none that the residuals support."""


class ConvergenceWarning(CepipWarning):
    """An iteration stopped at its limit."""


def listing(names: Iterable[object], limit: int = 8) -> str:
    """Quote the first few names for a message."""
    remaining = iter(names)
    text = ", ".join(repr(str(name)) for name in islice(remaining, limit))
    more = sum(1 for _ in remaining)
    return f"{text} and {more} more" if more else text


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Refuse a value that is not among the choices."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"`{name}={value!r}` is not an option. Choose from {listing(choices, 20)}.")


def check_number(
    name: str, value: object, low: float = -float("inf"), high: float = float("inf"), *, whole: bool = False
) -> None:
    """Refuse a value that is not a number from `low` to `high`."""
    is_number = isinstance(value, Integral if whole else Real) and not isinstance(value, bool)
    if not (is_number and low <= value <= high):  # type: ignore[operator]
        bounds = f"of at least {low:g}" if high == float("inf") else f"from {low:g} to {high:g}"
        raise InputError(f"`{name}={value!r}` must be a {'whole ' * whole}number {bounds}.")
