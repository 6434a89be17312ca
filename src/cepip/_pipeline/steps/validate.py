"""Validation: whether a refit on the Module labels the anchors as the core's fit did."""

from dataclasses import dataclass

import numpy as np

from ..._core.arrays import Ints
from ..._core.labels import ANCHOR, LABELS, four_groups
from ..._core.smooth.explanatory import top_share
from ..._core.tables import Table, spread
from ..._runtime.errors import AnalysisError
from ..._store.schema import Result, stored_in
from ..step import Figure, Run, Step
from .cmrf import CmrfStep, Module
from .fit import MIN_CELLS
from .inflection import Inflection
from .skcs import Core


@dataclass(frozen=True, kw_only=True)
class Validation(Result):
    """The refit, and the anchors' labels before and after it."""

    validate_group: Ints = stored_in("cells")
    validate_k: int = stored_in("summary")
    validate_de: float = stored_in("summary")
    validate_de_pop: float = stored_in("summary")
    validate_n_trep: int = stored_in("summary")
    validate_agreement: float = stored_in("summary")
    validate_curve: Table = stored_in("tables")
    validate_prss: Table = stored_in("tables")
    validation: Table = stored_in("tables")

    def describe(self, goi: str) -> str:
        return f"In a refit on the Module, {self.validate_agreement:.1%} of the anchors keep their label."


@dataclass(frozen=True)
class ValidateStep(Step):
    """`tl.validate`."""

    name, writes, needs, is_method, getters = "validate", Validation, (CmrfStep,), True, ("validation",)
    title = "The refit on the Module"
    figures = (Figure(20, "validate", "A refit on the Module, and how many labels it changes."),)

    def __call__(self, run: Run, n_threads: int) -> Validation:
        module, side = run[Module].in_module, run[Inflection].ip_side
        if module.sum() < MIN_CELLS:
            raise AnalysisError(f"the Module has {module.sum()} cells, and validation needs {MIN_CELLS}.")
        fit, x = run.refit(module), run.cells.x[module]
        _, ep, _ = fit.labels
        trep = top_share(ep, fit.de_pop, at_least=0).select(ep)
        groups, anchors = spread(four_groups(side[module], trep), module, -1), run[Module].cell_class == ANCHOR
        counts = np.bincount(4 * four_groups(side, run[Core].core_trep)[anchors] + groups[anchors], minlength=16)
        names = list(LABELS["validate_group"])
        return Validation(
            validate_group=groups,
            validate_k=fit.curve.k,
            validate_de=fit.de,
            validate_de_pop=fit.de_pop,
            validate_n_trep=int(trep.sum()),
            validate_agreement=counts[::5].sum() / counts.sum(),
            validate_curve=fit.curve.tabulate(x),
            validate_prss=fit.curve.search,
            validation={"original": np.repeat(names, 4), "refitted": np.tile(names, 4), "n_cells": counts},
        )
