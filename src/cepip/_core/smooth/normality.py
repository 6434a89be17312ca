"""The Shapiro-Wilk and Welch tests.

SciPy has both, but importing `scipy.stats` takes longer than the whole method on most inputs.
"""

import numpy as np
from numpy.polynomial.polynomial import polyval
from scipy.special import ndtr, ndtri, stdtr

from ..arrays import Floats

# Royston's (1992) corrections to the largest two weights, as polynomials in 1/√n.
_LAST = (0, 0.221157, -0.147981, -2.071190, 4.434685, -2.706056)
_SECOND_LAST = (0, 0.042981, -0.293762, -1.752461, 5.682633, -3.582633)


def shapiro_p(values: Floats) -> float:
    """Return the Shapiro-Wilk p of 3 to 5,000 values that are not all equal, by Royston's approximation."""
    n = values.size
    misfit = max(1 - (_weights(n) @ np.sort(values - values.mean())) ** 2 / (n * values.var()), 1e-300)
    if n == 3:
        return float(max(0.0, 1 - 6 / np.pi * np.arcsin(np.sqrt(misfit))))
    if n > 11:
        score = np.log(misfit)
        mean = polyval(np.log(n), (-1.5861, -0.31082, -0.083751, 0.0038915))
        log_sd = polyval(np.log(n), (-0.4803, -0.082676, 0.0030302))
    else:
        score = -np.log(max(0.459 * n - 2.273 - np.log(misfit), 1e-300))
        mean = polyval(n, (0.5440, -0.39978, 0.025054, -0.0006714))
        log_sd = polyval(n, (1.3822, -0.77857, 0.062767, -0.0020322))
    return float(ndtr((mean - score) / np.exp(log_sd)))


def _weights(n: int) -> Floats:
    weights = ndtri((np.arange(1, n + 1) - 0.375) / (n + 0.25))
    weights /= np.linalg.norm(weights)
    if n > 3:
        corrections = [polyval(n**-0.5, terms) for terms in ((_SECOND_LAST, _LAST) if n > 5 else (_LAST,))]
        count = len(corrections)
        ends = weights[-count:] + corrections
        weights *= np.sqrt((1 - 2 * ends @ ends) / np.sum(weights[count:-count] ** 2))
        weights[:count], weights[-count:] = -ends[::-1], ends
    return weights


def welch_greater(first: Floats, second: Floats) -> float:
    """Return the one-sided p of Welch's test that `first` has the greater mean."""
    a, b = (values.var(ddof=1) / values.size for values in (first, second))
    df = (a + b) ** 2 / (a**2 / (first.size - 1) + b**2 / (second.size - 1))
    return float(stdtr(df, (second.mean() - first.mean()) / np.sqrt(a + b)))
