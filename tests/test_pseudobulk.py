"""Counts summed by donor and group."""

import anndata as ad
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cepip

from support import DATA, PARTNERS, assert_same_table, quietly, refused, reloaded


def bulk_of(adata, **options):
    return cepip.get.pseudobulk(adata, layer="counts", **options)


def test_each_row_sums_its_cells(toy):
    toy.obs["visit"] = np.resize([1, 2], toy.n_obs)
    toy.obs["dose"] = 10.0 * toy.obs["visit"]
    kept = np.arange(toy.n_obs) % 7 > 0
    with quietly():
        cepip.tl.cepip(toy, "GOI", PARTNERS, donor_key="donor", groupby="cell_type", mask_obs=kept)
    bulk = bulk_of(toy, sample_key="visit", min_cells=3)
    samples = toy.obs.groupby(["cell_type", "donor", "visit", "cepip_group"], observed=True).indices
    expected = {"_".join(map(str, labels)): cells for labels, cells in samples.items() if cells.size >= 3}
    assert len(expected) < len(samples)
    assert sorted(bulk.obs_names) == sorted(expected)
    assert bulk.X.dtype.kind == "i"
    for row, (name, about) in enumerate(bulk.obs.iterrows()):
        counts, cell = toy.layers["counts"][expected[name]].toarray(), toy.obs.iloc[expected[name][0]]
        assert_array_equal(bulk.X[row], counts.sum(axis=0))
        assert_allclose(bulk.layers["psbulk_props"][row], np.mean(counts > 0, axis=0))
        assert about[["n_cells", "psbulk_cells", "psbulk_counts"]].tolist() == [len(counts), len(counts), counts.sum()]
        shared = ["donor", "visit", "dose", "age", "diagnosis", "cell_type"]
        assert about[[*shared, "group", "subset"]].tolist() == cell[[*shared, "cepip_group", "cell_type"]].tolist()
    assert "total_counts" not in bulk.obs
    assert "dose" not in bulk_of(toy).obs
    one = bulk_of(toy, sample_key="visit", min_cells=3, subset="B")
    assert_array_equal(one.X, bulk[bulk.obs["subset"] == "B"].X)
    assert one.obs["cell_type"].cat.categories.tolist() == ["B"]


def test_awkward_columns(toy, tmp_path):
    toy.obs["patient"], toy.obs["group"] = toy.obs.pop("donor").cat.codes, toy.obs["diagnosis"]
    toy.obs["lists"], toy.obs["age"] = [[1]] * toy.n_obs, toy.obs["age"].mask(toy.obs["patient"] == 0)
    toy.var["symbol"] = ["twice", "twice", *toy.var_names[2:].str.lower()]
    cepip.tl.cepip(toy, "GOI", PARTNERS, donor_key="patient")
    bulk = bulk_of(toy, gene_symbols="symbol")
    assert bulk.obs["donor"].tolist() == bulk.obs["patient"].astype(str).tolist()
    assert bulk.obs["group_obs"].equals(bulk.obs["diagnosis"])
    assert bulk.obs["age"].isna().equals(bulk.obs["patient"] == 0)
    assert bulk.var_names[:3].tolist() == ["twice#1", "twice#2", toy.var["symbol"].iloc[2]]
    assert_same_table(reloaded(bulk, tmp_path).obs, bulk.obs)


def test_counts_on_disk_or_in_raw(analysed, tmp_path):
    expected = bulk_of(analysed)
    analysed.X = analysed.layers.pop("counts")
    reloaded(analysed, tmp_path)
    backed = ad.read_h5ad(tmp_path / "saved.h5ad", backed="r")
    assert_array_equal(cepip.get.pseudobulk(backed, n_jobs=2).X, expected.X)
    backed.file.close()
    analysed.raw = analysed
    found = cepip.get.pseudobulk(analysed[:, :20].copy(), use_raw=True)
    assert_array_equal(found.X, expected.X)
    assert found.var_names.tolist() == expected.var_names.tolist()


def test_genes_without_values_are_left_out(analysed):
    analysed.layers["counts"] = analysed.layers["counts"].toarray().astype(float)
    analysed.layers["counts"][5, analysed.var_names.get_loc("HK1")] = np.nan
    with pytest.warns(cepip.CepipWarning, match="left out: 'HK1'"):
        assert bulk_of(analysed).var_names.tolist() == analysed.var_names.drop("HK1").tolist()


def test_cells_without_a_sample_are_left_out(analysed):
    analysed.obs["visit"] = np.where(np.arange(analysed.n_obs) % 3, "first", None)
    known = analysed.obs.dropna(subset=["visit", "cepip_group"])
    with pytest.warns(cepip.CepipWarning, match="cells without a value of 'visit'"):
        bulk = bulk_of(analysed, sample_key="visit")
    assert_array_equal(bulk.X.sum(axis=0), analysed[known.index].to_df("counts").astype(float).sum())
    analysed.obs["visit"] = None
    with refused(analysed, "missing in every cell"):
        bulk_of(analysed, sample_key="visit")


def test_format_1_and_unchecked_values():
    old = ad.read_h5ad(DATA / "format_1.h5ad")
    bulk = cepip.get.pseudobulk(old, check_values=False)
    assert_allclose(bulk.X.sum(axis=0), old.X[old.obs["cepip_group"].notna().to_numpy()].toarray().sum(0, float))


def test_refusals(analysed, toy):
    analysed.layers["log"] = analysed.X
    with refused(analysed, "raw counts are expected.*layer='counts'"):
        cepip.get.pseudobulk(analysed, layer="log")
    with refused(analysed, "Lower `min_cells`"):
        bulk_of(analysed, min_cells=10_000)
    with refused(analysed, "`sample_key`: there is no column"):
        bulk_of(analysed, sample_key="visit")
    cepip.tl.fit(toy, "GOI", PARTNERS)
    with refused(toy, "donor_key"):
        bulk_of(toy)
    cepip.tl.fit(toy, "GOI", PARTNERS, donor_key="donor")
    with refused(toy, "inflection_point"):
        bulk_of(toy)
    with quietly():
        cepip.tl.cepip(toy, "GOI", ["NEG1"], donor_key="donor")
    with refused(toy, "No cell has a group"):
        bulk_of(toy)
