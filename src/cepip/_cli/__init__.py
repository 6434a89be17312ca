"""The command line."""

import io
import logging
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from importlib import import_module

from .._runtime.errors import CepipWarning, InputError
from .messages import Flags, one_line
from .parser import build_parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. A user's mistake gives one line and the status 2."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as stderr does; a redirected stream may lack Greek
    options = build_parser().parse_args(argv)
    try:
        with _logging_to_stderr(quiet=options.quiet), Flags().in_use():
            # Slow to import, and `--help` does not need them.
            from .._runtime.parallel import no_progress

            with no_progress() if options.quiet else nullcontext():
                return import_module(f".{options.command}", __name__).main(options)
    except (InputError, OSError) as error:
        print(f"cepip: error: {one_line(error)}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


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
            warnings.showwarning = lambda message, *_, **__: logger.warning("warning: %s", one_line(message))
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
