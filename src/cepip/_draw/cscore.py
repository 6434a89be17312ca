"""Panels of CS-CORE."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from .._core.arrays import Floats, Ints
from .._runtime.errors import OK, AnalysisError, MissingError, listing
from .._store.matrices import gene_matrix, pair_table
from .callouts import label_points
from .canvas import colorbar, describe
from .cells import CellPlot
from .layout import rows_shape
from .palette import CellStyle
from .spots import Spots
from .style import BLUE, RED, dashed
from .ticks import name_ticks
from .view import View

_MAX_NAMED = 60
_TOP_OF_GOI = 40


def _estimates(view: View, genes: list[str] | None) -> pd.DataFrame:
    view.need("cscore")
    est = gene_matrix(view.stored, "est", view.subset)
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


def heatmap_shape(view: View, genes: list[str] | None) -> tuple[float, float]:
    """Return a shape with room for the genes' names."""
    n_columns = len(genes or view.stored.entry["column_genes"])
    if (gois := view.params["goi"]) is None:
        side = max(1, rows_shape(n_columns)[1]) if n_columns <= _MAX_NAMED else 1.3
        return side, side
    return max(1, rows_shape(n_columns if genes else min(n_columns, _TOP_OF_GOI))[1]), min(rows_shape(len(gois))[1], 2)


def heatmap_panel(genes: list[str] | None, cluster: bool, ax: Axes, view: View) -> None:
    """Draw the estimates. The genes and their order are the same for every subset, so that these can be compared."""
    est, is_square = _estimates(view, genes), view.params["goi"] is None
    mean = _mean_of_subsets(view, "est", est)
    shown = np.arange(est.shape[1]) if genes is None else est.columns.get_indexer_for(pd.Index(genes).unique())
    if is_square and (cluster or genes is None):
        shown = shown[np.isfinite(mean).sum(axis=0)[shown] > 1]
    elif genes is None:
        strength = np.nan_to_num(np.abs(_mean_of_subsets(view, "test_stat", est))).max(axis=0, initial=0)
        shown = np.argsort(-strength, kind="stable")[:_TOP_OF_GOI]
    if shown.size < 2:
        raise AnalysisError("fewer than two genes have estimates.")
    if cluster:
        shown = shown[_clustered(mean[shown if is_square else slice(None)][:, shown], is_square=is_square)]
    est = est.iloc[shown if is_square else slice(None), shown]
    colorbar(ax, ax.imshow(est, "RdBu_r", vmin=-1, vmax=1, aspect="auto"), "co-expression (CS-CORE)")
    for axis, labels in ((ax.xaxis, est.columns), (ax.yaxis, est.index)):
        named = list(labels) if len(labels) <= _MAX_NAMED else []
        name_ticks(axis, range(len(named)), named, upright=axis is ax.xaxis)
        axis.set_tick_params(length=0)
    note = f"{est.shape[1]:,} genes, {view.summary['n_cells']:,.0f} cells; {_adjustment(view)}"
    describe(ax, view, "Co-expression", note)


def _mean_of_subsets(view: View, value: str, like: pd.DataFrame) -> Floats:
    """Average a matrix over the subsets that have each entry."""
    total, count = np.zeros((2, *like.shape))
    for subset in view.stored.subsets:
        if view.stored.status("cscore", subset) == OK.message:
            matrix = gene_matrix(view.stored, value, subset)
            values = matrix.to_numpy()[np.ix_(matrix.index.isin(like.index), matrix.columns.isin(like.columns))]
            total += np.nan_to_num(values)
            count += ~np.isnan(values)
    return np.divide(total, count, out=np.full_like(total, np.nan), where=count > 0)


def _clustered(values: Floats, *, is_square: bool) -> Ints:
    from scipy.cluster.hierarchy import leaves_list, linkage
    from scipy.spatial.distance import squareform

    values = np.nan_to_num(values)
    return leaves_list(linkage(squareform(1 - values, checks=False) if is_square else values.T, "average"))


def _pairs(view: View, genes: list[str] | None) -> pd.Series:
    """Return the estimates by pair of names, in either order."""
    shown = _estimates(view, genes)
    pairs = pair_table(view.stored, view.subset).dropna(subset="est")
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
    CellPlot(ax, view, Spots(x, y), "pair").add(np.ones(x.size, bool), CellStyle("Pairs", BLUE))
    ax.axline((0, 0), slope=1, **dashed())
    text = f"{x.size:,} pairs; median absolute change {np.median(np.abs(y - x)):.3f}"
    describe(
        ax,
        view,
        "Co-expression in two runs",
        text,
        x=f"{other.stored.key}: {_adjustment(other)}",
        y=f"{view.stored.key}: {_adjustment(view)}",
    )


def difference_panel(fdr: float, n_labels: int, ax: Axes, view: View) -> None:
    """Draw each pair's co-expression in the second group against that in the first."""
    every = pair_table(view.stored, None)
    pairs = every.dropna(subset="pval").sort_values("pval", kind="stable")
    if pairs.empty:
        raise AnalysisError("no pair of genes could be tested.")
    first, second = view.summary["first"], view.summary["second"]
    x, y, differs = pairs["est_first"].to_numpy(), pairs["est_second"].to_numpy(), (pairs["pval_adj"] < fdr).to_numpy()
    points = CellPlot(ax, view, Spots(x, y), "pair")
    points.add(differs & (y >= x), CellStyle(f"Higher in {second}", RED), scale=3)
    points.add(differs & (y < x), CellStyle(f"Lower in {second}", BLUE), scale=3)
    points.rest(~differs, "No evidence")
    ax.plot([-1, 1], [-1, 1], **dashed())
    ax.set(xlim=(-1.05, 1.05), ylim=(-1.05, 1.05))
    named = np.flatnonzero(differs)[:n_labels]
    label_points(ax, x[named], y[named], (pairs["gene_1"] + "–" + pairs["gene_2"]).iloc[named], split=-np.inf)
    text = (
        f"{differs.sum():,} of {len(pairs):,} pairs differ at FDR {fdr:g}, by {view.params.get('test', 'permutation')}"
    )
    if untested := len(every) - len(pairs):
        text += f"; {untested:,} more could not be tested"
    describe(
        ax, view, "Differential co-expression", text, x=f"co-expression in {first}", y=f"co-expression in {second}"
    )
