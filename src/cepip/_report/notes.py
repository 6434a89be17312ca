"""What a report has to say beside its results, such as what is missing from it and why."""

import errno
import logging
from collections.abc import Iterator
from contextlib import contextmanager

from .._pipeline.messages import warn
from .._runtime.errors import CepipWarning, InputError

fault_log = logging.getLogger("cepip.faults")
"""Has each fault's traceback, at the level DEBUG. The tests fail on any."""
_NO_ROOM = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}


class Notes:
    """The notes of one run, each once."""

    def __init__(self) -> None:
        self._texts: dict[str, None] = {}
        self._warnings: dict[str, None] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(self._texts)

    def add(self, text: str, *, level: str = "", warns: bool = False) -> None:
        """Say something of one level of `groupby`, or of the whole run."""
        text = f"{level}: {text}" if level else text
        self._texts[text] = None
        if warns:
            self._warnings[text] = None

    @contextmanager
    def optional(self, missing: str, *, level: str = "", may_refuse: bool = False) -> Iterator[None]:
        """Go on without some work if it fails, and note what is `missing`. Only a step `may_refuse` its input."""
        try:
            yield
        except Exception as error:
            if system_code(error) in _NO_ROOM:  # nothing else could be written either
                raise
            if may_refuse and isinstance(error, InputError):
                self.add(f"{missing}: {error}", level=level)
            else:
                fault_log.debug(missing, exc_info=error)
                self.add(
                    f"{missing}, because of an unexpected {type(error).__name__}: {error}", level=level, warns=True
                )

    def warn(self) -> None:
        """Issue the warnings. They wait until all is saved, since a filter may turn one into an error."""
        warn(map(CepipWarning, self._warnings))


def system_code(error: BaseException | None) -> int | None:
    """Return the system's code for a failure, which HDF5 and xlsxwriter wrap in errors of their own."""
    while error is not None and not (isinstance(error, OSError) and error.errno):
        error = error.__context__
    return None if error is None else error.errno
