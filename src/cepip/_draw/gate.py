"""Panels of the gate's cross-validation."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.ticker import NullFormatter, StrMethodFormatter

from .._core.arrays import Bools, Floats
from .._core.labels import GREEN, NAVY, PURPLE, RED
from . import layers
from .canvas import INK, SMALL, Panel, colorbar, describe, legend, name_ticks, p_text
from .classes import counts_panel, distances_panel, recovered_panel
from .view import View

_SETS = {"A: anchors": GREEN, "B: pool": NAVY}
_MAX_STICKS = 1500


def gate_panels(view: View, iteration: str) -> dict[str, Panel]:
    """Return the panels of one step of the gate, and those of the classes, by letter."""
    own = {
        "A": _folds,
        "B": _strata,
        "C": _isotonic,
        "D": _one_repeat,
        "E": _all_errors,
        "F": _comparison,
        "G": _queue,
        "I": _history,
    }
    panels: dict[str, Panel] = {letter: partial(_at_stage, draw, iteration) for letter, draw in own.items()}
    panels["Q"] = counts_panel
    if "class_tests" in view.stored.steps:
        panels |= {"P": distances_panel, "O": recovered_panel}
    return panels


class _Stage:
    """The first or the last step of the gate."""

    def __init__(self, view: View, name: str) -> None:
        self.view, self.name = view, name
        self.position = 0 if name == "first" else -1
        self.step = view.table("gate_history").iloc[self.position]
        self.text = f"{name} step: {self.step['n_removed']:,} candidates removed"

    def rows(self, table: str, stage: str | None = None) -> pd.DataFrame:
        rows = self.view.table(table)
        return rows[rows["stage"] == (stage or self.name)]

    @property
    def candidates(self) -> Bools:
        return self.view["removal_order"] > self.step["n_removed"]

    @property
    def errors(self) -> list[Floats]:
        """The anchors' and the pool's, as repeats × folds."""
        return [
            self.rows("gate_folds", stage)["rmse"].to_numpy().reshape(-1, self.view.params["folds"])
            for stage in ("anchors", None)
        ]


def _at_stage(draw: Callable[[Axes, View, _Stage], None], name: str, ax: Axes, view: View) -> None:
    view.need("cmrf")
    draw(ax, view, _Stage(view, name))


def _folds(ax: Axes, view: View, stage: _Stage) -> None:
    folds = stage.rows("gate_folds").query("repeat == 1")
    training = folds["n_test"].sum() - folds["n_test"]
    for label, counts, bottom, color in (
        ("Training", training, 0, "#7FB2E5"),
        ("Test", folds["n_test"], training, "#F4A6C0"),
    ):
        ax.bar_label(
            ax.bar(folds["fold"], counts, bottom=bottom, color=color, label=label),
            fmt="{:,.0f}",
            label_type="center",
            size=7,
        )
    ax.set_xticks(folds["fold"])
    describe(ax, view, "Folds of the first repeat", stage.text, x="fold", y="cells")
    legend(ax)


def _strata(ax: Axes, view: View, stage: _Stage) -> None:
    cells, pool = layers.copula_cells(ax, view), view.anchors | stage.candidates
    ends = stage.rows("gate_strata")["u_max"].to_numpy()
    strata = np.searchsorted(ends, view["u"])
    for stratum, color in enumerate(colormaps["viridis"](np.linspace(0, 0.92, ends.size))):
        cells.add(pool & (strata == stratum), f"{stratum + 1}", color)
    ax.vlines(ends[:-1], 0, 1, color=INK, ls=":", lw=0.7)
    describe(ax, view, "Strata of u", stage.text, **layers.copula_names(view))
    legend(ax, 3)


def _isotonic(ax: Axes, view: View, stage: _Stage) -> None:
    cells = layers.copula_cells(ax, view)
    cells.background(view.anchors, "Anchors")
    cells.add(stage.candidates, "Candidates", PURPLE)
    for name, (label, color) in zip(("anchors", None), _SETS.items(), strict=True):
        fit = stage.rows("gate_curves", name)
        ax.step(fit["u"], fit["v"], where="post", color=color, lw=1.3, zorder=3, label=label)
    shown = np.flatnonzero(stage.candidates)
    shown = shown[:: shown.size // _MAX_STICKS + 1]
    on_fit = fit["v"].to_numpy()[np.maximum(np.searchsorted(fit["u"], view["u"][shown], side="right") - 1, 0)]
    ax.vlines(view["u"][shown], on_fit, view["v"][shown], color=PURPLE, lw=0.3, alpha=0.25, zorder=1.5)
    if view.summary["n_removed"]:
        first = view["removal_order"] == 1
        ax.scatter(view["u"][first], view["v"][first], 60, RED, marker="x", zorder=4, label="First removal")
    describe(ax, view, "Isotonic fits", stage.text, **layers.copula_names(view))
    legend(ax)


def _one_repeat(ax: Axes, view: View, stage: _Stage) -> None:
    folds = np.arange(view.params["folds"]) + 1
    for shift, errors, (label, color) in zip((-0.2, 0.2), stage.errors, _SETS.items(), strict=True):
        ax.bar(folds + shift, errors[0], 0.38, color=color, label=label)
    ax.set_xticks(folds)
    describe(ax, view, "Errors of the first repeat", stage.text, x="fold", y="test RMSE")
    legend(ax)


def _halves(ax: Axes, gap: float) -> list[Axes]:
    ax.set_axis_off()
    halves = [ax.inset_axes((start, 0, (1 - gap) / 2, 1)) for start in (0, (1 + gap) / 2)]
    for half in halves:
        half.tick_params(labelsize=7)
        half.grid(False)
    return halves


def _all_errors(ax: Axes, view: View, stage: _Stage) -> None:
    scale = Normalize(float(np.min(stage.errors)), float(np.max(stage.errors)))
    halves = _halves(ax, 0.14)
    for half, errors, label, colors in zip(halves, stage.errors, _SETS, ("BuGn", "Reds"), strict=True):
        repeats, folds = errors.shape
        image = half.imshow(errors, colors, aspect="auto", extent=(0.5, folds + 0.5, repeats + 0.5, 0.5), norm=scale)
        half.set_xticks(np.arange(folds) + 1)
        half.set_xlabel("fold", size=9)
        bar = ax.figure.colorbar(image, cax=half.inset_axes((0.05, -0.17, 0.9, 0.03)), orientation="horizontal")
        bar.set_label(f"RMSE of {label}", size=SMALL)
        bar.ax.tick_params(labelsize=7)
        bar.ax.locator_params(nbins=3)
    halves[0].set_ylabel("repeat", size=9)
    describe(ax, view, "Errors of all repeats", stage.text)


def _comparison(ax: Axes, view: View, stage: _Stage) -> None:
    left, right = _halves(ax, 0.28)
    anchors, pool = (errors.ravel() for errors in stage.errors)
    layers.boxes(left, [anchors, pool], list(_SETS.values()))
    name_ticks(left.xaxis, range(2), (label.replace(" ", "\n") for label in _SETS))
    left.set_ylabel("test RMSE", size=9)
    relative = (pool - anchors) / (np.median(anchors) or np.nan)
    right.scatter(np.linspace(-0.25, 0.25, relative.size), relative, 4, PURPLE, alpha=0.5, lw=0)
    right.hlines(stage.step["drmse"], -0.35, 0.35, color=PURPLE, lw=2)
    right.axhline(0, color=INK, lw=0.8)
    right.axhline(view.summary["gate_bv"], color=RED, ls="--", lw=1)
    right.set(xlim=(-0.5, 0.5), xticks=[])
    right.set_ylabel("(B − A) / median(A)", size=9)
    text = f"Wilcoxon {p_text(stage.step['pval'])}\n"
    text += f"dRMSE {stage.step['drmse']:.4f} (bar), BV {view.summary['gate_bv']:.4f} (dashed)"
    describe(ax, view, "Pool against anchors", f"{stage.text}\n{text}")


def _queue(ax: Axes, view: View, stage: _Stage) -> None:
    cells = layers.Cells(ax, view, view["removal_order"], view["gate_residual"])
    cells.add(view.candidates & ~view.recovered, "Removed", "black")
    cells.add(view.recovered, "Kept", view.class_colors["Recovered"])
    describe(
        ax, view, "Queue of candidates", "by distance from the pool's first fit", x="rank", y="|isotonic residual|"
    )
    legend(ax)


def _history(ax: Axes, view: View, stage: _Stage) -> None:
    steps, bv, alpha = view.table("gate_history"), view.summary["gate_bv"], view.params["alpha"]
    p = np.maximum(steps["pval"].to_numpy(), 1e-300)
    ax.set_yscale("log")
    ax.yaxis.set(major_formatter=StrMethodFormatter("{x:.0e}"), minor_formatter=NullFormatter())
    colorbar(
        ax,
        ax.scatter(
            steps["drmse"],
            p,
            18,
            steps["n_removed"],
            cmap="viridis",
            vmin=0,
            vmax=max(steps["n_removed"].max(), 1),
            zorder=3,
        ),
        "candidates removed",
    )
    ax.scatter(stage.step["drmse"], p[stage.position], 110, "none", edgecolors=RED, zorder=4, label="Step shown")
    ax.axvline(bv, color=INK, ls="--", lw=1, label=f"BV = {bv:.4f}")
    ax.axhline(alpha, color=INK, ls=":", lw=1, label=f"alpha = {alpha:g}")
    ax.margins(0.08)
    ax.locator_params("x", nbins=5)
    (left, right), (bottom, top) = ax.get_xlim(), ax.get_ylim()
    ax.fill_between([bv, right], bottom, alpha, color=RED, alpha=0.08, lw=0, label="Removal goes on")
    ax.set(xlim=(left, right), ylim=(bottom, top))
    describe(ax, view, "Steps of the gate", "those that were evaluated exactly", x="dRMSE", y="Wilcoxon p")
    legend(ax)
