"""A trait's value in each sample: a donor's cells in one condition. Samples are numbered from 0, without gaps."""

from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Ints
from ..cscore.jackknife import Sums


class Measured(NamedTuple):
    """By sample. The value is NaN where it cannot be had."""

    value: Floats
    noise: Floats
    """About the variance that sampling the cells gives it. It only sets weights."""


def sample_means(values: Floats, sample: Ints, weights: Floats | None = None) -> Measured:
    """Average the cells' values. The samples share one variance, since a small one cannot show its own."""
    weights = np.ones(values.size) if weights is None else weights / np.max(weights, initial=1e-9)
    sizes = np.where((sums := np.bincount(sample, weights)) > 0, sums, np.nan)
    means = np.bincount(sample, weights * values) / sizes
    within = np.nansum(weights * (values - means[sample]) ** 2) / max(float(weights.sum()) - sizes.size, 1)
    return Measured(means, within / sizes)


def cell_variance(counts: Floats, depth: Floats, sample: Ints) -> Floats:
    """Return the relative variance that drawing its cells gives a sample's share of counts, beyond counting noise."""
    depths = np.bincount(sample, depth)
    expected = (np.bincount(sample, counts) / depths)[sample] * depth
    excess = max(float(np.sum((counts - expected) ** 2 - counts)), 0) / max(float(expected @ expected), 1e-9)
    return excess * np.bincount(sample, depth**2) / depths**2


def sample_couplings(sums: Sums, condition: Ints) -> Measured:
    """Return the correlation of two columns of counts, free of counting noise. Both arguments are by sample.

    A sample's own variances are often not positive. So the correlation is expanded to first order about the moments
    of its condition, which makes each value linear in the sample's sums, and unbiased however small it is.
    """
    value, noise = np.full((2, condition.size), np.nan)
    overall = sums.total()
    for level in np.unique(condition):
        own = np.flatnonzero(condition == level)
        pooled = _steadied(sums[own].total(), overall)
        if np.isnan(r := pooled.correlation()[0, 1]):
            continue
        variances = np.diagonal(pooled.products / pooled.weights)
        products, weights = sums.products[own], sums.weights[own]
        relative = products / np.where(weights > 0, weights, np.nan) / np.sqrt(np.outer(variances, variances))
        # A single count shows a covariance but no variance, which is then taken to be the condition's.
        spreads = np.nan_to_num(np.diagonal(relative, axis1=1, axis2=2), nan=1)
        value[own] = relative[:, 0, 1] + r * (1 - spreads.mean(axis=1))
        noise[own] = 1 / (np.where(weights[:, 0, 1] > 0, weights[:, 0, 1], np.nan) * variances.prod())
    return Measured(value, noise)


def _steadied(own: Sums, overall: Sums) -> Sums:
    """Shrink a condition's moments towards those of all, as far as counting noise leaves its own uncertain."""
    if np.isnan(overall.correlation()[0, 1]):
        return own
    moments, weights = overall.products / overall.weights, own.weights.diagonal()
    # Conditions may differ by the larger variance: before a gene is induced, its own is many times that of all.
    sizes = np.fmax(moments.diagonal(), own.products.diagonal() / np.where(weights > 0, weights, np.nan))
    # A covariance has the sampling variance 1/M, and a variance twice that.
    prior = (1 + np.eye(2)) / np.outer(sizes, sizes)
    return Sums(own.products + prior * moments, own.weights + prior)
