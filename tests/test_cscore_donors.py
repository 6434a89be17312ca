"""CS-CORE within donors, and the jackknife between groups."""

from dataclasses import fields

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.optimize import brentq
from scipy.sparse import csr_array

import cepip
from cepip._core.cscore import CscoreSettings, contrast, cscore, jackknife, pairs, products
from cepip._core.cscore.design import make_design
from cepip._core.cscore.genes import fit_genes
from cepip._report.part import Part
from cepip._report.prose import passages
from cepip._store.stored import Stored

from slow_cscore import Blocks
from support import DATA, SHARED, assert_same_table, quietly, refused, reloaded

COUNTS = {"layer": "counts", "depth_key": "total_counts"}
GENES = ["NEG1", "GOI", "MOD2", "MOD1"]


def simulate(sizes, n_genes=4, *, seed=0, rate=3.0, donor_sd=0.5):
    """Return counts, depths and units. Within units genes have variance 0.4, and the first two correlate at 0.5."""
    rng, unit = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    depth = rng.lognormal(0, 0.5, unit.size)
    parts = rng.gamma(1.25, 0.4, (2, unit.size, n_genes))
    parts[0, :, 1] = parts[0, :, 0]
    means = rate * rng.lognormal(0, donor_sd, (len(sizes), 1)) * rng.lognormal(0, donor_sd, (len(sizes), n_genes))
    return rng.poisson(depth[:, None] * means[unit] * parts.sum(axis=0)).astype(float), 1000 * depth, unit


def compare(x, depth, second, donor, covariates=None, size=65_536, **options):
    covariates = np.empty((len(x), 0)) if covariates is None else covariates
    return contrast(Blocks(csr_array(x), size), depth, covariates, second, donor, **options)


def slow_sums(x, depth, dispersion):
    """N and M of one unit, cell by cell, from the matrix that takes counts to residuals."""
    n, m = np.zeros((2, x.shape[1], x.shape[1]))
    p, totals = depth / depth.sum(), x.sum(axis=0)
    for i, row in enumerate(np.eye(len(x)) - p[:, None]):
        mean = p[i] * totals
        w = 1 / (mean + dispersion * mean**2)
        n += np.outer(w * mean * (row @ x), w * mean * (row @ x)) - np.diag((w * mean) ** 2 * (row**2 @ x))
        kept = ((row * depth) ** 2).sum() / depth[i] ** 2
        m += kept * (np.outer(w * mean**2, w * mean**2) - np.diag((w * mean**2) ** 2 / totals))
    return n, m


def slow_test(x, depth, second, donor):
    """The estimates, t, p and interval of two genes, by refitting without each donor and searching for the ends."""
    unit, donors = 2 * donor + second, np.unique(donor)
    theta = jackknife.dispersions(csr_array(x), depth, jackknife.unit_members(unit))
    sums = {u: np.array(slow_sums(x[unit == u], depth[unit == u], theta)) for u in np.unique(unit)}
    est, (a, b, h), gram = np.zeros(2), np.zeros((3, 2, len(donors))), []
    for g in range(2):
        n, m = sum(own for u, own in sums.items() if u % 2 == g)
        c = n / m
        est[g] = c[0, 1] / np.sqrt(c[0, 0] * c[1, 1])
        for d in (d for d in donors if 2 * d + g in sums):
            without = np.divide(*sum(own for u, own in sums.items() if u % 2 == g and u // 2 != d))
            h[g, d] = sums[2 * d + g][1, 0, 1] / m[0, 1]
            change = np.sqrt(1 - h[g, d]) * (without / c - 1)
            a[g, d], b[g, d] = est[g] * change[0, 1], np.trace(change) / 2
        scaled = h[g] / np.sqrt(1 - h[g])
        gram.append(np.linalg.norm(np.diag(h[g] + scaled**2) - np.outer(scaled, scaled)))
    own = ((a - est[:, None] * b) ** 2).sum(axis=1)

    def changes(delta):
        implied = est + (est[1] - est[0] - delta) * own / own.sum() * [1, -1]
        return a - (0.6 * est + 0.4 * implied)[:, None] * b

    def t(delta):
        return (est[1] - est[0] - delta) / np.linalg.norm(np.diff(changes(delta), axis=0))

    v = (changes(0) ** 2).sum(axis=1)
    overlap = h[0] @ h[1] / np.linalg.norm(h, axis=1).prod()
    own_df = 1 / np.square(gram)
    noise = v / np.sqrt(own_df + 2)
    df = min(v.sum() ** 2 / (noise @ noise + 2 * overlap * noise.prod()) - 2, own_df.sum())
    ends = [brentq(lambda delta, q=q: t(delta) - stats.t.ppf(q, df), -2, 2) for q in (0.975, 0.025)]
    return *est, t(0), 2 * stats.t.sf(abs(t(0)), df), *ends


@pytest.mark.parametrize(("tile", "n_genes"), [(7, 4), (1024, 520)])
def test_sums_are_those_of_the_cells(tile, n_genes, monkeypatch):
    monkeypatch.setattr(jackknife, "_TILE_CELLS", tile)
    x, depth, unit = simulate([30, 1, 12, 150], n_genes, rate=10)
    theta = jackknife.dispersions(csr_array(x), depth, jackknife.unit_members(unit))
    sums = jackknife.sums_by_unit(x, depth, unit, 5)
    for u in (0, 2, 3):
        assert_allclose(
            [sums.products[u], sums.weights[u]], slow_sums(x[unit == u], depth[unit == u], theta), atol=1e-9
        )
    assert not sums.weights[[1, 4]].any()
    assert_allclose(sums.leave_one_out()[2], sums[np.array([0, 3])].total().correlation())


@pytest.mark.parametrize(("size", "rate"), [(8, 5.0), (8, 0.7), (400, 0.7)])
def test_the_correlation_follows_neither_abundance_nor_cell_numbers(size, rate):
    x, depth, unit = simulate([size] * (40_000 // size), 2, rate=rate)
    assert jackknife.sums_by_unit(x, depth, unit).total().correlation()[0, 1] == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize("donors", [range(12), [*range(6)] * 2, [0, 1, 2, 3, 4, 5, 3, 4, 5, 6, 7, 8]])
def test_the_jackknife_is_the_slow_one(donors):
    x, depth, unit = simulate([40, 90, 150, 25, 60, 70] * 2, 2)
    second, donor = unit >= 6, np.array(donors)[unit]
    result = compare(x, depth, second, donor)
    names = ("est_first", "est_second", "test_stat", "pval", "ci_low", "ci_high")
    assert_allclose([getattr(result, name)[0, 1] for name in names], slow_test(x, depth, second, donor), rtol=1e-8)


def test_the_jackknife_ignores_order_blocks_and_threads():
    x, depth, unit = simulate([40, 90, 150, 25, 60, 70] * 2, 5)
    cells, genes = (np.random.default_rng(0).permutation(size) for size in x.shape)
    expected = compare(x, depth, unit >= 6, unit % 8)
    found = compare(x[cells][:, genes], depth[cells], unit[cells] >= 6, unit[cells] % 8, size=100, n_threads=2)
    for name in (field.name for field in fields(found)[:-2]):
        assert_allclose(getattr(found, name), getattr(expected, name)[np.ix_(genes, genes)], atol=1e-10)
    swapped = compare(x, depth, unit < 6, unit % 8)
    assert_allclose(swapped.ci_low, -expected.ci_high)


@pytest.mark.parametrize("n_donors", [8, 24])
@pytest.mark.parametrize("paired", [False, True])
def test_groups_that_differ_only_in_abundance_do_not_differ(n_donors, paired):
    p = []
    for seed in range(6):
        sizes = 5 + np.random.default_rng(seed).lognormal(4, 1, (2, n_donors // (2 - paired))).astype(int)
        groups = [simulate(sizes[g], 30, seed=2 * seed + g, rate=1 + 2 * g) for g in (0, 1)]
        x, depth, unit = map(np.concatenate, zip(*groups, strict=True))
        second = np.repeat([False, True], sizes.sum(axis=1))
        result = compare(x, depth, second, unit + 100 * second * (not paired))
        assert_array_equal(result.pval < 0.05, (result.ci_low > 0) | (result.ci_high < 0) | _is_open(result))
        p.append(result.pval[np.isfinite(result.pval)])
    assert 0.02 < np.mean(np.concatenate(p) < 0.05) < 0.07
    assert np.mean(np.concatenate(p) < 0.001) < 0.003


def _is_open(result):
    """Where a difference is significant, but so noisy that its interval has no ends."""
    return (result.pval < 0.05) & (result.ci_low == -2) & (result.ci_high == 2)


def with_a_batch(x, cells, seed=0):
    """Thin the counts of half of some cells, which makes all genes rise together."""
    rng = np.random.default_rng(seed)
    batch = rng.random(len(x)) < 0.5
    return rng.binomial(x.astype(int), np.where(batch & cells, 0.3, 1)[:, None]).astype(float), batch[:, None] * 1.0


def test_a_covariate_within_donors_is_no_difference():
    x, depth, unit = simulate([400] * 16)
    x, batch = with_a_batch(x, unit >= 8)
    assert compare(x, depth, unit >= 8, unit).ci_low[2, 3] > 0.2
    adjusted = compare(x, depth, unit >= 8, unit, batch)
    assert_allclose([adjusted.est_second[2, 3], adjusted.est_second[0, 1]], [0, 0.5], atol=0.07)


@pytest.mark.parametrize("n_covariates", [0, 1])
@pytest.mark.parametrize("min_genes", [0, 256])
def test_cscore_within_levels_is_the_slow_one(n_covariates, min_genes, monkeypatch):
    monkeypatch.setattr(pairs, "_MIN_GENES_TO_COMPRESS", min_genes)
    monkeypatch.setattr(pairs, "_MAX_DENSITY", 2)
    monkeypatch.setattr(products, "PANEL_GENES", 4)
    x, depth, unit = simulate([40, 1, 150, 2, 60, 70], 6)
    covariates, settings = np.random.default_rng(0).normal(size=(len(x), n_covariates)), CscoreSettings()
    result = cscore(Blocks(csr_array(x), 100), depth, covariates, settings, levels=3 * unit)

    design = make_design(depth, covariates, settings, unit)
    weights = fit_genes(Blocks(csr_array(x)), design, 1).estimate_weights()
    scaled, means = weights.evaluate(design.matrix("mean"))
    same = unit[:, None] == unit
    to_residuals = np.eye(len(x)) - same * (depth / (same @ depth))[:, None]
    r, kept = x - means * (same @ x) / (same @ means), to_residuals**2 @ depth**2 / depth**2
    covariance, q = np.empty((6, 6)), design.matrix("covar")
    for j, k in np.ndindex(6, 6):
        y, w = r[:, j] * r[:, k] - (j == k) * (to_residuals**2 @ x[:, j]), scaled[:, j] * scaled[:, k] / depth**2
        covariance[j, k] = np.linalg.solve((w * kept * q.T) @ q, q.T @ (w * y))[0]
    variance = covariance.diagonal()
    assert_allclose(result.sigma2_beta[0], variance, rtol=1e-8)
    assert_allclose(result.est, covariance / np.sqrt(np.outer(variance, variance)), atol=1e-8)
    row = cscore(Blocks(csr_array(x)), depth, covariates, settings, levels=unit, goi=np.array([2]))
    assert_allclose(np.delete(row.test_stat[0], 2), np.delete(result.test_stat[2], 2), atol=1e-7)


@pytest.mark.parametrize("n_covariates", [0, 1])
def test_single_precision_moves_only_the_last_digits(n_covariates, monkeypatch):
    monkeypatch.setattr(pairs, "_MIN_GENES_TO_COMPRESS", 0)
    x, depth, unit = simulate([500] * 6, 12, rate=1.0)
    covariates, found = np.random.default_rng(0).normal(size=(len(x), n_covariates)), []
    for min_genes in (12, 13):
        monkeypatch.setattr(pairs, "_MIN_GENES_FOR_SINGLE", min_genes)
        found.append(cscore(Blocks(csr_array(x)), 1e4 * depth, covariates, CscoreSettings(), levels=unit))
    assert 0 < np.abs(found[0].est - found[1].est).max() < 1e-6
    assert_allclose(found[0].test_stat, found[1].test_stat, atol=1e-5)


def test_nearly_collinear_covariates_keep_their_precision(monkeypatch):
    monkeypatch.setattr(pairs, "_MIN_GENES_TO_COMPRESS", 0)
    monkeypatch.setattr(pairs, "_MIN_GENES_FOR_SINGLE", 0)
    x, depth, unit = simulate([200] * 6, 12, rate=1.0)
    apart = np.random.default_rng(0).normal(size=(len(x), 2))
    first, second = (
        cscore(Blocks(csr_array(x)), depth, covariates, CscoreSettings(), levels=unit).est
        for covariates in (apart, apart @ [[1, 1], [0, 1e-4]])
    )
    assert_allclose(first, second, atol=1e-6)


@pytest.mark.parametrize("batch", [False, True])
@pytest.mark.parametrize("sizes", [[4] * 2000, [20, 1500, 300, 700, 60, 900]])
def test_differences_between_donors_are_no_coexpression(sizes, batch):
    x, depth, unit = simulate(sizes, 80, rate=4.0)
    x, covariates = with_a_batch(x, True) if batch else (x, np.empty((len(x), 0)))
    pooled, within = (
        cscore(Blocks(csr_array(x)), depth, covariates, CscoreSettings(), levels=levels).pval[np.triu_indices(80, 1)]
        for levels in (None, unit)
    )
    assert np.mean(pooled < 0.05) > 0.5
    assert within[0] < 1e-6
    assert 0.02 < np.mean(within[1:] < 0.05) < 0.07
    assert np.mean(within[1:] < 0.001) < 0.003


def test_a_covariate_of_many_levels_is_treated_as_donors_are(toy):
    toy.obs["batch"] = pd.Categorical(np.arange(toy.n_obs) % 40)
    toy.obs["both"] = toy.obs["batch"].astype(str) + toy.obs["donor"].astype(str)

    def est(**options):
        return cepip.get.cscore(cepip.tl.cscore(toy, GENES, copy=True, **COUNTS, **options))

    assert_same_table(est(covariates="batch"), est(donor_key="batch"))
    assert_same_table(est(covariates="batch", donor_key="donor"), est(donor_key="both"))
    assert_same_table(est(covariates=["age", "sex"], donor_key="donor"), est(donor_key="donor"))
    with refused(toy, "published method has no `donor_key`"):
        cepip.tl.cscore(toy, GENES, donor_key="donor", method="published", **COUNTS)
    toy.obs["cell"] = toy.obs_names
    with refused(toy, "a mean for each of"):
        cepip.tl.cscore(toy, GENES, donor_key="cell", **COUNTS)


@pytest.mark.parametrize("design", ["unpaired", "paired", "mixed"])
def test_a_changed_pair_is_found_tabled_and_drawn(toy, design, tmp_path):
    donor, half = toy.obs["donor"].cat.codes.to_numpy(), np.arange(toy.n_obs) % 2
    second = {"unpaired": donor % 2, "paired": half, "mixed": np.where(donor < 4, donor % 2, half)}[design] == 1
    counts = toy.layers["counts"].toarray()
    counts[second, toy.var_names.get_loc("MOD1")] = counts[second, toy.var_names.get_loc("HK2")]
    counts[second, toy.var_names.get_loc("NEG1")] = 0
    toy.layers["counts"], toy.obs["arm"] = counts, np.where(second, "treated", "control")
    with pytest.warns(cepip.CepipWarning, match="1 of 4 genes.*not tested: 'NEG1'"):
        cepip.tl.diff_cscore(toy, "arm", donor_key="donor", genes=GENES, **COUNTS)
    toy = reloaded(toy, tmp_path)
    table = cepip.get.cscore_pairs(toy, key="diff_cscore").set_index(["gene_1", "gene_2"])
    assert table["pval"].isna().tolist() == [True] * 3 + [False] * 3
    assert table.query("pval_adj < 0.05").index.tolist() == [("GOI", "MOD1"), ("MOD2", "MOD1")]
    changed = table.loc["MOD2", "MOD1"]
    assert changed["ci_low"] < changed["delta"] < changed["ci_high"] < -0.3
    summary, n_donors = cepip.get.summary(toy, key="diff_cscore").iloc[0], donor.max() + 1
    assert summary["n_donors_both"] == {"unpaired": 0, "paired": n_donors, "mixed": n_donors - 4}[design]
    assert (summary["paired"], summary["n_pairs_tested"]) == (design == "paired", 3)
    ax = cepip.pl.diff_cscore(toy, ax=Figure().subplots())
    lower = next(layer for layer in ax.collections if layer.get_label() == "Lower in treated (2)")
    assert_allclose(lower.get_offsets(), table.sort_values("pval")[["est_first", "est_second"]][:2])
    assert "MOD2–MOD1" in [text.get_text() for text in ax.texts]


def test_the_jackknife_names_what_it_cannot_use(toy):
    options = {"donor_key": "donor", "genes": GENES, **COUNTS}
    with refused(toy, "no use for 'method'.*permutation"):
        cepip.tl.diff_cscore(toy, "sex", method="published", **options)
    with refused(toy, "no use for 'n_permutations'"):
        cepip.tl.diff_cscore(toy, "sex", test="jackknife", n_permutations=9, **options)
    toy.obs["alone"] = toy.obs["donor"].cat.codes == 0
    with refused(toy, "needs 2 donors.*one has 1"):
        cepip.tl.diff_cscore(toy, "alone", **options)
    with pytest.warns(cepip.CepipWarning, match="'age' change nothing"):
        cepip.tl.diff_cscore(toy, "sex", covariates="age", **options)
    cepip.tl.diff_cscore(toy, "sex", test="permutation", **options)
    assert cepip.get.summary(toy, key="diff_cscore")["n_permutations"][0] == 100


def test_chosen_cells_without_a_group_are_counted(toy):
    toy.obs["sex"] = toy.obs["sex"].mask(np.arange(toy.n_obs) < 30)
    with pytest.warns(cepip.CepipWarning, match="^20 cells without a value of 'sex'"):
        cepip.tl.diff_cscore(toy, "sex", donor_key="donor", genes=GENES, mask_obs=np.arange(toy.n_obs) >= 10, **COUNTS)


def test_a_screen_ranks_by_evidence_within_donors(toy):
    cepip.tl.screen(toy, "GOI", method="cscore", donor_key="donor", min_est=0, min_partner_cells=1, **COUNTS)
    with quietly():
        cepip.tl.cscore(toy, goi="GOI", donor_key="donor", **COUNTS)
    partners, z = cepip.get.partners(toy, "GOI"), cepip.get.cscore(toy, "test_stat").loc["GOI"]
    assert partners == z[partners].sort_values(ascending=False).index.tolist()
    assert_allclose(cepip.get.screen(toy).set_index("partner")["z"][partners], z[partners])


def test_gfap_keeps_dpp10():
    if not (path := SHARED / "real/velmeshev.h5ad").exists():
        pytest.skip("needs the real data")
    adata = ad.read_h5ad(path)
    cepip.tl.screen(adata, "GFAP", method="cscore", donor_key="donor", mask_obs=adata.obs["cell_type"] == "AST-FB")
    assert cepip.get.partners(adata, "GFAP")[0] == "DPP10"


def test_a_comparison_of_format_1_is_tabled_drawn_and_described():
    old = ad.read_h5ad(DATA / "format_1.h5ad")
    [key] = (key for key, entry in old.uns.items() if "kind" in entry and entry["kind"] == "diff_cscore")
    n_tested = cepip.get.cscore_pairs(old, key=key)["pval"].count()
    ax = cepip.pl.diff_cscore(old, key=key, ax=Figure().subplots())
    assert f"of {n_tested} pairs differ at FDR 0.05, by permutation" in " ".join(text.get_text() for text in ax.texts)
    assert f"Of {n_tested} pairs" in passages(Part(Stored(old, key, "diff_cscore"), "all"))["diff_cscore"].findings[0]


def test_genes_that_share_only_donors_of_one_cell_have_no_evidence():
    x, depth, unit = simulate([100, 100] + [1] * 40)
    x[unit == 0, 2] = x[unit == 1, 3] = 0
    result = cscore(Blocks(csr_array(x)), depth, np.empty((len(x), 0)), CscoreSettings(), levels=unit)
    assert result.test_stat[2, 3] == 0
