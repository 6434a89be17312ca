"""Panels of CS-CORE."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from .. import get
from .._core.errors import AnalysisError, MissingError, listing
from .._core.labels import GREY, NAVY, RED
from .canvas import INK, colorbar, describe, label_points, legend, name_ticks
from .layers import Cells
from .view import View

_MAX_NAMED = 60
_TOP_OF_GOI = 40


def _estimates(view: View, genes: list[str] | None) -> pd.DataFrame:
    view.need("cscore")
    est = get.cscore(view.stored.adata, key=view.stored.key, subset=view.subset)
    if genes is not None:
        if unknown := [gene for gene in genes if gene not in est.columns]:
            raise MissingError(
                f"The result {view.stored.key!r} lacks {listing(unknown)}. Run `cepip.tl.cscore` with them."
            )
        est = est.loc[est.index.isin(genes) | (view.params["goi"] is not None), est.columns.isin(genes)]
    return est


def _adjustment(view: View) -> str:
    text = f"adjusted for {', '.join(view.params['covariates'])}" if view.params["covariates"] else "no covariates"
    return f"within donors, {text}" if view.params.get("donor_key") else text


def heatmap_size(view: View) -> tuple[float, float]:
    """Return a figure size: nearly square, or with a line for each GOI."""
    height = 6.6 if view.params["goi"] is None else min(2 + 0.2 * len(view.params["goi"]), 9)
    return 7.2, height


def heatmap_panel(genes: list[str] | None, ax: Axes, view: View) -> None:
    """Draw the estimates, with the genes clustered."""
    from scipy.cluster.hierarchy import leaves_list, linkage
    from scipy.spatial.distance import squareform

    est = _estimates(view, genes)
    if is_square := view.params["goi"] is None:
        known = est.notna().sum(axis=1).to_numpy() > 1
        est = est.loc[known, known]
    elif genes is None:
        strength = get.cscore(view.stored.adata, "test_stat", key=view.stored.key, subset=view.subset).abs().max()
        est = est.iloc[:, np.argsort(-strength.fillna(0).to_numpy(), kind="stable")[:_TOP_OF_GOI]]
    if est.shape[1] < 2:
        raise AnalysisError("fewer than two genes have estimates.")
    values = np.nan_to_num(est.to_numpy())
    order = leaves_list(linkage(squareform(1 - values, checks=False) if is_square else values.T, "average"))
    est = est.iloc[order if is_square else slice(None), order]
    colorbar(ax, ax.imshow(est, "RdBu_r", vmin=-1, vmax=1, aspect="auto"), "CS-CORE estimate")
    for axis, labels, turn in ((ax.xaxis, est.columns, 90), (ax.yaxis, est.index, 0)):
        named = list(labels) if len(labels) <= _MAX_NAMED else []
        name_ticks(axis, range(len(named)), named, rotation=turn, size=6.5)
    describe(
        ax, view, "Co-expression", f"{est.shape[1]:,} genes, {view.summary['n_cells']:,.0f} cells; {_adjustment(view)}"
    )


def _pairs(view: View, genes: list[str] | None) -> pd.Series:
    """Return the estimates by pair of names, in either order."""
    shown = _estimates(view, genes)
    pairs = get.cscore_pairs(view.stored.adata, key=view.stored.key, subset=view.subset).dropna(subset="est")
    pairs = pairs[pairs["gene_1"].isin(shown.index) & pairs["gene_2"].isin(shown.columns)]
    first, second = pairs["gene_1"], pairs["gene_2"]
    est = pairs["est"].set_axis(
        pd.MultiIndex.from_arrays([first.where(first < second, second), second.where(first < second, first)])
    )
    return est[~est.index.duplicated()]


def comparison_panel(genes: list[str] | None, other: View, ax: Axes, view: View) -> None:
    """Draw the estimates against those of another run."""
    own, theirs = (_pairs(run, genes) for run in (view, other))
    shared = own.index.intersection(theirs.index)
    if shared.empty:
        raise AnalysisError("the two runs have no pair of genes in common.")
    x, y = theirs[shared].to_numpy(), own[shared].to_numpy()
    Cells(ax, view, x, y).add(np.ones(x.size, bool), "Pairs", NAVY)
    ax.axline((0, 0), slope=1, color=INK, ls="--", lw=0.8)
    ax.set_box_aspect(1)
    text = f"{x.size:,} pairs; median absolute change {np.median(np.abs(y - x)):.3f}"
    describe(
        ax,
        view,
        "CS-CORE estimates of two runs",
        text,
        x=f"{other.stored.key}: {_adjustment(other)}",
        y=f"{view.stored.key}: {_adjustment(view)}",
    )


def difference_panel(fdr: float, n_labels: int, ax: Axes, view: View) -> None:
    """Draw each pair's co-expression in the second group against that in the first."""
    every = get.cscore_pairs(view.stored.adata, key=view.stored.key)
    pairs = every.dropna(subset="pval").sort_values("pval", kind="stable")
    if pairs.empty:
        raise AnalysisError("no pair of genes could be tested.")
    first, second = view.summary["first"], view.summary["second"]
    x, y, differs = pairs["est_first"].to_numpy(), pairs["est_second"].to_numpy(), (pairs["pval_adj"] < fdr).to_numpy()
    points = Cells(ax, view, x, y)
    points.add(differs & (y >= x), f"Higher in {second}", RED, scale=3)
    points.add(differs & (y < x), f"Lower in {second}", NAVY, scale=3)
    points.add(~differs, "No evidence", GREY, z=1)
    ax.plot([-1, 1], [-1, 1], color=INK, ls="--", lw=0.8)
    ax.set(xlim=(-1.05, 1.05), ylim=(-1.05, 1.05), xticks=np.linspace(-1, 1, 3), yticks=np.linspace(-1, 1, 3))
    named = np.flatnonzero(differs)[:n_labels]
    label_points(ax, x[named], y[named], (pairs["gene_1"] + "–" + pairs["gene_2"]).iloc[named], split=-np.inf)
    text = (
        f"{differs.sum():,} of {len(pairs):,} pairs differ at FDR {fdr:g}, by {view.params.get('test', 'permutation')}"
    )
    if untested := len(every) - len(pairs):
        text += f"; {untested:,} more could not be tested"
    describe(ax, view, "Differential co-expression", text, x=f"Estimate in {first}", y=f"Estimate in {second}")
    legend(ax)
