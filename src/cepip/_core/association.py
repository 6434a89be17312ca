"""The linear model of a donor outcome on a donor share."""

from typing import NamedTuple

import numpy as np

from .._runtime.errors import AnalysisError, arg
from .arrays import Floats
from .covariates import Covariates, Term


class Association(NamedTuple):
    """The share's standardised coefficient, and what it adds to the covariates."""

    beta_std: float = np.nan
    se: float = np.nan
    ci_low: float = np.nan
    ci_high: float = np.nan
    pval: float = np.nan
    r2_full: float = np.nan
    r2_covariates: float = np.nan
    delta_r2: float = np.nan


def regress(outcome: Floats, share: Floats, share_name: str, covariates: Covariates) -> Association:
    """Fit an outcome by least squares, all variables z-scored. No value may be missing."""
    from statsmodels.regression.linear_model import OLS

    n = outcome.size
    for label, values in (("the outcome", outcome), (share_name, share)):
        if np.ptp(values) == 0:
            raise AnalysisError(f"{label} is the same in all {n} donors.")
    if (n_terms := 1 + np.count_nonzero(covariates.values.any(axis=0))) > n:
        raise AnalysisError(f"{n} donors are too few for {n_terms} terms. Is a covariate a date, or an id?")
    design = Covariates(share[:, None], [Term(share_name)]).joined(covariates).standardised().columns
    if n < design.shape[1] + 2:
        raise AnalysisError(f"{n} donors are too few for {design.shape[1]} terms. Use fewer {arg('covariates')}.")
    response = (outcome - outcome.mean()) / outcome.std(ddof=1)
    full = OLS(response, np.column_stack([design, np.ones(n)])).fit()
    reduced = OLS(response, np.column_stack([design[:, 1:], np.ones(n)])).fit().rsquared if covariates.terms else 0.0
    if reduced > 1 - 1e-10:
        raise AnalysisError("the covariates determine it exactly. Remove the one that repeats it.")
    low, high = full.conf_int()[0]
    return Association(
        full.params[0], full.bse[0], low, high, full.pvalues[0], full.rsquared, reduced, full.rsquared - reduced
    )
