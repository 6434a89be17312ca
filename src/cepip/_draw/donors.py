"""Panels of donors."""

import textwrap

import numpy as np
from matplotlib.axes import Axes

from .._core.errors import AnalysisError
from .._core.labels import NAVY, RED
from .canvas import INK, SMALL, describe, legend, name_ticks, p_text
from .outcomes import outcome_points
from .view import View

_MAX_NAMED_DONORS = 100
_SHARE = "Post-IP Module cells (% of the donor's cells)"


def shares_size(view: View) -> tuple[float, float]:
    """Return a figure size with room for the donors' names."""
    n_donors = len(view.table("donor_shares"))
    return 5.2, 1.6 + 0.14 * n_donors if n_donors <= _MAX_NAMED_DONORS else 6


def shares_panel(ax: Axes, view: View) -> None:
    """Draw a bar per donor, by rising share."""
    view.need("donor_shares")
    shares = view.table("donor_shares").sort_values("pct_PostIP", kind="stable")
    is_named = len(shares) <= _MAX_NAMED_DONORS
    ax.barh(
        np.arange(len(shares)),
        shares["pct_PostIP"],
        0.8 if is_named else 1,
        color=view.stored.colors("group")["PostIP"],
        lw=0,
    )
    name_ticks(ax.yaxis, range(len(shares) * is_named), shares["donor"] if is_named else (), size=7)
    ax.set_ylim(-0.7, len(shares) - 0.3)
    text = f"{len(shares):,} donors, median {shares['pct_PostIP'].median():.1f}%"
    describe(ax, view, f"Donor shares for {view.x_name}", text, x=_SHARE, y=view.params["donor_key"])


def outcome_panel(name: str, ax: Axes, view: View) -> None:
    """Draw an outcome against the donors' shares."""
    import seaborn

    outcome = outcome_points(view, name)
    color = view.stored.colors("group")["PostIP"]
    seaborn.regplot(
        outcome.points,
        x="x",
        y="y",
        ax=ax,
        seed=0,
        color=NAVY,
        scatter_kws={"color": color, "s": 22},
        line_kws={"lw": 1.4},
    )
    text = f"{len(outcome.points):,} donors; unadjusted Pearson r = {outcome.r:.2f}, {p_text(outcome.pval)}"
    y_name = f"{name} ({outcome.coding})" if outcome.coding else name
    describe(ax, view, f"Outcome and the share for {view.x_name}", text, x=_SHARE, y=y_name)


def forest_size(view: View) -> tuple[float, float]:
    """Return a figure size with a line for each outcome."""
    return 6.6, 2 + 0.34 * len(view.table("associate"))


def forest_panel(ax: Axes, view: View) -> None:
    """Draw each outcome's coefficient with its interval."""
    rows, settings = view.table("associate"), view.params["associate"]
    if rows["pval"].isna().all():
        raise AnalysisError(rows["status"][0])
    ax.axvline(0, color=INK, lw=0.8)
    ax.hlines(rows.index, rows["ci_low"], rows["ci_high"], color=INK, lw=1.2)
    for label, part, color in (
        ("FDR < 0.05", rows[rows["pval_adj"] < 0.05], RED),
        ("FDR ≥ 0.05", rows[rows["pval_adj"] >= 0.05], "white"),
    ):
        ax.scatter(
            part["beta_std"],
            part.index,
            20 + 220 * part["delta_r2"],
            color,
            edgecolors=INK,
            zorder=3,
            label=f"{label} ({len(part)})",
        )
    for place, row in rows.iterrows():
        text = (
            f"not tested (n = {row['n']})"
            if np.isnan(row["pval"])
            else f"ΔR² {row['delta_r2']:.2f}, FDR {row['pval_adj']:.2g}"
        )
        ax.annotate(text, (1.02, place), xycoords=ax.get_yaxis_transform(), va="center", size=SMALL)
    codings = (f"\n({textwrap.shorten(coding, 30, placeholder=' …')})" if coding else "" for coding in rows["coding"])
    name_ticks(ax.yaxis, rows.index, (name + coding for name, coding in zip(rows["outcome"], codings, strict=True)))
    ax.set_ylim(len(rows) - 0.4, -0.6)
    covariates = [*settings["covariates"], *["depth"] * any(rows.get("depth_adjusted", ()))]
    text = f"adjusted for {', '.join(covariates)}" if covariates else "no covariates"
    describe(
        ax,
        view,
        f"Outcomes on {settings['predictor']} of {view.x_name}",
        f"{text}; marker size shows ΔR²",
        x="standardised beta, 95% interval",
    )
    legend(ax)
