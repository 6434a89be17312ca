"""What is stored, and how steps follow each other."""

import inspect
import logging

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pytest

import cepip

from support import DATA, PARTNERS, assert_same_analysis, assert_same_table, quietly, refused, reloaded

STEPS = [cepip.tl.inflection_point, cepip.tl.skcs, cepip.tl.band, cepip.tl.cmrf, cepip.tl.validate]


@pytest.mark.parametrize("kind", ["h5ad", "zarr"])
def test_steps_with_a_reload_between_them_give_the_whole(toy, kind, tmp_path):
    toy = toy[:, :30].copy()
    toy.obs["level"] = np.where(np.arange(toy.n_obs) < 3, "=1+1", toy.obs["cell_type"].map({"A": "L2/3 IT", "B": "B"}))
    with quietly():
        whole = cepip.tl.cepip(toy, "GOI", donor_key="donor", groupby="level", copy=True)
        assert "cepip" not in toy.uns
        cepip.tl.fit(toy, "GOI", donor_key="donor", groupby="level")
        for step in STEPS:
            if kind == "h5ad" or step is STEPS[0]:  # zarr's many small files are slow
                toy = reloaded(toy, tmp_path, kind)
            assert step(toy) is None
    assert_same_analysis(reloaded(toy, tmp_path, kind), whole)


def test_a_rerun_clears_what_was_built_on_it(analysed, toy):
    cepip.tl.donor_shares(analysed)
    cepip.tl.bend(analysed)
    cepip.tl.band(analysed, kappa=0)
    assert {"cepip_cell_class", "cepip_in_module", "cepip_cell_class_colors"}.isdisjoint([*analysed.obs, *analysed.uns])
    assert np.isnan(cepip.get.summary(analysed)["n_module"][0])
    assert len(cepip.get.bend(analysed)) == 1
    with refused(analysed, "Run `cepip.tl.donor_shares` first"):
        cepip.get.donor_shares(analysed)
    with refused(analysed, "Run `cepip.tl.cmrf` first"):
        cepip.tl.validate(analysed)

    for adata in (analysed, toy):
        cepip.tl.fit(adata, "MOD1", ["MOD2", "MOD3"])
    assert list(analysed.obs) == list(toy.obs)
    assert set(analysed.uns) == set(toy.uns)
    assert set(analysed.uns["cepip"]["tables"]) == set(toy.uns["cepip"]["tables"])
    assert_same_analysis(analysed, toy)


def test_trep_stands_in_for_the_module_only_without_cmrf(analysed, toy):
    cepip.tl.inflection_point(analysed)
    assert "cepip_group" not in analysed.obs
    with refused(analysed, "Run `cepip.tl.band`"):
        cepip.tl.donor_shares(analysed)
    cepip.tl.cepip(toy, "GOI", donor_key="donor", skcs=False, cmrf=False)
    cepip.tl.donor_shares(toy)
    cepip.tl.skcs(toy)
    assert cepip.get.donor_shares(toy).eval("n_PostIP + n_PreIP").sum() == toy.obs["cepip_trep"].sum()


def test_inputs_that_changed_since_the_fit_are_refused(toy):
    cepip.tl.cepip(toy, "GOI", PARTNERS, donor_key="donor", covariates="age", cmrf=False)
    cepip.tl.donor_shares(toy)
    toy.X = toy.X.log1p()
    with refused(toy, "values in `.X` are not those"):
        cepip.tl.controls(toy)
    toy.obs["age"] = toy.obs["pathology"]
    with refused(toy, "values of 'age' have changed"):
        cepip.tl.stability(toy)
    toy.obs["donor"] = toy.obs["donor"].to_numpy()[::-1]
    with refused(toy, "donors in .* have changed"):
        cepip.tl.associate(toy, "cognition")


def test_every_setting_is_stored(toy):
    cepip.tl.cepip(toy, "GOI")
    params = toy.uns["cepip"]["params"]
    unstored = set(inspect.signature(cepip.tl.cepip).parameters) - {*params, *params["screen"]}
    assert unstored == {"adata", "key_added", "copy", "n_jobs", "rng", "skcs", "cmrf"}


def test_a_stopped_run_can_go_on_with_other_settings(toy, analysed, tmp_path):
    with pytest.warns(cepip.CepipWarning, match="too small for a band"):
        cepip.tl.cepip(toy, "GOI", donor_key="donor", min_spine_cells=5000)
    toy = reloaded(toy, tmp_path)
    for step in STEPS[2:]:
        step(toy)
    assert_same_analysis(toy, analysed)


def test_y_spine_replaces_the_composite_in_the_spine_alone(toy, analysed):
    cepip.tl.cepip(toy, "GOI", donor_key="donor", y_spine=["MOD1", "MOD2"])
    assert not np.allclose(toy.obsm["cepip"]["spine"], analysed.obsm["cepip"]["spine"], atol=1e-3)
    cepip.tl.band(analysed, y_spine=toy[:, ["MOD1", "MOD2"]].X.toarray().mean(axis=1, dtype=float))
    assert_same_table(*(adata.obsm["cepip"][["u", "v", "spine"]] for adata in (toy, analysed)))


@pytest.mark.filterwarnings("ignore:Observation names are not unique")
def test_a_later_step_on_other_cells_is_refused(analysed):
    doubled = ad.concat([analysed, analysed], uns_merge="first")
    for adata in (analysed[:1000].copy(), analysed[::-1].copy(), doubled):
        with refused(adata, "other cells.*Rerun `cepip.tl.fit`"):
            cepip.tl.skcs(adata)
    doubled = ad.concat([analysed, analysed])
    with refused(doubled, "Run `cepip.tl.cepip`"):
        cepip.tl.skcs(doubled)
    cepip.tl.fit(doubled, "GOI", PARTNERS)
    assert "cepip_group" not in doubled.obs


def test_labels_are_read_by_name_after_subsetting(analysed):
    high = analysed[analysed.obs["cepip_group"] == "PostIP"]
    assert set(cepip.get.cells(high)["group"]) == {"PostIP"}
    analysed.obs["cepip_group"] = analysed.obs["cepip_group"].cat.rename_categories({"PostIP": "high"})
    cepip.tl.donor_shares(analysed)
    assert cepip.get.donor_shares(analysed)["n_PostIP"].sum() == (analysed.obs["cepip_group"] == "high").sum()


def test_keys_do_not_touch_each_other(analysed):
    before = analysed.copy()
    cepip.tl.cepip(analysed, "MOD1", ["MOD2"], key_added="other", cmrf=False)
    assert_same_analysis(analysed, before)
    assert cepip.get.summary(analysed, key="other")["n_donors"][0] == 0
    with refused(analysed, "holds something else"):
        cepip.tl.screen(analysed, key_added="other")


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::PendingDeprecationWarning")
def test_scanpy_draws_the_columns_in_our_colours(toy):
    import scanpy as sc

    cepip.tl.cepip(toy, "GOI", donor_key="donor", expressed_only=True)
    toy.obsm["X_umap"] = np.random.default_rng(0).normal(size=(toy.n_obs, 2))
    axes = sc.pl.umap(toy, color=["cepip_group", "cepip_in_module", "cepip_ep"], show=False)
    drawn = {plt.matplotlib.colors.to_hex(color).upper() for color in axes[0].collections[0].get_facecolors()}
    assert drawn >= {"#E69F00", "#1B3A8C", "#009E73", "#D94F4F"}
    plt.close("all")


def test_the_log_has_a_summary(toy, caplog):
    with caplog.at_level(logging.INFO, "cepip"):
        cepip.tl.cepip(toy, "GOI", donor_key="donor")
    assert "variation in the mean of MOD" in caplog.text
    assert f"Module of {toy.obs['cepip_in_module'].sum():,} cells" in caplog.text


def test_a_later_format_is_refused(analysed):
    analysed.uns["cepip"]["format_version"] += 1
    with refused(analysed, "Upgrade cepip"):
        cepip.get.summary(analysed)


def test_results_of_format_1_still_open(tmp_path):
    adata = ad.read_h5ad(DATA / "format_1.h5ad")
    summary = cepip.get.summary(adata).iloc[0]
    assert summary["status"] == "ok"
    assert cepip.get.cells(adata)["in_module"].sum() == summary["n_module"] > 100
    cepip.save(adata, tmp_path, dpi=30)
    drawn = {path.stem.split("_")[1] for path in tmp_path.glob("*.png")}
    assert drawn == {name.split("_")[0] for name in cepip.pl.__all__} - {"programs", "compare", "states", "project"}
    cepip.tl.validate(adata)
    assert cepip.get.summary(adata)["validate_de"][0] == pytest.approx(summary["validate_de"], abs=5e-5)
