"""Control gene sets: how much the GOI explains of genes that are merely like its partners."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from ..._runtime.errors import AnalysisError, check_number
from ..._runtime.limits import LIMITS, check_count
from ..arrays import Floats, Ints
from ..blocks.totals import Totals
from ..covariates import Covariates, Term
from ..partners.adjusted import depth_powers
from ..ranks.order import stable_order
from .verdict import MOSTLY

AT_ONCE = 256
"""Sets or shuffles in a batch, so that memory does not grow with their number."""


@dataclass(frozen=True)
class ControlSettings:
    """The arguments of `tl.controls`."""

    n_sets: int = 100
    n_shuffles: int | None = None
    pool_size: int = 25
    alpha: float = 0.05
    min_de: float = 0.01

    def __post_init__(self) -> None:
        check_number("alpha", self.alpha, 1 / LIMITS["n_sets"], 1)
        check_count("n_sets", self.n_sets, np.ceil(1 / self.alpha - 1))
        check_count("n_shuffles", self.shuffle_count, np.ceil(1 / self.alpha - 1))
        check_count("pool_size", self.pool_size, 2)
        check_number("min_de", self.min_de, 0, 1)

    @property
    def shuffle_count(self) -> int:
        """By default 99, or as many as `alpha` needs."""
        return max(99, int(np.ceil(1 / self.alpha - 1))) if self.n_shuffles is None else self.n_shuffles


def matched_sets(
    totals: Totals, n_cells: int, partners: Ints, unfit: Ints, settings: ControlSettings, seed: int
) -> Ints:
    """Draw sets × partners: for each partner, one of the genes nearest to it in mean expression and detection."""
    mean, detected = totals.sums[0] / n_cells, totals.positive[0]
    others = np.setdiff1d(np.flatnonzero(detected), np.append(partners, unfit))
    if others.size < (needed := settings.pool_size + partners.size):
        raise AnalysisError(f"only {others.size} other genes are expressed, and matching needs {needed}")
    features = np.column_stack([np.log(mean + 1e-9), logit((detected + 0.5) / (n_cells + 1))])
    features /= features[others].std(axis=0) + 1e-12
    rng = np.random.default_rng(seed)
    sets: dict[frozenset[int], Ints] = {}
    # With one or two partners, draws repeat, and counting them again would make p too small.
    for _ in range(10):
        places = rng.integers(settings.pool_size, size=(settings.n_sets, partners.size))
        batches = np.split(places, range(AT_ONCE, len(places), AT_ONCE))
        for genes in others[np.vstack([_draw_distinct(features[partners], features[others], at) for at in batches])]:
            if len(sets) < settings.n_sets:
                sets[frozenset(genes.tolist())] = genes
        if len(sets) == settings.n_sets:
            break
    if 1 / (1 + len(sets)) > settings.alpha:
        raise AnalysisError(f"{len(sets)} distinct sets cannot give a p of {settings.alpha}; raise `pool_size`")
    return np.array(list(sets.values()))


def _draw_distinct(partners: Floats, others: Floats, places: Ints) -> Ints:
    """For each set and partner, take the gene at a given place among the nearest that the set does not yet hold."""
    drawn, taken = np.empty_like(places), np.zeros((len(places), len(others)), bool)
    for number, features in enumerate(partners):
        nearest = stable_order(np.hypot(*(others - features).T))
        width = 2 * (1 + places[:, number].max())
        while not (reached := np.cumsum(~taken[:, nearest[:width]], axis=1) > places[:, number, None])[:, -1].all():
            width *= 4
        drawn[:, number] = nearest[reached.argmax(axis=1)]
        taken[np.arange(len(places)), drawn[:, number]] = True
    return drawn


def with_depth(covariates: Covariates, depth: Floats) -> Covariates:
    """Add the powers of log depth, up to the cube, that the covariates do not already hold."""
    held = np.column_stack([np.ones(depth.size), covariates.values])
    for power in depth_powers(depth).T:
        rest = power - held @ np.linalg.lstsq(held, power)[0]
        if rest.std() > 1e-6 * power.std() > 0:
            held = np.column_stack([held, rest])
    added = held[:, 1 + len(covariates.terms) :]
    return covariates.joined(Covariates(added, [Term(f"log depth {number + 1}") for number in range(added.shape[1])]))


def share_explained(y: Floats, codes: Ints) -> float:
    """Return the share of y's variance that lies between levels, less what chance gives. −1 counts as a level."""
    sizes = np.bincount(codes + 1)
    within = np.sum((y - (np.bincount(codes + 1, y) / np.maximum(sizes, 1))[codes + 1]) ** 2)
    free = y.size - np.count_nonzero(sizes)
    return float(1 - within / free / y.var(ddof=1)) if free else 0.0


def closest_grouping(y: Floats, groupings: Mapping[str, Ints]) -> tuple[str, float]:
    """Return the grouping that y follows most, and the share of y that it explains.

    Donors hold whatever their condition or batch explains, so of groupings that do as well, the coarsest is named.
    """
    shares = {name: share_explained(y, codes) for name, codes in groupings.items()}
    best = max(shares.values())
    least = min(max(0.9 * best, MOSTLY if best >= MOSTLY else 0), best)
    near = [name for name, share in shares.items() if share >= least]
    closest = min(near, key=lambda name: (np.unique(groupings[name]).size, -shares[name]))
    return closest, shares[closest]


def closest_column(y: Floats, groupings: Mapping[str, Ints], numbers: Mapping[str, Floats]) -> tuple[str, float]:
    """Return the grouping, or the number by a straight line, that explains most of y."""
    found = [closest_grouping(y, groupings)] if groupings and y.std() > 0 else []
    for name, values in numbers.items():
        known = np.isfinite(values)
        if 2 * known.sum() > y.size and values[known].std() * y[known].std() > 0:
            found.append((name, float(np.corrcoef(values[known], y[known])[0, 1] ** 2)))
    return max(found, key=lambda item: item[1], default=("", np.nan))


def is_copy(codes: Ints, labels: Ints) -> bool:
    """Whether a grouping is the same as some labels of three or more levels, as a renamed copy of them is."""
    n_levels = np.unique(labels).size
    return n_levels > 2 and np.unique(codes).size == n_levels == np.unique(codes * 8 + labels).size


def empirical_p(observed: float, null: Floats) -> float:
    """Return the share of a null's draws, the observed one among them, that are at least as great."""
    return (1 + np.count_nonzero(null >= observed)) / (1 + null.size) if null.size else np.nan
