"""Panels of the band, on the rank scale."""

from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from .._core.labels import MODULE_GROUPS, RECOVERED
from . import layers
from .canvas import Panel, describe
from .cells import CellPlot
from .palette import CORE, SPINE_CELLS
from .style import RED, ink, stroke
from .view import View

_ZOOM = 0.25


def _on_copula(title: str, step: str = "band") -> Callable[[Callable[[Axes, View, CellPlot], str]], Panel]:
    """Make a panel from a function that draws its layers and returns its note."""

    def wrap(draw: Callable[[Axes, View, CellPlot], str]) -> Panel:
        def panel(ax: Axes, view: View) -> None:
            view.need(step)
            note = draw(ax, view, layers.copula_cells(ax, view))
            describe(ax, view, title, note, **layers.copula_names(view))

        return panel

    return wrap


def _both_bands(ax: Axes, view: View) -> None:
    layers.spine(ax, view)
    layers.band(ax, view, adaptive=False)
    layers.band(ax, view, adaptive=True)
    layers.ip_lines(ax, view.summary["ip_u"], view.summary["ip_v"])


def _band_text(view: View) -> str:
    return "Half-width {delta_base:.3f}, and {kappa:.0%} more at the IP".format_map(view.summary | view.params)


def _zoom_box(view: View) -> tuple[float, float, float]:
    """Return its centre, and half of its height."""
    grid, u = view.table("spine"), view.summary["ip_u"]
    height = view.summary["delta_base"] * (1 + view.params["kappa"]) + 1.5 * min(view.params["bw"], _ZOOM) + 0.03
    return u, float(np.interp(u, grid["u"], grid["v"])), height


@_on_copula("The cells by rank")
def copula_panel(ax: Axes, view: View, cells: CellPlot) -> str:
    """Draw the core on the rank scale, with the spine and both bands."""
    cells.core()
    _both_bands(ax, view)
    return f"{_band_text(view)}, whose ranks are {view.summary['ip_u']:.2f} and {view.summary['ip_v']:.2f}"


@_on_copula("Spine")
def _spine(ax: Axes, view: View, cells: CellPlot) -> str:
    cells.add(view["core_trep"], SPINE_CELLS)
    layers.spine(ax, view)
    cells_fitted = "such cells of the reference" if view.is_projected else "these cells only"
    return f"Fitted to {cells_fitted}, k = {view.summary['spine_k']:.0f}"


@_on_copula("Core")
def _core(ax: Axes, view: View, cells: CellPlot) -> str:
    cells.core()
    layers.spine(ax, view)
    return "{n_core:,.0f} of {n_cells:,.0f} cells, chosen for agreeing".format_map(view.summary)


@_on_copula("Base band")
def _base(ax: Axes, view: View, cells: CellPlot) -> str:
    cells.add(view["core"], CORE)
    layers.spine(ax, view)
    layers.band(ax, view, adaptive=False)
    return f"Holds {view.params['coverage']:.0%} of {view.fitted('core')}"


@_on_copula("Adaptive band")
def _adaptive(ax: Axes, view: View, cells: CellPlot) -> str:
    cells.add(view["core"], CORE)
    _both_bands(ax, view)
    u, v, height = _zoom_box(view)
    corner = u - _ZOOM, v - height
    ax.add_artist(Rectangle(corner, 2 * _ZOOM, 2 * height, fill=False, color=ink(), ls=":", lw=stroke(), zorder=4))
    return f"{_band_text(view)}. Dotted: the zoom"


@_on_copula("Zoom on the widening")
def _zoom(ax: Axes, view: View, cells: CellPlot) -> str:
    (u, v, height), grid, bw = _zoom_box(view), view.table("spine"), view.params["bw"]
    ax.set(xlim=(u - _ZOOM, u + _ZOOM), ylim=(v - height, v + height))
    for axis, centre, half in ((ax.xaxis, u, _ZOOM), (ax.yaxis, v, height)):
        axis.set_ticks(np.round(centre + np.array([-0.7, 0, 0.7]) * half, 2))
    cells.add(view["core"], CORE, alpha=0.4)
    _both_bands(ax, view)
    places = np.array([u, u - bw, u + bw])
    centres, widths = (np.interp(places, grid["u"], grid[name]) for name in ("v", "delta_adapt"))
    ax.vlines(places, centres - widths, centres + widths, color=RED, lw=stroke(1.3), zorder=5, label="Widths")
    reach, tangents = np.array([-0.035, 0.035, np.nan]), []
    for edge in (grid["v"] - grid["delta_adapt"], grid["v"] + grid["delta_adapt"]):
        for place in places[1:]:
            level, slope = (np.interp(place, grid["u"], values) for values in (edge, np.gradient(edge, grid["u"])))
            tangents.append([place + reach, level + slope * reach])
    ax.plot(*np.hstack(tangents), color=ink(0.6), lw=stroke(2.5), zorder=5, label="Tangents")
    return f"{2 * widths[0]:.3f} wide at the IP, and {2 * widths[1]:.3f} at ± {bw:g}"


@_on_copula("Candidates")
def _candidates(ax: Axes, view: View, cells: CellPlot) -> str:
    cells.anchors()
    cells.candidates()
    _both_bands(ax, view)
    return f"{view.summary['n_candidates']:,.0f} cells are in the band, but not in the core"


@_on_copula("Band")
def candidates_panel(ax: Axes, view: View, cells: CellPlot) -> str:
    """Draw the band with the cells that it gains and loses."""
    cells.anchors()
    cells.candidates()
    cells.original_only()
    _both_bands(ax, view)
    lost = view.summary["n_core"] - view.summary["n_anchors"]
    return f"It adds {view.summary['n_candidates']:,.0f} candidates, and drops {lost:,.0f} core cells"


@_on_copula("After the gate", "cmrf")
def gated_panel(ax: Axes, view: View, cells: CellPlot) -> str:
    """Draw what the gate kept and removed."""
    cells.anchors()
    cells.labelled("cell_class", RECOVERED)
    cells.removed()
    cells.original_only()
    _both_bands(ax, view)
    return "{n_removed:,.0f} of {n_candidates:,.0f} candidates removed".format_map(view.summary)


@_on_copula("Final Module", "cmrf")
def final_panel(ax: Axes, view: View, cells: CellPlot) -> str:
    """Draw the Module."""
    cells.labelled("group", *MODULE_GROUPS)
    cells.rest(~view["in_module"], "Not in the Module")
    layers.band(ax, view, adaptive=True)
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
