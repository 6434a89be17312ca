"""Explanatory power (EP), and the cells that have the most (TREP)."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Bools, Floats
from ..donors import Donors
from ..errors import AnalysisError
from .smoother import Curve, Model, Smoother, null_rss

MIN_DISTINCT_X = 4


@dataclass(frozen=True)
class MainFit:
    """The main model, and how well it explains each cell."""

    curve: Curve
    y: Floats
    """The composite, less the covariates' effects."""
    fitted: Floats
    ep: Floats
    null_rss: float
    de: float
    de_pop: float
    trep: Bools


def fit_main(
    x: Floats, y: Floats, donors: Donors, model: Model, smoother: Smoother, covariates: Floats | None = None
) -> MainFit:
    """Fit the composite on the GOI, and rank the cells by explanatory power."""
    _check_varies(x, y)
    curve = smoother(x, y, donors, model, covariates)
    if covariates is not None:
        y = y - covariates @ curve.covariate_effects
    fitted = curve(x)
    weights = donors.weights
    de_pop = 1 - np.sum(weights * (y - fitted) ** 2) / np.sum(weights * (y - np.average(y, weights=weights)) ** 2)
    null = null_rss(y, donors, model)
    de = 1 - curve.rss / null
    ep = explanatory_power(y, fitted)
    trep = top_cells(ep, de_pop) if de > 0 else np.zeros(x.size, bool)
    return MainFit(curve, y, fitted, ep, null, de, float(de_pop), trep)


def _check_varies(x: Floats, y: Floats) -> None:
    # Most inputs show enough distinct values at once.
    n_distinct = np.unique(x[:64]).size
    if n_distinct < MIN_DISTINCT_X and (n_distinct := np.unique(x).size) < MIN_DISTINCT_X:
        raise AnalysisError(
            f"The GOI has {n_distinct} distinct value(s) in these {x.size} cells, and a curve needs "
            f"{MIN_DISTINCT_X}. Use more cells, or a more widely expressed GOI."
        )
    if y.min() == y.max():
        raise AnalysisError(f"The composite is constant in these {x.size} cells. Choose partners that vary there.")


def explanatory_power(y: Floats, fitted: Floats) -> Floats:
    """Return how much of each cell's distance from the mean composite the curve explains."""
    spread = (y - y.mean()) ** 2
    return 1 - np.divide((y - fitted) ** 2, spread, out=np.ones_like(y), where=spread > 0)


def top_cells(ep: Floats, share: float, at_least: int = 1) -> Bools:
    """Mark the given share of cells with the highest EP. Ties keep cell order."""
    count = max(at_least, round(ep.size * min(max(share, 0.0), 1.0)))
    if count == 0:
        return np.zeros(ep.size, bool)
    threshold = np.partition(ep, ep.size - count)[ep.size - count]
    top = ep > threshold
    top[np.flatnonzero(ep == threshold)[: count - np.count_nonzero(top)]] = True
    return top
