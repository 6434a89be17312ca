"""Panels of the gate's cross-validation."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.ticker import MaxNLocator

from .._core.arrays import Bools, Floats, Ints
from .._core.gate.crossval import strata_edges
from .._core.labels import ANCHOR, RECOVERED
from .._runtime.errors import AnalysisError
from . import layers
from .canvas import Panel, colorbar, describe
from .cells import CellPlot
from .classes import counts_panel, distances_panel, recovered_panel
from .palette import CellStyle
from .style import RED, TEAL, area, dashed, faint, ink, stroke
from .text import p_text
from .ticks import name_ticks, percent_ticks
from .view import View

_POOL = CellStyle("Anchors and candidates", "#C77CB0")
_MAX_STICKS = 500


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
        "H": _differences,
        "I": _history,
    }
    stage = _Stage(view, iteration)
    panels: dict[str, Panel] = {letter: partial(_at_stage, draw, stage) for letter, draw in own.items()}
    panels["Q"] = counts_panel
    if "class_tests" in view.stored.steps:
        panels |= {"P": distances_panel, "O": recovered_panel}
    return panels


class _Stage:
    """The first or the last step of the gate."""

    def __init__(self, view: View, name: str) -> None:
        self.view, self.name, self.position = view, name, 0 if name == "first" else -1

    @cached_property
    def step(self) -> pd.Series:
        return self.view.table("gate_history").iloc[self.position]

    @property
    def text(self) -> str:
        return f"{self.name.capitalize()} step: {self.step['n_removed']:,} candidates removed"

    @property
    def sets(self) -> tuple[CellStyle, CellStyle]:
        return self.view.kinds("cell_class")["Original + Refined"], _POOL

    def rows(self, table: str, stage: str | None = None) -> pd.DataFrame:
        rows = self.view.table(table)
        return rows[rows["stage"] == (stage or self.name)]

    @cached_property
    def candidates(self) -> Bools:
        return self.view["removal_order"] > self.step["n_removed"]

    @cached_property
    def errors(self) -> list[Floats]:
        """The anchors' and the pool's, as repeats × folds."""
        return [
            self.rows("gate_folds", stage)["rmse"].to_numpy().reshape(-1, self.view.params["folds"])
            for stage in ("anchors", None)
        ]

    def strata(self, ends: Floats) -> Ints:
        """Return each cell's stratum, or −1. The gate deals tied cells in the pool's order, which has anchors first."""
        pool = np.concatenate([np.flatnonzero(self.view.anchors), np.flatnonzero(self.candidates)])
        u, strata = self.view["u"][pool], np.full(self.view.rows.size, -1)
        strata[pool] = np.searchsorted(ends, u)
        if self.view.has_all_cells:
            edges = strata_edges(pool.size, self.view.params["folds"])
            for end in np.unique(ends[:-1]):
                tied = np.flatnonzero(u == end)
                strata[pool[tied]] = np.searchsorted(edges[1:], np.sum(u < end) + np.arange(tied.size), side="right")
        return strata


def _at_stage(draw: Callable[[Axes, View, _Stage], None], stage: _Stage, ax: Axes, view: View) -> None:
    view.need("cmrf")
    draw(ax, view, stage)


def _folds(ax: Axes, view: View, stage: _Stage) -> None:
    folds = stage.rows("gate_folds")
    fold, test = (folds[name][folds["repeat"] == 1].to_numpy() for name in ("fold", "n_test"))
    training = test.sum() - test
    for name, counts, bottom, color in (("Training", training, 0, faint()), ("Test", test, training, ink(0.65))):
        ax.bar(fold, counts, bottom=bottom, color=color, label=f"{name} ({_span(counts)})")
    ax.locator_params("x", integer=True)
    ax.yaxis.set_major_formatter("{x:,.0f}")
    describe(ax, view, "Folds of the first repeat", stage.text, x="fold", y="cells")


def _span(counts: Ints) -> str:
    return " to ".join(f"{count:,}" for count in sorted({counts.min(), counts.max()}))


def _strata(ax: Axes, view: View, stage: _Stage) -> None:
    cells, ends = layers.copula_cells(ax, view), stage.rows("gate_strata")["u_max"].to_numpy()
    strata = stage.strata(ends)
    for stratum, color in enumerate(colormaps["viridis"](np.linspace(0.2, 0.92, ends.size))):
        cells.add(strata == stratum, CellStyle(f"{stratum + 1}", to_hex(color)))
    ax.vlines(ends[:-1], 0, 1, color=ink(), ls=":", lw=stroke(0.7), zorder=3)
    describe(ax, view, "Strata of the folds", stage.text, **layers.copula_names(view))


def _isotonic(ax: Axes, view: View, stage: _Stage) -> None:
    cells = layers.copula_cells(ax, view)
    cells.labelled("cell_class", ANCHOR, RECOVERED)
    if stage.name == "first":
        cells.removed()
    layers.rank_trend(ax, view)
    for name, label, color in (("anchors", "Fit of anchors only", TEAL), (None, "With candidates", _POOL.color)):
        fit = stage.rows("gate_curves", name)
        u, v = fit["u"].to_numpy(), fit["v"].to_numpy()
        ax.step(u, v, where="post", color=color, lw=stroke(1.3), zorder=3, label=label)
    shown = np.flatnonzero(stage.candidates)
    shown = shown[:: shown.size // _MAX_STICKS + 1]
    on_fit = v[np.maximum(np.searchsorted(u, view["u"][shown], side="right") - 1, 0)]
    sticks = np.column_stack([on_fit, view["v"][shown], np.full(shown.size, np.nan)])
    ax.plot(np.repeat(view["u"][shown], 3), sticks.ravel(), color=ink(0.2), lw=stroke(0.3), zorder=0.8)
    if view.summary["n_removed"]:
        first = view["removal_order"] == 1
        ax.scatter(view["u"][first], view["v"][first], area(60), RED, marker="x", zorder=4, label="First removal")
    describe(ax, view, "Rising fits to chosen cells", stage.text, **layers.copula_names(view))


def _one_repeat(ax: Axes, view: View, stage: _Stage) -> None:
    folds = np.arange(view.params["folds"]) + 1
    for shift, errors, kind in zip((-0.2, 0.2), stage.errors, stage.sets, strict=True):
        ax.bar(folds + shift, errors[0], 0.38, color=kind.color, label=kind.name)
    ax.locator_params("x", integer=True)
    describe(ax, view, "Errors of the first repeat", stage.text, x="fold", y="test error (RMSE)")


def _all_errors(ax: Axes, view: View, stage: _Stage) -> None:
    (anchors, pool), (repeats, folds) = stage.errors, stage.errors[0].shape
    errors = np.hstack([anchors, np.full((repeats, 1), np.nan), pool])
    mesh = ax.pcolormesh(np.arange(2 * folds + 2), np.arange(repeats + 1) + 0.5, errors)
    colorbar(ax, mesh, "test error (RMSE)")
    name_ticks(ax.xaxis, (folds / 2, 1.5 * folds + 1), (kind.name.replace("and ", "and\n") for kind in stage.sets))
    ax.locator_params("y", integer=True)
    ax.invert_yaxis()
    describe(ax, view, "Errors of all folds", stage.text, y="repeat")


def _comparison(ax: Axes, view: View, stage: _Stage) -> None:
    layers.boxes(ax, [errors.ravel() for errors in stage.errors], [kind.color for kind in stage.sets])
    name_ticks(ax.xaxis, range(2), (kind.name.replace("and ", "and\n") for kind in stage.sets))
    note = f"{stage.text}\nWilcoxon {p_text(stage.step['pval'])}"
    describe(ax, view, "Errors compared", note, y="test error (RMSE)")


def _differences(ax: Axes, view: View, stage: _Stage) -> None:
    anchors, pool = (errors.ravel() for errors in stage.errors)
    relative = (pool - anchors) / (np.median(anchors) or np.nan)
    ax.scatter(np.arange(relative.size) + 1, relative, area(6), _POOL.color, lw=0)
    ax.axhline(0, color=ink(0.5), lw=stroke(0.8))
    ax.axhline(stage.step["drmse"], color=ink(), lw=stroke(1.6), label=f"Typical (dRMSE): {stage.step['drmse']:.1%}")
    ax.axhline(view.summary["gate_bv"], label=f"Allowed (BV): {view.summary['gate_bv']:.1%}", **dashed(RED))
    percent_ticks(ax.yaxis)
    describe(ax, view, "Error that candidates add", stage.text, x="fold, over all repeats", y="added error")


def _queue(ax: Axes, view: View, stage: _Stage) -> None:
    if not view.summary["n_candidates"]:
        raise AnalysisError("there are no candidates, as every cell in the band is in the core.")
    cells = CellPlot(ax, view, view.spots("removal_order", "gate_residual"))
    cells.removed()
    cells.labelled("cell_class", RECOVERED)
    ax.locator_params("x", nbins=2, integer=True)
    ax.xaxis.set_major_formatter("{x:,.0f}")
    describe(ax, view, "Queue of candidates", "The farthest go first", x="place", y="distance from the first fit")


def _history(ax: Axes, view: View, stage: _Stage) -> None:
    steps, bv, alpha = view.table("gate_history"), view.summary["gate_bv"], view.params["alpha"]
    added, removed = steps["drmse"].to_numpy(), steps["n_removed"].to_numpy()
    evidence, limit = -np.log10(np.maximum(steps["pval"].to_numpy(), 1e-300)), -np.log10(max(alpha, 1e-300))
    points = ax.scatter(added, evidence, area(18), removed, vmin=0, vmax=max(removed.max(), 1), zorder=3)
    colorbar(ax, points, "candidates removed").set_ticks(MaxNLocator(3, integer=True))
    place = added[stage.position], evidence[stage.position]
    ax.scatter(*place, area(110), "none", edgecolors=RED, lw=stroke(), zorder=4, label="Step shown")
    ax.axvline(bv, **dashed())
    ax.axhline(limit, **dashed())
    ax.update_datalim([(bv, limit), (0, 0)])
    ax.margins(0.1)
    (left, right), (bottom, top) = ax.get_xlim(), ax.get_ylim()
    ax.fill_between([bv, right], limit, top, color=RED, alpha=0.12, lw=0, label="Removal goes on")
    ax.set(xlim=(left, right), ylim=(bottom, top))
    ax.locator_params("x", nbins=4)
    percent_ticks(ax.xaxis)
    note = f"Until the added error is below {bv:.1%}, or p above {alpha:g}"
    describe(ax, view, "Steps of the gate", note, x="added error (dRMSE)", y="−log10 Wilcoxon p")
