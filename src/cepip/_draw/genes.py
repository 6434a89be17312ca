"""Panels in which each point is a gene."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from .._core.errors import OK, AnalysisError, MissingError
from .._core.labels import GREY, NAVY, RED
from .._core.partners.rules import chance_z
from .._read.frames import did_you_mean
from .canvas import INK, colorbar, describe, label_points, legend, name_ticks
from .view import View

_THRESHOLD: dict[str, Any] = {"color": INK, "ls": "--", "lw": 0.7}
_MAX_LABELS, _MAX_ROWS = 20, 30
_TESTS = {"moderated": "Moderated t-test", "wilcoxon": "Wilcoxon's test"}


def _minus_log10(p: pd.Series) -> pd.Series:
    """Floor zeros at the least p that is not zero."""
    return -np.log10(p.clip(lower=p[p > 0].min() if (p > 0).any() else 1e-300))


def _points(ax: Axes, x: pd.Series, y: pd.Series, label: str, color: str, size: float) -> None:
    ax.scatter(x, y, size, color, lw=0, alpha=0.85, label=f"{label} ({len(x):,})", rasterized=len(x) > 2000, zorder=2)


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
    if rule == "rank":
        x, y, names = pairs["rs"], pairs["tau"], ("Spearman rs", "Kendall tau-b")
        limits, text = (settings["rs"], settings["tau"]), "rs ≥ {rs:g}, tau ≥ {tau:g}".format_map(settings)
    else:
        x, y, names = pairs["est"], _minus_log10(pairs["pval_adj"]), ("CS-CORE estimate", "−log10 adjusted p")
        limits, text = (
            (settings["min_est"], -np.log10(settings["fdr"])),
            "estimate ≥ {min_est:g}, FDR < {fdr:g}".format_map(settings),
        )
    passes = pairs["is_partner"]
    _points(ax, x[passes], y[passes], "Partners", RED, 24)
    _points(ax, x[~passes], y[~passes], "Not partners", GREY, 18)
    for sign in np.unique(np.where(x < 0, -1, 1)):
        ax.axvline(sign * limits[0], **_THRESHOLD)
        ax.axhline(limits[1] * (sign if rule == "rank" else 1), **_THRESHOLD)
    ax.margins(0.08)
    named = (x if rule == "rank" else y)[passes].abs().nlargest(_MAX_LABELS).index
    label_points(ax, x[named].to_numpy(), y[named].to_numpy(), pairs["partner"][named], split=0)
    describe(
        ax,
        view,
        f"Partners of {goi}",
        f"{passes.sum():,} of {len(pairs):,} genes pass both: {text}",
        x=names[0],
        y=names[1],
    )
    legend(ax)


def _evidence(goi: str, pairs: pd.DataFrame, fdr: float, ax: Axes, view: View) -> None:
    n_partners, (n_cells, n_genes) = pairs["is_partner"].sum(), view.table("ranking").iloc[0][["n_cells", "n_genes"]]
    shown = pairs.assign(size=pairs["r"].abs()).sort_values(["is_partner", "size"], ascending=False)
    shown = shown.head(_MAX_ROWS).sort_values("r").reset_index()
    ax.hlines(shown.index, 0, shown["r"], color=GREY, lw=0.7, zorder=1)
    kinds = np.select([shown["is_partner"], shown["pval_adj"] < fdr], [0, 1], 2)
    for kind, (label, color) in enumerate((("Partners", RED), ("Pass, but weaker", NAVY), ("Do not pass", GREY))):
        if (rows := shown[kinds == kind]).size:
            ax.scatter(rows["r"], rows.index, 24, color, lw=0, zorder=2, label=label)
    chance = chance_z(n_genes) / np.sqrt(n_cells)
    for number, sign in enumerate(np.unique(np.sign(shown["r"]))):
        ax.axvline(sign * chance, label=None if number else f"Best of {n_genes:,} genes by chance", **_THRESHOLD)
    name_ticks(ax.yaxis, shown.index, shown["partner"], size=7)
    ax.set_ylim(-0.8, len(shown) - 0.2)
    text = f"{n_partners:,} partners at an FDR of {fdr:g}, in {n_cells:,} cells"
    describe(ax, view, f"Partners of {goi}", text, x="correlation, adjusted for donors and depth")
    legend(ax)


def volcano_panel(contrast: str, ax: Axes, view: View) -> None:
    """Draw one contrast's genes, ring those that define the states, and name ten."""
    about, settings = view.table("deg_contrasts").set_index("contrast").loc[contrast], view.params["deg"]
    if about["code"] == AnalysisError.code:
        raise AnalysisError(f"{contrast}: {about['status']}")
    genes = view.table("deg").query("contrast == @contrast").dropna(subset="pval_adj")
    x, y, significant = genes["log2fc"], _minus_log10(genes["pval_adj"]), genes["significant"]
    first, second = contrast.split("_vs_")
    _points(ax, x[~significant], y[~significant], "Not significant", GREY, 7)
    for name, side, color in ((first, x > 0, RED), (second, x < 0, NAVY)):
        _points(ax, x[significant & side], y[significant & side], f"Higher in {name}", color, 12)
    if (defining := genes["defines_state"]).any():
        label = f"Define the states ({defining.sum():,})"
        ax.scatter(x[defining], y[defining], 42, "none", edgecolors=INK, lw=0.7, label=label, zorder=3)
    for sign in (-1, 1):
        ax.axvline(sign * settings["lfc"], **_THRESHOLD)
    ax.axhline(-np.log10(max(settings["fdr"], 1e-300)), **_THRESHOLD)
    ax.margins(0.05)
    # Those that define the states would take every name, and are no news.
    named = ~defining | (defining.cumsum() <= 3)
    top = genes.index[named & significant if significant.any() else named][:10]
    label_points(ax, x[top].to_numpy(), y[top].to_numpy(), genes["gene"][top], split=0)
    unit = f"{about['n_paired_donors']} paired donors" if settings["unit"] == "donor" else "by cell"
    text = f"{about['n_first']:,} against {about['n_second']:,} cells, {unit}; {len(genes):,} genes"
    text += f"\n{_TESTS[settings['test']]}" + ": too few donors to reach the FDR" * bool(about["code"] != OK.code)
    describe(ax, view, f"{first} against {second} of {view.x_name}", text, x="log2 fold change", y="−log10 adjusted p")
    legend(ax)


def scan_panel(ax: Axes, view: View) -> None:
    """Draw each GOI's deviance explained against its number of partners."""
    view.need("scan")
    gois = view.table("scan").dropna(subset="de")
    with_ip, without = gois[gois["iprs"].notna()], gois[gois["iprs"].isna()]
    points = ax.scatter(
        with_ip["n_partners"],
        with_ip["de"],
        26,
        with_ip["iprs"],
        vmin=0,
        vmax=1,
        lw=0,
        zorder=2,
        label=f"With an IP ({len(with_ip):,})",
    )
    _points(ax, without["n_partners"], without["de"], "Without", GREY, 20)
    colorbar(ax, points, "IPRS")
    ax.margins(0.08)
    ax.locator_params("x", integer=True, min_n_ticks=1)
    top = gois.nlargest(15, "de")
    label_points(ax, top["n_partners"].to_numpy(), top["de"].to_numpy(), top["goi"], split=-np.inf)
    describe(ax, view, "Scan", f"{len(gois):,} GOIs", x="positive partners", y="deviance explained")
    legend(ax)
