"""Panels of the per-cell Spearman and Kendall scores."""

import numpy as np
from matplotlib.axes import Axes

from .._core.labels import ANCHOR, EXCLUDED, ORIGINAL_ONLY, RECOVERED
from .._core.ranks.order import rank
from . import layers
from .canvas import describe
from .cells import BELOW, CellPlot
from .spots import Spots
from .style import dashed
from .view import View


def pitcher_panel(ax: Axes, view: View) -> None:
    """Draw the two scores against each other, with the gates of the core."""
    view.need("skcs" if view.is_projected else "fit")  # a core that is too small still has its own cells' scores
    CellPlot(ax, view, view.spots("s_score", "k_score")).core()
    _gates(ax, view, view.params["s_min"], view.params["k_min"])
    among = "In the reference" if view.is_projected else "Over all cells"
    note = f"The core passes both gates. {among}, " + "Spearman {rho:.2f} and Kendall {tau:.2f}."
    title = f"Cells that agree, for {view.x_name}"
    describe(ax, view, title, note.format_map(view.summary), x="Spearman score S", y="Kendall score K")


def _gates(ax: Axes, view: View, s: float, k: float) -> None:
    ax.axvline(s, zorder=3, label="Gates: S > {s_min:g}, K > {k_min:g}".format_map(view.params), **dashed())
    ax.axhline(k, zorder=3, **dashed())


def module_panel(ax: Axes, view: View) -> None:
    """Draw the classes on the ranked scores."""
    view.need("cmrf")
    s, k = view["s_score"], view["k_score"]
    cells = CellPlot(ax, view, Spots(*(rank(score).average / (s.size + 1) for score in (s, k))))
    cells.labelled("cell_class", ANCHOR, RECOVERED, ORIGINAL_ONLY)
    cells.add(view["cell_class"] == EXCLUDED, view.kinds("cell_class")["Excluded"], z=BELOW)
    gates = ((np.sum(score <= view.params[name]) + 0.5) / (s.size + 1) for score, name in ((s, "s_min"), (k, "k_min")))
    _gates(ax, view, *gates)
    layers.unit_square(ax)
    note = "The anchors and the recovered cells: {n_module:,.0f} of {n_cells:,.0f}".format_map(view.summary)
    describe(ax, view, f"Module of {view.x_name}", note, x="rank of the Spearman score", y="rank of the Kendall score")
