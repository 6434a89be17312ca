"""The two models of CMRF, which label cells by their ranks u and v."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Bools, Floats
from ..cut import Cut
from ..ranks.order import stable_order
from ..smooth.spline import Cubics


@dataclass(frozen=True)
class BandModel:
    """A band around the spine, which is wider at the IP."""

    spine: Cubics
    delta_base: float
    ip_u: float
    kappa: float
    bw: float

    def half_width(self, u: Floats) -> Floats:
        """Return how far the band reaches to each side of the spine."""
        return self.delta_base * (1 + self.kappa * np.exp(-((u - self.ip_u) ** 2) / (2 * self.bw**2)))

    def label(self, u: Floats, v: Floats) -> tuple[Floats, Floats, Bools]:
        """Return each cell's spine and half-width, and whether it lies in the band."""
        spine, half_width = self.spine(u)[:, 0], self.half_width(u)
        return spine, half_width, np.abs(v - spine) <= half_width


@dataclass(frozen=True)
class GateModel:
    """The corners of the pool's isotonic fit, and how far from it a candidate is removed."""

    u: Floats
    v: Floats
    cut: Cut

    def label(self, u: Floats, v: Floats) -> tuple[Floats, Bools]:
        """Return each candidate's distance from the fit, and whether it stays."""
        residuals = np.abs(v - self.v[np.maximum(np.searchsorted(self.u, u, side="right") - 1, 0)])
        return residuals, ~self.cut.select(residuals)


def weighted_quantile(values: Floats, weights: Floats, share: float) -> float:
    """Interpolate the values against their cumulative weight. Equal weights give the ordinary quantile."""
    if weights.min() == weights.max():
        return float(np.quantile(values, share))
    order = stable_order(values)
    cumulative = np.cumsum(weights[order])
    return float(np.interp(share, cumulative / cumulative[-1], values[order]))
