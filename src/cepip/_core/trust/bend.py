"""Whether a relation bends, and where. Both answers come from within units: donors, or blocks of their cells."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..._runtime.parallel import progress
from ..arrays import Array, Floats, Ints
from ..donors import Donors
from ..smooth.spline import thin_plate_basis

_BLOCKS, _CELLS_PER_BLOCK = 50, 10
_TEST_K = 5
_BREAKS = 400
_DRAWS_AT_ONCE = 2048


def split_into_blocks(donors: Donors, rng: np.random.Generator) -> Ints:
    """Deal each donor's cells at random into blocks, to stand in for donors where those are too few."""
    sizes = np.bincount(donors.codes)
    counts = np.clip(sizes // _CELLS_PER_BLOCK, 1, -(-_BLOCKS // sizes.size))
    order = np.lexsort((rng.random(donors.codes.size), donors.codes))
    blocks = np.empty_like(order)
    blocks[order] = np.repeat(np.cumsum(counts) - counts, sizes) + np.arange(order.size) % np.repeat(counts, sizes)
    return blocks


def _centred(values: Floats, units: Ints) -> Floats:
    return values - (np.bincount(units, values) / np.bincount(units))[units]


def _in_batches(draw: Callable[[int], Array], count: int, n_units: int) -> Iterator[Floats]:
    """Yield draws × units, a batch at a time. The very first row is all ones: the data as they are."""
    yield np.vstack([np.ones(n_units), draw(min(count, _DRAWS_AT_ONCE))])
    for done in progress(range(_DRAWS_AT_ONCE, count, _DRAWS_AT_ONCE), "Resamples"):
        yield draw(min(count - done, _DRAWS_AT_ONCE))


def curvature_p(x: Floats, y: Floats, units: Ints, n_flips: int, rng: np.random.Generator) -> float:
    """Test a straight line against a smooth curve.

    Each unit gets a line of its own, and a score for what curves explain beyond it. If the relation is straight,
    the scores are independent and centred on zero, however the units differ, and so their signs can be flipped.
    """
    distinct = np.unique(x)
    k = min(_TEST_K, distinct.size - 1)
    basis = thin_plate_basis(distinct, k)
    centred_x, residuals = _centred(x, units), _centred(y, units)
    slopes = np.bincount(units, centred_x * residuals) / (np.bincount(units, centred_x**2) + 1e-20 * x.var())
    residuals -= slopes[units] * centred_x
    curves = basis.functions(x)[:, 2:] @ basis.curved_columns(k)
    scores = np.column_stack([np.bincount(units, curve * residuals) for curve in curves.T])
    directions, sizes, _ = np.linalg.svd(scores / np.sqrt(np.bincount(units))[:, None], full_matrices=False)
    directions = directions[:, sizes > 1e-10 * sizes[0]]
    flips = _in_batches(lambda count: rng.choice([-1.0, 1.0], (count, len(scores))), n_flips, len(scores))
    statistics = np.concatenate([np.sum((signs @ directions) ** 2, axis=1) for signs in flips])
    return float(np.mean(statistics >= statistics[0] * (1 - 1e-12)))


@dataclass(frozen=True)
class TwoSegments:
    """A continuous fit of two straight lines, with an intercept for each unit."""

    x: float
    y: float
    slope_below: float
    slope_above: float
    resampled_x: Floats
    resolution: float


def fit_two_segments(
    x: Floats, y: Floats, units: Ints, weights: Floats, n_resamples: int, rng: np.random.Generator
) -> TwoSegments:
    """Search a grid for the break, in the data and in resamples of the units. Weights are equal within a unit."""
    shift, sizes = x.mean(), np.bincount(units)
    x = x - shift
    low, high = np.quantile(x, [0.025, 0.975])
    breaks, resolution = np.linspace(*((low, high) if low < high else (x.min(), x.max())), _BREAKS, retstep=True)
    centred_x, centred_y = _centred(x, units), _centred(y, units)
    bins = units * (_BREAKS + 1) + np.searchsorted(breaks, x)

    def above(values: Floats) -> Array:
        """Sum over the cells above each break: units × breaks."""
        sums = np.bincount(bins, values, sizes.size * (_BREAKS + 1)).reshape(sizes.size, -1)
        return np.cumsum(sums[:, :0:-1], axis=1)[:, ::-1]

    def with_hinge(values: Floats) -> Floats:
        return above(values * x) - breaks * above(values)

    hinge = with_hinge(np.ones(x.size))
    by_unit = (
        with_hinge(x) - breaks * hinge - hinge**2 / sizes[:, None],
        with_hinge(centred_x),
        with_hinge(centred_y),
        np.bincount(units, centred_x**2)[:, None],
        np.bincount(units, centred_x * centred_y)[:, None],
    )
    unit_weights = np.bincount(units, weights) / sizes

    def search(draws: Floats) -> Floats:
        """Return each draw's best break, the slope below it, and the change of slope there."""
        draws = draws * unit_weights
        hh, hx, hy, xx, xy = (draws @ sums for sums in by_unit)
        xx = np.maximum(xx, 1e-300)
        information, score = hh - hx**2 / xx, hy - hx * xy / xx
        change = np.divide(score, information, out=np.zeros_like(score), where=information > 1e-9 * xx)
        best = np.arange(len(draws)), np.argmax(change * score, axis=1)
        return np.array([breaks[best[1]], (xy[:, 0] - change[best] * hx[best]) / xx[:, 0], change[best]])

    draw = partial(rng.multinomial, sizes.size, np.full(sizes.size, 1 / sizes.size))
    found = np.hstack([search(draws) for draws in _in_batches(draw, n_resamples, sizes.size)])
    at, slope, turn = found[:, 0]
    level = np.average(y - slope * (x - at) - turn * np.maximum(x - at, 0), weights=weights)
    return TwoSegments(at + shift, float(level), slope, slope + turn, found[0, 1:] + shift, float(resolution))
