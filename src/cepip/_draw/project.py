"""Panels of a projection."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from .._core.trust.verdict import percent
from .._runtime.errors import OK, AnalysisError, InputError, check_choice, counted
from . import layers
from .canvas import describe
from .cells import CellPlot
from .spots import Spots, binned_means
from .style import BLUE, ORANGE, area, dashed, faint, ink, muted, stroke
from .text import p_text
from .ticks import name_ticks
from .view import View

_MAX_PROGRAMS = 25


def reference_panel(ax: Axes, view: View) -> None:
    """Draw the reference's cells, or a sample of them, around its curve."""
    view.need("fit")
    table, values = view.table("reference_cells"), view.summary
    cells = CellPlot(ax, view, Spots(table["x"].to_numpy(), table["y"].to_numpy()))
    if view.has_ip:
        for code, kind in enumerate(view.kinds("ip_side").values()):
            cells.add(table["side"].to_numpy() == code, kind)
    else:
        cells.rest(np.ones(len(table), bool), "Cells")
    note = f"The curve explains {percent(values['reference_de'])} over {_cohort(view, 'reference_')}."
    if len(table) < values["reference_n_cells"]:
        note += f" {len(table):,} are drawn."
    describe(ax, view, "Reference", note, x=view.x_name, y=view.y_name)
    _frozen(ax, view)


def new_cells_panel(ax: Axes, view: View) -> None:
    """Draw the new cells around the same curve, with their own trend."""
    view.need("fit")
    cells = layers.relation_cells(ax, view)
    if view.has_ip:
        cells.labelled("ip_side")
    else:
        cells.rest(np.ones(view.rows.size, bool), "Cells")
    trend = binned_means(view["x"], view["y"], 10)
    ax.plot(*trend, "o-", color=BLUE, ms=np.sqrt(area(12)), lw=stroke(1.2), zorder=3.2, label="Mean of these cells")
    note = f"The same curve explains {percent(view.summary['replication_de'])} over {_cohort(view, '')}."
    describe(ax, view, "New cells", note, **layers.relation_names(view))
    _frozen(ax, view)


def _cohort(view: View, prefix: str) -> str:
    cells, n_donors = counted(view.summary[f"{prefix}n_cells"], "cell"), view.summary[f"{prefix}n_donors"]
    return f"{cells} from {counted(n_donors, 'donor')}" if n_donors else cells


def _frozen(ax: Axes, view: View) -> None:
    """Draw the reference's curve and IP, within limits that hold both cohorts."""
    layers.curve(ax, view.table("curve"), layers.curve_name(view), ink())
    if view.has_ip:
        layers.ip_lines(ax, view.summary["ip_x"], view.summary["ip_y"])
    for axis, set_limits in (("x", ax.set_xlim), ("y", ax.set_ylim)):
        both = np.append(view.table("reference_cells")[axis], view[axis])
        set_limits(both.min() - 0.06 * np.ptp(both), both.max() + 0.06 * np.ptp(both))


def donors_panel(program: str | None, ax: Axes, view: View) -> None:
    """Draw each donor's correlation against its number of cells, with the overall one and that of matched genes."""
    view.need("project")
    tests = view.table("replication")
    if view.stored.kind == "programs":
        check_choice("program", program := program or tests["program"].iloc[0], tests["program"].tolist())
    elif program is not None:
        raise InputError('`program` is for programs. Pass their key too, as `key="cepip_programs"`.')
    test = _of(tests, program).iloc[0]
    if test["status"] != OK.message:
        raise AnalysisError(test["status"])
    donors, matched = (_of(view.table(f"replication_{name}"), program) for name in ("donors", "matched"))
    ax.axhline(0, color=ink(), lw=stroke(0.6))
    if len(matched):
        ax.axhspan(*matched["r"].quantile([0.05, 0.95]), color=faint(), lw=0, zorder=0.5, label="Matched genes, 90%")
    ax.axhspan(test["ci_low"], test["ci_high"], color=BLUE, alpha=0.2, lw=0, zorder=0.6)
    ax.axhline(test["replication_r"], label="All cells, with 95% interval", **dashed(BLUE))
    note = f"r = {test['replication_r']:.2f}, {p_text(test['replication_pval'])}. "
    if test["unit"] == "donors":
        ax.scatter(donors["n_cells"].array, donors["r"].array, area(18), ink(0.8), lw=0, zorder=3, label="One donor")
        ax.set_xlim(0, 1.06 * donors["n_cells"].max())
        note += f"Positive in {test['n_donors_positive']} of {counted(test['n_donors'], 'donor')}."
    else:
        ax.set_xticks([])
        note += "Tested across cells, not donors."
    ax.use_sticky_edges = False
    verb = "replicates" if test["replicates"] else "does not replicate"
    x = "cells of the donor" if test["unit"] == "donors" else ""
    describe(ax, view, f"{program or 'The relation'} {verb}", note, x=x, y="correlation at equal depth")


def _of(table: pd.DataFrame, program: str | None) -> pd.DataFrame:
    return table if program is None else table[table["program"] == program]


def programs_panel(ax: Axes, view: View) -> None:
    """Draw each program's mean correlation in the new cells, beside the reference's and that of matched genes."""
    view.need("project")
    whole = view.table("replication")
    tests = whole.head(_MAX_PROGRAMS)
    holds = tests["replicates"].to_numpy(bool)
    ax.axvline(0, color=ink(), lw=stroke(0.6))
    for chosen, color, label in ((holds, BLUE, "Replicates"), (~holds, ORANGE, "Does not")):
        if len(rows := tests[chosen].dropna(subset="replication_r")):
            ax.hlines(rows.index, rows["ci_low"].array, rows["ci_high"].array, color=color, lw=stroke(1.3))
            ax.scatter(rows["replication_r"].array, rows.index, area(24), color, lw=0, zorder=3, label=label)
    ax.scatter(
        tests["reference_r"].array,
        tests.index,
        area(22),
        "none",
        marker="D",
        edgecolors=ink(),
        lw=stroke(0.7),
        label="In the reference",
    )
    ax.scatter(
        tests["matched_r"].array, tests.index, area(30), muted(), marker="|", lw=stroke(1.2), label="Matched genes"
    )
    name_ticks(ax.yaxis, tests.index, tests["program"] + np.where(tests["status"] == OK.message, "", " (untested)"))
    ax.set_ylim(len(tests) - 0.4, -0.6)
    note = f"{whole['replicates'].sum()} of {len(whole)} replicate. Lines are 95% intervals."
    if len(tests) < len(whole):
        note += f" The first {len(tests)} are drawn."
    describe(ax, view, "The reference's programs", note, x="mean correlation of its genes")
