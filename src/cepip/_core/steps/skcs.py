"""SKCS: the core of cells that agree with both rank correlations."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..errors import AnalysisError, check_number
from ..ranks.concordance import concordance
from .fit import MIN_CELLS, FitStep, curve_table, fit_summary, spread
from .run import Output, Run


@dataclass(frozen=True)
class SkcsStep:
    """`tl.skcs`."""

    name: ClassVar[str] = "skcs"

    fit: FitStep
    s_min: float = 0.05
    k_min: float = 0.5

    def __post_init__(self) -> None:
        check_number("s_min", self.s_min, -1, 1)
        check_number("k_min", self.k_min, -1, 1)

    def __call__(self, run: Run, n_threads: int) -> Output:
        scores = concordance(*run.ranks)
        core = (scores.s > self.s_min) & (scores.k > self.k_min)
        n_core = int(core.sum())
        cells = {"s_score": scores.s, "k_score": scores.k, "core": core}
        summary = {"rho": scores.rho, "tau": scores.tau, "n_core": n_core}
        try:
            if n_core < MIN_CELLS:
                raise AnalysisError(f"A curve needs {MIN_CELLS}. Use more cells.")
            fit = self.fit.refit(run, core)
        except AnalysisError as error:
            status = f"the SKCS core of {n_core} cells is too small to fit. {error} Or lower `s_min` or `k_min`."
            return Output(cells, summary, status=status)
        cells |= {"core_ep": spread(fit.ep, core, np.nan), "core_trep": spread(fit.trep, core, False)}
        tables = {"core_curve": curve_table(fit.curve, run.cells["x"][core])}
        return Output(cells, summary | fit_summary(fit, "core_"), tables)
