"""Percentile intervals."""

import numpy as np
from scipy.special import ndtr, stdtrit

from ..arrays import Floats


def percentile_interval(estimates: Floats, n_units: int, level: float) -> tuple[float, float]:
    """Return the expanded percentile interval (Hesterberg 2015), ignoring missing estimates.

    Plain percentiles are too narrow for a few dozen donors, as a z interval is where a t interval is due.
    """
    known = estimates[~np.isnan(estimates)]
    if known.size < 2:
        return np.nan, np.nan
    tail = ndtr(np.sqrt(n_units / (n_units - 1)) * stdtrit(n_units - 1, (1 - level) / 2))
    low, high = np.quantile(known, [tail, 1 - tail], method="weibull")
    return float(low), float(high)
