"""Tests of order and dependence, each in O(n log n) per permutation."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from ..._runtime.jit import kernel
from ..._runtime.parallel import progress
from ..arrays import Array, Floats, Ints
from .concordance import net_concordant_in_order
from .order import rank


@dataclass(frozen=True)
class TestResult:
    """A statistic and its p. `permutations` is 0 for an asymptotic p."""

    __test__ = False

    statistic: float
    p: float
    permutations: int


def jonckheere_terpstra(values: Floats, classes: Ints, permutations: int, rng: np.random.Generator) -> TestResult:
    """Test whether values fall over the classes 0 to 3."""
    ranks = rank(values)
    ordered = classes[ranks.order].astype(np.uint8)

    def negated(labels: Array) -> Floats:
        return -_ordered_pairs(labels, ranks.sizes)

    statistic = -float(negated(ordered[None])[0])
    if permutations:
        return TestResult(statistic, _permutation_p(negated, ordered, permutations, rng), permutations)
    from scipy.stats import kendalltau

    return TestResult(statistic, float(kendalltau(classes, values, alternative="less", method="asymptotic").pvalue), 0)


def hoeffding(x: Floats, y: Floats, permutations: int, rng: np.random.Generator) -> TestResult:
    """Test independence by 30 times Hoeffding's D, with Hollander and Wolfe's rule for ties."""
    x_ranks, y_ranks = rank(x), rank(y)
    n = float(x.size)
    r = x_ranks.average[x_ranks.order]
    level_ranks = np.cumsum(y_ranks.sizes) - (y_ranks.sizes - 1) / 2

    def statistics(levels: Array) -> Floats:
        s = level_ranks[levels]
        net = np.stack([net_concordant_in_order(x_ranks.sizes, row, y_ranks.sizes) for row in levels])
        below = (net + 2 * (r + s) - n - 3) / 4  # the bivariate rank less 1
        d1 = np.sum(below * (below - 1), axis=1)
        d2 = ((s - 1) * (s - 2)) @ ((r - 1) * (r - 2))
        d3 = ((s - 2) * below) @ (r - 2)
        return 30 * ((n - 2) * (n - 3) * d1 + d2 - 2 * (n - 2) * d3) / (n * (n - 1) * (n - 2) * (n - 3) * (n - 4))

    ordered = y_ranks.level[x_ranks.order]
    statistic = float(statistics(ordered[None])[0])
    if permutations:
        return TestResult(statistic, _permutation_p(statistics, ordered, permutations, rng), permutations)
    # n·D tends to Σ(χ² − 1)/(π⁴j²k²); Pearson's approximation matches three of its cumulants.
    second, third = 1 / 90**2, 1 / 945**2
    df = second**3 / third**2
    return TestResult(statistic, float(chdtrc(df, max(0.0, n * statistic / 30 * np.sqrt(df / second) + df))), 0)


def distance_correlation(x: Floats, y: Floats, permutations: int, rng: np.random.Generator) -> TestResult:
    """Test independence by the distance correlation (the V-statistic, not squared)."""
    n = x.size
    x_ranks, y_ranks = rank(x), rank(y)
    xs, ys = x[x_ranks.order] - x.mean(), y[y_ranks.order] - y.mean()
    x_rows, y_rows = _mean_distances(xs), _mean_distances(ys)

    def covariances(places: Array) -> Floats:
        products = _distance_products(xs, ys, places) / n**2
        return products - 2 * (y_rows[places] @ x_rows) / n + x_rows.mean() * y_rows.mean()

    def variance(values: Floats, rows: Floats) -> float:
        return float(2 * values.var() - 2 * np.mean(rows**2) + rows.mean() ** 2)

    if x_ranks.sizes.size == 1 or y_ranks.sizes.size == 1:
        return TestResult(0.0, 1.0, permutations)
    ordered = np.argsort(y_ranks.order)[x_ranks.order]
    covariance = max(float(covariances(ordered[None])[0]), 0.0)
    statistic = float(np.sqrt(covariance / np.sqrt(variance(xs, x_rows) * variance(ys, y_rows))))
    if permutations:
        return TestResult(statistic, _permutation_p(covariances, ordered, permutations, rng), permutations)
    # Székely, Rizzo and Bakirov's (2007) bound, which is conservative.
    return TestResult(statistic, float(chdtrc(1, n * covariance / (x_rows.mean() * y_rows.mean()))), 0)


def _mean_distances(ordered: Floats) -> Floats:
    n = ordered.size
    return ((2 * np.arange(1, n + 1) - n) * ordered + ordered.sum() - 2 * np.cumsum(ordered)) / n


def _permutation_p(
    statistics: Callable[[Array], Floats], observed: Array, permutations: int, rng: np.random.Generator
) -> float:
    threshold = statistics(observed[None])[0]
    threshold -= 1e-12 * abs(threshold)
    batch = max(1, 2**17 // observed.nbytes)  # so that a batch stays in the cache
    as_extreme = 0
    for done in progress(range(0, permutations, batch), "Permutations"):
        words = rng.bit_generator.random_raw((min(batch, permutations - done), observed.size // 2 + 1)).view(np.uint32)
        as_extreme += int(np.sum(statistics(_shuffles(observed, words)) >= threshold))
    return (1 + as_extreme) / (1 + permutations)


@kernel
def _shuffles(values: Array, words: Array) -> Array:
    """Shuffle once per row of random words, several times faster than `Generator.permuted`."""
    shuffled = np.empty((words.shape[0], values.size), values.dtype)
    for row in range(words.shape[0]):
        for i in range(values.size):
            other = (np.uint64(words[row, i]) * np.uint64(i + 1)) >> np.uint64(32)
            shuffled[row, i] = shuffled[row, other]
            shuffled[row, other] = values[i]
    return shuffled


@kernel
def _ordered_pairs(classes: Array, sizes: Array) -> Array:
    """Count pairs in which the earlier class has the lower value, ties as half. Rows come in the order of value."""
    pairs = np.empty(classes.shape[0])
    for row in range(classes.shape[0]):
        doubled = start = seen0 = seen1 = seen2 = 0
        for size in sizes:
            upto0 = upto1 = upto2 = 0
            for i in range(np.uint64(start), np.uint64(start + size)):
                label = classes[row, i]
                upto0, upto1, upto2 = upto0 + (label < 1), upto1 + (label < 2), upto2 + (label < 3)
            doubled += (upto1 - upto0) * (2 * seen0 + upto0) + (upto2 - upto1) * (2 * seen1 + upto1)
            doubled += (size - upto2) * (2 * seen2 + upto2)
            seen0, seen1, seen2, start = seen0 + upto0, seen1 + upto1, seen2 + upto2, start + size
        pairs[row] = doubled / 2
    return pairs


@kernel
def _distance_products(x: Array, y: Array, places: Array) -> Array:
    """Return Σ|xᵢ − xⱼ||yᵢ − yⱼ| for each row, which pairs sorted x with places in sorted y."""
    n = x.size
    result = np.zeros(places.shape[0])
    for row in range(places.shape[0]):
        tree = np.zeros((n + 1, 4))  # count, Σx, Σy and Σxy; row 0 holds those of all cells so far
        for i in range(n):
            a, b = x[i], y[places[row, i]]
            total = -(tree[0, 0] * a * b - tree[0, 1] * b - tree[0, 2] * a + tree[0, 3])
            node = places[row, i]
            while node > 0:
                total += 2 * (tree[node, 0] * a * b - tree[node, 1] * b - tree[node, 2] * a + tree[node, 3])
                node &= node - 1
            result[row] += 2 * total
            while node <= n:
                tree[node, 0] += 1
                tree[node, 1] += a
                tree[node, 2] += b
                tree[node, 3] += a * b
                node = node + (node & -node) if node else places[row, i] + 1
    return result
