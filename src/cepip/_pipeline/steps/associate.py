"""Linear models of donor outcomes on a donor share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from ..._core.arrays import Floats
from ..._core.association import Association, regress
from ..._core.covariates import LOG_DEPTH, Covariates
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
from ..._read.donor_variables import DonorTable, Reference, code_outcome, reference_param, references_of
from ..._read.population import expand_covariates
from ..._store.donors import DonorValues
from ..._store.schema import Result, stored_in
from ..step import Figure, Run, Step, unstored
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
        lead += ", at equal depth" if any(rows.get("depth_adjusted", ())) else ", not adjusted for depth"
        lines = max(rows.get("read_as_numbers", [""]), key=len)
        return f"{lead}: {', '.join(found) or 'none'}." + f" Read as numbers, by a straight line: {lines}." * bool(
            lines
        )


@dataclass(frozen=True)
class AssociateStep(Step):
    """`tl.associate`."""

    name, writes, needs, getters = "associate", Associations, (DonorSharesStep,), ("associate",)
    section, title = "conditions", "The test of the donors' outcomes"
    figures = (Figure(23, "associate", "The donors' outcomes against their share of cells. A point is a donor."),)

    outcomes: Sequence[str]
    covariates: Sequence[str] = ()
    predictor: Predictor = "pct_PostIP"
    min_donors: int = 20
    donor_table: DonorTable = unstored()
    reference: Reference = None
    adjust_depth: bool = True
    depth_key: str | None = None

    def __post_init__(self) -> None:
        check_choice("predictor", self.predictor, Predictor)
        check_number("min_donors", self.min_donors, 3, whole=True)
        if not self.outcomes:
            raise InputError(f"{arg('outcomes')} is empty. Name at least one.")

    @property
    def params(self) -> dict[str, Any]:
        return super().params | {"reference": reference_param(self.reference)}

    def run_all(self, analysis: "Analysis") -> Mapping[str, Result]:
        values = DonorValues(analysis.stored, self.donor_table, [*self.outcomes, *self.covariates])
        depth, rows = analysis.log_depth(self.depth_key) if self.adjust_depth else None, analysis.stored.rows
        outcomes = {
            subset: {name: values.get(name, "outcomes", subset) for name in self.outcomes} for subset in analysis.runs
        }
        analysis.check_not_erased(
            self.outcomes,
            lambda name, subset: outcomes[subset][name].iloc[analysis.stored.values("donor")[rows[subset]]],
        )
        pooled = {name: pd.concat([own[name] for own in outcomes.values()]) for name in self.outcomes}
        references = references_of(pooled, self.reference)
        return {
            subset: self._test(
                {name: code_outcome(given, name, references.get(name)) for name, given in outcomes[subset].items()},
                values,
                subset,
                run[Shares],
                None if depth is None else _donors_depth(run, depth[rows[subset]], len(values.donors)),
            )
            for subset, run in analysis.runs.items()
        }

    def _test(
        self,
        outcomes: Mapping[str, tuple[Floats, str]],
        values: DonorValues,
        subset: str,
        shares: Shares,
        depth: Covariates | None,
    ) -> Associations:
        """Give each outcome a row. In a subset without shares, that has the reason."""
        donors, share = ((shares.donor_shares or {}).get(name, np.empty(0, int)) for name in ("donor", self.predictor))
        columns = {name: values.get(name, "covariates", subset) for name in self.covariates}
        covariates = expand_covariates(columns, len(values.donors)).take(donors)
        share, depth = share.astype(np.float64), depth and depth.take(donors)
        table = stack(
            self._row(name, numbers[donors], coding, share, covariates.without(name), depth, shares.status)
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
        self,
        name: str,
        outcome: Floats,
        coding: str,
        share: Floats,
        covariates: Covariates,
        depth: Covariates | None,
        status: Status,
    ) -> Table:
        complete = np.isfinite(outcome) & np.isfinite(covariates.values).all(axis=1)
        found = unadjusted = Association()
        try:
            if complete.sum() < self.min_donors:
                raise AnalysisError(
                    f"{complete.sum()} donors have complete data, and {arg('min_donors')} is {self.min_donors}."
                )
            fit = partial(regress, outcome[complete], share[complete], self.predictor)
            unadjusted = fit(covariates.take(complete))
            found = unadjusted if depth is None else fit(covariates.joined(depth).take(complete))
        except AnalysisError as error:
            status = error.status if status == OK else status
        return {
            "outcome": name,
            "n": int(complete.sum()),
            **found._asdict(),
            "depth_adjusted": depth is not None,
            "beta_std_unadjusted": unadjusted.beta_std,
            "pval_unadjusted": unadjusted.pval,
            "predictor": self.predictor,
            "covariates": " + ".join(dict.fromkeys(term.column for term in covariates.terms)),
            "read_as_numbers": " + ".join(term.column for term in covariates.terms if term.level is None),
            "coding": coding,
            "status": status.message,
        }


def _donors_depth(run: Run, depth: Floats, n_donors: int) -> Covariates | None:
    """Average log depth by donor code. A donor without cells owes its share of 0 to no depth, and gets the mean."""
    if run.cells.donors is None or not depth.size:
        return None
    means = pd.Series(depth).groupby(run.cells.donors).mean()
    return Covariates(means.reindex(range(n_donors), fill_value=means.mean()).to_numpy()[:, None], [LOG_DEPTH])
