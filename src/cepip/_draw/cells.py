"""Cells as points."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colorbar import Colorbar
from matplotlib.text import Annotation

from .._core.arrays import Bools, Floats
from .._read.frames import as_floats, column, is_numeric, levels_of, texts
from .._runtime.errors import counted
from .canvas import colorbar
from .palette import CORE, IN_BASE_BAND, IN_WIDENING, CellStyle, column_kinds
from .spots import Spots
from .style import area, backing, faint, ink, is_dark, lightness, small, stroke
from .text import entry
from .view import View

BELOW = 1.6
"""The height of grey cells. Below the ticks, at 1.5, they would take a second image in a PDF."""
_MAX_LEVELS = 12
_RASTER_FROM = 1000
_THINNED = 4
"""The area of a point that stands for its neighbours too, and must leave no holes between them."""
_ALL_IN_ONE = 1600
"""The area of a pile that holds every cell."""


class CellPlot:
    """Draws kinds of cells in one pair of coordinates, with their counts in the legend.

    A pile of identical cells is a disc whose area shows its size, and the largest is labelled with its count.
    """

    def __init__(self, ax: Axes, view: View, spots: Spots, noun: str = "cell") -> None:
        self.ax, self.view, self.spots, self.noun = ax, view, spots, noun
        self.size = area(float(np.clip(300 / np.sqrt(spots.x.size + 1), 1.2, 14)))
        self._piled, self._pile_z = np.zeros(len(spots.pile_places)), 2.99
        self._pile_label: Annotation | None = None

    def add(self, cells: Bools, kind: CellStyle, *, scale: float = 1, z: float = 2, alpha: float = 0.8) -> None:
        """Draw some of the cells."""
        shown, is_cross = self.spots.visible(cells), kind.marker == "x"
        is_lost = not is_cross and is_dark() and lightness(kind.color) < 0.25
        is_thinned = shown.size < (count := np.count_nonzero(cells))
        self._add_piles(cells, kind.color)
        self.ax.scatter(
            self.spots.x[shown],
            self.spots.y[shown],
            s=area(_THINNED) if is_thinned else self.size * scale * (1.6 if kind.marker == "v" else 1),
            color=kind.color,
            marker=kind.marker,
            linewidths=stroke(0.6) if is_cross else stroke(0.3) if is_lost else 0,
            edgecolors=ink(0.7) if is_lost else None,
            alpha=1 if is_thinned else alpha,
            zorder=z,
            label=f"{entry(kind.name)} ({count:,})",
            rasterized=self.spots.x.size > _RASTER_FROM,
        )

    def rest(self, cells: Bools, name: str) -> None:
        """Draw cells in grey, below the others."""
        self.add(cells, CellStyle(name, faint()), z=BELOW)

    def labelled(self, name: str, *codes: int) -> None:
        """Draw the cells with some of the codes of a stored label, or with any."""
        kinds = list(self.view.kinds(name).values())
        for code in codes or range(len(kinds)):
            self.add(self.view[name] == code, kinds[code])

    def shaded(
        self, values: Floats, label: str, cmap: str | None = None, limits: tuple[float, float] | None = None
    ) -> Colorbar:
        """Draw the cells that have a value in its colour, with a colour bar. A pile has its cells' mean."""
        known = np.isfinite(values)
        shown, (low, high) = self.spots.visible(known), limits or (None, None)
        points = self.ax.scatter(
            self.spots.x[shown], self.spots.y[shown], self.size, values[shown], cmap=cmap, vmin=low, vmax=high, lw=0
        )
        points.set(zorder=2, rasterized=True)
        means = self.spots.pile_sums(np.where(known, values, 0)) / np.maximum(self.spots.pile_sums(known), 1)
        if shown.size:
            self._add_piles(known, points.to_rgba(means))
        return colorbar(self.ax, points, label)

    def by_column(self, name: str) -> None:
        """Colour the cells by a column of `.obs`, as scanpy does. Of many levels, the smallest are grey."""
        values = column(self.view.stored.adata.obs, name, "color").iloc[self.view.rows]
        if is_numeric(values) and values.dtype.kind != "b":
            is_drawn = np.isfinite(numbers := as_floats(values))
            self.shaded(numbers, name)
        else:
            (codes, levels), kinds = levels_of(values), column_kinds(self.view.stored.adata, name)
            largest = np.sort(np.argsort(-np.bincount(codes[codes >= 0]), kind="stable")[:_MAX_LEVELS])
            for code, level in zip(largest, texts(levels[largest]), strict=True):
                self.add(codes == code, kinds[level])
            if (others := ~np.isin(codes, largest) & (codes >= 0)).any():
                self.rest(others, counted(len(levels) - largest.size, "other level"))
            is_drawn = codes >= 0
        if not is_drawn.all():
            self.rest(~is_drawn, "No value")

    def core(self) -> None:
        """Draw the core over the other cells."""
        self.add(self.view["core"], CORE)
        self.rest(~self.view["core"], "Not in the core")

    def anchors(self) -> None:
        """Draw the core cells in the band, which are known before the classes are stored."""
        self.add(self.view.anchors, self.view.kinds("cell_class")["Original + Refined"])

    def original_only(self) -> None:
        """Draw the core cells outside the band."""
        self.add(self.view["core"] & ~self.view["pass_stage1"], self.view.kinds("cell_class")["Original only"])

    def candidates(self) -> None:
        """Draw the candidates, apart by whether they needed the widening."""
        self.add(self.view.candidates & self.view.in_base_band, IN_BASE_BAND, z=2.3)
        self.add(self.view.candidates & ~self.view.in_base_band, IN_WIDENING, z=2.3)

    def removed(self) -> None:
        """Draw the candidates that the gate removed as crosses."""
        self.add(self.view.candidates & ~self.view.recovered, CellStyle("Removed", ink(), "x"), scale=1.2, z=2.5)

    def _add_piles(self, cells: Bools, colors: str | Floats) -> None:
        """Grow the piles by a ring of these cells. `colors` is one for all piles, or a row for each."""
        added = self.spots.pile_sums(cells)
        self._piled += added
        if not (grown := np.flatnonzero(added)).size:
            return
        self._pile_z -= 0.01
        self.ax.scatter(
            self.spots.pile_places[grown, 0],
            self.spots.pile_places[grown, 1],
            self._pile_area(self._piled[grown]),
            color=colors if isinstance(colors, str) else colors[grown],
            edgecolors=ink(),
            lw=stroke(0.4),
            zorder=self._pile_z,
        )
        if added[0]:
            self._label_pile(int(self._piled[0]))

    def _pile_area(self, counts: Floats | int) -> Floats:
        return 2 * self.size + area(_ALL_IN_ONE) * np.asarray(counts) / self.spots.x.size

    def _label_pile(self, count: int) -> None:
        if self._pile_label is not None:
            self._pile_label.remove()
        x, y = self.spots.pile_places[0]
        sign = -1 if x > (np.nanmin(self.spots.x) + np.nanmax(self.spots.x)) / 2 else 1
        self._pile_label = self.ax.annotate(
            counted(count, self.noun),
            (x, y),
            (sign * (np.sqrt(self._pile_area(count)) + small()) / 2, 0),
            textcoords="offset points",
            ha="left" if sign > 0 else "right",
            va="center",
            size=small(),
            bbox=backing(),
            zorder=6,
        )
        self._pile_label.set_in_layout(False)
