"""Ticks that carry names."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain

import numpy as np
from matplotlib import rcParams
from matplotlib.axis import Axis, XAxis
from matplotlib.ticker import FuncFormatter, Locator, MaxNLocator

from .style import em, small
from .text import LINE, Ruler

NAME_LINE, _MAX_NAME = 1.15, 16
"""The least height and the greatest width of a name, in font sizes."""


class FewTicks(MaxNLocator):
    """Round numbers that have room. None lies beyond the limits, as ticks cost much time even if they are not drawn."""

    def __init__(self, n_bins: int = 5, *, least: int = 3) -> None:
        super().__init__(n_bins, steps=[1, 2, 5, 10], min_n_ticks=least)
        self.within = (-np.inf, np.inf)
        """The part of the axis that gets ticks."""
        self._digit = Ruler(rcParams["xtick.labelsize"]).width("0")

    def tick_values(self, vmin: float, vmax: float) -> Sequence[float]:
        """Return the ticks between two limits."""
        (low, high), slack = np.clip(sorted((vmin, vmax)), *self.within), 1e-9 * abs(vmax - vmin)
        ticks = [tick for tick in super().tick_values(low, high) if low - slack <= tick <= high + slack]
        if len(ticks) < 2 or not isinstance(self.axis, XAxis):
            return ticks
        needed = self._digit * (max(len(f"{round(tick, 10):g}") for tick in ticks) + 1)
        return ticks[:: int(needed / ((ticks[1] - ticks[0]) * _points_per_unit(self.axis))) + 1]


def _points_per_unit(axis: Axis) -> float:
    box, (low, high) = axis.axes.bbox, axis.get_view_interval()
    return max(box.width if isinstance(axis, XAxis) else box.height, 1) * 72 / axis.axes.figure.dpi / abs(high - low)


class _Names(Locator):
    """Keeps the names that have room at the size that the axes end up with, the earlier ones first."""

    def __init__(self, positions: list[float], lengths: list[float], depth: float) -> None:
        self.positions, self.lengths, self.depth = np.array(positions, float), np.array(lengths), depth

    def __call__(self) -> Sequence[float]:
        assert isinstance(self.axis, Axis)
        places = self.positions * _points_per_unit(self.axis)
        collide = np.abs(places[:, None] - places) < (self.lengths[:, None] + self.lengths) / 2
        kept = np.zeros(places.size, bool)
        for name in range(places.size):
            kept[name] = not (collide[name] & kept).any()
        return self.positions[kept].tolist()


def name_ticks(axis: Axis, positions: Iterable[float], names: Iterable[object], *, upright: bool = False) -> None:
    """Label ticks with names, which never collide. On the x axis, they may stand `upright`."""
    ruler, by_name = Ruler(small()), [str(name).split("\n") for name in names]
    short = ruler.shorten_apart(chain.from_iterable(by_name), _MAX_NAME * em())
    texts = ["\n".join(short[line] for line in lines) for lines in by_name]
    widths = [ruler.width(text) for text in texts]
    heights = [ruler.height(text) * NAME_LINE / LINE for text in texts]
    along, across = (widths, heights) if isinstance(axis, XAxis) and not upright else (heights, widths)
    by_position = dict(zip(map(float, positions), map(_literal, texts), strict=True))
    axis.set_major_locator(_Names(list(by_position), along, max(across, default=0)))
    axis.set_major_formatter(FuncFormatter(partial(_name_at, by_position)))
    axis.set_tick_params(labelsize=ruler.size, labelrotation=90 if upright else 0)


def _name_at(names: dict[float, str], position: float, _: int | None) -> str:
    return names.get(position, "")


def _literal(text: str) -> str:
    """Escape mathtext. Ticks are made when they are drawn, so they cannot be told not to parse it."""
    return text.replace("$", r"\$") if rcParams["text.parse_math"] else text


def percent_ticks(axis: Axis) -> None:
    """Write shares as percentages."""
    axis.set_major_formatter(FuncFormatter(_as_percent))


def _as_percent(share: float, _: int | None) -> str:
    return f"{round(100 * share, 8):g}%".replace("-", "−")


def tick_depth(axis: Axis) -> float:
    """Return how far the ticks and their labels reach out from an axis, in points."""
    if isinstance(axis, XAxis):
        marks, size = rcParams["xtick.major.size"] + rcParams["xtick.major.pad"], rcParams["xtick.labelsize"]
    else:
        marks, size = rcParams["ytick.major.size"] + rcParams["ytick.major.pad"], rcParams["ytick.labelsize"]
    if isinstance(locator := axis.get_major_locator(), _Names):
        return marks + locator.depth
    ruler = Ruler(size)
    look = axis.get_tick_params()
    if not len(places := locator()) or not (look.get("labelleft", True) or look.get("labelright")):
        return marks
    if isinstance(axis, XAxis):
        return marks + ruler.size
    return marks + max(map(ruler.width, axis.get_major_formatter().format_ticks(list(places))))
