"""Plots of the programs."""

from functools import partial
from typing import Literal

from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .._docs import documented
from .._draw.canvas import PANEL_DOC, Panel, draw_panels
from .._draw.programs import donors_panel, heatmap_panel, network_panel
from .._draw.view import View
from .._store.stored import Stored

__all__ = ["programs"]


@documented(program="The hub of the program in B and C. By default, the strongest.", panel=PANEL_DOC)
def programs(
    adata: AnnData,
    program: str | None = None,
    *,
    panel: Literal["A", "B", "C"] | None = None,
    key: str | None = None,
    subset: object | None = None,
    title: str | None = None,
    legend: bool = True,
    show: bool | None = None,
    ax: Axes | None = None,
) -> Figure | Axes | None:
    """Plot the programs' correlations (A), one program's network (B), and its score by donor (C).

    Returns
    -------
    The figure, or one panel's axes, unless it is shown.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.programs(adata, donor_key="donor")
    >>> cepip.pl.programs(adata)
    """
    view = View(Stored(adata, key, "programs"), subset)
    program = program and view.stored.gene_label(program)
    panels: dict[str, Panel] = {
        "A": heatmap_panel,
        "B": partial(network_panel, program),
        "C": partial(donors_panel, program),
    }
    return draw_panels(panels, view, columns=3, only=panel, ax=ax, show=show, title=title, legend=legend)
