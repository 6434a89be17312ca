"""Panels of the band, on the rank scale."""

from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from .._core.labels import GREY, PURPLE
from . import layers
from .canvas import INK, Panel, describe, legend
from .layers import Cells
from .view import View

_ZOOM = 0.25


def _on_copula(title: str, step: str = "band") -> Callable[[Callable[[Axes, View, Cells], str]], Panel]:
    """Make a panel from a function that draws its layers and returns its subtitle."""

    def wrap(draw: Callable[[Axes, View, Cells], str]) -> Panel:
        def panel(ax: Axes, view: View) -> None:
            view.need(step)
            subtitle = draw(ax, view, layers.copula_cells(ax, view))
            describe(ax, view, title, subtitle, **layers.copula_names(view))
            legend(ax)

        return panel

    return wrap


def _both_bands(ax: Axes, view: View) -> None:
    layers.spine(ax, view)
    layers.band(ax, view, adaptive=False)
    layers.band(ax, view, adaptive=True)
    layers.ip_lines(ax, view.summary["ip_u"], view.summary["ip_v"])


def _band_text(view: View) -> str:
    return "half-width {delta_base:.3f}, kappa = {kappa:g}, bw = {bw:g}".format_map(view.summary | view.params)


def _zoom_box(view: View) -> tuple[float, float]:
    grid, u = view.table("spine"), view.summary["ip_u"]
    return u, float(np.interp(u, grid["u"], grid["v"]))


@_on_copula("Copula")
def copula_panel(ax: Axes, view: View, cells: Cells) -> str:
    """Draw the core on the rank scale, with the spine and both bands."""
    cells.core()
    _both_bands(ax, view)
    return f"{_band_text(view)}\nIP at u = {view.summary['ip_u']:.3f}, v = {view.summary['ip_v']:.3f}"


@_on_copula("Spine")
def _spine(ax: Axes, view: View, cells: Cells) -> str:
    for code, (label, color) in list(enumerate(view.group_colors.items()))[::2]:
        cells.add(view["core_trep"] & (view.core_groups == code), label, color)
    layers.spine(ax, view)
    return f"fitted to the core's TREP cells, k = {view.summary['spine_k']:.0f}"


@_on_copula("Core")
def _core(ax: Axes, view: View, cells: Cells) -> str:
    cells.groups(view["core"], view.core_groups)
    layers.spine(ax, view)
    return f"{view.summary['n_core']:,.0f} cells"


@_on_copula("Base band")
def _base(ax: Axes, view: View, cells: Cells) -> str:
    cells.groups(view["core"], view.core_groups)
    layers.spine(ax, view)
    layers.band(ax, view, adaptive=False)
    return f"holds {view.params['coverage']:.0%} of the core; half-width {view.summary['delta_base']:.3f}"


@_on_copula("Adaptive band")
def _adaptive(ax: Axes, view: View, cells: Cells) -> str:
    cells.groups(view["core"], view.core_groups)
    _both_bands(ax, view)
    u, v = _zoom_box(view)
    height = _zoom_height(view)
    ax.add_patch(
        Rectangle((u - _ZOOM, v - height), 2 * _ZOOM, 2 * height, fill=False, color=INK, ls=":", zorder=4, label="Zoom")
    )
    return _band_text(view)


def _zoom_height(view: View) -> float:
    return view.summary["delta_base"] * (1 + view.params["kappa"]) + 1.5 * min(view.params["bw"], _ZOOM) + 0.03


@_on_copula("Widening at the IP")
def _zoom(ax: Axes, view: View, cells: Cells) -> str:
    cells.background(view["core"], "Core")
    _both_bands(ax, view)
    grid, (u, v), bw = view.table("spine"), _zoom_box(view), view.params["bw"]
    places = np.array([u, u - bw, u + bw])
    centres, widths = (np.interp(places, grid["u"], grid[name]) for name in ("v", "delta_adapt"))
    for place, centre, width, color in zip(places, centres, widths, ("#7F1D1D", PURPLE, PURPLE), strict=True):
        arrow = {"arrowstyle": "<->", "color": color, "lw": 1.3, "shrinkA": 0, "shrinkB": 0}
        ax.annotate("", (place, centre - width), (place, centre + width), arrowprops=arrow, zorder=5)
    ax.plot([], [], color="#7F1D1D", label=f"QC1: width {2 * widths[0]:.3f} at the IP")
    ax.plot([], [], color=PURPLE, label=f"QC2: {2 * widths[1]:.3f} at ± bw")
    reach = np.array([-0.035, 0.035])
    for edge in (grid["v"] - grid["delta_adapt"], grid["v"] + grid["delta_adapt"]):
        for place in places[1:]:
            height, slope = (np.interp(place, grid["u"], values) for values in (edge, np.gradient(edge, grid["u"])))
            (tangent,) = ax.plot(place + reach, height + slope * reach, color="black", lw=1.5, zorder=5)
    tangent.set_label("QC3: tangents at ± bw")
    height = _zoom_height(view)
    ax.set(xlim=(u - _ZOOM, u + _ZOOM), ylim=(v - height, v + height), aspect="auto", box_aspect=1)
    return f"u within {_ZOOM} of the IP"


@_on_copula("Candidates")
def _candidates(ax: Axes, view: View, cells: Cells) -> str:
    cells.background(view["core"] & view["pass_stage1"], "Anchors")
    cells.candidates()
    _both_bands(ax, view)
    return f"{view.summary['n_candidates']:,.0f} cells in the band are not in the core"


@_on_copula("Band")
def candidates_panel(ax: Axes, view: View, cells: Cells) -> str:
    """Draw the band with the cells that it gains and loses."""
    cells.background(view["core"] & view["pass_stage1"], "Anchors")
    cells.candidates()
    cells.original_only()
    _both_bands(ax, view)
    return _band_text(view)


@_on_copula("After the gate", "cmrf")
def gated_panel(ax: Axes, view: View, cells: Cells) -> str:
    """Draw what the gate kept and removed."""
    cells.background(view.anchors, "Anchors")
    cells.recovered()
    cells.removed()
    cells.original_only()
    _both_bands(ax, view)
    return "{n_removed:,.0f} of {n_candidates:,.0f} candidates removed".format_map(view.summary)


@_on_copula("Final Module", "cmrf")
def final_panel(ax: Axes, view: View, cells: Cells) -> str:
    """Draw the Module."""
    cells.module()
    layers.band(ax, view, adaptive=True, color=GREY)
    layers.ip_lines(ax, view.summary["ip_u"], view.summary["ip_v"])
    return "{n_module:,.0f} of {n_cells:,.0f} cells".format_map(view.summary)


PANELS = {
    "A": _spine,
    "B": _core,
    "C": _base,
    "D": _adaptive,
    "E": _zoom,
    "F": _candidates,
    "G": candidates_panel,
    "H": gated_panel,
    "I": final_panel,
}
