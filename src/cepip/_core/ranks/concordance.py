"""Each cell's share of Spearman's and Kendall's correlations: the scores of SKCS."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Array, Floats
from ..jit import kernel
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


def kendall_with(x: Ranks, centred_ranks: Floats) -> float:
    """Return Kendall's tau-b with a vector that is given as 2·rank − (n + 1), and so needs no sort."""
    return _kendall(x.order, x.sizes, centred_ranks)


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
def _kendall(x_order: Array, x_sizes: Array, centred_ranks: Array) -> float:
    """Sum over cells what `net_concordant_in_order` counts below them.

    The lowest x level, most of a sparse gene, has nothing below it, and enters the tree in linear time.
    """
    n = x_order.size
    counts = np.zeros((3, n + 1), np.int32)
    tree, seen, level = counts[0], counts[1], counts[2]
    for i in range(n):
        level[i] = (np.int64(centred_ranks[np.uint64(x_order[i])]) + n - 1) >> 1
    start = x_sizes[0]
    for i in range(start):
        seen[np.uint64(level[i])] += 1
    for node in range(1, n + 1):
        tree[node] += seen[node - 1]
        if node + (node & -node) <= n:
            tree[np.uint64(node + (node & -node))] += tree[node]
    net, x_untied, y_untied = 0, np.float64(start) * (n - start), 0.0
    for size in x_sizes[1:]:
        for i in range(start, start + size):
            net += _balance(tree, seen, level[i]) - start
        for i in range(start, start + size):
            _insert(tree, seen, level[i])
        start += size
        x_untied += np.float64(size) * (n - size)
    for size in seen:
        y_untied += np.float64(size) * (n - size)
    return 2 * net / np.sqrt(x_untied * y_untied)


@kernel
def _insert(tree: Array, seen: Array, level: int) -> None:
    seen[np.uint64(level)] += 1
    node = np.int64(level) + 1
    while node < tree.size:
        tree[np.uint64(node)] += 1
        node += node & -node
