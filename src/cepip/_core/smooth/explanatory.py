"""Explanatory power (EP), and the cells that have the most (TREP)."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ..._runtime.errors import AnalysisError, arg
from ..arrays import Bools, Floats
from ..cut import Cut
from ..donors import Donors
from .smoother import Curve, Model, Smoother, null_rss
from .spline import Cubics

MIN_DISTINCT_X = 4


@dataclass(frozen=True)
class CurveModel:
    """What a fit has learned, and all that is needed to label cells by it."""

    cubics: Cubics
    y_mean: float
    cut: Cut
    """The EP of the TREP cells."""

    def label(self, x: Floats, y: Floats) -> tuple[Floats, Floats, Bools]:
        """Return each cell's fitted value and EP, and whether it is TREP."""
        fitted = self.cubics(x)[:, 0]
        ep = explanatory_power(y, fitted, self.y_mean)
        return fitted, ep, self.cut.select(ep)


@dataclass(frozen=True)
class MainFit:
    """The main model, and how much it explains."""

    curve: Curve
    model: CurveModel
    y: Floats
    """The composite, less the covariates' effects."""
    null_rss: float
    de: float
    de_pop: float
    labels: tuple[Floats, Floats, Bools]
    """What the model gives its own cells."""


def fit_main(
    x: Floats, y: Floats, donors: Donors, model: Model, smoother: Smoother, covariates: sparse.csr_array | None = None
) -> MainFit:
    """Fit the composite on the GOI, and learn which explanatory power counts as top-ranked."""
    _check_varies(x, y)
    if model.donor_terms(donors) and np.allclose(
        y, np.bincount(donors.codes, y * donors.weights)[donors.codes], 1e-12, 0
    ):
        raise AnalysisError(
            f"The composite does not vary within donors. Choose other partners, or check that {arg('donor_key')} "
            "does not name single cells."
        )
    curve = smoother(x, y, donors, model, covariates)
    if covariates is not None:
        effects = covariates @ curve.covariate_effects
        y = y - (effects - effects.mean())
    fitted, mean = curve(x), float(y.mean())
    de_pop, null = share_explained(y, fitted, donors.weights), null_rss(y, donors, model)
    de = 1 - curve.rss / null
    ep = explanatory_power(y, fitted, mean)
    cut = top_share(ep, de_pop) if de > 0 else Cut.keeping(0, y)
    return MainFit(curve, CurveModel(curve.cubics, mean, cut), y, null, de, de_pop, (fitted, ep, cut.select(ep)))


def share_explained(y: Floats, fitted: Floats, weights: Floats) -> float:
    """Return the share of the composite's variation that a curve explains. It is 0 if there is none."""
    total = np.sum(weights * (y - np.average(y, weights=weights)) ** 2) if y.size and np.ptp(y) else 0
    return float(1 - np.sum(weights * (y - fitted) ** 2) / total) if total else 0.0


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


def explanatory_power(y: Floats, fitted: Floats, mean: float) -> Floats:
    """Return how much of each cell's distance from the mean composite the curve explains."""
    spread = (y - mean) ** 2
    return 1 - np.divide((y - fitted) ** 2, spread, out=np.ones_like(y), where=spread > 0)


def top_share(ep: Floats, share: float, at_least: int = 1) -> Cut:
    """Learn the cut that selects the given share of cells with the highest EP."""
    return Cut.keeping(max(at_least, round(ep.size * min(max(share, 0.0), 1.0))), ep)
