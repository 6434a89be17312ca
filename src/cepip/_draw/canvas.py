"""Figures, panels and their text. Users' names are never read as mathtext."""

import textwrap
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure
from matplotlib.legend import Legend

from .._core.arrays import Floats
from .._core.errors import AnalysisError, InputError, check_choice
from .view import View

Panel = Callable[[Axes, View], None]
_Drawn = TypeVar("_Drawn", bound=Figure | Axes)

SMALL, INK, MUTED = 8, "#1F2937", "#4B5563"
CLEAR = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}
"""Keeps lines from striking through a label."""
PANEL_DOC = "One panel to draw alone, by its letter. It may then go into `ax`."

# Square panels sit in a fixed grid, in inches: matplotlib's layout engines misplace them, and draw everything twice.
_SIDE, _LEFT, _RIGHT, _ABOVE, _BELOW = 3.5, 0.95, 0.7, 0.85, 1.55


def draw_one(
    panel: Panel, view: View, ax: Axes | None, show: bool | None, size: tuple[float, float] | None = None
) -> Axes | None:
    """Draw a panel into the user's axes or a new figure: a square one, or one of the size given."""
    if ax is not None:
        _fill(ax, panel, view)
        return _finish(ax, bool(show))
    figure = _grid(1, 1) if size is None else plt.subplots(figsize=size, layout="constrained")[0]
    _fill_all(figure, [panel], view)
    return _finish(figure.axes[0], show is not False)


def draw_panels(
    panels: Mapping[str, Panel], view: View, *, columns: int, only: str | None, ax: Axes | None, show: bool | None
) -> Figure | Axes | None:
    """Draw lettered panels in a grid, or one of them alone."""
    if only is not None:
        check_choice("panel", only, panels)
        return draw_one(panels[only], view, ax, show)
    if ax is not None:
        raise InputError(
            f"This figure has several panels. To draw into `ax`, choose one: `panel={next(iter(panels))!r}`."
        )
    figure = _grid(len(panels), columns)
    _fill_all(figure, panels.values(), view)
    for letter, axes in zip(panels, figure.axes, strict=True):
        for text in axes.texts:
            if text.get_gid() == "title":
                text.set_text(f"{letter}  {text.get_text()}")
    return _finish(figure, show is not False)


def _grid(n_panels: int, columns: int) -> Figure:
    rows, across, down = -(-n_panels // columns), _LEFT + _SIDE + _RIGHT, _ABOVE + _SIDE + _BELOW
    width, height = columns * across, rows * down
    figure = plt.figure(figsize=(width, height), layout="none")
    for place in range(n_panels):
        row, column = divmod(place, columns)
        left, bottom = column * across + _LEFT, height - (row + 1) * down + _BELOW
        figure.add_axes((left / width, bottom / height, _SIDE / width, _SIDE / height))
    return figure


def _fill_all(figure: Figure, panels: Iterable[Panel], view: View) -> None:
    try:
        for ax, panel in zip(figure.axes, panels, strict=True):
            _fill(ax, panel, view)
    except BaseException:
        plt.close(figure)
        raise


def _fill(ax: Axes, panel: Panel, view: View) -> None:
    ax.grid(False)
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(labelsize=SMALL)
    try:
        panel(ax, view)
    except AnalysisError as reason:
        ax.set_axis_off()
        text = textwrap.fill(f"Nothing to draw{view.title_suffix}: {reason}".replace("`", ""), 48)
        ax.text(0.5, 0.5, text, ha="center", va="center", size=9, color=MUTED, transform=ax.transAxes, parse_math=False)


def _finish(drawn: _Drawn, show: bool) -> _Drawn | None:
    if not show:
        return drawn
    if plt.get_backend().lower() != "agg":  # which cannot show, and would only warn
        plt.show()
    return None


def describe(ax: Axes, view: View, title: str, subtitle: str = "", *, x: str = "", y: str = "") -> None:
    """Title a panel and name its axes."""
    lines = [
        part for line in f"{subtitle}{view.caveat}".replace("`", "").splitlines() for part in textwrap.wrap(line, 64)
    ]
    lines = lines if len(lines) <= 4 else [*lines[:3], f"{lines[3]} …"]
    place: dict[str, Any] = {
        "xy": (0, 1),
        "xycoords": "axes fraction",
        "textcoords": "offset points",
        "va": "bottom",
        "parse_math": False,
    }
    ax.annotate("\n".join(lines), xytext=(0, 5), size=SMALL, color=MUTED, gid="subtitle", **place)
    ax.annotate(
        title + view.title_suffix, xytext=(0, 7 + 10 * len(lines)), size=10, weight="bold", gid="title", **place
    )
    ax.set_xlabel(textwrap.shorten(x, 64, placeholder=" …"), size=9, parse_math=False)
    ax.set_ylabel(textwrap.fill(y, 52, break_on_hyphens=False), size=9, parse_math=False)


def legend(ax: Axes, columns: int = 2) -> None:
    """Put the legend below the axes, where it hides nothing."""
    drawn = ax.legend(ncols=columns, **legend_style())
    enlarge_keys(drawn)


def legend_style(x: float = 0.5) -> dict[str, Any]:
    """Return the place and look of a legend."""
    spacing = {
        "borderaxespad": 4.4,
        "columnspacing": 1.0,
        "handletextpad": 0.4,
        "handlelength": 1.6,
        "labelspacing": 0.3,
    }
    return {"loc": "upper center", "bbox_to_anchor": (x, 0), "frameon": False, "fontsize": SMALL, **spacing}


def enlarge_keys(drawn: Legend) -> None:
    """Make a legend's markers legible, however small the cells are drawn."""
    for handle in drawn.legend_handles:
        if isinstance(handle, PathCollection):
            handle.set_sizes([22])
            handle.set_alpha(1)
    for text in drawn.get_texts():
        text.set_parse_math(False)


def name_ticks(axis: Axis, positions: Iterable[float], names: Iterable[object], **style: Any) -> None:
    """Label ticks with names."""
    axis.set_ticks(list(positions), [str(name) for name in names], parse_math=False, **style)


def label_points(ax: Axes, x: Floats, y: Floats, names: Iterable[object], *, split: float) -> None:
    """Name points in the margins, left or right of `split`, where labels cannot cover data or each other."""
    names, (left, right), (bottom, top) = np.array(list(names), object), ax.get_xlim(), ax.get_ylim()
    margin = min(0.5, 0.1 + 0.024 * max((len(str(name)) for name in names), default=0)) * (right - left)
    ax.set_xticks([tick for tick in ax.get_xticks() if left <= tick <= right])  # none in the margins
    ax.set_xlim(left - margin * np.any(x < split), right + margin * np.any(x >= split))
    for on_side, edge, align in ((x < split, left, "right"), (x >= split, right, "left")):
        order = np.flatnonzero(on_side)[np.argsort(-y[on_side], kind="stable")]
        steps = 0.04 * (top - bottom) * np.arange(order.size)
        heights = np.minimum.accumulate(np.minimum(y[order], top - 0.02 * (top - bottom)) + steps)
        heights = np.maximum(heights, bottom + 0.02 * (top - bottom) + steps.max(initial=0)) - steps
        leader = {
            "arrowstyle": "-",
            "color": "#9CA3AF",
            "lw": 0.5,
            "zorder": 1,
            "shrinkA": 1,
            "relpos": (float(align == "right"), 0.5),
        }
        for point, height in zip(order, heights, strict=True):
            ax.annotate(
                str(names[point]),
                (x[point], y[point]),
                (edge, height),
                size=7,
                ha=align,
                va="center",
                arrowprops=leader,
                parse_math=False,
                bbox=CLEAR,
            )


def p_text(p: float) -> str:
    """Write a p-value."""
    return "p < 1e-300" if p == 0 else f"p = {p:.2g}"


def colorbar(ax: Axes, mappable: ScalarMappable, label: str) -> None:
    """Put a colour bar beside the axes, within their share of the figure."""
    bar = ax.figure.colorbar(mappable, cax=ax.inset_axes((1.03, 0.15, 0.035, 0.7)))
    bar.set_label(label, size=SMALL)
    bar.ax.tick_params(labelsize=7)
