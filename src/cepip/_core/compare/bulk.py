"""The samples' summed counts, and the level of a set of genes in them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..arrays import Floats, Ints
from ..size_factors import MAX_GENES, MIN_GENES, are_typical
from .traits import Measured

_EXPECTED_IF_MEASURED = _WELL_MEASURED = 100
"""A gene's counts in a group."""
_SOFTENING = 3
"""In counts. Well above it a sample's level is its log, and below it, a straight line that a zero does not bias."""
_LARGEST_PART = 0.25
_N_MARKERS, _LEAST_MARKER_FOLD = 30, 3


@dataclass(frozen=True)
class Bulk:
    """Samples × genes counts, with each sample's depth and group."""

    counts: Floats
    depth: Floats
    groups: Ints
    """Codes from 0 without gaps: the levels, or the two halves of a number."""

    @cached_property
    def _by_group(self) -> tuple[Floats, Floats]:
        members = 1.0 * (self.groups == np.arange(self.groups.max() + 1)[:, None])
        return members @ self.counts, members @ self.depth

    @cached_property
    def totals(self) -> Floats:
        """Each gene's counts in all samples."""
        return self._by_group[0].sum(axis=0)

    @cached_property
    def _depth_ratios(self) -> Floats:
        """Each group's depth over that of all the others."""
        depth = self._by_group[1]
        return depth / np.maximum(depth.sum() - depth, 1e-9)

    def unmeasured(self, genes: Ints) -> Ints:
        """Return the genes of a set that have no count in a group where they should have very many.

        An induced gene can be truly absent too. So it is expected to fall as far as any other of its set has.
        """
        own = self._by_group[0][:, genes]
        others = self.totals[genes] - own
        at_most = np.where(own > 0, (own + 2 * np.sqrt(np.abs(own)) + 1) / np.maximum(others, 1e-9), np.inf)
        ratios = np.where((own > 0).any(axis=1), np.minimum(at_most.min(axis=1), self._depth_ratios), 0)
        return genes[np.any((own == 0) & (ratios[:, None] * others >= _EXPECTED_IF_MEASURED), axis=0)]

    @cached_property
    def size_factors(self) -> Floats:
        """What to multiply the depths by, so that the typical gene is equal in all samples.

        They are linear in the counts, so a shallow sample's is noisier, but not biased.
        """
        counts, depth = self._by_group
        usable = np.flatnonzero((counts > 0).all(axis=0))
        if usable.size < MIN_GENES:
            return np.ones(self.depth.size)
        # Scarce genes would make the factors follow depth. All that tie for the last place are taken.
        totals = self.totals[usable]
        count = np.clip(np.count_nonzero(totals * depth.min() / depth.sum() >= _WELL_MEASURED), MIN_GENES, MAX_GENES)
        genes = usable[totals >= np.sort(totals)[-count]]
        rates, expected = np.log(counts[:, genes] / depth[:, None]), self.totals[genes] / depth.sum()
        is_typical = np.all([are_typical(own - rates.mean(axis=0)) for own in rates], axis=0)
        sizes = self.counts[:, genes] @ (is_typical / expected) / self.depth / max(is_typical.sum(), 1)
        return np.where(sizes > 0, sizes, 1)

    def level(self, genes: Ints, conditions: Ints, cell_variance: Floats, *, evenly: bool = False) -> Measured:
        """Return log2 of some genes' weighted mean in each sample, per 10,000 of its depth.

        `cell_variance` is what drawing a sample's cells adds to the relative variance, beyond counting noise.
        `evenly` gives scarce genes as much say as abundant ones, as a mean of logs does.
        """
        genes = genes[self.totals[genes] > 0]
        if not genes.size:
            return Measured(np.zeros(self.depth.size), cell_variance)
        totals, sizes = self.totals[genes], self.depth * self.size_factors
        weights = 1 / totals if evenly else capped_weights(totals)
        weights *= weights @ totals / (weights**2 @ totals)  # the weighted sum then has the variance of a count
        found = np.maximum(self.counts[:, genes] @ weights, 0)
        pooled = np.maximum(np.bincount(conditions, found), 0.5) / np.bincount(conditions, sizes)
        expected = pooled[conditions] * sizes
        softened = expected + _SOFTENING
        # Noise lowers the mean of a log, and would make samples of few counts or few cells look low.
        lost = (1 + expected * np.log1p(cell_variance)) / (2 * softened)
        change = softened / expected * np.log((found + _SOFTENING) / softened) + lost
        value = np.log(1e4 * pooled[conditions] / weights.sum()) + change
        return Measured(value / np.log(2), (1 / expected + cell_variance) / np.log(2) ** 2)

    def without_soup(self, others: Floats) -> "Bulk | None":
        """Take out each sample's share of other cells' RNA, given their counts by gene. None if no gene is theirs."""
        if not (others.sum() > 0 and self.totals.sum() > 0):
            return None
        profile = others / others.sum()
        folds = profile * self.totals.sum() / (self.totals + 2 * np.sqrt(self.totals) + 5)  # at the least
        markers = (folds >= _LEAST_MARKER_FOLD) & (folds >= np.sort(folds)[-_N_MARKERS:][0])
        expected = np.outer(self._depth_ratios, self.totals)
        markers &= np.all((self._by_group[0] > 0) | (expected < _EXPECTED_IF_MEASURED), axis=0)
        if not markers.any():
            return None
        sums = np.maximum(self.counts.sum(axis=1), 1e-9)
        shares = np.minimum(self.counts[:, markers].sum(axis=1) / profile[markers].sum() / sums, 0.5)
        # Only differences between samples count. The markers' least level may well be the cells' own.
        shares -= np.min(np.bincount(self.groups, shares * sums) / np.bincount(self.groups, sums))
        return replace(self, counts=self.counts - np.outer(shares * sums, profile), depth=self.depth * (1 - shares))


def capped_weights(totals: Floats) -> Floats:
    """Weigh down the largest genes of a set, until none is over a quarter of its sum, or 1.5 even parts of a small set.

    Weighing up the scarce genes instead costs power, since they vary more between donors.
    """
    part, n_capped = max(_LARGEST_PART, 1.5 / totals.size), np.arange(totals.size)
    uncapped_sums, room = np.cumsum(np.sort(totals))[::-1], 1 - n_capped * part
    ceiling = np.min(part * uncapped_sums[room > 0] / room[room > 0])
    return np.minimum(ceiling / totals, 1)
