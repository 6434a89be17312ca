"""The states on an embedding."""

from functools import partial

from anndata import AnnData
from matplotlib.axes import Axes

from .._docs import documented
from .._draw.canvas import draw_one
from .._draw.states import read_embedding, states_panel
from .._draw.view import View

__all__ = ["states"]


@documented(basis='The embedding in `.obsm`, as in scanpy: `"umap"` finds `umap` or `X_umap`.')
def states(
    adata: AnnData,
    *,
    basis: str = "umap",
    key: str | None = None,
    subset: object | None = None,
    title: str | None = None,
    legend: bool = True,
    show: bool | None = None,
    ax: Axes | None = None,
) -> Axes | None:
    """Plot the analysed cells on an embedding, in the low and the high state, with all other cells in grey.

    The colours are those of `.obs["cepip_ip_side"]`.

    Returns
    -------
    The axes, unless the figure is shown.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> adata.obsm["X_genes"] = adata[:, ["MOD1", "NEG1"]].X.toarray()
    >>> cepip.tl.cepip(adata, "GOI", donor_key="donor")
    >>> cepip.pl.states(adata, basis="genes")
    """
    view = View.of(adata, key, subset, "inflection_point")
    return draw_one(
        partial(states_panel, read_embedding(adata, basis), basis), view, ax, show, title=title, legend=legend
    )
