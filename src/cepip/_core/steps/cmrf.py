"""The second stage of CMRF: the gate, and the classes that it settles."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..gate.search import Gate, GateSettings, run_gate
from ..labels import ANCHOR, EXCLUDED, ORIGINAL_ONLY, RECOVERED
from .fit import spread
from .run import Output, Run, Table, stack


@dataclass(frozen=True)
class CmrfStep(GateSettings):
    """`tl.cmrf`."""

    name: ClassVar[str] = "cmrf"

    def __call__(self, run: Run, n_threads: int) -> Output:
        u, v, core, inside = (run.cells[name] for name in ("u", "v", "core", "pass_stage1"))
        anchors, candidates = core & inside, ~core & inside
        gate = run_gate((u[anchors], v[anchors]), (u[candidates], v[candidates]), self, n_threads)
        recovered = spread(gate.removal_order > gate.n_removed, candidates, False)
        classes = np.select([anchors, recovered, core], [ANCHOR, RECOVERED, ORIGINAL_ONLY], EXCLUDED)
        return Output(
            cells={
                "cell_class": classes.astype(np.int8),
                "in_module": anchors | recovered,
                "gate_residual": spread(gate.residuals, candidates, np.nan),
                "removal_order": spread(gate.removal_order.astype(np.float64), candidates, np.nan),
            },
            summary={
                "n_removed": gate.n_removed,
                "n_recovered": int(recovered.sum()),
                "n_module": int(anchors.sum() + recovered.sum()),
                "gate_bv": gate.bv,
                "gate_drmse": gate.last.step.effect,
                "gate_pval": gate.last.step.p,
            },
            tables=self._tables(gate),
        )

    def _tables(self, gate: Gate) -> dict[str, Table]:
        stages = {"anchors": gate.anchors, "first": gate.first, "last": gate.last}.items()
        repeat, fold = np.indices((self.repeats, self.folds)).reshape(2, -1) + 1
        return {
            "gate_history": stack(
                {"n_removed": step.n_removed, "drmse": step.effect, "pval": step.p, "fails": step.fails}
                for step in gate.history
            ),
            "gate_folds": stack(
                {
                    "stage": stage,
                    "repeat": repeat,
                    "fold": fold,
                    "n_test": shot.fold_sizes[fold - 1],
                    "rmse": shot.step.errors,
                }
                for stage, shot in stages
            ),
            "gate_strata": stack({"stage": stage, "u_max": shot.strata_ends} for stage, shot in stages),
            "gate_curves": stack({"stage": stage, "u": shot.curve[0], "v": shot.curve[1]} for stage, shot in stages),
        }
