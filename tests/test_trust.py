"""The checks of trust, covariates, the other smoother and the scan."""

import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import cepip
from cepip._core.blocks import matrix

from support import DATA, PARTNERS, assert_same_table, from_columns, quietly, refused


def relation(shape, seed=0, n_donors=20, n=2000):
    rng = np.random.default_rng(seed)
    donor = rng.integers(n_donors, size=n)
    x = 3 + rng.normal(0, 0.5, n_donors)[donor] + rng.normal(size=n)
    y = shape(x) * rng.normal(1, 0.1, n_donors)[donor] + rng.normal(0, 0.3, n_donors)[donor] + rng.normal(0, 0.3, n)
    return from_columns(x=x, y=y, donor=donor)


def test_covariates_are_mgcvs():
    cells, expected = (pd.read_csv(DATA / "covariates" / f"{name}.csv") for name in ("cells", "expected"))
    adata = from_columns(**cells)
    cepip.tl.fit(adata, "x", "y", donor_key="donor", covariates=["depth", "batch"], k=8)
    assert_allclose(
        adata.obsm["cepip"][["fitted", "y", "y_unadjusted"]], cells[["fitted", "adjusted", "y"]], atol=5e-5, rtol=0
    )
    effects = cepip.get.table(adata, "covariate_effects")
    assert effects["term"].tolist() == ["depth", "batch=b", "batch=c"]
    assert_allclose(effects["effect"], expected["value"][:3], atol=5e-5)
    assert cepip.get.summary(adata)["edf"][0] == pytest.approx(expected["value"][3], abs=1e-3)


def test_covariates_that_cannot_be_used(toy):
    toy.obs["twice"], toy.obs["one"] = 2 * toy.obs["age"], 1.0
    toy.obs["gappy"] = toy.obs["sex"].mask(np.arange(toy.n_obs) < 7)
    for covariates, message in ((["age", "twice"], "collinear"), ("one", "constant"), ("gappy", "missing.* 7 cells")):
        with refused(toy, message):
            cepip.tl.fit(toy, "GOI", PARTNERS, covariates=covariates)


def test_a_resample_is_the_method_on_the_drawn_donors(toy, monkeypatch):
    monkeypatch.setattr("cepip._pipeline.steps.cmrf.SOLVED_FROM", 0)  # as in every resample
    options = {"donor_key": "donor", "covariates": "total_counts", "ip_k": 6, "ip_axis": "x", "repeats": 20}
    cepip.tl.cepip(toy, "GOI", PARTNERS, **options)
    cepip.tl.stability(toy, n_resamples=2, rng=5)
    original, draws = cepip.get.cells(toy).assign(total_counts=toy.obs["total_counts"]), []
    for number, found in cepip.get.table(toy, "resamples").iterrows():
        chosen = np.random.default_rng([5, number]).integers(24, size=24)
        cells = pd.concat(
            original[original["donor"].cat.codes == code].assign(donor=i) for i, code in enumerate(chosen)
        )
        again = from_columns(**cells[["x", "y_unadjusted", "donor", "total_counts"]])
        cepip.tl.cepip(again, "x", "y_unadjusted", **options)
        columns = ["ip_x", "ip_y", "de", "iprs"]
        assert_allclose(found[columns].astype(float), cepip.get.summary(again)[columns].iloc[0])
        labels = cepip.get.cells(again).assign(post=lambda table: table["ip_side"] == "Post-IP")
        draws.append(labels[["trep", "post", "in_module"]].set_axis(cells.index))
    shares = pd.concat(draws).groupby(level=0).mean().reindex(original.index)
    assert_allclose(original[["boot_trep", "boot_post_ip", "boot_module"]], shares)


def test_stability_ignores_threads_and_the_module(analysed):
    full = cepip.get.stability(cepip.tl.stability(analysed, n_resamples=12, copy=True))
    cepip.tl.stability(analysed, n_resamples=12, n_jobs=2, with_module=False)
    assert_same_table(cepip.get.stability(analysed), full)
    assert ((full["low"] < full["estimate"]) & (full["estimate"] < full["high"])).all()
    assert "boot_module" not in analysed.obsm["cepip"]


def test_stability_without_enough_donors():
    adata = relation(lambda x: x, n_donors=3, n=300)
    with quietly():
        cepip.tl.cepip(adata, "x", "y", donor_key="donor", cmrf=False)
    with pytest.warns(cepip.CepipWarning, match="3 donors are too few"):
        cepip.tl.stability(adata)
    assert cepip.get.stability(adata)["low"].isna().all()
    with quietly():
        cepip.tl.cepip(adata, "x", "y", cmrf=False)
    cepip.tl.stability(adata, n_resamples=5)
    assert set(cepip.get.stability(adata)["unit"]) == {"cell"}


@pytest.mark.parametrize("effect", [0, 1])
def test_controls_tell_depth_from_a_module(effect):
    adata = cepip.datasets.simulate(1500, 150, 12, effect=effect)
    adata.X = adata.layers["counts"].log1p()  # so that depth is left in
    cepip.tl.fit(adata, "GOI", PARTNERS, donor_key="donor")
    cepip.tl.controls(adata, {"=hk": ["HK1", "HK2"]}, n_sets=39)
    summary, sets = cepip.get.summary(adata).iloc[0], cepip.get.controls(adata).set_index("set")
    assert summary["de"] > 0.3
    assert summary["controls_real"] == bool(effect)
    assert (summary["controls_de_depth_adjusted"] > 0.3) == bool(effect)
    assert summary["controls_pval"] == (1 + (sets.query("kind == 'matched'")["de"] >= summary["de"]).sum()) / 40
    for name in ("=hk", "matched 7"):
        genes = sets.loc[name, "genes"].split(", ")
        assert not {"GOI", *PARTNERS} & set(genes)
        alone = cepip.tl.fit(adata, "GOI", genes, donor_key="donor", copy=True)
        assert sets.loc[name, "de"] == pytest.approx(cepip.get.summary(alone)["de"][0], abs=1e-9)


@pytest.mark.parametrize("partners", [["G100"], ["HK1", "G100", "G200"]])
def test_matched_sets_are_distinct_and_as_abundant(toy, partners):
    cepip.tl.fit(toy, "GOI", partners)
    cepip.tl.controls(toy)
    sets = cepip.get.controls(toy)
    assert sets["genes"].is_unique
    assert sets["mean_expression"][1:].median() == pytest.approx(sets["mean_expression"][0], rel=0.15)


def test_totals_taken_after_normalising_are_not_depth():
    adata = cepip.datasets.simulate(1500, 150, 12, effect=0, depth_sd=0.8)
    adata.X, adata.obs["total_counts"] = adata.layers["counts"].log1p(), 1e4
    cepip.tl.fit(adata, "GOI", PARTNERS)
    cepip.tl.controls(adata, n_sets=19)
    summary = cepip.get.summary(adata).iloc[0]
    assert summary["controls_de_depth_adjusted"] < summary["de"] - 0.1
    with refused(adata, "constant"):
        cepip.tl.controls(adata, depth_key="total_counts")


def test_a_score_has_no_matched_controls(toy):
    cepip.tl.fit(toy, "GOI", "activity")
    with pytest.warns(cepip.CepipWarning, match="not made of genes"):
        cepip.tl.controls(toy)
    assert "could not be compared" in cepip.get.summary(toy)["controls_verdict"][0]


@pytest.mark.parametrize("donor_key", ["donor", None])
def test_bend_finds_a_hinge_where_least_squares_does(donor_key):
    adata = relation(lambda x: 0.2 * x + np.maximum(x - 3.5, 0))
    cepip.tl.fit(adata, "x", "y", donor_key=donor_key)
    cepip.tl.bend(adata)
    found, (x, y, donor) = cepip.get.bend(adata).iloc[0], adata.obs[["x", "y", "donor"]].to_numpy().T
    assert found["pval"] < 0.01
    assert found["x_low"] < found["x"] < found["x_high"] < found["x_low"] + 0.5
    if donor_key:
        root = 1 / np.sqrt(np.bincount(donor.astype(int))[donor.astype(int)])

        def solve(at):
            return np.linalg.lstsq(
                np.column_stack([x, np.maximum(x - at, 0), pd.get_dummies(donor)]) * root[:, None], y * root
            )

        assert found["x"] == pytest.approx(min(np.arange(3, 4, 0.01), key=lambda at: solve(at)[1]), abs=0.015)
        assert_allclose([found["slope_below"], found["slope_above"]], np.cumsum(solve(found["x"])[0][:2]))


def test_bend_rarely_rejects_a_line_whose_slope_differs_between_donors():
    p = []
    for seed in range(40):
        adata = relation(lambda x: x, seed, n=600)
        cepip.tl.fit(adata, "x", "y", donor_key="donor", k=3)
        cepip.tl.bend(adata, n_resamples=99)
        p.append(cepip.get.bend(adata)["pval"][0])
    assert np.mean(np.array(p) <= 0.05) <= 0.125
    assert 0.35 < np.mean(p) < 0.65


@pytest.mark.parametrize("monotone", [False, True])
def test_pygam_gives_much_the_same_cells(toy, analysed, monotone, capsys):
    pytest.importorskip("pygam")
    cepip.tl.cepip(toy, "GOI", donor_key="donor", smoother="pygam", monotone=monotone, covariates="sex")
    assert cepip.get.summary(toy)["ip_x"][0] == pytest.approx(cepip.get.summary(analysed)["ip_x"][0], abs=0.1)
    assert cepip.get.summary(toy)["de"][0] == pytest.approx(cepip.get.summary(analysed)["de"][0], abs=0.02)
    assert (toy.obs["cepip_group"] == analysed.obs["cepip_group"]).mean() > 0.93
    assert capsys.readouterr().out == ""


def test_pygam_can_be_made_to_rise():
    pytest.importorskip("pygam")
    adata = relation(lambda x: x + 1.5 * np.sin(2 * x))
    for monotone in (False, True):
        cepip.tl.fit(adata, "x", "y", donor_key="donor", smoother="pygam", monotone=monotone)
        assert (np.diff(cepip.get.table(adata, "curve")["y"]).min() > -1e-4) == monotone


def test_missing_pygam_gives_the_install_command(toy, monkeypatch):
    monkeypatch.setitem(sys.modules, "pygam", None)
    monkeypatch.delitem(sys.modules, "cepip._core.smooth.pspline", raising=False)
    with refused(toy, "pip install"):
        cepip.tl.fit(toy, "GOI", PARTNERS, smoother="pygam")


def test_a_scans_row_is_that_gois_own_run(toy, monkeypatch):
    monkeypatch.setattr(matrix, "DENSE_ENTRIES", 20_000)
    columns = list(toy.obs)
    cepip.tl.screen(toy, donor_key="donor", groupby="cell_type")
    cepip.tl.scan(toy, expressed_only=True, settings={"ip_k": 6}, n_jobs=2)
    assert list(toy.obs) == columns
    rows = cepip.get.scan(toy, subset="B").set_index("goi")
    cepip.tl.cepip(toy, "MOD3", donor_key="donor", groupby="cell_type", expressed_only=True, ip_k=6)
    shared = ["n_cells", "de", "ip_x", "iprs", "n_module"]
    assert_allclose(rows.loc["MOD3", shared].astype(float), cepip.get.summary(toy, subset="B")[shared].iloc[0])
    assert rows.loc["MOD3", ["overlap", "n_overlapping"]].tolist() == [7 / 9, 8]
    assert rows.loc["NEG1", ["partners", "overlap", "overlap_goi"]].tolist() == ["NEG2", 0, ""]


def test_a_scan_of_a_list_needs_no_screen(toy):
    with refused(toy, "Run `cepip.tl.screen`"):
        cepip.tl.scan(toy)
    with refused(toy, "'kapa'"):
        cepip.tl.scan(toy, "GOI", settings={"kapa": 1})
    cepip.tl.screen(toy, "MOD1", mask_obs=toy.obs["sex"] == "F")  # which has nothing to do with these GOIs
    cepip.tl.scan(toy, ["HK1", "GOI"], cmrf=False)
    assert cepip.get.scan(toy)["n_cells"][1] == toy.n_obs
    assert cepip.get.scan(toy)["status"].tolist() == ["too few positive partners pass the screen", "ok"]


def test_a_tiny_eighth_donor_does_not_stop_the_bend(toy):
    donor = toy.obs["donor"].cat.codes.to_numpy()
    chosen = (donor < 7) | (np.cumsum(donor == 7) == 1) & (donor == 7)
    with quietly():
        cepip.tl.fit(toy, "GOI", PARTNERS, donor_key="donor", mask_obs=chosen)
        cepip.tl.bend(toy)
    assert cepip.get.summary(toy)["bend_unit"][0] == "cell"
