"""The robust test: how an estimate would vary if each gene were shuffled among similar cells.

The mean, variance and skewness of that distribution follow from each gene's own moments in each stratum of cells,
so nothing is shuffled, and no model of the variance is trusted.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from ..arrays import Floats, Ints
from ..jit import kernel
from .design import Design, column_products, unpack
from .genes import GeneFit
from .grouping import tight_groups
from .pairs import Panel
from .weights import RESIDUAL, Weights

MAX_STRATA = 128
_MAX_DEPTH_STRATA = 32
_CELLS_PER_STRATUM = 40
_DEPTH_SPREAD = 0.7  # against 1 for all covariates together


def stratify(design: Design, fit: GeneFit) -> Ints:
    """Label strata of cells that are alike in depth and in the covariates' main effects on the genes."""
    log_depth = np.log(design.depth)[:, None]
    features = _DEPTH_SPREAD * (log_depth - log_depth.mean()) / max(log_depth.std(), 1e-6)
    slopes = [coefficients[1:] for coefficients in (fit.beta, fit.gamma) if len(coefficients) > 1]
    if slopes:
        # Principal axes of the effects do not depend on the order or the coding of the covariates.
        root = np.linalg.cholesky(design.covariates.T @ design.covariates / len(features))
        effects = root.T @ np.hstack(slopes)
        effects = effects[:, effects.any(axis=0)]
        effects /= np.linalg.norm(effects, axis=0) * np.sqrt(effects.shape[1])
        axes, spreads, _ = np.linalg.svd(effects, full_matrices=False)
        features = np.hstack([features, design.covariates @ np.linalg.solve(root.T, axes * spreads)])
    n_strata = min(len(features) // _CELLS_PER_STRATUM, MAX_STRATA if slopes else _MAX_DEPTH_STRATA)
    return tight_groups(features, max(n_strata, 1))


def stratum_sums(block: csr_array, design: Design, weights: Weights, strata: Ints, n_strata: int) -> list[Floats]:
    """Sum the first three powers of the weighted residuals, the design and its products, in each stratum."""
    powers = np.zeros((3, n_strata, block.shape[1]))
    for cells, _, residuals in weights.tiles(block, design, RESIDUAL):
        _add_powers(residuals, strata[cells], powers[0], powers[1], powers[2])
    members = csr_array((np.ones(len(strata)), (strata, np.arange(len(strata)))), (n_strata, len(strata)))
    matrix = design.pair_matrix()
    return [powers, members @ matrix, members @ column_products(matrix)]


@kernel
def _add_powers(values: Floats, strata: Ints, first: Floats, second: Floats, third: Floats) -> None:
    for i in range(len(values)):
        stratum = strata[i]
        for j in range(values.shape[1]):
            value = values[i, j]
            first[stratum, j] += value
            second[stratum, j] += value * value
            third[stratum, j] += value * value * value


@dataclass(frozen=True)
class ShuffledNull:
    """Strata × genes cumulants of the weighted residuals, and the factors that turn them into those of a pair."""

    cumulants: tuple[Floats, Floats, Floats]
    factors: tuple[Floats, Floats, Floats]

    @classmethod
    def from_sums(cls, powers: Floats, columns: Floats, products: Floats, *, centred: bool) -> "ShuffledNull":
        """Read the totals of `stratum_sums`. If `centred`, what the fitted mean misses in a stratum is removed."""
        n = columns[:, :1]
        first, second, third = powers / n
        mean = first if centred else np.zeros_like(first)
        variance = np.maximum(second - mean**2, 0)
        skew = third - 3 * mean * second + 2 * mean**3
        return cls((mean, variance, skew), (columns, products * n / np.maximum(n - centred, 1), n))

    def statistic(self, panel: Panel, contrast: Floats, right: Floats) -> Floats:
        """Turn the estimates, `contrast · right`, into standard normal deviates."""
        mean, variance, third = map(panel.weighted_outer, self.cumulants, self.factors)
        deviation = np.einsum("a...,a...->...", contrast, right - mean)
        spread = np.einsum("a...,ab...,b...->...", contrast, unpack(variance), contrast)
        with np.errstate(divide="ignore", invalid="ignore"):
            z = deviation / np.sqrt(spread)
            skewness = third[0] / (variance[0] * np.sqrt(variance[0]))
            return np.where(spread > 0, _remove_skew(z, skewness), 0)


def _remove_skew(z: Floats, skewness: Floats) -> Floats:
    """Return the signed root deviance of a gamma variable with this skewness."""
    t = np.maximum(z * skewness / 2, -0.5)
    ratio = np.where(np.abs(t) < 1e-4, 1 - t * (2 / 3 - t / 2), 2 * (t - np.log1p(t)) / (t * t))
    return z * np.sqrt(ratio)
