"""Plots of the fitted curves."""

from functools import partial
from typing import Literal

from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .._docs import documented
from .._draw.canvas import PANEL_DOC, draw_one, draw_panels
from .._draw.curves import VALIDATION_PANELS, fit_panel, prss_panel, residual_panel
from .._draw.view import View
from .._runtime.errors import InputError

__all__ = ["fit", "prss", "residual", "validate"]


@documented()
def prss(
    adata: AnnData,
    *,
    key: str | None = None,
    subset: object | None = None,
    title: str | None = None,
    legend: bool = True,
    show: bool | None = None,
    ax: Axes | None = None,
) -> Axes | None:
    """Plot the penalised RSS against the basis size, with the one chosen.

    Returns
    -------
    The axes, unless the figure is shown.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.fit(adata, "GOI", donor_key="donor")
    >>> cepip.pl.prss(adata)
    """
    return draw_one(prss_panel, View.of(adata, key, subset, shows_fitting=True), ax, show, title=title, legend=legend)


@documented(
    color="A column of `.obs`, such as the cell type or the depth, to colour the cells by instead, as scanpy would.",
    trep="Tell the TREP cells, which the curve explains best, from the others.",
)
def fit(
    adata: AnnData,
    *,
    color: str | None = None,
    trep: bool = False,
    key: str | None = None,
    subset: object | None = None,
    title: str | None = None,
    legend: bool = True,
    show: bool | None = None,
    ax: Axes | None = None,
) -> Axes | None:
    """Plot the composite against the GOI, in all cells, with their curve, their two states and the IP.

    A pile of identical cells is a disc whose area shows its size.

    Returns
    -------
    The axes, unless the figure is shown.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.cepip(adata, "GOI", donor_key="donor")
    >>> cepip.pl.fit(adata)
    """
    if trep and color is not None:
        raise InputError("`trep` and `color` both say how to draw the cells. Pass one of them.")
    return draw_one(
        partial(fit_panel, color=color, trep=trep), View.of(adata, key, subset), ax, show, title=title, legend=legend
    )


@documented()
def residual(
    adata: AnnData,
    *,
    key: str | None = None,
    subset: object | None = None,
    title: str | None = None,
    legend: bool = True,
    show: bool | None = None,
    ax: Axes | None = None,
) -> Axes | None:
    """Plot the top-EP cells' residuals, whose curve crosses zero at the IP.

    Returns
    -------
    The axes, unless the figure is shown.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.cepip(adata, "GOI", donor_key="donor")
    >>> cepip.pl.residual(adata)
    """
    return draw_one(
        residual_panel, View.of(adata, key, subset, "inflection_point"), ax, show, title=title, legend=legend
    )


@documented(panel=PANEL_DOC)
def validate(
    adata: AnnData,
    *,
    panel: Literal["A", "B"] | None = None,
    key: str | None = None,
    subset: object | None = None,
    title: str | None = None,
    legend: bool = True,
    show: bool | None = None,
    ax: Axes | None = None,
) -> Figure | Axes | None:
    """Plot the refit on the Module beside the curve of all cells (A), and the anchors' labels before and after it (B).

    Returns
    -------
    The figure, or one panel's axes, unless it is shown.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.cepip(adata, "GOI", donor_key="donor")
    >>> cepip.pl.validate(adata)
    """
    view = View.of(adata, key, subset, "validate")
    return draw_panels(VALIDATION_PANELS, view, columns=2, only=panel, ax=ax, show=show, title=title, legend=legend)
