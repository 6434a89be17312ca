"""Plots in which each point is a gene."""

from functools import partial

from anndata import AnnData
from matplotlib.axes import Axes

from .._docs import SCREEN_KEY, documented
from .._draw.canvas import draw_one
from .._draw.genes import scan_panel, screen_panel, volcano_panel
from .._draw.view import View
from .._runtime.errors import check_choice
from .._store.stored import Stored, open_screen

__all__ = ["deg", "scan", "screen"]


@documented(
    goi="The GOI. By default, the one that ranks first.",
    key=SCREEN_KEY,
)
def screen(
    adata: AnnData,
    goi: str | None = None,
    *,
    key: str | None = None,
    subset: object | None = None,
    title: str | None = None,
    legend: bool = True,
    show: bool | None = None,
    ax: Axes | None = None,
) -> Axes | None:
    """Plot Kendall's against Spearman's correlation for the genes that pass a GOI's Spearman threshold.

    Genes that pass in the other direction are drawn apart, as opposed genes.
    For partners by evidence, it shows the strongest genes' adjusted correlations, and how far chance alone reaches.
    For a CS-CORE screen, the axes are the estimate and its adjusted p.

    Returns
    -------
    The axes, unless the figure is shown.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.screen(adata)
    >>> cepip.pl.screen(adata, "GOI")
    """
    view = View(open_screen(adata, key, goi), subset)
    panel = partial(screen_panel, goi and view.stored.gene_label(goi))
    return draw_one(panel, view, ax, show, title=title, legend=legend)


@documented(contrast="The contrast. By default, the first.")
def deg(
    adata: AnnData,
    contrast: str | None = None,
    *,
    key: str | None = None,
    subset: object | None = None,
    title: str | None = None,
    legend: bool = True,
    show: bool | None = None,
    ax: Axes | None = None,
) -> Axes | None:
    """Plot one contrast as a volcano, with rings around the GOI and its partners.

    The four clearest genes on each side are named, and three of the ringed ones.

    Returns
    -------
    The axes, unless the figure is shown.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.cepip(adata, "GOI", donor_key="donor")
    >>> cepip.tl.deg(adata)
    >>> cepip.pl.deg(adata, "PostIP_vs_PreIP")
    """
    view = View.of(adata, key, subset, "deg")
    contrasts = view.params["deg"]["contrasts"]
    check_choice("contrast", contrast := contrast or contrasts[0], contrasts)
    return draw_one(partial(volcano_panel, contrast), view, ax, show, title=title, legend=legend)


@documented()
def scan(
    adata: AnnData,
    *,
    key: str | None = None,
    subset: object | None = None,
    title: str | None = None,
    legend: bool = True,
    show: bool | None = None,
    ax: Axes | None = None,
) -> Axes | None:
    """Plot each GOI's deviance explained against its number of partners, coloured by IPRS.

    Returns
    -------
    The axes, unless the figure is shown.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.screen(adata, donor_key="donor")
    >>> cepip.tl.scan(adata, cmrf=False)
    >>> cepip.pl.scan(adata)
    """
    return draw_one(scan_panel, View(Stored(adata, key, "scan"), subset), ax, show, title=title, legend=legend)
