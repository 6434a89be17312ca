"""The inflection point (IP): where the top-EP cells' residuals turn from negative to positive."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Floats, Ints
from .smoother import Curve

GRID_POINTS = 2000


@dataclass(frozen=True)
class ResidualCurve:
    """R(x) and its standard error on an even grid."""

    curve: Curve
    x: Floats
    value: Floats
    se: Floats

    @classmethod
    def over(cls, curve: Curve, x: Floats) -> "ResidualCurve":
        """Evaluate a curve across the range of x."""
        grid = np.linspace(x.min(), x.max(), GRID_POINTS)
        return cls(curve, grid, curve(grid), curve.standard_error(grid))


@dataclass(frozen=True)
class Crossings:
    """The places where R rises through zero."""

    x: Floats
    support: Floats
    """The smaller of the peaks of |R/se| just before and just after."""

    def first_supported(self, z: float) -> int:
        """Return the first crossing with support above z, or else the best supported."""
        supported = self.support > z
        return int(np.argmax(supported if supported.any() else self.support))


def find_crossings(residual: ResidualCurve) -> Crossings:
    """Locate every upward crossing and measure its support."""
    sign = np.sign(residual.value)
    stretches = np.append(0, np.flatnonzero(sign[1:] != sign[:-1]) + 1)
    peaks = np.maximum.reduceat(np.abs(residual.value) / np.maximum(residual.se, 1e-300), stretches)
    rising = np.flatnonzero((sign[stretches[:-1]] < 0) & (sign[stretches[1:]] > 0))
    x = _interpolate_roots(residual.x, residual.value, stretches[rising + 1] - 1)
    return Crossings(x, np.minimum(peaks[rising], peaks[rising + 1]))


def _interpolate_roots(x: Floats, value: Floats, left: Ints) -> Floats:
    return x[left] - value[left] * (x[left + 1] - x[left]) / (value[left + 1] - value[left])


@dataclass(frozen=True)
class Interval:
    """The IP's analytic interval. A missing end is NaN."""

    low: float
    high: float
    methods: tuple[str, str]


def find_interval(residual: ResidualCurve, ip_x: float, z: float) -> Interval:
    """Find where the edges of R's confidence band reach zero."""
    (low, low_method), (high, high_method) = (_band_root(residual, ip_x, z * side) for side in (1, -1))
    if low > high:
        low, high = high, low
    return Interval(low, high, (low_method, high_method))


def _band_root(residual: ResidualCurve, ip_x: float, shift: float) -> tuple[float, str]:
    band = residual.value + shift * residual.se
    changes = np.flatnonzero(np.sign(band[1:]) != np.sign(band[:-1]))
    if changes.size:
        left = changes[np.argmin(np.abs(residual.x[changes] - ip_x))]
        # A second grid inside that step finds the root as closely as Brent's method, in one vectorised call.
        fine = np.linspace(residual.x[left], residual.x[left + 1], 257)
        band = residual.curve(fine) + shift * residual.curve.standard_error(fine)
        left = np.argmin(np.sign(band[1:]) * np.sign(band[:-1]))
        return float(_interpolate_roots(fine, band, np.array([left]))[0]), "root"
    side = np.flatnonzero(residual.x < ip_x if shift > 0 else residual.x > ip_x)
    if side.size < 3:
        return np.nan, "missing"
    return float(residual.x[side[np.argmin(np.abs(band[side]))]]), "proximity"


def gap_around(x: Floats, ip_x: float) -> tuple[float, float] | None:
    """Return the gap between zero and the GOI's least value, if the IP lies in it."""
    if x.min() != 0:
        return None
    least = float(x.min(initial=np.inf, where=x > 0))
    return (0.0, least) if 0 < ip_x < least else None
