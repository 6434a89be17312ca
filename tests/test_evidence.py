"""Partners by evidence: the adjusted correlation, and the default rule."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats

import cepip
from cepip._core.blocks import matrix
from cepip._core.partners import rules as partners
from cepip._core.partners.adjusted import Adjusted, Nuisance
from cepip._read.slabs import open_matrix

from support import PARTNERS, assert_same_table, needs_shared, quietly, read_real, refused, shallow_cohort

PROGRAM = [f"g{i}" for i in range(1, 8)]


def listed(adata, goi="g0", **options):
    cepip.tl.screen(adata, goi, method="adjusted", **{"donor_key": "donor"} | options)
    return cepip.get.screen(adata, all_pairs=True).set_index("partner")


def dense_statistics(adata, goi, terms):
    depth = stats.zscore(np.log1p(adata.obs["total_counts"].to_numpy()))
    design = np.column_stack([np.vander(depth, 4), pd.get_dummies(adata.obs[terms], dtype=float)])
    values = adata.X.toarray()
    rest = values - design @ np.linalg.lstsq(design, values)[0]
    a, n, free = rest[:, adata.var_names.get_loc(goi)], adata.n_obs, adata.n_obs - np.linalg.matrix_rank(design)
    unrelated = (a @ a) * (rest**2).sum(axis=0)
    z = a @ rest / np.sqrt(np.maximum(a**2 @ rest**2, unrelated / n) * n / free)
    table = pd.DataFrame({"r": a @ rest / np.sqrt(unrelated), "z": z}, adata.var_names)
    return table[(values > 0).sum(axis=0) >= 10].drop(goi)


@pytest.mark.parametrize("storage", [sparse.csr_matrix, sparse.csc_matrix, lambda values: values.toarray()])
@pytest.mark.parametrize("covariates", [[], ["batch", "age", "cycle"], ["lane", "batch", "visit", "age", "cycle"]])
def test_the_statistics_are_those_of_a_dense_regression(storage, covariates, monkeypatch):
    monkeypatch.setattr(matrix, "SLAB_ENTRIES", 5000)
    adata, rng = shallow_cohort(), np.random.default_rng(0)
    adata.obs["batch"], adata.obs["cycle"] = rng.choice(["a", "b", "c"], adata.n_obs), rng.normal(size=adata.n_obs)
    adata.obs["age"] = adata.obs["donor"].cat.codes * 1.5  # which the donors already hold
    adata.obs["lane"] = pd.Categorical(rng.integers(30, size=adata.n_obs))
    adata.obs["visit"] = adata.obs["donor"].astype(str) + rng.choice(["x", "y"], adata.n_obs)
    expected = dense_statistics(adata, "g0", ["donor", *covariates])
    expected["pval_adj"] = stats.false_discovery_control(stats.norm.sf(expected["z"]))
    adata.X = storage(adata.X)
    found = listed(adata, covariates=covariates, fdr=1, n_partners=1000, n_jobs=2)
    assert len(found) > 50
    assert_allclose(found[expected.columns], expected.loc[found.index], rtol=1e-8)
    assert set(cepip.get.partners(adata, "g0")[:7]) == set(PROGRAM)


def test_many_indicators_give_the_residuals_of_dense_columns():
    adata = shallow_cohort()
    lanes = np.eye(30)[np.random.default_rng(1).integers(30, size=adata.n_obs)]
    donors, depth = adata.obs["donor"].cat.codes.to_numpy(int), adata.obs["total_counts"].to_numpy()
    many, dense = (Nuisance.of(donors, depth, columns) for columns in (sparse.csr_array(lanes), 2 * lanes))
    assert (many.basis.shape[1], dense.basis.shape[1], many.n_free) == (3, 32, dense.n_free)
    found = Adjusted.of(open_matrix(adata.X), many).among(np.arange(2, 8)).unit_residuals(np.arange(5, 99))
    assert_allclose(found, dense.residuals(adata.X[:, 2:8].toarray())[5:99], atol=1e-6)


def test_many_gois_get_the_rows_that_each_gets_alone(monkeypatch):
    monkeypatch.setattr(partners, "_GOIS_PER_PASS", 7)
    adata = shallow_cohort()
    together = listed(adata, None, negative=True)
    for goi in ("g0", "g7"):
        assert_same_table(together[together["goi"] == goi], listed(adata, goi, negative=True))


def test_donors_and_depth_make_no_partners():
    """Rarely detected genes are among them, whose z is far from normal on the negative side."""
    counts = []
    for seed in range(4):
        adata = shallow_cohort(seed, strength=0)
        listed(adata, list(adata.var_names), negative=True)
        counts += cepip.get.ranking(adata, all_gois=True)[["n_positive", "n_negative"]].to_numpy().ravel().tolist()
    assert np.mean(np.array(counts) >= 3) <= 0.01
    assert np.mean(np.array(counts) >= 1) <= 0.05


def test_the_default_falls_back_on_evidence(toy):
    adata = shallow_cohort()
    cepip.tl.cepip(adata, "g0", donor_key="donor", n_partners=5, exclude=["g1"], min_pct=1)
    summary = cepip.get.summary(adata).iloc[0]
    assert summary[["status", "partner_rule"]].tolist() == ["ok", "adjusted"]
    assert len({*cepip.get.partners(adata, "g0")} & {*PROGRAM} - {"g1"}) == 5
    with refused(adata, "No positive partner of 'g0' passes `rs=0.6` and `tau=0.5`"):
        cepip.tl.fit(adata, "g0", donor_key="donor", tau=0.5)
    for given, rule in ((None, "rank"), (PARTNERS, "named")):
        cepip.tl.fit(toy, "GOI", given, donor_key="donor")
        assert cepip.get.summary(toy)["partner_rule"][0] == rule


def test_a_falling_relation_gets_negative_partners():
    adata = shallow_cohort()
    adata.obs["opposite"] = -adata[:, "g0"].X.toarray().ravel()
    cepip.tl.fit(adata, "opposite", donor_key="donor", direction="negative", exclude="g0")
    assert set(cepip.get.partners(adata, "opposite", direction="negative")) >= set(PROGRAM)


def test_ranks_that_follow_only_donors_are_not_partners():
    adata = shallow_cohort(strength=0)
    values = adata.X.toarray()
    values[:, :8] += adata.obs["donor"].cat.codes.to_numpy()[:, None]
    adata.X = values
    cepip.tl.fit(adata, "g0", donor_key="donor", rs=0.6)
    assert set(cepip.get.partners(adata, "g0")) == set(PROGRAM)
    with refused(adata, r"Nothing exceeds chance(?s:.*)r 0\.\d+, z \d(?s:.*)By chance alone"):
        cepip.tl.fit(adata, "g0", donor_key="donor")


def test_two_partners_are_named_but_too_few():
    adata = shallow_cohort()
    with refused(adata, "apart from g[67] and g[67]; a composite needs 3"):
        cepip.tl.fit(adata, "g0", donor_key="donor", exclude=[*PROGRAM[:5], *adata.var_names[20:]])


def test_levels_may_use_different_rules(toy):
    shallow = shallow_cohort()
    shallow.var_names = toy.var_names[: shallow.n_vars]
    adata = ad.concat({"deep": toy, "shallow": shallow}, label="level")
    cepip.tl.fit(adata, "GOI", donor_key="donor", groupby="level")
    assert cepip.get.summary(adata)["partner_rule"].tolist() == ["rank", "adjusted"]
    for level in ("deep", "shallow"):
        used = cepip.get.table(adata, "partners", subset=level)["partner"].tolist()
        assert cepip.get.partners(adata, "GOI", subset=level) == used
        assert cepip.pl.screen(adata, subset=level, show=False).has_data()


def test_ruling_genes_out_on_a_sample_loses_no_partner(toy, monkeypatch):
    expected = cepip.get.screen(cepip.tl.fit(toy, "GOI", rs=0.6, copy=True), all_pairs=True)
    monkeypatch.setattr(partners, "_SAMPLE", 900)
    cepip.tl.fit(toy, "GOI")
    assert_same_table(cepip.get.screen(toy, all_pairs=True), expected)


@pytest.mark.parametrize("method", ["rank", "adjusted"])
def test_exclude_takes_names_a_column_or_a_mask(toy, method):
    toy.var["unwanted"] = toy.var_names.isin(["MOD1", "MOD2"])
    for exclude in (["MOD1", "MOD2"], "unwanted", toy.var["unwanted"]):
        cepip.tl.screen(toy, method=method, exclude=exclude)
        assert set(cepip.get.partners(toy, "GOI")) == set(PARTNERS[2:])
        assert "MOD1" not in set(cepip.get.ranking(toy, all_gois=True)["goi"])
    with refused(toy, "`exclude`: 'MDO1' not found"):
        cepip.tl.screen(toy, exclude=["MDO1"])


def test_a_scan_takes_the_partners_of_either_rule():
    adata = shallow_cohort()
    cepip.tl.cepip(adata, "g0", donor_key="donor", cmrf=False)
    cepip.tl.scan(adata, ["g0", "g100"], donor_key="donor", cmrf=False, key_added="own")
    listed(adata, None)
    cepip.tl.scan(adata, cmrf=False)
    for key in ("own", "cepip_scan"):
        row = cepip.get.scan(adata, key=key).set_index("goi").loc["g0"]
        assert row["de"] == pytest.approx(cepip.get.summary(adata)["de"][0])
    assert set(cepip.get.scan(adata)["goi"]) <= {"g0", *PROGRAM}


def test_the_plot_shows_the_partners_correlations():
    adata = shallow_cohort()
    table = listed(adata).query("is_partner")
    ax = cepip.pl.screen(adata, show=False)
    (points,) = (drawn for drawn in ax.collections if drawn.get_label() == "Partners")
    names = [label.get_text() for label in ax.get_yticklabels()]
    assert {names[int(y)]: x for x, y in points.get_offsets()} == table["r"].to_dict()


@needs_shared
@pytest.mark.parametrize(
    ("name", "cell_type", "goi", "expected"),
    [
        ("velmeshev", "Microglia", "MT-CO3", "MT-CO2 MT-ND4 MT-ND3 MT-ATP6 MT-CO1 MT-ND1 MT-CYB MT-ND2"),
        ("velmeshev", "AST-FB", "GFAP", "DPP10 TNC CD44"),
        ("velmeshev", "AST-FB", "SLC1A2", "SLC1A3 GPC5 GLUL"),
        ("onek1k", "monoc", "HLA-DRA", "CD74 HLA-DPA1 HLA-DRB1"),
        ("onek1k", "monoc", "ISG15", "LY6E MX1 IFITM3"),
    ],
)
def test_known_genes_get_known_partners(name, cell_type, goi, expected):
    adata = read_real(name)
    with quietly():
        cepip.tl.cepip(adata, goi, donor_key="donor", mask_obs=adata.obs["cell_type"] == cell_type)
    cepip.tl.controls(adata)
    assert set(cepip.get.partners(adata, goi)) >= set(expected.split())
    assert cepip.get.summary(adata).iloc[0][["status", "controls_real"]].tolist() == ["ok", True]
