"""Plots of the checks of trust."""

from typing import Literal

from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .._docs import documented
from .._draw.canvas import PANEL_DOC, draw_one, draw_panels
from .._draw.trust import bend_panel, controls_panel, stability_panels
from .._draw.view import View

__all__ = ["bend", "controls", "stability"]


@documented(panel=PANEL_DOC)
def stability(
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
    """Plot the bootstrap.

    A and B: the IP on each axis. C: the share explained. D: IPRS. E and F: how often each cell was in the high state,
    and in the Module or, if the resamples had none, TREP.

    Returns
    -------
    The figure, or one panel's axes, unless it is shown.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.cepip(adata, "GOI", donor_key="donor", cmrf=False)
    >>> cepip.tl.stability(adata, n_resamples=20)
    >>> cepip.pl.stability(adata)
    """
    view = View.of(adata, key, subset, "stability")
    return draw_panels(
        stability_panels(view),
        view,
        columns=3,
        only=panel,
        ax=ax,
        show=show,
        title=title,
        legend=legend,
        share_legend=True,
    )


@documented()
def controls(
    adata: AnnData,
    *,
    key: str | None = None,
    subset: object | None = None,
    title: str | None = None,
    legend: bool = True,
    show: bool | None = None,
    ax: Axes | None = None,
) -> Axes | None:
    """Plot the real deviance explained against that of the matched and the named gene sets.

    Returns
    -------
    The axes, unless the figure is shown.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.fit(adata, "GOI", donor_key="donor")
    >>> cepip.tl.controls(adata, n_sets=19)
    >>> cepip.pl.controls(adata)
    """
    return draw_one(controls_panel, View.of(adata, key, subset, "controls"), ax, show, title=title, legend=legend)


@documented()
def bend(
    adata: AnnData,
    *,
    key: str | None = None,
    subset: object | None = None,
    title: str | None = None,
    legend: bool = True,
    show: bool | None = None,
    ax: Axes | None = None,
) -> Axes | None:
    """Plot the two-segment fit and its break, beside the curve and the IP.

    Returns
    -------
    The axes, unless the figure is shown.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.fit(adata, "GOI", donor_key="donor")
    >>> cepip.tl.bend(adata)
    >>> cepip.pl.bend(adata)
    """
    return draw_one(bend_panel, View.of(adata, key, subset, "bend"), ax, show, title=title, legend=legend)
