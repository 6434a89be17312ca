"""Size factors that make the typical gene equal in two groups.

Normalised values are shares of a cell's counts, so where a few abundant genes rise, all others fall. As in Anders and
Huber (2010), Genome Biology 11, R106, each sample is therefore scaled by its genes' ratios to a common reference. Their
median is biased in a sample of a few cells. So the genes that change far more than the rest over all donors are left
out, and the mean is taken of the others.
"""

import numpy as np

from .arrays import Bools, Floats, Ints

MIN_GENES = 100
"""Among fewer, the genes that define the states may be the typical ones."""
MAX_GENES = 1000
_LIMITS = (3, 3, 3, 3, 3, 7.5)
"""In median absolute deviations. Narrow rounds find the bulk of the genes, and a wide one gives it back its tails."""


def best_measured(absences: Ints, abundance: Floats) -> Ints:
    """Return the genes that are absent from no sample or, if those are too few, from the fewest."""
    count = np.clip(np.count_nonzero(absences == 0), MIN_GENES, MAX_GENES)
    return np.sort(np.lexsort((-abundance, absences))[:count])


def are_typical(changes: Floats) -> Bools:
    """Mark the genes whose log changes are not far from those of the rest."""
    is_typical = np.ones(changes.size, bool)
    for limit in _LIMITS:
        distances = np.abs(changes - np.median(changes[is_typical]))
        is_typical = distances <= limit * np.median(distances[is_typical])
    return is_typical


def size_factors(means: Floats, depths: Floats, shares: Floats) -> Floats:
    """Return what to multiply 2 × donors `depths` by, given 2 × genes × donors `means` and the donors' weights."""
    means = means[:, (means @ shares > 0).all(axis=0)]
    if not means.size:
        return np.ones(depths.shape)
    means = means[:, are_typical(np.subtract(*np.log(means @ shares)))]
    pooled = np.einsum("sgd,sd->gd", means, depths / depths.sum(axis=0))
    sizes = np.sum(means / np.where(pooled > 0, pooled, np.inf), axis=1)
    sizes = np.where((sizes > 0).all(axis=0), sizes, 1)
    return sizes / np.average(sizes, axis=0, weights=depths)
