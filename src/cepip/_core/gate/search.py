"""The gate of CMRF: remove the worst candidates until the pool predicts as well as the anchors do."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.special import log_ndtr, ndtr

from ..._runtime.errors import AnalysisError, arg, check_choice, check_number
from ..._runtime.limits import MAX_FOLD_FITS, check_count, check_product
from ..._runtime.memory import check_fits
from ..._runtime.parallel import progress, thread_pool
from ..arrays import Floats, Ints
from ..ranks.order import normal_p, signed_ranks, stable_order
from .crossval import CrossValidator, FoldDealer, Pool
from .isotonic import isotonic_fit, level_starts

Search = Literal["fast", "exhaustive"]

_SAFE_MARGIN = 6.0
"""Standard errors by which dRMSE's trend must exceed BV before the steps up to there are taken to fail."""
_SE_OF_SHARE = 0.3
"""That of the share of n folds within BV of the anchors', times √n. The folds of a repeat offset each other."""
_NEGLIGIBLE = 1e-8
"""The chance of passing below which a step needs no exact value."""
SOLVED_FROM = 100_000
"""The analysed cells from which the stop is solved for. Its exact step is the luck of one deal, and dear to find."""
_STEPS_PER_DRAW = 3
"""A removal changes the deal of about one stratum, so only every few steps are a new draw."""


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
        self.se = self.tolerance / 1.35 / np.sqrt(self.baseline.size)
        """About that of dRMSE's numerator. A standard deviation would follow the few folds that hold an outlier."""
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

    def headroom(self, n_removed: int, n_se: float) -> float:
        """Return how far dRMSE's trend lies above BV and a margin of so many standard errors.

        Setting every fold's error against every anchor fold's takes out the luck of this step's deal.
        """
        errors = self(n_removed).errors
        level = max(0.5 - n_se * _SE_OF_SHARE / np.sqrt(errors.size), 0)
        low, middle = np.quantile(errors[:400, None] - self.baseline[:400], [level, 0.5])
        room = float(low - self.tolerance)
        return room if self.p(errors - (middle - low)) < self.alpha else min(room, 0.0)


def run_gate(
    anchors: tuple[Floats, Floats],
    candidates: tuple[Floats, Floats],
    settings: GateSettings,
    n_threads: int = 1,
    *,
    may_solve: bool = False,
) -> Gate:
    """Find the least number of candidates to remove. Anchors and candidates are (u, v), in cell order.

    With `may_solve`, the fast search stops where the first step is expected to pass, and does not walk there.
    """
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
    dealers = [FoldDealer(repeats, settings.folds, settings.seed) for repeats in shares]
    with thread_pool(len(dealers)) as threads:
        judge = _Judge(CrossValidator(pool, dealers, settings.folds, threads), n_candidates, settings.alpha)
        baseline, first = _snapshot(pool, judge, n_candidates), _snapshot(pool, judge, 0)
        if settings.search == "fast":
            trend = _pool_rmse(residuals, queue)
            step = _last_step_above(judge, trend, _margin_of_first_pass(judge, trend) if may_solve else _SAFE_MARGIN)
            n_removed = step if may_solve and step else _walk(judge, step, n_candidates)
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
    squares = np.maximum(np.sum(residuals**2) - removed, 0)
    return np.minimum.accumulate(np.sqrt(squares / (residuals.size - np.arange(removed.size))))


def _margin_of_first_pass(judge: _Judge, trend: Floats) -> float:
    """Return how many standard errors above BV the trend is when, as often as not, some deal has been lucky."""
    above = (trend - trend[-1] - judge.tolerance) / (judge.se or 1)
    has_passed = -np.cumsum(log_ndtr(above)) / _STEPS_PER_DRAW >= np.log(2)
    # `_last_step_above` ends half a standard error above its margin, on average.
    return max(float(above[np.argmax(has_passed)]), 0) - 0.5


def _last_step_above(judge: _Judge, trend: Floats, n_se: float) -> int:
    """Find a late step whose trend is so many standard errors above BV, or else 0.

    dRMSE is a falling trend plus the noise of each deal, so with a safe margin all the steps before it fail.
    """
    safe, unsafe, probe = 0, trend.size - 1, 0
    while unsafe - safe > 1:
        room = judge.headroom(probe, n_se)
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
