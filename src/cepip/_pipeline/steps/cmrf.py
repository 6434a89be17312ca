"""The second stage of CMRF: the gate, and the classes that it settles."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from ..._core.arrays import Bools, Floats, Ints
from ..._core.cut import Cut
from ..._core.gate.band import GateModel
from ..._core.gate.search import SOLVED_FROM, GateSettings, run_gate
from ..._core.labels import ANCHOR, EXCLUDED, ORIGINAL_ONLY, RECOVERED, four_groups
from ..._core.tables import Table, spread, stack
from ..._runtime.errors import OK, AnalysisError
from ..._store.schema import Result, stored_in
from ..step import Figure, Run, Step
from .band import Band, BandStep
from .fit import Fit
from .inflection import Inflection
from .skcs import Core

if TYPE_CHECKING:
    from ..frozen import Frozen


@dataclass(frozen=True, kw_only=True)
class Module(Result):
    """The final classes, and the gate's course."""

    cell_class: Ints = stored_in("obs")
    in_module: Bools = stored_in("obs")
    gate_residual: Floats = stored_in("cells")
    removal_order: Floats | None = stored_in("cells")
    n_removed: int = stored_in("summary")
    n_recovered: int = stored_in("summary")
    n_module: int = stored_in("summary")
    gate_bv: float = stored_in("summary")
    gate_drmse: float = stored_in("summary")
    gate_pval: float = stored_in("summary")
    gate_cut: float = stored_in("model")
    gate_tied_share: float = stored_in("model")
    gate_history: Table = stored_in("tables")
    gate_folds: Table = stored_in("tables")
    gate_strata: Table = stored_in("tables")
    gate_curves: Table = stored_in("tables")

    @property
    def model(self) -> GateModel:
        """What labels candidates by this gate."""
        u, v = (self.gate_curves[axis][self.gate_curves["stage"] == "first"] for axis in "uv")
        return GateModel(u, v, Cut(self.gate_cut, self.gate_tied_share))

    def describe(self, goi: str) -> str:
        return f"The gate removed {self.n_removed:,.0f} candidates to form the Module of {self.n_module:,.0f} cells."


@dataclass(frozen=True)
class CmrfStep(GateSettings, Step):
    """`tl.cmrf`."""

    name, writes, needs, is_method, getters = "cmrf", Module, (BandStep,), True, ("gate",)
    title = "The choice of the Module"
    methods = (
        "It was refined into the Module by CMRF (κ = {kappa:g}, bandwidth {bw:g}, coverage {coverage:g}; {repeats} "
        "repeats of {folds}-fold cross-validation)."
    )
    figures = (
        Figure(18, "rskfcv", "The cross-validation that decides which candidates join the Module."),
        Figure(19, "module", "The final classes."),
    )

    def __call__(self, run: Run, n_threads: int) -> Module:
        u, v, inside, core = run[Band].u, run[Band].v, run[Band].pass_stage1, run[Core].core
        anchors, candidates = core & inside, ~core & inside
        pool = (u[anchors], v[anchors]), (u[candidates], v[candidates])
        gate = run_gate(*pool, self, n_threads, may_solve=run.is_resample or u.size >= SOLVED_FROM)
        model = GateModel(*gate.first.curve, Cut.keeping(gate.n_removed, gate.residuals))
        residuals, stays = model.label(u[candidates], v[candidates])
        stages = {"anchors": gate.anchors, "first": gate.first, "last": gate.last}.items()
        repeat, fold = np.indices((self.repeats, self.folds)).reshape(2, -1) + 1
        learned = Module(
            removal_order=spread(gate.removal_order.astype(np.float64), candidates, np.nan),
            gate_bv=gate.bv,
            gate_drmse=gate.last.step.effect,
            gate_pval=gate.last.step.p,
            gate_cut=model.cut.value,
            gate_tied_share=model.cut.tied_share,
            gate_history=stack(
                {"n_removed": trial.n_removed, "drmse": trial.effect, "pval": trial.p, "fails": trial.fails}
                for trial in gate.history
            ),
            gate_folds=stack(
                {"stage": stage, "repeat": repeat, "fold": fold, "n_test": shot.fold_sizes[fold - 1]}
                | {"rmse": shot.step.errors}
                for stage, shot in stages
            ),
            gate_strata=stack({"stage": stage, "u_max": shot.strata_ends} for stage, shot in stages),
            gate_curves=stack({"stage": stage, "u": shot.curve[0], "v": shot.curve[1]} for stage, shot in stages),
        )
        return _with_classes(learned, run, spread(residuals, candidates, np.nan), spread(~stays, candidates, False))

    def project(self, frozen: "Frozen", run: Run) -> Module:
        learned, band = frozen.run[Module], run[Band]
        candidates = band.pass_stage1 & ~run[Core].core
        residuals = spread(learned.model.label(band.u[candidates], band.v[candidates])[0], candidates, np.nan)
        removed = frozen.select(learned.model.cut, residuals, learned.cell_class != RECOVERED)
        return _with_classes(replace(learned, removal_order=None), run, residuals, removed)


def _with_classes(learned: Module, run: Run, residuals: Floats, removed: Bools) -> Module:
    inside, core = run[Band].pass_stage1, run[Core].core
    anchors, recovered = core & inside, ~core & inside & ~removed
    return replace(
        learned,
        cell_class=np.select([anchors, recovered, core], [ANCHOR, RECOVERED, ORIGINAL_ONLY], EXCLUDED).astype(np.int8),
        in_module=anchors | recovered,
        gate_residual=residuals,
        n_removed=int(removed.sum()),
        n_recovered=int(recovered.sum()),
        n_module=int(anchors.sum() + recovered.sum()),
    )


def groups_of(run: Run) -> Ints:
    """Return the codes of the four groups, or stop where there is no IP, or CMRF was asked for and gave no Module."""
    ip, module = run[Inflection], run.get(Module)
    for result in (ip, module):
        if result is not None and result.status != OK:
            raise AnalysisError(result.status.message)
    trep = run[Fit].trep if ip.ip_trep is None else ip.ip_trep
    return four_groups(ip.ip_side, trep if module is None else module.in_module)
