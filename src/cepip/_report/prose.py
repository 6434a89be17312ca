"""A result in plain sentences."""

from typing import Any

import pandas as pd

from .._core.errors import listing
from .._core.steps.run import OK
from .._core.trust import verdict as core
from .._store import slots
from .._store.stored import Stored


def _known(stored: Stored, subset: str) -> dict[str, Any]:
    return stored.table("summary", subset).iloc[0].dropna().to_dict()


def verdict(stored: Stored, subset: str) -> str:
    """Say briefly how far an analysis can be trusted."""
    return core.verdict(stored.params["goi"], _known(stored, subset))


def sentences(stored: Stored, subset: str) -> list[str]:
    """Describe a result."""
    values = _known(stored, subset)
    if stored.kind != slots.FIT:
        return [_other(stored, subset, values)]
    if "de" not in values:
        return []
    partners = stored.table("partners", subset)["partner"].tolist()
    names = ", ".join(partners) if len(partners) <= 12 else f"{', '.join(partners[:10])} and {len(partners) - 10} more"
    values |= {"goi": stored.params["goi"], "partners": ("the mean of " if len(partners) > 1 else "") + names}
    values["donors"] = f" from {values['n_donors']:.0f} donors" if values["n_donors"] else ""
    lines = [text.format_map(values) for name, text in _SENTENCES.items() if name in values]
    if "bend_verdict" in values:
        lines.append(f"As for its shape, {values['bend_verdict']}.")
    if "associate" in stored.steps:
        lines.append(_association(stored.table("associate", subset)))
    return lines if values["status"] == OK else [*lines, f"The run stopped early: {values['status']}"]


_SENTENCES = {
    "de": "In {n_cells:,.0f} cells{donors}, {goi} explains {de:.0%} of the variation in {partners}.",
    "controls_pval": "With genes matched to the partners it typically explains {controls_median_de:.0%} "
    "(empirical p = {controls_pval:.2g}).",
    "controls_choice_pval": "Within donors and at equal depth, the partners change by {controls_effect:.2f} for each "
    "standard deviation of {goi}; the best genes of a shuffled {goi} do so by {controls_chance_effect:.2f} "
    "(p = {controls_choice_pval:.2g}).",
    "controls_de_depth_adjusted": "After adjusting for depth, it explains {controls_de_depth_adjusted:.0%}.",
    "ip_x": "The inflection point (IP) is at {goi} = {ip_x:.2f} and a composite of {ip_y:.2f}, with an IPRS of "
    "{iprs:.2f} ({iprs_tier}). It splits the cells into a low and a high state, and does not show that the slope "
    "changes there.",
    "ip_x_boot_low": "When {boot_unit}s are resampled, it lies between {goi} = {ip_x_boot_low:.2f} and "
    "{ip_x_boot_high:.2f}, and {boot_share_with_ip:.0%} of the resamples have one.",
    "n_module": "{n_module:,.0f} cells follow the relation closely enough to form the Module.",
}


def _association(rows: pd.DataFrame) -> str:
    tested = rows.dropna(subset="pval")
    if tested.empty:
        return f"No outcome could be tested: {rows['status'][0]}"
    found = [
        f"{row.outcome} ({row.coding + '; ' if row.coding else ''}beta {row.beta_std:.2f}, FDR {row.pval_adj:.2g})"
        for row in tested.query("pval_adj < 0.05").itertuples()
    ]
    lead = f"Outcomes that go with {rows['predictor'][0]} at an FDR below 0.05, of {len(tested)} tested"
    return f"{lead}: {', '.join(found) or 'none'}."


def _other(stored: Stored, subset: str, values: dict[str, Any]) -> str:
    if values["status"] != OK:
        return f"Stopped: {values['status']}"
    if stored.kind == slots.SCREEN:
        best = listing(stored.table("ranking", subset).query("n_partners > 0")["goi"], 5)
        return f"Of {values['n_gois_screened']:,.0f} GOIs screened, these have partners: {best}."
    if stored.kind == slots.SCAN:
        return f"{values['n_gois']:,.0f} GOIs were scanned."
    text = "CS-CORE of {n_genes:,.0f} genes in {n_cells:,.0f} cells".format_map(values)
    return f"{text}, {values['second']} against {values['first']}." if stored.kind == slots.DIFF_CSCORE else f"{text}."
