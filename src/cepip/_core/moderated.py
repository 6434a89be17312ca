"""The moderated t-test of paired differences.

Smyth (2004), Linear models and empirical Bayes methods for assessing differential expression in microarray
experiments, Statistical Applications in Genetics and Molecular Biology 3(1), article 3. Here the prior variance follows
a trend in abundance.
"""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial.polynomial import polyvander
from scipy.optimize import brentq
from scipy.special import digamma, polygamma, stdtr

from .arrays import Floats

_GENES_PER_TERM, _MAX_TERMS = 10, 4


@dataclass(frozen=True)
class DonorWeights:
    """The donors' shares of a mean. They add up to 1."""

    shares: Floats

    @classmethod
    def of(cls, depths: Floats) -> "DonorWeights":
        """Weigh donors by their total counts in two groups, given as 2 × donors."""
        noise = (1 / depths).sum(axis=0)
        # Donors differ in their true effects too, so no depth makes one worth more than three typical ones.
        precision = 1 / (noise + np.median(noise) / 2)
        return cls(precision / precision.sum())

    def variance(self, differences: Floats) -> Floats:
        """Return the variance of each row's weighted mean. This sandwich (HC2) holds even if the weights are wrong."""
        residuals = differences - (differences @ self.shares)[:, None]
        return residuals**2 @ (self.shares**2 / (1 - self.shares))

    @property
    def df(self) -> float:
        """Satterthwaite's degrees of freedom of that variance: one less than the donors if they weigh the same."""
        terms = self.shares**2 / (1 - self.shares)
        return float(1 / (np.sum(self.shares**2) + terms.sum() ** 2 - np.sum(terms**2)))


@dataclass(frozen=True)
class Prior:
    """What the other genes say of each gene's variance, and how many degrees of freedom that is worth."""

    variance: Floats
    df: float


def fit_prior(variance: Floats, df: float, abundance: Floats) -> Prior:
    """Match the first two moments of the log variances, around a polynomial in log abundance. All must be above 0."""
    n_terms = min(variance.size // _GENES_PER_TERM, _MAX_TERMS)
    if n_terms < 2:  # too few genes to learn a trend from
        return Prior(variance, 0.0)
    logs = np.log(variance) - _log_bias(df)
    design = polyvander(np.log(abundance) - np.log(abundance).mean(), n_terms - 1)
    trend = design @ np.linalg.lstsq(design, logs)[0]
    excess = np.sum((logs - trend) ** 2) / (logs.size - n_terms) - polygamma(1, df / 2)
    # The prior cannot be worth more than the genes that it was learnt from.
    most = df * (logs.size - n_terms)
    prior_df = most
    if excess > polygamma(1, most / 2):
        prior_df = brentq(lambda guess: polygamma(1, guess / 2) - excess, 1e-6, most)
    return Prior(np.exp(trend + _log_bias(prior_df)), prior_df)


def _log_bias(df: float) -> float:
    """Return the mean log of a χ² over its degrees of freedom."""
    return digamma(df / 2) - np.log(df / 2)


def moderated_t(mean: Floats, variance: Floats, df: float, abundance: Floats) -> tuple[Floats, Floats]:
    """Return each gene's t and its two-sided p, given the variance of its mean."""
    prior = fit_prior(variance, df, abundance)
    t = mean / np.sqrt((df * variance + prior.df * prior.variance) / (df + prior.df))
    return t, 2 * stdtr(df + prior.df, -np.abs(t))
