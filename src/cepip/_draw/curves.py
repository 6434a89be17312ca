"""Panels of the fitted curves."""

import numpy as np
from matplotlib.axes import Axes

from .._core.labels import GREY, NAVY, PURPLE, RED, four_groups
from . import layers
from .canvas import CLEAR, INK, SMALL, describe, legend, name_ticks
from .view import View


def prss_panel(ax: Axes, view: View) -> None:
    """Draw the score of each basis size, and mark the one chosen."""
    view.need("fit")
    table = view.table("prss")
    score = "rss" if table["prss"].isna().all() else "prss"
    best = table[table["selected"]].iloc[0]
    ax.plot(table["k"], table[score], "o-", color=NAVY, ms=4, lw=1.2)
    ax.scatter(best["k"], best[score], s=90, color=RED, zorder=3)
    ax.annotate(
        f"k = {best['k']}",
        (best["k"], best[score]),
        (0, 10),
        textcoords="offset points",
        ha="center",
        size=9,
        color=RED,
        bbox=CLEAR,
    )
    ax.set_xticks(table["k"])
    ax.margins(0.08, 0.12)
    ax.ticklabel_format(axis="y", useOffset=False, style="plain")
    describe(ax, view, f"Basis size for {view.x_name}", _fit_text(view), x="k", y=score.upper())


def _fit_text(view: View, prefix: str = "", cells: str = "n_cells") -> str:
    values = view.summary
    return f"{values[cells]:,.0f} cells, k = {values[f'{prefix}k']:.0f}, DE = {values[f'{prefix}de']:.3f}"


def _ip_text(view: View) -> str:
    if not view.has_ip:
        return view.reason("inflection_point")
    return "IP at x = {ip_x:.3f}, y = {ip_y:.3f}; IPRS {iprs:.2f} ({iprs_tier})".format_map(view.summary)


def _mark_ip(ax: Axes, view: View, *, both: bool = True) -> None:
    if view.has_ip:
        values = view.summary
        layers.ip_lines(ax, values["ip_x"], values["ip_y"] if both else None, (values["ip_x_low"], values["ip_x_high"]))


def fit_panel(ax: Axes, view: View, *, color: str | None = None) -> None:
    """Draw all cells around the fit that the IP comes from."""
    view.need("fit")
    own_fit = not view.table("ip_curve").empty
    cells, trep = layers.Cells(ax, view, view["x"], view["y"]), view["ip_trep" if own_fit else "trep"]
    if color is not None:
        cells.levels(*view.levels(color))
    elif view.has_ip:
        cells.groups(np.ones_like(trep), four_groups(view["ip_side"], trep))
    else:
        cells.add(trep, "TREP", PURPLE)
        cells.background(~trep, "non-TREP")
    layers.curve(ax, view.table("ip_curve" if own_fit else "curve"))
    _mark_ip(ax, view)
    text = f"{_fit_text(view)}, {view.summary['n_trep']:,.0f} TREP\n{_ip_text(view)}"
    text += f"\nDrawn: the IP's own fit, with k = {view.params['ip_k']}" if own_fit else ""
    describe(ax, view, "Fit", text, x=view.x_name, y=view.y_name)
    legend(ax)


def core_panel(ax: Axes, view: View) -> None:
    """Draw the core with its own curve, or all cells if there is no core or no IP."""
    if view.reason("skcs") or not view.has_ip:
        fit_panel(ax, view)
        return
    layers.Cells(ax, view, view["x"], view["y"]).core()
    layers.curve(ax, view.table("core_curve"))
    _mark_ip(ax, view)
    describe(ax, view, "Core", f"{_fit_text(view, 'core_', 'n_core')}\n{_ip_text(view)}", x=view.x_name, y=view.y_name)
    legend(ax)


def residual_panel(ax: Axes, view: View, *, binned: bool = False) -> None:
    """Draw the residual curve, optionally with the residuals' means in bins."""
    grid = view.table("residual_curve")
    if grid.empty:
        view.need("inflection_point")
    top, z = view["top_ep"], view.params["z"]
    residuals = view["y"] - view["ip_fitted" if "ip_fitted" in view.stored.cell_values else "fitted"]
    layers.Cells(ax, view, view["x"], residuals).add(top, "Top-EP cells", GREY)
    layers.curve(ax, grid, color=layers.BLUE, ribbon=layers.BLUE, label="R(x)", z=z)
    ax.axhline(0, color=INK, lw=0.8, zorder=3)
    if binned and top.sum() >= 100:
        x = view["x"][top]
        bins = np.unique(np.searchsorted(np.quantile(x, np.linspace(0, 1, 21)[1:-1]), x), return_inverse=True)[1]
        means = (np.bincount(bins, values) / np.bincount(bins) for values in (x, residuals[top]))
        ax.plot(*means, "o", color=INK, ms=3, zorder=3.3, label="Binned means")
    _mark_ip(ax, view, both=False)
    spread = np.percentile(residuals[top], [1, 99]) if top.any() else ()
    shown = np.concatenate([grid["y"] - z * grid["se"], grid["y"] + z * grid["se"], spread])
    ax.set_ylim(shown.min() - 0.05 * np.ptp(shown), shown.max() + 0.05 * np.ptp(shown))
    scores = ", ".join(f"C{i} {view.summary[f'c{i}']:.2f}" for i in range(1, 6)) if view.has_ip else ""
    describe(ax, view, "Residuals", f"{_ip_text(view)}\n{scores}", x=view.x_name, y=f"residual of {view.y_name}")
    legend(ax)


def _refit(ax: Axes, view: View) -> None:
    view.need("validate")
    cells = layers.Cells(ax, view, view["x"], view["y"])
    cells.groups(view.anchors, view["validate_group"])
    cells.recovered()
    layers.curve(ax, view.table("validate_curve"))
    _mark_ip(ax, view)
    describe(ax, view, "Refit on the Module", _fit_text(view, "validate_", "n_module"), x=view.x_name, y=view.y_name)
    legend(ax)


def _agreement(ax: Axes, view: View) -> None:
    view.need("validate")
    counts = view.table("validation")["n_cells"].to_numpy().reshape(4, 4)
    ax.imshow(counts, cmap="Blues", vmin=0)
    for (row, column), count in np.ndenumerate(counts):
        ax.text(
            column,
            row,
            f"{count:,}",
            ha="center",
            va="center",
            size=SMALL,
            color="white" if count > 0.6 * counts.max() else INK,
        )
    for axis in (ax.xaxis, ax.yaxis):
        name_ticks(axis, range(4), (name.replace(" ", "\n") for name in view.group_colors))
    title = f"Agreement {view.summary['validate_agreement']:.1%}"
    describe(ax, view, title, f"{counts.sum():,} anchors", x="refitted on the Module", y="fitted on the core")


VALIDATION_PANELS = {"A": _refit, "B": _agreement}
