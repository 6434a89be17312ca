"""Linear models of donor outcomes on a donor share."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ..arrays import Floats
from ..design import INDICATOR, centred_design
from ..errors import AnalysisError, CepipWarning, check_number, listing
from ..ranks.order import adjust_fdr
from .run import OK, Output, Run, stack

_STATISTICS = ("beta_std", "se", "ci_low", "ci_high", "pval", "r2_full", "r2_covariates", "delta_r2")


@dataclass(frozen=True)
class DonorVariables:
    """Values by donor code, NaN where missing."""

    outcomes: Mapping[str, Floats]
    codings: Mapping[str, str]
    covariates: Floats
    terms: list[str]


@dataclass(frozen=True)
class AssociateStep:
    """`tl.associate`."""

    name: ClassVar[str] = "associate"

    variables: DonorVariables
    predictor: str = "pct_PostIP"
    min_donors: int = 20

    def __post_init__(self) -> None:
        check_number("min_donors", self.min_donors, 3, whole=True)

    def __call__(self, run: Run, n_threads: int) -> Output:
        # A subset without shares still gets its rows, with the reason.
        shares = run.tables.get("donor_shares", {})
        donors, share = (shares.get(name, np.empty(0, int)) for name in ("donor", self.predictor))
        outcomes = self.variables.outcomes
        table = stack(self._row(name, donors, share.astype(np.float64)) for name in outcomes)
        if run.status["donor_shares"] != OK:
            table["status"] = np.full(len(outcomes), run.status["donor_shares"])
        table["pval_adj"] = adjust_fdr(table["pval"])
        values = stack({"outcome": name, "donor": donors, "value": outcomes[name][donors]} for name in outcomes)
        warnings: tuple[Warning, ...] = ()
        if (skipped := table["status"] != OK).any() and run.status["donor_shares"] == OK:
            message = f"{listing(table['outcome'][skipped])} not tested: {table['status'][skipped][0]}"
            warnings = (CepipWarning(message),)
        return Output(tables={"associate": table, "outcomes": values}, warnings=warnings)

    def _row(self, name: str, donors: np.ndarray, share: Floats) -> dict[str, Any]:
        sources = [term.partition(INDICATOR)[0] for term in self.variables.terms]
        used = [position for position, source in enumerate(sources) if source != name]
        outcome, covariates = self.variables.outcomes[name][donors], self.variables.covariates[donors][:, used]
        complete = np.isfinite(outcome) & np.isfinite(covariates).all(axis=1)
        try:
            terms = [self.variables.terms[position] for position in used]
            statistics, status = self._regress(outcome[complete], share[complete], covariates[complete], terms), OK
        except AnalysisError as error:
            statistics, status = (np.nan,) * len(_STATISTICS), str(error)
        return {
            "outcome": name,
            "n": int(complete.sum()),
            **dict(zip(_STATISTICS, statistics, strict=True)),
            "predictor": self.predictor,
            "covariates": " + ".join(dict.fromkeys(sources[position] for position in used)),
            "coding": self.variables.codings[name],
            "status": status,
        }

    def _regress(self, outcome: Floats, share: Floats, covariates: Floats, terms: list[str]) -> tuple[float, ...]:
        from statsmodels.regression.linear_model import OLS

        n = outcome.size
        if n < self.min_donors:
            raise AnalysisError(f"{n} donors have complete data, and `min_donors` is {self.min_donors}.")
        for label, values in (("the outcome", outcome), (self.predictor, share)):
            if np.ptp(values) == 0:
                raise AnalysisError(f"{label} is the same in all {n} donors.")
        if (n_terms := 1 + np.count_nonzero(covariates.any(axis=0))) > n:
            raise AnalysisError(f"{n} donors are too few for {n_terms} terms. Is a covariate a date, or an id?")
        design = centred_design(np.column_stack([share, covariates]), [self.predictor, *terms]).columns
        if n < design.shape[1] + 2:
            raise AnalysisError(f"{n} donors are too few for {design.shape[1]} terms. Use fewer `covariates`.")
        response = (outcome - outcome.mean()) / outcome.std(ddof=1)
        full = OLS(response, np.column_stack([design, np.ones(n)])).fit()
        reduced = OLS(response, np.column_stack([design[:, 1:], np.ones(n)])).fit().rsquared if terms else 0.0
        if reduced > 1 - 1e-10:
            raise AnalysisError("the covariates determine it exactly. Remove the one that repeats it.")
        low, high = full.conf_int()[0]
        return full.params[0], full.bse[0], low, high, full.pvalues[0], full.rsquared, reduced, full.rsquared - reduced
