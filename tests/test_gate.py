"""The gate's cross-validation and search."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import isotonic_regression
from scipy.stats import rankdata

from cepip._core.gate.crossval import CrossValidator, strata_edges
from cepip._core.gate.search import GateSettings, run_gate
from cepip._core.rsample import sample


def band(seed, n):
    """Anchors, and candidates that scatter more, with ties of varying weight."""
    rng = np.random.default_rng(seed)
    is_anchor = rng.random(n) < rng.uniform(0.6, 0.9)
    x = rng.normal(size=n)
    y = x + np.where(is_anchor, 1, rng.uniform(1.2, 2.5)) * rng.uniform(0.1, 0.6) * rng.normal(size=n)
    u, v = (rankdata(np.round(values, rng.choice([0, 1, 2, 9, 9]))) / (n + 1) for values in (x, y))
    return (u[is_anchor], v[is_anchor]), (u[~is_anchor], v[~is_anchor])


def slow_errors(u, v, settings):
    m = u.size
    n_strata = max(1, min(10, m // settings.folds))
    stratum = np.minimum(np.ceil(rankdata(u, "ordinal") / m * n_strata), n_strata)
    for repeat in range(1, settings.repeats + 1):
        fold = np.empty(m, int)
        for s in range(1, n_strata + 1):
            cells = np.flatnonzero(stratum == s)
            dealt = cells[sample(cells.size, cells.size, settings.seed + 1000 * repeat + s)]
            fold[dealt] = np.arange(cells.size) % settings.folds
        for held_out in fold == np.arange(settings.folds)[:, None]:
            levels, level, sizes = np.unique(u[~held_out], return_inverse=True, return_counts=True)
            fit = isotonic_regression(np.bincount(level, v[~held_out]) / sizes, weights=sizes).x
            predicted = fit[np.maximum(np.searchsorted(levels, u[held_out], side="right") - 1, 0)]
            if sizes[-1] == 1:
                predicted[u[held_out] == levels[-1]] = fit[-2]
            yield np.sqrt(np.mean((v[held_out] - predicted) ** 2))


@pytest.mark.parametrize("seed", range(40))
def test_errors_match_one_isotonic_fit_per_fold(seed):
    anchors, candidates = band(seed, [25, 60, 300, 3000][seed % 4])
    settings = GateSettings(folds=2 + seed % 5, repeats=4, seed=seed)
    gate = run_gate(anchors, candidates, settings)
    left = gate.removal_order > gate.n_removed
    pool = [np.append(first, second[left]) for first, second in zip(anchors, candidates, strict=True)]
    assert_allclose(gate.anchors.step.errors, list(slow_errors(*anchors, settings)), atol=1e-10)
    assert_allclose(gate.last.step.errors, list(slow_errors(*pool, settings)), atol=1e-10)


def test_strata_are_cut_in_floating_point():
    for m in range(10, 700):
        n_strata = min(10, m // 5)
        stratum = np.minimum(np.ceil(np.arange(1, m + 1) / m * n_strata), n_strata).astype(int)
        assert_array_equal(np.diff(strata_edges(m, 5)), np.bincount(stratum)[1:])


@pytest.mark.parametrize("seed", range(60))
def test_the_fast_search_finds_the_exhaustive_one(seed):
    cells = band(seed, [150, 400, 800, 1500, 2500][seed % 5])
    repeats = [40, 40, 20, 3][seed % 4]
    fast, slow = (run_gate(*cells, GateSettings(repeats=repeats, search=search)) for search in ("fast", "exhaustive"))
    assert fast.n_removed == slow.n_removed
    assert len(slow.history) == slow.n_removed + 1


def test_steps_that_are_skipped_on_an_estimate_do_fail(monkeypatch):
    estimated, estimate = [], CrossValidator.approximate_errors
    monkeypatch.setattr(
        CrossValidator, "approximate_errors", lambda *given: estimated.append(given) or estimate(*given)
    )
    gate = run_gate(*band(3, 12_000), GateSettings())
    exact = {step.n_removed for step in gate.history}
    skipped = [(validator, step) for validator, step, _ in estimated if step not in exact]
    assert len(skipped) > 5
    baseline = gate.anchors.step.errors
    assert all(
        np.median(validator.errors(step) - baseline) / np.median(baseline) > gate.bv for validator, step in skipped
    )


@pytest.mark.parametrize("seed", [3, 4])
def test_a_solved_stop_lies_within_the_spread_of_seeds(seed):
    cells, settings = band(seed, 4000), [GateSettings(seed=100_003 * number) for number in range(6)]
    exact, solved = ([run_gate(*cells, each, may_solve=may) for each in settings] for may in (False, True))
    stops = np.array([[gate.n_removed for gate in gates] for gates in (exact, solved)])
    assert stops[0].min() > 20
    assert np.abs(stops[1] - stops[0]).max() < np.ptp(stops[0])
    assert 2 * sum(len(gate.history) for gate in solved) < sum(len(gate.history) for gate in exact)


def test_outliers_among_the_anchors_leave_the_fast_search_exact():
    rng = np.random.default_rng(1)
    u = (np.arange(2500) + 0.5) / 2500
    is_anchor = rng.random(2500) < 0.8
    v = u + np.where(is_anchor, 0.003, 0.006) * rng.normal(size=2500) + 0.1 * is_anchor * (rng.random(2500) < 5e-4)
    cells = (u[is_anchor], v[is_anchor]), (u[~is_anchor], v[~is_anchor])
    fast, slow = (run_gate(*cells, GateSettings(search=search)) for search in ("fast", "exhaustive"))
    assert fast.n_removed == slow.n_removed > 0


def test_threads_change_nothing():
    one, three = (run_gate(*band(1, 2000), GateSettings(), n_threads) for n_threads in (1, 3))
    assert one.n_removed == three.n_removed > 0
    assert_array_equal(one.last.step.errors, three.last.step.errors)


def test_no_candidates_and_perfect_anchors():
    u = np.repeat([0.2, 0.4, 0.6, 0.8], 30)
    assert run_gate((u, u), (u[:0], u[:0]), GateSettings()).n_removed == 0
    assert run_gate((u, u), (u[::6], u[::6] + 0.05), GateSettings()).n_removed == 20
