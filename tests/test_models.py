"""What the steps store is enough to label cells again, and format 1 opens as format 2."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cepip
from cepip._core.cut import Cut
from cepip._pipeline.step import STEPS
from cepip._store.schema import DEFAULT_KEYS
from cepip._store.stored import Stored

from support import DATA, assert_same_table, quietly, refused, reloaded, shallow_cohort


@pytest.mark.parametrize("seed", range(10))
def test_a_cut_selects_what_a_stable_sort_does(seed):
    rng = np.random.default_rng(seed)
    values, count = rng.integers(5, size=200).astype(float), int(rng.integers(201))
    assert set(np.flatnonzero(Cut.keeping(count, values).select(values))) == set(
        np.argsort(-values, kind="stable")[:count]
    )


@pytest.mark.parametrize("covariates", [[], ["batch", "total_counts"]])
def test_the_stored_models_give_the_cells_their_labels(covariates, tmp_path):
    adata = shallow_cohort(n_cells=3000, strength=1)
    adata.obs["batch"], adata.obs["half"] = np.resize(["a", "b", "c"], adata.n_obs), np.arange(adata.n_obs) % 2
    with quietly():
        cepip.tl.cepip(adata, "g0", donor_key="donor", groupby="half", covariates=covariates)
    stored, cells = Stored(reloaded(adata, tmp_path), "cepip"), cepip.get.cells(adata, subset=1)
    fit, ip, core, band, module = (
        stored.results(step, STEPS[step].writes, "1")["1"]
        for step in ("fit", "inflection_point", "skcs", "band", "cmrf")
    )
    x, y, u, v = (cells[name].to_numpy() for name in "xyuv")
    if covariates:
        obs, adjusted = adata.obs.loc[cells.index], cells["y_unadjusted"]
        for _, (_, column, level, mean, *_, effect) in cepip.get.table(adata, "covariate_model", subset=1).iterrows():
            adjusted = adjusted - effect * ((obs[column] if pd.isna(level) else obs[column] == level) - mean)
        assert_allclose(adjusted, y, atol=1e-12)
    in_core, candidates = cells["core"].to_numpy(), (cells["pass_stage1"] & ~cells["core"]).to_numpy()
    assert_array_equal(np.column_stack(fit.model.label(x, y)), cells[["fitted", "ep", "trep"]].astype(float))
    assert_array_equal(ip.side(x, y, "y"), cells["ip_side"] == "Post-IP")
    assert_array_equal(core.model.label(x[in_core], y[in_core])[2], cells["core_trep"][in_core])
    assert_array_equal(band.model.label(u, v)[2], cells["pass_stage1"])
    stays = module.model.label(u[candidates], v[candidates])[1]
    assert 0 < module.n_removed < stays.size
    assert_array_equal(stays, cells["removal_order"][candidates] > module.n_removed)


@pytest.fixture
def old():
    return ad.read_h5ad(DATA / "format_1.h5ad")


def test_format_1_opens_whole_and_is_left_as_it_is(old):
    results = {key: entry for key, entry in old.uns.items() if "kind" in entry}
    assert {entry["kind"] for entry in results.values()} == {"fit", "screen", "scan", "cscore", "diff_cscore"}
    for key, entry in results.items():
        assert_same_table(cepip.get.summary(old, key=key)[entry["summary"].columns], entry["summary"])
        for name, table in entry["tables"].items():
            assert_same_table(cepip.get.table(old, name, key=key)[table.columns], table)
        assert entry["format_version"] == 1
    cells = cepip.get.cells(old)
    copies = old.obs.filter(like="cepip_").rename(columns=lambda name: name.removeprefix("cepip_"))
    for stored in (copies, old.obsm["cepip"]):
        assert_same_table(cells[stored.columns], stored.loc[cells.index])
    assert "has not been checked against picking" in cepip.get.summary(old)["verdict"][0]


def test_format_2_opens_whole_and_still_labels_cells(tmp_path):
    adata = ad.read_h5ad(DATA / "format_2.h5ad")
    results = {key: entry for key, entry in adata.uns.items() if "kind" in entry}
    assert {entry["kind"] for entry in results.values()} == set(DEFAULT_KEYS)
    for key, entry in results.items():
        assert entry["format_version"] == 2
        assert_same_table(cepip.get.summary(adata, key=key)[entry["summary"].columns], entry["summary"])
        for name, table in entry["tables"].items():
            assert_same_table(cepip.get.table(adata, name, key=key)[table.columns], table)
    with quietly():
        assert cepip.save(adata, tmp_path, key=["cepip", "projected"], figures=False).exists()
        cepip.tl.project(adata, DATA / "format_2.h5ad", key_added="again")
        cepip.tl.cmrf(adata, repeats=4)
    assert (
        adata.obs["again_group"].tolist() == adata.obs["projected_group"].tolist() == adata.obs["cepip_group"].tolist()
    )


def test_a_later_step_stores_format_1_as_format_2(old, tmp_path):
    cells, summary, obs = cepip.get.cells(old), cepip.get.summary(old), old.obs.copy()
    cepip.tl.class_tests(old, max_permuted_cells=0)
    pd.testing.assert_frame_equal(old.obs, obs)
    old.obs = old.obs.drop(columns=old.obs.filter(like="cepip_").columns)
    with ad.settings.override(allow_write_nullable_strings=True):
        old = reloaded(old, tmp_path)
    assert old.uns["cepip"]["format_version"] == 2
    assert_same_table(cepip.get.cells(old), cells)
    assert_same_table(cepip.get.summary(old)[summary.columns], summary, ignore=["controls_verdict"])


def test_every_later_step_runs_on_format_1(old):
    before = cepip.get.cells(old)
    old.layers["counts"] = (old.X.expm1().multiply(old.obs["total_counts"].to_numpy()[:, None] / 1e4)).rint().tocsr()
    with quietly():
        for step in (cepip.tl.inflection_point, cepip.tl.skcs, cepip.tl.band, cepip.tl.cmrf, cepip.tl.validate):
            assert step(old, copy=True).uns["cepip"]["format_version"] == 2
        cepip.tl.scan(old, cmrf=False)
        cepip.tl.check_partners(old, layer="counts", depth_key="total_counts")
        for step in (cepip.tl.controls, cepip.tl.bend, cepip.tl.deg, cepip.tl.donor_shares):
            step(old)
        cepip.tl.cmrf(old, repeats=int(old.uns["cepip"]["params"]["repeats"]))
    assert cepip.get.cells(old)["group"].equals(before["group"])
    assert cepip.get.summary(old)["controls_real"][0]


def test_format_1_of_other_cells_or_with_edited_labels_is_refused(old):
    with refused(other := old[::-1].copy(), "other cells"):
        cepip.tl.bend(other)
    old.obs["cepip_in_module"] = old.obs["cepip_in_module"].astype(str)
    with refused(old, "'in_module' is gone, or was changed"):
        cepip.tl.donor_shares(old)


def test_format_1_derives_its_groups_and_notices_blanked_labels(old):
    expected = cepip.get.cells(old)["group"]
    old.obs["cepip_group"] = old.obs["cepip_group"].cat.rename_categories(str.upper)
    assert cepip.get.cells(old)["group"].equals(expected)
    old.obs.loc[expected.index[:50], "cepip_cell_class"] = np.nan
    with refused(old, "'cell_class' is gone, or was changed"):
        cepip.tl.donor_shares(old)
