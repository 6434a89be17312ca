"""Whether a program that was found in some donors holds in the others."""

import numpy as np
from scipy import stats
from scipy.optimize import linear_sum_assignment

from ..arrays import Floats, Ints
from ..partners.adjusted import Adjusted
from .find import Program

_MIN_DONORS, _BLOCKS = 6, 10
"""With fewer donors, blocks of a half's cells are the replicates."""
_CELLS_FOR_HALF_WEIGHT = 50


def halves(donors: Ints) -> list[Ints]:
    """Deal the donors into two halves of like size. The cells of a single donor are dealt instead."""
    sizes = np.bincount(donors)
    if sizes.size == 1:
        return [np.arange(start, donors.size, 2) for start in (0, 1)]
    side, totals = np.empty(sizes.size, int), [0, 0]
    for donor in np.argsort(-sizes, kind="stable"):
        side[donor] = totals[1] < totals[0]
        totals[side[donor]] += sizes[donor]
    return [np.flatnonzero(side[donors] == half) for half in (0, 1)]


def held_out_p(adjusted: Adjusted, programs: list[Program], parts: list[Ints], by_part: list[list[Program]]) -> Floats:
    """Measure each half's own version of a program in each donor of the other half, and test that across the donors.

    p is 1 for a program that neither half has.
    """
    p, measured = np.ones(len(programs)), []
    for versions, cells in zip(by_part, parts[::-1], strict=True):
        if versions and programs:
            measured.append((_matches(programs, versions), *_coherence(adjusted, versions, cells)))
    for number in range(len(programs)):
        if found := [(values[matches[number]], sizes) for matches, values, sizes in measured if matches[number] >= 0]:
            p[number] = _p_above_zero(*map(np.concatenate, zip(*found, strict=True)))
    return p


def _matches(programs: list[Program], versions: list[Program]) -> Ints:
    """Return each program's most similar version, or −1 if that shares under half of the smaller's genes.

    A version that joins two programs speaks for one of them only.
    """
    shared = np.array([[np.isin(mine.genes, theirs.genes).sum() for theirs in versions] for mine in programs])
    sizes, own_sizes = (np.array([item.genes.size for item in items]) for items in (versions, programs))
    overlap = shared / (own_sizes[:, None] + sizes - shared) * (2 * shared >= np.minimum(sizes, own_sizes[:, None]))
    matches, (mine, theirs) = np.full(len(programs), -1), linear_sum_assignment(overlap, maximize=True)
    matches[mine] = np.where(overlap[mine, theirs] > 0, theirs, -1)
    return matches


def _coherence(adjusted: Adjusted, programs: list[Program], cells: Ints) -> tuple[Floats, Ints]:
    """Return programs × replicates, how far covariances raise a score's variance (−1 to 1); and their sizes."""
    genes = np.unique(np.concatenate([program.genes for program in programs]))
    weights, residuals = np.zeros((genes.size, len(programs)), np.float32), adjusted.among(genes).unit_residuals(cells)
    for column, program in zip(weights.T, programs, strict=True):
        column[np.searchsorted(genes, program.genes)] = program.weights
    units = np.unique(adjusted.nuisance.donors[cells], return_inverse=True)[1]
    if adjusted.nuisance.n_donors < _MIN_DONORS:
        units = np.arange(cells.size) % _BLOCKS
    total, own = (
        np.array([np.bincount(units, column) for column in squares.T])
        for squares in ((residuals @ weights) ** 2, residuals**2 @ weights**2)
    )
    return (total - own) / np.maximum(total + own, 1e-300), np.bincount(units)


def _p_above_zero(values: Floats, sizes: Ints) -> float:
    weights = sizes / (sizes + _CELLS_FOR_HALF_WEIGHT)
    mean, n_effective = np.average(values, weights=weights), weights.sum() ** 2 / np.sum(weights**2)
    variance = np.sum((weights * (values - mean)) ** 2) / weights.sum() ** 2 * n_effective / max(n_effective - 1, 1e-9)
    return float(stats.t.sf(mean / np.sqrt(variance + 1e-300), max(n_effective - 1, 1e-9)))
