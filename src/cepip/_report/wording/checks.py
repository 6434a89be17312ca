"""The checks of trust, each as rows of one table."""

import numpy as np

from ..._core.trust.verdict import MOSTLY, percent
from ..._pipeline.steps.stability import STABLE_SHARE
from ..._runtime.errors import counted
from ..part import Part, records
from ..text import Passage, TextTable, number, stated

_UNKNOWN = "Not checked"
_STEADY_SHARE = 0.25


def _passage(rows: list[list[str]], method: str) -> Passage:
    return Passage("checks", details=[TextTable("", ["Question", "Answer", "Evidence"], rows)], methods=[method])


def controls(part: Part) -> Passage:
    """Say whether the relation is more than abundance, choosing, depth or a mixture would give."""
    found, goi, settings, sets = part.summary, part.goi, part.settings("controls"), part.table("controls")
    matched, rows, methods = sets["de"][sets["kind"] == "matched"].dropna(), [], []

    question = "Is it stronger than with matched genes?"
    if (p := found.get("controls_pval")) is None:
        rows.append([question, _UNKNOWN, "No matched genes could be drawn."])
    else:
        evidence = (
            f"{goi} explains {percent(found['de'])} of its partners' variation, and typically "
            f"{percent(found['controls_median_de'])} with matched genes. {np.sum(matched >= found['de'])} of "
            f"{counted(len(matched), 'matched set')} did as well ({stated('p', p)})."
        )
        rows.append([question, "Yes" if p <= settings["alpha"] else "Not clearly", evidence])
        methods.append("with random gene sets matched to the partners in mean expression and detection")

    question = "Is it more than picking the best of many genes would give?"
    if (p := found.get("controls_choice_pval")) is None:
        rows.append([question, _UNKNOWN, ""])
    else:
        n_shuffles = len(part.table("shuffles"))
        evidence = (
            f"The partners change by {number(found['controls_effect'])} log units for each standard deviation of "
            f"{goi}. With {goi} shuffled among cells, {n_shuffles} times, the genes that fit it best typically change "
            f"by {number(found['controls_chance_effect'])} ({stated('p', p)})."
        )
        rows.append([question, "Yes" if p <= settings["alpha"] else "Not clearly", evidence])
        methods.append(f"with the best genes for {n_shuffles} shuffles of the gene of interest within donor and depth")

    question = "Does it remain at equal sequencing depth?"
    if (left := found.get("controls_de_depth_adjusted")) is None:
        rows.append([question, _UNKNOWN, "The relation could not be adjusted for depth."])
    else:
        is_lost = left < settings["min_de"] or found["controls_finding"] == "depth"
        answer = "Hardly" if is_lost else "Yes" if left >= MOSTLY * found["de"] else "In part"
        rows.append([question, answer, f"{goi} then explains {percent(left)}, against {percent(found['de'])}."])
        methods.append("with a refit that had log depth as a cubic covariate")

    if (share := found.get("controls_grouping_share")) is not None:
        evidence = (
            f"The label that the partners follow most is {found['controls_grouping']}, which explains "
            f"{percent(share)} of their variation. At {MOSTLY:.0%} or more, the states might just be its groups."
        )
        rows.append(["Is it more than a mixture of known groups?", "Doubtful" if share >= MOSTLY else "Yes", evidence])
    for row in records(sets[sets["kind"] == "named"].dropna(subset="de")):
        rows.append([f"How much does {goi} explain of the set {row['set']}?", percent(row["de"]), row["genes"]])
    return _passage(rows, f"As controls, the relation was compared {'; '.join(methods)}." if methods else "")


def stability(part: Part) -> Passage:
    """Say how far the threshold moves in resamples."""
    found, settings = part.summary, part.settings("stability")
    unit, share = found["boot_unit"], found["boot_share_with_ip"]
    evidence = (
        f"Of {counted(settings['n_resamples'], 'resample')} of the {unit}s, {share:.0%} have an inflection point."
    )
    if "ip_x_boot_low" in found:
        evidence += (
            f" Its {settings['level']:.0%} interval is {part.goi} = {number(found['ip_x_boot_low'])} to "
            f"{number(found['ip_x_boot_high'])}"
        )
        held = found.get("ip_boot_cell_share")
        evidence += "." if held is None else f", which holds {held:.0%} of the cells with any {part.goi}."
    if shares := _high_shares(part):
        evidence += (
            f" Across that interval, {shares[0]:.0%} to {shares[1]:.0%} of the cells would be in the high state."
        )
    if found.get("ip_in_gap"):
        answer = "It is on/off"
    elif share < STABLE_SHARE or found.get("ip_boot_cell_share", 0) > MOSTLY:
        answer = "Only loosely"
    else:
        answer = "Roughly" if shares and shares[1] - shares[0] > _STEADY_SHARE else "Yes"
    method = f"Intervals of the share explained and of the threshold are from {settings['n_resamples']} bootstrap "
    method += f"resamples of {unit}s."
    return _passage([[f"Does the threshold stay put with other {unit}s?", answer, evidence]], method)


def _high_shares(part: Part) -> list[float]:
    """Return the high state's least and greatest share, at the ends of the threshold's interval."""
    axis = part.params["ip_axis"]
    if part.outdated or f"ip_{axis}_boot_low" not in part.summary:
        return []
    return [float(np.mean(part.values(axis) >= part.summary[f"ip_{axis}_boot_{end}"])) for end in ("high", "low")]


def bend(part: Part) -> Passage:
    """Say whether the curve bends."""
    found, settings = part.summary, part.settings("bend")
    p = stated("p", found["bend_pval"])
    answer, evidence = "Not clearly", f"A straight line cannot be ruled out ({p}), so nothing shows a switch."
    if found["bend_pval"] <= settings["alpha"]:
        below, above, at, low, high = (
            number(found[f"bend_{name}"]) for name in ("slope_below", "slope_above", "x", "x_low", "x_high")
        )
        answer = "Yes"
        evidence = (
            f"The slope changes from {below} to {above} near {part.goi} = {at} ({settings['level']:.0%} interval {low} "
            f"to {high}; {p}). Cells in which the gene is not detected can cause that by themselves."
        )
    units = "donors" if found["bend_unit"] == "donor" else "random blocks of cells"
    method = f"Curvature was tested by flipping the signs of the scores of {units} ({settings['n_resamples']:,} times)."
    return _passage([["Does the curve bend? A real relation need not.", answer, evidence]], method)
