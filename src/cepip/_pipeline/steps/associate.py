"""Linear models of donor outcomes on a donor share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np

from ..._core.arrays import Floats
from ..._core.association import Association, regress
from ..._core.covariates import Covariates
from ..._core.errors import (
    OK,
    AnalysisError,
    CepipWarning,
    InputError,
    Status,
    arg,
    check_choice,
    check_number,
    listing,
)
from ..._core.ranks.order import adjust_fdr
from ..._core.tables import Table, stack
from ..._read.donor_variables import DonorTable, code_outcome
from ..._read.population import expand_covariates
from ..._store.donors import DonorValues
from ..._store.schema import Result, stored_in
from ..step import Figure, Step, unstored
from .donor_shares import DonorSharesStep, Shares

if TYPE_CHECKING:
    from ..analysis import Analysis

Predictor = Literal[
    "pct_PreIP", "pct_NMPre", "pct_PostIP", "pct_NMPost", "n_PreIP", "n_NMPre", "n_PostIP", "n_NMPost", "pct_module"
]


@dataclass(frozen=True, kw_only=True)
class Associations(Result):
    """A row for each outcome, and the donors' values."""

    associate: Table = stored_in("tables")
    outcomes: Table = stored_in("tables")

    def describe(self, goi: str) -> str:
        rows, n_tested = self.associate, np.count_nonzero(~np.isnan(self.associate["pval"]))
        if not n_tested:
            return f"No outcome could be tested: {rows['status'][0]}"
        found = [
            f"{rows['outcome'][at]} ({rows['coding'][at]}{'; ' * bool(rows['coding'][at])}"
            f"beta {rows['beta_std'][at]:.2f}, FDR {rows['pval_adj'][at]:.2g})"
            for at in np.flatnonzero(rows["pval_adj"] < 0.05)
        ]
        lead = f"Outcomes that go with {rows['predictor'][0]} at an FDR below 0.05, of {n_tested} tested"
        lines = max(rows.get("read_as_numbers", [""]), key=len)
        return f"{lead}: {', '.join(found) or 'none'}." + f" Read as numbers, by a straight line: {lines}." * bool(
            lines
        )


@dataclass(frozen=True)
class AssociateStep(Step):
    """`tl.associate`."""

    name, writes, needs, getters = "associate", Associations, (DonorSharesStep,), ("associate",)
    figures = (Figure(23, "associate", "Donor outcomes against the share."),)

    outcomes: Sequence[str]
    covariates: Sequence[str] = ()
    predictor: Predictor = "pct_PostIP"
    min_donors: int = 20
    donor_table: DonorTable = unstored()

    def __post_init__(self) -> None:
        check_choice("predictor", self.predictor, Predictor)
        check_number("min_donors", self.min_donors, 3, whole=True)
        if not self.outcomes:
            raise InputError(f"{arg('outcomes')} is empty. Name at least one.")

    def run_all(self, analysis: "Analysis") -> Mapping[str, Result]:
        values = DonorValues(analysis.stored, self.donor_table, [*self.outcomes, *self.covariates])
        return {subset: self._test(values, subset, run[Shares]) for subset, run in analysis.runs.items()}

    def _test(self, values: DonorValues, subset: str, shares: Shares) -> Associations:
        """Give each outcome a row. In a subset without shares, that has the reason."""
        donors, share = ((shares.donor_shares or {}).get(name, np.empty(0, int)) for name in ("donor", self.predictor))
        outcomes = {name: code_outcome(values.get(name, "outcomes", subset), name) for name in self.outcomes}
        columns = {name: values.get(name, "covariates", subset) for name in self.covariates}
        covariates = expand_covariates(columns, len(values.donors)).take(donors)
        table = stack(
            self._row(name, numbers[donors], coding, share.astype(np.float64), covariates.without(name), shares.status)
            for name, (numbers, coding) in outcomes.items()
        )
        table["pval_adj"] = adjust_fdr(table["pval"])
        warnings = values.warnings
        if (skipped := np.isnan(table["pval"])).any() and shares.status == OK:
            warnings += (
                CepipWarning(f"{listing(table['outcome'][skipped])} not tested: {table['status'][skipped][0]}"),
            )
        points = stack({"outcome": name, "donor": donors, "value": outcomes[name][0][donors]} for name in outcomes)
        return Associations(associate=table, outcomes=points, warnings=warnings)

    def _row(
        self, name: str, outcome: Floats, coding: str, share: Floats, covariates: Covariates, status: Status
    ) -> Table:
        complete, found = np.isfinite(outcome) & np.isfinite(covariates.values).all(axis=1), Association()
        try:
            if complete.sum() < self.min_donors:
                raise AnalysisError(
                    f"{complete.sum()} donors have complete data, and {arg('min_donors')} is {self.min_donors}."
                )
            found = regress(outcome[complete], share[complete], self.predictor, covariates.take(complete))
        except AnalysisError as error:
            status = error.status if status == OK else status
        return {
            "outcome": name,
            "n": int(complete.sum()),
            **found._asdict(),
            "predictor": self.predictor,
            "covariates": " + ".join(dict.fromkeys(term.column for term in covariates.terms)),
            "read_as_numbers": " + ".join(term.column for term in covariates.terms if term.level is None),
            "coding": coding,
            "status": status.message,
        }
