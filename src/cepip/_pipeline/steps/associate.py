"""Linear models of donor outcomes on a donor share."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from ..._core.arrays import Floats
from ..._core.association import Association, regress
from ..._core.compare.design import upper_half
from ..._core.compare.thinning import keep_chances
from ..._core.covariates import Covariates
from ..._core.ranks.among import Places
from ..._core.ranks.order import adjust_fdr
from ..._core.tables import Table, stack
from ..._read.donor_variables import Baseline, DonorTable, code_outcome, reference_param, references_of
from ..._read.molecules import Molecules
from ..._read.population import expand_covariates
from ..._runtime.errors import (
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
from ..._store.donors import DonorValues
from ..._store.schema import Result, stored_in
from ..equal_depth import RelationCounts, check_like_depths
from ..frozen import Frozen
from ..inherited import inherited_molecules
from ..step import STEPS, Figure, Step, unstored
from .cmrf import groups_of
from .donor_shares import DonorSharesStep, Shares, count_groups
from .fit import Fit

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
            f"{rows['outcome'][at]} ({rows['coding'][at]}{'; ' if rows['coding'][at] else ''}"
            f"beta {rows['beta_std'][at]:.2f}, FDR {rows['pval_adj'][at]:.2g})"
            for at in np.flatnonzero(rows["pval_adj"] < 0.05)
        ]
        lead = f"Outcomes that go with {rows['predictor'][0]} at an FDR below 0.05, of {n_tested} tested"
        lead += ", at equal depth" if any(rows.get("depth_adjusted", ())) else ", not adjusted for depth"
        lines = max(rows.get("read_as_numbers", [""]), key=len)
        reading = f" Read as numbers, by a straight line: {lines}." if lines else ""
        return f"{lead}: {', '.join(found) or 'none'}.{reading}"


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
    reference: Baseline = None
    adjust_depth: bool = True
    depth_key: str | None = None

    def __post_init__(self) -> None:
        check_choice("predictor", self.predictor, Predictor)
        check_number("min_donors", self.min_donors, 3, whole=True)
        if not self.outcomes:
            raise InputError(f"{arg('outcomes')} is empty. Name at least one.")

    @property
    def params(self) -> dict[str, Any]:
        return super().params | {"reference": reference_param(self.reference), "equal_depth_by": "thinning"}

    def run_all(self, analysis: "Analysis") -> Mapping[str, Result]:
        values = DonorValues(analysis.stored, self.donor_table, [*self.outcomes, *self.covariates])
        rows = analysis.stored.rows
        outcomes = {
            subset: {name: values.get(name, "outcomes", subset) for name in self.outcomes} for subset in analysis.runs
        }
        analysis.check_not_erased(
            self.outcomes,
            lambda name, subset: outcomes[subset][name].iloc[analysis.stored.values("donor")[rows[subset]]],
        )
        pooled = {name: pd.concat([own[name] for own in outcomes.values()]) for name in self.outcomes}
        references = references_of(pooled, self.reference)
        depths = _Depths(analysis, self.depth_key) if self.adjust_depth else None
        return {
            subset: self._test(
                {name: code_outcome(given, name, references.get(name)) for name, given in outcomes[subset].items()},
                values,
                subset,
                run[Shares],
                depths.of(subset, self.predictor) if depths else None,
            )
            for subset, run in analysis.runs.items()
        }

    def _test(
        self,
        outcomes: Mapping[str, tuple[Floats, str]],
        values: DonorValues,
        subset: str,
        shares: Shares,
        depth: "_AtEqualDepth | None",
    ) -> Associations:
        """Give each outcome a row. In a subset without shares, that has the reason."""
        donors, share = ((shares.donor_shares or {}).get(name, np.empty(0, int)) for name in ("donor", self.predictor))
        columns = {name: values.get(name, "covariates", subset) for name in self.covariates}
        covariates = expand_covariates(columns, len(values.donors)).take(donors)
        share = share.astype(np.float64)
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
        depth: "_AtEqualDepth | None",
        status: Status,
    ) -> Table:
        complete = np.isfinite(outcome) & np.isfinite(covariates.values).all(axis=1)
        found = unadjusted = Association()
        ratio, at_equal_depth = np.nan, None if depth is None else depth.shares
        try:
            if complete.sum() < self.min_donors:
                raise AnalysisError(
                    f"{complete.sum()} donors have complete data, and {arg('min_donors')} is {self.min_donors}."
                )
            fit = partial(regress, outcome[complete], share_name=self.predictor, covariates=covariates.take(complete))
            unadjusted = fit(share[complete])
            if depth is not None and (log_depth := depth.log_depth[complete]).std() > 0:
                is_upper = upper_half(outcome[complete])
                ratio = np.exp(log_depth[is_upper].mean() - log_depth[~is_upper].mean())
                if at_equal_depth is None:
                    check_like_depths(ratio, fit(log_depth).pval, "the donors with high and with low outcomes")
            found = unadjusted if at_equal_depth is None else fit(at_equal_depth[complete])
        except AnalysisError as error:
            status = error.status if status == OK else status
        return {
            "outcome": name,
            "n": int(complete.sum()),
            **found._asdict(),
            "depth_ratio": ratio,
            "depth_adjusted": at_equal_depth is not None,
            "beta_std_unadjusted": unadjusted.beta_std,
            "pval_unadjusted": unadjusted.pval,
            "predictor": self.predictor,
            "covariates": " + ".join(dict.fromkeys(term.column for term in covariates.terms)),
            "read_as_numbers": " + ".join(term.column for term in covariates.terms if term.level is None),
            "coding": coding,
            "status": status.message,
        }


@dataclass(frozen=True)
class _AtEqualDepth:
    """By row of the donors' shares."""

    log_depth: Floats
    shares: Floats | None
    """The predictor after thinning, if there are counts to thin."""


class _Depths:
    """The depth and any counts of an analysis's cells."""

    def __init__(self, analysis: "Analysis", depth_key: str | None) -> None:
        self._analysis, stored = analysis, analysis.stored
        self._molecules: Molecules | None = None
        if stored.positions().size and "trep_cut" in stored.entry["model"]:  # release 0.1.0 stored no thresholds
            with suppress(InputError):
                self._molecules = inherited_molecules(stored, list(stored.rows.values()), depth_key=depth_key)
        self._log_depth = np.log(self._molecules.depth) if self._molecules else analysis.log_depth(depth_key)

    def of(self, subset: str, predictor: str) -> _AtEqualDepth | None:
        """Return a subset's, if its depth is known. A donor without cells has the mean depth."""
        run, cells = self._analysis.runs[subset], self._analysis.stored.rows[subset]
        if self._log_depth is None or run[Shares].status != OK or run.cells.donors is None:
            return None
        table = run[Shares].donor_shares
        means = pd.Series(self._log_depth[cells]).groupby(run.cells.donors).mean()
        log_depth = means.reindex(table["donor"], fill_value=means.mean()).to_numpy()
        if self._molecules is not None and self._molecules.are_counts:
            with suppress(InputError):  # partners that are columns, or that have been dropped
                names = [self._analysis.relation.goi, *run[Fit].partners["partner"]]
                counts = RelationCounts.read(self._molecules, names, cells)
                chance = keep_chances(means.to_numpy(), np.zeros(means.size, int))[run.donors.codes]
                return _AtEqualDepth(log_depth, self._thinned(subset, counts, chance, predictor))
        return _AtEqualDepth(log_depth, None)

    def _thinned(self, subset: str, counts: RelationCounts, chance: Floats, predictor: str) -> Floats:
        """Label the thinned cells as a projection would, Module and all, and count each donor's again."""
        run = self._analysis.runs[subset]
        stored, table, names = self._analysis.stored, run[Shares].donor_shares, pd.RangeIndex(chance.size)
        steps = [
            kind.from_params(stored.params) for kind in STEPS.values() if kind.is_method and kind.writes in run.results
        ]
        donors, found = stored.values("donor")[stored.rows[subset]], []
        for x, y, shows in counts.draws(run, self._analysis.relation.sign, chance, np.ones(chance.size)):
            frozen = Frozen(run, Places.of(x, run.cells.x), Places.of(y, run.y), names, names)
            groups = groups_of(frozen.label(steps, run.cells))
            is_counted = shows | (not stored.params["expressed_only"])
            found.append(count_groups(donors[is_counted], groups[is_counted], table)[predictor])
        return np.mean(found, axis=0)
