"""Each donor's share of cells in the four groups."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..errors import AnalysisError
from ..labels import GROUPS
from .run import OK, Output, Run


def check_has_groups(run: Run) -> None:
    """Stop where CMRF was asked for and gave no Module."""
    for step in ("inflection_point", "cmrf"):
        if run.status.get(step, OK) != OK:
            raise AnalysisError(run.status[step])


@dataclass(frozen=True)
class DonorSharesStep:
    """`tl.donor_shares`. The denominators are `n_total` of the run's table `donors`."""

    name: ClassVar[str] = "donor_shares"

    def __call__(self, run: Run, n_threads: int) -> Output:
        check_has_groups(run)
        given = run.tables["donors"]
        known = (given["n_total"] > 0) & ~given["left_out"]
        counts = np.bincount(4 * run.cells["donor"] + run.cells["group"], minlength=4 * (given["donor"].max() + 1))
        table = {"donor": given["donor"][known], "n_total": given["n_total"][known].astype(np.int64)}
        by_group = dict(zip(GROUPS, counts.reshape(-1, 4)[table["donor"]].T, strict=True))
        for group in ("PostIP", "PreIP", "NMPost", "NMPre"):
            table |= {f"n_{group}": by_group[group], f"pct_{group}": 100 * by_group[group] / table["n_total"]}
        table["pct_module"] = 100 * (by_group["PostIP"] + by_group["PreIP"]) / table["n_total"]
        return Output(tables={"donor_shares": table})
