"""The inflection point's reliability score (IPRS)."""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from ..arrays import Floats
from .inflection import Interval, ResidualCurve

TIERS = {"Very Strong": 0.8, "Strong": 0.6, "Moderate": 0.4, "Weak": 0.2, "Failed": -np.inf}
ON_OFF = "On/off"
"""The tier of an IP that lies between the cells without the GOI and those with it."""


@dataclass(frozen=True)
class Reliability:
    """The five scores, and what they were made from."""

    scores: tuple[float, ...]
    test: str
    p: float
    amplitude: float
    total_variation: float

    @property
    def iprs(self) -> float:
        """The mean of the scores."""
        return float(np.mean(self.scores))

    @property
    def tier(self) -> str:
        """The score in words."""
        return next(name for name, least in TIERS.items() if self.iprs >= least)

    @property
    def needs_review(self) -> bool:
        """Whether the residual plot should be looked at."""
        return min(self.scores) == 0 or self.tier in {"Moderate", "Weak"}


def score_reliability(
    residual: ResidualCurve, ip_x: float, interval: Interval, *, before: Floats, after: Floats, z: float
) -> Reliability:
    """Score an IP, given the top-EP cells' residuals on each side of it."""
    length = residual.x[-1] - residual.x[0]
    amplitude = float(np.ptp(residual.value))
    variation = float(np.abs(np.diff(residual.value)).sum())
    test, p = _test_shift(before, after)

    ends = [end for end in (interval.low, interval.high) if not np.isnan(end)]
    if len(ends) == 2:
        precision = max(0.0, 1 - (interval.high - interval.low) / length)
    else:
        precision = sum(0.5 * max(0.0, 1 - abs(end - ip_x) / length) for end in ends)
    separation = 0.0 if np.isnan(p) else np.tanh(np.arctanh(0.5) * np.log10(max(p, 1e-300)) / np.log10(0.05))
    slope = np.gradient(residual.value, length / (residual.x.size - 1))[np.argmin(np.abs(residual.x - ip_x))]
    clarity = np.exp(-np.mean(2 * z * residual.se) / (amplitude + 1e-6))
    consistency = 0.0
    if amplitude >= 1e-6 and after.size:
        consistency = np.exp(-max(0.0, variation / (amplitude + 1e-6) - 1)) * np.mean(after >= 0) ** 2
    scores = precision, separation, np.tanh(abs(slope)), clarity, consistency
    return Reliability(tuple(map(float, scores)), test, p, amplitude, variation)


def _test_shift(before: Floats, after: Floats) -> tuple[str, float]:
    if after.size < 5 or before.size < 3:
        return "", np.nan
    if max(before.size, after.size) <= 5000 and _looks_normal(before) and _looks_normal(after):
        return "Welch t", float(stats.ttest_ind(after, before, equal_var=False, alternative="greater").pvalue)
    return "Mann-Whitney U", float(stats.mannwhitneyu(after, before, alternative="greater", method="asymptotic").pvalue)


def _looks_normal(values: Floats) -> bool:
    return bool(np.ptp(values) > 1e-12 and stats.shapiro(values).pvalue > 0.05)
