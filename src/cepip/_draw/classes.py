"""Panels that describe the four classes."""

import numpy as np
from matplotlib.axes import Axes

from .._core.labels import LABELS
from . import layers
from .canvas import colorbar, describe, legend, name_ticks, p_text
from .view import View


def counts_panel(ax: Axes, view: View) -> None:
    """Draw the classes' sizes on each side of the IP."""
    view.need("cmrf")
    counts = np.bincount(4 * view["ip_side"] + view["cell_class"], minlength=8).reshape(2, 4)
    for code, (label, color) in enumerate(view.class_colors.items()):
        bars = ax.bar(
            np.arange(2) + 0.21 * (code - 1.5),
            counts[:, code],
            0.2,
            color=color,
            label=f"{label} ({counts[:, code].sum():,})",
        )
        ax.bar_label(bars, fmt="{:,.0f}", size=6.5, padding=1)
    name_ticks(ax.xaxis, range(2), LABELS["ip_side"])
    ax.margins(y=0.08)
    describe(ax, view, "Classes by side of the IP", y="cells")
    legend(ax)


def _test_text(view: View, test: str, name: str) -> str:
    row = view.table("class_tests").query("test == @test").iloc[0]
    return (
        f"{name} = {row['statistic']:{',.0f' if row['statistic'] > 1 else '.3f'}}, {p_text(row['pval'])}"
        if row["method"]
        else f"{name}: {row['status']}"
    )


def distances_panel(ax: Axes, view: View) -> None:
    """Draw the distance from the spine by class."""
    view.need("class_tests")
    distance = np.abs(view["v"] - view["spine"])
    classes = [distance[view["cell_class"] == code] for code in range(4)]
    layers.boxes(ax, classes, list(view.class_colors.values()))
    name_ticks(
        ax.xaxis,
        range(4),
        (
            f"{name.replace(' ', chr(10), 1)}\n({values.size:,})"
            for name, values in zip(view.class_colors, classes, strict=True)
        ),
    )
    ax.axhline(view.summary["delta_base"], color=layers.BLUE, ls="--", lw=1)
    text = f"{_test_text(view, 'jonckheere_terpstra', 'Jonckheere-Terpstra J')}\ndashed: the base half-width"
    describe(ax, view, "Distance from the spine", text, y="|v − spine|")


def recovered_panel(ax: Axes, view: View) -> None:
    """Draw the Recovered cells, coloured by their residual from the spine."""
    view.need("class_tests")
    cells = layers.copula_cells(ax, view)
    shown = cells.visible(view.recovered)
    limit = view.summary["delta_base"] * (1 + view.params["kappa"])
    residuals = (view["v"] - view["spine"])[shown]
    points = ax.scatter(
        view["u"][shown],
        view["v"][shown],
        1.5 * cells.size,
        residuals,
        cmap="coolwarm",
        vmin=-limit,
        vmax=limit,
        lw=0,
        rasterized=True,
    )
    colorbar(ax, points, "v − spine")
    layers.ip_lines(ax, view.summary["ip_u"], view.summary["ip_v"])
    tests = (
        _test_text(view, "hoeffding", "Hoeffding's D"),
        _test_text(view, "distance_correlation", "distance correlation"),
    )
    describe(ax, view, f"Recovered cells ({view.recovered.sum():,})", "\n".join(tests), **layers.copula_names(view))
