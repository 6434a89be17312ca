"""The linear model of samples' values, with donors as the replicates.

Generalised least squares gives a donor an intercept, and a small sample less weight. That working covariance only
buys power: the errors are cluster-robust by donor, with the bias reduction and the degrees of freedom of Bell and
McCaffrey (2002), so they hold where it is wrong, and with few donors.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from ..._runtime.errors import AnalysisError
from ..arrays import Floats, Ints
from .traits import Measured

_TINY = 1e-9


class Effect(NamedTuple):
    """A coefficient, with its 95% interval."""

    estimate: float = np.nan
    se: float = np.nan
    ci_low: float = np.nan
    ci_high: float = np.nan
    pval: float = np.nan
    df: float = np.nan


def effects(measured: Measured, tested: Floats, others: Floats, donors: Ints) -> list[Effect]:
    """Return the effect of each `tested` column, beside an intercept and the `others`. All are by sample.

    Where the donors cannot show its error, an effect has only its estimate.
    """
    if np.ptp(measured.value) == 0:
        raise AnalysisError("it is the same in every sample.")
    donors = np.unique(donors, return_inverse=True)[1]
    columns, wanted = np.column_stack([tested, others]), slice(tested.shape[1])
    scales = columns.std(axis=0)
    design = np.column_stack([(columns - columns.mean(axis=0)) / scales, np.ones(donors.size)])
    between, within = variance_components(measured, design, donors)
    whitened = _whiten(np.column_stack([measured.value, design]), within + measured.noise, between, donors)
    response, design = whitened[:, 0], whitened[:, 1:]
    coefficients = np.linalg.lstsq(design, response)[0]
    estimates, residuals = coefficients[wanted] / scales[wanted], response - design @ coefficients
    if donors.size < columns.shape[1] + 3 or residuals @ residuals <= _TINY**2 * (response @ response):
        return [*map(Effect, estimates)]
    errors, df = robust_errors(design, residuals, donors, wanted)
    errors = errors / scales[wanted]
    reach, p = stdtrit(df, 0.975) * errors, 2 * stdtr(df, -np.abs(estimates / errors))
    return [*map(Effect, estimates, errors, estimates - reach, estimates + reach, p, df)]


def variance_components(measured: Measured, design: Floats, donors: Ints) -> tuple[float, float]:
    """Return the variance of donors, and of one donor's samples beyond their noise."""
    total = _excess_variance(measured, design, np.zeros_like(donors)) or 0.0
    within = _excess_variance(measured, design, donors)
    within = total if within is None else within
    # The floor keeps the weights finite where cells do not vary within their samples.
    return max(total - within, 0), max(within, _TINY * float(measured.value.var()))


def _excess_variance(measured: Measured, design: Floats, groups: Ints) -> float | None:
    """Estimate the variance beyond noise within groups by moments, reweighting twice. None if nothing shows it."""
    if groups.max() + 1 == groups.size:
        return None
    columns, weights, excess = np.column_stack([measured.value, design]), np.ones(groups.size), 0.0
    for _ in range(3):
        totals = np.bincount(groups, weights)[groups]
        centred = np.sqrt(weights)[:, None] * (
            columns - _sums(weights[:, None] * columns, groups)[groups] / totals[:, None]
        )
        basis, sizes, _ = np.linalg.svd(centred[:, 1:], full_matrices=False)
        basis = basis[:, sizes > _TINY * np.sqrt(weights.sum())]
        residuals = centred[:, 0] - basis @ (basis.T @ centred[:, 0])
        free = 1 - weights / totals - np.sum(basis**2, axis=1)
        if free.sum() < 0.5:
            return None
        excess = max(float((residuals @ residuals - (weights * free) @ measured.noise) / (weights @ free)), 0)
        weights = 1 / (excess + measured.noise + _TINY * measured.value.var())
    return excess


def _whiten(columns: Floats, own: Floats, shared: float, donors: Ints) -> Floats:
    """Undo a covariance of `own` on the diagonal plus `shared` among a donor's samples."""
    precision = np.bincount(donors, 1 / own)
    means = _sums(columns / own[:, None], donors) / precision[:, None]
    removed = 1 - 1 / np.sqrt(1 + shared * precision)
    return (columns - (removed[:, None] * means)[donors]) / np.sqrt(own)[:, None]


def robust_errors(design: Floats, residuals: Floats, donors: Ints, wanted: slice) -> tuple[Floats, Floats]:
    """Return some coefficients' CR2 errors and Satterthwaite degrees of freedom, which statsmodels lacks.

    They are NaN if the model fits exactly a donor on whom the coefficient rests, since no residual shows its noise.
    """
    basis, triangle = np.linalg.qr(design)
    influence = basis @ np.linalg.inv(triangle)[wanted].T
    unseen, whole = np.zeros(influence.shape[1]), np.sum(influence**2, axis=0)
    order, sizes = np.argsort(donors, kind="stable"), np.bincount(donors)
    for size in np.unique(sizes):  # donors with as many samples are decomposed together
        rows = order[sizes[donors[order]] == size].reshape(-1, size)
        left, axes = np.linalg.eigh(np.eye(size) - basis[rows] @ basis[rows].mT)
        unseen += np.sum((left <= _TINY)[..., None] * (axes.mT @ influence[rows]) ** 2, axis=(0, 1))
        stretch = (left > _TINY) / np.sqrt(np.maximum(left, _TINY))
        influence[rows] = (axes * stretch[:, None]) @ axes.mT @ influence[rows]
    df = []
    for own in influence.T:
        # The donors' terms have the covariance diag(squares) − fitted·fittedᵀ, which need not be formed.
        squares, fitted = np.bincount(donors, own**2), _sums(basis * own[:, None], donors)
        lost = np.sum(fitted**2, axis=1)
        spread = squares @ (squares - 2 * lost) + np.sum((fitted.T @ fitted) ** 2)
        df.append((squares - lost).sum() ** 2 / spread if spread > 0 else np.nan)
    errors, is_seen = np.linalg.norm(_sums(influence * residuals[:, None], donors), axis=0), unseen < 0.01 * whole
    return np.where(is_seen, errors, np.nan), np.where(is_seen, df, np.nan)


def _sums(columns: Floats, groups: Ints) -> Floats:
    sums = np.zeros((groups.max() + 1, columns.shape[1]))
    np.add.at(sums, groups, columns)
    return sums
