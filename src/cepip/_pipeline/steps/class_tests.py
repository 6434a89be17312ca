"""Tests that describe the four classes."""

from dataclasses import dataclass

import numpy as np

from ..._core.labels import RECOVERED
from ..._core.ranks.dependence import TestResult, distance_correlation, hoeffding, jonckheere_terpstra
from ..._core.tables import Table, stack
from ..._runtime.errors import OK, check_number
from ..._runtime.limits import check_count
from ..._store.schema import Result, stored_in
from ..step import Run, Shown, Step
from .band import Band
from .cmrf import CmrfStep, Module


@dataclass(frozen=True, kw_only=True)
class ClassTests(Result):
    """A row for each test."""

    class_tests: Table = stored_in("tables")


@dataclass(frozen=True)
class ClassTestsStep(Step):
    """`tl.class_tests`."""

    name, writes, needs, getters = "class_tests", ClassTests, (CmrfStep,), ("class_tests",)
    title = "The testing of the classes"
    shown = (
        Shown(
            "class_tests",
            "Tests of the classes. Those were cut from the same values, so the tests describe and do not confirm them.",
            {"test": "Test", "n_cells": "Cells", "statistic": "Statistic", "pval": "p", "status": "Status"},
        ),
    )

    seed: int
    jt_permutations: int = 10_000
    hoeffding_permutations: int = 9_999
    dcor_permutations: int = 999
    max_permuted_cells: int = 50_000

    def __post_init__(self) -> None:
        for name in ("jt_permutations", "hoeffding_permutations", "dcor_permutations"):
            check_count(name, getattr(self, name), 0)
        check_number("max_permuted_cells", self.max_permuted_cells, 0, whole=True)

    def __call__(self, run: Run, n_threads: int) -> ClassTests:
        u, v, classes = run[Band].u, run[Band].v, run[Module].cell_class
        recovered = classes == RECOVERED
        rng = np.random.default_rng(self.seed)
        permute = classes.size <= self.max_permuted_cells
        distance = np.abs(v - run[Band].spine)
        trend = jonckheere_terpstra(distance, classes, permute * self.jt_permutations, rng)
        rows = [_row("jonckheere_terpstra", u.size, trend)]
        for test, permutations in (
            (hoeffding, self.hoeffding_permutations),
            (distance_correlation, self.dcor_permutations),
        ):
            n = int(recovered.sum())
            result = test(u[recovered], v[recovered], permute * permutations, rng) if n > 4 else None
            rows.append(_row(test.__name__, n, result))
        return ClassTests(class_tests=stack(rows))


def _row(test: str, n_cells: int, result: TestResult | None) -> Table:
    return {
        "test": test,
        "n_cells": n_cells,
        "statistic": result.statistic if result else np.nan,
        "pval": result.p if result else np.nan,
        "method": "" if result is None else "permutation" if result.permutations else "asymptotic",
        "permutations": result.permutations if result else 0,
        "status": OK.message if result else "needs more than 4 Recovered cells",
    }
