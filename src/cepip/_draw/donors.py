"""Panels of donors."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.special import stdtrit

from .._core.trust.verdict import percent
from .._runtime.errors import AnalysisError, counted
from . import layers
from .canvas import describe
from .layout import name_levels, rows_shape, rows_that_fit
from .outcomes import OutcomePoints, outcome_points
from .style import RED, area, faint, ink, paper, stroke
from .ticks import name_ticks
from .view import View

_MAX_NAMED_DONORS = 100


def _share_name(view: View, column: str = "pct_PostIP") -> str:
    """Put a column of the donors' shares into words."""
    unit, _, group = column.partition("_")
    cells = "Module" if group == "module" else view.kinds("group")[group].name
    return f"{cells} ({'% of cells' if unit == 'pct' else 'cells'})"


def shares_shape(view: View) -> tuple[float, float]:
    """Return a shape with room for the donors' names."""
    n_donors = len(view.table("donor_shares"))
    return rows_shape(n_donors) if n_donors <= _MAX_NAMED_DONORS else (1, 1)


def shares_panel(ax: Axes, view: View) -> None:
    """Draw a bar per donor, by rising share."""
    view.need("donor_shares")
    table, color = (
        view.table("donor_shares").sort_values("pct_PostIP", kind="stable"),
        view.kinds("group")["PostIP"].color,
    )
    shares = table["pct_PostIP"].to_numpy()
    if shares.size <= _MAX_NAMED_DONORS:
        ax.barh(np.arange(shares.size), shares, color=color, lw=0)
        name_ticks(ax.yaxis, range(shares.size), table["donor"])
    else:
        ax.stairs(shares, np.arange(shares.size + 1) - 0.5, orientation="horizontal", fill=True, color=color)
        ax.set_yticks([])
    ax.set_ylim(-0.7, shares.size - 0.3)
    note = f"{counted(shares.size, 'donor')}, median {np.median(shares):.1f}%"
    describe(ax, view, f"Donors' shares for {view.x_name}", note, x=_share_name(view), y=view.params["donor_key"])


def outcome_panel(name: str, ax: Axes, view: View) -> None:
    """Draw an outcome against the donors' shares or, if it has levels, the shares in each."""
    outcome, color = outcome_points(view, name), view.kinds("group")["PostIP"].color
    donors, title = counted(len(outcome.points), "donor"), f"{name} and the share for {view.x_name}"
    # No p: these shares follow depth, and `tl.associate` has the test that does not.
    note = f"{donors}; Pearson r = {outcome.r:.2f}, not adjusted for depth"
    if not outcome.levels:
        ax.scatter(outcome.points["x"], outcome.points["y"], area(22), color, alpha=0.8, lw=0)
        layers.curve(ax, _straight_line(outcome), "Straight line, 95% interval", ink(), z=1)
        describe(ax, view, title, note, x=_share_name(view), y=name)
        return
    shares, codes = outcome.points["x"].to_numpy(), pd.factorize(outcome.points["y"], sort=True)[0]
    places, means = np.arange(len(outcome.levels)), np.bincount(codes, shares) / np.bincount(codes)
    ax.scatter(codes + np.linspace(-0.18, 0.18, codes.size), shares, area(22), color, alpha=0.8, lw=0)
    ax.hlines(means, places - 0.3, places + 0.3, color=ink(), lw=stroke(1.6), label="Mean")
    name_levels(ax, places, outcome.levels)
    if means.size == 2:
        note = f"{donors}; difference {means[1] - means[0]:+.1f} points, not adjusted for depth"
    describe(ax, view, title, note, x=name, y=_share_name(view))


def _straight_line(outcome: OutcomePoints) -> pd.DataFrame:
    """Return the least-squares line, with the half-width of its 95% interval as `se`."""
    x, y = outcome.points[["x", "y"]].to_numpy().T
    line, grid = np.polynomial.Polynomial.fit(x, y, 1), np.linspace(x.min(), x.max(), 40)
    variance = np.sum((y - line(x)) ** 2) / (x.size - 2) * (1 + (grid - x.mean()) ** 2 / x.var()) / x.size
    return pd.DataFrame({"x": grid, "y": line(grid), "se": stdtrit(x.size - 2, 0.975) * np.sqrt(variance)})


def forest(ax: Axes, rows: pd.DataFrame, estimate: str, sizes: pd.Series | float) -> None:
    """Draw estimates with their intervals, a row each from the top, filled if they pass the FDR."""
    places, fdr, areas = np.arange(len(rows)), rows["pval_adj"].to_numpy(), np.broadcast_to(sizes, len(rows))
    ax.axvline(0, color=ink(), lw=stroke(0.8))
    ax.hlines(places, rows["ci_low"], rows["ci_high"], color=ink(), lw=stroke(1.1))
    kinds = [("FDR < 0.05", fdr < 0.05, RED), ("FDR ≥ 0.05", fdr >= 0.05, paper())] if np.isfinite(fdr).any() else []
    if (is_untested := np.isnan(fdr) & rows[estimate].notna().to_numpy()).any():
        kinds.append(("No test", is_untested, faint()))
    for name, part, color in kinds:
        label = f"{name} ({part.sum()})"
        ax.scatter(
            rows[estimate][part],
            places[part],
            area(areas[part]),
            color,
            edgecolors=ink(),
            lw=stroke(0.8),
            zorder=3,
            label=label,
        )
    ax.set_ylim(len(rows) - 0.4, -0.6)


def forest_shape(view: View) -> tuple[float, float]:
    """Return a shape with three lines for each outcome."""
    return rows_shape(3 * len(view.table("associate")))


def forest_panel(ax: Axes, view: View) -> None:
    """Draw each outcome's coefficient with its interval."""
    rows, settings = view.table("associate"), view.params["associate"]
    if rows["pval"].isna().all():
        raise AnalysisError(rows["status"][0])
    forest(ax, rows, "beta_std", 20 + 220 * rows["delta_r2"])
    names = [_outcome_text(row) for _, row in rows.iterrows()]
    n_lines = len(rows) * max(len(name.splitlines()) for name in names)
    name_ticks(ax.yaxis, rows.index, names if n_lines <= rows_that_fit(ax) else rows["outcome"])
    covariates = list(settings["covariates"])
    if any(rows.get("depth_adjusted", ())):
        covariates.append("depth")
    note = f"Against “{_share_name(view, settings['predictor'])}”. "
    note += f"Adjusted for {', '.join(covariates)}." if covariates else "No covariates."
    describe(ax, view, f"Outcomes and {view.x_name}", note, x="standardised slope, 95% interval")


def _outcome_text(row: pd.Series) -> str:
    result = f"explains {percent(row['delta_r2'])}, FDR {row['pval_adj']:.2g}"
    lines = row["outcome"], row["coding"], f"not tested (n = {row['n']})" if np.isnan(row["pval"]) else result
    return "\n".join(filter(None, lines))
