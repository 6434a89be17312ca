"""Data as people have it: each gives the clean result, or an error that names the cause."""

import multiprocessing
import os
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import cepip
from cepip._store import write

from support import PARTNERS, SHARED, assert_same_analysis, from_columns, needs_shared, quietly, refused


def run(adata, goi="GOI", partners=PARTNERS, **options):
    cepip.tl.cepip(adata, goi, partners, **{"donor_key": "donor"} | options)
    return adata


def test_names_and_values_come_from_the_source_asked_for(toy, analysed):
    toy.raw = toy[:, ::-1].copy()
    adata = toy[:, :40].copy()
    adata.layers["log"], adata.X = adata.X, adata.layers["counts"]
    assert_same_analysis(run(adata, use_raw=True), analysed)
    assert_same_analysis(run(adata, layer="log"), analysed)
    with refused(adata, "two sources"):
        run(adata, layer="log", use_raw=True)
    with refused(adata, r"raw counts.*use_raw=True.*layer='log'"):
        run(adata)
    with refused(adata, "is in `.raw`: pass `use_raw=True`"):
        run(adata, "G200", layer="log")
    assert "cepip_ep" in run(adata, check_values=False, key_added="cepip").obs


def test_values_that_are_scaled_or_not_logged(toy):
    toy.layers["log"] = toy.X
    toy.X = toy.X.expm1()
    with refused(toy, "not logged.*layer='log'"):
        run(toy)
    toy.X = toy.layers["log"].toarray() - 1
    for tool in (
        cepip.tl.screen,
        lambda adata: run(adata, expressed_only=True),
        lambda adata: run(adata, partners=None),
    ):
        with refused(toy, "scaled values.*layer='log'"):
            tool(toy)
    with pytest.warns(cepip.CepipWarning, match="scaled values"):
        run(toy)
    with refused(toy, "scaled values"):
        cepip.tl.deg(toy)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"goi": "goi"}, "Did you mean 'GOI'"),
        ({"partners": ["MOD1", "MDO2", "nothing"]}, "'MDO2', 'nothing' not found.*Did you mean"),
        ({"partners": ["MOD1", "GOI"]}, "among its `partners`"),
        ({"partners": ["MOD1", "MOD1"]}, "'MOD1' twice"),
        ({"partners": []}, "`partners` is empty"),
        ({"goi": ["GOI"]}, "one name"),
        ({"goi": "sex"}, "holds category, not numbers"),
        ({"donor_key": "Donor"}, "Did you mean 'donor'"),
        ({"layer": "log"}, "The layers are: 'counts'"),
        ({"use_raw": True}, "no `.raw`"),
        ({"key_added": "a/b"}, "slash"),
        ({"key_added": "log1p"}, "holds something else"),
        ({"mask_obs": "age"}, "must be boolean"),
        ({"mask_obs": [True]}, "2000 cells"),
        ({"mask_obs": np.zeros(2000, bool)}, "No cells are left"),
        ({"groupby": "activity"}, "continuous"),
        ({"ip_axis": "z"}, "Choose from 'y', 'x'"),
        ({"ip_k": 2}, "from 3 to 50"),
        ({"bw": float("nan")}, "`bw=nan` must be a number"),
        ({"n_jobs": 0}, "n_jobs=0"),
        ({"skcs": False}, "cmrf=False"),
    ],
)
def test_bad_arguments(toy, options, message):
    with refused(toy, message):
        run(toy, **options)


def test_a_users_column_is_not_replaced(toy):
    toy.obs["state_group"] = "mine"
    with refused(toy, "state_group.*key_added"):
        run(toy, key_added="state")


def test_symbols_and_repeated_names(toy, analysed):
    toy.var["alias"] = [*toy.var_names[:-2], "HK1", None]
    toy.var_names = [f"ENSG{i}" for i in range(toy.n_vars)]
    with refused(toy, "gene_symbols='alias'"):
        run(toy)
    with refused(toy, "more than one gene.*'HK1'"):
        run(toy, "HK1", gene_symbols="alias")
    assert_same_analysis(run(toy, gene_symbols="alias"), analysed)
    cepip.tl.deg(toy, "PostIP_vs_PreIP", unit="cell", min_pct=0)
    assert (cepip.get.deg(toy)["gene"] == "HK1").sum() == 2
    toy.obs["MOD1"] = 1.0
    with refused(toy, "both a gene and a column"):
        run(toy, gene_symbols="alias")


@pytest.mark.filterwarnings("ignore:Observation names are not unique")
def test_repeated_barcodes(toy, analysed):
    toy.obs_names = np.resize(["AAAC", "AAAG"], toy.n_obs)
    assert_same_analysis(run(toy), analysed)
    cepip.tl.validate(toy)
    assert_same_analysis(toy, analysed)


def test_missing_values_are_counted_and_can_be_masked(toy):
    expected = run(toy[3:].copy(), partners=None)
    toy.X = toy.X.toarray()
    toy.X[:2, 1], toy.X[2, 0] = np.nan, 1e30
    toy.obs.loc["cell1", "donor"] = np.nan
    with refused(toy, "'donor' is missing or infinite in 1 cells.*mask_obs"):
        run(toy)
    with refused(toy, "'MOD1'.*NaN or infinity in 2 cells.*mask_obs"):
        run(toy, donor_key=None)
    toy.obs["keep"] = pd.array([None, False, False, *[True] * 1997], "boolean")
    assert_same_analysis(run(toy, partners=None, mask_obs="keep"), expected)
    assert toy.obs["cepip_group"][:3].isna().all()
    assert toy.obs["cepip_trep"].dtype == bool


@pytest.mark.parametrize("n_donors", [1, 2, 5])
def test_integer_donors_and_unused_categories(toy, n_donors):
    toy.obs["donor"] = pd.Categorical(np.arange(toy.n_obs) % n_donors, range(-3, 9))
    cepip.tl.donor_shares(run(toy))
    assert cepip.get.donor_shares(toy)["donor"].tolist() == list(range(n_donors))
    assert cepip.get.summary(toy)["n_donors"][0] == n_donors


def test_tiny_donors_are_named_and_can_be_left_out(toy):
    expected = run(toy[2:].copy())
    toy.obs["donor"] = ["tiny", "tiny", *toy.obs["donor"][2:]]
    with pytest.warns(cepip.CepipWarning, match="'tiny'.*min_donor_cells") as caught:
        run(toy)
    assert caught[0].filename == __file__
    assert_same_analysis(run(toy, min_donor_cells=5), expected)
    cepip.tl.donor_shares(toy, n_total=dict.fromkeys(toy.obs["donor"], 500))
    assert "tiny" not in set(cepip.get.donor_shares(toy)["donor"])


@pytest.mark.parametrize("partners", [PARTNERS, None])
def test_levels_are_independent(toy, partners):
    toy.obs["level"] = [None] * 5 + ["rare"] * 3 + toy.obs["cell_type"].map({"A": "L2/3 IT", "B": "B"})[8:].tolist()
    with pytest.warns(cepip.CepipWarning, match="'rare'"):
        run(toy, partners=partners, groupby="level", n_jobs=2)
    summary, alone = cepip.get.summary(toy).set_index("subset"), toy[toy.obs["level"] == "L2/3 IT"].copy()
    assert summary["status"].tolist()[:2] == ["ok", "ok"]
    assert "cells" in summary["status"]["rare"]
    assert toy.obs["cepip_ep"][:8].isna().all()
    found, expected = cepip.get.cells(toy, subset="L2/3 IT"), cepip.get.cells(run(alone, partners=partners))
    pd.testing.assert_frame_equal(
        found.drop(columns="subset"), expected.drop(columns="subset"), check_categorical=False
    )


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (np.ones(50), np.arange(50), "1 distinct"),
        (np.arange(50) % 3, np.arange(50), "3 distinct"),
        (np.arange(50), np.ones(50), "composite is constant"),
        (np.arange(50), np.arange(50), "exact function"),
        (np.arange(5), np.arange(5) ** 2, "5 cells"),
    ],
)
def test_degenerate_values(x, y, message):
    adata = from_columns(x=x, y=y)
    with refused(adata, message):
        cepip.tl.cepip(adata, "x", "y")


def analyse_odd_shape(seed):
    rng = np.random.default_rng(seed)
    n = int(rng.choice([12, 40, 300]))
    x = [rng.standard_cauchy(n), rng.poisson(2, n), rng.normal(size=n) * (rng.random(n) < 0.5), rng.lognormal(0, 3, n)][
        seed % 4
    ]
    y = [np.tanh(x) + rng.normal(0, 0.2, n), x > 1, np.round(x + rng.normal(size=n)), rng.normal(size=n), x**3][
        seed % 5
    ]
    adata = from_columns(x=x, y=y, donor=rng.integers(rng.choice([1, 3, n]), size=n), everyone=np.ones(n, int))
    with quietly():
        cepip.tl.cepip(adata, "x", "y", donor_key="donor", groupby="everyone", min_spine_cells=10)
        for tool in (cepip.tl.class_tests, cepip.tl.donor_shares):
            tool(adata)
        cepip.tl.bend(adata, n_resamples=19)
        cepip.tl.stability(adata, n_resamples=3)
    return adata


def test_odd_shapes_end_in_a_whole_result_or_a_reason():
    endings = Counter()
    for adata in map(analyse_odd_shape, range(40)):
        summary, statuses = cepip.get.summary(adata).iloc[0], adata.uns["cepip"]["status"].set_index("step")
        method = statuses.loc[["fit", "inflection_point", "skcs", "band", "cmrf", "validate"]]
        stopped = method[method["code"] != "ok"]
        endings[stopped.index[0] if len(stopped) else "ok"] += 1
        assert summary["status"] == [*stopped["status"], "ok"][0]
        assert ("cepip_group" in adata.obs) == (statuses.loc["cmrf", "code"] == "ok")
        if stopped.empty:
            assert np.isfinite(summary[["de", "ip_x", "iprs"]].astype(float)).all()
            assert adata.obs["cepip_group"].isin(["PreIP", "PostIP"]).sum() == summary["n_module"]
            assert cepip.get.donor_shares(adata).filter(regex="^n_[PN]").to_numpy().sum() == adata.n_obs
    assert endings["ok"] >= 5
    assert {"fit", "inflection_point", "band"} <= endings.keys()


def test_a_view_spares_its_parent(analysed):
    before = analysed.copy()
    view = analysed[:1000]
    with pytest.warns(ad.ImplicitModificationWarning, match="view"):
        run(view, ip_k=5)
    assert cepip.get.summary(view)["n_cells"][0] == 1000
    assert_same_analysis(analysed, before)
    assert analysed.uns["cepip"]["params"] == before.uns["cepip"]["params"]


def test_an_interrupt_changes_nothing(analysed, monkeypatch):
    before, update = analysed.copy(), write._update

    def interrupt(mapping, changes):
        update(mapping, changes)
        if mapping is analysed.uns:
            raise KeyboardInterrupt

    monkeypatch.setattr(write, "_update", interrupt)
    with pytest.raises(KeyboardInterrupt):
        cepip.tl.fit(analysed, "MOD1", ["MOD2"])
    assert_same_analysis(analysed, before)
    assert set(analysed.uns) == set(before.uns)


def _module(_=None):
    return run(cepip.datasets.simulate(600, 30, 6), n_jobs=2).obs["cepip_in_module"].to_numpy()


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_threads_and_forks_agree():
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    with ThreadPoolExecutor(2) as threads:
        first, second = threads.map(_module, range(2))
    with multiprocessing.get_context("fork").Pool(1) as pool:
        forked = pool.apply_async(_module).get(120)
    assert_array_equal(first, second)
    assert_array_equal(first, forked)
    assert_array_equal(np.random.get_state()[1], state)  # noqa: NPY002


def test_kernels_run_without_a_place_for_their_cache():
    # With no locator, numba fails as it does when every folder is read-only.
    code = (
        "from numba.core.caching import CacheImpl; CacheImpl._locator_classes = []\n"
        "import cepip.tl; from cepip._core.rsample import sample; print(sample(7, 7, 1).tolist())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[0, 3, 6, 1, 4, 2, 5]"


@needs_shared
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "goi", "message", "fix"),
    [
        ("scanpy2018_10x_pbmc68k_reduced", "CST3", "use_raw=True", {"use_raw": True}),
        ("seurat_pbmc-small", "HLA-DPB1", "use_raw=True", {"use_raw": True}),
        ("cellxgene_small_perturbations", None, r"sc\.pp\.normalize_total", {}),
        ("scirpy_wu2020_200_v0_6", "NKG7", r"sc\.pp\.normalize_total", {}),
    ],
)
def test_files_as_others_saved_them(name, goi, message, fix):
    import scanpy as sc

    adata = ad.read_h5ad(SHARED / "real" / "as_saved" / f"{name}.h5ad")
    goi = goi or adata.var["feature_name"].iloc[np.argmax(adata.X.sum(axis=0))]
    with refused(adata, message):
        cepip.tl.cepip(adata, goi)
    if "use_raw" not in fix:
        sc.pp.normalize_total(adata, target_sum=1e4)
        sc.pp.log1p(adata)
    cepip.tl.cepip(adata, goi, rs=0.2, tau=0.15, **fix)
    assert cepip.get.summary(adata)["de"][0] > 0
