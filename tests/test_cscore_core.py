import pickle
from dataclasses import fields
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.sparse import csr_array

from cepip._core.cscore import CscoreSettings, cscore, design, diff_cscore, memory_needed, pairs, products, regressions
from cepip._core.cscore.pvalues import adjust_pairs
from cepip._runtime.errors import AnalysisError, InputError

from slow_cscore import Blocks, slow_cscore, slow_pairs
from support import CSCORE_CASES, read_cscore_case

ROBUST, PUBLISHED = CscoreSettings(), CscoreSettings(method="published")
MATRICES = ("est", "test_stat", "pval", "pval_adj")


def simulate(n_cells=600, n_genes=24, *, seed=0, means=(0.1, 3), depth_sd=0.5, effect=0.1, shared=0.0):
    """Return counts, depths and two covariates. Every eighth gene is Poisson; genes 1 and 2 may share a factor."""
    rng = np.random.default_rng(seed)
    depth = np.ceil(rng.lognormal(8, depth_sd, n_cells))
    covariates = np.column_stack([rng.gamma(2, size=n_cells), rng.random(n_cells) < 0.4])
    level = rng.gamma(2, 1 / 2, (n_cells, n_genes))
    level[:, ::8] = 1
    level[:, 2] += shared * (level[:, 1] - level[:, 2])
    level *= np.exp(stats.zscore(covariates) @ rng.normal(0, effect, (2, n_genes)))
    mean = np.exp(rng.uniform(*np.log(means), n_genes)) * depth[:, None] / depth.mean()
    return rng.poisson(mean * level).astype(float), depth, covariates


def run(x, depth, covariates, settings=ROBUST, *, size=65_536, **options):
    return cscore(Blocks(csr_array(x), size), depth, covariates, settings, **options)


def assert_agree(found, expected, tolerance=1e-8):
    np.testing.assert_array_equal(np.isnan(found), np.isnan(expected))
    assert np.nanmax(np.abs(found - expected) / np.maximum(1, np.abs(expected))) <= tolerance


def assert_same_fit(result, expected):
    assert result.iterations == expected["iterations"]
    for name in ("mu_beta", "sigma2_beta"):
        largest = np.abs(expected[name]).max(axis=0)
        assert_agree(getattr(result, name) / largest, expected[name] / largest)


@pytest.fixture(params=["dense", "low rank"])
def route(request, monkeypatch):
    """Send small problems down the route of large ones too, in several panels and groups."""
    if request.param == "low rank":
        monkeypatch.setattr(pairs, "_MIN_GENES_TO_COMPRESS", 0)
        monkeypatch.setattr(pairs, "_MAX_RANK_SHARE", 2)
        monkeypatch.setattr(pairs, "_MAX_DENSITY", 2)
        monkeypatch.setattr(pairs, "GROUP_CELLS", 500)
        monkeypatch.setattr(products, "PANEL_GENES", 16)


@pytest.mark.parametrize(("source", "name"), CSCORE_CASES)
def test_published_matches_r(source, name, route):
    adata, columns, options, expected = read_cscore_case(source, name)
    covariates = np.empty((adata.n_obs, 0))
    if columns:
        covariates = pd.get_dummies(adata.obs[columns], drop_first=True).to_numpy(float)
    settings = CscoreSettings(method="published", **options)
    result = run(adata.X, adata.obs["total_counts"].to_numpy(float), covariates, settings)
    assert_same_fit(result, expected)
    assert_agree(result.est, expected["est"])
    assert_agree(result.test_stat, expected["test_stat"])
    assert_agree(result.pval, expected["p_value"])
    assert result.converged == expected["converged"]
    assert list(adata.var_names[result.invalid_variance]) == expected["negative_variance_genes"]


@pytest.mark.parametrize("method", ["published", "robust"])
@pytest.mark.parametrize(
    ("n_covariates", "options", "data"),
    [
        (0, {}, {}),
        (0, {}, {"depth_sd": 1.5}),
        (0, {"conv": "q95"}, {"means": (20, 500)}),
        (2, {}, {"effect": 0.3}),
        (2, {"conv": "max"}, {"means": (20, 500)}),
        (2, {"covariate_level": "x"}, {}),
        (2, {"adjust": ("mean",)}, {}),
        (2, {"adjust": ("var",)}, {}),
        (1, {"adjust": ("covar",)}, {"depth_sd": 1.2}),
        (1, {"n_iter": 0, "eps": 0}, {}),
    ],
)
def test_matches_the_slow_version(n_covariates, options, data, method, route):
    x, depth, covariates = simulate(**data)
    inputs = x, depth, covariates[:, :n_covariates], CscoreSettings(method=method, **options)
    result, expected = run(*inputs), slow_cscore(*inputs)
    assert_same_fit(result, vars(expected))
    assert_agree(result.est, expected.est)
    if method == "published":
        assert_agree(result.test_stat, slow_pairs(*inputs, result).test_stat)
        # A fitted mean that crosses zero can keep the reweighting from settling, and each round then magnifies the
        # rounding of the last. Even in exact arithmetic, the inputs' last bit moves such a gene's statistics by 1e-8,
        # so they are compared in two steps only: the coefficients, and the statistics given the coefficients.
        stable = result.converged | (expected.means > 0).all(axis=0)
        assert_agree(result.test_stat[stable][:, stable], expected.test_stat[stable][:, stable])


@pytest.mark.parametrize("n_covariates", [0, 1, 2])
def test_many_genes_match_the_slow_version(n_covariates):
    x, depth, covariates = simulate(2000, 400, means=(0.03, 0.8), effect=0.05)
    inputs = x, depth, covariates[:, :n_covariates], PUBLISHED
    chosen = np.random.default_rng(0).integers(400, size=(2, 500))
    result, expected = run(*inputs), slow_cscore(*inputs, pairs=chosen.T)
    assert result.invalid_variance.any()
    assert_agree(result.est[*chosen], expected.est[*chosen])
    assert_agree(result.test_stat[*chosen], expected.test_stat[*chosen])


def test_methods_give_the_same_estimates_when_no_mean_is_small():
    data = simulate(means=(2, 10), effect=0.03)
    assert_agree(run(*data).est, run(*data, PUBLISHED).est, 1e-12)


@pytest.mark.parametrize("settings", [ROBUST, PUBLISHED], ids=["robust", "published"])
@pytest.mark.parametrize("n_covariates", [0, 2])
class TestInvariance:
    @pytest.fixture
    def data(self, n_covariates):
        x, depth, covariates = simulate(200, 20, means=(0.5, 3))
        return x, depth, covariates[:, :n_covariates]

    @pytest.mark.parametrize("size", [1, 77])
    def test_block_size(self, data, settings, size, route):
        data = [array[: 50 * size] for array in data]
        whole, blocked = run(*data, settings), run(*data, settings, size=size)
        for name in MATRICES:
            assert_agree(getattr(blocked, name), getattr(whole, name))

    def test_threads(self, n_covariates, settings, route):
        x, depth, covariates = simulate(4200, 20)
        one, three = (run(x, depth, covariates[:, :n_covariates], settings, n_threads=n) for n in (1, 3))
        for field in fields(one):
            np.testing.assert_array_equal(getattr(one, field.name), getattr(three, field.name))

    def test_order_of_cells_genes_and_covariates(self, data, settings):
        x, depth, covariates = data
        cells, genes = map(np.random.default_rng(0).permutation, x.shape)
        shuffled = run(x[cells][:, genes], depth[cells], 3 - 7 * covariates[cells, ::-1], settings)
        for name in MATRICES:
            assert_agree(getattr(shuffled, name), getattr(run(*data, settings), name)[genes][:, genes])

    def test_goi_rows_are_those_of_the_matrix(self, data, settings, route):
        goi = np.array([17, 3, 17, *range(18)])
        rows, matrix = run(*data, settings, goi=goi), run(*data, settings)
        for name in ("est", "test_stat", "pval"):
            assert_agree(getattr(rows, name), getattr(matrix, name)[goi])
        np.testing.assert_array_equal(rows.clipped, matrix.clipped[goi])

    def test_all_zero_gene_changes_nothing(self, data, settings, route):
        x, *rest = data
        result, without = run(np.insert(x, 5, 0, axis=1), *rest, settings), run(*data, settings)
        assert list(np.flatnonzero(result.all_zero)) == [5]
        assert np.isnan(result.mu_beta[:, 5]).all()
        for name in MATRICES:
            expected = np.insert(np.insert(getattr(without, name), 5, np.nan, axis=0), 5, np.nan, axis=1)
            assert_agree(getattr(result, name), expected)

    @pytest.mark.parametrize("dtype", [np.uint8, np.float32])
    def test_remote_read_only_blocks_of_any_type(self, data, settings, dtype, route):
        class Remote(Blocks):
            def map_cells(self, func):
                def call(block, cells):
                    block.indices, block.indptr = block.indices.astype(np.int64), block.indptr.astype(np.int64)
                    for array in (block.data, block.indices, block.indptr):
                        array.flags.writeable = False
                    return pickle.loads(pickle.dumps(func))(block, cells)

                return super().map_cells(call)

        x, *rest = data
        assert (x**2 > 255).any()
        result = cscore(Remote(csr_array(x.astype(dtype)), 150), *rest, settings)
        assert_agree(result.test_stat, run(*data, settings).test_stat)


def test_passes_over_the_counts():
    class Counted(Blocks):
        passes = 0

        def map_cells(self, func):
            self.passes += 1
            return super().map_cells(func)

    x, depth, covariates = simulate()
    plain, adjusted = Counted(csr_array(x)), Counted(csr_array(x))
    cscore(plain, depth, covariates[:, :0], ROBUST)
    rounds = cscore(adjusted, depth, covariates, ROBUST).iterations
    assert (plain.passes, adjusted.passes) == (2, 2 + 2 * rounds)


@pytest.mark.parametrize("goi", [None, [9, 2, 5]])
def test_fdr_counts_each_pair_once(goi):
    result = run(*simulate(shared=1), goi=goi and np.array(goi))
    entries = [(frozenset((gene, k)), (row, k)) for row, gene in enumerate(goi or range(24)) for k in range(24)]
    distinct = {pair: result.pval[entry] for pair, entry in entries if len(pair) == 2}
    adjusted = dict(zip(distinct, stats.false_discovery_control(list(distinct.values())), strict=True))
    assert_agree(result.pval_adj.ravel(), np.array([adjusted.get(pair, np.nan) for pair, _ in entries]), 1e-12)


def test_fdr_orders_p_values_that_differ_in_their_last_bits():
    rng, upper = np.random.default_rng(0), np.triu_indices(40, 1)
    values = rng.choice([0, 1e-320, 1e-9, 0.01, 0.5, np.nan], 780) * (1 + 2.0**-52 * rng.integers(500, size=780))
    pval, expected = np.zeros((40, 40)), np.full(780, np.nan)
    pval[upper] = pval.T[upper] = values
    expected[~np.isnan(values)] = stats.false_discovery_control(values[~np.isnan(values)])
    adjusted = adjust_pairs(pval, np.arange(40))
    np.testing.assert_allclose([adjusted[upper], adjusted.T[upper]], [expected, expected], rtol=1e-15)


def test_flags():
    x, depth, covariates = simulate(n_genes=40, means=(0.02, 1))
    x[:, 3] = x[:, 4] = x[:, 1:8].sum(axis=1)
    result = run(x, depth, covariates)
    np.testing.assert_array_equal(result.total_counts, x.sum(axis=0))
    np.testing.assert_array_equal(result.rare, x.sum(axis=0) < 100)
    assert result.clipped[3, 4]
    np.testing.assert_array_equal(result.clipped, (np.abs(result.est) == 1) & ~np.eye(40, dtype=bool))
    assert result.invalid_variance.any()
    np.testing.assert_array_equal(result.est[result.invalid_variance], np.eye(40)[result.invalid_variance])
    assert np.isfinite(result.pval).all()


@pytest.mark.parametrize(("n_covariates", "effect"), [(0, 0), (2, 0), (2, 0.4)])
def test_default_is_calibrated(n_covariates, effect):
    x, depth, covariates = simulate(2000, 250, means=(0.01, 5), effect=effect)
    pval = run(x, depth, covariates[:, :n_covariates]).pval[np.triu_indices(250, 1)]
    assert np.isfinite(pval).all()
    assert 0.03 <= np.mean(pval < 0.05) <= 0.065
    assert np.mean(pval < 0.001) <= 0.003


def test_genes_with_a_handful_of_counts_give_no_discoveries():
    result = run(*simulate(2000, 200, means=(0.0005, 0.5)))
    pval = result.pval[np.triu_indices(200, 1)]
    assert np.mean(pval < 0.001) <= 0.003
    assert not (result.pval_adj < 0.01).any()


def test_default_agrees_with_shuffling():
    x, depth, covariates = simulate(300, means=(0.3, 1), depth_sd=0, effect=0, shared=0.6)
    pval = run(x, depth, covariates[:, :0]).pval
    rng = np.random.default_rng(0)
    centred = x - x.mean(axis=0)
    shuffled = rng.permuted(np.tile(centred[:, 1], (20_000, 1)), axis=1) @ centred[:, 2:]
    above = np.mean(shuffled > centred[:, 1] @ centred[:, 2:] + 1e-9, axis=0)
    tied = np.mean(np.isclose(shuffled, centred[:, 1] @ centred[:, 2:]), axis=0)
    np.testing.assert_allclose(pval[1, 2:], 1 - np.abs(1 - 2 * above - tied), atol=0.02)


@pytest.mark.parametrize("n_covariates", [0, 2])
def test_default_finds_a_true_pair(n_covariates):
    x, depth, covariates = simulate(2000, means=(0.5, 2), effect=0, shared=1)
    result = run(x, depth, covariates[:, :n_covariates])
    assert result.est[1, 2] > 0.8
    assert np.argwhere(np.triu(result.pval_adj < 1e-4)).tolist() == [[1, 2]]


@pytest.mark.parametrize(
    "options",
    [{"adjust": ("median",)}, {"covariate_level": "y"}, {"method": "R"}, {"conv": "q5"}, {"n_iter": 1.5}, {"eps": -1}],
)
def test_bad_settings_are_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        CscoreSettings(**options)


def test_impossible_fits_are_named():
    x, depth, covariates = simulate()
    for extra, message in [
        (1 - covariates[:, 1], "collinear"),
        (0 * depth + 0.1, "constant"),
        (depth * np.nan, "miss"),
    ]:
        with pytest.raises(AnalysisError, match=message):
            run(x, depth, np.column_stack([covariates, extra]))
    with pytest.raises(AnalysisError, match="4 cells"):
        run(x[:4], depth[:4], covariates[:4])
    for flat in (0 * x, np.round(depth / 1000)[:, None] + 0 * x):
        with pytest.raises(AnalysisError, match="No gene varies"):
            run(flat, depth, covariates[:, :0])


@pytest.mark.parametrize("cell", range(6))
def test_one_count_in_one_gene_stops_no_other(cell):
    x, depth, covariates = simulate(shared=0.9, means=(2, 5))
    x[:, 5] = np.arange(len(x)) == cell
    result = run(x, depth, covariates[:, 1:], PUBLISHED)
    assert result.est[1, 2] > 0.5
    assert result.rare[5]


def test_a_gene_whose_regression_is_singular_is_flagged(monkeypatch):
    def singular_for_one(left, right):
        return design.solve(left * (np.arange(right.shape[1]) != 5), right)

    x, depth, covariates = simulate(shared=0.9, means=(2, 5))
    monkeypatch.setattr(regressions, "solve", singular_for_one)
    result, others = run(x, depth, covariates, PUBLISHED), np.arange(x.shape[1]) != 5
    monkeypatch.undo()
    assert result.invalid_variance[5]
    assert np.all(result.est[5, others] == 0)
    assert np.isnan(result.pval[5]).all()
    expected = run(x[:, others], depth, covariates, PUBLISHED)
    for name in MATRICES:
        assert_agree(getattr(result, name)[np.ix_(others, others)], getattr(expected, name))


def test_memory_is_quadratic_only_for_all_pairs():
    assert memory_needed(1, 30_000, 2) < 2**31 < 8 * 30_000**2 < memory_needed(30_000, 30_000, 0)


def differential(x, depth, covariates, second, donor, settings=ROBUST, **options):
    rng = np.random.default_rng(0)
    return diff_cscore(Blocks(csr_array(x)), depth, covariates, second, donor, settings, rng=rng, **options)


@pytest.mark.parametrize("settings", [ROBUST, PUBLISHED], ids=["robust", "published"])
@pytest.mark.parametrize("paired", [False, True])
def test_differential_matches_enumeration(paired, settings):
    x, depth, covariates = simulate(400, 8, means=(1, 5))
    donor = np.arange(400) // (134 if paired else 80)
    if paired:
        second = np.arange(400) % 2 == 1
        labellings = [second ^ np.isin(donor, swapped) for n in range(4) for swapped in combinations(range(3), n)]
    else:
        second = donor < 2
        labellings = [np.isin(donor, chosen) for chosen in combinations(range(5), 2)]

    def est(cells):
        return run(x[cells], depth[cells], covariates[cells], settings).est

    deltas = np.array([est(labels) - est(~labels) for labels in labellings])
    expected = np.minimum(1, 2 * np.minimum(np.mean(deltas >= deltas[0], 0), np.mean(deltas <= deltas[0], 0)))
    result = differential(x, depth, covariates, second, 10 * donor, settings)
    expected[result.flagged] = expected[:, result.flagged] = expected[np.diag_indices(8)] = np.nan
    assert (result.paired, result.n_permutations) == (paired, len(labellings) - 1)
    assert_agree(result.delta, deltas[0])
    assert_agree(result.pval, expected)


@pytest.mark.parametrize("paired", [False, True])
def test_differential_finds_a_change_among_many_donors(paired):
    (x, depth, covariates), (linked, *_) = (simulate(1200, 8, means=(3, 5), shared=shared) for shared in (0, 1))
    donor = np.arange(1200) // 30
    second = np.arange(1200) % 2 == 1 if paired else donor >= 20
    x[second] = linked[second]
    x[second, 7] = 0
    result = differential(x, depth, covariates[:, :0], second, donor, n_permutations=19)
    assert result.delta[1, 2] > 0.6
    assert result.pval[1, 2] == np.nanmin(result.pval) == 2 / 20
    assert result.flagged[7]
    assert np.isnan(result.pval[7]).all()


def test_differential_drops_covariates_that_a_group_cannot_fit():
    x, depth, _ = simulate(400, 8, means=(1, 5))
    donor = np.arange(400) // 100
    indicators = (donor[:, None] == np.arange(1, 4)).astype(float)
    result = differential(x, depth, indicators, donor >= 2, donor)
    assert_agree(result.est_second, run(x[200:], depth[200:], indicators[200:, 1:2]).est)


def test_differential_refuses_mixed_and_empty_designs():
    donor = np.arange(600) // 100
    with pytest.raises(AnalysisError, match="1 of 6 donors"):
        differential(*simulate(), np.arange(600) < 250, donor)
    with pytest.raises(AnalysisError, match="no cells"):
        differential(*simulate(), donor < 0, donor)
