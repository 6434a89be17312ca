"""Each donor's share of cells in the four groups."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ..._core.arrays import Floats, Ints
from ..._core.labels import GROUPS
from ..._core.tables import Table
from ..._read.population import UNNAMED
from ..._runtime.errors import CepipWarning, InputError, listing
from ..._store.donors import DonorTotals, read_totals
from ..._store.schema import Result, stored_in
from ..step import Figure, Run, Step, unstored
from .band import BandStep
from .cmrf import CmrfStep, groups_of
from .fit import Fit
from .inflection import InflectionStep

if TYPE_CHECKING:
    from ..analysis import Analysis


@dataclass(frozen=True, kw_only=True)
class Shares(Result):
    """A row for each donor."""

    donor_shares: Table = stored_in("tables")


@dataclass(frozen=True)
class DonorSharesStep(Step):
    """`tl.donor_shares`."""

    name, writes, needs, getters = "donor_shares", Shares, (InflectionStep,), ("donor_shares",)
    follows = (BandStep, CmrfStep)
    section, title = "conditions", "The count of each donor's cells"
    figures = (Figure(21, "donor", "The share of each donor's cells that are both high and in the Module."),)

    n_total: DonorTotals = unstored()

    @property
    def params(self) -> dict[str, Any]:
        return {"n_total": self.n_total if isinstance(self.n_total, str | None) else UNNAMED}

    def run_all(self, analysis: "Analysis") -> Mapping[str, Result]:
        donors, totals = analysis.stored.require_donors(), None
        analysis.stored.require_groups()
        if self.n_total is not None:
            totals, donors = read_totals(analysis.stored, self.n_total, donors)
        analysis.donor_labels = donors

        def count(subset: str, run: Run) -> Shares:
            return _shares(
                run, *(_with_totals(run[Fit].donors, totals[subset], donors) if totals else (run[Fit].donors, ()))
            )

        return analysis.each(self, count)


def _shares(run: Run, given: Table, warnings: tuple[Warning, ...]) -> Shares:
    assert run.cells.donors is not None
    known = (given["n_total"] > 0) & ~given["left_out"]
    totals = {"donor": given["donor"][known], "n_total": given["n_total"][known].astype(np.int64)}
    return Shares(donor_shares=count_groups(run.cells.donors, groups_of(run), totals), warnings=warnings)


def count_groups(donors: Ints, groups: Ints, totals: Table) -> Table:
    """Return the number and the percentage of cells in each group, for the donors that have an `n_total`."""
    table = {"donor": totals["donor"], "n_total": totals["n_total"]}
    counts = np.bincount(
        4 * donors + groups, minlength=4 * (max(donors.max(initial=0), table["donor"].max(initial=0)) + 1)
    )
    by_group = dict(zip(GROUPS, counts.reshape(-1, 4)[table["donor"]].T, strict=True))
    for group in ("PostIP", "PreIP", "NMPost", "NMPre"):
        table |= {f"n_{group}": by_group[group], f"pct_{group}": 100 * by_group[group] / table["n_total"]}
    return table | {"pct_module": 100 * (by_group["PostIP"] + by_group["PreIP"]) / table["n_total"]}


def _with_totals(counted: Table, totals: Floats, donors: pd.Index) -> tuple[Table, tuple[Warning, ...]]:
    n_cells, (has_cells, left_out) = np.zeros(totals.size), np.zeros((2, totals.size), bool)
    at = counted["donor"]
    n_cells[at], has_cells[at], left_out[at] = counted["n_cells"], True, counted["left_out"]
    if (short := totals < n_cells).any():
        raise InputError(
            f"`n_total` is below the number of analysed cells for the donors {listing(donors[short])}. "
            "Give each donor's whole number of cells."
        )
    unmatched = {
        "Donors without `n_total` are left out": has_cells & np.isnan(totals),
        "Donors with `n_total` but no cells have shares of 0": ~has_cells & (totals > 0),
    }
    found = tuple(
        CepipWarning(f"{text}: {listing(donors[which])}.") for text, which in unmatched.items() if which.any()
    )
    return {"donor": np.arange(totals.size), "n_total": totals, "left_out": left_out}, found
