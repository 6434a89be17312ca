"""Panels that describe the four classes."""

import numpy as np
from matplotlib.axes import Axes

from . import layers
from .canvas import describe
from .style import BLUE, dashed
from .text import p_text
from .ticks import name_ticks
from .view import View


def counts_panel(ax: Axes, view: View) -> None:
    """Draw the classes' sizes in each state."""
    view.need("cmrf")
    counts = np.bincount(4 * view["ip_side"] + view["cell_class"], minlength=8).reshape(2, 4)
    for code, kind in enumerate(view.kinds("cell_class").values()):
        label = "{} ({:,} + {:,})".format(kind.name, *counts[:, code])
        ax.bar(np.arange(2) + 0.21 * (code - 1.5), counts[:, code], 0.2, color=kind.color, label=label)
    name_ticks(ax.xaxis, range(2), (kind.name for kind in view.kinds("ip_side").values()))
    ax.yaxis.set_major_formatter("{x:,.0f}")
    describe(ax, view, "Classes by state", y="cells")


def _test_text(view: View, test: str, name: str) -> str:
    tests = view.table("class_tests")
    row = tests[tests["test"] == test].iloc[0]
    return (
        f"{name} = {row['statistic']:{',.0f' if row['statistic'] > 1 else '.3f'}}, {p_text(row['pval'])}"
        if row["method"]
        else f"{name}: {row['status']}"
    )


def distances_panel(ax: Axes, view: View) -> None:
    """Draw the distance from the spine by class."""
    view.need("class_tests")
    distance, kinds = np.abs(view["v"] - view["spine"]), view.kinds("cell_class").values()
    layers.boxes(ax, [distance[view["cell_class"] == code] for code in range(4)], [kind.color for kind in kinds])
    name_ticks(ax.xaxis, range(4), (kind.name.replace(" ", "\n") for kind in kinds))
    ax.axhline(view.summary["delta_base"], label="Base band", **dashed(BLUE))
    note = _test_text(view, "jonckheere_terpstra", "Jonckheere-Terpstra J")
    describe(ax, view, "Distance from the spine", note, y="distance, in ranks")


def recovered_panel(ax: Axes, view: View) -> None:
    """Draw the Recovered cells, coloured by their residual from the spine."""
    view.need("class_tests")
    limit = view.summary["delta_base"] * (1 + view.params["kappa"])
    residuals = np.where(view.recovered, view["v"] - view["spine"], np.nan)
    layers.copula_cells(ax, view).shaded(residuals, "height above the spine", "coolwarm", (-limit, limit))
    layers.ip_lines(ax, view.summary["ip_u"], view.summary["ip_v"])
    tests = (
        _test_text(view, "hoeffding", "Hoeffding's D"),
        _test_text(view, "distance_correlation", "Distance correlation"),
    )
    describe(ax, view, f"Recovered cells ({view.recovered.sum():,})", "\n".join(tests), **layers.copula_names(view))
