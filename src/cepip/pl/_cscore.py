"""Plots of CS-CORE."""

from collections.abc import Sequence
from functools import partial

from anndata import AnnData
from matplotlib.axes import Axes

from .._docs import documented
from .._draw.canvas import draw_one
from .._draw.cscore import comparison_panel, difference_panel, heatmap_panel, heatmap_shape
from .._draw.view import View
from .._read.frames import as_names
from .._runtime.errors import check_number
from .._store.stored import Stored

__all__ = ["cscore", "diff_cscore"]


@documented(
    genes="The genes to show. By default all or, for a run with `goi`, the 40 with the largest test statistics.",
    cluster="Cluster the genes, by their mean over the levels of `groupby`, which thus share one order. If `False`,\n"
    "they keep the order of `genes`, which separate runs can share.",
    against="The key of another run, such as one without covariates. Plots this run's estimates against its.",
)
def cscore(
    adata: AnnData,
    genes: Sequence[str] | None = None,
    *,
    cluster: bool = True,
    against: str | None = None,
    key: str | None = None,
    subset: object | None = None,
    title: str | None = None,
    legend: bool = True,
    show: bool | None = None,
    ax: Axes | None = None,
) -> Axes | None:
    """Plot co-expression as a clustered heatmap, or compare two runs pair by pair.

    Returns
    -------
    The axes, unless the figure is shown.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> options = dict(n_genes=20, layer="counts", depth_key="total_counts")
    >>> cepip.tl.cscore(adata, **options)
    >>> cepip.tl.cscore(adata, covariates="diagnosis", key_added="adjusted", **options)
    >>> cepip.pl.cscore(adata)
    >>> cepip.pl.cscore(adata, key="adjusted", against="cscore")
    """
    view = View(Stored(adata, key, "cscore"), subset)
    names = None if genes is None else [view.stored.gene_label(name) for name in as_names(genes, "genes")]
    if against is not None:
        other = View(Stored(adata, against, "cscore"), subset)
        return draw_one(partial(comparison_panel, names, other), view, ax, show, title=title, legend=legend)
    return draw_one(
        partial(heatmap_panel, names, cluster),
        view,
        ax,
        show,
        title=title,
        legend=legend,
        shape=heatmap_shape(view, names),
    )


@documented(
    fdr="Pairs whose adjusted p is below this are coloured.",
    n_labels="How many of them to name, from the least p up.",
)
def diff_cscore(
    adata: AnnData,
    *,
    fdr: float = 0.05,
    n_labels: int = 10,
    key: str | None = None,
    title: str | None = None,
    legend: bool = True,
    show: bool | None = None,
    ax: Axes | None = None,
) -> Axes | None:
    """Plot each pair's co-expression in one group against the other, and mark the pairs that differ.

    Returns
    -------
    The axes, unless the figure is shown.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> options = dict(genes=["GOI", "MOD1", "MOD2", "NEG1"], layer="counts", depth_key="total_counts")
    >>> cepip.tl.diff_cscore(adata, "diagnosis", donor_key="donor", **options)
    >>> cepip.pl.diff_cscore(adata)
    """
    check_number("fdr", fdr, 0, 1)
    check_number("n_labels", n_labels, 0, whole=True)
    return draw_one(
        partial(difference_panel, fdr, n_labels),
        View(Stored(adata, key, "diff_cscore"), None),
        ax,
        show,
        title=title,
        legend=legend,
    )
