"""CS-CORE through AnnData."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import cepip

from support import CSCORE_CASES, PARTNERS, assert_same_table, quietly, read_cscore_case, refused, reloaded

COUNTS = {"layer": "counts", "depth_key": "total_counts"}
GENES = ["NEG1", "GOI", "HK1", "MOD2", "MOD1"]


@pytest.mark.parametrize(("source", "name"), CSCORE_CASES)
def test_published_is_rs(source, name):
    adata, covariates, options, expected = read_cscore_case(source, name)
    with quietly():
        cepip.tl.cscore(adata, depth_key="total_counts", method="published", covariates=covariates, **options)
    for ours, theirs in (("est", "est"), ("test_stat", "test_stat"), ("pval", "p_value")):
        assert_allclose(cepip.get.cscore(adata, ours), expected[theirs], rtol=1e-8, atol=1e-8)
    genes, summary = cepip.get.cscore_genes(adata), cepip.get.summary(adata, key="cscore").iloc[0]
    for kind in ("mu_beta", "sigma2_beta"):
        found = genes.filter(like=kind).dropna(axis=1).T
        assert np.all(np.abs(found - expected[kind]) <= 1e-8 * np.abs(expected[kind]).max(axis=0))
    assert genes["gene"][genes["invalid_variance"]].tolist() == expected["negative_variance_genes"]
    assert (summary["iterations"], summary["converged"]) == (expected["iterations"], expected["converged"])


def test_genes_keep_the_order_given_and_survive_subsetting(toy, tmp_path):
    cepip.tl.cscore(toy, GENES, covariates=["sex", "age"], **COUNTS)
    est = cepip.get.cscore(toy)
    assert list(est.index) == list(est.columns) == GENES
    assert est.loc["MOD1", "MOD2"] > 0.7 > 0.1 > abs(est.loc["HK1", "GOI"])
    other = cepip.tl.cscore(toy, sorted(GENES), covariates=["sex", "age"], copy=True, **COUNTS)
    pd.testing.assert_frame_equal(cepip.get.cscore(other).loc[GENES, GENES], est)
    fewer = reloaded(toy[:, ["MOD1", "G5", "NEG1"]].copy(), tmp_path)
    pd.testing.assert_frame_equal(cepip.get.cscore(fewer), est.iloc[[0, 4], [0, 4]])


def test_a_goi_is_a_row_of_all_pairs(toy):
    everything = cepip.tl.cscore(toy, GENES, copy=True, **COUNTS)
    cepip.tl.cscore(toy, GENES[2:], goi=["GOI", "NEG1"], **COUNTS)
    for value in ("est", "pval"):
        rows = cepip.get.cscore(toy, value)
        assert_allclose(rows, cepip.get.cscore(everything, value).loc[rows.index, rows.columns], rtol=1e-6, atol=1e-12)
    assert len(cepip.get.cscore_pairs(toy)) == 7


def test_depth_is_over_all_genes(toy):
    toy.obs["sum"] = np.asarray(toy.layers["counts"].sum(axis=1)).ravel()
    named = cepip.tl.cscore(toy, GENES, layer="counts", depth_key="sum", copy=True)
    del toy.obs["total_counts"]
    cepip.tl.cscore(toy, GENES, layer="counts")
    assert_same_table(cepip.get.cscore(toy), cepip.get.cscore(named))


def test_bad_input_is_named(toy):
    toy.obs["twice"] = 2 * toy.obs["age"]
    toy.layers["log"] = toy.X
    for depth_key in (None, "total_counts"):
        with refused(toy, "log values.*layer='counts'"):
            cepip.tl.cscore(toy, GENES, depth_key=depth_key, layer="log")
    with refused(toy, "'age', 'twice' are collinear"):
        cepip.tl.cscore(toy, GENES, covariates=["age", "twice"], **COUNTS)
    expected = cepip.tl.cscore(toy[1:], GENES, copy=True, **COUNTS)
    toy.obs.loc["cell0", "total_counts"] = 0
    with pytest.warns(cepip.CepipWarning, match="zero depth.*'cell0'"):
        cepip.tl.cscore(toy, GENES, **COUNTS)
    assert_same_table(cepip.get.cscore(toy), cepip.get.cscore(expected))


def test_levels_drop_the_categories_that_they_lack(toy):
    toy.obs["level"] = np.where(np.arange(toy.n_obs) < 3, "rare", toy.obs["diagnosis"])
    with pytest.warns(cepip.CepipWarning, match="'rare'"):
        cepip.tl.cscore(toy, GENES, groupby="level", covariates="donor", **COUNTS)
    alone = cepip.tl.cscore(toy[toy.obs["level"] == "case"], GENES, covariates="donor", copy=True, **COUNTS)
    assert_same_table(cepip.get.cscore(toy, subset="case"), cepip.get.cscore(alone))
    assert cepip.get.cscore(toy, subset="rare").isna().all(axis=None)


@pytest.mark.parametrize(("groupby", "paired"), [("sex", False), ("cell_type", True)])
def test_differential(toy, groupby, paired):
    second = (toy.obs[groupby].cat.codes == 1).to_numpy()
    counts = toy.layers["counts"].toarray()
    counts[second, 1] = counts[second, toy.var_names.get_loc("HK2")]  # MOD1 leaves the module
    toy.layers["counts"] = counts
    cepip.tl.diff_cscore(toy, groupby, donor_key="donor", genes=GENES, n_permutations=39, **COUNTS)
    cepip.tl.cscore(toy, GENES, groupby=groupby, **COUNTS)
    first, other = (cepip.get.cscore(toy, subset=level) for level in toy.obs[groupby].cat.categories)
    assert_allclose(cepip.get.diff_cscore(toy), other - first, atol=1e-9)
    assert cepip.get.diff_cscore(toy, "pval").loc["MOD1", "MOD2"] == 2 / 40
    assert cepip.get.summary(toy, key="diff_cscore")["paired"][0] == paired


def test_a_screen_by_cscore_feeds_the_method(toy):
    cepip.tl.screen(toy, "GOI", method="cscore", covariates="sex", min_est=0.5, **COUNTS)
    assert sorted(cepip.get.partners(toy, "GOI")) == PARTNERS
    cepip.tl.scan(toy, cmrf=False)
    assert cepip.get.scan(toy)["n_partners"].tolist() == [8]
    with refused(toy, "rank screen cannot adjust for `covariates`.*method="):
        cepip.tl.screen(toy, "GOI", covariates="sex")


@pytest.mark.parametrize("effect", [0, 1])
def test_partners_made_by_depth_are_not_confirmed(effect):
    adata = cepip.datasets.simulate(1500, 60, 12, effect=effect, depth_sd=0.8)
    adata.X = adata.layers["counts"].log1p()
    cepip.tl.screen(adata, "GOI", tau=0.55 * effect + 0.4 * (1 - effect))
    cepip.tl.check_partners(adata, **COUNTS)
    confirmed = cepip.get.screen(adata).set_index("partner")["cscore_confirmed"]
    assert len(confirmed) >= 8
    assert sorted(confirmed.index[confirmed.astype(bool)]) == PARTNERS * effect


def test_partners_made_by_donors_are_not_confirmed():
    rng, donor = np.random.default_rng(0), np.repeat(np.arange(12), 100)
    rates = np.full((donor.size, 30), 20.0)
    rates[:, :4] *= rng.lognormal(0, 0.7, 12)[donor, None]
    counts = rng.poisson(rates * rng.gamma(20, 0.05, rates.shape))
    adata = ad.AnnData(np.log1p(counts), layers={"counts": counts})
    adata.obs = adata.obs.assign(donor=donor, total_counts=1000.0)
    for donor_key in (None, "donor"):
        cepip.tl.screen(adata, "0", donor_key=donor_key)
        cepip.tl.check_partners(adata, **COUNTS)
        assert cepip.get.screen(adata)["cscore_confirmed"].tolist() == [donor_key is None] * 3
