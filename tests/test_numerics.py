"""The fast kernels against slow, obvious versions."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse, stats

from cepip._core.blocks.columns import Columns
from cepip._core.blocks.matrix import Tile
from cepip._core.composite import composite
from cepip._core.donors import Donors
from cepip._core.partners.pairs import Targets
from cepip._core.ranks import dependence
from cepip._core.ranks.columns import SparseRanks, rank_sums
from cepip._core.ranks.concordance import concordance
from cepip._core.ranks.order import adjust_fdr, normal_p, rank, signed_ranks, stable_order
from cepip._core.rsample import sample
from cepip._core.smooth.explanatory import top_share
from cepip._core.smooth.smoother import Model, fit_thin_plate

from support import DATA


def tied_pair(seed, n=60):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    return np.round(x, seed % 3), np.round(x * rng.uniform(-1, 1) + rng.normal(size=n), seed // 3 % 3)


def test_sample_is_rs():
    reference = json.loads((DATA / "rng.json").read_text())
    for case in reference["sample_int_n"] + reference["sample_int_n_k"]:
        drawn = sample(case["n"], case.get("k", case["n"]), case["seed"]).astype(np.int64) + 1
        assert drawn[: len(case["values"])].tolist() == case["values"]
        assert drawn[-1] == case["last"]
        if "sum_i_times_value" in case:
            assert drawn @ np.arange(1, drawn.size + 1) == case["sum_i_times_value"]


def screened_pair(x, y):
    ranks = SparseRanks.of(Columns.of_dense(np.array([x, y])))
    pair = Targets.of(np.array([0]), ranks.dense()[:1]).pairs_with(1, ranks.dense()[1], ranks.norms[1], np.array([0]))
    return pair["rs"].item(), pair["tau"].item()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sparse_ranks_tell_apart_values_that_differ_in_their_last_bit(dtype):
    rng = np.random.default_rng(0)
    rows = (rng.integers(-2, 4, (150, 1300)) * (1 + np.finfo(dtype).eps * rng.integers(3, size=(150, 1300)))).astype(
        dtype
    )
    ranks, expected = SparseRanks.of(Columns.of_dense(rows)), 2 * stats.rankdata(rows, axis=1).astype(float) - 1301
    assert_array_equal(ranks.dense(), expected)
    assert_allclose(
        ranks.products(ranks.dense()) / np.outer(ranks.norms, ranks.norms), np.corrcoef(expected), atol=1e-5
    )


@pytest.mark.parametrize("seed", range(18))
def test_kendall_scores_follow_the_quadratic_definition(seed):
    x, y = tied_pair(seed)
    dx, dy = np.sign(x[:, None] - x), np.sign(y[:, None] - y)
    scores = concordance(rank(x), rank(y))
    assert_allclose(scores.k, (dx * dy).sum(axis=1) / np.sqrt(np.abs(dx).sum(axis=1) * np.abs(dy).sum(axis=1)))
    assert scores.rho == pytest.approx(stats.spearmanr(x, y).statistic)
    assert scores.tau == pytest.approx(stats.kendalltau(x, y).statistic)
    assert screened_pair(x, y) == pytest.approx((scores.rho, scores.tau))


def test_nothing_overflows_on_many_tied_cells():
    x, y = tied_pair(0, 300_000)
    expected = stats.kendalltau(x, y).statistic
    assert concordance(rank(x), rank(y)).tau == pytest.approx(expected)
    assert screened_pair(x, y)[1] == pytest.approx(expected)
    labels, tile = (x > 0).astype(np.uint8), Tile(sparse.csc_array(y[:, None]), slice(0, y.size), slice(0, 1))
    sizes = np.bincount(labels)
    u, ties = rank_sums(Columns.of_tiles([tile], sizes[None], labels, y.size), sizes, np.array([[1, 0]]))[0, 0]
    assert u == stats.mannwhitneyu(y[x > 0], y[x <= 0]).statistic
    assert ties == pytest.approx(sum(int(t) ** 3 - int(t) for t in np.unique_counts(y).counts))


@pytest.mark.parametrize("seed", range(9))
def test_rank_tests_agree_with_scipy(seed):
    x, y = tied_pair(seed)
    assert_array_equal(stable_order(x), np.argsort(x, kind="stable"))
    ranks = signed_ranks(np.stack([x, y]))
    expected = [stats.wilcoxon(row, correction=True, method="approx").pvalue for row in (x, y)]
    assert_allclose(normal_p(ranks.excess, ranks.variance, two_sided=True), expected)


def test_the_fdr_leaves_out_missing_values():
    assert_allclose(adjust_fdr(np.array([0.04, np.nan, 0.01, 0.9])), [0.06, np.nan, 0.03, 0.9])
    assert adjust_fdr(np.empty(0)).size == 0


def test_top_cells_break_ties_by_cell_order():
    ep = np.array([0.5, 0.9, 0.5, 0.5, 0.1])
    assert top_share(ep, 0.6).select(ep).tolist() == [True, True, True, False, False]
    assert top_share(ep, 0.5).select(ep).sum() == 2  # half to even
    assert (top_share(ep, -1).select(ep).sum(), top_share(ep, -1, at_least=0).select(ep).sum()) == (1, 0)


def test_the_composite_ignores_the_order_of_partners():
    values = np.random.default_rng(0).lognormal(size=(9, 500))
    assert_array_equal(composite(values), composite(values[::-1]))
    assert_allclose(composite(values), values.mean(axis=0))


def slow_fit(x, y, donors, covariates, k, shrink_slope):
    """The model as the method states it: dense matrices, and a general optimiser from several starts."""
    knots = np.unique(x)
    values, vectors = np.linalg.eigh(np.abs(knots[:, None] - knots) ** 3)
    top = np.argsort(-np.abs(values))[:k]
    null_space = np.linalg.qr(vectors[:, top].T @ np.column_stack([knots**0, knots]), mode="complete")[0][:, 2:]
    population = np.column_stack([x**0, x, np.abs(x[:, None] - knots) ** 3 @ vectors[:, top] @ null_space])
    design = np.column_stack([population, covariates, np.eye(donors.count)[donors.codes]])
    weighted = design.T * donors.weights
    penalised = np.r_[2 - shrink_slope : k, design.shape[1] - donors.count : design.shape[1]]

    def solve(rho):
        penalty = np.zeros((design.shape[1],) * 2)
        penalty[1, 1] = np.exp(rho[2]) * shrink_slope
        penalty[2:k, 2:k] = np.exp(rho[0]) * null_space.T @ np.diag(values[top]) @ null_space
        penalty[-donors.count :, -donors.count :] = np.exp(rho[1]) * np.eye(donors.count)
        system = weighted @ design + penalty
        beta = np.linalg.solve(system, weighted @ y)
        deviance = donors.weights @ (y - design @ beta) ** 2 + beta @ penalty @ beta
        criterion = (x.size / 1.5 - (design.shape[1] - penalised.size)) * np.log(deviance) + np.linalg.slogdet(system)[
            1
        ]
        criterion -= np.linalg.slogdet(penalty[np.ix_(penalised, penalised)])[1]
        return criterion, beta, np.trace(np.linalg.solve(system, weighted @ design))

    starts = [(curve, -2, slope) for curve in (-6, 2) for slope in ((-6, 6) if shrink_slope else (0,))]
    fits = [
        optimize.minimize(lambda rho: solve(rho)[0], start, method="Nelder-Mead", bounds=[(-15, 15)] * 3, tol=1e-7)
        for start in starts
    ]
    _, beta, edf = solve(min(fits, key=lambda fit: fit.fun).x)
    return population @ beta[:k], beta[k : k + covariates.shape[1]], edf


@pytest.mark.parametrize(("seed", "k", "shrink_slope"), [(0, 4, False), (1, 7, False), (2, 10, False), (3, 6, True)])
def test_the_smoother_finds_the_reml_optimum(seed, k, shrink_slope):
    rng = np.random.default_rng(seed)
    x, codes, covariates = rng.uniform(0, 4, 150), rng.integers(6, size=150), rng.normal(size=(150, 2))
    # A batch that crosses the donors, and one that is made of them.
    covariates = np.column_stack([covariates, rng.integers(4, size=(150, 1)) == [1, 2, 3], codes < 2])
    y = x + np.sin(2 * x) + rng.normal(0, 0.4, 6)[codes] + covariates @ [0.3, 0, 1, 0, -1, 2] + rng.normal(0, 0.3, 150)
    donors = Donors.of(codes, 150)
    curve = fit_thin_plate(x, y, donors, Model(k=k, shrink_slope=shrink_slope), sparse.csr_array(covariates))
    fitted, effects, edf = slow_fit(x, y, donors, covariates - covariates.mean(axis=0), k, shrink_slope)
    assert_allclose(curve(x), fitted, atol=2e-5)
    assert_allclose(curve.covariate_effects, effects, atol=2e-5)
    assert curve.edf == pytest.approx(edf, abs=1e-3)


@pytest.mark.parametrize("seed", range(6))
def test_the_fit_ignores_units_and_cell_order(seed):
    rng = np.random.default_rng(seed)
    n = [30, 300, 5000][seed % 3]
    x, codes, order = rng.gamma(2, size=n), rng.integers(5, size=n), rng.permutation(n)
    y = np.tanh(x - 2) + rng.normal(0, 0.3, n)
    plain = fit_thin_plate(x, y, Donors.of(codes, n), Model())
    moved = fit_thin_plate(1e4 * x[order] + 1e6, 1e-3 * y[order] + 5, Donors.of(codes[order], n), Model())
    assert moved.k == plain.k
    assert_allclose(1e3 * (moved(1e4 * x + 1e6) - 5), plain(x), atol=1e-6)


def test_values_that_differ_only_by_rounding_do_not_break_the_fit():
    rng = np.random.default_rng(0)
    levels = rng.integers(4, size=400)
    x, y = levels + 1e-13 * rng.integers(4, size=400), levels**2 + rng.normal(0, 0.1, 400)
    assert_allclose(fit_thin_plate(x, y, Donors.of(None, 400), Model())(x), levels**2, atol=0.05)


@pytest.mark.parametrize("seed", range(9))
def test_dependence_statistics_follow_their_definitions(seed):
    x, y = tied_pair(seed, 40)
    n, classes = x.size, np.random.default_rng(seed).integers(4, size=40)
    below_x, below_y = ((1 + np.sign(values[:, None] - values)) / 2 for values in (x, y))
    assert dependence.jonckheere_terpstra(x, classes, 0, None).statistic == below_x[classes[:, None] > classes].sum()

    q, r, s = 0.75 + (below_x * below_y).sum(axis=1), stats.rankdata(x), stats.rankdata(y)
    d = (n - 2) * (n - 3) * ((q - 1) @ (q - 2)) + ((r - 1) * (r - 2)) @ ((s - 1) * (s - 2))
    d -= 2 * (n - 2) * ((r - 2) * (s - 2)) @ (q - 1)
    assert dependence.hoeffding(x, y, 0, None).statistic == pytest.approx(30 * d / np.prod(n - np.arange(5)))

    centring = np.eye(n) - 1 / n
    a, b = (centring @ np.abs(values[:, None] - values) @ centring for values in (x, y))
    expected = np.sqrt(np.sum(a * b) / np.sqrt(np.sum(a * a) * np.sum(b * b)))
    assert dependence.distance_correlation(x, y, 0, None).statistic == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(4))
def test_permutation_and_asymptotic_p_agree(seed):
    rng = np.random.default_rng(seed)
    x, classes = rng.normal(size=400), rng.integers(4, size=400)
    y = 0.1 * x + rng.normal(size=400)
    for test, other in ((dependence.jonckheere_terpstra, classes), (dependence.hoeffding, y)):
        assert test(x, other, 1999, rng).p == pytest.approx(test(x, other, 0, rng).p, abs=0.05)
    assert dependence.distance_correlation(x, x + y, 199, rng).p == 1 / 200
    assert dependence.distance_correlation(x, x + y, 0, rng).p < 1e-6
