"""Telling from whole cells what was done to their counts.

Within a cell, normalised counts are whole multiples of their least value, and add up to the same total as in every
other cell. Only the right inverse of a transformation brings that back. Corrected counts and rounded values have no
such steps, so a kind other than log values is named only on positive evidence.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ..arrays import Bools, Floats
from .matrix import Matrix
from .scale import COUNTS, LOG, UNLOGGED, Scale

TWICE, SMOOTHED, MIXED, JOINT = (
    "values that were logged twice",
    "smoothed or imputed values (there are no zeros)",
    "cells that were processed in different ways",
    "values that were normalised together with features other than RNA",
)

_CELLS, _RUNS_OF_CELLS, _RUNS_OF_GENES = 250, 5, 12
_STEP_TOLERANCE, _LARGEST_STEP = 2e-3, 100
_MIN_GENES = 20


@dataclass(frozen=True)
class Kind:
    """What some cells hold."""

    name: str
    base: float | None = None
    """That of the log, where the values show it."""
    step_share: float = 0.0
    """The share of cells that undo to multiples of their least value."""


_INVERSES: dict[Kind, Callable[[Floats], Floats]] = {
    Kind(UNLOGGED): lambda values: values,
    Kind(LOG, np.e): np.expm1,
    Kind(LOG, 2.0): lambda values: np.expm1(values * np.log(2)),
    Kind(LOG, 10.0): lambda values: np.expm1(values * np.log(10)),
    Kind(TWICE): lambda values: np.expm1(np.expm1(values)),
}


def sample_cells(matrix: Matrix) -> tuple[sparse.csr_array, np.ndarray, np.ndarray]:
    """Read a few hundred cells from a few slabs. Returns them, and the positions of the cells and genes read."""
    cells = _spread(matrix.cells, {slab.cells for slab in matrix.slabs}, _RUNS_OF_CELLS)
    cells = cells[np.unique(np.linspace(0, cells.size - 1, min(cells.size, _CELLS)).astype(int))]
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


def judge_cells(rows: sparse.csr_array, is_rna: Bools) -> Kind:
    """Judge some cells by their RNA features. Values that are not finite are ignored."""
    rows = sparse.csr_array((np.nan_to_num(rows.data, posinf=0, neginf=0), rows.indices, rows.indptr), rows.shape)
    rna = rows[:, is_rna]
    by_range = Scale.of(rna.data).kind
    if by_range not in {LOG, UNLOGGED}:
        return Kind(by_range)
    votes = Counter(_votes(rna))
    supported = [kind for kind, count in votes.items() if kind is not None and count >= max(0.2 * votes.total(), 3)]
    if len(supported) > 1:
        return Kind(MIXED)
    kind = supported[0] if supported else _by_totals(rna)
    if kind is None:
        has_zeros = np.count_nonzero(rna.data) < 0.995 * rna.shape[0] * rna.shape[1] or rna.shape[1] < _MIN_GENES
        return Kind(by_range if has_zeros or by_range == UNLOGGED else SMOOTHED)
    if kind.name == COUNTS:  # and yet some are not whole
        return Kind(by_range if by_range == UNLOGGED else MIXED)
    if kind.name == LOG and _spread_of_totals(rows, kind) < 1e-3 < _spread_of_totals(rna, kind) / 50:
        return Kind(JOINT)
    return Kind(kind.name, kind.base, votes[kind] / rna.shape[0])


def _votes(rows: sparse.csr_array) -> list[Kind | None]:
    """Name the inverse, if any, that gives steps in each cell with enough distinct values to tell."""
    least = np.full((rows.shape[0], 4), np.nan)
    for row, values in zip(least, np.split(rows.data, rows.indptr[1:-1]), strict=True):
        distinct = np.unique(values[values > 0])[: row.size]
        row[: distinct.size] = distinct
    least = least[~np.isnan(least[:, 2])]
    errors = []
    with np.errstate(all="ignore"):
        for inverse in _INVERSES.values():
            steps = inverse(least[:, 1:]) / inverse(least[:, :1])
            error = np.where((steps > 1.5) & (steps < _LARGEST_STEP), np.abs(steps - np.rint(steps)), np.inf)
            errors.append(np.where(np.isnan(least[:, 1:]), 0, error).max(axis=1))
    are_whole, kinds = np.all(np.nan_to_num(least) % 1 == 0, axis=1), list(_INVERSES)
    return [
        Kind(COUNTS) if is_whole else kinds[error.argmin()] if error.min() < _STEP_TOLERANCE else None
        for is_whole, error in zip(are_whole, np.transpose(errors), strict=True)
    ]


def _by_totals(rows: sparse.csr_array) -> Kind | None:
    """Name the inverse, if any, that gives every cell the same total."""
    spreads = {kind: _spread_of_totals(rows, kind) for kind in _INVERSES}
    best = min(spreads, key=spreads.__getitem__)
    return best if spreads[best] < 1e-4 else None


def _spread_of_totals(rows: sparse.csr_array, kind: Kind) -> float:
    with np.errstate(all="ignore"):
        totals = np.bincount(rows.tocoo().row, _INVERSES[kind](rows.data))
        totals = totals[totals > 0]
        return float(np.nan_to_num(totals.std() / totals.mean(), nan=np.inf)) if totals.size >= 10 else np.inf
