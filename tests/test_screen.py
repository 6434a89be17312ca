"""The partner screen, against R and against dense SciPy."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import cepip
from cepip._core.blocks import matrix
from cepip._core.partners import pairs
from cepip._core.partners.screen import ScreenSettings, choose_cells

from support import DATA, PARTNERS, assert_same_table, needs_shared, read_real, refused


def by_pair(table):
    return table.rename(columns={"GOI": "goi"}).set_index(["goi", "partner"]).sort_index()[["rs", "tau", "direction"]]


def dense_screen(adata, rs=0.6, tau=0.5):
    expressed = np.asarray((adata.X > 0).sum(axis=0)).ravel()
    values, names = adata.X[:, expressed >= 10].toarray().astype(float), adata.var_names[expressed >= 10]
    expressed = expressed[expressed >= 10]
    gois = np.flatnonzero((expressed / len(values) >= 0.25) & (values.sum(axis=0) / expressed >= 0.3))
    ranks = stats.zscore(stats.rankdata(values, axis=0))
    spearman = ranks[:, gois].T @ ranks / len(values)
    rows = [
        (names[gois[i]], names[j], spearman[i, j], stats.kendalltau(values[:, gois[i]], values[:, j]).statistic)
        for i, j in np.argwhere(np.abs(spearman) >= rs)
        if gois[i] != j
    ]
    table = pd.DataFrame(rows, columns=["goi", "partner", "rs", "tau"])
    return table[np.sign(table["rs"]) * table["tau"] >= tau].assign(
        direction=lambda t: np.where(t["rs"] > 0, "positive", "negative")
    )


def test_screen_is_rs():
    adata = ad.read_h5ad(DATA / "genes" / "data.h5ad")
    cepip.tl.screen(adata, donor_key="donor")
    for name, all_pairs in (("partners", False), ("spearman", True)):
        expected = by_pair(pd.read_csv(DATA / "genes" / f"screen_{name}.csv"))
        pd.testing.assert_frame_equal(by_pair(cepip.get.screen(adata, all_pairs=all_pairs)), expected, atol=1e-12)
    expected = pd.read_csv(DATA / "genes" / "screen_ranking.csv", index_col="GOI").rename(
        columns={"n_DFG": "n_partners"}
    )
    ranking = cepip.get.ranking(adata).set_index("goi")
    assert_allclose(ranking[expected.columns][["n_partners", "max_rs"]], expected[["n_partners", "max_rs"]])
    assert_allclose(ranking.loc[expected.index, expected.columns], expected)
    gate = pd.read_csv(DATA / "genes" / "screen_gate.csv", index_col="GOI")
    status = cepip.get.ranking(adata, all_gois=True).set_index("goi").loc[gate.index, "status"]
    assert (~status.str.startswith("not screened")).tolist() == gate["passes"].tolist()


@pytest.mark.parametrize("seed", range(4))
def test_pruning_and_batches_lose_no_pair(seed, monkeypatch):
    monkeypatch.setattr(matrix, "PANEL_ENTRIES", 3000)
    monkeypatch.setattr(pairs, "_GOI_BYTES", 4 * 300 * 11)
    rng = np.random.default_rng(seed)
    means = np.exp(rng.normal(size=(300, 2)) @ rng.normal(size=(2, 70)) + rng.uniform(-5, 2, 70))
    adata = ad.AnnData(matrix.sparse.csr_matrix(np.log1p(rng.poisson(means))))
    threshold = [0.3, 0.45, 0.6, 0.7][seed]
    cepip.tl.screen(adata, rs=threshold, tau=0.25, n_jobs=1 + seed % 2)
    pd.testing.assert_frame_equal(by_pair(cepip.get.screen(adata)), by_pair(dense_screen(adata, threshold, 0.25)))


@needs_shared
@pytest.mark.parametrize("name", ["onek1k", "microglia", "kang_ifn"])
def test_real_data_give_scipys_pairs(name):
    adata = read_real(name)
    cepip.tl.screen(adata)
    pd.testing.assert_frame_equal(by_pair(cepip.get.screen(adata)), by_pair(dense_screen(adata)))


def test_some_gois_give_their_rows_of_all(toy):
    everything = cepip.get.screen(cepip.tl.screen(toy, copy=True))
    toy.obs["copy"] = toy[:, "MOD2"].X.toarray().ravel()
    cepip.tl.screen(toy, ["NEG1", "copy", "GOI", "G200"])
    found = by_pair(cepip.get.screen(toy))
    assert_same_table(found.drop("copy"), by_pair(everything).loc[["GOI", "NEG1"]])
    assert cepip.get.partners(toy, "copy")[0] == "MOD2"
    assert sorted(cepip.get.partners(toy, "GOI")) == PARTNERS
    assert sorted(cepip.get.partners(toy, "GOI", direction="negative")) == ["NEG1", "NEG2"]
    assert cepip.get.partners(toy, "G200") == []
    with refused(toy, "'MOD1' was not screened"):
        cepip.get.partners(toy, "MOD1")


def test_negative_partners_can_be_left_out(toy):
    cepip.tl.screen(toy, "GOI", negative=False)
    assert set(cepip.get.screen(toy, all_pairs=True)["direction"]) == {"positive"}


def test_strata_get_equal_shares():
    strata = np.repeat([0, 1, 2], [10, 500, 300])
    cells = choose_cells(810, None, strata, ScreenSettings(max_cells=210), seed=0)
    assert np.bincount(strata[cells]).tolist() == [10, 100, 100]
    assert np.all(np.diff(cells) > 0)


def test_levels_are_screened_apart_and_small_ones_say_so(toy):
    toy.obs["level"] = np.where(np.arange(toy.n_obs) < 3, "rare", toy.obs["cell_type"])
    with pytest.warns(cepip.CepipWarning, match="'rare'.* 3 cells"):
        cepip.tl.screen(toy, groupby="level")
    alone = cepip.tl.screen(toy, mask_obs=toy.obs["level"] == "B", copy=True)
    assert_same_table(cepip.get.screen(toy, subset="B"), cepip.get.screen(alone), ignore=["subset"])
    assert cepip.get.summary(toy, key="cepip_screen")["status"].tolist()[:2] == ["ok", "ok"]


def test_no_pair_gives_empty_tables_and_the_reason(toy):
    with pytest.warns(cepip.CepipWarning, match="no pair passes"):
        cepip.tl.screen(toy, rs=0.99)
    assert cepip.get.screen(toy).empty
    assert cepip.get.ranking(toy).empty
    assert "rs=0.99" in cepip.get.summary(toy, key="cepip_screen")["status"][0]


def test_cepip_stores_the_partners_that_it_found(analysed):
    assert sorted(analysed.uns["cepip"]["params"]["partners"]) == PARTNERS
    cepip.tl.check_partners(analysed, layer="counts", depth_key="total_counts")
    pairs = cepip.get.screen(analysed)
    assert sorted(pairs["partner"][pairs["cscore_confirmed"]]) == PARTNERS
    assert np.array_equal(np.sign(pairs["cscore_est"]), np.sign(pairs["rs"]))
    cepip.tl.screen(analysed, "NEG1")
    assert sorted(cepip.get.partners(analysed, "GOI")) == PARTNERS


def test_partners_whose_names_repeat_can_be_used(toy):
    toy.var["symbol"] = toy.var_names.where(toy.var_names != "MOD2", "MOD1")
    cepip.tl.screen(toy, gene_symbols="symbol")
    cepip.tl.scan(toy, cmrf=False)
    cepip.tl.fit(toy, "GOI", cepip.get.partners(toy, "GOI"), gene_symbols="symbol")
    assert {"MOD1#1", "MOD1#2"} <= set(cepip.get.partners(toy, "GOI"))
    assert cepip.get.summary(toy)["de"][0] == pytest.approx(cepip.get.scan(toy).set_index("goi")["de"]["GOI"])


def test_the_rank_rule_alone_does_not_advise_lower_thresholds(toy):
    with refused(toy, r"nearest genes are:\n  \S+: rs 0\.\d+, tau 0\.\d+(?s:.*)Chance alone.*Leave out `rs` and `tau`"):
        cepip.tl.cepip(toy, "HK1", rs=0.6)


@pytest.mark.parametrize("partners", [None, PARTNERS])
def test_a_falling_analysis_gives_the_partners_that_it_used(toy, partners):
    cepip.tl.fit(toy, "NEG1", partners, donor_key="donor", direction="negative")
    assert set(cepip.get.partners(toy, "NEG1", key="cepip")) == set(cepip.get.table(toy, "partners")["partner"])
