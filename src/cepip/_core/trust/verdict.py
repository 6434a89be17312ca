"""The verdict: how far an analysis can be trusted, in a few sentences."""

from collections.abc import Mapping
from typing import Any, Literal

from ..errors import OK

MOSTLY = 0.5
_WEAK = 0.1
_NOTABLE = 0.05
"""Depth is named as the cause only if it takes half of the DE, and leaves less than this."""

Finding = Literal[
    "real",
    "depth",
    "like matched genes",
    "like chosen genes",
    "too weak",
    "not adjusted",
    "not compared",
    "not shuffled",
]

FINDINGS: dict[Finding | None, str] = {
    "real": "The relation is stronger than with matched genes, and remains after adjusting for depth. Choosing the "
    "best genes by chance would not give it.",
    "depth": "Little of the relation is left after adjusting for depth.",
    "like matched genes": "The relation is no stronger than with matched genes.",
    "like chosen genes": "The relation beats matched genes, but choosing the best genes by chance would give as much. "
    "It is credible only if the partners were chosen on other data.",
    "too weak": "The relation is too slight to count as real.",
    "not adjusted": "The relation could not be adjusted for depth.",
    "not compared": "The relation remains after adjusting for depth, but could not be compared with other genes.",
    "not shuffled": "The relation beats matched genes and depth, but has not been checked against choosing the best "
    "genes by chance. Run the controls again.",
    None: "The relation has not been checked against chance, matched genes or depth.",
}


def judge(*, de: float, de_adjusted: float, matched_p: float, choice_p: float, alpha: float, min_de: float) -> Finding:
    """Name the first reason that the controls give to doubt a relation. A control that could not run is NaN."""
    if de_adjusted != de_adjusted:
        return "not adjusted"
    if matched_p <= alpha and choice_p <= alpha and de_adjusted >= min_de:
        return "real"
    if de >= min_de and de_adjusted < min(_NOTABLE, de / 2):
        return "depth"
    if matched_p > alpha:
        return "like matched genes"
    if choice_p > alpha:
        return "like chosen genes"
    if de_adjusted < min_de:
        return "too weak"
    return "not shuffled" if matched_p <= alpha else "not compared"


def verdict(goi: str, summary: Mapping[str, Any]) -> str:
    """Put together what the steps so far have found. `summary` holds a subset's values that are known."""
    if "de" not in summary:
        return f"Not analysed: {summary['status']}"
    is_projected = "reference_de" in summary
    said = [_replication(summary) if is_projected else FINDINGS[summary.get("controls_finding")]]
    if summary.get("controls_real") and summary.get("controls_effect", 0) < 0:
        said.append("But it runs against the direction that was analysed, and the states are defined only along that.")
    de, adjusted = max(summary["de"], 0), max(summary.get("controls_de_depth_adjusted", summary["de"]), 0)
    if is_projected and de < _WEAK:
        said.append(
            f"The reference's curve explains {_percent(de)} of the variation in the partners here, and "
            f"{_percent(summary['reference_de'])} in its own cells."
        )
    elif min(de, adjusted) < _WEAK:
        rest = f", and {_percent(adjusted)} after adjusting for depth" * (_percent(adjusted) != _percent(de))
        said.append(
            f"It is weak: over all cells, {goi} explains {_percent(de)} of the variation in its partners{rest}."
        )
    grouping = "replication_grouping" if is_projected else "controls_grouping"
    if summary.get(f"{grouping}_share", 0) >= MOSTLY:
        said.append(
            f"But {summary[grouping]} alone explains {summary[f'{grouping}_share']:.0%} of the "
            "variation in the partners: the cells are a mixture, and the two states may only tell its parts apart."
        )
    if summary.get("ip_in_gap"):
        said.append(
            f"The split is on/off: the inflection point lies in the gap between zero and the least value of {goi}, "
            "where there are no cells."
        )
    if summary.get("ip_boot_cell_share", 0) > MOSTLY:
        said.append(
            f"The inflection point is loose: its bootstrap interval holds {summary['ip_boot_cell_share']:.0%} of the "
            f"cells with any {goi}."
        )
    if summary["status"] != OK.message:
        said.append("The run stopped early." if "ip_x" in summary else "There is no inflection point.")
    return " ".join(said)


def _replication(summary: Mapping[str, Any]) -> str:
    if "replicates" not in summary:
        return "The cells have the reference's labels, but whether its relation holds in them could not be tested."
    size = f"r = {summary['replication_r']:.2f}, p = {summary['replication_pval']:.2g}"
    if not summary["replicates"]:
        return f"The relation does not replicate in these cells ({size}), so the reference's labels mean little here."
    if summary["replication_unit"] == "cells":
        return f"The relation replicates in these cells, at equal depth ({size}). It was not tested across donors."
    return f"The relation replicates across these donors, at equal depth ({size})."


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.01 else "under 1%"
