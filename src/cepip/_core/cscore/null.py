"""The robust test: how an estimate would vary if each gene were shuffled among similar cells.

The mean, variance and skewness of that distribution follow from each gene's own moments in each stratum of cells,
so nothing is shuffled, and no model of the variance is trusted.
"""

from dataclasses import dataclass

import numpy as np

from ..._runtime.jit import kernel
from ..arrays import Floats, Ints
from .blocks import membership, spans
from .design import Regressors, column_products, unpack
from .genes import GeneFit
from .grouping import tight_groups
from .products import Dense, GenePanel, Single

MAX_STRATA = 192
MAX_DEPTH_STRATA = 32
_CELLS_PER_STRATUM = 20
_STRATA_PER_CLASS = 2
_MIN_VARIANCE_SHARE = 0.5
_ROUNDING = 1e-12  # a smaller share of the nominal variance is 0, and has no skewness
_TILE_ENTRIES = 2**13


@dataclass(frozen=True)
class Strata:
    """Classes of cells with similar covariates, divided into strata of similar depth.

    Attributes
    ----------
    labels
        The stratum of each cell.
    classes
        The class of each stratum.
    """

    labels: Ints
    classes: Ints


def stratify(design: Regressors, fit: GeneFit) -> Strata:
    """Group the cells by their levels, by the covariates' effects on the genes, and then by depth."""
    n_cells = len(design.depth)
    slopes = [coefficients[1:] for coefficients in (fit.beta, fit.gamma) if len(coefficients) > 1]
    n_strata = min(1 + n_cells // _CELLS_PER_STRATUM, MAX_STRATA if slopes else MAX_DEPTH_STRATA)
    cell_classes: Ints = np.zeros(n_cells, np.intp) if design.levels is None else design.levels.codes
    # With covariates each level gets room for two classes, since their effects may differ between levels.
    n_more = int(cell_classes.max()) * (2 if slopes else 1)
    if slopes:
        axes = _principal_effects(design.covariates, np.hstack(slopes))
        cell_classes = tight_groups(axes, cell_classes, n_more + 1 + n_strata // _STRATA_PER_CLASS)
    labels = tight_groups(np.log(design.depth)[:, None], cell_classes, n_more + n_strata)
    return Strata(labels, cell_classes[np.unique(labels, return_index=True)[1]])


def _principal_effects(covariates: Floats, slopes: Floats) -> Floats:
    """Place the cells on axes that do not depend on the order or the coding of the covariates."""
    root = np.linalg.cholesky(covariates.T @ covariates / len(covariates))
    effects = root.T @ slopes[:, slopes.any(axis=0)]
    axes, spreads, _ = np.linalg.svd(effects / np.linalg.norm(effects, axis=0), full_matrices=False)
    return covariates @ np.linalg.solve(root.T, axes * spreads / spreads[0])


class StratumSums:
    """In each stratum, the sums of the powers of the weighted depths and residuals, of the design, and its products."""

    def __init__(self, design: Regressors, labels: Ints, n_strata: int, n_genes: int) -> None:
        self._depth, self._labels = np.array(design.depth), np.array(labels)
        members, matrix = membership(labels, n_strata), design.pair_matrix()
        self.sums = [np.zeros((5, n_strata, n_genes)), members @ matrix, members @ column_products(matrix)]

    def add(self, rows: slice, u: Floats, e: Floats) -> None:
        """Add one of `CellWeights.tiles`."""
        _add_powers(u, e, self._depth[rows], self._labels[rows], self.sums[0])


@kernel
def _add_powers(u: Floats, e: Floats, depth: Floats, labels: Ints, powers: Floats) -> None:
    for i in range(len(e)):
        at, cell_depth = labels[i], depth[i]
        for j in range(e.shape[1]):
            exposure = u[i, j] * cell_depth
            powers[0, at, j] += exposure
            powers[1, at, j] += exposure * exposure
        for j in range(e.shape[1]):
            value = e[i, j]
            powers[2, at, j] += value
            powers[3, at, j] += value * value
            powers[4, at, j] += value * value * value


class ShuffledNull:
    """The distribution of the estimates under shuffling, from the totals of `StratumSums`, which it overwrites.

    If `centred`, each gene has its own level in each class, so that a curved effect of a covariate, which the fitted
    mean misses, does not pass for co-expression. With `levels`, the residuals are about a mean of each level already.
    With `single`, the variances and third moments are multiplied in single precision.
    """

    def __init__(
        self,
        powers: Floats,
        columns: Floats,
        products: Floats,
        classes: Ints,
        *,
        centred: bool,
        levels: bool,
        single: bool,
    ) -> None:
        n, n_genes = columns[:, :1], powers.shape[2]
        members = membership(classes, classes.max() + 1)
        class_size = (members @ n)[classes]
        rates = (members @ powers[2]) / (members @ powers[0]) if centred else None
        expected = powers[0].sum(axis=0)
        for part in spans(len(n), max(_TILE_ENTRIES // n_genes, 1)):  # a stratum for each donor outgrows the cache
            _to_moments(powers[:, part], n[part], 0.0 if rates is None else rates[classes[part]])
        if centred or levels:
            products = products * class_size / np.maximum(class_size - 1, 1)
        # Centring shrinks third moments too, which matters in classes as small as a donor can be.
        cubes = n * class_size**2 / np.maximum((class_size - 1) * (class_size - 2), 1) if levels else n
        means, variances = powers[:4].reshape(2, -1, n_genes)
        # The weights expect a variance equal to the exposure; this is how much of it each gene shows.
        self._dispersion = np.minimum(n[:, 0] @ powers[2] / expected, 1)
        self._mean = Dense(means, np.vstack([columns, columns])) if centred else None
        kind = Single if single else Dense
        self._terms = kind(variances, np.vstack([products, products])), kind(powers[4], cubes)

    def statistic(self, panel: GenePanel, contrast: Floats, right: Floats) -> Floats:
        """Turn the estimates, `contrast · right`, into standard normal deviates."""
        mean = 0 if self._mean is None else self._mean.product(panel)
        variance, third = (term.product(panel) for term in self._terms)
        deviation = np.einsum("a...,a...->...", contrast, right - mean)
        spread = np.einsum("a...,ab...,b...->...", contrast, unpack(variance), contrast)
        dispersions = self._dispersion[panel.first :], self._dispersion[panel.genes]
        arrays = deviation, spread, contrast[0], variance[0], third[0], *dispersions
        z, skewness, share = _standardise(*map(np.ascontiguousarray, arrays))
        # NumPy's logarithm is vectorised, and numba's is not.
        return _remove_skew(z, skewness, share, np.log1p(share))


def _to_moments(powers: Floats, n: Floats, rate: Floats | float) -> None:
    """Overwrite strata's sums with the mean and its slope, the variance and its slope, and the third moment."""
    exposure, exposure_squared, first, second, third = powers / n
    mean = exposure * rate
    variance = np.maximum(second - mean * (2 * first - mean), 0)
    # Within a stratum two genes' moments still rise together with depth, each as its weighted depth does.
    slope = np.sqrt(np.maximum(exposure_squared / exposure**2 - 1, 0))
    powers[0], powers[1], powers[2], powers[3] = mean, mean * slope, variance, variance * slope
    powers[4] = third - mean * (3 * second - mean * (3 * first - mean))


@kernel
def _standardise(
    deviation: Floats, spread: Floats, nominal: Floats, variance: Floats, third: Floats, rows: Floats, columns: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return each pair's z-score, its skewness, and the `share` of `_remove_skew`. All are 0 without a variance."""
    z, skewness, share = np.empty(spread.shape), np.empty(spread.shape), np.empty(spread.shape)
    for j in range(len(rows)):
        for k in range(len(columns)):
            # Genes with a handful of counts may share no stratum, which would leave next to no variance.
            floored = np.maximum(spread[j, k], _MIN_VARIANCE_SHARE * nominal[j, k] * (rows[j] * columns[k]))
            varies = (floored > 0) & (variance[j, k] * nominal[j, k] > _ROUNDING)
            score, skew = deviation[j, k] / np.sqrt(floored), third[j, k] / (variance[j, k] * np.sqrt(variance[j, k]))
            z[j, k], skewness[j, k] = score if varies else 0.0, skew if varies else 0.0
            excess = z[j, k] * skewness[j, k]
            share[j, k] = -1 - excess if excess <= -1 else excess
    return z, skewness, share


@kernel
def _remove_skew(z: Floats, skewness: Floats, share: Floats, log1p_share: Floats) -> Floats:
    """Overwrite z with the signed root deviance of a Poisson count of this z-score and skewness, less its bias.

    For rare genes an estimate is much like a count of the cells that have both. z times the skewness is its excess
    over the expected count, as a `share` of that. No count is below 0: what lies beyond comes from a cell of negative
    leverage, and has a long tail of its own, whose share is measured from there.
    """
    for j in range(len(z)):
        for k in range(z.shape[1]):
            excess = z[j, k] * skewness[j, k]
            deviance = 2 * ((1 + share[j, k]) * log1p_share[j, k] - share[j, k] + (excess <= -1))
            ratio = 1 - excess / 3 if abs(excess) < 1e-4 else deviance / (excess * excess)
            z[j, k] = z[j, k] * np.sqrt(ratio) + min(max(skewness[j, k], -1.0), 1.0) / 6
    return z
