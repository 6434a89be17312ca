"""Figures and their panels.

A panel draws its data, labels the artists that belong in the legend, and calls `describe`. The canvas then fits the
text to the axes, and adds the legend. Users' names are never read as mathtext.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

import matplotlib.pyplot as plt
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.figure import Figure
from matplotlib.text import Annotation
from matplotlib.ticker import AutoLocator
from matplotlib.transforms import ScaledTranslation

from .._runtime.errors import AnalysisError, InputError, check_choice
from .layout import BAR, Margins, arrange, axis_depth, right_depth, room, side
from .legends import Entries
from .style import em, muted, small
from .text import Ruler
from .ticks import FewTicks
from .view import View

Panel = Callable[[Axes, View], None]
_Drawn = TypeVar("_Drawn", bound=Figure | Axes)

PANEL_DOC = "One panel to draw alone, by its letter. It may then go into `ax`."
_NOTE = "note"
_MAX_NOTE_LINES = 6


def draw_one(
    panel: Panel,
    view: View,
    ax: Axes | None,
    show: bool | None,
    *,
    title: str | None = None,
    legend: bool = True,
    shape: tuple[float, float] = (1, 1),
) -> Axes | None:
    """Draw a panel into the user's axes, or into new ones whose `shape` is in multiples of the usual square."""
    if ax is not None:
        _fill(ax, panel, view)
        _typeset(ax, title=title, legend=legend)
        return _finish(ax, bool(show))
    with _new_figure(1, shape) as figure:
        _fill(figure.axes[0], panel, view)
        arrange(figure, [_typeset(figure.axes[0], title=title, legend=legend)], 1)
    return _finish(figure.axes[0], show is not False)


def draw_panels(
    panels: Mapping[str, Panel],
    view: View,
    *,
    columns: int,
    only: str | None,
    ax: Axes | None,
    show: bool | None,
    title: str | None = None,
    legend: bool = True,
    share_legend: bool = False,
) -> Figure | Axes | None:
    """Draw lettered panels in a grid, each with its legend or with one for all, or draw one of them alone."""
    if only is not None:
        check_choice("panel", only, panels)
        return draw_one(panels[only], view, ax, show, title=title, legend=legend)
    if ax is not None:
        raise InputError(
            f"This figure has several panels. To draw into `ax`, choose one: `panel={next(iter(panels))!r}`."
        )
    with _new_figure(len(panels), (1, 1)) as figure:
        for axes, panel in zip(figure.axes, panels.values(), strict=True):
            _fill(axes, panel, view)
        _label_once(figure.axes, columns)
        margins = [
            _typeset(axes, title=None if title else title, legend=legend and not share_legend, letter=letter)
            for axes, letter in zip(figure.axes, panels, strict=True)
        ]
        width, ruler = columns * (side() + 3 * em()), Ruler(rcParams["figure.titlesize"])
        heading = ruler.wrap(title or "", width, 3)
        entries = Entries(figure.axes if legend and share_legend else [], width)
        above, below = (height + em() if height else 0 for height in (ruler.height(heading), entries.height))
        arrange(figure, margins, columns, above=above, below=below)
        height = 72 * figure.get_figheight()
        entries.hang(figure, (0.5, below / height), figure.transFigure)
        if heading:
            figure.suptitle(heading, y=1 - 0.6 * em() / height, parse_math=False)
    return _finish(figure, show is not False)


def describe(ax: Axes, view: View, title: str, note: str = "", *, x: str = "", y: str = "") -> None:
    """Title a panel, say below the title what it shows, and name its axes."""
    ax.title.set_text(title + view.title_suffix)
    ax.annotate(
        f"{note}\n{view.caveat}".replace("`", ""),
        ({"left": 0, "center": 0.5, "right": 1}[rcParams["axes.titlelocation"]], 1),
        (0, 0.4 * em()),
        xycoords="axes fraction",
        textcoords="offset points",
        ha=rcParams["axes.titlelocation"],
        va="bottom",
        size=small(),
        color=muted(),
        gid=_NOTE,
        parse_math=False,
        annotation_clip=False,
    )
    ax.set_xlabel(x, parse_math=False)
    ax.set_ylabel(y, parse_math=False)


def colorbar(ax: Axes, mappable: ScalarMappable, label: str) -> Colorbar:
    """Put a colour bar beside the axes, within their share of the figure."""
    bar = Colorbar(ax.inset_axes(BAR), mappable, ticks=FewTicks(3, least=2))
    bar.set_label(Ruler(small()).wrap(label, room(ax)[1], 2), size=small(), parse_math=False)
    bar.ax.tick_params(labelsize=small())
    return bar


@contextmanager
def _new_figure(n_panels: int, shape: tuple[float, float]) -> Iterator[Figure]:
    """Yield a figure whose axes have their final size, and are yet to be arranged."""
    figure = plt.figure(figsize=(shape[0] * side() / 72, shape[1] * side() / 72))
    try:
        figure.set_layout_engine("none")
        for _ in range(n_panels):
            figure.add_axes((0, 0, 1, 1))
        yield figure
    except BaseException:
        plt.close(figure)
        raise


def _fill(ax: Axes, panel: Panel, view: View) -> None:
    if rcParams["axes.grid"]:  # it would be taken for thresholds
        ax.grid(False)
    ax.spines[["top", "right"]].set_visible(False)
    for axis in (ax.xaxis, ax.yaxis):
        if isinstance(axis.get_major_locator(), AutoLocator):
            axis.set_major_locator(FewTicks())
    try:
        panel(ax, view)
    except AnalysisError as reason:
        ax.set_axis_off()
        text = Ruler(small()).wrap(f"Nothing to draw{view.title_suffix}: {reason}".replace("`", ""), room(ax)[0], 12)
        ax.text(0.5, 0.5, text, ha="center", va="center", size=small(), transform=ax.transAxes, parse_math=False)


def _label_once(axes: list[Axes], columns: int) -> None:
    """Leave out a y axis's text if the panel to the left has the same."""
    scales = [(ax.get_ylabel(), ax.get_ylim()) for ax in axes]
    for place, ax in enumerate(axes):
        if place % columns and ax.get_ylabel() and scales[place] == scales[place - 1]:
            ax.set_ylabel("")
            ax.tick_params(labelleft=False)


def _typeset(ax: Axes, *, title: str | None, legend: bool, letter: str = "") -> Margins:
    """Fit a panel's text to its axes, and add the legend."""
    ax.yaxis.label.set_text(Ruler(ax.yaxis.label.get_fontsize()).wrap(ax.get_ylabel(), room(ax)[1] + 2 * em(), 3))
    width = room(ax)[0]
    ax.xaxis.label.set_text(Ruler(ax.xaxis.label.get_fontsize()).wrap(ax.get_xlabel(), width + em(), 3))
    top = _set_heading(ax, title, letter, width + em())
    left, bottom = axis_depth(ax.yaxis), axis_depth(ax.xaxis) + 0.4 * em()
    entries = Entries([ax] if legend else [], width + left)
    entries.hang(ax, (0.5, 0), ax.transAxes + ScaledTranslation(-left / 144, -bottom / 72, ax.figure.dpi_scale_trans))
    return Margins(left, right_depth(ax), top, bottom + entries.height)


def _set_heading(ax: Axes, title: str | None, letter: str, width: float) -> float:
    """Fit the title and the note to a width, and return their height. An empty title removes both."""
    notes, ruler = Ruler(small()), Ruler(rcParams["axes.titlesize"], rcParams["axes.titleweight"])
    pad = 0.3 * em() + 0.25 * ruler.size
    for note in (text for text in ax.texts if isinstance(text, Annotation) and text.get_gid() == _NOTE):
        note.set_text("" if title == "" else notes.wrap(note.get_text(), width, _MAX_NOTE_LINES))
        pad += 1.08 * notes.height(note.get_text())  # lines are rounded up to whole pixels
    heading = ruler.wrap(f"{letter}  {ax.title.get_text() if title is None else title}".strip(), width, 3)
    ax.title.set_text("")
    ax.set_title(heading, pad=pad, y=1, parse_math=False)  # with `y`, matplotlib need not measure the axes
    return pad + ruler.height(heading)


def _finish(drawn: _Drawn, show: bool) -> _Drawn | None:
    if not show:
        return drawn
    if plt.get_backend().lower() != "agg":  # which cannot show, and would only warn
        plt.show()
    return None
