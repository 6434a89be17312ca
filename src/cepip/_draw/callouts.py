"""Names beside points."""

from collections.abc import Iterable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.collections import LineCollection
from matplotlib.text import Text

from .._core.arrays import Floats
from .layout import room
from .style import backing, font_size, ink, small, stroke
from .text import LINE, Ruler
from .ticks import FewTicks

_MAX_SHARE = 0.56
"""Of the axes' width, for the names on both sides together."""


class _Column(LineCollection):
    """Leaders to a column of names. It spreads them when it is drawn, since only then is the axes' height known."""

    def __init__(self, points: Floats, names: list[Text]) -> None:
        super().__init__([], colors=ink(0.4), linewidths=stroke(0.5), zorder=1)
        self._points, self._names = points, names

    def draw(self, renderer: RendererBase) -> None:
        assert self.axes is not None
        box, step = self.axes.bbox, LINE * font_size(self._names[0].get_fontsize()) * self.axes.figure.dpi / 72
        wanted = self.axes.transData.transform(self._points[: int(box.height / step)])[:, 1]
        order = np.argsort(wanted, kind="stable")
        heights = _spread(wanted[order], step, box.y0 + step / 2, box.y1 - step / 2)
        heights = self.axes.transData.inverted().transform(np.column_stack([np.zeros_like(heights), heights]))[:, 1]
        for rank, name in enumerate(self._names):
            name.set_visible(rank < order.size)
        for point, height in zip(order, heights, strict=True):
            self._names[point].set_y(height)
        self.set_segments([[self._points[point], self._names[point].get_position()] for point in order])
        super().draw(renderer)


def _spread(rising: Floats, step: float, low: float, high: float) -> Floats:
    """Move heights apart, within limits."""
    steps = step * np.arange(rising.size)
    up, down = np.maximum.accumulate(rising - steps), np.minimum.accumulate((rising - steps)[::-1])[::-1]
    return np.clip((up + down) / 2, low, high - steps.max(initial=0)) + steps


def label_points(ax: Axes, x: Floats, y: Floats, names: Iterable[object], *, split: float) -> None:
    """Name points in the margins, left or right of `split`, where names cannot cover data or each other.

    If there is no room for all, the last ones are left out.
    """
    sides = {align: np.flatnonzero(on) for align, on in (("right", x < split), ("left", x >= split)) if on.any()}
    if not sides:
        return
    ruler, width, (left, right) = Ruler(small()), room(ax)[0], ax.get_xlim()
    whole = [str(name) for name in names]
    short = ruler.shorten_apart(whole, _MAX_SHARE * width / len(sides))
    texts = [short[name] for name in whole]
    shares = {align: (max(ruler.width(texts[at]) for at in on) + ruler.size / 2) / width for align, on in sides.items()}
    span = (right - left) / max(1 - sum(shares.values()), 0.2)
    if isinstance(ticks := ax.xaxis.get_major_locator(), FewTicks):
        ticks.within = left, right
    ax.set_xlim(left - span * shares.get("right", 0), right + span * shares.get("left", 0))
    for align, on in sides.items():
        edge = left if align == "right" else right
        labels = [
            ax.text(edge, y[at], texts[at], size=ruler.size, ha=align, va="center", bbox=backing(), parse_math=False)
            for at in on
        ]
        for label in labels:
            label.set_in_layout(False)
        ax.add_collection(_Column(np.column_stack([x[on], y[on]]), labels), autolim=False).set_in_layout(False)
