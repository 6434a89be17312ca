"""Panels in which each point is a gene."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from .._core.partners.rules import chance_z
from .._read.frames import did_you_mean
from .._runtime.errors import OK, AnalysisError, MissingError, counted
from .callouts import label_points
from .canvas import colorbar, describe
from .layout import rows_that_fit
from .palette import CellStyle
from .style import BLUE, RED, area, dashed, faint, ink, stroke
from .ticks import name_ticks, percent_ticks
from .view import View

_MAX_LABELS, _MAX_ROWS = 20, 30
_TESTS = {"moderated": "Moderated t-test", "wilcoxon": "Wilcoxon's test"}
_PARTNERS, _OPPOSED = CellStyle("Partners", RED), CellStyle("Opposed genes", BLUE)


def _minus_log10(p: pd.Series) -> pd.Series:
    """Floor zeros at the least p that is not zero."""
    return -np.log10(p.clip(lower=p[p > 0].min() if (p > 0).any() else 1e-300))


def _points(ax: Axes, x: pd.Series, y: pd.Series, kind: CellStyle, size: float) -> None:
    label = f"{kind.name} ({len(x):,})"
    ax.scatter(x, y, area(size), color=kind.color, lw=0, alpha=0.85, label=label, rasterized=len(x) > 2000, zorder=2)


def _passing(pairs: pd.DataFrame, view: View) -> tuple[pd.Series, pd.Series]:
    """Return the partners, and the genes that pass in the other direction."""
    is_along = pairs["direction"] == view.params.get("direction", "positive")
    return pairs["is_partner"] & is_along, pairs["is_partner"] & ~is_along


def screen_panel(goi: str | None, ax: Axes, view: View) -> None:
    """Draw a GOI's candidate partners, in the terms of the rule that chose among them."""
    ranking, settings = view.table("ranking"), view.params.get("screen") or view.params
    if ranking.empty:
        raise AnalysisError(view.reason(view.stored.kind))
    goi = ranking["goi"][0] if goi is None else goi
    if not (ranking["goi"] == goi).any():
        raise MissingError(
            f"{goi!r} was not screened.{did_you_mean(goi, ranking['goi'])} Run `cepip.tl.screen` for it."
        )
    pairs = view.table("screen").query("goi == @goi")
    if pairs.empty:
        raise AnalysisError(f"{goi}: {ranking.query('goi == @goi')['status'].iloc[0]}.")
    rule = view.summary.get("partner_rule", settings["method"])
    if rule == "adjusted":
        _evidence(goi, pairs, settings["fdr"], ax, view)
        return
    (partners, opposed), beyond = _passing(pairs, view), "≤ −" if view.params.get("direction") == "negative" else "≥ "
    if rule == "rank":
        x, y, names = pairs["rs"], pairs["tau"], ("Spearman correlation", "Kendall correlation")
        limits = settings["rs"], settings["tau"]
        text = f"Spearman {beyond}{limits[0]:g} and Kendall {beyond}{limits[1]:g}"
    else:
        x, y, names = pairs["est"], _minus_log10(pairs["pval_adj"]), ("co-expression (CS-CORE)", "−log10 FDR")
        limits = settings["min_est"], -np.log10(settings["fdr"])
        text = "co-expression ≥ {min_est:g} and FDR < {fdr:g}".format_map(settings)
    passes = pairs["is_partner"]
    _points(ax, x[partners], y[partners], _PARTNERS, 24)
    if opposed.any():
        _points(ax, x[opposed], y[opposed], _OPPOSED, 24)
    _points(ax, x[~passes], y[~passes], CellStyle("Do not pass", faint()), 18)
    for side in np.unique(np.where(x < 0, -1, 1)):
        ax.axvline(side * limits[0], **dashed())
        ax.axhline(limits[1] * (side if rule == "rank" else 1), **dashed())
    ax.margins(0.08)
    named = (x if rule == "rank" else y)[passes].abs().nlargest(_MAX_LABELS).index
    label_points(ax, x[named].to_numpy(), y[named].to_numpy(), pairs["partner"][named], split=0)
    note = f"{counted(partners.sum(), 'gene')} with {text}"
    if opposed.any():
        note += f"; {opposed.sum():,} as far the other way"
    describe(ax, view, f"Partners of {goi}", note, x=names[0], y=names[1])


def _evidence(goi: str, pairs: pd.DataFrame, fdr: float, ax: Axes, view: View) -> None:
    (partners, opposed), (n_cells, n_genes) = (
        _passing(pairs, view),
        view.table("ranking").iloc[0][["n_cells", "n_genes"]],
    )
    kinds = (_PARTNERS, _OPPOSED, CellStyle("Pass, but weaker", ink(0.6)), CellStyle("Do not pass", faint()))
    shown = pairs.assign(
        size=-pairs["r"].abs(), kind=np.select([partners, opposed, pairs["pval_adj"] < fdr], [0, 1, 2], 3)
    )
    shown = (
        shown.sort_values(["kind", "size"])
        .head(min(_MAX_ROWS, rows_that_fit(ax)))
        .sort_values("r", ascending=False)
        .reset_index()
    )
    ax.hlines(shown.index, 0, shown["r"], color=faint(), lw=stroke(0.7), zorder=1)
    for _, rows in shown.groupby("kind"):
        kind = kinds[rows["kind"].iloc[0]]
        ax.scatter(rows["r"], rows.index, area(24), kind.color, lw=0, zorder=2, label=kind.name)
    chance = chance_z(n_genes) / np.sqrt(n_cells)
    for sign in np.unique(np.sign(shown["r"])):
        ax.axvline(sign * chance, label=f"Best of {n_genes:,} genes by chance", **dashed())
    name_ticks(ax.yaxis, shown.index, shown["partner"])
    ax.set_ylim(len(shown) - 0.2, -0.8)
    note = f"{counted(partners.sum(), 'partner')} at an FDR of {fdr:g}, in {n_cells:,} cells"
    if (n_shown := np.sum(shown["kind"] == 0)) < partners.sum():
        note += f"; the best {n_shown} are shown"
    describe(ax, view, f"Partners of {goi}", note, x=view.adjusted_name)


def volcano_panel(contrast: str, ax: Axes, view: View) -> None:
    """Draw one contrast's genes, ring those that define the states, and name the clearest on each side."""
    about, settings = view.table("deg_contrasts").set_index("contrast").loc[contrast], view.params["deg"]
    if about["code"] == AnalysisError.code:
        raise AnalysisError(about["status"])
    genes = view.table("deg")
    genes = genes[(genes["contrast"] == contrast) & genes["pval_adj"].notna()]
    x, y, significant = genes["log2fc"], _minus_log10(genes["pval_adj"]), genes["significant"]
    first, second = (view.kinds("group")[group] for group in contrast.split("_vs_"))
    defining = genes["defines_state"]
    found, rest = significant & ~defining, ~significant & ~defining
    _points(ax, x[rest], y[rest], CellStyle("Not significant", faint()), 7)
    for group, side in ((first, found & (x > 0)), (second, found & (x < 0))):
        _points(ax, x[side], y[side], group._replace(name=f"Up in “{group.name}”"), 12)
    if defining.any():
        label = f"Define the states ({defining.sum():,})"
        ax.scatter(x[defining], y[defining], area(16), "none", edgecolors=ink(0.6), lw=stroke(0.6), label=label)
    for sign in (-1, 1):
        ax.axvline(sign * settings["lfc"], **dashed(ink(0.5)))
    ax.axhline(-np.log10(max(settings["fdr"], 1e-300)), **dashed(ink(0.5)))
    ax.margins(0.05)
    # Those that define the states would take every name, and are no news.
    leading = found & (found.groupby(x > 0).cumsum() <= 4)
    named = (leading if found.any() else rest) | (defining & significant & (defining.cumsum() <= 3))
    top = genes.index[named][:11]
    label_points(ax, x[top].to_numpy(), y[top].to_numpy(), genes["gene"][top], split=0)
    unit = f"{about['n_paired_donors']} paired donors" if settings["unit"] == "donor" else "by cell"
    note = f"“{first.name}” ({about['n_first']:,} cells) against “{second.name}” ({about['n_second']:,})"
    note += f"\n{_TESTS[settings['test']]}, {unit}"
    if about["code"] != OK.code:
        note += ": too few donors to reach the FDR"
    describe(ax, view, f"Genes that differ, for {view.x_name}", note, x="log2 fold change", y="−log10 FDR")


def scan_panel(ax: Axes, view: View) -> None:
    """Draw the share that each GOI explains against its number of partners."""
    view.need("scan")
    gois = view.table("scan").dropna(subset="de")
    with_ip, without = gois[gois["iprs"].notna()], gois[gois["iprs"].isna()]
    label = f"With states ({len(with_ip):,})"
    points = ax.scatter(
        with_ip["n_partners"], with_ip["de"], area(26), with_ip["iprs"], vmin=0, vmax=1, lw=0, zorder=2, label=label
    )
    _points(ax, without["n_partners"], without["de"], CellStyle("Without", faint()), 20)
    colorbar(ax, points, "clarity of the split (IPRS)")
    ax.margins(0.08)
    ax.locator_params("x", integer=True, min_n_ticks=1)
    percent_ticks(ax.yaxis)
    top = gois.nlargest(15, "de")
    describe(ax, view, "Scan", counted(len(gois), "gene"), x="partners", y="variation explained")
    label_points(ax, top["n_partners"].to_numpy(), top["de"].to_numpy(), top["goi"], split=-np.inf)
