"""Panels of conditions."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from .._core.errors import OK, AnalysisError, InputError, check_choice
from .._core.labels import AMBER, GREEN, GREY, NAVY, PURPLE, RED, TAN
from .canvas import INK, SMALL, describe, legend, name_ticks, p_text
from .view import View

_COLORS = np.array([NAVY, RED, GREEN, AMBER, PURPLE, TAN, "#56B4E9", "#CC79A7", INK, GREY])
_MAX_ROWS = 25
_MAX_COUPLING = 2.0
_NOT_TESTED = {
    "share": "Run cepip.tl.inflection_point, and then cepip.tl.compare, for the share.",
    "coupling": "Pass counts_layer to cepip.tl.compare for the coupling.",
}


@dataclass(frozen=True)
class Shown:
    """The variable and the program that a figure is of."""

    variable: str
    program: str | None

    @classmethod
    def of(cls, view: View, variable: str | None, program: str | None) -> "Shown":
        """Check the user's choices, and make those that were left open."""
        variables = view.params["compare"]["variables"]
        check_choice("variable", variable := variables[0] if variable is None else variable, variables)
        if view.stored.kind == "fit" and program is not None:
            raise InputError('`program` is for programs. Pass their key too, as `key="cepip_programs"`.')
        if view.stored.kind == "fit" or view.reason("compare"):
            return cls(variable, None)
        rows = view.table("compare")
        hubs = rows[rows["variable"] == variable].sort_values("pval", kind="stable")["program"].unique().tolist()
        check_choice("program", program := hubs[0] if program is None else program, hubs)
        return cls(variable, program)

    def rows(self, view: View, table: str, trait: str, *, every_program: bool = False) -> pd.DataFrame:
        """Return a table's rows of one trait."""
        view.need("compare")
        rows = view.stored.table(table, view.subset, ["variable", "trait", "program"])
        rows = rows[(rows["variable"] == self.variable) & (rows["trait"] == trait)]
        return rows if every_program or self.program is None else rows[rows["program"] == self.program]


def samples_panel(shown: Shown, trait: str, ax: Axes, view: View) -> None:
    """Draw each sample's value against the variable, with a donor's samples joined."""
    tests, points = shown.rows(view, "compare", trait), shown.rows(view, "compare_samples", trait)
    if points.empty or (points := points.dropna(subset="value").sort_values("x", kind="stable")).empty:
        raise AnalysisError(tests["status"].iloc[0] if len(tests) else _NOT_TESTED[trait])
    has_levels, x, y = points["level"].iloc[0] != "", points["x"].to_numpy(), points["value"].to_numpy()
    is_beyond = (np.abs(y) > _MAX_COUPLING) & (trait == "coupling")  # small samples would set the scale
    y = np.where(is_beyond, np.sign(y) * _MAX_COUPLING, y)
    donors = pd.factorize(points["donor"], sort=True)[0]
    colors = _COLORS[x.astype(int) % _COLORS.size] if has_levels else NAVY
    if has_levels:
        levels = points.drop_duplicates("x")
        slant = {"rotation": 30, "ha": "right"} if levels["level"].str.len().sum() > 40 else {}
        name_ticks(ax.xaxis, levels["x"], levels["level"], **slant)
        ax.set_xlim(x.min() - 0.6, x.max() + 0.6)
        x = x + 0.36 * ((donors + 0.5) / (donors.max() + 1) - 0.5)
    for donor in np.flatnonzero(np.bincount(donors) > 1):
        ax.plot(x[donors == donor], y[donors == donor], color=GREY, lw=0.7, zorder=1)
    sizes = 6 + 50 * points["n_cells"].to_numpy() / points["n_cells"].max()
    ax.scatter(x, y, sizes, colors, alpha=0.75, lw=0, zorder=2, label="samples")
    note = "Points are unadjusted, and sized by their cells"
    note += f"; {is_beyond.sum()} at ±{_MAX_COUPLING:g} lie beyond" * bool(is_beyond.any())
    lines = [_test_text(row) for _, row in tests.head(2).iterrows()]
    lines[-1] += f"; {len(tests) - 2} more levels" * (len(tests) > 2)
    name = shown.program or view.x_name
    y_name = {"share": "cells in the high state (%)", "coupling": "correlation free of counting noise"}.get(trait)
    y_name = y_name or (f"mean score of {name}" if shown.program else view.y_name)
    describe(ax, view, f"{trait.capitalize()} for {name}", "\n".join([*lines, note]), x=shown.variable, y=y_name)


def _test_text(row: pd.Series) -> str:
    name = row["level"] or "per unit"
    if row["status"] != OK.message:
        return f"{name}: not tested, as {row['status']}"
    interval = f"{row['estimate']:+.3g} ({row['ci_low']:.3g} to {row['ci_high']:.3g})"
    return f"{name}: {interval}, {p_text(row['pval'])}{', at equal depth' * bool(row['depth_adjusted'])}"


def curves_panel(shown: Shown, ax: Axes, view: View) -> None:
    """Draw each condition's curve, and the threshold that they share."""
    view.need("compare")
    curves = view.stored.table("compare_curves", view.subset, ["variable"])
    if (curves := curves[curves["variable"] == shown.variable]).empty:
        raise AnalysisError("no condition has enough cells for a curve of its own.")
    for _, curve in curves.groupby("code"):
        color = _COLORS[curve["code"].iloc[0] % _COLORS.size]
        ax.plot(curve["x"], curve["y"], color=color, lw=1.6, label=f" {curve['level'].iloc[0]}")
    if view.has_ip:
        axis = view.params["ip_axis"]
        line = ax.axhline if axis == "y" else ax.axvline
        line(view.summary[f"ip_{axis}"], color=INK, lw=0.8, ls="--", label="threshold of the high state")
    describe(ax, view, f"Curves by {shown.variable}", "Each is fitted to its own cells", x=view.x_name, y=view.y_name)
    legend(ax, 3)


def programs_panel(shown: Shown, trait: str, ax: Axes, view: View) -> None:
    """Draw the programs' differences in one trait, with their intervals."""
    rows = shown.rows(view, "compare", trait, every_program=True)
    if (tested := rows.dropna(subset="pval")).empty:
        raise AnalysisError(rows["status"].iloc[0] if len(rows) else _NOT_TESTED[trait])
    best = tested.nsmallest(_MAX_ROWS, "pval").reset_index(drop=True)
    ax.axvline(0, color=INK, lw=0.8)
    ax.hlines(best.index, best["ci_low"], best["ci_high"], color=INK, lw=1)
    is_found = best["pval_adj"] < 0.05
    for label, part, color in (("FDR < 0.05", best[is_found], RED), ("FDR ≥ 0.05", best[~is_found], "white")):
        ax.scatter(part["estimate"], part.index, 24, color, edgecolors=INK, zorder=3, label=label)
    names = best["program"] + (": " + best["level"] if rows["level"].nunique() > 1 else "")
    name_ticks(ax.yaxis, best.index, names, size=SMALL - 1)
    ax.set_ylim(len(best) - 0.4, -0.6)
    reference, text = best["reference"][0], f"{len(best)} of {len(rows)} comparisons, by rising p"
    unit = f"difference from {reference}" if reference else f"slope per unit of {shown.variable}"
    describe(ax, view, f"{trait.capitalize()} by {shown.variable}", text, x=f"{unit}, 95% interval")
    legend(ax)
