"""The null of choosing: how strong the best partners of a gene look when it has none."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Floats, Ints
from ..partners.adjusted import Adjusted, Nuisance
from ..partners.screen import ScreenSettings
from .controls import AT_ONCE, empirical_p

_MAX_CELLS = 20_000
_CELLS_PER_STRATUM = 4
"""Every gene is noisier in shallow cells. Wider strata lose that, and make the shuffles too weak."""


@dataclass(frozen=True)
class Choice:
    """How much a set's genes rise with one standard deviation of the GOI: the signed root of their mean square."""

    partners: float
    chance: Floats
    """That of the best set of the same size, for each shuffle."""

    @property
    def p(self) -> float:
        """The share of shuffles whose best set, in either direction, does as well as the partners."""
        return empirical_p(abs(self.partners), self.chance)


def cells_to_shuffle(n_cells: int, seed: int) -> Ints:
    """Sample very many cells. Partners that were chosen on all have less of a head start in some, so p stays valid."""
    if n_cells <= _MAX_CELLS:
        return np.arange(n_cells)
    return np.sort(np.random.default_rng(seed).choice(n_cells, _MAX_CELLS, replace=False))


def null_of_choosing(
    adjusted: Adjusted, x: Floats, *, goi: int, partners: Ints, sign: int, n_shuffles: int, seed: int
) -> Choice:
    """Compare the partners with the best genes of the GOI shuffled within donors and depth.

    A set's score is the mean variance that the GOI explains in its genes. No screen can find a set with a higher score
    than the best genes have, so this holds whoever chose the partners. Correlations in place of variances would let
    rarely detected genes, which add little to a composite, fill the best sets of every shuffle.
    """
    nuisance, detected = adjusted.nuisance, adjusted.totals.positive[0]
    own, rng, best = nuisance.residuals(x[:, None]), np.random.default_rng(seed), []
    competes = detected >= min(ScreenSettings.min_partner_cells, detected[partners].min())
    competes &= adjusted.totals.is_finite & (np.arange(detected.size) != goi)
    for done in range(0, n_shuffles, AT_ONCE):
        shuffled = nuisance.residuals(own[_shuffles(nuisance, min(AT_ONCE, n_shuffles - done), rng), 0])
        slopes = sign * adjusted.products(np.hstack([own, shuffled])) / np.sqrt(nuisance.n_free)
        explained = slopes * np.abs(slopes)
        ordered = np.sort(explained[competes, 1:], axis=0)
        # A user may have tried both directions.
        best.append(np.maximum(ordered[-partners.size :].mean(axis=0), -ordered[: partners.size].mean(axis=0)))
    scores = np.append(explained[partners, 0].mean(), np.concatenate(best))
    effects = np.sign(scores) * np.sqrt(np.abs(scores))
    return Choice(effects[0], effects[1:])


def _shuffles(nuisance: Nuisance, count: int, rng: np.random.Generator) -> Ints:
    """Return cells × shuffles. Cells change places only with others of their donor that have a like depth."""
    order = np.lexsort((nuisance.depth, nuisance.donors))
    donors, sizes = nuisance.donors[order], np.bincount(nuisance.donors)
    n_strata = np.maximum(sizes // _CELLS_PER_STRATUM, 1)
    place = np.arange(order.size) - (np.cumsum(sizes) - sizes)[donors]
    strata = np.cumsum(n_strata)[donors] - 1 - place * n_strata[donors] // sizes[donors]
    order, strata = order[np.argsort(strata, kind="stable")], np.sort(strata)
    shuffles = np.empty((order.size, count), np.int64)
    shuffles[order] = order[np.argsort(strata + rng.random((count, order.size)), axis=1)].T
    return shuffles
