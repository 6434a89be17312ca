"""Differential expression between the groups."""

import json

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from statsmodels.api import WLS

import cepip
from cepip._core.deg import DegSettings, GroupTotals, compare_by_donor, prepare
from cepip._core.moderated import DonorWeights, fit_prior
from cepip._core.size_factors import size_factors
from cepip._report.part import Part
from cepip._report.prose import passages
from cepip._store.stored import Stored

from support import (
    DATA,
    PARTNERS,
    assert_same_table,
    needs_shared,
    quietly,
    read_real,
    refused,
    reloaded,
    shallow_cohort,
)

GENES = DATA / "genes"
CALLS = json.loads((GENES / "genes.json").read_text())


@pytest.fixture
def hub():
    with quietly():
        adata = ad.read_h5ad(GENES / "data.h5ad")
        return cepip.tl.cepip(adata, "HUB", donor_key="donor", expressed_only=True, crossing="first", copy=True)


@pytest.mark.parametrize("unit", ["donor", "cell"])
def test_deg_is_rs(hub, unit):
    with quietly():
        cepip.tl.deg(hub, unit=unit, test="wilcoxon")
    for contrast, found in cepip.get.deg(hub).set_index("gene").groupby("contrast"):
        expected = pd.read_csv(GENES / f"deg_{unit}_{contrast}.csv", index_col="gene")
        assert set(found.index) == set(expected.index)
        found = found.loc[expected.index]
        assert_allclose(found[["log2fc", "r_rb"]], expected[["avg_log2FC", "r_rb"]], atol=1e-5)
        assert_allclose(found[["pval", "pval_adj"]], expected[["p_val", "p_val_adj"]], rtol=1e-4)
        assert_allclose(found[["pct_first", "pct_second"]], expected[["pct_fg", "pct_bg"]], atol=1e-4)
        tested = expected.dropna(subset="p_val").query("p_val > 0")
        z = np.sign(tested["r_rb"]) * stats.norm.isf(tested["p_val"] / 2)
        assert_allclose(found["stat"][tested.index], z, atol=1e-4)
        assert_allclose(found["n_donors"], expected["n_donors"])
        assert found["significant"].tolist() == expected["significant"].tolist()
    sizes = cepip.get.deg_contrasts(hub).set_index("contrast")
    for contrast, info in CALLS["deg_info"][unit].items():
        found = sizes.loc[contrast, ["n_first", "n_second", "n_paired_donors"]].tolist()
        assert found == [info["n_fg"], info["n_bg"], info.get("n_donors_paired", 0)]


@pytest.mark.parametrize("source", ["toy", pytest.param("onek1k", marks=needs_shared)])
def test_deg_agrees_with_scipy_gene_by_gene(source, toy):
    adata, goi = (toy, "GOI") if source == "toy" else (read_real(source), "CD74")
    cepip.tl.cepip(adata, goi, donor_key="donor")
    sides = [(adata.obs["cepip_group"] == group).to_numpy() for group in ("PostIP", "NMPre")]

    cepip.tl.deg(adata, ("PostIP", "NMPre"), unit="cell")
    found = cepip.get.deg(adata)
    values = adata[:, found["gene"]].X.toarray().astype(float)
    assert_allclose(found["pval"], stats.mannwhitneyu(*(values[side] for side in sides)).pvalue, rtol=1e-8, atol=1e-300)

    with quietly():
        cepip.tl.deg(adata, "PostIP_vs_NMPre", test="wilcoxon")
    found = cepip.get.deg(adata).dropna(subset="pval")
    counts = pd.DataFrame(np.expm1(adata[:, found["gene"]].X.toarray().astype(float)))
    by_donor = [counts[side].groupby(adata.obs["donor"].to_numpy()[side]) for side in sides]
    first, second = (np.log2(group.mean()[group.size() >= 3] + 1) for group in by_donor)
    changes = (first - second).dropna()
    assert_allclose(found["log2fc"], changes.mean(), atol=1e-10)
    assert_allclose(found["pval"], stats.wilcoxon(changes, correction=True, method="approx").pvalue, rtol=1e-8)


def test_fold_changes_undo_the_base_of_the_log(analysed):
    natural = cepip.get.deg(cepip.tl.deg(analysed, copy=True))
    analysed.X = analysed.X.astype(float) / np.log(2)
    analysed.uns["log1p"] = {"base": 2}
    with refused(analysed, "not those that the fit read.*use_raw=False"):
        cepip.tl.deg(analysed)
    cepip.tl.deg(analysed, use_raw=False)
    assert_same_table(cepip.get.deg(analysed), natural)


def test_deg_reads_the_source_of_the_fit(toy, analysed):
    toy.layers["log"], toy.X = toy.X, toy.layers["counts"]
    cepip.tl.cepip(toy, "GOI", donor_key="donor", layer="log")
    assert_same_table(*(cepip.get.deg(cepip.tl.deg(adata, copy=True)) for adata in (toy, analysed)))
    with refused(toy, "raw counts.*layer='log'"):
        cepip.tl.deg(toy, use_raw=False)


def test_a_contrast_that_cannot_be_tested_says_why(analysed):
    with pytest.warns(cepip.CepipWarning, match="min_donors"):
        cepip.tl.deg(analysed, "PostIP_vs_PreIP", min_donors=99)
    assert cepip.get.deg(analysed).empty
    assert "`min_donors` is 99" in cepip.get.deg_contrasts(analysed)["status"][0]
    with refused(analysed, "not a pair"):
        cepip.tl.deg(analysed, ["PostIP_vs_Other"])


def slow_moderated(first, second, depths, prior):
    """Return log2fc, t and p from two tables of donors × genes and 2 × donors depths, by a regression for each gene."""
    noise = 1 / depths[0] + 1 / depths[1]
    weights, ones = 1 / (noise + np.median(noise) / 2), np.ones(noise.size)
    fits = [WLS(changes, ones, weights).fit(cov_type="HC2") for changes in (first - second).T]
    mean, variance = np.array([(fit.params[0], fit.bse[0] ** 2) for fit in fits]).T
    root = np.sqrt(weights / weights.sum())
    residual = np.eye(root.size) - np.outer(root, root)
    spectrum = np.linalg.eigvalsh(residual @ np.diag(root**2 / (1 - root**2)) @ residual)
    df = spectrum.sum() ** 2 / np.sum(spectrum**2)

    pooled = (first * depths[0][:, None] + second * depths[1][:, None]) / depths.sum(axis=0)[:, None]
    x = np.log(np.average(pooled, axis=0, weights=weights))
    e = np.log(variance) - special.digamma(df / 2) + np.log(df / 2)
    trend = np.polyval(np.polyfit(x, e, 3), x)
    excess = np.sum((e - trend) ** 2) / (e.size - 4) - special.polygamma(1, df / 2)
    d0 = optimize.bisect(lambda d: special.polygamma(1, d / 2) - excess, 0.01, 1e4)
    s0 = np.exp(trend + special.digamma(d0 / 2) - np.log(d0 / 2))
    t = mean / np.sqrt((d0 * s0 + df * variance) / (d0 + df))
    high, low = (np.average(means, axis=0, weights=weights) for means in (first, second))
    return np.log2((high + prior) / (low + prior)), t, 2 * stats.t.sf(np.abs(t), d0 + df)


def test_the_moderated_test_agrees_with_a_regression_for_each_gene(analysed):
    cepip.tl.deg(analysed, "PostIP_vs_NMPre", size_factors=False)
    found, obs = cepip.get.deg(analysed), analysed.obs
    samples = [obs["cepip_group"], obs["donor"]]
    counts = analysed[:, found["gene"]].to_df("counts").astype(float).groupby(samples, observed=True).sum()
    by_sample = obs["total_counts"].astype(float).groupby(samples, observed=True)
    depths = by_sample.sum()[by_sample.size() >= 3].unstack().loc[["PostIP", "NMPre"]].dropna(axis=1)
    means = (
        1e4 * counts.loc[group].loc[depth.index].div(depth, axis=0).to_numpy() for group, depth in depths.iterrows()
    )
    per_cell = [gene[gene > 0].mean() for _, gene in analysed.to_df("counts").astype(float).items() if gene.any()]
    prior = 1e4 * 0.5 * np.quantile(per_cell, 0.1) / depths.sum(axis=1).min()
    # The log values that were tested are single-precision.
    assert_allclose(
        found[["log2fc", "stat", "pval"]].T, slow_moderated(*means, depths.to_numpy(), prior), rtol=1e-4, atol=1e-6
    )


@pytest.mark.parametrize("has_depth", [True, False])
def test_a_fold_change_is_true_at_any_target_sum(has_depth):
    adata = shallow_cohort(n_cells=2000, strength=1)
    with quietly():
        cepip.tl.cepip(adata, "g0", donor_key="donor")
    depth, is_high = adata.obs["total_counts"].to_numpy(float), adata.obs["cepip_ip_side"] == "Post-IP"
    counts = np.rint(np.expm1(adata.X.toarray()) * depth[:, None] / 1e4)
    counts[:, -1] = np.random.default_rng(0).poisson(depth / depth.mean() * np.where(is_high, 1.5, 0.5))
    counts[:, -2] *= is_high
    if not has_depth:
        del adata.obs["total_counts"]
    found = []
    for target in (1e3, 1e4, 1e6):
        adata.layers["other"] = np.log1p(target * counts / depth[:, None])
        cepip.tl.deg(adata, "PostIP_vs_PreIP", layer="other")
        found.append(cepip.get.deg(adata).set_index("gene").loc[adata.var_names[-2:]])
        assert_allclose(found[-1]["log2fc"], found[0]["log2fc"], rtol=1e-6)
    assert found[0]["significant"].all()
    absent, tripled = found[0]["log2fc"]
    assert 5 < absent < np.inf
    assert tripled == pytest.approx(np.log2(3), abs=0.2)


@pytest.mark.parametrize("unit", [1e-3, 1e6])
def test_a_group_without_counts_is_given_half_a_count(unit):
    counts = np.random.default_rng(0).poisson(4, (2, 8, 30))
    counts[0, :, 0] = 0
    counts[1, :, 0] = np.arange(8)
    depths = np.full((2, 8), 500.0) * [[1], [4]]
    totals = GroupTotals(np.full((2, 8), 20), depths, unit * counts, counts.sum(axis=1))
    # At the shallower group's depth, the other's 28 counts are 7.
    assert moderated(totals)["log2fc"][0] == pytest.approx(np.log2(0.5 / 7.5))


@pytest.mark.parametrize("difference", [{"deeper": 10}, {"fewer": 10}], ids=str)
def test_a_fold_change_has_the_sign_of_its_statistic_in_unequal_groups(difference):
    found = moderated(totals_of(0, 8, **difference), min_pct=0).dropna(subset="stat")
    assert (np.sign(found["stat"]) == np.sign(found["log2fc"])).all()


def test_values_below_zero_have_a_fold_change():
    totals = totals_of(0, 8, n_genes=50)
    totals.sums[1, :, 0] = -totals.weights[1] / 100
    assert 0 < moderated(totals)["log2fc"][0] < np.inf


def caveats(adata):
    """Return whether the report says that folds are understated, and that values are shares."""
    said = str(passages(Part(Stored(adata, "cepip"), "all"))["deg"].details)
    return "1 + the mean" in said, "shares of a cell" in said


def test_the_report_has_only_the_caveats_that_apply(few_donors):
    def after(**options):
        with quietly():
            return caveats(cepip.tl.deg(few_donors, "PostIP_vs_PreIP", copy=True, **options))

    assert after() == (False, False)
    assert after(size_factors=False) == (False, True)
    assert after(test="wilcoxon") == after(unit="cell") == (True, True)


def test_format_2_keeps_its_fold_changes_and_their_caveat(tmp_path):
    old = ad.read_h5ad(DATA / "format_2.h5ad")
    carried, new = cepip.tl.donor_shares(old, copy=True), cepip.tl.deg(old, copy=True)
    assert_same_table(cepip.get.deg(carried), cepip.get.deg(old))
    with ad.settings.override(allow_write_nullable_strings=True):
        new = reloaded(new, tmp_path)
    assert caveats(old) == caveats(carried) == (True, True)
    assert caveats(new) == (False, True)  # its 70 genes are too few for size factors
    assert_allclose(cepip.get.deg(new)["stat"], cepip.get.deg(old)["stat"])


def test_depth_is_read_from_the_values_if_no_column_has_it():
    adata = shallow_cohort(n_cells=2000, strength=1)
    with quietly():
        cepip.tl.cepip(adata, "g0", donor_key="donor")
    known = cepip.get.deg(cepip.tl.deg(adata, "PostIP_vs_PreIP", copy=True))
    del adata.obs["total_counts"]
    assert_same_table(cepip.get.deg(cepip.tl.deg(adata, "PostIP_vs_PreIP", copy=True)), known, ignore=["r_rb"])


@pytest.mark.parametrize("prior_df", [3, 12])
def test_the_prior_is_recovered(prior_df):
    rng = np.random.default_rng(prior_df)
    abundance = rng.lognormal(0, 1.5, 50_000)
    scale = 0.3 * abundance**1.4
    true = scale * prior_df / rng.chisquare(prior_df, scale.size)
    prior = fit_prior(true * rng.chisquare(6, scale.size) / 6, 6, abundance)
    assert prior.df == pytest.approx(prior_df, rel=0.05)
    assert np.median(prior.variance / scale) == pytest.approx(1, rel=0.02)


def test_donors_of_one_size_give_students_variance():
    weights, differences = DonorWeights.of(np.full((2, 9), 20)), np.random.default_rng(0).normal(size=(5, 9))
    assert weights.df == pytest.approx(8)
    assert_allclose(weights.variance(differences), stats.sem(differences, axis=1) ** 2)


def totals_of(seed, n_donors, *, n_genes=1500, deeper=1, fewer=1, scatter=0):
    """Two groups of very unequal donors in which no gene differs on average."""
    rng = np.random.default_rng(seed)
    sizes = np.maximum(3, rng.lognormal(3.5, 1.1, n_donors) / [[1], [fewer]]).astype(int)
    depth = (rng.lognormal(0, 0.4, n_donors) * [[1], [deeper]])[..., None]
    rates = rng.lognormal(-1, 1, n_genes) * rng.lognormal(0, 0.3, (n_donors, n_genes))
    counts = rng.poisson(rates * rng.lognormal(0, scatter, (2, n_donors, n_genes)) * depth * sizes[..., None])
    return GroupTotals(sizes, sizes * depth[..., 0], counts.astype(float), counts.sum(axis=1))


def moderated(totals, pair=(0, 1), **options):
    settings = DegSettings(**options)
    return pd.DataFrame(compare_by_donor(prepare(totals, list(pair), settings), settings)).set_index("gene")


def test_genes_that_only_make_room_for_others_do_not_differ():
    totals = totals_of(0, 24)
    rising = np.argsort(-totals.sums.sum(axis=(0, 1)))[:100]
    totals.sums[0][:, rising] *= np.random.default_rng(0).uniform(2, 4, (24, 1))
    totals = GroupTotals(totals.sizes, totals.sums.sum(axis=2), 1e4 * totals.sums, totals.positive)
    assert np.mean(moderated(totals, size_factors=False)["pval"].drop(rising) < 0.05) > 0.9
    found = moderated(totals)
    assert 0.02 < np.mean(found["pval"].drop(rising) < 0.05) < 0.07
    assert found["log2fc"][rising].median() == pytest.approx(np.log2(3), abs=0.1)


def test_size_factors_are_recovered_and_spare_a_donor_without_counts():
    rng = np.random.default_rng(0)
    true, depths = rng.lognormal(0, 0.3, (2, 9)), rng.uniform(1, 5, (2, 9))
    means = rng.lognormal(0, 1, (200, 9)) * true[:, None] * rng.lognormal(0, 0.02, (2, 200, 9))
    means[0, :40] *= 5
    found = size_factors(means, depths, np.full(9, 1 / 9))
    assert_allclose(found, true / np.average(true, axis=0, weights=depths), rtol=0.01)
    means[0, :, 0] = 0
    assert (size_factors(means, depths, np.full(9, 1 / 9)) > 0).all()


@pytest.mark.parametrize("n_donors", [8, 24, 200])
@pytest.mark.parametrize("difference", [{"deeper": 3}, {"fewer": 6}, {"scatter": 0.25}], ids=str)
def test_errors_are_as_stated(n_donors, difference):
    p = np.concatenate([moderated(totals_of(seed, n_donors, **difference))["pval"].dropna() for seed in range(8)])
    assert 0.02 < np.mean(p < 0.05) < 0.07
    assert np.mean(p < 0.001) < 0.003


def test_the_statistic_has_no_unit_and_turns_with_the_contrast():
    totals = totals_of(0, 10)
    found = moderated(totals).sort_index()
    other = moderated(
        GroupTotals(totals.sizes[:, ::-1], totals.weights[:, ::-1], 100 * totals.sums[:, ::-1], totals.positive), (1, 0)
    )
    assert_allclose(other.sort_index()["stat"], -found["stat"], rtol=1e-7)
    assert (np.sign(found["stat"]) == np.sign(found["log2fc"])).all()


def test_a_constant_gene_has_no_p_and_leaves_the_others_alone():
    totals = totals_of(0, 30, n_genes=90)
    without = moderated(GroupTotals(totals.sizes, totals.weights, totals.sums[..., 1:], totals.positive[:, 1:]))
    totals.sums[..., 0] = totals.weights * np.random.default_rng(0).normal(0.7, 1e-15, totals.sizes.shape)
    found = moderated(totals)
    assert np.isnan(found["pval"][0])
    assert_allclose(found["pval"].drop(0), without["pval"])


def test_a_few_genes_are_not_moderated():
    means = np.random.default_rng(0).uniform(1, 2, (2, 7, 5))
    found = moderated(
        GroupTotals(np.full((2, 7), 10), np.full((2, 7), 10.0), 10 * means, np.full((2, 5), 70))
    ).sort_index()
    assert_allclose(found["pval"], stats.ttest_rel(*means).pvalue)


@pytest.fixture(scope="module")
def few_donors():
    return cepip.tl.cepip(cepip.datasets.simulate(1500, 600, 6), "GOI", PARTNERS, donor_key="donor", copy=True)


def test_few_donors_are_enough_for_the_default_but_not_for_ranks(few_donors):
    found = cepip.get.deg(cepip.tl.deg(few_donors, "PostIP_vs_PreIP", copy=True))
    assert set(found.query("defines_state and significant and stat > 0")["gene"]) == {"GOI", *PARTNERS}
    with pytest.warns(cepip.CepipWarning, match="inconclusive.*cannot reach an FDR of 0.05.*moderated"):
        ranked = cepip.tl.deg(few_donors, "PostIP_vs_PreIP", test="wilcoxon", copy=True)
    assert cepip.get.deg_contrasts(ranked)["code"].tolist() == ["too_few_donors"]
    assert set(cepip.get.deg(ranked)["gene"]) == set(found["gene"])
    ax = cepip.pl.deg(ranked, ax=Figure().subplots())
    assert ax.collections
    assert any("too few donors" in text.get_text() for text in ax.findobj(Text))


def test_ranks_that_reach_the_fdr_together_are_ok(analysed):
    cepip.tl.deg(analysed, "PostIP_vs_PreIP", test="wilcoxon")
    found = cepip.get.deg(analysed)
    assert found["pval_adj"].min() < 0.05
    cepip.tl.deg(analysed, "PostIP_vs_PreIP", test="wilcoxon", fdr=(fdr := found["pval"].min() * len(found) / 2))
    assert found["pval_adj"].min() < fdr
    assert cepip.get.deg_contrasts(analysed)["code"].tolist() == ["ok"]


@pytest.mark.parametrize("n_donors", [1, 2])
def test_two_donors_give_no_p(toy, n_donors):
    toy.obs["donor"] = (toy.obs["donor"].cat.codes % n_donors).astype(str)
    with quietly():
        cepip.tl.cepip(toy, "GOI", PARTNERS, donor_key="donor")
    with pytest.warns(cepip.CepipWarning, match="needs 3 paired donors"):
        cepip.tl.deg(toy, "PostIP_vs_PreIP", min_donors=1)
    assert cepip.get.deg(toy)["pval"].isna().all()


def test_cells_have_no_moderated_test(analysed):
    with refused(analysed, "compares donors"):
        cepip.tl.deg(analysed, unit="cell", test="moderated")


def test_the_defining_genes_are_each_subsets_own_under_any_name(toy):
    toy.var["symbol"], toy.X = toy.var_names.str.lower(), toy.X.toarray()
    toy.X[toy.obs["cell_type"] == "B", toy.var_names.get_loc("MOD1")] = 0
    with quietly():
        cepip.tl.cepip(toy, "GOI", donor_key="donor", groupby="cell_type")
        cepip.tl.deg(toy, "PostIP_vs_PreIP", unit="cell", gene_symbols="symbol", use_raw=False)
    marked = cepip.get.deg(toy).query("defines_state").groupby("subset")["gene"].agg(frozenset)
    assert marked.nunique() > 1
    for subset, genes in marked.items():
        assert genes == {"goi", *cepip.get.table(toy, "partners", subset=subset)["partner"].str.lower()}


def test_the_volcano_rings_the_defining_genes(analysed):
    cepip.tl.deg(analysed, "PostIP_vs_PreIP")
    ax = cepip.pl.deg(analysed, ax=Figure().subplots())
    [rings] = (drawn for drawn in ax.collections if drawn.get_label() == "Define the states (9)")
    expected = cepip.get.deg(analysed).loc[lambda table: table["gene"].isin(["GOI", *PARTNERS])]
    assert_allclose(rings.get_offsets(), np.column_stack([expected["log2fc"], -np.log10(expected["pval_adj"])]))
    assert {text.get_text() for text in ax.texts} & {"GOI", *PARTNERS} == set(expected["gene"][:3])


def test_format_1_gains_what_a_new_run_would_store(tmp_path):
    old = ad.read_h5ad(DATA / "format_1.h5ad")
    new = cepip.tl.deg(old, "PostIP_vs_PreIP", test="wilcoxon", copy=True)
    carried = cepip.tl.donor_shares(old, copy=True)
    with ad.settings.override(allow_write_nullable_strings=True):
        carried = reloaded(carried, tmp_path)
    assert carried.uns["cepip"]["params"]["deg"]["test"] == "wilcoxon"
    for getter in (cepip.get.deg, cepip.get.deg_contrasts):
        for adata in (old, carried):
            assert_same_table(getter(adata), getter(new))
    assert "stat" not in old.uns["cepip"]["tables"]["deg"]


@needs_shared
def test_a_transcriptome_of_real_astrocytes():
    adata = read_real("velmeshev")
    with quietly():
        cepip.tl.cepip(adata, "MT-CO3", donor_key="donor", mask_obs=adata.obs["cell_type"] == "AST-FB")
    cepip.tl.deg(adata, "PostIP_vs_PreIP")
    assert cepip.get.deg(adata).set_index("gene")["significant"]["MT-CO3"]
    with pytest.warns(cepip.CepipWarning, match="cannot reach"):
        cepip.tl.deg(adata, "PostIP_vs_PreIP", test="wilcoxon")
