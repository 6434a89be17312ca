"""From a network to its programs.

Cliques of the network seed the search. Genes that point the same way in the space of the network's leading factors
start as one program, and every gene then joins the programs whose scores it follows.
"""

from dataclasses import dataclass

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.linalg import eigh
from scipy.optimize import nnls
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import squareform

from ..arrays import Bools, Floats, Ints
from .network import Network

_SEED_Z, _SEED_R = 2.5, 0.03
_MEMBER_Z = 4.0
_MIN_MEAN_R = 0.05
"""Among a program's 20 strongest genes. Given enough cells, the least flaw in the adjustment would pass a test."""
_SAME_DIRECTION = 0.65
"""The mean cosine at which two groups of genes start as one."""
_REDUNDANT = 0.6
_MIN_LOADING, _MIN_FOLD = 0.4, 0.7
"""A member has this share of the five strongest genes' correlation with the program, or of their fold change."""
_SHARED_LOADING, _MAX_SHARING = 0.5, 0.6
"""A gene also joins a program that it follows half as much as its own, unless the two are too alike to tell."""
_MAX_FACTORS = 60
_ROUNDS = 3


@dataclass(frozen=True)
class Program:
    """Genes, strongest first, and each one's correlation with the program's activity."""

    genes: Ints
    weights: Floats


def find_programs(network: Network, *, min_size: int, max_size: int) -> list[Program]:
    """Return the programs that exceed chance, strongest first."""
    programs = [_weigh(network.r, genes) for part in _cliques(network) for genes in _directions(network, part)]
    programs = [program for program in programs if program.genes.size >= min(min_size, 4)]
    for _ in range(_ROUNDS):
        if programs:
            programs = _recruit(network, _drop_redundant(network.r, programs), max_size)
        programs = [
            program for program in programs if program.genes.size >= min_size and _exceeds_chance(network, program)
        ]
    return sorted(programs, key=_strength, reverse=True)


def _cliques(network: Network) -> list[Ints]:
    """Return the connected parts of the graph whose every edge is in two triangles, which chance edges hardly are."""
    n_genes = len(network.r)
    edges = np.flatnonzero(network.z > _SEED_Z)
    first, second = np.divmod(edges[network.r.ravel()[edges] > _SEED_R], n_genes)
    while True:
        bits = np.zeros((n_genes, -(-n_genes // 64) * 64), bool)
        bits[first, second] = True
        rows = np.packbits(bits, axis=1).view(np.uint64)
        common = np.zeros(first.size, np.int32)
        for words in rows.T.copy():
            common += np.bitwise_count(words[first] & words[second])
        first, second, n_dropped = first[common >= 2], second[common >= 2], np.count_nonzero(common < 2)
        if n_dropped <= 0.01 * first.size:
            break
    labels = connected_components(csr_array((np.ones(first.size, bool), (first, second)), network.r.shape))[1]
    return [np.flatnonzero(labels == label) for label in np.unique(labels[first])]


def _directions(network: Network, genes: Ints) -> list[Ints]:
    """Group genes by the angle between their loadings, which does not depend on how well each is measured."""
    r = network.r[np.ix_(genes, genes)].astype(np.float64)
    np.fill_diagonal(r, _shared_variances(r))
    sizes, vectors = eigh(r, subset_by_index=[max(genes.size - _MAX_FACTORS, 0), genes.size - 1])
    ratio = genes.size / network.n_free
    is_factor = sizes > max(1.15 * (2 * np.sqrt(ratio) + ratio), 4 * _SEED_R)  # beyond the eigenvalues of noise
    if is_factor.sum() < 2:
        return [genes]
    loadings = vectors[:, is_factor] * np.sqrt(sizes[is_factor])
    loadings /= np.maximum(np.linalg.norm(loadings, axis=1, keepdims=True), 1e-12)
    tree = linkage(squareform(np.maximum(1 - loadings @ loadings.T, 0), checks=False), "average")
    labels = fcluster(tree, 1 - _SAME_DIRECTION, "distance")
    return [genes[labels == label] for label in np.flatnonzero(np.bincount(labels) >= 3)]


def _shared_variances(r: Floats) -> Floats:
    """Estimate how much of each gene's variance is shared, from its three best partners and theirs."""
    count = min(3, len(r) - 1)
    best = np.argpartition(r, -count, axis=1)[:, -count:]
    strength = np.maximum(np.take_along_axis(r, best, axis=1).mean(axis=1), 1e-6)
    return strength**2 / strength[best].mean(axis=1)


def _weigh(r: Floats, genes: Ints) -> Program:
    """Fit one factor to the genes' correlations with each other, without their own variances."""
    within = r[np.ix_(genes, genes)].astype(np.float64)
    weights = np.full(genes.size, np.sqrt(max(within.mean(), 1e-4)))
    for _ in range(12):
        weights = np.clip((weights + within @ weights / (weights @ weights - weights**2)) / 2, 1e-3, 1)
    order = np.argsort(-weights, kind="stable")
    return Program(genes[order], weights[order])


def _weights(programs: list[Program], n_genes: int) -> Floats:
    weights = np.zeros((n_genes, len(programs)), np.float32)
    for column, program in zip(weights.T, programs, strict=True):
        column[program.genes] = program.weights
    return weights


def _times(symmetric: Floats, weights: Floats) -> Floats:
    """Multiply by weights of which most rows are 0."""
    members = np.flatnonzero(weights.any(axis=1))
    return symmetric[members].T @ weights[members]


def _activity_correlations(r: Floats, weights: Floats) -> Floats:
    """Return programs × programs, free of the noise in their scores."""
    squares = np.sum(weights**2, axis=0)
    expected = np.outer(squares, squares) - (weights**2).T @ weights**2
    return np.clip(weights.T @ _times(r, weights) / expected, -1, 1)


def _drop_redundant(r: Floats, programs: list[Program]) -> list[Program]:
    """Drop, weakest first, the programs whose activity is mostly a sum of the others'. Their genes then join those."""
    programs = sorted(programs, key=_strength, reverse=True)
    between = _activity_correlations(r, _weights(programs, len(r))).astype(np.float64)
    sizes, vectors = np.linalg.eigh(between)
    activities = (vectors * np.sqrt(np.maximum(sizes, 0))).T
    activities /= np.linalg.norm(activities, axis=0)
    kept = list(range(len(programs)))
    for number in reversed(range(len(programs))):
        others = [other for other in kept if other != number]
        if others and 1 - nnls(activities[:, others], activities[:, number])[1] ** 2 > _REDUNDANT:
            kept = others
    return [programs[number] for number in kept]


def _strength(program: Program) -> float:
    return float(np.sum(program.weights**2))


def _recruit(network: Network, programs: list[Program], max_size: int) -> list[Program]:
    """Give each gene to the program that it follows most, and to a second if it follows that about as much."""
    r, genes = network.r, np.arange(len(network.r))
    weights = _weights(programs, genes.size)
    # Sums over the other genes of a program: a gene's own noise must not count for it.
    products, squares = _times(r, weights), np.sum(weights**2, axis=0) - weights**2
    loadings = products / squares
    score_variance = squares + np.sum(weights * products, axis=0) - 2 * weights * products
    z = _times(network.z, weights) / np.sqrt(np.maximum(score_variance, squares))
    follows: Bools = z > _MEMBER_Z
    main = np.argmax(np.where(follows, loadings, -np.inf), axis=1)

    between, own = _activity_correlations(r, weights)[main], loadings[genes, main][:, None]
    rest = np.maximum(1 - between**2, 1e-6)
    other, kept = (loadings - between * own) / rest, (own - between * loadings) / rest
    is_shared = (
        (other > _SHARED_LOADING * kept) & (z * other * np.sqrt(rest) > _MEMBER_Z * loadings) & (between < _MAX_SHARING)
    )
    is_member = follows & (is_shared | (np.arange(len(programs)) == main[:, None]))
    # A rarely detected gene shows little of a fold change: its loading grows with the root of its mean count.
    folds = loadings / np.sqrt(-np.log1p(-np.minimum(network.detected, 0.95)))[:, None]
    found = []
    for members, strength, fold in zip(is_member.T, loadings.T, folds.T, strict=True):
        ranked = genes[members][np.argsort(-strength[members], kind="stable")]
        if ranked.size >= 3:
            is_strong = strength[ranked] >= _MIN_LOADING * strength[ranked[:5]].mean()
            is_steep = fold[ranked] >= _MIN_FOLD * np.median(fold[ranked[:5]])
            found.append(_weigh(r, np.sort(ranked[is_strong | is_steep][:max_size])))
    return found


def _exceeds_chance(network: Network, program: Program) -> bool:
    """Whether the pairs' summed z is beyond the best of all sets of this size by chance, and their r large enough."""
    size, n_genes = program.genes.size, len(network.r)
    z = network.among(program.genes).z.sum() / np.sqrt(2 * size * (size - 1))
    return bool(
        z**2 / 2 > size * (1 + np.log(n_genes / size)) + 5 and network.among(program.genes[:20]).mean_r > _MIN_MEAN_R
    )
