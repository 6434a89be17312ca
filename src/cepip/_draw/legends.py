"""Legends, in as many columns as there is room for."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure
from matplotlib.transforms import Transform

from .style import area, small
from .text import Ruler

_KEY, _KEY_PAD, _COLUMN_PAD, _ROW_PAD = 1.4, 0.4, 0.9, 0.25
"""In font sizes."""


class Entries:
    """The labelled artists of some panels, each label once, set to a width in points."""

    def __init__(self, axes: Iterable[Axes], room: float) -> None:
        size = rcParams["legend.fontsize"]
        self._ruler = ruler = Ruler(small() if size == "medium" else size)
        found = {label: key for ax in axes for key, label in zip(*ax.get_legend_handles_labels(), strict=True)}
        self._keys = list(found.values())
        self._labels = [ruler.wrap(label, room - (_KEY + _KEY_PAD) * ruler.size, 3) for label in found]
        widths = np.array([ruler.width(label) + (_KEY + _KEY_PAD + _COLUMN_PAD) * ruler.size for label in self._labels])
        fitting = (
            columns
            for columns in range(2, len(found) + 1)
            if sum(part.max() for part in np.array_split(widths, columns)) <= room + _COLUMN_PAD * ruler.size
        )
        rows = -(-len(found) // max(fitting, default=1))
        self._columns = -(-len(found) // rows) if found else 1

    @property
    def height(self) -> float:
        """In points."""
        heights = np.array([self._ruler.height(label) + 0.1 * self._ruler.size for label in self._labels])
        return float(max(part.sum() for part in np.array_split(heights, self._columns)))

    def hang(self, parent: Axes | Figure, anchor: tuple[float, float], transform: Transform) -> None:
        """Draw the legend, centred below a point."""
        if not self._keys:
            return
        spacing: dict[str, Any] = {
            "handlelength": _KEY,
            "handletextpad": _KEY_PAD,
            "columnspacing": _COLUMN_PAD,
            "labelspacing": _ROW_PAD,
            "borderpad": 0,
            "borderaxespad": 0,
        }
        legend = parent.legend(
            self._keys,
            self._labels,
            loc="upper center",
            bbox_to_anchor=anchor,
            bbox_transform=transform,
            ncols=self._columns,
            fontsize=self._ruler.size,
            frameon=False,
            scatterpoints=1,
            scatteryoffsets=[0.5],
            **spacing,
        )
        for key in legend.legend_handles:
            if isinstance(key, PathCollection):  # legible, however small the cells are drawn
                key.set(sizes=[area(26)], alpha=1, rasterized=False)
        for text in legend.get_texts():
            text.set_parse_math(False)
