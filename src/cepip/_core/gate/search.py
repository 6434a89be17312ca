"""The gate of CMRF: remove the worst candidates until the pool predicts as well as the anchors do."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.special import ndtr

from ..arrays import Floats, Ints
from ..errors import AnalysisError, arg, check_choice, check_number
from ..limits import MAX_FOLD_FITS, check_count, check_product
from ..memory import check_fits
from ..parallel import progress, thread_pool
from ..ranks.order import normal_p, signed_ranks, stable_order
from .crossval import CrossValidator, Dealer, Pool
from .isotonic import isotonic_fit, level_starts

Search = Literal["fast", "exhaustive"]

_SAFE_MARGIN = 6.0
"""Standard errors by which dRMSE's trend must exceed BV before the steps up to there are taken to fail."""
_NEGLIGIBLE = 1e-8
"""The chance of passing below which a step needs no exact value."""


@dataclass(frozen=True)
class GateSettings:
    """The arguments of `tl.cmrf`."""

    folds: int = 5
    repeats: int = 40
    seed: int = 42
    alpha: float = 0.05
    search: Search = "fast"

    def __post_init__(self) -> None:
        check_number("folds", self.folds, 2, 255, whole=True)
        check_count("repeats", self.repeats, 1)
        check_product(MAX_FOLD_FITS, folds=self.folds, repeats=self.repeats)
        check_number("seed", self.seed, -(2**31), 2**31, whole=True)
        check_number("alpha", self.alpha, 0, 1)
        check_choice("search", self.search, Search)


@dataclass(frozen=True)
class Trial:
    """The cross-validation of the pool after some removals."""

    n_removed: int
    errors: Floats
    p: float
    effect: float
    fails: bool


@dataclass(frozen=True)
class Snapshot:
    """What the plots show of a step."""

    step: Trial
    fold_sizes: Ints
    strata_ends: Floats
    """The greatest u of each stratum."""
    curve: tuple[Floats, Floats]


@dataclass(frozen=True)
class Gate:
    """The outcome. Per-candidate arrays are in cell order."""

    n_removed: int
    removal_order: Ints
    """Each candidate's place in the queue, from 1."""
    residuals: Floats
    bv: float
    anchors: Snapshot
    first: Snapshot
    last: Snapshot
    history: list[Trial]
    """The steps up to the last that were evaluated exactly. Those that were walked past have no `errors`."""


class _Judge:
    """Compares steps with the anchors' own errors, and remembers them."""

    def __init__(self, validator: CrossValidator, n_candidates: int, alpha: float) -> None:
        self.validator, self.alpha = validator, alpha
        self.baseline = validator.errors(n_candidates)
        low, self.median, high = np.quantile(self.baseline, [0.25, 0.5, 0.75])
        self.tolerance = high - low
        """BV in the units of RMSE."""
        self.se = self.baseline.std() / np.sqrt(self.baseline.size)
        self.steps = {n_candidates: Trial(n_candidates, self.baseline, 1.0, 0.0, False)}

    def __call__(self, n_removed: int) -> Trial:
        if n_removed not in self.steps:
            errors = self.validator.errors(n_removed)
            excess = np.median(errors - self.baseline)
            p = self.p(errors)
            fails = bool(p < self.alpha and excess > self.tolerance)
            self.steps[n_removed] = Trial(n_removed, errors, p, self.relative(excess), fails)
        return self.steps[n_removed]

    def passes(self, n_removed: int) -> bool:
        """Judge a step of a walk. Thousands may fail, so their errors are not kept."""
        trial = self(n_removed)
        if trial.fails:
            self.steps[n_removed] = replace(trial, errors=np.empty(0))
        return not trial.fails

    def relative(self, rmse: float) -> float:
        """Divide by the anchors' median error, which is 0 for a perfect relation."""
        return float(rmse / self.median) if self.median else np.inf if rmse else 0.0

    def p(self, errors: Floats) -> float:
        """Test whether the errors exceed the anchors'."""
        ranks = signed_ranks((errors - self.baseline)[None])
        return float(normal_p(ranks.excess, ranks.variance, two_sided=False)[0])

    def headroom(self, n_removed: int) -> float:
        """Return how far dRMSE's trend lies above the safe margin. Positive means that the step fails safely.

        Setting every fold's error against every anchor fold's takes out the luck of this step's deal.
        """
        errors = self(n_removed).errors
        margin = _SAFE_MARGIN * max(self.se, errors.std() / np.sqrt(errors.size))
        room = np.median(errors[:400, None] - self.baseline[:400]) - self.tolerance - margin
        return float(room if self.p(errors - margin) < self.alpha else min(room, 0.0))


def run_gate(
    anchors: tuple[Floats, Floats], candidates: tuple[Floats, Floats], settings: GateSettings, n_threads: int = 1
) -> Gate:
    """Find the least number of candidates to remove. Anchors and candidates are (u, v), in cell order."""
    n_anchors, n_candidates = anchors[0].size, candidates[0].size
    if n_anchors < 2 * settings.folds:
        raise AnalysisError(
            f"Only {n_anchors} core cells lie in the band, too few for {settings.folds} folds. "
            f"Lower {arg('folds')}, {arg('s_min')} or {arg('k_min')}, or raise {arg('coverage')}."
        )
    n_cells = n_anchors + n_candidates
    check_fits(
        _memory_needed(n_cells, settings, n_threads),
        f"The gate, with {settings.repeats:,} repeats of {n_cells:,} cells,",
        f"Lower {arg('repeats')}.",
    )
    u, v = (np.concatenate(pair) for pair in zip(anchors, candidates, strict=True))
    by_u = stable_order(u)
    residuals = np.empty_like(v)
    residuals[by_u] = np.abs(v[by_u] - isotonic_fit(u[by_u], v[by_u]))
    queue = n_anchors + stable_order(-residuals[n_anchors:])
    leaves = np.full(u.size, n_candidates + 1)
    leaves[queue] = np.arange(1, n_candidates + 1)
    pool = Pool(u, v, by_u, leaves)

    shares = np.array_split(np.arange(1, settings.repeats + 1), min(n_threads, settings.repeats))
    dealers = [Dealer(repeats, settings.folds, settings.seed) for repeats in shares]
    with thread_pool(len(dealers)) as threads:
        judge = _Judge(CrossValidator(pool, dealers, settings.folds, threads), n_candidates, settings.alpha)
        baseline, first = _snapshot(pool, judge, n_candidates), _snapshot(pool, judge, 0)
        if settings.search == "fast":
            n_removed = _walk(judge, _last_safe_step(judge, _pool_rmse(residuals, queue)), n_candidates)
        else:
            n_removed = next(step for step in progress(range(n_candidates + 1), "Gate") if judge.passes(step))
        last = _snapshot(pool, judge, n_removed)
    history = [judge(step) for step in sorted(judge.steps) if step <= n_removed]
    bv = judge.relative(judge.tolerance)
    return Gate(n_removed, leaves[n_anchors:], residuals[n_anchors:], bv, baseline, first, last, history)


def _memory_needed(n_cells: int, settings: GateSettings, n_threads: int) -> float:
    """Estimate the peak bytes. A deal takes a byte a cell, and the dealers remember a little over two."""
    return n_cells * (3.5 * settings.repeats + 130 + min(n_threads, settings.repeats) * (40 + settings.folds))


def _pool_rmse(residuals: Floats, queue: Ints) -> Floats:
    """Return the RMSE of the pool's first fit after each number of removals: the shape of dRMSE's trend."""
    removed = np.append(0, np.cumsum(residuals[queue] ** 2))
    return np.sqrt(np.maximum(np.sum(residuals**2) - removed, 0) / (residuals.size - np.arange(removed.size)))


def _last_safe_step(judge: _Judge, trend: Floats) -> int:
    """Find a late step that fails safely, or else 0.

    dRMSE is a falling trend plus the noise of each deal, so all the steps before such a step fail too.
    """
    trend = np.minimum.accumulate(trend)
    safe, unsafe, probe = 0, trend.size - 1, 0
    while unsafe - safe > 1:
        room = judge.headroom(probe)
        if room > 0:
            safe = probe
        else:
            unsafe = probe
        if 0 < room < judge.se:
            break
        aim = int(np.searchsorted(-trend, -(trend[probe] - room + 0.5 * judge.se)))
        probe = aim if safe < aim < unsafe else (safe + unsafe) // 2
    return safe


def _walk(judge: _Judge, start: int, n_candidates: int) -> int:
    """Return the first step from `start` that does not fail, skipping those whose estimates leave no doubt."""
    if not judge(start).fails:
        return start
    validator = judge.validator
    squares = validator.squared_residuals(start)
    gap = judge(start).errors - validator.approximate_errors(start, squares)
    bias, spread = gap.mean(), 1.25 * gap.std()
    # With few folds the gap is poorly known, and dRMSE alone does not settle the Wilcoxon test.
    can_skip = gap.size >= 100 and spread > 0
    for step in progress(range(start + 1, n_candidates), "Gate"):
        if can_skip:
            estimate = validator.approximate_errors(step, squares) + bias
            above = ndtr((estimate - judge.baseline - judge.tolerance) / spread)
            if _chance_of_no_majority(above) < _NEGLIGIBLE and judge.p(estimate - spread) < judge.alpha:
                continue
        if judge.passes(step):
            return step
    return n_candidates


def _chance_of_no_majority(chances: Floats) -> float:
    """Bound (by Chernoff) the chance that at most half of some independent events happen."""
    tilts = np.array([0.5, 1.0, 1.5, 2.0, 3.0, 5.0])
    exponents = tilts * (chances.size // 2) + np.log1p(np.expm1(-tilts)[:, None] * chances).sum(axis=1)
    return float(np.exp(min(exponents.min(), 0.0)))


def _snapshot(pool: Pool, judge: _Judge, step: int) -> Snapshot:
    evaluated = judge(step)
    fold_sizes, strata_ends = judge.validator.layout(step)
    cells = pool.by_u[pool.leaves[pool.by_u] > step]
    fit = isotonic_fit(pool.u[cells], pool.v[cells])
    corners = np.append(np.flatnonzero(level_starts(fit)[:-1]), cells.size - 1)
    return Snapshot(evaluated, fold_sizes, pool.u[strata_ends], (pool.u[cells[corners]], fit[corners]))
