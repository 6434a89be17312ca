"""Tests that describe the four classes."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..errors import check_number
from ..labels import RECOVERED
from ..ranks.dependence import TestResult, distance_correlation, hoeffding, jonckheere_terpstra
from .run import OK, Output, Run, Table, stack


@dataclass(frozen=True)
class ClassTestsStep:
    """`tl.class_tests`."""

    name: ClassVar[str] = "class_tests"

    seed: int
    jt_permutations: int = 10_000
    hoeffding_permutations: int = 9_999
    dcor_permutations: int = 999
    max_permuted_cells: int = 50_000

    def __post_init__(self) -> None:
        for name in ("jt_permutations", "hoeffding_permutations", "dcor_permutations", "max_permuted_cells"):
            check_number(name, getattr(self, name), 0, whole=True)

    def __call__(self, run: Run, n_threads: int) -> Output:
        u, v, classes = run.cells["u"], run.cells["v"], run.cells["cell_class"]
        recovered = classes == RECOVERED
        rng = np.random.default_rng(self.seed)
        permute = classes.size <= self.max_permuted_cells
        distance = np.abs(v - run.cells["spine"])
        rows = [
            _row(
                "jonckheere_terpstra",
                u.size,
                jonckheere_terpstra(distance, classes, permute * self.jt_permutations, rng),
            )
        ]
        for test, permutations in (
            (hoeffding, self.hoeffding_permutations),
            (distance_correlation, self.dcor_permutations),
        ):
            n = int(recovered.sum())
            result = test(u[recovered], v[recovered], permute * permutations, rng) if n > 4 else None
            rows.append(_row(test.__name__, n, result))
        return Output(tables={"class_tests": stack(rows)})


def _row(test: str, n_cells: int, result: TestResult | None) -> Table:
    return {
        "test": test,
        "n_cells": n_cells,
        "statistic": result.statistic if result else np.nan,
        "pval": result.p if result else np.nan,
        "method": "" if result is None else "permutation" if result.permutations else "asymptotic",
        "permutations": result.permutations if result else 0,
        "status": OK if result else "needs more than 4 Recovered cells",
    }
