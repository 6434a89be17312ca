"""Designs and labels as cohorts really have them."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest

import cepip
from cepip import get, pl, tl
from cepip._core.compare.model import effects
from cepip._core.compare.traits import Measured
from cepip._core.ranks.order import adjust_fdr

from support import PARTNERS, quietly, refused


def levels_of(adata, levels, **options):
    """Deal the levels out to the donors, and return the level's rows."""
    adata.obs["group"] = np.resize(np.array(levels, object), 24)[adata.obs["donor"].cat.codes]
    tl.compare(adata, "group", **options)
    return get.compare(adata).query("trait == 'level'")


def pairs(rows):
    return list(zip(rows["level"], rows["reference"], strict=True))


@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        (["AD", "Healthy control", "MCI"], [("AD", "Healthy control"), ("MCI", "Healthy control")]),
        (["x", "y", "z"], [("y", "x"), ("z", "x"), ("z", "y")]),
        (["WT", "sham", "KO"], [("WT", "KO"), ("sham", "KO"), ("sham", "WT")]),
        (
            ["Dementia", "No dementia", "Reference"],
            [("Dementia", "No dementia"), ("Reference", "No dementia"), ("Reference", "Dementia")],
        ),
        (["0", "1", "2+"], [("1", "0"), ("2+", "0"), ("2+", "1")]),
        (["1%", "21%", "5%"], [("21%", "1%"), ("5%", "1%"), ("5%", "21%")]),
        (["AA", "Aa", "aa"], [("Aa", "AA"), ("aa", "AA"), ("aa", "Aa")]),
    ],
)
def test_the_baseline(analysed, levels, expected):
    assert pairs(levels_of(analysed, levels)) == expected


def test_every_pair_is_what_its_reference_gives_and_the_fdr_is_over_all(analysed):
    every = levels_of(analysed, ["x", "y", "z"])
    table = get.compare(analysed)
    np.testing.assert_allclose(table["pval_adj"], adjust_fdr(table["pval"].to_numpy()))
    assert (table["pval_adj"] > table["pval"]).any()
    named = levels_of(analysed, ["x", "y", "z"], reference="y")
    np.testing.assert_allclose(every[["estimate", "pval"]].iloc[2], named[["estimate", "pval"]].iloc[1])


def test_many_levels_get_one_baseline(analysed):
    with pytest.warns(cepip.CepipWarning, match="too many levels.*with 'a'"):
        assert set(levels_of(analysed, list("abcdefgh"))["reference"]) == {"a"}


def test_a_level_that_is_spelled_in_two_ways_is_refused(analysed):
    with pytest.raises(cepip.InputError, match="differ only in case"):
        levels_of(analysed, ["case", "Control", "control"])


@pytest.mark.parametrize("blank", ["", " ", "NA", "nan", "unknown", "?"])
def test_a_placeholder_is_no_level(analysed, blank):
    with pytest.warns(cepip.CepipWarning, match="cells without a value"):
        found, expected = (levels_of(analysed, [first, "a", "b"]) for first in (blank, None))
    pd.testing.assert_frame_equal(found, expected)


@pytest.mark.parametrize("word", ["doublet", "Unassigned", "pooled", ""])
def test_a_placeholder_is_no_donor(toy, word):
    expected = tl.fit(toy[100:].copy(), "GOI", PARTNERS, donor_key="donor", copy=True)
    toy.obs["donor"] = np.where(np.arange(toy.n_obs) < 100, word, toy.obs["donor"])
    with pytest.warns(cepip.CepipWarning, match=f"100 cells are left out, since '{word}'"):
        tl.fit(toy, "GOI", PARTNERS, donor_key="donor")
    assert get.summary(toy)["de"][0] == pytest.approx(get.summary(expected)["de"][0])
    toy.obs["donor"] = word
    with refused(toy, "names no donor"):
        tl.fit(toy, "GOI", PARTNERS, donor_key="donor")


@pytest.mark.parametrize("kind", [str, bool, int])
def test_stray_cells_do_not_make_a_design_paired(analysed, kind):
    is_stray = np.random.default_rng(0).random(analysed.n_obs) < 0.03
    is_case = (analysed.obs["diagnosis"] == "case").to_numpy()
    analysed.obs["clean"], analysed.obs["stray"] = is_case.astype(kind), (is_case ^ is_stray).astype(kind)
    with pytest.warns(cepip.CepipWarning, match=f"{is_stray.sum()} (stray )?cells"):
        tl.compare(analysed, ["clean", "stray"])
    clean, stray = (rows for _, rows in get.compare(analysed).query("trait == 'level'").iterrows())
    assert (stray["n_paired"], stray["level"]) == (0, clean["level"])
    assert stray["estimate"] == pytest.approx(clean["estimate"], rel=0.05)


def test_a_few_donors_small_second_samples_are_not_stray():
    adata = cepip.datasets.simulate(3600, 40, 12)
    tl.fit(adata, "GOI", PARTNERS, donor_key="donor")
    donor = adata.obs["donor"].cat.codes.to_numpy()
    is_second = (donor < 3) & (adata.obs.groupby("donor", observed=True).cumcount() % 8 == 0).to_numpy()
    adata.obs["treated"] = (donor % 2 == 1) ^ is_second
    tl.compare(adata, "treated")
    assert set(get.compare(adata)["n_paired"]) == {3}


def test_an_outcomes_control_is_coded_0(analysed):
    analysed.obs["status"] = np.where(analysed.obs["diagnosis"] == "case", "ASD", "Control")
    tl.donor_shares(analysed)
    tl.associate(analysed, ["status", "diagnosis"])
    rows = get.associate(analysed)
    assert (rows["coding"][0], rows["beta_std"][0]) == ("Control = 0, ASD = 1", rows["beta_std"][1])


def test_a_rare_condition_of_every_donor_is_not_stray(analysed):
    analysed.obs["sorted"] = np.arange(analysed.n_obs) % 15 == 0
    tl.compare(analysed, "sorted")
    assert get.compare(analysed)["n_paired"].min() >= 20


@pytest.mark.parametrize("n_donors", [2, 4])
def test_a_small_design_has_estimates_and_no_p(toy, tmp_path, n_donors):
    is_case = (toy.obs["diagnosis"] == "case").to_numpy()
    toy.obs["few"] = 2 * (toy.obs["donor"].cat.codes % (n_donors // 2)) + is_case
    with quietly():
        tl.cepip(toy, "GOI", PARTNERS, donor_key="few", cmrf=False)
    with pytest.warns(cepip.CepipWarning, match="A test needs 3 in each group"):
        tl.compare(toy, "diagnosis")
    rows = get.compare(toy)
    assert (rows["estimate"][:2] > 0).all()
    assert rows[["pval", "ci_low", "pval_adj"]].isna().all(axis=None)
    assert len(pl.compare(toy, panel="B", show=False).collections[0].get_offsets()) == n_donors
    assert "are estimates only" in cepip.save(toy, tmp_path, figures=False, checks=False).read_text("utf-8")


@pytest.mark.parametrize("n_telling", [1, 3])
def test_a_nearly_confounded_covariate_is_tested_validly_or_not_at_all(n_telling):
    rng, group = np.random.default_rng(0), 1.0 * (np.arange(24) < 12)
    batch = group * (np.arange(24) >= n_telling)
    found = [
        effects(Measured(rng.normal(size=24), np.full(24, 0.1)), group[:, None], batch[:, None], np.arange(24))[0]
        for _ in range(400)
    ]
    assert np.isfinite([effect.estimate for effect in found]).all()
    pvals = np.array([effect.pval for effect in found])
    assert np.isnan(pvals).all() if n_telling == 1 else 0.01 < np.mean(pvals < 0.05) < 0.08


def test_a_batch_of_one_donor_stops_no_test(analysed):
    analysed.obs["batch"] = analysed.obs["donor"] == "D01"
    tl.compare(analysed, "diagnosis", covariates="batch")
    assert get.compare(analysed)["pval"].notna().all()


def test_subsets_that_are_equal_as_numbers_stay_apart():
    adata = ad.concat([cepip.datasets.simulate(600, 60, 12)] * 2, index_unique="-", label="cluster", keys=["1", "1.0"])
    adata.obs["flipped"] = (adata.obs["diagnosis"] == "case") == (adata.obs["cluster"] == "1")
    tl.programs(adata, donor_key="donor", groupby="cluster")
    tl.compare(adata, "flipped", key="cepip_programs")
    first, second = get.compare(adata, key="cepip_programs").query("trait == 'level'")["estimate"]
    assert first == pytest.approx(-second)
