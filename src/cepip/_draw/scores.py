"""Panels of the per-cell Spearman and Kendall scores."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.legend import Legend

from .._core.labels import EXCLUDED, GREEN
from .._core.ranks.order import rank
from .canvas import SMALL, describe, enlarge_keys, legend, legend_style
from .layers import Cells
from .view import View


def pitcher_panel(ax: Axes, view: View) -> None:
    """Draw the two scores against each other, with the gates of the core."""
    view.need("fit")
    Cells(ax, view, view["s_score"], view["k_score"]).core()
    _gates(ax, view, view.params["s_min"], view.params["k_min"])
    text = "core of {n_core:,.0f} cells; Spearman {rho:.3f}, Kendall {tau:.3f}".format_map(view.summary)
    describe(ax, view, f"SKCS of {view.x_name}", text, x="Spearman score S", y="Kendall score K")
    legend(ax)


def _gates(ax: Axes, view: View, s: float, k: float) -> None:
    ax.axvline(s, color=GREEN, ls="--", lw=1, zorder=3, label=f"Gate: S > {view.params['s_min']:g}")
    ax.axhline(k, color=GREEN, ls="-.", lw=1, zorder=3, label=f"Gate: K > {view.params['k_min']:g}")


def module_panel(ax: Axes, view: View) -> None:
    """Draw the classes on the ranked scores."""
    view.need("cmrf")
    s, k = view["s_score"], view["k_score"]
    cells = Cells(ax, view, *(rank(score).average / (s.size + 1) for score in (s, k)))
    cells.module()
    n_module = len(ax.get_legend_handles_labels()[0])
    cells.original_only()
    cells.add(view["cell_class"] == EXCLUDED, "Excluded", view.class_colors["Excluded"], z=1)
    _gates(
        ax,
        view,
        *((np.sum(score <= view.params[name]) + 0.5) / (s.size + 1) for score, name in ((s, "s_min"), (k, "k_min"))),
    )
    ax.set(xlim=(0, 1), ylim=(0, 1), aspect="equal")
    text = "{n_module:,.0f} of {n_cells:,.0f} cells".format_map(view.summary)
    describe(ax, view, f"Module of {view.x_name}", text, x="rank of the Spearman score", y="rank of the Kendall score")
    handles, labels = ax.get_legend_handles_labels()
    heading: dict[str, Any] = {"title_fontproperties": {"size": SMALL, "weight": "bold"}, "alignment": "left"}
    inside = Legend(ax, handles[:n_module], labels[:n_module], title="Module", **heading, **legend_style(0.22))
    ax.add_artist(inside).set_clip_on(False)
    enlarge_keys(inside)
    enlarge_keys(ax.legend(handles[n_module:], labels[n_module:], title="Non-Module", **heading, **legend_style(0.78)))
