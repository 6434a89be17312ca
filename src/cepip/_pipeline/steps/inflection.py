"""The inflection point, its interval and its reliability."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import numpy as np
from scipy.special import stdtr

from ..._core.arrays import Bools, Floats, Ints
from ..._core.cut import Cut
from ..._core.ranks.concordance import spearman
from ..._core.smooth.explanatory import CurveModel, top_share
from ..._core.smooth.inflection import ResidualCurve, find_crossings, find_interval, gap_around
from ..._core.smooth.reliability import ON_OFF, score_reliability
from ..._core.smooth.settings import BasisSize, basis_size
from ..._core.smooth.smoother import PLOT_POINTS, Model
from ..._core.smooth.spline import Cubics
from ..._core.tables import Table
from ..._runtime.errors import NoInflectionWarning, Status, arg, check_choice, check_number
from ..._store.schema import Result, stored_in
from ..step import Figure, Run, Step
from .fit import Fit, FitStep

if TYPE_CHECKING:
    from ..frozen import Frozen

Axis = Literal["y", "x"]
Crossing = Literal["supported", "first"]


@dataclass(frozen=True, kw_only=True)
class Inflection(Result):
    """The IP, and each cell's side of it. `ip_fitted` and the like are of the fit with a fixed `ip_k`."""

    ip_fitted: Floats = stored_in("cells")
    ip_trep: Bools | None = stored_in("cells")
    top_ep: Bools = stored_in("cells")
    ip_side: Ints = stored_in("obs")
    n_crossings: int = stored_in("summary")
    iprs_tier: str = stored_in("summary")
    ip_x_first: float = stored_in("summary")
    ip_support: float = stored_in("summary")
    ip_x: float = stored_in("summary")
    ip_x_low: float = stored_in("summary")
    ip_x_high: float = stored_in("summary")
    ip_y: float = stored_in("summary")
    ip_y_low: float = stored_in("summary")
    ip_y_high: float = stored_in("summary")
    c1: float = stored_in("summary")
    c2: float = stored_in("summary")
    c3: float = stored_in("summary")
    c4: float = stored_in("summary")
    c5: float = stored_in("summary")
    iprs: float = stored_in("summary")
    ip_needs_review: bool = stored_in("summary")
    ip_interval_method: str = stored_in("summary")
    ip_test: str = stored_in("summary")
    ip_pval: float = stored_in("summary")
    residual_range: float = stored_in("summary")
    residual_amplitude: float = stored_in("summary")
    residual_variation: float = stored_in("summary")
    ip_in_gap: bool = stored_in("summary")
    n_pre_ip: int = stored_in("summary")
    n_post_ip: int = stored_in("summary")
    ip_trep_cut: float = stored_in("model")
    ip_trep_tied_share: float = stored_in("model")
    ip_curve: Table = stored_in("tables")
    ip_spline: Table = stored_in("tables")
    residual_curve: Table = stored_in("tables")
    crossings: Table = stored_in("tables")

    def side(self, x: Floats, y: Floats, axis: Axis) -> Ints:
        """Label cells as before (0) or after (1) the IP."""
        return (y >= self.ip_y if axis == "y" else x >= self.ip_x).astype(np.int8)

    def split(self, x: Floats, y: Floats, axis: Axis) -> "Inflection":
        """Add these cells' sides, and how many are on each."""
        side = self.side(x, y, axis)
        n_pre, n_post = np.bincount(side, minlength=2).tolist()
        return replace(self, ip_side=side, n_pre_ip=n_pre, n_post_ip=n_post)

    def describe(self, goi: str) -> str:
        skipped = f" The first crossing, {self.ip_x_first:.2f}, lacks support; the R package would take it."
        return (
            f"The inflection point (IP) is at {goi} = {self.ip_x:.2f} and a composite of {self.ip_y:.2f}, with an IPRS "
            f"of {self.iprs:.2f} ({self.iprs_tier}). It splits the cells into a low and a high state, and does not "
            f"show that the slope changes there.{skipped if self.ip_x != self.ip_x_first else ''}"
        )


@dataclass(frozen=True)
class InflectionStep(Step):
    """`tl.inflection_point`."""

    name, writes, needs, is_method = "inflection_point", Inflection, (FitStep,), True
    section, title = "states", "The split into states"
    figures = (
        Figure(14, "residual", "The IP is where the TREP cells' residuals turn positive.", True, "diagnostics"),
        Figure(14, "states", "Where the cells of the two states lie on a map that puts similar cells together."),
    )

    ip_k: BasisSize = "prss"
    ip_axis: Axis = "y"
    crossing: Crossing = "supported"
    z: float = 1.96
    resid_k: int = 20
    min_top_cells: int = 10
    falling_p: float = 0.01

    def __post_init__(self) -> None:
        basis_size("ip_k", self.ip_k)
        check_choice("ip_axis", self.ip_axis, Axis)
        check_choice("crossing", self.crossing, Crossing)
        check_number("z", self.z, 0)
        check_number("resid_k", self.resid_k, 3, 50, whole=True)
        check_number("min_top_cells", self.min_top_cells, 4, whole=True)
        check_number("falling_p", self.falling_p, 0, 1)

    def __call__(self, run: Run, n_threads: int) -> Inflection:
        x, fit, found = run.cells.x, run[Fit], Inflection(n_crossings=0, iprs_tier="Failed")
        rho, df = spearman(*run.ranks), x.size - 2
        if rho < 0 and stdtr(df, rho * np.sqrt(df / max(1 - rho**2, 1e-300))) < self.falling_p:
            return _no_ip(
                found,
                f"the relation is falling (Spearman {rho:.2f}), and the method is defined for rising ones. "
                f"Pass {arg('direction', 'negative')} to analyse the negated composite.",
            )
        curve, fitted, ep, share = Cubics.from_table(fit.spline), fit.fitted, fit.ep, fit.de_pop
        if basis_size("ip_k", self.ip_k):
            own = run.refit(np.arange(x.size), self.ip_k)
            (fitted, ep, trep), curve, share = own.labels, own.model.cubics, own.de_pop
            found = replace(
                found, ip_fitted=fitted, ip_trep=trep, ip_curve=own.curve.tabulate(x), ip_spline=curve.to_table()
            )
            found = replace(found, ip_trep_cut=own.model.cut.value, ip_trep_tied_share=own.model.cut.tied_share)
        top = top_share(ep, share).select(ep)
        top_x, residuals, found = x[top], (run.y - fitted)[top], replace(found, top_ep=top)
        if top_x.size < self.min_top_cells:
            return _no_ip(
                found,
                f"too few top-EP cells ({top_x.size}; {self.min_top_cells} are needed), "
                "since the GOI explains little of the composite.",
            )
        if not np.any((top_x > top_x.min()) & (top_x < top_x.max())):
            return _no_ip(found, f"the {top_x.size} top-EP cells have fewer than 3 distinct values of the GOI.")
        model = Model(k=self.resid_k, gamma=1, min_donors=run.smoothing.min_donors)
        residual = ResidualCurve.over(run.smoothing.smooth(top_x, residuals, run.donors.among(top), model), top_x)
        shown = np.linspace(0, residual.x.size - 1, 2 * PLOT_POINTS).astype(int)
        found = replace(
            found, residual_curve={"x": residual.x[shown], "y": residual.value[shown], "se": residual.se[shown]}
        )
        return self._locate(found, run, curve, residual, top_x, residuals)

    def project(self, frozen: "Frozen", run: Run) -> Inflection:
        learned = frozen.run[Inflection]
        found = replace(learned.split(run.cells.x, run.y, self.ip_axis), top_ep=run[Fit].trep)
        if learned.ip_trep is None:
            return found
        cut = Cut(learned.ip_trep_cut, learned.ip_trep_tied_share)
        own = CurveModel(Cubics.from_table(learned.ip_spline), run[Fit].y_mean, cut)
        fitted, ep, _ = own.label(frozen.x_in_range, run.y)
        trep = frozen.select(cut, ep, learned.ip_trep)
        return replace(found, ip_fitted=fitted, ip_trep=trep, top_ep=trep)

    def _locate(
        self, found: Inflection, run: Run, curve: Cubics, residual: ResidualCurve, top_x: Floats, residuals: Floats
    ) -> Inflection:
        crossings = find_crossings(residual)
        if not crossings.x.size:
            return _no_ip(found, "the residual curve never crosses from negative to positive.")
        chosen = 0 if self.crossing == "first" else crossings.first_supported(self.z)
        ip_x, support = float(crossings.x[chosen]), float(crossings.support[chosen])
        interval, gap = find_interval(residual, ip_x, self.z), gap_around(run.cells.x, ip_x)
        before, after = residuals[top_x < ip_x], residuals[top_x >= ip_x]
        score = score_reliability(residual, ip_x, interval, before=before, after=after, z=self.z)
        low, high, tier = interval.low, interval.high, score.tier
        if gap is not None and self.crossing == "supported":
            low, high, tier = np.fmin(low, gap[0]), np.fmax(high, gap[1]), ON_OFF
        ip_y, y_low, y_high = curve(np.array([ip_x, low, high]))[:, 0]
        y_low, y_high = (y_high, y_low) if y_low > y_high else (y_low, y_high)
        c1, c2, c3, c4, c5 = score.scores
        found = replace(found, ip_x=ip_x, ip_x_low=low, ip_x_high=high, ip_y=ip_y, ip_y_low=y_low, ip_y_high=y_high)
        found = replace(found, c1=c1, c2=c2, c3=c3, c4=c4, c5=c5, iprs=score.iprs, iprs_tier=tier)
        if self.crossing == "supported" and support <= self.z:
            message = f"No crossing has support above z = {self.z}; the IP is the best supported one ({support:.2f})."
            found = replace(found, warnings=(NoInflectionWarning(message),))
        return replace(
            found.split(run.cells.x, run.y, self.ip_axis),
            n_crossings=crossings.x.size,
            ip_x_first=crossings.x[0],
            ip_support=support,
            ip_needs_review=score.needs_review,
            ip_interval_method="/".join(interval.methods),
            ip_test=score.test,
            ip_pval=score.p,
            residual_range=float(np.ptp(residual.x)),
            residual_amplitude=score.amplitude,
            residual_variation=score.total_variation,
            ip_in_gap=gap is not None,
            crossings={"x": crossings.x, "support": crossings.support},
        )


def _no_ip(found: Inflection, reason: str) -> Inflection:
    return replace(found, status=Status("no_ip", f"no IP: {reason}"))
