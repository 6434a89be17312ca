"""Plots of the band, on the rank scale."""

from typing import Literal

from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .._docs import documented
from .._draw.band import PANELS, copula_panel
from .._draw.canvas import PANEL_DOC, draw_one, draw_panels
from .._draw.view import View

__all__ = ["band", "copula"]


@documented()
def copula(
    adata: AnnData,
    *,
    key: str | None = None,
    subset: object | None = None,
    title: str | None = None,
    legend: bool = True,
    show: bool | None = None,
    ax: Axes | None = None,
) -> Axes | None:
    """Plot the cells on the rank scale, with the spine and the band.

    Returns
    -------
    The axes, unless the figure is shown.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.cepip(adata, "GOI", donor_key="donor")
    >>> cepip.pl.copula(adata)
    """
    return draw_one(copula_panel, View.of(adata, key, subset, "band"), ax, show, title=title, legend=legend)


@documented(panel=PANEL_DOC)
def band(
    adata: AnnData,
    *,
    panel: Literal["A", "B", "C", "D", "E", "F", "G", "H", "I"] | None = None,
    key: str | None = None,
    subset: object | None = None,
    title: str | None = None,
    legend: bool = True,
    show: bool | None = None,
    ax: Axes | None = None,
) -> Figure | Axes | None:
    """Plot the making of the Module in nine panels.

    A: the spine. B: the core. C: the base band. D: the adaptive band. E: its widening at the IP. F: the candidates.
    G: with the Original-only cells. H: after the gate. I: the Module.

    Returns
    -------
    The figure, or one panel's axes, unless it is shown.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.cepip(adata, "GOI", donor_key="donor")
    >>> cepip.pl.band(adata, panel="H")
    """
    steps = ["band", "cmrf"] if panel in {"H", "I"} else ["band"]
    view = View.of(adata, key, subset, *steps)
    return draw_panels(
        PANELS, view, columns=3, only=panel, ax=ax, show=show, title=title, legend=legend, share_legend=True
    )
