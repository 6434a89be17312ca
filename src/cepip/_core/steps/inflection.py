"""The inflection point, its interval and its reliability."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.special import stdtr

from ..arrays import Array, Floats
from ..errors import NoInflectionWarning, check_choice, check_number
from ..ranks.concordance import spearman
from ..smooth.explanatory import top_cells
from ..smooth.inflection import ResidualCurve, find_crossings, find_interval, gap_around
from ..smooth.reliability import ON_OFF, score_reliability
from ..smooth.smoother import Model
from .fit import PLOT_POINTS, FitStep, basis_size, curve_table, stored_curve
from .run import OK, Output, Run, Table


@dataclass(frozen=True)
class InflectionStep:
    """`tl.inflection_point`."""

    name: ClassVar[str] = "inflection_point"

    fit: FitStep
    ip_k: int | str = "prss"
    ip_axis: str = "y"
    crossing: str = "supported"
    z: float = 1.96
    resid_k: int = 20
    min_top_cells: int = 10
    falling_p: float = 0.01

    def __post_init__(self) -> None:
        basis_size("ip_k", self.ip_k)
        check_choice("ip_axis", self.ip_axis, ("y", "x"))
        check_choice("crossing", self.crossing, ("supported", "first"))
        check_number("z", self.z, 0)
        check_number("resid_k", self.resid_k, 3, 50, whole=True)
        check_number("min_top_cells", self.min_top_cells, 4, whole=True)
        check_number("falling_p", self.falling_p, 0, 1)

    def __call__(self, run: Run, n_threads: int) -> Output:
        x, y = run.cells["x"], run.cells["y"]
        cells: dict[str, Array] = {}
        summary: dict[str, Any] = {"n_crossings": 0, "iprs_tier": "Failed"}
        tables: dict[str, Table] = {}

        def no_ip(reason: str) -> Output:
            return Output(cells, summary, tables, f"no IP: {reason}")

        if (rho := self._falling_correlation(run)) is not None:
            return no_ip(
                f"the relation is falling (Spearman {rho:.2f}), and the method is defined for rising ones. "
                'Pass `direction="negative"` to analyse the negated composite.'
            )
        curve, fitted, ep, share = stored_curve(run), run.cells["fitted"], run.cells["ep"], run.summary["de_pop"]
        if basis_size("ip_k", self.ip_k):
            fit = self.fit.refit(run, np.arange(x.size), self.ip_k)
            curve, fitted, ep, share = fit.curve.cubics, fit.fitted, fit.ep, fit.de_pop
            cells |= {"ip_fitted": fit.fitted, "ip_trep": fit.trep}
            tables["ip_curve"] = curve_table(fit.curve, x)
        top = cells["top_ep"] = top_cells(ep, share)
        top_x, residuals = x[top], (y - fitted)[top]
        if top_x.size < self.min_top_cells or not np.any((top_x > top_x.min()) & (top_x < top_x.max())):
            return no_ip(
                f"too few top-EP cells ({top_x.size}; {self.min_top_cells} with 3 distinct GOI values are needed), "
                "since the GOI explains little of the composite."
            )
        model = Model(k=self.resid_k, gamma=1, min_donors=self.fit.min_donors)
        residual = ResidualCurve.over(self.fit.smooth(top_x, residuals, run.donors.among(top), model), top_x)
        shown = np.linspace(0, residual.x.size - 1, 2 * PLOT_POINTS).astype(int)
        tables["residual_curve"] = {"x": residual.x[shown], "y": residual.value[shown], "se": residual.se[shown]}
        crossings = find_crossings(residual)
        if not crossings.x.size:
            return no_ip("the residual curve never crosses from negative to positive.")

        chosen = 0 if self.crossing == "first" else crossings.first_supported(self.z)
        ip_x, support = float(crossings.x[chosen]), float(crossings.support[chosen])
        summary |= {"n_crossings": crossings.x.size, "ip_x_first": crossings.x[0], "ip_support": support}
        summary |= self._describe(ip_x, residual, curve, before=residuals[top_x < ip_x], after=residuals[top_x >= ip_x])
        gap = gap_around(x, ip_x)
        summary["ip_in_gap"] = gap is not None
        if gap is not None and self.crossing == "supported":
            ends = np.array([np.fmin(summary["ip_x_low"], gap[0]), np.fmax(summary["ip_x_high"], gap[1])])
            summary |= dict(zip(("ip_x_low", "ip_x_high"), ends, strict=True)) | {"iprs_tier": ON_OFF}
            summary |= dict(zip(("ip_y_low", "ip_y_high"), np.sort(curve(ends)[:, 0]), strict=True))
        tables["crossings"] = {"x": crossings.x, "support": crossings.support}
        cells["ip_side"] = (y >= summary["ip_y"] if self.ip_axis == "y" else x >= ip_x).astype(np.int8)
        warnings: tuple[Warning, ...] = ()
        if self.crossing == "supported" and support <= self.z:
            message = f"No crossing has support above z = {self.z}; the IP is the best supported one ({support:.2f})."
            warnings = (NoInflectionWarning(message),)
        return Output(cells, summary, tables, OK, warnings)

    def _falling_correlation(self, run: Run) -> float | None:
        rho, df = spearman(*run.ranks), run.cells["x"].size - 2
        is_falling = rho < 0 and stdtr(df, rho * np.sqrt(df / max(1 - rho**2, 1e-300))) < self.falling_p
        return rho if is_falling else None

    def _describe(
        self, ip_x: float, residual: ResidualCurve, curve: Callable[[Floats], Floats], *, before: Floats, after: Floats
    ) -> dict[str, Any]:
        interval = find_interval(residual, ip_x, self.z)
        score = score_reliability(residual, ip_x, interval, before=before, after=after, z=self.z)
        ip_y, y_low, y_high = curve(np.array([ip_x, interval.low, interval.high]))[:, 0]
        if y_low > y_high:
            y_low, y_high = y_high, y_low
        return {
            "ip_x": ip_x,
            "ip_x_low": interval.low,
            "ip_x_high": interval.high,
            "ip_y": ip_y,
            "ip_y_low": y_low,
            "ip_y_high": y_high,
            **{f"c{number}": value for number, value in enumerate(score.scores, 1)},
            "iprs": score.iprs,
            "iprs_tier": score.tier,
            "ip_needs_review": score.needs_review,
            "ip_interval_method": "/".join(interval.methods),
            "ip_test": score.test,
            "ip_pval": score.p,
            "residual_range": np.ptp(residual.x),
            "residual_amplitude": score.amplitude,
            "residual_variation": score.total_variation,
        }
