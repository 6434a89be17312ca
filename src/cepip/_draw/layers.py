"""What the panels are built from, besides cells: curves, the band and the IP."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from .._core.arrays import Floats
from .._core.trust.verdict import percent
from .cells import CellPlot
from .style import BLUE, INDIGO, ORANGE, TEAL, dashed, ink, stroke
from .view import View

SPLIT = "Split point (IP)"


def relation_cells(ax: Axes, view: View) -> CellPlot:
    """Set up the composite against the GOI."""
    return CellPlot(ax, view, view.spots("x", "y"))


def relation_names(view: View) -> dict[str, str]:
    """Return the names of the GOI's and the composite's axes."""
    return {"x": view.x_name + scale_name(view), "y": view.y_name + scale_name(view)}


def scale_name(view: View) -> str:
    """Return what must be said of values that are not those measured."""
    return ", on the reference's scale" if view.is_rescaled else ""


def curve_name(view: View) -> str:
    """Return the name of the main curve."""
    return "Curve of the reference" if view.is_projected else "Curve of all cells"


def explainer(view: View) -> str:
    """Return what the stored share of variation is explained by."""
    return view.fitted("curve") if view.is_projected else view.x_name


def copula_cells(ax: Axes, view: View) -> CellPlot:
    """Set up the square of the two rank scales."""
    unit_square(ax)
    return CellPlot(ax, view, view.spots("u", "v"))


def unit_square(ax: Axes) -> None:
    """Let both axes run from 0 to 1."""
    ax.set(xlim=(0, 1), ylim=(0, 1), xticks=(0, 0.5, 1), yticks=(0, 0.5, 1))


def copula_names(view: View) -> dict[str, str]:
    """Return the names of the rank scales."""
    among = " in the reference" if view.is_projected else ""
    return {"x": f"rank of {view.x_name}{among}", "y": f"rank of {view.y_words}{among}"}


def line(ax: Axes, table: pd.DataFrame, label: str, color: str, *, ls: str = "-", start: float = -np.inf) -> int:
    """Draw a curve. Below `start`, where no cells support it, it is only dotted. Return the first row beyond that."""
    x, y = table["x"].to_numpy(), table["y"].to_numpy()
    if first := max(int(np.searchsorted(x, start)) - 1, 0):
        ax.plot(x[: first + 1], y[: first + 1], color=color, lw=stroke(), ls=":", zorder=3.1)
    ax.plot(x[first:], y[first:], color=color, lw=stroke(1.6), ls=ls, zorder=3.1, label=label)
    return first


def curve(
    ax: Axes, table: pd.DataFrame, label: str, color: str, *, z: float = 1.96, ls: str = "-", start: float = -np.inf
) -> None:
    """Draw a curve with its confidence ribbon."""
    first = line(ax, table, label, color, ls=ls, start=start)
    x, y, se = (table[name].to_numpy()[first:] for name in ("x", "y", "se"))
    ax.fill_between(x, y - z * se, y + z * se, color=color, alpha=0.2, lw=0, zorder=3)


def curve_of_all(ax: Axes, view: View) -> None:
    """Draw the curve that was fitted to every cell."""
    curve(ax, view.table("curve"), curve_name(view), ink(), start=view.gap_end)


def curve_of_chosen(ax: Axes, view: View, step: str, cells: str) -> str:
    """Draw a curve that was fitted to chosen cells beside that of all cells, and return the note that says so."""
    curve_of_all(ax, view)
    curve(ax, view.table(f"{step}_curve"), f"Curve of {view.fitted(cells)} only", ORANGE, ls="--", start=view.gap_end)
    return (
        f"Over all cells, {explainer(view)} explains {percent(view.summary['de'])}. The {cells}'s "
        f"{percent(view.summary[f'{step}_de'])} is inflated: its cells were chosen for agreeing."
    )


def ip_lines(ax: Axes, x: float, y: float | None = None, interval: tuple[float, float] | None = None) -> None:
    """Mark the IP on one or both axes, and shade its interval on x."""
    ax.axvline(x, zorder=3.2, label=SPLIT, **dashed(INDIGO))
    if y is not None:
        ax.axhline(y, zorder=3.2, **dashed(INDIGO))
    if interval is not None and not np.isnan(interval).any():
        ax.axvspan(*interval, color=INDIGO, alpha=0.12, lw=0, zorder=0.5, label="Interval of the IP")


def rank_trend(ax: Axes, view: View) -> None:
    """Draw how all cells run on the rank scale, to stand beside a curve of chosen ones."""
    ax.plot(*view.rank_trend, color=ink(), lw=stroke(1.3), zorder=3.1, label="Mean of all cells")


def spine(ax: Axes, view: View) -> None:
    """Draw the spine, beside the trend of all cells."""
    grid = view.table("spine")
    rank_trend(ax, view)
    label = "Spine of the reference" if view.is_projected else "Spine, of chosen cells"
    ax.plot(grid["u"].array, grid["v"].array, color=TEAL, lw=stroke(1.6), zorder=3.1, label=label)


def band(ax: Axes, view: View, *, adaptive: bool) -> None:
    """Draw the base band with dashed edges, or the adaptive one with solid edges."""
    grid, color = view.table("spine"), ORANGE if adaptive else BLUE
    u, v = grid["u"].to_numpy(), grid["v"].to_numpy()
    width = grid["delta_adapt"].to_numpy() if adaptive else view.summary["delta_base"]
    ax.plot(
        np.concatenate([u, [np.nan], u]),
        np.concatenate([v - width, [np.nan], v + width]),
        color=color,
        ls="-" if adaptive else "--",
        lw=stroke(),
        zorder=3,
        label="Adaptive band" if adaptive else "Base band",
    )


def boxes(ax: Axes, samples: list[Floats], colors: list[str]) -> None:
    """Draw box plots at 0, 1, …, with whiskers that span all values."""
    ax.set_xlim(-0.6, len(samples) - 0.4)
    if not (filled := np.flatnonzero([values.size for values in samples])).size:
        return
    low, first, median, third, high = np.array([np.quantile(samples[at], np.linspace(0, 1, 5)) for at in filled]).T
    ax.vlines(filled, low, high, color=ink(), lw=stroke(0.8), zorder=1)
    ax.bar(filled, third - first, 0.6, first, color=[colors[at] for at in filled], zorder=2)
    ax.hlines(median, filled - 0.3, filled + 0.3, color=ink(), lw=stroke(1.2), zorder=3)
    ax.use_sticky_edges = False
