"""The figure of the gate's cross-validation."""

from typing import Literal

from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .._docs import documented
from .._draw.canvas import PANEL_DOC, draw_panels
from .._draw.gate import gate_panels
from .._draw.view import View
from .._runtime.errors import check_choice

__all__ = ["rskfcv"]


@documented(iteration='Show the `"last"` step of the gate, which passed, or the `"first"`.', panel=PANEL_DOC)
def rskfcv(
    adata: AnnData,
    *,
    iteration: Literal["last", "first"] = "last",
    panel: Literal["A", "B", "C", "D", "E", "F", "G", "H", "I", "Q", "P", "O"] | None = None,
    key: str | None = None,
    subset: object | None = None,
    title: str | None = None,
    legend: bool = True,
    show: bool | None = None,
    ax: Axes | None = None,
) -> Figure | Axes | None:
    """Plot the gate's repeated stratified k-fold cross-validation.

    A: fold sizes. B: strata. C: isotonic fits. D: one repeat's errors. E: all errors. F: their comparison. G: the
    queue of candidates. H: the error that they add. I: the gate's steps. Q: the classes. After
    :func:`cepip.tl.class_tests`, also P: distances from the spine, and O: the Recovered cells. A projection has only
    these last three.

    Returns
    -------
    The figure, or one panel's axes, unless it is shown.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.cepip(adata, "GOI", donor_key="donor")
    >>> cepip.pl.rskfcv(adata, panel="I")
    """
    check_choice("iteration", iteration, ("last", "first"))
    steps = ["cmrf", "class_tests"] if panel in {"P", "O"} else ["cmrf"]
    view = View.of(adata, key, subset, *steps, shows_fitting=panel not in {"Q", "P", "O"})
    panels = gate_panels(view, iteration)
    return draw_panels(
        panels, view, columns=5 if len(panels) == 10 else 4, only=panel, ax=ax, show=show, title=title, legend=legend
    )
