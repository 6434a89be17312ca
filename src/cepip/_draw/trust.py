"""Panels of the checks of trust."""

from functools import partial

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

from .._core.arrays import Floats
from .._core.trust.verdict import FINDINGS, percent
from .._runtime.errors import AnalysisError
from . import layers
from .canvas import Panel, describe
from .style import BLUE, RED, area, dashed, faint, stroke
from .text import p_text
from .ticks import percent_ticks
from .view import View


def stability_panels(view: View) -> dict[str, Panel]:
    """Return the panels of the bootstrap, by letter."""
    with_module = "cmrf" in view.stored.steps and "boot_module" in view.stored.cell_values
    chosen = ("boot_module", "in the Module") if with_module else ("boot_trep", "well explained (TREP)")
    return {
        "A": partial(_resampled, "ip_x", f"Split point on {view.x_name}", view.x_name),
        "B": partial(_resampled, "ip_y", "Split point on the partners", view.y_name if view.has_ip else ""),
        "C": partial(_resampled, "de", "Share explained", "variation explained"),
        "D": partial(_resampled, "iprs", "Clarity of the split", "IPRS"),
        "E": partial(_cell_shares, "boot_post_ip", "in the high state"),
        "F": partial(_cell_shares, *chosen),
    }


def _histogram(ax: Axes, values: Floats, n_bins: int, label: str, span: tuple[float, float] | None = None) -> None:
    ax.stairs(*np.histogram(values, n_bins, span), fill=True, color=faint(), lw=0, label=label)
    ax.locator_params("y", integer=True, nbins=4)


def _resampled(name: str, title: str, axis: str, ax: Axes, view: View) -> None:
    view.need("stability")
    values, summary = view.table("resamples")[name], view.summary
    low, high = summary[f"{name}_boot_low"], summary[f"{name}_boot_high"]
    if np.isnan(low):
        raise AnalysisError("too few resamples have an IP.")
    _histogram(ax, values.dropna().to_numpy(), 25, "Resamples")
    level = view.params["stability"]["level"]
    ax.axvspan(low, high, color=BLUE, alpha=0.14, lw=0, zorder=0, label=f"{level:.0%} interval")
    ax.axvline(summary[name], color=RED, lw=stroke(1.5), label="Estimate")
    for end in ("low", "high") if f"{name}_low" in summary else ():
        ax.axvline(summary[f"{name}_{end}"], color=RED, ls=":", lw=stroke(), label="Analytic interval (too narrow)")
    ax.use_sticky_edges = False
    ax.set_ylim(bottom=0)
    ax.locator_params("x", nbins=4)
    if name == "de":
        percent_ticks(ax.xaxis)
    write = percent if name == "de" else "{:.2f}".format
    note = (
        f"{write(summary[name])} ({write(low)} to {write(high)}), in {values.count()} draws of {summary['boot_unit']}s"
    )
    describe(ax, view, title, note, x=axis, y="resamples")


def _cell_shares(name: str, what: str, ax: Axes, view: View) -> None:
    view.need("stability")
    shares = view[name]
    percent_ticks(layers.relation_cells(ax, view).shaded(shares, "of the resamples", limits=(0, 1)).ax.yaxis)
    note = f"{np.sum((shares > 0.1) & (shares < 0.9)):,} of {shares.size:,} cells are unsure (10% to 90%)"
    describe(ax, view, f"How often {what}", note, x=view.x_name, y=view.y_name)


def controls_panel(ax: Axes, view: View) -> None:
    """Draw the share that the GOI explains of its partners, among that of the control sets."""
    view.need("controls")
    sets, summary = view.table("controls").dropna(subset="de"), view.summary
    matched, adjusted = sets["de"][sets["kind"] == "matched"], summary["controls_de_depth_adjusted"]
    span = min(sets["de"].min(), adjusted, 0), max(sets["de"].max(), adjusted, 0.1)
    _histogram(ax, matched.to_numpy(), 50, f"Sets of matched genes ({len(matched)})", span)
    ax.axvline(summary["de"], color=RED, lw=stroke(2), label=f"Partners: {percent(summary['de'])}")
    if not np.isnan(adjusted):
        ax.axvline(adjusted, label=f"At equal depth: {percent(adjusted)}", **dashed(RED))
    named = sets[sets["kind"] == "named"]
    colors = colormaps["viridis"](np.linspace(0.25, 0.85, len(named)))
    for name, de, color in zip(named["set"], named["de"], colors, strict=True):
        ax.axvline(de, color=color, ls="-.", lw=stroke(1.2), label=f"Set {name}: {percent(de)}")
    ax.use_sticky_edges = False
    ax.set_ylim(bottom=0)
    percent_ticks(ax.xaxis)
    p_values = {"matched genes": summary["controls_pval"], "shuffled data": summary.get("controls_choice_pval", np.nan)}
    tests = "; ".join(f"against {null}, {p_text(p)}" for null, p in p_values.items() if not np.isnan(p))
    note = f"{FINDINGS[summary.get('controls_finding')]}\n{tests.capitalize()}"
    describe(ax, view, f"Controls for {view.x_name}", note, x=f"variation that {view.x_name} explains", y="gene sets")


def bend_panel(ax: Axes, view: View) -> None:
    """Draw the two segments over the cells and their curve. Without evidence of a bend, they are dotted."""
    view.need("bend")
    summary, curve = view.summary, view.table("curve")
    layers.relation_cells(ax, view).rest(np.ones(view.rows.size, bool), "Cells")
    layers.curve_of_all(ax, view)
    x = np.array([curve["x"].min(), summary["bend_x"], curve["x"].max()])
    y = summary["bend_y"] + [summary["bend_slope_below"], 0, summary["bend_slope_above"]] * (x - x[1])
    ax.plot(x, y, "-" if view.has_bend else ":", color=RED, lw=stroke(1.5), zorder=3.3, label="Best two segments")
    if view.has_bend:
        ax.scatter(x[1], y[1], area(25), RED, zorder=3.3)
        interval = summary["bend_x_low"], summary["bend_x_high"]
        ax.axvspan(*interval, color=RED, alpha=0.12, lw=0, zorder=0, label="Interval of the break")
    if view.has_ip:
        layers.ip_lines(ax, summary["ip_x"])
    verdict = summary["bend_verdict"]
    describe(ax, view, "Does the slope change?", f"{verdict[0].upper()}{verdict[1:]}.", x=view.x_name, y=view.y_name)
