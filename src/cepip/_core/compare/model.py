"""The linear model of samples' values, with donors as the replicates.

Generalised least squares gives a donor an intercept, and a small sample less weight. That working covariance only
buys power: the errors are cluster-robust by donor, with the bias reduction and the degrees of freedom of Bell and
McCaffrey (2002), so they hold where it is wrong, and with few donors.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from ..arrays import Floats, Ints
from ..errors import AnalysisError, arg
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
    """Return the effect of each `tested` column, beside an intercept and the `others`. All are by sample."""
    from statsmodels.regression.linear_model import OLS

    if np.ptp(measured.value) == 0:
        raise AnalysisError("it is the same in every sample.")
    donors = np.unique(donors, return_inverse=True)[1]
    columns, n_samples = np.column_stack([tested, others]), donors.size
    if n_samples < columns.shape[1] + 3:
        raise AnalysisError(
            f"{n_samples} samples are too few for {columns.shape[1]} terms. Use fewer {arg('covariates')}."
        )
    scales = columns.std(axis=0)
    design = np.column_stack([(columns - columns.mean(axis=0)) / scales, np.ones(n_samples)])
    between, within = variance_components(measured, design, donors)
    whitened = _whiten(np.column_stack([measured.value, design]), within + measured.noise, between, donors)
    fit = OLS(whitened[:, 0], whitened[:, 1:]).fit()
    if fit.ssr <= _TINY**2 * fit.uncentered_tss:
        raise AnalysisError("it does not vary between donors beyond the model's terms, so its error is unknown.")
    wanted = slice(tested.shape[1])
    errors, df = robust_errors(whitened[:, 1:], fit.resid, donors, wanted)
    estimates, errors = fit.params[wanted] / scales[wanted], errors / scales[wanted]
    reach, p = stdtrit(df, 0.975) * errors, 2 * stdtr(df, -np.abs(estimates / errors))
    return [*map(Effect, estimates, errors, estimates - reach, estimates + reach, p, df)]


def variance_components(measured: Measured, design: Floats, donors: Ints) -> tuple[float, float]:
    """Return the variance of donors, and of one donor's samples beyond their noise."""
    total = _excess_variance(measured, design, np.zeros_like(donors))
    assert total is not None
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
    """Return some coefficients' CR2 errors and Satterthwaite degrees of freedom, which statsmodels lacks."""
    basis, triangle = np.linalg.qr(design)
    influence = basis @ np.linalg.inv(triangle)[wanted].T
    order, sizes = np.argsort(donors, kind="stable"), np.bincount(donors)
    for size in np.unique(sizes):  # donors with as many samples are decomposed together
        rows = order[sizes[donors[order]] == size].reshape(-1, size)
        left, axes = np.linalg.eigh(np.eye(size) - basis[rows] @ basis[rows].mT)
        stretch = (left > _TINY) / np.sqrt(np.maximum(left, _TINY))
        influence[rows] = (axes * stretch[:, None]) @ axes.mT @ influence[rows]
    df = []
    for own in influence.T:
        # The donors' terms have the covariance diag(squares) − fitted·fittedᵀ, which need not be formed.
        squares, fitted = np.bincount(donors, own**2), _sums(basis * own[:, None], donors)
        lost = np.sum(fitted**2, axis=1)
        df.append((squares - lost).sum() ** 2 / (squares @ (squares - 2 * lost) + np.sum((fitted.T @ fitted) ** 2)))
    return np.linalg.norm(_sums(influence * residuals[:, None], donors), axis=0), np.array(df)


def _sums(columns: Floats, groups: Ints) -> Floats:
    sums = np.zeros((groups.max() + 1, columns.shape[1]))
    np.add.at(sums, groups, columns)
    return sums
