"""Whether the slope changes, and where."""

from dataclasses import dataclass

import numpy as np

from ..._core.trust.bend import curvature_p, fit_two_segments, split_into_blocks
from ..._core.trust.bootstrap import percentile_interval
from ..._runtime.errors import AnalysisError, CepipWarning, check_number
from ..._runtime.limits import check_count
from ..._store.schema import Result, stored_in
from ..step import Figure, Run, Step
from .fit import FitStep

_MIN_CELLS = 3


@dataclass(frozen=True, kw_only=True)
class Bend(Result):
    """The test against a straight line, and the break of two segments."""

    bend_pval: float = stored_in("summary")
    bend_x: float = stored_in("summary")
    bend_x_low: float = stored_in("summary")
    bend_x_high: float = stored_in("summary")
    bend_y: float = stored_in("summary")
    bend_slope_below: float = stored_in("summary")
    bend_slope_above: float = stored_in("summary")
    bend_unit: str = stored_in("summary")
    bend_verdict: str = stored_in("summary")

    def describe(self, goi: str) -> str:
        return f"As for its shape, {self.bend_verdict}."


@dataclass(frozen=True)
class BendStep(Step):
    """`tl.bend`."""

    name, writes, needs, getters = "bend", Bend, (FitStep,), ("bend",)
    refits = True
    section, title = "checks", "The test for a bend"
    figures = (Figure(26, "bend", "Whether the slope changes, and where. That need not be at the threshold."),)

    seed: int
    n_resamples: int = 1999
    level: float = 0.95
    alpha: float = 0.05
    min_donors: int = 8

    def __post_init__(self) -> None:
        check_count("n_resamples", self.n_resamples, 19)
        check_number("level", self.level, 0.5, 0.999)
        check_number("alpha", self.alpha, 0, 1)
        check_number("min_donors", self.min_donors, 6, whole=True)

    def __call__(self, run: Run, n_threads: int) -> Bend:
        x, y, donors, rng = run.cells.x, run.y, run.donors, np.random.default_rng(self.seed)
        n_large = np.count_nonzero(np.bincount(donors.codes) >= _MIN_CELLS) if donors.count else 0
        by_donor = n_large >= self.min_donors
        units = donors.codes if by_donor else split_into_blocks(donors, rng)
        n_units = int(units.max()) + 1
        if np.count_nonzero(np.bincount(units) >= _MIN_CELLS) < self.min_donors:
            raise AnalysisError(f"{x.size} cells in {n_units} groups are too few to test for a bend. Use more cells.")
        p = curvature_p(x, y, units, self.n_resamples, rng)
        fit = fit_two_segments(x, y, units, donors.weights, self.n_resamples, rng)
        low, high = percentile_interval(fit.resampled_x, n_units, self.level)
        low, high = low - fit.resolution / 2, high + fit.resolution / 2
        verdict = f"there is no evidence that the slope changes (p = {p:.2g})"
        if p <= self.alpha:
            verdict = (
                f"the slope changes (p = {p:.2g}), from {fit.slope_below:.2f} to {fit.slope_above:.2f} "
                f"near x = {fit.x:.2f} ({low:.2f} to {high:.2f})"
            )
        few = f"With only {n_large} donors that are large enough, the bend is judged by cells, and holds only here."
        return Bend(
            bend_pval=p,
            bend_x=fit.x,
            bend_x_low=low,
            bend_x_high=high,
            bend_y=fit.y,
            bend_slope_below=fit.slope_below,
            bend_slope_above=fit.slope_above,
            bend_unit="donor" if by_donor else "cell",
            bend_verdict=verdict,
            warnings=(CepipWarning(few),) if donors.count and not by_donor else (),
        )
