"""Panels of the fitted curves."""

import numpy as np
from matplotlib.axes import Axes

from .._core.arrays import Bools
from .._core.labels import MODULE_GROUPS
from .._core.trust.verdict import percent
from .._runtime.errors import counted
from . import layers
from .canvas import describe
from .cells import CellPlot
from .palette import TOP_EP
from .spots import Spots, binned_means
from .style import BLUE, ORANGE, RED, area, ink, small, stroke
from .text import p_text
from .ticks import name_ticks
from .view import View


def prss_panel(ax: Axes, view: View) -> None:
    """Draw the score of each basis size, and mark the one chosen."""
    view.need("fit")
    table = view.table("prss")
    score = "rss" if table["prss"].isna().all() else "prss"
    best = table[table["selected"]].iloc[0]
    ax.plot(table["k"].array, table[score].array, "o-", color=BLUE, ms=np.sqrt(area(16)), lw=stroke(1.2))
    ax.scatter(best["k"], best[score], s=area(90), color=RED, zorder=3, label=f"Chosen: k = {best['k']}")
    ax.locator_params("x", integer=True, min_n_ticks=1)
    ax.margins(0.08, 0.12)
    ax.ticklabel_format(axis="y", useOffset=False, style="plain")
    y = "penalised error (PRSS)" if score == "prss" else "squared error (RSS)"
    describe(ax, view, "Flexibility of the curve", _explains(view), x="basis size k", y=y)


def _explains(view: View) -> str:
    share, at_depth = (view.summary.get(name, np.nan) for name in ("de", "controls_de_depth_adjusted"))
    is_less = at_depth < share and percent(at_depth) != percent(share)
    aside = f" ({percent(at_depth)} at equal depth)" if is_less else ""
    cells = counted(view.summary["n_cells"], "cell")
    if view.is_projected:
        return f"The reference's curve explains {percent(share)} of the partners' variation in these {cells}."
    return f"{view.x_name} explains {percent(share)} of its partners' variation, over all {cells}{aside}."


def _mark_ip(ax: Axes, view: View, *, both: bool = True) -> None:
    """Shade the bootstrap's interval if there is one, since the analytic one is too narrow."""
    if view.has_ip:
        values = view.summary
        source = "ip_x_boot" if np.isfinite(values.get("ip_x_boot_low", np.nan)) else "ip_x"
        interval = values[f"{source}_low"], values[f"{source}_high"]
        layers.ip_lines(ax, values["ip_x"], values["ip_y"] if both else None, interval)


def fit_panel(ax: Axes, view: View, *, color: str | None = None, trep: bool = False) -> None:
    """Draw all cells, in their states, around the curve of all cells."""
    view.need("fit")
    cells, own_fit = layers.relation_cells(ax, view), view.table("ip_curve")
    if color is not None:
        cells.by_column(color)
    elif trep:
        _trep_cells(cells, view, view["trep" if own_fit.empty else "ip_trep"])
    elif view.has_ip:
        cells.labelled("ip_side")
    else:
        cells.rest(np.ones(view.rows.size, bool), "Cells")
    layers.curve_of_all(ax, view)
    if not own_fit.empty:
        whose = "The reference's IP curve" if view.is_projected else "The IP's own curve"
        layers.curve(ax, own_fit, f"{whose}, k = {view.params['ip_k']}", BLUE, ls="--")
    _mark_ip(ax, view)
    notes = [_explains(view)]
    if view.has_all_cells and (zeros := np.mean(view["x_observed" if view.is_rescaled else "x"] == 0)) >= 0.05:
        notes.append(f"{view.x_name} is 0 in {zeros:.0%} of them.")
    if "bend" in view.stored.steps and not view.reason("bend"):
        p = view.summary["bend_pval"]
        notes.append(f"{'The slope changes' if view.has_bend else 'No evidence of a bend'} ({p_text(p)}).")
    if not view.has_ip and "inflection_point" in view.stored.steps:
        where = " in the reference" if view.is_projected else ""
        notes.append(f"No states{where}: {view.reason('inflection_point').removeprefix('no IP: ')}")
    describe(ax, view, f"{view.x_name} and its partners", " ".join(notes), **layers.relation_names(view))


def _trep_cells(cells: CellPlot, view: View, is_trep: Bools) -> None:
    if not view.has_ip:
        cells.add(is_trep, TOP_EP)
        cells.rest(~is_trep, "Other cells")
        return
    if not view.stored.entry["uses_cmrf"]:  # the four groups are then these very cells
        cells.labelled("group")
        return
    for code, kind in enumerate(view.kinds("ip_side").values()):
        in_state = view["ip_side"] == code
        cells.add(in_state & is_trep, kind._replace(name=f"{kind.name}, TREP"), z=2.2, alpha=1)
        cells.add(in_state & ~is_trep, kind._replace(name=f"{kind.name}, not TREP", marker="x"), scale=0.6, alpha=0.45)


def core_panel(ax: Axes, view: View) -> None:
    """Draw the core's curve beside that of all cells, or the fit if there is no core or no IP."""
    if view.reason("skcs") or not view.has_ip:
        fit_panel(ax, view)
        return
    layers.relation_cells(ax, view).core()
    note = layers.curve_of_chosen(ax, view, "core", "core")
    _mark_ip(ax, view)
    describe(ax, view, "All cells, and the core", note, **layers.relation_names(view))


def residual_panel(ax: Axes, view: View, *, binned: bool = False) -> None:
    """Draw the residual curve, optionally with the residuals' means in bins."""
    grid = view.table("residual_curve")
    if grid.empty:
        view.need("inflection_point")
    top, z = view["top_ep"], view.params["z"]
    residuals = view["y"] - view["ip_fitted" if "ip_fitted" in view.stored.cell_values else "fitted"]
    CellPlot(ax, view, Spots(view["x"], residuals)).add(top, TOP_EP)
    ax.axhline(0, color=ink(), lw=stroke(1.6), zorder=3, label=layers.curve_name(view))
    chosen = view.fitted("best-explained")
    layers.curve(ax, grid, f"Curve of {chosen} only", ORANGE, z=z, ls="-.", start=view.gap_end)
    if binned and top.sum() >= 100:
        means = binned_means(view["x"][top], residuals[top], 20)
        label = "Means of the points in bins" if view.is_projected else "Their means in bins"
        ax.plot(*means, "o", color=ink(), ms=np.sqrt(area(7)), zorder=3.3, label=label)
    _mark_ip(ax, view, both=False)
    spread = np.percentile(residuals[top], [1, 99]) if top.any() else ()
    shown = np.concatenate([grid["y"] - z * grid["se"], grid["y"] + z * grid["se"], spread])
    ax.set_ylim(shown.min() - 0.05 * np.ptp(shown), shown.max() + 0.05 * np.ptp(shown))
    note = view.reason("inflection_point")
    if view.has_ip:
        parts = "" if binned else "; parts " + ", ".join(f"{view.summary[f'c{i}']:.2f}" for i in range(1, 6))
        note = (
            f"{chosen.capitalize()} cells cross the curve at {view.summary['ip_x']:.2f}, with a clarity of "
            f"{view.summary['iprs']:.2f} (IPRS{parts}). That is no sign of a bend, or of strength."
        )
    describe(ax, view, "Where the states split", note, x=layers.relation_names(view)["x"], y="distance from the curve")


def _refit(ax: Axes, view: View) -> None:
    view.need("validate")
    cells = layers.relation_cells(ax, view)
    cells.labelled("group", *MODULE_GROUPS)
    cells.rest(~view["in_module"], "Not in the Module")
    note = layers.curve_of_chosen(ax, view, "validate", "Module")
    _mark_ip(ax, view)
    describe(ax, view, "Refit on the Module", note, **layers.relation_names(view))


def _agreement(ax: Axes, view: View) -> None:
    view.need("validate")
    counts = view.table("validation")["n_cells"].to_numpy().reshape(4, 4)
    ax.pcolormesh(np.arange(4), np.arange(4), counts, cmap="Blues", vmin=0)
    ax.invert_yaxis()
    for (row, column), count in np.ndenumerate(counts):
        if row // 2 == column // 2:  # the refit leaves each cell's state as it is
            color = "white" if count > 0.6 * counts.max() else "black"
            ax.text(column, row, f"{count:,}", ha="center", va="center", size=small(), color=color)
    for axis in (ax.xaxis, ax.yaxis):
        name_ticks(axis, range(4), (kind.name.replace(", ", ",\n") for kind in view.kinds("validate_group").values()))
    title = f"{view.summary['validate_agreement']:.1%} keep their label"
    note = f"{counts.sum():,} anchors, by state and by whether each fit explains them best"
    describe(ax, view, title, note, x="refitted on the Module", y="fitted on the core")


VALIDATION_PANELS = {"A": _refit, "B": _agreement}
