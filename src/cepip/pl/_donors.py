"""Plots of donors."""

from functools import partial

from anndata import AnnData
from matplotlib.axes import Axes

from .._docs import documented
from .._draw.canvas import draw_one
from .._draw.donors import forest_panel, forest_shape, outcome_panel, shares_panel, shares_shape
from .._draw.view import View

__all__ = ["associate", "donor"]


@documented(outcome="An outcome of :func:`cepip.tl.associate`, or a column of `.obs`, to plot against the share.")
def donor(
    adata: AnnData,
    outcome: str | None = None,
    *,
    key: str | None = None,
    subset: object | None = None,
    title: str | None = None,
    legend: bool = True,
    show: bool | None = None,
    ax: Axes | None = None,
) -> Axes | None:
    """Plot each donor's percentage of Post-IP Module cells, or an outcome against it.

    For an outcome with levels, or with two values, it shows the donors' percentages in each. They are not
    adjusted for depth: :func:`cepip.tl.associate` has the test.

    Returns
    -------
    The axes, unless the figure is shown.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.cepip(adata, "GOI", donor_key="donor")
    >>> cepip.tl.donor_shares(adata)
    >>> cepip.pl.donor(adata, "cognition")
    """
    view = View.of(adata, key, subset, "donor_shares")
    if outcome is not None:
        return draw_one(partial(outcome_panel, outcome), view, ax, show, title=title, legend=legend)
    return draw_one(shares_panel, view, ax, show, title=title, legend=legend, shape=shares_shape(view))


@documented()
def associate(
    adata: AnnData,
    *,
    key: str | None = None,
    subset: object | None = None,
    title: str | None = None,
    legend: bool = True,
    show: bool | None = None,
    ax: Axes | None = None,
) -> Axes | None:
    """Plot each outcome's standardised coefficient, with its 95% interval.

    Returns
    -------
    The axes, unless the figure is shown.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.cepip(adata, "GOI", donor_key="donor")
    >>> cepip.tl.donor_shares(adata)
    >>> cepip.tl.associate(adata, ["cognition", "pathology"], covariates="age")
    >>> cepip.pl.associate(adata)
    """
    view = View.of(adata, key, subset, "associate")
    return draw_one(forest_panel, view, ax, show, title=title, legend=legend, shape=forest_shape(view))
