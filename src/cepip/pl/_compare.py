"""Plots of conditions."""

from functools import partial
from typing import Literal

from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .._docs import documented
from .._draw.canvas import PANEL_DOC, Panel, draw_panels
from .._draw.compare import Subject, curves_panel, programs_panel, samples_panel
from .._draw.view import View
from .._store.stored import open_result

__all__ = ["compare"]


@documented(
    variable="One of the variables that were compared. By default, the first.",
    program="For programs, the hub of the one in B and C. By default, the one with the least p.",
    panel=PANEL_DOC,
)
def compare(
    adata: AnnData,
    variable: str | None = None,
    *,
    program: str | None = None,
    panel: Literal["A", "B", "C", "D"] | None = None,
    key: str | None = None,
    subset: object | None = None,
    title: str | None = None,
    legend: bool = True,
    show: bool | None = None,
    ax: Axes | None = None,
) -> Figure | Axes | None:
    """Plot each donor's share (A), level (B) and coupling (C), and each condition's curve (D).

    A donor's samples are joined. For programs, A and D show every program's difference in level and in coupling.

    Returns
    -------
    The figure, or one panel's axes, unless it is shown.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.cepip(adata, "GOI", donor_key="donor")
    >>> cepip.tl.compare(adata, "diagnosis", counts_layer="counts")
    >>> cepip.pl.compare(adata)
    """
    stored = open_result(adata, key, ("fit", "programs"))
    stored.require("compare")
    view, is_fit = View(stored, subset), stored.kind == "fit"
    shown = Subject.of(view, variable, program)
    panels: dict[str, Panel] = {
        "A": partial(samples_panel, shown, "share") if is_fit else partial(programs_panel, shown, "level"),
        "B": partial(samples_panel, shown, "level"),
        "C": partial(samples_panel, shown, "coupling"),
        "D": partial(curves_panel, shown) if is_fit else partial(programs_panel, shown, "coupling"),
    }
    return draw_panels(panels, view, columns=2, only=panel, ax=ax, show=show, title=title, legend=legend)
