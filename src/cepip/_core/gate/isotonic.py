"""Isotonic regression, and its test errors for many folds at once.

An isotonic fit is the slope of the lower convex hull of the cumulative sums. Cells come sorted by u, and
`starts[i]` says whether cell i opens a new value of u (with one extra True at the end).
"""

import numpy as np

from ..._runtime.jit import kernel, vector_kernel
from ..arrays import Array, Bools, Floats

# A hull point has a position among the cells, and the training cells' count and sum before it.
_POSITION, _COUNT, _SUM = 0, 1, 2


def level_starts(u: Floats) -> Bools:
    """Mark where sorted values change."""
    starts = np.ones(u.size + 1, bool)
    starts[1:-1] = u[1:] != u[:-1]
    return starts


def isotonic_fit(u: Floats, v: Floats) -> Floats:
    """Return the non-decreasing least-squares fit of v on sorted u, equal u pooled."""
    hull = _whole_hull(level_starts(u), v)
    sizes = np.diff(hull[:, _COUNT])
    return np.repeat(np.diff(hull[:, _SUM]) / sizes, sizes.astype(np.int64))


@kernel
def _push(hull: Array, size: int, position: int, count: float, total: float) -> int:
    """Add a point to the right of a lower hull, and return the hull's new size."""
    if size > 0 and count == hull[size - 1, _COUNT]:
        size -= 1
    while size > 1:
        left, middle = size - 2, size - 1
        rise, run = hull[middle, _SUM] - hull[left, _SUM], hull[middle, _COUNT] - hull[left, _COUNT]
        if rise * (count - hull[middle, _COUNT]) < (total - hull[middle, _SUM]) * run:
            break
        size -= 1
    hull[size, _POSITION], hull[size, _COUNT], hull[size, _SUM] = position, count, total
    return size + 1


@kernel
def _whole_hull(starts: Array, v: Array) -> Array:
    hull = np.empty((v.size + 1, 3))
    size, total = np.int64(0), 0.0
    for i in range(v.size + 1):
        if starts[i]:
            size = _push(hull, size, i, float(i), total)
        if i < v.size:
            total += v[i]
    return hull[:size]


@vector_kernel
def cut_blocks(starts: Array, v: Array, length: int) -> tuple[Array, Array]:
    """Cut the cells into blocks of about `length`, between values of u.

    Returns the edges and, for each block, its sum, its mean and a bound on how far its path can sag.
    """
    edges = np.zeros(v.size + 1, np.int64)
    blocks = np.empty((v.size // length + 1, 3))
    n_blocks = 0
    while edges[n_blocks] < v.size:
        start = edges[n_blocks]
        stop = min(start + length, v.size)
        while not starts[stop]:
            stop += 1
        total, spread, inner = 0.0, 0.0, 0
        for i in range(start, stop):
            total += v[i]
            inner += starts[i]
        mean = total / (stop - start)
        for i in range(start, stop):
            spread += abs(v[i] - mean)
        # A block with one value of u has no point inside to rule out.
        blocks[n_blocks, 0], blocks[n_blocks, 1], blocks[n_blocks, 2] = total, mean, spread if inner > 1 else -np.inf
        n_blocks += 1
        edges[n_blocks] = stop
    return edges[: n_blocks + 1], blocks


@kernel
def fold_errors(
    starts: Array, v: Array, edges: Array, blocks: Array, slots: Array, dealt: Array, n_folds: int
) -> Array:
    """Return the test RMSE of every fold of every repeat. Cell i is in fold `dealt[repeat, slots[i]]`.

    The hull of the block edges lies on or above the true hull, so only cells below it need a second look.
    """
    n, n_blocks = v.size, edges.size - 1
    errors = np.empty((dealt.shape[0], n_folds))
    fold_of = np.empty(n, np.uint8)
    running = np.empty((n_folds, 3))
    at_edge = np.empty((n_folds, n_blocks + 1, 2))
    coarse, hull = np.empty((n_blocks + 1, 3)), np.empty((n + 1, 3))
    kept = np.empty(n_blocks + 1, np.uint32)
    prefix = np.zeros(n + 1)
    for i in range(n):
        prefix[i + 1] = prefix[i] + v[i]

    for repeat in range(dealt.shape[0]):
        for fold in range(n_folds):
            running[fold, 0] = running[fold, 1] = running[fold, 2] = 0.0
        start = 0
        for edge in range(n_blocks + 1):
            stop = edges[edge]
            for cell in range(np.uint64(start), np.uint64(stop)):
                label = fold_of[cell] = dealt[repeat, slots[cell]]
                running[label, 0] += 1
                running[label, 1] += v[cell]
                running[label, 2] += v[cell] * v[cell]
            for fold in range(n_folds):
                at_edge[fold, edge, 0] = stop - running[fold, 0]
                at_edge[fold, edge, 1] = prefix[stop] - running[fold, 1]
            start = stop

        for fold in range(n_folds):
            size = np.int64(0)
            for edge in kept[: _convex_corners(at_edge[fold], kept)]:
                size = _push(coarse, size, np.int64(edge), at_edge[fold, edge, 0], at_edge[fold, edge, 1])
            coarse[0, _POSITION] = 0
            size = _refine(starts, v, edges, blocks, fold_of, fold, at_edge[fold], coarse[:size], hull)
            squares = running[fold, 2] + _misfit(starts, v, prefix, fold_of, fold, hull[:size])
            # What is left of a perfect fit is rounding.
            errors[repeat, fold] = np.sqrt(squares / running[fold, 0]) if squares > 1e-13 * running[fold, 2] else 0.0
    return errors


@kernel
def _convex_corners(points: Array, kept: Array) -> int:
    """List the points that may be on the lower hull, and return their number.

    A point above the line between its neighbours is not. Unlike `_push`, this takes no unpredictable branch.
    """
    size = points.shape[0]
    for i in range(size):
        kept[i] = i
    for _ in range(4):
        left, middle, filled = kept[0], kept[1], np.uint64(1)
        for i in range(2, size):
            right = kept[i]
            rise, run = points[middle, 1] - points[left, 1], points[middle, 0] - points[left, 0]
            kept[filled] = middle
            filled += np.uint64(
                rise * (points[right, 0] - points[middle, 0]) <= (points[right, 1] - points[middle, 1]) * run
            )
            left, middle = middle, right
        kept[filled] = middle
        size = np.int64(filled) + 1
    return size


@kernel
def _refine(
    starts: Array,
    v: Array,
    edges: Array,
    blocks: Array,
    fold_of: Array,
    fold: int,
    at_edge: Array,
    coarse: Array,
    hull: Array,
) -> int:
    """Build the training cells' exact hull from the coarse one and the points below it."""
    size = _push(hull, np.int64(0), np.int64(0), 0.0, 0.0)
    for segment in range(coarse.shape[0] - 1):
        count0, total0 = coarse[segment, _COUNT], coarse[segment, _SUM]
        count1, total1 = coarse[segment + 1, _COUNT], coarse[segment + 1, _SUM]
        slope = (total1 - total0) / (count1 - count0)
        last = int(coarse[segment + 1, _POSITION])
        right = 0.0
        for block in range(np.uint64(coarse[segment, _POSITION]), np.uint64(last)):
            after = block + np.uint64(1)
            left, right = right, at_edge[after, 1] - total0 - slope * (at_edge[after, 0] - count0)
            count, total = at_edge[block, 0], at_edge[block, 1]
            # Going below the segment and back takes more movement than most blocks have.
            if left + right >= blocks[block, 2] + (at_edge[after, 0] - count) * abs(blocks[block, 1] - slope):
                continue
            for cell in range(np.uint64(edges[block]), np.uint64(edges[after] - 1)):
                trains = np.float64(fold_of[cell] != fold)
                count += trains
                total += trains * v[cell]
                following = cell + np.uint64(1)
                if total - total0 < slope * (count - count0) and starts[following]:
                    size = _push(hull, size, np.int64(following), count, total)
        size = _push(hull, size, edges[last], count1, total1)
    return size


@kernel
def _misfit(starts: Array, v: Array, prefix: Array, fold_of: Array, fold: int, hull: Array) -> float:
    """Return Σ(prediction² − 2·prediction·v) over the test cells."""
    n, last = v.size, hull.shape[0] - 1
    result = tested = tested_sum = value = previous = 0.0
    position = opened = 0
    for point in range(1, last + 1):
        previous, opened = value, position
        count = hull[point, _COUNT] - hull[point - 1, _COUNT]
        value = (hull[point, _SUM] - hull[point - 1, _SUM]) / count
        # A step reaches up to the next u that has a training cell.
        position = int(hull[point, _POSITION])
        for cell in range(position, n + 1):
            if starts[cell]:
                position = cell
            if cell < n and fold_of[cell] != fold:
                break
        now, now_sum = position - hull[point, _COUNT], prefix[position] - hull[point, _SUM]
        result += value * (value * (now - tested) - 2 * (now_sum - tested_sum))
        tested, tested_sum = now, now_sum
    if last > 1 and count == 1:
        # R's quirk: exactly at the greatest training u, if one cell alone has it, the step before applies.
        for cell in range(opened, n):
            if cell > opened and starts[cell]:
                break
            if fold_of[cell] == fold:
                result += previous * (previous - 2 * v[cell]) - value * (value - 2 * v[cell])
    return result


@vector_kernel
def fold_means(values: Array, dealt: Array, n_folds: int) -> Array:
    """Return the mean of float32 `values` in every fold of every repeat, to about six digits."""
    means = np.empty((dealt.shape[0], n_folds))
    for repeat in range(dealt.shape[0]):
        for fold in range(n_folds):
            total, count, label = 0.0, 0, np.uint8(fold)
            for start in range(0, values.size, 2048):
                labels, part = dealt[repeat, start : start + 2048], values[start : start + 2048]
                subtotal, members = np.float32(0), np.float32(0)
                for i in range(part.size):
                    inside = np.float32(labels[i] == label)
                    subtotal += inside * part[i]
                    members += inside
                total += subtotal
                count += int(members)
            means[repeat, fold] = total / count
    return means
