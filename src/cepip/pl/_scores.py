"""Plots of the per-cell Spearman and Kendall scores."""

from anndata import AnnData
from matplotlib.axes import Axes

from .._docs import documented
from .._draw.canvas import draw_one
from .._draw.scores import module_panel, pitcher_panel
from .._draw.view import View

__all__ = ["module", "pitcher"]


@documented()
def pitcher(
    adata: AnnData,
    *,
    key: str | None = None,
    subset: object | None = None,
    title: str | None = None,
    legend: bool = True,
    show: bool | None = None,
    ax: Axes | None = None,
) -> Axes | None:
    """Plot each cell's Kendall score against its Spearman score, with the gates of the core.

    Returns
    -------
    The axes, unless the figure is shown.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.cepip(adata, "GOI", donor_key="donor")
    >>> cepip.pl.pitcher(adata)
    """
    return draw_one(pitcher_panel, View.of(adata, key, subset, "skcs"), ax, show, title=title, legend=legend)


@documented()
def module(
    adata: AnnData,
    *,
    key: str | None = None,
    subset: object | None = None,
    title: str | None = None,
    legend: bool = True,
    show: bool | None = None,
    ax: Axes | None = None,
) -> Axes | None:
    """Plot the final classes on the ranks of the two scores.

    Returns
    -------
    The axes, unless the figure is shown.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.cepip(adata, "GOI", donor_key="donor")
    >>> cepip.pl.module(adata)
    """
    return draw_one(module_panel, View.of(adata, key, subset, "cmrf"), ax, show, title=title, legend=legend)
