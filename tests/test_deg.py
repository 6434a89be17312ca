"""Differential expression between the groups."""

import json

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import cepip

from support import DATA, assert_same_table, needs_shared, quietly, read_real, refused

GENES = DATA / "genes"
CALLS = json.loads((GENES / "genes.json").read_text())


@pytest.fixture
def hub():
    with quietly():
        adata = ad.read_h5ad(GENES / "data.h5ad")
        return cepip.tl.cepip(adata, "HUB", donor_key="donor", expressed_only=True, crossing="first", copy=True)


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


def test_a_contrast_that_cannot_be_tested_says_why(analysed):
    with pytest.warns(cepip.CepipWarning, match="min_donors"):
        cepip.tl.deg(analysed, "PostIP_vs_PreIP", min_donors=99)
    assert cepip.get.deg(analysed).empty
    assert "`min_donors` is 99" in cepip.get.deg_contrasts(analysed)["status"][0]
    with refused(analysed, "not a pair"):
        cepip.tl.deg(analysed, ["PostIP_vs_Other"])
