"""The verdict: how far an analysis can be trusted, in a few sentences."""

from collections.abc import Mapping
from typing import Any, Literal

from ..._runtime.errors import OK, counted
from ..smooth.reliability import TIERS

MOSTLY = 0.5
_WEAK = 0.1
_NOTABLE = 0.05
"""Depth is named as the cause only if it takes half of the DE, and leaves less than this."""
_LOPSIDED = 0.05
"""A split is lopsided if a state has no more than this share of the cells."""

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

Grade = Literal["Passed the checks", "Passed, with cautions", "Not established", "Not checked", "Not analysed"]

FINDINGS: dict[Finding | None, str] = {
    "real": "The relation is stronger than with matched genes, remains after adjusting for depth, and is more than "
    "picking the best of many genes would give by chance.",
    "depth": "Little of the relation is left after adjusting for depth.",
    "like matched genes": "The relation is no stronger than with matched genes.",
    "like chosen genes": "The relation beats matched genes, but picking the best of many genes could give as much by "
    "chance. It is credible only if the partners were chosen on other data.",
    "too weak": "The relation is too slight to count as real.",
    "not adjusted": "The relation could not be adjusted for depth.",
    "not compared": "The relation remains after adjusting for depth, but could not be compared with other genes.",
    "not shuffled": "The relation beats matched genes and depth, but has not been checked against picking the best of "
    "many genes. Run the controls again.",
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
    first = _replication(summary) if "reference_de" in summary else FINDINGS[summary.get("controls_finding")]
    said = [first, *_cautions(goi, summary)]
    if _needs_review(summary) and not _is_unreliable(summary):
        score = f"a moderate IPRS ({summary['iprs']:.2f})"
        said.append(f"{_whose_ip(summary)} has {score}, which is common: review its residual plot.")
    if summary["status"] != OK.message and "ip_x" in summary:
        said.append("The run stopped early.")
    return " ".join(said)


def grade(summary: Mapping[str, Any]) -> Grade:
    """Put the verdict into a few words."""
    if "de" not in summary:
        return "Not analysed"
    passes, finding = summary.get("replicates"), summary.get("controls_finding")
    if finding not in {None, "not adjusted", "not compared", "not shuffled"}:
        passes = finding == "real"
    if not passes:
        return "Not checked" if passes is None else "Not established"
    return "Passed, with cautions" if _cautions("", summary) else "Passed the checks"


def _cautions(goi: str, summary: Mapping[str, Any]) -> list[str]:
    is_projected, said = "reference_de" in summary, []
    if summary.get("controls_real") and summary.get("controls_effect", 0) < 0:
        said.append("But it runs against the direction that was analysed, and the states are defined only along that.")
    de, adjusted = max(summary["de"], 0), max(summary.get("controls_de_depth_adjusted", summary["de"]), 0)
    if is_projected and de < _WEAK:
        said.append(
            f"The reference's curve explains {percent(de)} of the variation in the partners here, and "
            f"{percent(summary['reference_de'])} in its own cells. As it fits so poorly, treat the states with caution."
        )
    elif min(de, adjusted) < _WEAK:
        rest = f", and {percent(adjusted)} after adjusting for depth" if percent(adjusted) != percent(de) else ""
        said.append(f"It is weak: over all cells, {goi} explains {percent(de)} of the variation in its partners{rest}.")
    grouping = "replication_grouping" if is_projected else "controls_grouping"
    if summary.get(f"{grouping}_share", 0) >= MOSTLY:
        said.append(
            f"But {summary[grouping]} alone explains {summary[f'{grouping}_share']:.0%} of the "
            "variation in the partners: the cells are a mixture, and the two states may only tell its parts apart."
        )
    if _is_lopsided(summary):
        said.append(
            f"The split is lopsided: the low state has {counted(summary['n_pre_ip'], 'cell')} and the high state "
            f"{summary['n_post_ip']:,.0f}. "
            + (
                "These cells may differ from the reference's in kind or in depth."
                if is_projected
                else "The few may be outliers or cells of poor quality, and not a state."
            )
        )
    if _is_unreliable(summary):
        why = f"its IPRS is only {summary['iprs']:.2f}" if _has_low_iprs(summary) else "a part of its IPRS is 0"
        said.append(f"{_whose_ip(summary)} needs review: {why}. Look at its residual plot before using the states.")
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
    if summary["status"] != OK.message and "ip_x" not in summary:
        said.append("There is no inflection point, so the cells are not split into states.")
    return said


def _has_sizes(summary: Mapping[str, Any]) -> bool:
    """Whether the states were counted. Release 0.2.0 did not, and a grade must agree with the stored verdict."""
    return "n_post_ip" in summary


def _is_lopsided(summary: Mapping[str, Any]) -> bool:
    if not _has_sizes(summary):
        return False
    sizes = summary["n_pre_ip"], summary["n_post_ip"]
    return min(sizes) <= _LOPSIDED * sum(sizes)


def _needs_review(summary: Mapping[str, Any]) -> bool:
    # The flag is R's, which passes over the lowest tier.
    return _has_sizes(summary) and (summary["ip_needs_review"] or _has_low_iprs(summary))


def _is_unreliable(summary: Mapping[str, Any]) -> bool:
    """Whether the review is for more than a moderate IPRS, which a third of the clear splits of real cells have."""
    return _needs_review(summary) and (_has_low_iprs(summary) or any(summary[f"c{i}"] == 0 for i in range(1, 6)))


def _has_low_iprs(summary: Mapping[str, Any]) -> bool:
    return summary["iprs"] < TIERS["Moderate"]


def _whose_ip(summary: Mapping[str, Any]) -> str:
    return "The reference's inflection point" if "reference_de" in summary else "The inflection point"


def _replication(summary: Mapping[str, Any]) -> str:
    if "replicates" not in summary:
        return "The cells have the reference's labels, but whether its relation holds in them could not be tested."
    size = f"r = {summary['replication_r']:.2f}, p = {summary['replication_pval']:.2g}"
    if not summary["replicates"]:
        return f"The relation does not replicate in these cells ({size}), so the reference's labels mean little here."
    if summary["replication_unit"] == "cells":
        return f"The relation replicates in these cells, at equal depth ({size}). It was not tested across donors."
    return f"The relation replicates across these donors, at equal depth ({size})."


def percent(share: float) -> str:
    """Write a share that is explained."""
    return f"{share:.0%}" if share >= 0.01 else "under 1%"
