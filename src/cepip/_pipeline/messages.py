"""What the tools tell the user: warnings, and a short summary in the log."""

import inspect
import logging
import warnings
from collections.abc import Collection, Iterable, Sequence

from .._read.population import WHOLE
from .._runtime.errors import OK, CepipWarning, NoInflectionWarning, listing
from .._store.entry import Done

logger = logging.getLogger("cepip")

_MAX_WARNINGS = 6


def announce(steps: Sequence[Done], goi: str, known: Collection[str] = ()) -> None:
    """Log each subset's results, and warn of whatever stopped or weakened one, unless its status is `known`."""
    affected: dict[tuple[type[Warning], str], dict[str, None]] = {}
    for subset in steps[0].results:
        for result in (step.results[subset] for step in steps):
            found = [(type(warning), str(warning)) for warning in result.warnings]
            if result.status == OK and logger.isEnabledFor(logging.INFO):
                log(subset, result.describe(goi))
            elif result.status != OK and result.status.message not in known:
                category = NoInflectionWarning if result.status.code == "no_ip" else CepipWarning
                found.append((category, f"Stopped early: {result.status.message}"))
            for item in found:
                affected.setdefault(item, {})[subset] = None
    messages = [
        category(text if list(steps[0].results) == [WHOLE] else f"{listing(subsets)}: {text}")
        for (category, text), subsets in affected.items()
    ]
    if len(messages) > _MAX_WARNINGS:
        rest = len(messages) - _MAX_WARNINGS + 1
        text = f"{rest} more warnings: see `cepip.get.warnings` and the status in `cepip.get.summary`."
        messages[_MAX_WARNINGS - 1 :] = [CepipWarning(text)]
    warn(messages)


def log(subset: str, message: str) -> None:
    """Log a line about a subset."""
    if message:
        logger.info("%s%s", "" if subset == WHOLE else f"{subset}: ", message)


def warn(found: Iterable[Warning]) -> None:
    """Issue warnings at the user's own line."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("cepip."):
        frame, level = frame.f_back, level + 1
    for warning in found:
        warnings.warn(warning, stacklevel=level)
