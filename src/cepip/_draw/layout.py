"""The room that a panel has and needs, in points.

It is reckoned from the text, since matplotlib's layout engines would draw every figure three times.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from .._core.arrays import Array
from .style import em, small
from .text import LINE, Ruler
from .ticks import NAME_LINE, name_ticks, tick_depth

_SIDE, _GAP = 24, 0.6
"""Of a panel's square, and around its text, in font sizes."""
_TEXT_ROWS = 15
"""What title, notes, axis and legend take of a panel's height at most, in font sizes."""
BAR = (1.03, 0.15, 0.035, 0.7)
"""The place of a colour bar, in fractions of its panel."""


class Margins(NamedTuple):
    """What a panel's text takes on each side."""

    left: float
    right: float
    top: float
    bottom: float


def side() -> float:
    """Return the side of a panel in a figure of ours."""
    return _SIDE * em()


def axis_depth(axis: Axis) -> float:
    """Return how far an axis reaches out, with its label."""
    if not axis.axes.axison:
        return 0
    label = Ruler(axis.label.get_fontsize()).height(axis.label.get_text())
    return tick_depth(axis) + (axis.labelpad if label else 0) + label


def right_depth(ax: Axes) -> float:
    """Return the room for a colour bar, or for half of the last tick's label."""
    bars = (_present_size(ax)[0] * (BAR[0] + BAR[2] - 1) + axis_depth(bar.yaxis) for bar in ax.child_axes)
    return max(bars, default=em())


def room(ax: Axes) -> tuple[float, float]:
    """Return the axes' width and height or, if a layout engine has yet to set them, what they will be about."""
    width, height = _present_size(ax)
    figure, spec = ax.get_figure(root=True), ax.get_subplotspec()
    if spec is None or figure is None or figure.get_layout_engine() is None:
        return width, height
    outer = spec.get_topmost_subplotspec()
    grid, inner, whole = outer.get_gridspec(), spec.get_position(figure), outer.get_position(figure)
    across, down = np.array(grid.get_width_ratios()), np.array(grid.get_height_ratios())
    parent_width, parent_height = np.array(ax.figure.bbox.size) * 72 / figure.dpi
    width = parent_width * across[outer.colspan].sum() / across.sum() * inner.width / whole.width
    height = parent_height * down[outer.rowspan].sum() / down.sum() * inner.height / whole.height
    width -= axis_depth(ax.yaxis) + right_depth(ax) + 3 * em()  # its neighbours' margins may be wider than its own
    return max(width, 6 * em()), max(height - _TEXT_ROWS * em(), 6 * em())


def _present_size(ax: Axes) -> tuple[float, float]:
    width, height = np.array(ax.bbox.size) * 72 / ax.figure.dpi
    return width, height


def arrange(figure: Figure, margins: Sequence[Margins], columns: int, *, above: float = 0, below: float = 0) -> None:
    """Grow a figure around its panels, which keep their size, with room `above` and `below` them all."""
    width, height = _present_size(figure.axes[0])
    rows = -(-len(margins) // columns)
    needs = np.zeros((rows, columns, 4))
    needs.reshape(-1, 4)[: len(margins)] = np.array(margins) + _GAP * em()
    (left, right), (top, bottom) = needs[..., :2].max(axis=0).T, needs[..., 2:].max(axis=1).T
    ends_x, ends_y = np.cumsum(left + width + right), above + np.cumsum(top + height + bottom)
    total_x, total_y = ends_x[-1], ends_y[-1] + below
    figure.set_size_inches(total_x / 72, total_y / 72)
    for place, ax in enumerate(figure.axes):
        row, column = divmod(place, columns)
        x, y = ends_x[column] - right[column] - width, total_y - ends_y[row] + bottom[row]
        ax.set_position((x / total_x, y / total_y, width / total_x, height / total_y))
        ax.set_in_layout(True)


def rows_shape(n_lines: int) -> tuple[float, float]:
    """Return the shape of a panel that is high enough for some lines of names."""
    return 1, max(0.4, (n_lines + 1) * LINE * small() / side())


def rows_that_fit(ax: Axes) -> int:
    """Return how many names fit above each other."""
    return max(3, int(room(ax)[1] / (NAME_LINE * small())) - 1)


def name_levels(ax: Axes, places: Sequence[float] | Array, names: Sequence[str]) -> None:
    """Name the levels along the x axis, upright if they do not fit side by side."""
    ax.set_xlim(min(places) - 0.6, max(places) + 0.6)
    each = (room(ax)[0] - 4 * em()) / (max(places) - min(places) + 1.2)
    name_ticks(ax.xaxis, places, names, upright=max(map(Ruler(small()).width, names)) > each)
