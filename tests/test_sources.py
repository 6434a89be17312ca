"""Finding the counts and the symbols, and normalising block by block."""

from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import cepip
from cepip import get, pl, tl
from cepip._cli import annotated, main
from cepip._core.blocks import matrix
from cepip._core.blocks.scale import COUNTS
from cepip._read.counts import find_counts
from cepip._read.expression import Expression

from support import PARTNERS, assert_same_table, quietly, refused

GENES = ["GOI", "MOD1", "HK1", "G1"]
PROGRAMS = "cepip_programs"


@pytest.fixture
def counts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    adata = cepip.datasets.simulate(600, 300, 12)
    return ad.AnnData(adata.layers["counts"].astype(np.int32), adata.obs[["donor", "diagnosis"]], adata.var[[]])


def logged(counts, targets=1e4):
    values = sparse.csr_array(counts.X).toarray()
    return ad.AnnData(np.log1p(targets * values / values.sum(axis=1, keepdims=True)), counts.obs, counts.var)


def kept_in(slot, counts):
    """Log values in `.X`, unless the counts are to be there."""
    adata = counts.copy() if slot == "X" else logged(counts)
    if slot == "raw":
        unseen = ad.AnnData(sparse.csr_matrix((counts.n_obs, 1), dtype=np.int32), counts.obs, pd.DataFrame(index=["Z"]))
        adata.raw = ad.concat([unseen, counts], axis=1)
    elif slot != "X":
        adata.layers["spliced"], adata.layers[slot] = counts.X.multiply(counts.X > 2).tocsr(), counts.X
    return adata


def with_ids(adata, column="feature_name"):
    adata.var = pd.DataFrame({column: adata.var_names}, [f"ENSG{number:011}" for number in range(adata.n_vars)])
    return adata


def run(adata, flags, data="data.h5ad"):
    if adata is not None:
        adata.write_h5ad(data)
    quick = "--donor-key donor --no-figures --no-checks --no-skcs --quiet"
    assert main(["run", data, "--out", "out", *f"{quick} {flags}".split()]) == 0
    return ad.read_h5ad("out/05_annotated.h5ad")


@pytest.mark.parametrize("slot", ["counts", "unnamed", "raw"])
def test_every_tool_finds_the_counts(counts, slot):
    adata, known = kept_in(slot, counts), kept_in("counts", counts)
    with quietly():
        for data, layer in ((adata, None), (known, "counts")):
            tl.cepip(data, "GOI", donor_key="donor", cmrf=False)
            tl.cscore(data, GENES, layer=layer)
            tl.diff_cscore(data, "diagnosis", donor_key="donor", genes=GENES, layer=layer)
            tl.check_partners(data, layer=layer)
            tl.screen(data, "GOI", method="cscore", layer=layer, key_added="by_counts")
            tl.compare(data, "diagnosis", counts_layer=layer)
    assert "coupling" in set(get.compare(adata)["trait"])
    for getter in (get.cscore, get.diff_cscore, get.screen, get.compare):
        assert_same_table(getter(adata), getter(known), rtol=1e-6)
    assert get.partners(adata, "GOI", key="by_counts") == get.partners(known, "GOI", key="by_counts")
    assert get.pseudobulk(adata)[:, GENES].X.tolist() == get.pseudobulk(known, layer="counts")[:, GENES].X.tolist()


def test_a_source_that_was_named_is_not_replaced(counts):
    adata = kept_in("counts", counts)
    adata.layers["log"] = adata.X
    with refused(adata, "log values, where raw counts are expected"):
        tl.cscore(adata, GENES, layer="log")


FRACTIONS = {
    "shared reads": lambda rng, n: np.where(rng.random(n) < 0.3, rng.choice([1 / 2, 1 / 3, 0.77], n), 1),
    "soup removed": lambda rng, n: rng.uniform(0.8, 1, n),
    "one factor": lambda rng, n: 0.95,
}


@pytest.mark.parametrize("kind", FRACTIONS)
def test_fractional_counts_are_counts(counts, kind):
    whole = get.cscore(tl.cscore(counts, GENES[:2], copy=True))
    counts.X = counts.X.astype(float)
    counts.X.data *= FRACTIONS[kind](np.random.default_rng(0), counts.X.nnz)
    assert Expression(counts).kind.name == COUNTS
    assert_allclose(get.cscore(tl.cscore(counts, GENES[:2], copy=True)), whole, atol=0.15)
    found = run(counts, "--normalize --compare diagnosis")
    assert get.compare(found)["trait"].tolist() == ["share", "level", "coupling"]


@pytest.mark.parametrize("corrected", [1, 0.5, 0.15])
def test_shallow_counts_that_were_corrected_in_some_cells_are_counts(corrected):
    rng = np.random.default_rng(0)
    values = rng.poisson(rng.lognormal(0, 0.4, (300, 1)) * rng.lognormal(-1.5, 0.8, 300)).astype(float)
    values[: int(300 * corrected)] *= rng.uniform(0.85, 1, values.shape)[: int(300 * corrected)]
    assert values.max() < 30
    assert Expression(ad.AnnData(values)).kind.name == COUNTS


def test_logs_of_base_2_are_not_counts_for_being_whole():
    rng = np.random.default_rng(0)
    assert Expression(ad.AnnData(np.log2(1 + rng.poisson(rng.lognormal(-1.5, 1.2, (300, 300)))))).kind.base == 2


def test_the_counts_are_not_taken_for_a_lookalike_or_a_part(counts, capsys):
    adata = ad.AnnData(counts.X.sqrt() * 8, counts.obs, counts.var, layers={"umis": counts.X})
    assert find_counts(Expression(adata)).layer == "umis"
    adata = logged(counts)
    adata.layers["counts_unspliced"], adata.layers["raw_part"] = counts.X, counts.X.multiply(counts.X > 2).tocsr()
    assert find_counts(Expression(adata)) is None
    run(adata, "--normalize --counts-layer counts_unspliced")
    assert "Counts (layer counts_unspliced) were scaled" in Path("out/00_report.html").read_text("utf-8")


def test_a_reference_keeps_the_ids_of_genes_that_only_raw_had(counts):
    adata = logged(with_ids(counts))[:, 50:].copy()
    adata.raw = counts
    run(adata, "--normalize --goi GOI")
    Path("out/05_annotated.h5ad").rename("first.h5ad")
    new = logged(counts)
    new.var = new.var[[]]
    tl.project(new, "first.h5ad")
    assert get.summary(new)["replicates"][0]


@pytest.mark.parametrize("target", [1, 500, 1e4])
def test_normalised_values_are_not_counts(counts, target):
    counts.X = np.expm1(logged(counts, target).X)
    assert Expression(counts).kind.name != COUNTS != Expression(counts[:, :150]).kind.name


@pytest.mark.parametrize("flags", ["", "--backed", "--backed --groupby half"])
@pytest.mark.parametrize(("slot", "storage"), [("X", "csr"), ("X", "csc"), ("counts", "csr"), ("raw", "csr")])
def test_normalising_in_blocks_is_normalising_first(counts, monkeypatch, slot, storage, flags):
    for module in (matrix, annotated):
        monkeypatch.setattr(module, "SLAB_ENTRIES", 9000)
    counts.obs["half"], counts.X = np.resize(["a", "b"], counts.n_obs), counts.X.asformat(storage)
    expected, adata = logged(counts), kept_in(slot, counts)
    tl.fit(expected, "GOI", PARTNERS, donor_key="donor", groupby="half" if "half" in flags else None)
    found = run(adata, f"--normalize --goi GOI --partners {' '.join(PARTNERS)} {flags}")
    assert_allclose(found.obsm["cepip"][["x", "y", "ep"]], expected.obsm["cepip"][["x", "y", "ep"]], atol=1e-9)
    assert (found.X.dtype, abs(found.X - adata.X).max()) == (adata.X.dtype, 0)
    if slot != "raw":  # which has more genes
        assert_allclose(found.layers["cepip_log"].toarray(), expected.X, rtol=1e-6)
    tl.controls(found, n_sets=19)  # which reads the same values again
    assert get.summary(found)["controls_real"].all()


def test_a_users_layer_is_not_replaced_and_ours_is(counts, capsys):
    run(counts, "--normalize")
    Path("out/05_annotated.h5ad").rename("again.h5ad")
    assert "cepip_log" in run(None, "--normalize", "again.h5ad").layers
    counts.layers["cepip_log"] = counts.X
    counts.write_h5ad("data.h5ad")
    assert main(["run", "data.h5ad", "--normalize", "--out", "other"]) == 2
    assert "would be replaced" in capsys.readouterr().err


def test_scaled_values_lead_to_the_counts(counts, capsys):
    adata = kept_in("raw", counts)
    adata.X = adata.X - 1
    adata.write_h5ad("data.h5ad")
    assert main(["run", "data.h5ad", "--out", "out"]) == 2
    assert "pass --normalize, which reads the counts in `.raw`" in capsys.readouterr().err


@pytest.mark.parametrize("column", ["feature_name", "gene_symbols", "Symbol", "gene_name"])
def test_symbols_are_shown_and_either_name_is_taken(counts, column):
    expected, adata = logged(counts), with_ids(logged(counts), column)
    ids = adata.var_names[counts.var_names.get_indexer(["GOI", *PARTNERS])].tolist()
    tl.fit(expected, "GOI", PARTNERS)
    tl.fit(adata, ids[0], [*ids[1:4], *PARTNERS[3:]])
    assert_same_table(get.summary(adata), get.summary(expected))
    assert get.partners(adata, ids[0]) == get.partners(adata, "GOI") == PARTNERS
    tl.programs(adata, donor_key="donor", exclude=[ids[-1], "MOD7"])
    hub = get.program_summary(adata)["program"][0]
    assert set(get.programs(adata).query("program == @hub")["gene"]) == {"GOI", *PARTNERS[:6]}
    assert set(get.programs(adata, as_net=True).query("source == @hub")["target"]) == set(ids[:7])
    ax = pl.programs(adata, ids[["GOI", *PARTNERS].index(hub)], panel="C", show=False)
    assert hub in ax.get_title("left") + ax.get_title()
    with refused(adata, "lists 'MOD1' twice"):
        tl.fit(adata, "GOI", [ids[1], "MOD1"])


def test_symbols_that_repeat_or_lack_keep_their_genes_apart(counts):
    adata = with_ids(logged(counts))
    adata.var["feature_name"] = adata.var["feature_name"].replace({"MOD2": "MOD1", "MOD3": "", "MOD4": None})
    tl.fit(adata, "GOI", adata.var_names[counts.var_names.get_indexer(PARTNERS[:4])])
    assert [name[:5] for name in get.partners(adata, "GOI")] == ["MOD1#", "MOD1#", "ENSG0", "ENSG0"]
    expected = tl.fit(logged(counts), "GOI", PARTNERS[:4], copy=True)
    assert adata.obs["cepip_ep"].equals(expected.obs["cepip_ep"])


def test_a_result_that_was_stored_by_id_goes_on_by_id(counts):
    adata = with_ids(logged(counts))
    symbols = adata.var.pop("feature_name")
    tl.cepip(adata, adata.var_names[0], donor_key="donor", cmrf=False)
    adata.var["feature_name"] = symbols
    tl.deg(adata, "PostIP_vs_PreIP")
    assert adata.var_names[0] in set(get.deg(adata).query("defines_state")["gene"])
    new = tl.project(with_ids(logged(counts)), adata, copy=True)
    assert new.obs["cepip_group"].equals(adata.obs["cepip_group"])


def test_a_file_of_cellxgenes_schema(counts, capsys):
    adata = logged(with_ids(counts))
    adata.raw = ad.AnnData(counts.X, var=counts.var[[]])
    for flags in ("", "--normalize"):
        found = run(adata, f"--compare diagnosis {flags}")
        assert "ENSG" not in capsys.readouterr().out + Path("out/00_report.html").read_text("utf-8")
        assert "coupling" in set(get.compare(found)["trait"]) & set(get.compare(found, key=PROGRAMS)["trait"])


def test_a_column_named_like_a_gene_that_nobody_named(counts):
    adata = logged(counts)
    adata.obs[["MOD3", "GOI"]] = 1.0
    found = run(adata, "--compare diagnosis")
    tl.controls(found, n_sets=19)
    assert get.summary(found)["controls_real"][0]


@pytest.mark.parametrize("n_donors", [6, 120, 300])
def test_a_target_sum_for_each_donor_gets_one_verdict(counts, n_donors):
    counts = ad.concat([counts] * 3, index_unique="-")
    counts.obs["donor"] = donors = np.arange(counts.n_obs) * n_donors // counts.n_obs
    adata = logged(counts, np.geomspace(1e3, 4e3, n_donors)[donors, None])
    with quietly():
        tl.programs(adata, donor_key="donor")
    for tool in (tl.programs, lambda adata: tl.fit(adata, "GOI", PARTNERS, donor_key="donor")):
        with refused(adata, "different ways"):
            tool(adata)


def test_a_few_variable_genes_need_not_follow_the_depth():
    rng = np.random.default_rng(0)
    values = rng.poisson(rng.lognormal(-2, 0.7, (600, 1)) * rng.lognormal(0, 1.2, 200))
    depth = rng.lognormal(7, 0.3, (600, 1)).round()
    assert Expression(ad.AnnData(np.log1p(1e4 * values / depth))).kind.base == np.e


def test_values_that_were_normalised_after_the_log_run_or_are_told_so(counts):
    adata = logged(counts)
    adata.X *= adata.X.sum(axis=1).mean() / adata.X.sum(axis=1, keepdims=True)
    assert get.summary(tl.fit(adata, "GOI", PARTNERS, copy=True))["de"][0] > 0.3
    adata.X *= 1e4 / adata.X.sum(axis=1, keepdims=True)
    with refused(adata, "scaled up again after the log.*from before that last step"):
        tl.fit(adata, "GOI", PARTNERS)


def test_spike_ins_are_not_rna_and_biotypes_are(counts):
    counts.var_names = ["ERCC-00002", "ERCC1", *counts.var_names[2:]]
    counts.var["feature_biotype"] = np.where(np.arange(counts.n_vars) == 5, "spike-in", "gene")
    counts.var["feature_type"] = np.where(np.arange(counts.n_vars) == 7, "mRNA", "protein_coding")
    assert np.flatnonzero(~Expression(counts).is_rna).tolist() == [0, 5]


def test_a_cells_volume_is_not_its_total(counts):
    expected = get.cscore(tl.cscore(counts, GENES[:2], copy=True))
    counts.obs["volume"] = 3.1 * counts.X.sum(axis=1).A1
    assert_allclose(get.cscore(tl.cscore(counts, GENES[:2], copy=True)), expected)


def test_the_log_says_which_cells_were_searched(counts, caplog):
    with caplog.at_level("INFO", "cepip"):
        tl.programs(logged(counts), max_cells=400)
    assert "in 400 cells (of 600)" in caplog.text


def test_an_analysis_that_an_earlier_run_left_keeps_its_cell_type(counts):
    counts.obs["type"] = np.resize(["A", "B/x"], counts.n_obs)
    run(logged(counts), "--groupby type")
    Path("out/05_annotated.h5ad").rename("first.h5ad")
    run(None, "--where type=A", "first.h5ad")
    Path("out/05_annotated.h5ad").rename("second.h5ad")
    assert main(["run", "data.h5ad", "--reference", "second.h5ad", "--no-figures", "--out", "new"]) == 0
    new = ad.read_h5ad("new/05_annotated.h5ad")
    assert set(new.obs["type"][get.cells(new, key="cepip_B_x").index]) == {"B/x"}
