"""The library's messages, as the command line gives them."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from .._runtime.errors import Spelling
from .parser import FLAGS

_ON_BY_DEFAULT = {"adjust_depth", "check_values", "cmrf", "skcs"}


class Flags(Spelling):
    """Names flags in place of Python's arguments. A step whose arguments have other flags gives its `own`."""

    def __init__(self, own: Mapping[str, str] | None = None) -> None:
        self.flags = {**FLAGS, **(own or {})}

    def argument(self, name: str, value: object) -> str:
        if name in _ON_BY_DEFAULT and value is False:
            return f"--no-{name.replace('_', '-')}"
        if name not in self.flags:
            return super().argument(name, value)
        if value is None or value is False:
            return f"no {self.flags[name]}"
        return self.flags[name] if value is ... or value is True else f"{self.flags[name]} {value}"

    def normalising(self) -> str:
        return "Pass --normalize."

    def counts_are_in(self, slot: str) -> str:
        return f"Or pass --normalize, which reads the counts in {slot}."


def one_line(message: object) -> str:
    """Join the lines of a message."""
    return " ".join(line.strip() for line in str(message).splitlines())


@contextmanager
def about(level: str) -> Iterator[None]:
    """Begin the log's lines with a level's name, as the library does under `groupby`."""

    def add_name(record: logging.LogRecord) -> bool:
        record.msg, record.args = (f"{level}: " if level else "") + record.getMessage(), ()
        return True

    logger = logging.getLogger("cepip")
    logger.addFilter(add_name)
    try:
        yield
    finally:
        logger.removeFilter(add_name)
