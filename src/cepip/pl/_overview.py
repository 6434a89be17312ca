"""The whole method in one figure."""

from typing import Literal

from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .._docs import documented
from .._draw.canvas import PANEL_DOC, draw_panels
from .._draw.overview import overview_panels
from .._draw.view import View

__all__ = ["overview"]


@documented(panel=PANEL_DOC)
def overview(
    adata: AnnData,
    *,
    panel: Literal["A", "B", "C", "D", "E", "F"] | None = None,
    key: str | None = None,
    subset: object | None = None,
    title: str | None = None,
    legend: bool = True,
    show: bool | None = None,
    ax: Axes | None = None,
) -> Figure | Axes | None:
    """Plot the whole method in six panels.

    A: the curves of all cells and of the core. B: the residuals and the IP. C: the band. D: after the gate. E: the
    Module. F: the classes on the ranked scores. Without a band, C says why, and the later panels are left out.

    Returns
    -------
    The figure, or one panel's axes, unless it is shown.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.cepip(adata, "GOI", donor_key="donor")
    >>> cepip.pl.overview(adata)
    """
    view = View.of(adata, key, subset)
    panels = overview_panels(with_module=panel is not None or not view.reason("band"))
    return draw_panels(
        panels,
        view,
        columns=3,
        only=panel,
        ax=ax,
        show=show,
        title=title,
        legend=legend,
    )
