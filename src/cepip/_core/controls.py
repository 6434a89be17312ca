"""Control gene sets: how much the GOI explains of genes that are merely like its partners."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse
from scipy.special import logit

from .arrays import Floats, Ints
from .errors import AnalysisError, check_number
from .matrix import Matrix, Tile, dense_batches
from .totals import Totals


@dataclass(frozen=True)
class ControlSettings:
    """The arguments of `tl.controls`."""

    n_sets: int = 100
    pool_size: int = 25
    alpha: float = 0.05
    min_de: float = 0.05

    def __post_init__(self) -> None:
        check_number("alpha", self.alpha, 1e-6, 1)
        check_number("n_sets", self.n_sets, np.ceil(1 / self.alpha - 1), whole=True)
        check_number("pool_size", self.pool_size, 2, whole=True)
        check_number("min_de", self.min_de, 0, 1)


def matched_sets(totals: Totals, n_cells: int, partners: Ints, goi: Ints, settings: ControlSettings, seed: int) -> Ints:
    """Draw sets × partners: for each partner, one of the genes nearest to it in mean expression and detection."""
    mean, detected = totals.sums[0] / n_cells, totals.positive[0]
    others = np.setdiff1d(np.flatnonzero(detected), np.append(partners, goi))
    if others.size < (needed := settings.pool_size + partners.size):
        raise AnalysisError(f"only {others.size} other genes are expressed, and matching needs {needed}")
    features = np.column_stack([np.log(mean + 1e-9), logit((detected + 0.5) / (n_cells + 1))])
    features /= features[others].std(axis=0) + 1e-12
    distances = np.linalg.norm(features[partners, None] - features[others], axis=2)
    nearest = others[np.argsort(distances, axis=1, kind="stable")[:, :needed]]
    rng = np.random.default_rng(seed)
    sets: dict[frozenset[int], list[int]] = {}
    # With one or two partners, draws repeat, and counting them again would make p too small.
    for _ in range(10 * settings.n_sets):
        genes: list[int] = []
        for pool, place in zip(nearest.tolist(), rng.integers(settings.pool_size, size=partners.size), strict=True):
            genes.append([gene for gene in pool if gene not in genes][place])
        sets[frozenset(genes)] = genes
        if len(sets) == settings.n_sets:
            break
    if 1 / (1 + len(sets)) > settings.alpha:
        raise AnalysisError(f"{len(sets)} distinct sets cannot give a p of {settings.alpha}; raise `pool_size`")
    return np.array(list(sets.values()))


def depth_terms(depth: Floats, covariates: Floats) -> Floats:
    """Return the powers of log depth, up to the cube, that the covariates do not already hold.

    Log values level off where counts run out, so a straight line in log depth would leave some of its effect.
    """
    logged = np.log1p(depth)
    held = np.column_stack([np.ones(depth.size), covariates])
    for power in np.vander(logged - logged.mean(), 4, increasing=True).T[1:]:
        rest = power - held @ np.linalg.lstsq(held, power)[0]
        if rest.std() > 1e-6 * power.std() > 0:
            held = np.column_stack([held, rest])
    return held[:, 1 + covariates.shape[1] :]


def set_means(matrix: Matrix, sets: list[Ints]) -> Iterator[Floats]:
    """Yield the sets' composites as sets × cells, as many at a time as one pass can hold."""
    for batch in dense_batches(np.full(len(sets), matrix.shape[0])):
        genes, rows = np.unique(np.concatenate(sets[batch]), return_inverse=True)
        sizes = np.array([members.size for members in sets[batch]])
        shares = sparse.csr_array((np.repeat(1 / sizes, sizes), (rows, np.repeat(np.arange(sizes.size), sizes))))
        means = np.zeros((sizes.size, matrix.shape[0]))
        for cells, part in matrix.take_genes(genes).map(partial(_tile_means, shares)):
            means[:, cells] += part.T
        yield means


def _tile_means(shares: sparse.csr_array, tile: Tile) -> tuple[slice, Floats]:
    return tile.cells, (tile.values @ shares[tile.genes]).toarray()


def share_explained(y: Floats, codes: Ints) -> float:
    """Return the share of y's variance that lies between levels, less what chance gives. −1 counts as a level."""
    sizes = np.bincount(codes + 1)
    within = np.sum((y - (np.bincount(codes + 1, y) / np.maximum(sizes, 1))[codes + 1]) ** 2)
    free = y.size - np.count_nonzero(sizes)
    return float(1 - within / free / y.var(ddof=1)) if free else 0.0


def judge(de: float, matched: Floats, de_adjusted: float, settings: ControlSettings) -> dict[str, float | bool | str]:
    """Compare the real DE with the matched sets', and say in words whether the relation is real."""
    p = (1 + np.count_nonzero(matched >= de)) / (1 + matched.size) if matched.size else np.nan
    survives_depth = de_adjusted >= settings.min_de
    if p > settings.alpha:
        verdict = "the relation is no stronger than with matched genes"
    elif np.isnan(de_adjusted):
        verdict = "the relation could not be adjusted for depth"
    elif not survives_depth:
        verdict = "little of the relation is left after adjusting for depth"
    elif matched.size:
        verdict = "the relation is stronger than with matched genes, and remains after adjusting for depth"
    else:
        verdict = "the relation remains after adjusting for depth, but could not be compared with matched genes"
    return {
        "controls_pval": p,
        "controls_median_de": float(np.median(matched)) if matched.size else np.nan,
        "controls_de_depth_adjusted": de_adjusted,
        "controls_real": bool(p <= settings.alpha and survives_depth),
        "controls_verdict": verdict,
    }
