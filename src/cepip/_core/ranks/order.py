"""Ranks with ties, and the parts of rank tests that run on thousands of genes or gate steps at once.

SciPy's tests rank their input anew in every call, which would be most of the time there.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr
from scipy.stats import false_discovery_control

from ..arrays import Array, Floats, Ints


@dataclass(frozen=True)
class Ranks:
    """The order of a vector. Equal values share a level."""

    order: Ints
    """Positions by rising value; arbitrary within a level."""
    level: Ints
    """Each entry's level, from 0."""
    sizes: Ints
    """Entries in each level."""

    @cached_property
    def average(self) -> Floats:
        """Average ranks, from 1."""
        return (np.cumsum(self.sizes) - (self.sizes - 1) / 2)[self.level]

    @property
    def tie_term(self) -> float:
        """Σ(t³ − t) over the levels."""
        sizes = self.sizes.astype(np.float64)
        return float(np.sum(sizes**3 - sizes))


def rank(values: Array) -> Ranks:
    """Rank a vector."""
    order = np.argsort(values)
    ordered = values[order]
    rises = np.zeros(values.size, np.int64)
    np.not_equal(ordered[1:], ordered[:-1], out=rises[1:], casting="unsafe")
    ordered_level = np.cumsum(rises)
    level = np.empty_like(ordered_level)
    level[order] = ordered_level
    return Ranks(order, level, np.bincount(ordered_level))


def stable_order(values: Array) -> Ints:
    """Return a stable argsort. Two vectorised sorts beat NumPy's merge sort several times over."""
    return np.sort(rank(values).level * values.size + np.arange(values.size)) % max(values.size, 1)


def normal_p(excess: Array | float, variance: Array | float, *, two_sided: bool) -> Floats:
    """Return the p of a rank statistic that lies `excess` above its mean, with a continuity correction."""
    with np.errstate(divide="ignore", invalid="ignore"):
        if two_sided:
            return np.minimum(1.0, 2 * ndtr((0.5 - np.abs(excess)) / np.sqrt(variance)))
        return ndtr((0.5 - excess) / np.sqrt(variance))


def normal_z(excess: Floats, variance: Array | float) -> Floats:
    """Return the signed z that has the same two-sided p."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.sign(excess) * np.maximum(np.abs(excess) - 0.5, 0) / np.sqrt(variance)


def rank_sum_variance(n_first: int, n_second: int, tie_term: Array | float) -> Array | float:
    """Return the variance of Mann and Whitney's U."""
    n = float(n_first + n_second)
    return np.maximum(0.0, float(n_first) * n_second / 12 * (n + 1 - tie_term / (n * (n - 1))))


@dataclass(frozen=True)
class SignedRanks:
    """Wilcoxon's signed-rank sums for each row of differences, zeros dropped."""

    n: Ints
    excess: Floats
    """W₊ less its mean, which is (W₊ − W₋)/2."""
    variance: Floats


def signed_ranks(differences: Floats) -> SignedRanks:
    """Rank each row by size and sum the ranks with their signs."""
    ordered = np.take_along_axis(differences, np.argsort(np.abs(differences), axis=1), axis=1)
    size = np.abs(ordered)
    width = size.shape[1]
    edges = np.ones((size.shape[0], width + 1), bool)
    edges[:, 1:-1] = size[:, 1:] != size[:, :-1]
    place = np.arange(width)
    first = np.maximum.accumulate(np.where(edges[:, :-1], place, 0), axis=1)
    last = np.minimum.accumulate(np.where(edges[:, 1:], place, width)[:, ::-1], axis=1)[:, ::-1]
    n = np.count_nonzero(size, axis=1)
    signed = np.sign(ordered) * ((first + last) / 2 + 1 - (width - n)[:, None])
    return SignedRanks(n, signed.sum(axis=1) / 2, (signed**2).sum(axis=1) / 4)


def adjust_fdr(p: Floats) -> Floats:
    """Benjamini-Hochberg over the p-values that are not missing."""
    known, adjusted = ~np.isnan(p), np.full(p.shape, np.nan)
    adjusted[known] = false_discovery_control(p[known])
    return adjusted
