"""Each gene's mean and variance, by iteratively reweighted least squares."""

from dataclasses import dataclass

import numpy as np

from ..._runtime.errors import AnalysisError
from ..arrays import Bools, Floats
from .blocks import CellBlocks
from .design import Regressors
from .regressions import InterpolatedRegressions, StreamedRegressions
from .weights import CellWeights


@dataclass(frozen=True)
class GeneFit:
    """The coefficients × genes of the mean and of the variance. Those of a gene that is not fitted are 0."""

    beta: Floats
    gamma: Floats
    floor: Floats
    total_counts: Floats
    singular: Bools
    """Genes whose weights left a regression without a solution."""
    iterations: int
    converged: bool

    def estimate_weights(self) -> CellWeights:
        """Return the weights of the covariance, in which all genes share the median dispersion."""
        tau = _median_theta(_theta(self.beta, self.gamma))
        return CellWeights(self.beta, self.floor, self.beta[0] ** 2 / tau)

    def published_test_weights(self) -> CellWeights:
        """Return the weights of the published test, in which each gene has its own variance, even if negative."""
        variance = np.where((self.total_counts > 0) & ~self.singular, self.gamma[0], 1)
        return CellWeights(self.beta, self.floor, variance, guarded=False)


def fit_genes(counts: CellBlocks, design: Regressors, n_threads: int) -> GeneFit:
    """Alternate the regressions of the mean and the variance until the dispersions settle."""
    settings = design.settings
    has_covariates = design.adjusts("mean") or design.adjusts("var")
    regressions = (StreamedRegressions if has_covariates else InterpolatedRegressions)(counts, design, n_threads)
    totals = regressions.total_counts
    if settings.method == "robust":
        floor = settings.mean_floor * totals / design.depth.sum()
    else:
        floor = np.full(len(totals), -np.inf)
    conv = settings.conv or ("q95" if design.covariates.shape[1] else "max")

    beta, gamma = regressions.start
    theta = _theta(beta, gamma)
    iterations, converged, singular = 0, False, np.zeros(len(totals), bool)
    while not converged and iterations <= settings.n_iter:
        tau = _median_theta(theta)
        beta = regressions.fit("mean", CellWeights(beta, floor, beta[0] ** 2 / tau))
        gamma = regressions.fit("var", CellWeights(beta, floor, np.zeros(len(floor)), by_mean=1 / tau, squared=True))
        singular |= np.isnan(beta[0]) | np.isnan(gamma[0])
        if singular.any() and singular[totals > 0].all():
            raise AnalysisError(
                "The weights leave the covariates collinear. Use fewer covariates, or `method='robust'`."
            )
        beta[:, singular] = gamma[:, singular] = 0
        previous, theta = theta, _theta(beta, gamma)
        both = (previous > 0) & (theta > 0)
        changes = np.abs(np.log(theta[both] / previous[both]))
        converged = bool(both.any() and np.quantile(changes, 1 if conv == "max" else 0.95) <= settings.eps)
        iterations += 1
    return GeneFit(beta, gamma, floor, totals, singular, iterations, converged)


def _theta(beta: Floats, gamma: Floats) -> Floats:
    """Return the inverse dispersions, 0 where the variance is not positive."""
    return np.divide(beta[0] ** 2, gamma[0], out=np.zeros(beta.shape[1]), where=gamma[0] > 0)


def _median_theta(theta: Floats) -> float:
    if not (theta > 0).any():
        raise AnalysisError(
            "No gene varies more than sampling noise explains, so there is no co-expression to estimate. "
            "Use raw counts, and more cells or more highly expressed genes."
        )
    return float(np.median(theta[theta > 0]))
