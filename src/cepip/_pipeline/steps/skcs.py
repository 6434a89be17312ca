"""SKCS: the core of cells that agree with both rank correlations."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from ..._core.arrays import Bools, Floats
from ..._core.cut import Cut
from ..._core.ranks.among import concordance_among
from ..._core.ranks.concordance import concordance
from ..._core.smooth.explanatory import CurveModel, share_explained
from ..._core.smooth.spline import Cubics
from ..._core.tables import Table, spread
from ..._runtime.errors import AnalysisError, Status, arg, check_number
from ..._store.schema import Result, stored_in
from ..step import Figure, Run, Step
from .fit import MIN_CELLS, FitStep

if TYPE_CHECKING:
    from ..frozen import Frozen


@dataclass(frozen=True, kw_only=True)
class Core(Result):
    """The cells' scores, and a refit on those that pass. Other cells are scored against the stored x and y."""

    s_score: Floats = stored_in("obs")
    k_score: Floats = stored_in("obs")
    core: Bools = stored_in("obs")
    core_ep: Floats = stored_in("cells")
    core_trep: Bools = stored_in("cells")
    rho: float = stored_in("summary")
    tau: float = stored_in("summary")
    n_core: int = stored_in("summary")
    core_k: int = stored_in("summary")
    core_de: float = stored_in("summary")
    core_de_pop: float = stored_in("summary")
    core_n_trep: int = stored_in("summary")
    core_y_mean: float = stored_in("model")
    core_trep_cut: float = stored_in("model")
    core_trep_tied_share: float = stored_in("model")
    core_curve: Table = stored_in("tables")
    core_spline: Table = stored_in("tables")

    @property
    def model(self) -> CurveModel:
        """What labels core cells by the refit."""
        cut = Cut(self.core_trep_cut, self.core_trep_tied_share)
        return CurveModel(Cubics.from_table(self.core_spline), self.core_y_mean, cut)

    def describe(self, goi: str) -> str:
        return f"{self.n_core:,.0f} cells agree with both rank correlations, and are the core."


@dataclass(frozen=True)
class SkcsStep(Step):
    """`tl.skcs`."""

    name, writes, needs, is_method = "skcs", Core, (FitStep,), True
    title = "The choice of the core"
    methods = "A core of concordant cells was selected by SKCS (Wong 2026b; S > {s_min:g}, K > {k_min:g})."
    figures = (
        Figure(15, "pitcher", "Each cell's share in the two rank correlations. The core passes both gates.", True),
    )

    s_min: float = 0.05
    k_min: float = 0.5

    def __post_init__(self) -> None:
        check_number("s_min", self.s_min, -1, 1)
        check_number("k_min", self.k_min, -1, 1)

    def __call__(self, run: Run, n_threads: int) -> Core:
        scores = concordance(*run.ranks)
        core = self._in_core(scores.s, scores.k)
        found = Core(
            s_score=scores.s, k_score=scores.k, core=core, rho=scores.rho, tau=scores.tau, n_core=int(core.sum())
        )
        try:
            if found.n_core < MIN_CELLS:
                raise AnalysisError(f"A curve needs {MIN_CELLS}. Use more cells.")
            fit = run.refit(core)
        except AnalysisError as error:
            problem = f"the SKCS core of {found.n_core} cells is too small to fit. {error}"
            return replace(found, status=Status("stopped", f"{problem} Or lower {arg('s_min')} or {arg('k_min')}."))
        _, ep, trep = fit.labels
        return replace(
            found,
            core_ep=spread(ep, core, np.nan),
            core_trep=spread(trep, core, False),
            core_k=fit.curve.k,
            core_de=fit.de,
            core_de_pop=fit.de_pop,
            core_n_trep=int(trep.sum()),
            core_y_mean=fit.model.y_mean,
            core_trep_cut=fit.model.cut.value,
            core_trep_tied_share=fit.model.cut.tied_share,
            core_curve=fit.curve.tabulate(run.cells.x[core]),
            core_spline=fit.model.cubics.to_table(),
        )

    def project(self, frozen: "Frozen", run: Run) -> Core:
        learned, (s, k) = frozen.run[Core], concordance_among(frozen.x, frozen.y)
        core = self._in_core(s, k)
        fitted, ep, _ = learned.model.label(frozen.x_in_range[core], run.y[core])
        core_ep, de = spread(ep, core, np.nan), share_explained(run.y[core], fitted, run.donors.among(core).weights)
        trep = frozen.select(learned.model.cut, core_ep, learned.core_trep)
        found = replace(learned, s_score=s, k_score=k, core=core, core_ep=core_ep, core_trep=trep)
        return replace(found, n_core=int(core.sum()), core_de=de, core_de_pop=de, core_n_trep=int(trep.sum()))

    def _in_core(self, s: Floats, k: Floats) -> Bools:
        return (s > self.s_min) & (k > self.k_min)
