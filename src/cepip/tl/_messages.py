"""What the tools tell the user: warnings, and a short summary in the log."""

import inspect
import logging
import warnings
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import pandas as pd

from .._core.errors import CepipWarning, NoInflectionWarning, listing
from .._core.steps.run import OK
from .._read.population import WHOLE
from .._store.record import Outputs

logger = logging.getLogger("cepip")

_SUMMARY_LINES = {
    "de": "{n_cells:,} cells; k = {k}, DE = {de:.3f}, {n_trep:,} TREP cells",
    "iprs": "IP at x = {ip_x:.3f} ({ip_x_low:.3f} to {ip_x_high:.3f}), y = {ip_y:.3f}; IPRS {iprs:.2f} ({iprs_tier})",
    "n_core": "core of {n_core:,} cells",
    "n_candidates": "{n_anchors:,} anchors and {n_candidates:,} candidates in the band",
    "n_module": "Module of {n_module:,} cells, after removing {n_removed:,} candidates",
    "validate_de": "Module refit: DE = {validate_de:.3f}, {validate_agreement:.1%} of anchors keep their label",
    "n_gois_screened": "screened {n_gois_screened:,} GOIs in {n_cells:,} cells; {n_gois_with_partners:,} have partners",
    "ip_x_boot_low": "bootstrap interval of the IP: x from {ip_x_boot_low:.3f} to {ip_x_boot_high:.3f}",
    "bend_verdict": "{bend_verdict}",
}


def warn(found: Iterable[Warning]) -> None:
    """Issue warnings at the user's own line."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("cepip."):
        frame, level = frame.f_back, level + 1
    for warning in found:
        warnings.warn(warning, stacklevel=level)


def announce(outputs: Outputs, known: Collection[str] = ()) -> None:
    """Log each subset's results, and warn of whatever stopped or weakened one, unless its status is `known`."""
    affected: dict[tuple[type[Warning], str], dict[str, None]] = {}
    for subset, steps in outputs.items():
        for output in steps.values():
            _log_summary(subset, output.summary)
            found = [(type(warning), str(warning)) for warning in output.warnings]
            if output.status != OK and output.status not in known:
                category = NoInflectionWarning if output.status.startswith("no IP") else CepipWarning
                found.append((category, f"Stopped early: {output.status}"))
            for item in found:
                affected.setdefault(item, {})[subset] = None
    messages = [
        category(text if list(outputs) == [WHOLE] else f"{listing(subsets)}: {text}")
        for (category, text), subsets in affected.items()
    ]
    if len(messages) > 6:
        rest = f"{len(messages) - 5} more warnings: see `cepip.get.warnings` and the status in `cepip.get.summary`."
        messages = [*messages[:5], CepipWarning(rest)]
    warn(messages)


def log(subset: str, message: str) -> None:
    """Log a line about a subset."""
    logger.info("%s%s", "" if subset == WHOLE else f"{subset}: ", message)


def log_verdicts(summary: pd.DataFrame) -> None:
    """Log each subset's verdict."""
    for subset, text in zip(summary["subset"], summary["verdict"], strict=True):
        log(subset, text)


def _log_summary(subset: str, summary: Mapping[str, Any]) -> None:
    for name, line in _SUMMARY_LINES.items():
        if name in summary:
            log(subset, line.format_map(summary))
    if "ip_x" in summary and summary["ip_x"] != summary["ip_x_first"]:
        log(
            subset,
            f'the first crossing, {summary["ip_x_first"]:.3f}, lacks support; `crossing="first"` takes it, as R does',
        )
