"""Each cell's share of Spearman's and Kendall's correlations: the scores of SKCS."""

from dataclasses import dataclass

import numpy as np

from ..._runtime.jit import kernel
from ..arrays import Array, Floats
from .order import Ranks


@dataclass(frozen=True)
class Concordance:
    """Per-cell scores, and the correlations that they decompose."""

    s: Floats
    k: Floats
    rho: float
    tau: float


def concordance(x: Ranks, y: Ranks) -> Concordance:
    """Score every cell in O(n log n)."""
    n = x.level.size
    net = net_concordant(x, y)
    x_untied, y_untied = (n - x.sizes[x.level]).astype(np.float64), (n - y.sizes[y.level]).astype(np.float64)
    tau = net.sum() / np.sqrt(x_untied.sum() * y_untied.sum())
    return Concordance(*scores(n, x.average, y.average, net, x_untied * y_untied), spearman(x, y), float(tau))


def scores(n: int, x_ranks: Floats, y_ranks: Floats, net: Floats, untied: Floats) -> tuple[Floats, Floats]:
    """Return the two scores of cells among n. `untied` is the product of their untied pairs in x and in y."""
    middle = (n + 1) / 2
    return 4 * (x_ranks - middle) * (y_ranks - middle) / (n - 1) ** 2, net / np.sqrt(np.maximum(untied, 1))


def spearman(x: Ranks, y: Ranks) -> float:
    """Return Spearman's correlation."""
    middle = (x.level.size + 1) / 2
    a, b = x.average - middle, y.average - middle
    return float(np.sum(a * b) / np.sqrt(np.sum(a * a) * np.sum(b * b)))


def net_concordant(x: Ranks, y: Ranks) -> Floats:
    """Return each cell's concordant less its discordant pairs."""
    net = np.empty(x.order.size)
    net[x.order] = net_concordant_in_order(x.sizes, y.level[x.order], y.sizes)
    return net


@kernel
def net_concordant_in_order(x_sizes: Array, y_level: Array, y_sizes: Array) -> Array:
    """Go up the x levels, keeping the y levels seen in a Fenwick tree. Cells come in the order of x.

    With B(S) = Σ sign(yᵢ − yⱼ) over j in S, the net count is B(x below) − B(x above), which equals
    B(x below) + B(x not above) − B(all): one sweep is enough.
    """
    n, n_levels = y_level.size, y_sizes.size
    counts = np.zeros((3, n_levels + 1), np.int32)
    tree, seen, overall = counts[0], counts[1], counts[2]
    below = 0
    for level in range(n_levels):
        overall[level] = 2 * below + y_sizes[level] - n
        below += y_sizes[level]
    net = np.empty(n)
    start = 0
    for size in x_sizes:
        stop = start + size
        for i in range(start, stop):
            before = _balance(tree, seen, y_level[i]) - start
            net[i] = (2 * before if size == 1 else before) - overall[y_level[i]]
        for i in range(start, stop):
            _insert(tree, seen, y_level[i])
        if size > 1:
            for i in range(start, stop):
                net[i] += _balance(tree, seen, y_level[i]) - stop
        start = stop
    return net


@kernel
def _balance(tree: Array, seen: Array, level: int) -> int:
    """Return twice the cells seen below a level, plus those at it."""
    below, node = 0, np.int64(level)
    while node > 0:
        below += tree[np.uint64(node)]
        node &= node - 1
    return 2 * below + seen[level]


@kernel
def _insert(tree: Array, seen: Array, level: int) -> None:
    seen[np.uint64(level)] += 1
    node = np.int64(level) + 1
    while node < tree.size:
        tree[np.uint64(node)] += 1
        node += node & -node


@kernel
def correlations_with(x: Array, targets: Array, rows: Array, untied: Array) -> tuple[Array, Array]:
    """Return a vector's products with some rows of `targets`, and Kendall's tau-b with them.

    All are centred ranks, and so need no sort. `untied` is Σ t(n − t) over each target's ties.

    The lowest level of x, which is most of a sparse gene, is left out of the sweep. A cell's centred rank is its net
    count against all cells. Among the other cells those cancel, so their sum is the net count against that level.
    """
    n = x.size
    ends, order = np.zeros(n + 1, np.int64), np.empty(n, np.uint32)
    for cell in range(n):
        ends[((np.int64(x[cell]) + n - 1) >> 1) + 1] += 1
    sizes = ends[ends > 0]
    for place in range(n):
        ends[place + 1] += ends[place]
    for cell in range(n):
        own = (np.int64(x[cell]) + n - 1) >> 1
        order[ends[own]] = cell
        ends[own] += 1
    lowest, others, x_untied = np.float64(x[order[0]]), order[sizes[0] :], 0.0
    for size in sizes:
        x_untied += np.float64(size) * (n - size)

    products, taus, levels = np.empty(rows.size), np.empty(rows.size), np.empty(others.size, np.int32)
    for number in range(rows.size):
        counts = np.zeros((2, n + 1), np.int32)
        y, tree, seen, product, net, start = targets[rows[number]], counts[0], counts[1], 0.0, np.int64(0), 0
        for i in range(others.size):
            centred = y[others[i]]
            product += (x[others[i]] - lowest) * centred
            net += np.int64(centred)
            levels[i] = (np.int64(centred) + n - 1) >> 1
        for size in sizes[1:]:
            for i in range(np.uint64(start), np.uint64(start + size)):
                net += _balance(tree, seen, levels[i]) - start
            for i in range(np.uint64(start), np.uint64(start + size)):
                _insert(tree, seen, levels[i])
            start += size
        products[number], taus[number] = product, 2 * net / np.sqrt(x_untied * untied[rows[number]])
    return products, taus
