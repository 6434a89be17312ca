"""The command line."""

import logging
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from .._core.errors import CepipWarning, InputError
from .parser import FLAGS, build_parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. A user's mistake gives one line and the status 2."""
    options = build_parser().parse_args(argv)
    try:
        with _logging_to_stderr(quiet=options.quiet):
            from . import commands  # slow to import, and `--help` does not need it

            return getattr(commands, options.command)(options)
    except (InputError, OSError) as error:
        print(f"cepip: error: {_for_the_shell(str(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


def _for_the_shell(message: str) -> str:
    """Put a message on one line, with flags in place of Python's arguments."""

    def as_flag(match: re.Match[str]) -> str:
        name, value = match[1], (match[2] or "").strip("'\"")
        if value == "False":
            return (
                f"--no-{name.replace('_', '-')}"
                if name in {"check_values", "cmrf", "skcs"}
                else f"no {FLAGS.get(name, name)}"
            )
        return f"{FLAGS[name]} {value}".removesuffix(" True").strip() if name in FLAGS else match[0]

    def as_flags(call: re.Match[str]) -> str:
        if call[1].startswith("["):
            return "--partners " + " ".join(re.findall(r"'([^']*)'", call[1]))
        return re.sub(r"(\w+)=([^,]+),?", as_flag, call[1])

    message = re.sub(r"call `cepip\.tl\.cepip", "add `cepip.tl.cepip", message)
    message = re.sub(r"`cepip\.tl\.cepip\(adata, '[^']*', (.*?)\)`", as_flags, message)
    message = re.sub(r"Run `sc\.pp\.normalize_total.*? first", "Pass --normalize", message)
    message = re.sub(r"`(\w+)(?:=([^`,]*))?`", as_flag, message)
    return re.sub(r"\s*\n\s*", "; ", message.replace(":\n", ": "))


@contextmanager
def _logging_to_stderr(*, quiet: bool) -> Iterator[None]:
    logger, handler = logging.getLogger("cepip"), logging.StreamHandler()
    level = logger.level
    handler.setLevel(logging.WARNING if quiet else logging.INFO)
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # other libraries' are for programmers
            warnings.simplefilter("default", CepipWarning)
            warnings.showwarning = lambda message, *_, **__: logger.warning("warning: %s", _for_the_shell(str(message)))
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
