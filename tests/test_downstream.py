"""Donor shares and association."""

import json

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import cepip
from cepip._core.blocks import matrix

from support import DATA, PARTNERS, assert_same_table, quietly, refused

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


@pytest.mark.parametrize(
    ("name", "outcomes", "settings"),
    [
        ("associate", ["cognition", "pathology", "age"], {"covariates": ["age", "sex"]}),
        ("associate_nocov_min22", ["cognition", "pathology"], {"predictor": "pct_module", "min_donors": 22}),
    ],
)
def test_association_is_rs(hub, name, outcomes, settings):
    with quietly():
        cepip.tl.associate(hub, outcomes, adjust_depth=False, **settings)
    expected = pd.read_csv(GENES / f"{name}.csv").rename(columns={"p_value": "pval", "FDR": "pval_adj"})
    expected = expected.rename(columns=str.lower).drop(columns="covariates")
    assert_same_table(cepip.get.associate(hub)[expected.columns], expected)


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
    cepip.tl.associate(shares, "diagnosis", covariates=["age", "site"], donor_table=donors, adjust_depth=False)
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
