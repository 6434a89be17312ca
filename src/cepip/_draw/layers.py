"""What the panels are built from: cells, curves, the band and the IP."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.typing import ColorType

from .._core.arrays import Bools, Floats, Ints
from .._core.labels import GREY, PURPLE
from .canvas import INK
from .view import View

INDIGO, TEAL, BLUE, ORANGE, CHARCOAL = "#4F46E5", "#0F766E", "#2563EB", "#EA580C", "#374151"

_MAX_LEVELS = 8
_RASTER_FROM = 2000
_THIN_FROM, _THIN_GRID = 50_000, 400


class Cells:
    """Draws groups of cells in one pair of coordinates, with their counts in the legend."""

    def __init__(self, ax: Axes, view: View, x: Floats, y: Floats) -> None:
        self.ax, self.view, self.x, self.y = ax, view, x, y
        self.size = float(np.clip(350 / np.sqrt(x.size + 1), 1.2, 16))

    def add(
        self, cells: Bools, label: str, color: ColorType, marker: str = "o", *, scale: float = 1, z: float = 2
    ) -> None:
        """Draw some of the cells."""
        shown = self.visible(cells)
        self.ax.scatter(
            self.x[shown],
            self.y[shown],
            s=self.size * scale,
            color=color,
            marker=marker,
            linewidths=0.7 if marker == "x" else 0,
            alpha=0.8,
            zorder=z,
            label=f"{label} ({np.count_nonzero(cells):,})",
            rasterized=self.x.size > _RASTER_FROM,
        )

    def visible(self, cells: Bools) -> Ints:
        """Return the cells to draw. Of very many, those that would lie on top of each other are drawn once."""
        shown = np.flatnonzero(cells)
        if shown.size < _THIN_FROM:
            return shown
        column, row = (
            ((values - values.min()) * (_THIN_GRID / (np.ptp(values) or 1))).astype(np.int64)
            for values in (self.x[shown], self.y[shown])
        )
        spots = np.full((_THIN_GRID + 1) ** 2, -1)
        spots[column * (_THIN_GRID + 1) + row] = shown
        return spots[spots >= 0]

    def background(self, cells: Bools, label: str = "Other") -> None:
        """Draw cells in grey, below the rest."""
        self.add(cells, label, GREY, z=1)

    def groups(self, cells: Bools, codes: Ints) -> None:
        """Draw cells in the four groups, TREP on top."""
        for code, (label, color) in enumerate(self.view.group_colors.items()):
            self.add(cells & (codes == code), label, color, z=2.2 - code % 2 / 10)

    def levels(self, codes: Ints, names: pd.Index) -> None:
        """Draw the largest levels of a column in colours, and the rest in grey."""
        import seaborn

        largest = np.sort(np.argsort(-np.bincount(codes[codes >= 0]), kind="stable")[:_MAX_LEVELS])
        colors = seaborn.color_palette("colorblind")
        for code, color in zip(largest, colors[:7] + colors[8:], strict=False):  # the eighth is grey
            self.add(codes == code, str(names[code]).lstrip("_"), color)
        if (rest := ~np.isin(codes, largest)).any():
            self.background(rest)

    def core(self) -> None:
        """Draw the core in its four groups, or in purple without an IP, over the other cells."""
        if self.view.has_ip and not self.view.reason("skcs"):
            self.groups(self.view["core"], self.view.core_groups)
        else:
            self.add(self.view["core"], "Core", PURPLE)
        self.background(~self.view["core"], "Not in the core")

    def recovered(self) -> None:
        """Draw the Recovered cells as diamonds."""
        self.add(self.view.recovered, "Recovered", self.view.class_colors["Recovered"], "D", z=2.4)

    def original_only(self) -> None:
        """Draw the core cells outside the band as triangles."""
        cells = self.view["core"] & ~self.view["pass_stage1"]
        self.add(cells, "Original only", self.view.class_colors["Original only"], "v", scale=1.8, z=2.5)

    def candidates(self) -> None:
        """Draw the candidates, apart by whether they needed the widening."""
        in_base = np.abs(self.view["v"] - self.view["spine"]) <= self.view.summary["delta_base"]
        self.add(self.view.candidates & in_base, "Candidates, base band", BLUE, z=2.3)
        self.add(self.view.candidates & ~in_base, "Candidates, widening", CHARCOAL, z=2.3)

    def removed(self) -> None:
        """Draw the candidates that the gate removed as crosses."""
        self.add(self.view.candidates & ~self.view.recovered, "Removed", "black", "x", scale=1.3, z=2.5)

    def module(self) -> None:
        """Draw the anchors in their four groups, and the Recovered cells."""
        self.groups(self.view.anchors, self.view.core_groups)
        self.recovered()


def copula_cells(ax: Axes, view: View) -> Cells:
    """Set up the square of the two rank scales."""
    ax.set(xlim=(0, 1), ylim=(0, 1), aspect="equal")
    return Cells(ax, view, view["u"], view["v"])


def copula_names(view: View) -> dict[str, str]:
    """Return the names of its axes."""
    return {"x": f"u: rank of {view.x_name}", "y": f"v: rank of {view.y_name}"}


def curve(
    ax: Axes,
    table: pd.DataFrame,
    *,
    color: str = "black",
    ribbon: str = "#6B7280",
    label: str = "Curve",
    z: float = 1.96,
) -> None:
    """Draw a curve with its confidence ribbon."""
    ax.fill_between(
        table["x"], table["y"] - z * table["se"], table["y"] + z * table["se"], color=ribbon, alpha=0.3, lw=0, zorder=3
    )
    ax.plot(table["x"], table["y"], color=color, lw=1.5, zorder=3.1, label=label)


def ip_lines(ax: Axes, x: float, y: float | None = None, interval: tuple[float, float] | None = None) -> None:
    """Mark the IP on one or both axes, and shade its interval on x."""
    ax.axvline(x, color=INDIGO, ls="--", lw=1, zorder=3.2, label="IP")
    if y is not None:
        ax.axhline(y, color=INK, ls="--", lw=1, zorder=3.2)
    if interval is not None and not np.isnan(interval).any():
        ax.axvspan(*interval, color=INDIGO, alpha=0.13, lw=0, zorder=0.5)


def spine(ax: Axes, view: View, color: str = TEAL) -> None:
    """Draw the spine."""
    grid = view.table("spine")
    ax.plot(grid["u"], grid["v"], color=color, lw=1.6, zorder=3.1, label="Spine")


def band(ax: Axes, view: View, *, adaptive: bool, color: str | None = None) -> None:
    """Draw the base band with dashed edges, or the adaptive one with solid edges."""
    grid, color = view.table("spine"), color or (ORANGE if adaptive else BLUE)
    width = grid["delta_adapt"] if adaptive else view.summary["delta_base"]
    edges = np.column_stack([grid["v"] - width, grid["v"] + width])
    ax.fill_between(grid["u"], *edges.T, color=color, alpha=0.09, lw=0, zorder=0.6)
    lines = ax.plot(grid["u"], edges, color=color, ls="-" if adaptive else "--", lw=1, zorder=3)
    lines[0].set_label("Adaptive band" if adaptive else "Base band")


def boxes(ax: Axes, samples: list[Floats], colors: list[str]) -> None:
    """Draw box plots at 0, 1, …, with whiskers that span all values."""
    filled = [place for place, values in enumerate(samples) if values.size]
    drawn = (
        ax.boxplot(
            [samples[place] for place in filled],
            positions=filled,
            widths=0.6,
            whis=(0, 100),
            patch_artist=True,
            medianprops={"color": INK},
            manage_ticks=False,
        )
        if filled
        else {"boxes": []}
    )
    for box, place in zip(drawn["boxes"], filled, strict=True):
        box.set(facecolor=colors[place], alpha=0.75)
    ax.set_xlim(-0.6, len(samples) - 0.4)
