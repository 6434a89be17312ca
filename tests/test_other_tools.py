"""Objects as other tools leave them: their depth, the kind of their values, and their columns."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import cepip
from cepip._core.blocks.scale import LOG
from cepip._read.expression import Expression

from support import PARTNERS, SHARED, assert_same_table, needs_shared, quietly, read_real, refused

GENES = ["GOI", "MOD1", "HK1", "HK2", "G1", "G2"]


@pytest.fixture
def counts(toy):
    """A whole matrix of counts, and no column that gives their depth away."""
    return ad.AnnData(toy.layers["counts"].toarray().astype(float), toy.obs[["donor", "cognition"]], toy.var[[]])


def normalised(values, total=1e4):
    return values / np.maximum(values.sum(axis=1, keepdims=True), 1e-9) * total


def with_values(adata, values):
    return ad.AnnData(values, adata.obs.copy(), adata.var.copy())


def estimates(adata, **options):
    with quietly():
        return cepip.get.cscore(cepip.tl.cscore(adata, GENES, copy=True, **options))


def with_antibodies(adata):
    rng = np.random.default_rng(0)
    tags = rng.poisson(400 * rng.lognormal(0, 0.8, (adata.n_obs, 1)) * np.ones(5))
    var = pd.DataFrame({"feature_types": ["Gene Expression"] * adata.n_vars + ["Antibody Capture"] * 5})
    both = ad.AnnData(np.hstack([adata.X, tags]), adata.obs.copy(), var.set_axis([*adata.var_names, *"VWXYZ"]))
    both.obs["total_counts"] = both.X.sum(axis=1)
    return both


def test_antibodies_are_neither_depth_nor_default_genes(counts):
    both = with_antibodies(counts)
    assert_allclose(estimates(both), estimates(counts))
    with quietly():
        cepip.tl.cscore(both, n_genes=10)
    assert set(cepip.get.cscore(both).columns).isdisjoint("VWXYZ")
    with refused(joint := with_values(both, np.log1p(normalised(both.X))), "together with features.*feature_types"):
        cepip.tl.fit(joint, "GOI")


@pytest.mark.parametrize(("name", "rna"), [("modality", "GEX"), ("feature_types-0", "mRNA"), ("Feature type", "genes")])
def test_antibodies_are_known_under_other_labels(counts, name, rna):
    both = with_antibodies(counts)
    both.var[name] = both.var.pop("feature_types").replace("Gene Expression", rna)
    assert_allclose(estimates(both), estimates(counts))


def test_biotypes_are_all_rna(counts):
    counts.var["feature_type"] = np.resize(["protein_coding", "lncRNA", "misc_RNA"], counts.n_vars)
    assert Expression(counts).is_rna.all()


@pytest.mark.parametrize("name", ["total_counts", "n_counts", "nCount_RNA", "nCount_SCT", "raw_sum"])
def test_a_known_total_is_the_depth_where_genes_were_filtered(counts, name):
    few = counts[:, GENES].copy()
    few.obs[name] = counts.X.sum(axis=1)
    assert_allclose(estimates(few), estimates(counts))


def test_a_depth_that_cannot_be_told_is_asked_for(counts):
    for n_genes, offer in ((20, "name that"), (150, "'umis'")):
        part = counts[:, :n_genes].copy()
        part.obs["umis" if n_genes > 20 else "total_counts"] = (3 * counts.X if n_genes > 20 else part.X).sum(axis=1)
        with refused(part, f"depth_key(?s:.*){offer}|{offer}(?s:.*)depth_key"):
            cepip.tl.cscore(part, GENES[:3])


@pytest.mark.parametrize("n_genes", [300, 30])
def test_corrected_counts_do_not_get_their_old_depth(counts, n_genes):
    total = counts.X.sum(axis=1)
    kept = np.minimum(1, np.quantile(total, 0.2) / total)[:, None]
    counts.X = np.random.default_rng(0).binomial(counts.X.astype(int), kept).astype(float)
    counts.obs["nCount_RNA"], counts.obs["nCount_SCT"] = total, counts.X.sum(axis=1)
    assert_allclose(estimates(counts[:, :n_genes].copy()), estimates(counts, depth_key="nCount_SCT"))


def test_log_values_show_their_own_depth(counts):
    logged = with_values(counts, np.log1p(normalised(counts.X)))
    cepip.tl.screen(logged, "GOI", method="adjusted")
    found = cepip.get.screen(logged)
    logged.obs["depth"] = counts.X.sum(axis=1)
    cepip.tl.screen(logged, "GOI", method="adjusted", depth_key="depth")
    assert_allclose(found["r"], cepip.get.screen(logged)["r"], atol=1e-3)


@pytest.mark.parametrize("storage", ["with totals", "dense", "stored zeros", "backed"])
def test_empty_cells_are_left_out(counts, storage, tmp_path):
    counts.X[::4] = 0
    adata = with_values(counts, np.log1p(normalised(counts.X)))
    expected = cepip.tl.fit(adata[counts.X.any(axis=1)].copy(), "HK1", ["HK2", "HK3"], copy=True)
    if storage == "with totals":
        adata.obs["total_counts"] = counts.X.sum(axis=1)
    elif storage == "stored zeros":
        adata.X = sparse.csr_matrix(adata.X + 1)
        adata.X.data -= 1
    elif storage == "backed":
        with_values(adata, sparse.csr_matrix(adata.X)).write_h5ad(tmp_path / "spots.h5ad")
        adata = ad.read_h5ad(tmp_path / "spots.h5ad", backed="r")
    with pytest.warns(cepip.CepipWarning, match="500 cells of zero depth"):
        cepip.tl.fit(adata, "HK1", ["HK2", "HK3"])
    assert_same_table(cepip.get.summary(adata), cepip.get.summary(expected), rtol=1e-6)


def test_cells_are_not_empty_for_lacking_a_few_genes_or_a_total(toy):
    rare = toy[:, ["G100", "G101", "G102"]].copy()
    del rare.obs["total_counts"]
    toy.obs["total_counts"] = 0
    for adata in (rare, toy):
        cepip.tl.fit(adata, "activity", ["G100", "G101"])
        assert cepip.get.summary(adata)["n_cells"][0] == toy.n_obs


def fold_changes(adata):
    cepip.tl.cepip(adata, "GOI", PARTNERS, donor_key="donor", cmrf=False)
    cepip.tl.deg(adata, "PostIP_vs_PreIP")
    return cepip.get.deg(adata).set_index("gene")["log2fc"][PARTNERS]


@pytest.mark.parametrize("base", [2, 10])
@pytest.mark.parametrize("lengths", [False, True])
def test_the_base_of_the_log_is_found_whatever_is_recorded(counts, base, lengths):
    values = np.log1p(normalised(counts.X * (np.linspace(0.3, 3, counts.n_vars) if lengths else 1), 1e6))
    other = with_values(counts, (values / np.log(base)).astype(np.float32))
    other.uns["log1p"] = {"base": None}
    assert_allclose(fold_changes(other), fold_changes(with_values(counts, values)), atol=0.01)


@pytest.mark.parametrize("rounded", [lambda values: values.round(2), lambda values: values.astype(np.float16)])
@pytest.mark.parametrize("base", [2, np.e])
def test_the_base_shows_through_rounding(counts, rounded, base):
    values = rounded(np.log1p(normalised(counts.X)) / np.log(base)).astype(np.float32)
    assert Expression(with_values(counts, values)[:, :200]).kind.base == base


def test_totals_taken_after_normalising_are_no_depth(counts):
    logged = with_values(counts, np.log1p(normalised(counts.X)))[:, :-10].copy()
    expected = cepip.get.screen(cepip.tl.screen(logged, "GOI", method="adjusted", copy=True))
    logged.obs["total_counts"] = np.expm1(logged.X).sum(axis=1) * np.random.default_rng(0).normal(1, 0.01, logged.n_obs)
    assert_same_table(cepip.get.screen(cepip.tl.screen(logged, "GOI", method="adjusted", copy=True)), expected)


def test_smoothed_values_that_keep_some_zeros_are_refused(counts):
    logged = np.log1p(normalised(counts.X))
    smooth = with_values(counts, sum(np.roll(logged, shift, axis=0) for shift in range(15)) / 15)
    smooth.obs["n_genes_by_counts"] = np.count_nonzero(counts.X, axis=1)
    with refused(smooth, "smoothed"):
        cepip.tl.fit(smooth, "GOI", PARTNERS)


def test_counts_so_deep_that_none_is_zero_are_not_smoothed(counts):
    deep = np.random.default_rng(0).poisson(30 + 3 * counts.X)
    assert Expression(with_values(counts, np.log1p(normalised(deep)))[:, :200]).kind.name == LOG


def test_genes_to_exclude_are_not_taken_in_another_order(toy):
    with refused(toy, "var_names"):
        cepip.tl.fit(toy, "GOI", exclude=(toy.var["role"] == "partner").sort_index())


def averaged(values):
    return sum(np.roll(values, shift, axis=0) for shift in range(5)) / 5 + 1e-3 * values.mean(axis=0) + 1e-6


def tags(n_cells):
    return np.random.default_rng(0).lognormal(8, 0.8, (n_cells, 1))


WRONG = {
    "not logged": lambda values: normalised(values, 1),
    "raw counts": lambda values: values * np.random.default_rng(0).uniform(0.8, 1, values.shape),
    "logged twice": lambda values: np.log1p(np.log1p(normalised(values))),
    "logged twice.": lambda values: np.log1p(normalised(np.log1p(normalised(values)))),
    "logged twice..": lambda values: np.log1p(np.log2(1 + normalised(values))),
    "different ways.": lambda values: np.log1p(normalised(values, np.resize([[1e4], [2e3]], (len(values), 1)))),
    "other than RNA": lambda values: np.log1p(1e4 * values / (values.sum(axis=1, keepdims=True) + tags(len(values)))),
    "smoothed": lambda values: averaged(np.log1p(normalised(values))),
    "different ways": lambda values: np.vstack(
        [np.log1p(normalised(values[:900])), np.log2(1 + normalised(values[900:]))]
    ),
}


@pytest.mark.parametrize("kind", WRONG)
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_matrix, sparse.csc_matrix])
def test_other_values_are_refused_though_the_chosen_genes_are_small(counts, kind, storage):
    adata = with_values(counts, storage(WRONG[kind](counts.X).astype(np.float32)))
    with refused(adata, kind):
        cepip.tl.fit(adata, "G100", ["G101", "G102"])


@pytest.mark.parametrize(
    "process",
    [
        lambda values: np.log1p(values),
        lambda values: np.log1p(values * np.random.default_rng(0).lognormal(0, 0.1, (len(values), 1))),
        lambda values: np.log1p(normalised(values)).round(1),
        lambda values: np.log1p(normalised(values)).astype(np.float16).astype(np.float32),
        lambda values: np.log1p(values * np.random.default_rng(0).uniform(0.7, 1, values.shape)),
    ],
)
def test_logs_without_steps_still_run(counts, process):
    assert (fold_changes(with_values(counts, process(counts.X))) > 0.5).all()


@needs_shared
@pytest.mark.parametrize("name", ["velmeshev", "onek1k", "microglia", "kang_ifn"])
@pytest.mark.parametrize("n_genes", [None, 100])
def test_real_cells_show_their_kind(name, n_genes):
    adata = read_real(name)[:, :n_genes].copy()
    adata.layers.update(two=adata.X / np.log(2), twice=adata.X.log1p(), never=adata.X.expm1())
    kinds = [Expression(adata, layer).kind for layer in (None, "two", "twice", "never", "counts")]
    assert [kind.base for kind in kinds[:2]] == [np.e, 2]
    assert [kind.name.split()[-1] for kind in kinds[2:]] == ["twice", "logged", "counts"]


@needs_shared
def test_the_microglias_depth_is_their_total():
    adata = ad.read_h5ad(SHARED / "real" / "microglia.h5ad")
    found, named = (
        cepip.get.cscore(cepip.tl.cscore(adata, n_genes=20, depth_key=key, copy=True)) for key in (None, "total_counts")
    )
    assert_same_table(found, named)


def test_advice_names_only_a_plausible_slot(toy):
    toy.layers["ambiguous"] = sparse.csr_matrix(
        np.random.default_rng(0).binomial(toy.layers["counts"].toarray().astype(int), 0.05)
    )
    toy.layers["log"] = toy.X
    with refused(toy, r"These look right: `.layers\['counts'\]` \(pass `layer='counts'`\)\."):
        cepip.tl.cscore(toy, layer="log")


def test_genes_that_an_outer_join_left_missing_stop_no_other_gene(toy):
    toy.X, toy.layers["counts"] = toy.X.toarray(), toy.layers["counts"].toarray()
    joined = ad.concat([toy[:1000], toy[1000:, ~toy.var_names.isin(["MOD8", "G1"])]], join="outer")
    with pytest.warns(cepip.CepipWarning, match="2 genes with NaN or infinity are left out"):
        cepip.tl.cepip(joined, "GOI", donor_key="donor")
    assert sorted(cepip.get.partners(joined, "GOI")) == PARTNERS[:7]
    with quietly():
        cepip.tl.controls(joined, n_sets=19)
        cepip.tl.cscore(joined, goi="GOI", layer="counts")
        for unit in ("donor", "cell"):
            cepip.tl.deg(joined, unit=unit)
            assert {"MOD7"} == {"MOD7", "MOD8"} & set(cepip.get.deg(joined)["gene"])
    assert cepip.get.summary(joined)["controls_real"][0]
    assert cepip.get.cscore(joined).loc["GOI", "MOD7"] > 0.5
    for asked in (lambda: cepip.tl.screen(joined, "G1"), lambda: cepip.tl.cscore(joined, GENES, layer="counts")):
        with refused(joined, "'G1'.*NaN or infinity"):
            asked()


def test_integer_codes_are_categories_and_the_reading_is_stated(toy, tmp_path):
    toy.obs["batch"] = np.arange(toy.n_obs, dtype=np.int32) % 4
    toy.obs["labels"], toy.obs["dose"] = toy.obs["batch"].astype(str), toy.obs["batch"].astype(float)
    de = {}
    for name, reading in (("labels", "category"), ("dose", "number"), ("batch", "category")):
        cepip.tl.fit(toy, "GOI", PARTNERS, covariates=name)
        assert set(cepip.get.table(toy, "covariate_effects")["read_as"]) == {reading}
        de[name] = cepip.get.summary(toy)["de"][0]
    assert de["batch"] == de["labels"] != de["dose"]
    assert "batch (as categories)" in cepip.save(toy, tmp_path, figures=False, checks=False).read_text("utf-8")


def test_rs_integer_na_is_missing_in_every_column(toy):
    toy.obs["id"] = np.where(np.arange(toy.n_obs) < 5, -(2**31), toy.obs["donor"].cat.codes.astype(int)).astype(
        np.int32
    )
    for argument in ("donor_key", "covariates"):
        with refused(toy, "'id' is missing or infinite in 5 cells"):
            cepip.tl.fit(toy, "GOI", PARTNERS, **{argument: "id"})


def test_columns_that_nobody_named_stop_nothing(analysed):
    analysed.obs["chains"] = [["TRA", "TRB"]] * analysed.n_obs
    analysed.obs["total_counts"] = analysed.obs["total_counts"].mask(np.arange(analysed.n_obs) < 900)
    cepip.tl.controls(analysed, n_sets=19)
    assert cepip.get.summary(analysed)["controls_real"][0]


def test_ids_that_only_repeat_are_not_paired(toy):
    codes = toy.obs["donor"].cat.codes
    toy.obs["study"], toy.obs["id"] = codes // 12, codes % 12
    with refused(toy, "in both groups, but with another 'sex'"):
        cepip.tl.diff_cscore(toy, "study", donor_key="id", genes=GENES, layer="counts")


def test_a_symbol_joined_to_its_id_is_suggested(toy):
    toy.var_names = [f"{name}_ENSG{number:011}" for number, name in enumerate(toy.var_names)]
    with refused(toy, "Did you mean 'GOI_ENSG00000000000'"):
        cepip.tl.fit(toy, "GOI")


def test_a_level_without_partners_counts_the_cells_that_would_be_analysed(toy):
    with quietly():
        cepip.tl.fit(toy, "G100", groupby="cell_type", expressed_only=True)
    assert cepip.get.summary(toy)["n_cells"].sum() == toy[:, "G100"].X.nnz


def test_few_distinct_values_are_named_as_the_reason_for_no_ip():
    rng = np.random.default_rng(0)
    x = np.append(np.repeat([0.0, 4.0], 300), rng.uniform(1, 3, 8))
    adata = ad.AnnData(obs=pd.DataFrame({"x": x, "y": x + rng.normal(0, 2.5, x.size)}).rename(index=str))
    adata.obs.loc[adata.obs.index[600:], "y"] = adata.obs["y"][:600].mean()
    with pytest.warns(cepip.NoInflectionWarning, match="fewer than 3 distinct values"):
        cepip.tl.cepip(adata, "x", "y", skcs=False, cmrf=False)


@pytest.mark.parametrize(("partners", "donor_key"), [(PARTNERS, "barcode"), ("pathology", "donor")])
def test_a_composite_that_is_constant_in_each_donor_is_refused(toy, partners, donor_key):
    toy.obs["barcode"] = toy.obs_names
    with refused(toy, "does not vary within donors"):
        cepip.tl.fit(toy, "GOI", partners, donor_key=donor_key)


def test_a_covariate_that_repeats_the_goi_is_refused(toy):
    toy.obs["copy"] = 2 * toy[:, "GOI"].X.toarray().ravel() + 1
    with refused(toy, "'copy' repeats the GOI"):
        cepip.tl.fit(toy, "GOI", PARTNERS, donor_key="donor", covariates="copy")


def test_levels_that_leave_most_cells_alone_are_refused(toy):
    toy.obs["well"] = np.random.default_rng(0).integers(190, size=toy.n_obs).astype(str)
    with refused(toy, "alone in their donor and level of 'well'"):
        cepip.tl.cscore(toy, GENES, donor_key="donor", covariates="well", layer="counts")
