"""Telling from whole cells what was done to their counts.

Within a cell, normalised counts are whole multiples of their least value, and add up to the same total as in every
other cell. Only the right inverse of a transformation brings that back. Corrected counts and rounded values have no
such steps, so a kind other than log values is named only on positive evidence.
"""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ..._runtime.jit import kernel
from ..arrays import Array, Bools, Floats, Ints
from .matrix import Matrix
from .scale import COUNTS, LOG, UNLOGGED, Scale

TWICE, RESCALED, SMOOTHED, MIXED, JOINT = (
    "values that were logged twice",
    "log values that were scaled up again after the log",
    "smoothed or imputed values (there are too few zeros)",
    "cells that were processed in different ways",
    "values that were normalised together with features other than RNA, or to different totals",
)

_CELLS, _RUNS_OF_CELLS, _RUNS_OF_GENES = 250, 5, 12
_STEP_TOLERANCE, _LARGEST_STEP = 2e-3, 100
_SAME_TOTAL = 2e-5
_MIN_GENES, _MANY_DETECTED = 20, 60


@dataclass(frozen=True)
class ValueKind:
    """What some cells hold."""

    name: str
    base: float | None = None
    """That of the log, where the values show it."""
    step_share: float = 0.0
    """The share of cells that undo to multiples of their least value."""


_INVERSES: dict[ValueKind, Callable[[Floats], Floats]] = {
    ValueKind(UNLOGGED): lambda values: values,
    ValueKind(LOG, math.e): np.expm1,
    ValueKind(LOG, 2.0): lambda values: np.expm1(values * np.log(2)),
    ValueKind(LOG, 10.0): lambda values: np.expm1(values * np.log(10)),
    ValueKind(TWICE): lambda values: np.expm1(np.expm1(values)),
}


def sample_cells(matrix: Matrix) -> tuple[sparse.csr_array, np.ndarray, np.ndarray]:
    """Read a few hundred cells from a few slabs. Returns them, and the positions of the cells and genes read."""
    cells = _spread(matrix.cells, {slab.cells for slab in matrix.slabs}, _RUNS_OF_CELLS)
    if cells.size > _CELLS:  # in pairs, which mostly share a donor however many donors there are
        firsts = np.linspace(0, cells.size - 2, _CELLS // 2).astype(int)
        cells = cells[np.union1d(firsts, firsts + 1)]
    genes = _spread(matrix.genes, {slab.genes for slab in matrix.slabs}, _RUNS_OF_GENES)
    rows = sparse.csr_array((int(cells.size), int(genes.size)))
    if cells.size and genes.size:
        blocks = matrix.take_cells(cells).take_genes(genes).map_cells(lambda block, _: block.astype(np.float64))
        rows = sparse.csr_array(sparse.vstack(list(blocks)))
    return rows, matrix.cells[cells], matrix.genes[genes]


def _spread(selected: np.ndarray, runs: set[range], count: int) -> np.ndarray:
    """Return the places among `selected` that fall in some of the runs, evenly spaced from the first to the last."""
    ends = np.searchsorted(selected, np.reshape(sorted((run.start, run.stop) for run in runs), (-1, 2)))
    ends = ends[ends[:, 1] > ends[:, 0]]
    chosen = ends[np.unique(np.linspace(0, len(ends) - 1, min(count, len(ends))).astype(int))]
    return np.concatenate([np.empty(0, int), *(np.arange(start, stop) for start, stop in chosen)])


def judge_cells(rows: sparse.csr_array, is_rna: Bools, donors: Ints | None = None) -> ValueKind:
    """Judge some cells by their RNA features. Values that are not finite are ignored.

    Any `donors` may each have been normalised to a total of their own.
    """
    rows = sparse.csr_array((np.where(np.isfinite(rows.data), rows.data, 0), rows.indices, rows.indptr), rows.shape)
    rna = rows if is_rna.all() else rows[:, is_rna]
    by_range = Scale.of(rna.data).kind
    if by_range not in {LOG, UNLOGGED}:
        return ValueKind(by_range)
    least = _least_values(rna)
    errors = _step_errors(least)
    votes = Counter(_votes(least, errors))
    # Logs of base 2 are whole for 1, 3 and 7 counts.
    if _are_nearly_whole(rna) and sum(votes[kind] for kind in _INVERSES if kind.name != UNLOGGED) < 3:
        return ValueKind(COUNTS)
    supported = [kind for kind, count in votes.items() if kind is not None and count >= max(0.2 * votes.total(), 3)]
    if len(supported) > 1:
        return ValueKind(MIXED)
    kind = supported[0] if supported else _by_rounded_steps(errors) or _by_logged_steps(least) or _by_totals(rna)
    if kind is None and by_range == LOG:
        return ValueKind(SMOOTHED if _is_smooth(rna) else LOG)
    if kind is None:
        return ValueKind(COUNTS if _are_corrected_counts(rna, least) else UNLOGGED)
    if kind.name == RESCALED and by_range == LOG:  # the factors are near 1
        return ValueKind(LOG)
    if kind.name == COUNTS:  # and yet some are not whole
        return ValueKind(by_range if by_range == UNLOGGED else MIXED)
    has_others = kind.name == LOG and not is_rna.all()
    if has_others and _spread_of_totals(rows, kind) < 1e-3 < _spread_of_totals(rna, kind) / 50:
        return ValueKind(JOINT)
    if kind.name == LOG and supported and (fault := _fault_of_normalising(rna, kind, donors)):
        return ValueKind(fault)
    return ValueKind(kind.name, kind.base, votes[kind] / rna.shape[0])


def expected_detected(rows: sparse.csr_array, totals: Floats) -> float:
    """Return how many genes a cell would show at most, on average, if its total were dealt out among these genes."""
    levels = np.bincount(rows.indices, np.expm1(np.nan_to_num(rows.data, posinf=0) * np.log(2)), rows.shape[1])
    return float(np.mean([-np.expm1(-total * levels / levels.sum()).sum() for total in totals[::5]]))


def least_positive(rows: sparse.csr_array, above: Floats | None = None) -> tuple[Floats, Ints]:
    """Return each cell's least value above 0, or above its own bound, or else NaN; and how many there are."""
    bounds = np.zeros(rows.shape[0]) if above is None else above.astype(np.float64)
    return _least_above(rows.data.astype(np.float64, copy=False), rows.indptr.astype(np.int64), bounds)


@kernel
def _least_above(data: Array, indptr: Array, bounds: Array) -> tuple[Array, Array]:
    found, counts = np.empty(bounds.size), np.empty(bounds.size, np.int64)
    for cell in range(bounds.size):
        least, count = np.inf, 0
        for entry in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):
            is_above = data[entry] > bounds[cell]
            value = data[entry] if is_above else np.inf
            least, count = value if value < least else least, count + is_above
        found[cell], counts[cell] = least if count else np.nan, count
    return found, counts


def _are_nearly_whole(rows: sparse.csr_array) -> bool:
    """Whether nearly every cell's small values crowd about 1, 2 and 3, as where reads were shared or soup removed."""
    margins = np.where(rows.data > 0.5, np.cos(2 * np.pi * rows.data), 0) - 0.2
    by_cell: Floats = sparse.csr_array((margins * (rows.data < 3.5), rows.indices, rows.indptr), rows.shape).sum(axis=1)
    return bool(rows.data.max() > 5 and np.mean(by_cell[np.diff(rows.indptr) > 0] > 0) > 0.9)


def _are_corrected_counts(rows: sparse.csr_array, least: Floats) -> bool:
    """Whether values without steps or a common total have zeros, and start at one count or below, as SoupX's do."""
    return least.size > 0 and not _is_smooth(rows) and bool(np.median(least[:, 0]) <= 1)


def _least_values(rows: sparse.csr_array) -> Floats:
    """Return the four least distinct values of each cell that has at least three."""
    found = [least_positive(rows)[0]]
    for _ in range(3):
        found.append(least_positive(rows, found[-1])[0])
    least = np.column_stack(found)
    return least[~np.isnan(least[:, 2])]


def _step_errors(least: Floats) -> Floats:
    """Return cells × inverses: how far the values are from whole multiples of the least."""
    errors = []
    with np.errstate(all="ignore"):
        for inverse in _INVERSES.values():
            steps = inverse(least[:, 1:]) / inverse(least[:, :1])
            error = np.where((steps > 1.5) & (steps < _LARGEST_STEP), np.abs(steps - np.rint(steps)), 1)
            errors.append(np.where(np.isnan(least[:, 1:]), 0, error).max(axis=1))
    return np.transpose(errors)


def _votes(least: Floats, errors: Floats) -> list[ValueKind | None]:
    """Name the inverse, if any, that gives steps in each cell."""
    are_whole, kinds = np.all(np.nan_to_num(least) % 1 == 0, axis=1), [*_INVERSES, ValueKind(COUNTS), None]
    best = np.where(errors.min(axis=1) < _STEP_TOLERANCE, errors.argmin(axis=1), -1)
    return [kinds[place] for place in np.where(are_whole, -2, best)]


def _clear_winner(errors: Floats, limit: float) -> ValueKind | None:
    best, second = np.sort(errors)[:2]
    return list(_INVERSES)[int(np.argmin(errors))] if best < min(limit, second / 4) else None


def _by_rounded_steps(errors: Floats) -> ValueKind | None:
    """Name the inverse that does far better than the others over many cells, whose steps rounding has blurred."""
    return _clear_winner(np.median(errors, axis=0), 0.06) if len(errors) >= 20 else None


def _by_logged_steps(least: Floats) -> ValueKind | None:
    """Whether the values are a multiple of log(1 + step × 1, 2, 3), as they are or with a second log undone."""
    logs = np.log1p(np.geomspace(1e5, 0.05, 2000)[:, None] * np.arange(1, 4))
    second, third = (logs[:, 1:] / logs[:, :1]).T
    for kind in (kind for kind in _INVERSES if kind.name != TWICE):
        with np.errstate(all="ignore"):
            ratios = _INVERSES[kind](least[:, 1:3]) / _INVERSES[kind](least[:, :1])
        fits = np.abs(np.interp(ratios[:, 0], second, third, np.nan, np.nan) - ratios[:, 1]) < 1e-4
        if fits.sum() >= max(0.5 * fits.size, 10):
            return ValueKind(TWICE if kind.name == LOG else RESCALED)
    return None


def _by_totals(rows: sparse.csr_array) -> ValueKind | None:
    """Name the inverse, if any, that gives every cell the same total."""
    return _clear_winner(np.array([_spread_of_totals(rows, kind) for kind in _INVERSES]), 2e-3)


def _is_smooth(rows: sparse.csr_array) -> bool:
    """Whether there are no zeros, and no ties either, which the deepest counts still have."""
    if np.count_nonzero(rows.data) < 0.995 * rows.shape[0] * rows.shape[1] or rows.shape[1] < _MIN_GENES:
        return False
    return bool(np.mean(np.diff(np.sort(rows.toarray(), axis=1), axis=1) == 0) < 0.1)


def _fault_of_normalising(rows: sparse.csr_array, kind: ValueKind, donors: Ints | None) -> str | None:
    """Check that what a single count is worth falls with the cell's counts, in the same way in every cell."""
    least, n_positive = least_positive(rows)
    # Only where several genes share the least value is it sure to be a single count.
    is_sure = n_positive - least_positive(rows, least)[1] >= 5
    totals, units = np.log(_totals(rows, kind)[is_sure]), np.log(_INVERSES[kind](least[is_sure]))
    if units.size < 20 or units.std() < 0.05:
        return None
    ordered = np.sort(totals)
    targets = ordered[1:][np.diff(ordered) < _SAME_TOTAL]  # totals that cells share were aimed at
    if targets.size > totals.size / 4:
        if np.ptp(targets) < np.log(1.5):
            return None
        is_by_donor = donors is not None and all(
            np.ptp(totals[donors[is_sure] == donor]) < np.log(1.5) for donor in np.unique(donors[is_sure])
        )
        return None if is_by_donor else MIXED
    # The sum of a few genes need not follow the depth, and a divisor that varies little ties no genes together.
    if np.median(n_positive) < _MANY_DETECTED or totals.std() < 0.2:
        return None
    (slope, _), covariance = np.polyfit(-units, totals - units, 1, cov=True)
    return JOINT if slope + 3 * np.sqrt(covariance[0, 0]) < 0.5 else None


def _totals(rows: sparse.csr_array, kind: ValueKind) -> Floats:
    undone = sparse.csr_array((_INVERSES[kind](rows.data), rows.indices, rows.indptr), rows.shape)
    return np.asarray(undone @ np.ones(rows.shape[1]))


def _spread_of_totals(rows: sparse.csr_array, kind: ValueKind) -> float:
    with np.errstate(all="ignore"):
        totals = _totals(rows, kind)
        totals = totals[totals > 0]
        return float(np.nan_to_num(totals.std() / totals.mean(), nan=np.inf)) if totals.size >= 10 else np.inf
