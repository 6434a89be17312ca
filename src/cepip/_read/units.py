"""What a source's log values mean, which decides whether thresholds carry over to another."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from .._core.arrays import Floats, Ints
from .._core.blocks.kind import least_positive
from .._core.blocks.scale import LOG
from .._runtime.errors import InputError
from .depth import recorded_depth
from .expression import Expression


@dataclass(frozen=True)
class Units:
    """Each number is NaN if it is not known."""

    kind: str
    log_base: float
    target_sum: float
    """What the cells' totals were normalised to."""
    count_value: float
    """What a single count is worth before the log, in the median cell."""


def units_of(expression: Expression, depth: Floats) -> Units:
    """Judge by the source's sample of cells. `depth` is that of `expression.cells`."""
    if expression.kind.name != LOG:
        return Units(expression.kind.name, np.nan, np.nan, np.nan)
    rows, cells, genes = expression.sample
    rows, base = rows[:, expression.is_rna[genes]], expression.log_base
    filled = np.diff(rows.indptr) > 0
    if not filled.any():
        return Units(LOG, base, np.nan, np.nan)
    steps = np.expm1(least_positive(rows)[0][filled] * np.log(base)) if expression.kind.step_share >= 0.5 else np.nan
    totals = np.add.reduceat(np.expm1(rows.data * np.log(base)), rows.indptr[:-1][filled])
    if totals.size < 10 or not totals.std() < 0.02 * totals.mean():  # then genes were dropped after normalising
        totals = steps * depth[cells if expression.cells is None else np.searchsorted(expression.cells, cells)][filled]
    return Units(LOG, base, float(np.median(totals)), float(np.median(steps)))


def depth_or_nan(expression: Expression, cells: Ints, depth_key: str | None) -> Floats:
    """Return the totals that `.obs` records. The matrix is not gone through for them."""
    with suppress(InputError):
        if (depth := recorded_depth(expression, cells, depth_key)) is not None:
            return depth
    return np.full(cells.size, np.nan)
