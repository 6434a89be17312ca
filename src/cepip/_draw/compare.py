"""Panels of conditions."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from .._runtime.errors import AnalysisError, InputError, check_choice
from .._store.schema import UNITS
from . import layers
from .canvas import describe
from .donors import forest
from .layout import name_levels, rows_that_fit
from .palette import level_colors
from .style import BLUE, INDIGO, area, dashed, faint, ink, stroke
from .text import entry, p_text
from .ticks import name_ticks
from .view import View

_MAX_ROWS = 25
_MAX_COUPLING = 2.0
_SHORT_UNITS = {UNITS["share"]: " points", UNITS["level"]: " log2"}
_NOT_TESTED = {
    "share": "Run cepip.tl.inflection_point, and then cepip.tl.compare, for the share.",
    "coupling": "Coupling needs the counts of all cells, which cepip.tl.compare did not find.",
}


@dataclass(frozen=True)
class Subject:
    """The variable and the program that a figure is of."""

    variable: str
    program: str | None

    @classmethod
    def of(cls, view: View, variable: str | None, program: str | None) -> "Subject":
        """Check the user's choices, and make those that were left open."""
        variables = view.params["compare"]["variables"]
        check_choice("variable", variable := variables[0] if variable is None else variable, variables)
        if view.stored.kind == "fit" and program is not None:
            raise InputError('`program` is for programs. Pass their key too, as `key="cepip_programs"`.')
        if view.stored.kind == "fit" or view.reason("compare"):
            return cls(variable, None)
        rows = view.table("compare")
        hubs = _clearest_first(rows[rows["variable"] == variable])["program"].unique().tolist()
        check_choice("program", program := hubs[0] if program is None else view.stored.gene_label(program), hubs)
        return cls(variable, program)

    def colors(self, view: View) -> dict[str, str]:
        """Return the colour of each level of the variable, if it has levels."""
        samples = view.stored.table("compare_samples", columns=["variable", "level"])
        levels = sorted(set(samples["level"][samples["variable"] == self.variable]) - {""})
        return level_colors(view.stored.adata, self.variable, levels)

    def rows(self, view: View, table: str, trait: str, *, every_program: bool = False) -> pd.DataFrame:
        """Return a table's rows of one trait."""
        view.need("compare")
        rows = view.stored.table(table, view.subset, ["variable", "trait", "program"])
        rows = rows[(rows["variable"] == self.variable) & (rows["trait"] == trait)]
        return rows if every_program or self.program is None else rows[rows["program"] == self.program]


def samples_panel(shown: Subject, trait: str, ax: Axes, view: View) -> None:
    """Draw each sample's value against the variable, with a donor's samples joined."""
    tests, points = shown.rows(view, "compare", trait), shown.rows(view, "compare_samples", trait)
    if points.empty or (points := points.dropna(subset="value").sort_values("x", kind="stable")).empty:
        raise AnalysisError(tests["status"].iloc[0] if len(tests) else _NOT_TESTED[trait])
    has_levels, x, y = points["level"].iloc[0] != "", points["x"].to_numpy(), points["value"].to_numpy()
    is_beyond = (np.abs(y) > _MAX_COUPLING) & (trait == "coupling")  # small samples would set the scale
    y = np.where(is_beyond, np.sign(y) * _MAX_COUPLING, y)
    donors = pd.factorize(points["donor"], sort=True)[0]
    colors = points["level"].map(shown.colors(view)).tolist() if has_levels else BLUE
    if has_levels:
        levels = points.drop_duplicates("x")
        name_levels(ax, levels["x"].tolist(), levels["level"].tolist())
        x = x + 0.36 * ((donors + 0.5) / (donors.max() + 1) - 0.5)
    for donor in np.flatnonzero(np.bincount(donors) > 1):
        ax.plot(x[donors == donor], y[donors == donor], color=faint(), lw=stroke(0.7), zorder=1)
    sizes = 6 + 50 * points["n_cells"].to_numpy() / points["n_cells"].max()
    ax.scatter(x, y, area(sizes), colors, alpha=0.8, lw=0, zorder=2)
    note = "Points: donors, sized by cells"
    if is_beyond.any():
        note += f"; {is_beyond.sum()} off the scale, at ±{_MAX_COUPLING:g}"
    lines = [_test_text(row) for _, row in tests.head(2).iterrows()]
    if len(tests) > 2:
        lines[-1] += f"; {len(tests) - 2} more pairs"
    name = f"the {shown.program} program" if shown.program else view.x_name
    is_thinned = "equal_depth_by" in view.params["compare"] and tests["depth_adjusted"].any()
    if tests["unit"].iloc[0] == UNITS["level"]:
        level = "log2 counts per 10,000" if view.params.get("direction") != "negative" else "−log2 counts per 10,000"
    else:
        level = "mean score" if shown.program else layers.relation_names(view)["y"]
    title, y_name = {
        "share": (f"High state of {name}", "high at equal depth (%)" if is_thinned else "cells in the high state (%)"),
        "level": (f"Level of {name}" if shown.program else f"Level of {name}'s partners", level),
        "coupling": (f"Coupling of {name}", "correlation free of counting noise"),
    }[trait]
    describe(ax, view, title, "\n".join([*lines, note]), x=shown.variable, y=y_name)


def _test_text(row: pd.Series) -> str:
    name = f"{row['level']} against {row['reference']}" if row["level"] else "Per unit"
    if pd.isna(row["estimate"]):
        return f"{name}: not tested, as {row['status']}"
    text = f"{name}: {row['estimate']:+.3g}{_SHORT_UNITS.get(row['unit'], '')}"
    if pd.isna(row["pval"]):
        return f"{text}, with too few donors for a test"
    text += f" ({row['ci_low']:.3g} to {row['ci_high']:.3g}), {p_text(row['pval'])}"
    return f"{text}; could be other cells' RNA" if row["could_be_ambient"] else text


def curves_panel(shown: Subject, ax: Axes, view: View) -> None:
    """Draw each condition's curve beside that of all cells, and the threshold that they share."""
    view.need("compare")
    curves = view.stored.table("compare_curves", view.subset, ["variable"])
    if (curves := curves[curves["variable"] == shown.variable]).empty:
        raise AnalysisError("no condition has enough cells for a curve of its own.")
    colors = shown.colors(view) or level_colors(view.stored.adata, None, curves["level"].unique().tolist())
    layers.line(ax, view.table("curve"), layers.curve_name(view), ink(), start=view.gap_end)
    for level, curve in curves.groupby("level", sort=False):
        layers.line(ax, curve, entry(level), colors[str(level)], start=view.gap_end)
    if view.has_ip:
        axis = view.params["ip_axis"]
        line = ax.axhline if axis == "y" else ax.axvline
        line(view.summary[f"ip_{axis}"], label=layers.SPLIT, **dashed(INDIGO))
    describe(ax, view, f"Curves by {shown.variable}", "Each is fitted to its own cells", **layers.relation_names(view))


def programs_panel(shown: Subject, trait: str, ax: Axes, view: View) -> None:
    """Draw the programs' differences in one trait, with their intervals."""
    rows = shown.rows(view, "compare", trait, every_program=True)
    if (found := rows.dropna(subset="estimate")).empty:
        raise AnalysisError(rows["status"].iloc[0] if len(rows) else _NOT_TESTED[trait])
    best = _clearest_first(found).head(min(_MAX_ROWS, rows_that_fit(ax))).reset_index(drop=True)
    forest(ax, best, "estimate", 24)
    names, are_several = best["program"], len(found.drop_duplicates(["level", "reference"])) > 1
    if are_several:
        names += ": " + best["level"] + (" v " + best["reference"] if found["reference"].nunique() > 1 else "")
    name_ticks(ax.yaxis, best.index, names.where(~best["could_be_ambient"], names + " *"))
    has_tests, (level, reference) = best["pval"].notna().any(), best.loc[0, ["level", "reference"]]
    note = f"{len(best)} of {len(rows)} comparisons, " + ("by rising p" if has_tests else "with too few donors to test")
    if best["could_be_ambient"].any():
        note += ". * Could be other cells' RNA"
    what = "log2 fold change" if best["unit"][0] == UNITS["level"] else "difference"
    if not reference:
        what += f" per unit of {shown.variable}"
    elif found["reference"].nunique() == 1:
        what += f" against {reference}" if are_several else f", {level} against {reference}"
    describe(
        ax, view, f"{trait.capitalize()} by {shown.variable}", note, x=f"{what}, 95% interval" if has_tests else what
    )


def _clearest_first(rows: pd.DataFrame) -> pd.DataFrame:
    """Sort by p or, without one, by size. What could be other cells' RNA comes last."""
    return rows.assign(size=-rows["estimate"].abs()).sort_values(["could_be_ambient", "pval", "size"], kind="stable")
