"""Ranking cells among those of a reference, each as if it alone had been added."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Floats, Ints
from .concordance import net_concordant, scores
from .order import rank

_ROUNDING = 1e-6
"""Values this close to one of the reference's are that value. Single precision must not break a tie."""


@dataclass(frozen=True)
class Places:
    """Where some values lie among a reference's."""

    values: Floats
    codes: Ints
    """2i + 1 for a value that equals the reference's i-th distinct one, and 2i for one just below it."""
    reference_codes: Ints
    ranks: Floats
    """From 1. A value between two of the reference's has the rank between theirs."""
    n_untied: Floats
    """How many of the reference's values differ from each."""

    @classmethod
    def of(cls, values: Floats, reference: Floats) -> "Places":
        """Place each value on its own."""
        known, order = rank(reference), np.argsort(values)
        levels = reference[known.order[np.cumsum(known.sizes) - 1]]
        nearest = np.empty(values.size, np.int64)
        nearest[order] = np.searchsorted((levels[1:] + levels[:-1]) / 2, values[order])  # sorted keys stay in the cache
        closest = levels[nearest]
        is_tied = np.abs(values - closest) <= _ROUNDING * np.maximum(np.abs(closest), 1)
        codes = 2 * nearest + np.where(is_tied, 1, 2 * (values > closest))
        sizes = np.zeros(2 * levels.size + 1)
        sizes[1::2] = known.sizes
        ranks = np.cumsum(sizes) - (sizes - 1) / 2
        snapped = np.where(is_tied, closest, values)
        return cls(snapped, codes, 2 * known.level + 1, ranks[codes], reference.size - sizes[codes])


def match_quantiles(values: Floats, reference: Floats) -> Floats:
    """Replace each value by the reference's at the same quantile. Tied values take that of their middle."""
    return np.sort(reference)[((rank(values).average - 0.5) * reference.size / values.size).astype(np.int64)]


def match_detected(values: Floats, reference: Floats, signs: Floats, reference_signs: Floats) -> Floats:
    """Match quantiles, but keep cells in which nothing was detected among the reference's such cells, or at its end.

    The signs are those of the values as read. In shallow data, the middle of the zeros can be high in the reference.
    """
    matched, is_zero = match_quantiles(values, reference), signs == 0
    if is_zero.any() and np.ptp(signs) < 2:  # with both signs, 0 is a value like any other
        end = reference.max() if signs.min() < 0 else reference.min()
        alike = reference[reference_signs == 0] if np.ptp(reference_signs) < 2 else reference[:0]
        matched[is_zero] = match_quantiles(values[is_zero], alike) if alike.size else end
    return matched


def concordance_among(x: Places, y: Places) -> tuple[Floats, Floats]:
    """Return each cell's two scores of SKCS, from its pairs with the reference's cells alone."""
    n = x.reference_codes.size
    together = net_concordant(*(rank(np.append(axis.reference_codes, axis.codes)) for axis in (x, y)))
    net = together[n:] - net_concordant(rank(x.codes), rank(y.codes))
    return scores(n, x.ranks, y.ranks, net, x.n_untied * y.n_untied)
