"""Validation: whether a refit on the Module labels the anchors as the core's fit did."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from ..errors import AnalysisError
from ..labels import ANCHOR, LABELS, four_groups
from ..smooth.explanatory import top_cells
from .fit import MIN_CELLS, FitStep, curve_table, fit_summary, spread
from .run import Output, Run


@dataclass(frozen=True)
class ValidateStep:
    """`tl.validate`."""

    name: ClassVar[str] = "validate"

    fit: FitStep

    def __call__(self, run: Run, n_threads: int) -> Output:
        module, side = run.cells["in_module"], run.cells["ip_side"]
        if module.sum() < MIN_CELLS:
            raise AnalysisError(f"the Module has {module.sum()} cells, and validation needs {MIN_CELLS}.")
        fit = self.fit.refit(run, module)
        fit = replace(fit, trep=top_cells(fit.ep, fit.de_pop, at_least=0))
        groups = spread(four_groups(side[module], fit.trep), module, -1)
        anchors = run.cells["cell_class"] == ANCHOR
        counts = np.bincount(4 * four_groups(side, run.cells["core_trep"])[anchors] + groups[anchors], minlength=16)
        names = list(LABELS["validate_group"])
        return Output(
            cells={"validate_group": groups},
            summary=fit_summary(fit, "validate_") | {"validate_agreement": counts[::5].sum() / counts.sum()},
            tables={
                "validate_curve": curve_table(fit.curve, run.cells["x"][module]),
                "validate_prss": fit.curve.search,
                "validation": {"original": np.repeat(names, 4), "refitted": np.tile(names, 4), "n_cells": counts},
            },
        )
