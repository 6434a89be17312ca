"""Panels of the checks of trust."""

from functools import partial

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

from .._core.errors import AnalysisError
from .._core.labels import GREY, NAVY, RED
from .._core.trust.verdict import FINDINGS
from . import layers
from .canvas import Panel, colorbar, describe, legend, p_text
from .view import View


def stability_panels(view: View) -> dict[str, Panel]:
    """Return the panels of the bootstrap, by letter."""
    with_module = "cmrf" in view.stored.steps and "boot_module" in view.stored.cell_values
    return {
        "A": partial(_resampled, "ip_x", "IP on x", view.x_name),
        "B": partial(_resampled, "ip_y", "IP on y", view.y_name if view.has_ip else ""),
        "C": partial(_resampled, "de", "Deviance explained", "DE"),
        "D": partial(_resampled, "iprs", "Reliability score", "IPRS"),
        "E": partial(_cell_shares, "boot_post_ip", "Post-IP"),
        "F": partial(_cell_shares, *(("boot_module", "In the Module") if with_module else ("boot_trep", "TREP"))),
    }


def _resampled(name: str, title: str, axis: str, ax: Axes, view: View) -> None:
    view.need("stability")
    values, summary = view.table("resamples")[name], view.summary
    low, high = summary[f"{name}_boot_low"], summary[f"{name}_boot_high"]
    if np.isnan(low):
        raise AnalysisError("too few resamples have an IP.")
    ax.hist(values.dropna(), 25, color=GREY, label=f"Resamples ({values.count()} of {len(values)})")
    ax.axvspan(
        low, high, color=NAVY, alpha=0.1, lw=0, zorder=0, label=f"{view.params['stability']['level']:.0%} interval"
    )
    ax.axvline(summary[name], color=RED, label="Estimate")
    for end in ("low", "high") if f"{name}_low" in summary else ():
        ax.axvline(
            summary[f"{name}_{end}"], color=RED, ls=":", lw=1, label="Analytic interval" if end == "low" else None
        )
    describe(
        ax,
        view,
        title,
        f"{summary[name]:.3f} ({low:.3f} to {high:.3f}), resampling {summary['boot_unit']}s",
        x=axis,
        y="resamples",
    )
    legend(ax)


def _cell_shares(name: str, title: str, ax: Axes, view: View) -> None:
    view.need("stability")
    cells, shares = layers.Cells(ax, view, view["x"], view["y"]), view[name]
    shown = cells.visible(~np.isnan(shares))
    points = ax.scatter(
        view["x"][shown], view["y"][shown], cells.size, shares[shown], vmin=0, vmax=1, lw=0, rasterized=True
    )
    colorbar(ax, points, "share of draws")
    text = f"{np.sum((shares > 0.1) & (shares < 0.9)):,} of {shares.size:,} cells lie between 0.1 and 0.9"
    describe(ax, view, title, text, x=view.x_name, y=view.y_name)


def controls_panel(ax: Axes, view: View) -> None:
    """Draw the partners' deviance explained among that of the control sets."""
    view.need("controls")
    sets, summary = view.table("controls").dropna(subset="de"), view.summary
    matched, adjusted = sets.query("kind == 'matched'")["de"], summary["controls_de_depth_adjusted"]
    span = min(sets["de"].min(), adjusted, 0), max(sets["de"].max(), adjusted, 0.1)
    ax.hist(matched, 50, range=span, color=GREY, label=f"Matched sets ({len(matched)})")
    ax.axvline(summary["de"], color=RED, lw=2, label=f"Partners: {summary['de']:.3f}")
    ax.axvline(adjusted, color=RED, ls="--", lw=1.2, label=f"Adjusted for depth: {adjusted:.3f}")
    named = sets.query("kind == 'named'")
    for name, de, color in zip(
        named["set"], named["de"], colormaps["viridis"](np.linspace(0.15, 0.85, len(named))), strict=True
    ):
        ax.axvline(de, color=color, ls="-.", lw=1.2, label=f"Set {name}: {de:.3f}")
    p_values = {"matched genes": summary["controls_pval"], "choosing": summary.get("controls_choice_pval", np.nan)}
    text = "; ".join(f"against {null}, {p_text(p)}" for null, p in p_values.items() if not np.isnan(p))
    text = f"{FINDINGS[summary.get('controls_finding')]}\n{text.capitalize()}"
    describe(ax, view, f"Controls for {view.x_name}", text, x="deviance explained", y="gene sets")
    legend(ax)


def bend_panel(ax: Axes, view: View) -> None:
    """Draw the two segments over the cells and their curve."""
    view.need("bend")
    summary, curve = view.summary, view.table("curve")
    layers.Cells(ax, view, view["x"], view["y"]).background(np.ones(view["x"].size, bool), "Cells")
    layers.curve(ax, curve)
    x = np.array([curve["x"].min(), summary["bend_x"], curve["x"].max()])
    slopes = [summary["bend_slope_below"], 0, summary["bend_slope_above"]]
    ax.plot(
        x,
        summary["bend_y"] + slopes * (x - x[1]),
        "o-",
        color=RED,
        markevery=[1],
        ms=5,
        zorder=3.3,
        label="Two segments",
    )
    ax.axvspan(
        summary["bend_x_low"],
        summary["bend_x_high"],
        color=RED,
        alpha=0.12,
        lw=0,
        zorder=0,
        label="Interval of the break",
    )
    if view.has_ip:
        layers.ip_lines(ax, summary["ip_x"])
    describe(ax, view, "Bend", summary["bend_verdict"], x=view.x_name, y=view.y_name)
    legend(ax)
