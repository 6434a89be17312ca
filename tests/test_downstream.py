"""Donor shares, differential expression and association."""

import json

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import cepip
from cepip._core.blocks import matrix

from support import DATA, PARTNERS, assert_same_table, needs_shared, quietly, read_real, refused

GENES = DATA / "genes"
CALLS = json.loads((GENES / "genes.json").read_text())


@pytest.fixture(scope="module")
def _hub():
    adata = ad.read_h5ad(GENES / "data.h5ad")
    with pytest.warns(cepip.CepipWarning, match="'D01'"):
        cepip.tl.cepip(adata, "HUB", donor_key="donor", expressed_only=True, crossing="first")
    cepip.tl.donor_shares(adata)
    return adata


@pytest.fixture
def hub(_hub):
    return _hub.copy()


@pytest.fixture
def shares(analysed):
    cepip.tl.donor_shares(analysed)
    return analysed


def test_the_run_and_its_shares_are_rs(hub):
    assert sorted(hub.uns["cepip"]["params"]["partners"]) == sorted(CALLS["partners"])
    assert cepip.get.cells(hub)["group"].tolist() == pd.read_csv(GENES / "cells.csv.gz")["group"].tolist()
    assert_same_table(cepip.get.donor_shares(hub).drop(columns="subset"), pd.read_csv(GENES / "donor.csv"))


@pytest.mark.parametrize("unit", ["donor", "cell"])
def test_deg_is_rs(hub, unit):
    cepip.tl.deg(hub, unit=unit)
    for contrast, found in cepip.get.deg(hub).set_index("gene").groupby("contrast"):
        expected = pd.read_csv(GENES / f"deg_{unit}_{contrast}.csv", index_col="gene")
        assert set(found.index) == set(expected.index)
        found = found.loc[expected.index]
        assert_allclose(found[["log2fc", "r_rb"]], expected[["avg_log2FC", "r_rb"]], atol=1e-5)
        assert_allclose(found[["pval", "pval_adj"]], expected[["p_val", "p_val_adj"]], rtol=1e-4)
        assert_allclose(found[["pct_first", "pct_second"]], expected[["pct_fg", "pct_bg"]], atol=1e-4)
        assert_allclose(found["n_donors"], expected["n_donors"])
        assert found["significant"].tolist() == expected["significant"].tolist()
    sizes = cepip.get.deg_contrasts(hub).set_index("contrast")
    for contrast, info in CALLS["deg_info"][unit].items():
        found = sizes.loc[contrast, ["n_first", "n_second", "n_paired_donors"]].tolist()
        assert found == [info["n_fg"], info["n_bg"], info.get("n_donors_paired", 0)]


@pytest.mark.parametrize(
    ("name", "outcomes", "settings"),
    [
        ("associate", ["cognition", "pathology", "age"], {"covariates": ["age", "sex"]}),
        ("associate_nocov_min22", ["cognition", "pathology"], {"predictor": "pct_module", "min_donors": 22}),
    ],
)
def test_association_is_rs(hub, name, outcomes, settings):
    with quietly():
        cepip.tl.associate(hub, outcomes, **settings)
    expected = pd.read_csv(GENES / f"{name}.csv").rename(columns={"p_value": "pval", "FDR": "pval_adj"})
    expected = expected.rename(columns=str.lower).drop(columns="covariates")
    assert_same_table(cepip.get.associate(hub)[expected.columns], expected)


@pytest.mark.parametrize("source", ["toy", pytest.param("onek1k", marks=needs_shared)])
def test_deg_agrees_with_scipy_gene_by_gene(source, toy):
    adata, goi = (toy, "GOI") if source == "toy" else (read_real(source), "CD74")
    cepip.tl.cepip(adata, goi, donor_key="donor")
    sides = [(adata.obs["cepip_group"] == group).to_numpy() for group in ("PostIP", "NMPre")]

    cepip.tl.deg(adata, ("PostIP", "NMPre"), unit="cell")
    found = cepip.get.deg(adata)
    values = adata[:, found["gene"]].X.toarray().astype(float)
    assert_allclose(found["pval"], stats.mannwhitneyu(*(values[side] for side in sides)).pvalue, rtol=1e-8, atol=1e-300)

    cepip.tl.deg(adata, "PostIP_vs_NMPre")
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


@pytest.mark.parametrize("totals_per_pass", [1, 2**25])
def test_each_level_gets_its_own_downstream_results(toy, totals_per_pass, monkeypatch):
    monkeypatch.setattr(matrix, "DENSE_ENTRIES", totals_per_pass)
    toy.obs["level"] = np.where(np.arange(toy.n_obs) < 3, "rare", toy.obs["cell_type"])
    alone = toy[toy.obs["level"] == "B"].copy()
    for adata, groupby in ((toy, "level"), (alone, None)):
        with quietly():
            cepip.tl.cepip(adata, "GOI", PARTNERS, donor_key="donor", groupby=groupby)
            cepip.tl.donor_shares(adata)
            cepip.tl.deg(adata)
            cepip.tl.associate(adata, "cognition")
    for getter in (cepip.get.donor_shares, cepip.get.deg, cepip.get.deg_contrasts, cepip.get.associate):
        assert_same_table(getter(toy, subset="B"), getter(alone), ignore=["subset"])
    assert cepip.get.deg_contrasts(toy, subset="rare")["status"].str.contains("3 cells").all()
    assert cepip.get.associate(toy, subset="rare")["status"].str.contains("3 cells").all()


def test_a_contrast_that_cannot_be_tested_says_why(analysed):
    with pytest.warns(cepip.CepipWarning, match="min_donors"):
        cepip.tl.deg(analysed, "PostIP_vs_PreIP", min_donors=99)
    assert cepip.get.deg(analysed).empty
    assert "`min_donors` is 99" in cepip.get.deg_contrasts(analysed)["status"][0]
    with refused(analysed, "not a pair"):
        cepip.tl.deg(analysed, ["PostIP_vs_Other"])


def test_donor_steps_need_donors(toy):
    cepip.tl.cepip(toy, "GOI")
    for tool in (cepip.tl.deg, cepip.tl.donor_shares):
        with refused(toy, "donor_key"):
            tool(toy)


def test_denominators(toy):
    toy.obs["x"] = toy[:, "GOI"].X.toarray().ravel() * (toy.obs["donor"] != "D03")
    cepip.tl.cepip(toy, "x", PARTNERS, donor_key="donor", expressed_only=True)
    cepip.tl.donor_shares(toy)
    table, sizes = cepip.get.donor_shares(toy).set_index("donor"), toy.obs["donor"].value_counts()
    assert table["n_total"].to_dict() == sizes.to_dict()
    assert table.loc["D03", "pct_module"] == 0

    with pytest.warns(cepip.CepipWarning, match="left out: 'D01'"):
        cepip.tl.donor_shares(toy, n_total=(2 * sizes).drop("D01").to_dict())
    assert_allclose(cepip.get.donor_shares(toy)["pct_PostIP"], table["pct_PostIP"].drop("D01") / 2)
    with refused(toy, "below the number of analysed cells.*'D01'"):
        cepip.tl.donor_shares(toy, n_total=sizes // 5)


def test_totals_bring_back_no_donor_that_was_left_out(toy):
    sizes = toy.obs["donor"].value_counts()
    toy.obs["size"] = toy.obs["donor"].map(sizes).astype(int)
    for choice in ({"groupby": "diagnosis"}, {"mask_obs": toy.obs["sex"] == "F"}):
        cepip.tl.cepip(toy, "GOI", PARTNERS, donor_key="donor", cmrf=False, **choice)
        expected = cepip.get.donor_shares(cepip.tl.donor_shares(toy, copy=True))
        for n_total in ("size", sizes):
            assert_same_table(cepip.get.donor_shares(cepip.tl.donor_shares(toy, n_total=n_total, copy=True)), expected)
    cepip.tl.cepip(toy, "GOI", PARTNERS, donor_key="donor", cmrf=False)
    with pytest.warns(cepip.CepipWarning, match="shares of 0: 'absent'"):
        cepip.tl.donor_shares(toy, n_total={**sizes, "absent": 9})
    assert cepip.get.donor_shares(toy).iloc[-1][["donor", "pct_module"]].tolist() == ["absent", 0]


def test_an_outcome_may_differ_between_levels(toy):
    toy.obs["visit"] = toy.obs["cognition"].where(toy.obs["cell_type"] == "A", toy.obs["pathology"])
    cepip.tl.cepip(toy, "GOI", PARTNERS, donor_key="donor", groupby="cell_type", cmrf=False)
    cepip.tl.donor_shares(toy)
    cepip.tl.associate(toy, ["visit", "cognition", "pathology"])
    beta = cepip.get.associate(toy).set_index(["subset", "outcome"])["beta_std"]
    assert (beta["A", "visit"], beta["B", "visit"]) == (beta["A", "cognition"], beta["B", "pathology"])


def test_a_minus_is_a_level_among_text(shares, tmp_path):
    table = shares.obs.drop_duplicates("donor").set_index("donor")["sex"].map({"F": "+", "M": "-"}).rename("carrier")
    table.to_csv(tmp_path / "donors.csv")
    cepip.tl.associate(shares, "cognition", covariates="carrier", donor_table=tmp_path / "donors.csv")
    assert cepip.get.associate(shares)["n"][0] == 24


def test_categorical_variables_and_missing_values(shares):
    donors = shares.obs.drop_duplicates("donor").set_index("donor")[["age", "diagnosis"]]
    donors["site"] = np.resize(["x", "y", "z"], 24)
    donors.loc["D02", "site"] = donors.loc["D05", "age"] = None
    cepip.tl.associate(shares, "diagnosis", covariates=["age", "site"], donor_table=donors)
    donors["share"] = cepip.get.donor_shares(shares).set_index("donor")["pct_PostIP"]
    complete = donors.dropna().assign(case=lambda table: (table["diagnosis"] == "case") * 1.0)
    model = smf.ols("case ~ share + age + C(site)", complete).fit()
    row = cepip.get.associate(shares).iloc[0]
    assert (row["n"], row["coding"]) == (22, "control = 0, case = 1")
    assert row["pval"] == pytest.approx(model.pvalues["share"])
    assert row["beta_std"] == pytest.approx(model.params["share"] * complete["share"].std() / complete["case"].std())
    with refused(shares, "3 unordered levels"):
        cepip.tl.associate(shares, "site", donor_table=donors)


def test_an_outcome_must_be_constant_within_a_donor(shares):
    shares.obs.loc["cell0", "cognition"] = -1
    with refused(shares, "varies within the donors 'D01'"):
        cepip.tl.associate(shares, "cognition")


def test_collinear_covariates_are_named(shares):
    shares.obs["months"] = 12 * shares.obs["age"]
    with pytest.warns(cepip.CepipWarning, match="'age', 'months' are collinear"):
        cepip.tl.associate(shares, "cognition", covariates=["age", "sex", "months"])
    assert np.isnan(cepip.get.associate(shares)["pval"][0])


SAVED = {
    "plain.csv": lambda table: table.to_csv(),
    "tabs.tsv": lambda table: table.to_csv(sep="\t"),
    "european.csv": lambda table: "\ufeff" + table.to_csv(sep=";", decimal=",", lineterminator="\r\n"),
    "titled.csv": lambda table: "Our cohort,,\n\n" + table.to_csv().replace("\n", "\n,,\n", 3),
    "padded.csv": lambda table: table.rename(index="{:03}".format).to_csv().replace(",", " , "),
    "capitals.csv": lambda table: table.to_csv().replace("donor", "DONOR").replace(",s\n", ",S\n"),
    "row_names.tsv": lambda table: table.to_csv(sep="\t", index_label=False),
}


@pytest.mark.parametrize("name", [*SAVED, "book.xlsx"])
def test_donor_tables_as_people_save_them(toy, name, tmp_path):
    toy.obs["donor"] = toy.obs["donor"].cat.codes + 1
    table = (
        toy.obs.drop_duplicates("donor").set_index("donor")[["cognition", "sex"]].set_axis(["Aβ 42/40", "s"], axis=1)
    )
    path = tmp_path / name
    table.to_excel(path) if name == "book.xlsx" else path.write_bytes(SAVED[name](table).encode())
    cepip.tl.cepip(toy, "GOI", PARTNERS, donor_key="donor", cmrf=False)
    cepip.tl.donor_shares(toy)
    expected = cepip.get.associate(cepip.tl.associate(toy, "cognition", covariates="sex", copy=True))
    cepip.tl.associate(toy, "Aβ 42/40", covariates="s", donor_table=path)
    assert_same_table(cepip.get.associate(toy), expected, ignore=["outcome", "covariates", "read_as_numbers"])


def test_an_error_cell_in_a_workbook_is_named(shares, tmp_path):
    table = shares.obs.drop_duplicates("donor").set_index("donor")[["age"]]
    table.assign(age=["#DIV/0!", *table["age"][1:]]).to_excel(tmp_path / "donors.xlsx")
    with refused(shares, "holds '#DIV/0!'"):
        cepip.tl.associate(shares, "age", donor_table=tmp_path / "donors.xlsx")


def test_donor_tables_that_are_ambiguous(shares):
    table = shares.obs.drop_duplicates("donor").set_index("donor")[["cognition", "age"]].rename(index=str)
    with pytest.warns(cepip.CepipWarning) as caught:
        cepip.tl.associate(shares, "cognition", donor_table=table.rename(index={"D01": "X"}))
    assert [str(warning.message).split(": ")[1] for warning in caught] == ["'D01'.", "'X'."]
    with refused(shares, "more than one row for the donors 'D02'"):
        cepip.tl.associate(shares, "cognition", donor_table=table.rename(index={"D01": "D02"}))
    with refused(shares, "No donor of `donor_table`"):
        cepip.tl.associate(shares, "cognition", donor_table=table.reset_index(drop=True))
    table["age"] = ["90+", *table["age"][1:]]
    with refused(shares, r"looks numeric, but holds '90\+'"):
        cepip.tl.associate(shares, "cognition", covariates="age", donor_table=table)
