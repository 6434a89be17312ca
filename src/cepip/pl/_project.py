"""The plot of a projection."""

from functools import partial
from typing import Literal

from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .._docs import documented
from .._draw.canvas import PANEL_DOC, Panel, draw_panels
from .._draw.project import donors_panel, new_cells_panel, programs_panel, reference_panel
from .._draw.view import View
from .._store.stored import open_result

__all__ = ["project"]


@documented(program="Of projected programs, the one whose donors are drawn. By default, the first.", panel=PANEL_DOC)
def project(
    adata: AnnData,
    program: str | None = None,
    *,
    panel: Literal["A", "B", "C"] | None = None,
    key: str | None = None,
    subset: object | None = None,
    title: str | None = None,
    legend: bool = True,
    show: bool | None = None,
    ax: Axes | None = None,
) -> Figure | Axes | None:
    """Plot the reference's cells (A) and the new ones (B) on its curve, and the correlation in each new donor (C).

    For programs: each one's correlation here and in the reference (A), and one program's in each donor (B).

    Returns
    -------
    The figure, or one panel's axes, unless it is shown.

    Examples
    --------
    >>> import cepip
    >>> reference, new = cepip.datasets.toy(), cepip.datasets.simulate(1000, 300, 12, rng=1)
    >>> cepip.tl.cepip(reference, "GOI", donor_key="donor")
    >>> cepip.tl.project(new, reference)
    >>> cepip.pl.project(new)
    """
    stored = open_result(adata, key, ("fit", "programs"))
    stored.require("project")
    panels: list[Panel] = [reference_panel, new_cells_panel] if stored.kind == "fit" else [programs_panel]
    panels.append(partial(donors_panel, program and stored.gene_label(program)))
    lettered, view = dict(zip("ABC", panels, strict=False)), View(stored, subset)
    return draw_panels(lettered, view, columns=len(panels), only=panel, ax=ax, show=show, title=title, legend=legend)
