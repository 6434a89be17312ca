"""The package's errors, warnings and statuses, and how their messages name arguments."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice
from numbers import Integral, Real
from typing import Any, ClassVar, Literal, NamedTuple, get_args

Code = Literal["ok", "stopped", "no_partners", "no_ip", "too_few_donors"]


class Status(NamedTuple):
    """How a step ended. Programs go by the code; the message is for people."""

    code: Code
    message: str


OK = Status("ok", "ok")


class InputError(ValueError):
    """The data or an argument cannot be used. The message names the cause and the fix."""


class MissingError(InputError, KeyError):
    """A gene, column, layer or stored result is not there."""

    __str__ = InputError.__str__  # KeyError would quote the message


class AnalysisError(InputError):
    """These cells cannot be analysed. Under `groupby`, that becomes the level's status."""

    code: ClassVar[Code] = "stopped"

    @property
    def status(self) -> Status:
        """The error as a status."""
        return Status(self.code, str(self))


class CepipWarning(UserWarning):
    """Something about the data weakens a result."""


class NoInflectionWarning(CepipWarning):
    """There is no inflection point, or none that the residuals support."""


class ConvergenceWarning(CepipWarning):
    """An iteration stopped at its limit."""


class Spelling:
    """How messages refer to what the user can change. This is Python's way; the command line has its own."""

    def argument(self, name: str, value: object) -> str:
        """Name an argument, with its value unless that is `...`."""
        return f"`{name}`" if value is ... else f"`{name}={value!r}`"

    def normalising(self) -> str:
        """Say how to turn counts into log values."""
        return "Run `sc.pp.normalize_total(adata, target_sum=1e4)` and `sc.pp.log1p(adata)` first."

    def counts_are_in(self, slot: str) -> str:
        """Point to counts that could be normalised in place of values of the wrong kind."""
        return f"The counts are in {slot}."

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Spell this thread's messages in this way for a while."""
        token = spelling.set(self)
        try:
            yield
        finally:
            spelling.reset(token)


spelling = ContextVar("spelling", default=Spelling())  # noqa: B039  # it has no state


def arg(name: str, value: object = ...) -> str:
    """Name an argument in a message."""
    return spelling.get().argument(name, value)


def counted(number: float, noun: str) -> str:
    """Write "1 gene" or "1,200 genes"."""
    return f"{number:,.0f} {noun}{'s' if number != 1 else ''}"


def listing(names: Iterable[object], limit: int = 8) -> str:
    """Quote the first few names for a message."""
    remaining = iter(names)
    text = ", ".join(repr(str(name)) for name in islice(remaining, limit))
    more = sum(1 for _ in remaining)
    return f"{text} and {more} more" if more else text


def check_choice(name: str, value: object, choices: Collection[str] | Any) -> None:
    """Refuse a value that is not among some choices, or not of a `Literal` type."""
    allowed = get_args(choices) or choices
    if not isinstance(value, str) or value not in allowed:
        raise InputError(f"{arg(name, value)} is not an option. Choose from {listing(allowed, 20)}.")


def check_number(
    name: str, value: object, low: float = -float("inf"), high: float = float("inf"), *, whole: bool = False
) -> None:
    """Refuse a value that is not a number from `low` to `high`."""
    is_number = isinstance(value, Integral if whole else Real) and not isinstance(value, bool)
    if not (is_number and low <= value <= high):  # type: ignore[operator]
        bounds = f"of at least {low:g}" if high == float("inf") else f"from {low:g} to {high:g}"
        raise InputError(f"{arg(name, value)} must be a {'whole ' if whole else ''}number {bounds}.")
