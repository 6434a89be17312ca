"""`tl.project`: labels that carry over, the test of replication, and new data that differ from the reference's."""

import anndata as ad
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats

import cepip
from cepip import get, tl
from cepip._core.blocks import matrix
from cepip._core.ranks.among import Places, concordance_among, match_quantiles
from cepip._core.trust.replication import program_evidence

from support import DATA, assert_same_table, needs_shared, quietly, read_real, refused, reloaded, shallow_cohort

PARTNERS = [f"g{i}" for i in range(1, 8)]
LABELS = ["trep", "ip_side", "core", "core_trep", "pass_stage1", "cell_class", "group"]
PROGRAMS = {"key": "cepip_programs"}


def cohort(seed=0, *, strength=1, n_cells=2000):
    adata = shallow_cohort(seed, strength=strength, n_cells=n_cells)
    adata.obs["batch"], adata.obs["half"] = np.resize(["a", "b", "c"], n_cells), np.arange(n_cells) % 2
    return adata


def analyse(partners=PARTNERS, adata=None, **options):
    with quietly():
        return tl.cepip(adata or cohort(), "g0", partners, donor_key="donor", repeats=4, copy=True, **options)


def renormalised(adata, transform):
    adata.X = sparse.csr_matrix(transform(adata.X.expm1().toarray()))
    return adata


@pytest.fixture(scope="module")
def reference():
    adata = analyse()
    tl.programs(adata, donor_key="donor")
    return adata


@pytest.fixture(scope="module")
def projected(reference):
    return tl.project(cohort(1), reference, copy=True)


def assert_same_labels(first, second):
    assert_same_table(*(get.cells(adata).filter(LABELS) for adata in (first, second)))


@pytest.mark.parametrize("seed", range(5))
def test_cells_are_scored_by_their_pairs_with_the_reference(seed):
    rng = np.random.default_rng(seed)
    (own_x, own_y), (x, y) = rng.integers(8, size=(2, 60)) * 1.0, rng.integers(-2, 20, size=(2, 40)) / 2
    signs = [np.sign(new[:, None] - own) for new, own in ((x, own_x), (y, own_y))]
    places = Places.of(x, own_x), Places.of(y * (1 + 1e-8), own_y)
    s, k = concordance_among(*places)
    assert_allclose(places[0].ranks, (signs[0].sum(axis=1) + 61) / 2)
    assert_allclose(s, signs[0].sum(axis=1) * signs[1].sum(axis=1) / 59**2, atol=1e-12)
    assert_allclose(k, np.prod(signs, axis=0).sum(axis=1) / np.sqrt(np.abs(signs).sum(axis=2).prod(axis=0)))
    assert np.array_equal(match_quantiles(np.exp(own_x), own_x), own_x)


@pytest.mark.parametrize(
    "options",
    [
        {"covariates": ["batch", "total_counts"]},
        {"covariates": "batch", "expressed_only": True, "ip_k": 4, "ip_axis": "x"},
        {"groupby": "half", "partners": None, "n_partners": 4},
        {"direction": "negative", "partners": "falling"},
        {"skcs": False, "cmrf": False},
    ],
    ids=lambda options: "+".join(options),
)
@pytest.mark.parametrize("scale", ["absolute", "rank"])
def test_a_reference_gets_its_own_labels(options, scale):
    adata = cohort()
    adata.obs["falling"] = -adata[:, PARTNERS].X.toarray().mean(axis=1)
    own = analyse(adata=adata, **options)
    assert set(get.summary(own)["status"]) == {"ok"}
    with quietly():
        tl.project(adata, own, scale=scale)
    assert_same_labels(adata, own)
    assert_allclose(get.summary(adata)["replication_de"], get.summary(own)["de_pop"])
    assert get.summary(adata)["replicates"].all()


def test_a_pile_that_a_cut_splits_keeps_its_labels_and_other_cells_go_with_its_majority():
    adata = cohort(n_cells=1500)
    adata.X = sparse.csr_matrix(adata.X.multiply((np.arange(1500) % 5 > 1)[:, None] | (np.arange(200) > 7)))
    own = analyse(adata=adata, skcs=False, cmrf=False)
    pile = get.cells(own).query("x == 0 and y == 0")
    assert 0.05 < pile["trep"].mean() < 0.95
    assert_same_labels(tl.project(adata, own, copy=True), own)
    adata.obs_names = "new " + adata.obs_names
    labels = get.cells(tl.project(adata, own, copy=True))["trep"]["new " + pile.index]
    assert set(labels) == {pile["trep"].mean() >= 0.5}


def test_a_label_does_not_depend_on_the_other_cells(reference, projected):
    cells = np.random.default_rng(0).permutation(np.flatnonzero(get.cells(projected)["x"] > 2))
    for chosen in (cells[:300], cells[:1]):
        with quietly():
            few = tl.project(cohort(1)[chosen].copy(), reference, scale="absolute", copy=True)
        assert_same_table(
            get.cells(few).drop(columns="ep_rank"), get.cells(projected).drop(columns="ep_rank").iloc[chosen]
        )
    assert get.summary(few)["replicates"].isna().all()
    assert "could not be tested" in get.summary(few)["verdict"][0]


def test_the_correlation_is_that_of_dense_residuals(projected):
    cells, logged = get.cells(projected), np.log1p(projected.obs["total_counts"].to_numpy())
    design = np.column_stack([pd.get_dummies(cells["donor"]), np.vander(logged - 7, 4)]).astype(float)
    a, b = (cells[axis] - design @ np.linalg.lstsq(design, cells[axis])[0] for axis in "xy")
    own_lines = np.column_stack([design[:, :12], design[:, :12] * logged[:, None]])
    a, b = (values - own_lines @ np.linalg.lstsq(own_lines, values)[0] for values in (a, b))
    row = get.project(projected).iloc[0]
    assert row["replication_r"] == pytest.approx(np.corrcoef(a, b)[0, 1], rel=1e-9)
    own = (a * b).groupby(cells["donor"], observed=True).sum() / np.sqrt(
        (a * a).groupby(cells["donor"], observed=True).sum() * (b * b).groupby(cells["donor"], observed=True).sum()
    )
    assert_allclose(get.table(projected, "replication_donors")["r"], own)
    assert row["ci_low"] < row["replication_r"] < row["ci_high"]
    assert (row["replicates"], row["unit"], row["n_donors_positive"]) == (True, "donors", 12)


def test_the_p_is_the_two_sided_t_test_of_a_jackknife_over_donors():
    rng, donors = np.random.default_rng(0), np.repeat(np.arange(8), 40)
    values = rng.normal(size=(320, 2)) + 0.4 * rng.normal(size=(320, 1))

    def r(rows):
        return 2 * np.sum(rows[:, 0] * rows[:, 1]) / np.sum(rows**2)

    left_out = np.array([r(values[donors != donor]) for donor in range(8)])
    se, found = np.sqrt(7 / 8 * np.sum((left_out - r(values)) ** 2)), program_evidence(values, donors)
    assert found.p == pytest.approx(2 * stats.t.sf(r(values) / se, 7))
    assert found.high == pytest.approx(r(values) + se * stats.t.ppf(0.975, 7))


def test_depth_and_donors_do_not_replicate_a_relation_and_a_shared_factor_does(reference):
    def replicates(strength, **options):
        results = (
            tl.project(cohort(seed, strength=strength, n_cells=500), reference, copy=True, **options)
            for seed in range(1, 21)
        )
        with quietly():
            return np.mean([get.summary(adata, **options)["replicates"][0] for adata in results])

    assert replicates(0) <= 0.05
    assert replicates(0, **PROGRAMS) <= 0.05
    assert replicates(0.6) >= 0.9


def test_one_donor_alone_does_not_replicate_a_relation(reference):
    large, others = cohort(1, n_cells=1500), cohort(2, strength=0, n_cells=600)
    large.obs["donor"] = "large"
    with quietly():
        row = get.project(tl.project(ad.concat([large, others], index_unique="-"), reference, copy=True)).iloc[0]
    assert row["matched_pval"] < 0.05 < row["donor_pval"]
    assert 0 < row["n_donors_positive"] < row["n_donors"]
    assert not row["replicates"]


def test_without_donors_it_says_so(reference):
    adata = cohort(1)
    del adata.obs["donor"]
    with pytest.warns(cepip.CepipWarning, match="tested across cells"):
        tl.project(adata, reference)
    assert "not tested across donors" in get.summary(adata)["verdict"][0]


def test_the_reference_may_be_a_zarr_folder(tmp_path):
    own = tl.fit(cohort(), "g0", PARTNERS, donor_key="donor", copy=True)
    with quietly(UserWarning):  # anndata announces changes to its own zarr defaults
        own.write_zarr(tmp_path / "saved.zarr")
    assert_same_labels(tl.project(cohort(), tmp_path / "saved.zarr", copy=True), own)


def test_the_reference_may_be_a_file_and_the_result_survives_one(reference, projected, tmp_path):
    reloaded(reference, tmp_path)
    again = tl.project(cohort(1), tmp_path / "saved.h5ad", copy=True)
    assert again.uns["cepip"]["params"]["project"]["reference"] == "saved.h5ad"
    again = reloaded(again, tmp_path)
    for getter in (get.cells, get.summary, get.project):
        assert_same_table(getter(again), getter(projected))


def test_the_reference_is_not_changed_and_its_matrix_is_not_read(reference, projected):
    bare, before = reference.copy(), get.summary(reference)
    bare.X = None
    assert_same_labels(tl.project(cohort(1), bare, copy=True), projected)
    with refused(reference, "would replace the reference's result"):
        tl.project(reference, reference)
    assert_same_table(get.summary(reference), before)
    assert "reference_cells" not in reference.uns["cepip"]["tables"]


@pytest.mark.parametrize("key", ["cepip", "cepip_programs"])
@pytest.mark.parametrize("storage", ["csc", "dense", "dask"])
def test_every_storage_gives_the_same_in_one_pass(reference, key, storage, monkeypatch):
    expected, adata, reads = tl.project(cohort(1), reference, key=key, copy=True), cohort(1), []
    monkeypatch.setattr(matrix, "SLAB_ENTRIES", 5000)
    adata.X = adata.X.tocsc() if storage == "csc" else adata.X.toarray()
    if storage == "dask":
        adata.X = da.from_array(adata.X, (50, 120)).map_blocks(
            lambda block, block_id: reads.append(block_id) or block, meta=np.empty((0, 0))
        )
    tl.project(adata, reference, key=key)
    assert_same_table(get.project(adata, key=key), get.project(expected, key=key), rtol=1e-5)
    assert_same_table(adata.obsm[key], expected.obsm[key], rtol=1e-5)
    if storage == "dask":
        assert 80 <= len(reads) <= 80 + 10  # and a few chunks that show the kind of values


@pytest.mark.parametrize("scale", ["absolute", "rank"])
def test_later_steps_follow_and_none_refits(reference, scale):
    adata = tl.project(cohort(1), reference, scale=scale, copy=True)
    adata.obs["case"] = adata.obs["donor"].cat.codes % 2 == 0
    with quietly():
        tl.donor_shares(adata)
        tl.compare(adata, "case")
        tl.deg(adata)
    assert get.compare(adata)["pval"].notna().all()
    assert get.deg(adata).query("contrast == 'PostIP_vs_PreIP' and gene == 'g1'")["pval_adj"].item() < 1e-3
    for step in (tl.inflection_point, tl.cmrf, tl.validate, tl.stability, tl.controls, tl.bend):
        with refused(adata, "is a projection"):
            step(adata)
    with refused(new := cohort(2), "itself a projection"):
        tl.project(new, adata)


def test_a_shallower_cohort_needs_a_choice_of_scale(reference):
    adata, rng = cohort(1), np.random.default_rng(0)
    depth = adata.obs["total_counts"].to_numpy()[:, None]
    renormalised(
        adata, lambda values: np.log1p(rng.binomial(np.rint(values * depth / 1e4).astype(int), 0.4) / depth * 2.5e4)
    )
    adata.obs["total_counts"] *= 0.4
    with refused(adata, "median depth is 4.*scale='rank'.*scale='absolute'"):
        tl.project(adata, reference)
    with refused(unrecorded := ad.AnnData(adata.X, adata.obs[["donor"]], adata.var), "single count is worth"):
        tl.project(unrecorded, reference)
    with quietly():
        high = [
            (get.cells(own)["ip_side"] == "Post-IP").mean()
            for own in (
                reference,
                *(tl.project(adata, reference, scale=scale, copy=True) for scale in ("rank", "absolute")),
            )
        ]
    assert abs(high[1] - high[0]) < 0.02 < abs(high[2] - high[0])


@pytest.mark.parametrize(
    ("transform", "cause"),
    [
        (lambda values: np.log2(1 + values), "base 2"),
        (lambda values: np.log1p(values / 4), "normalised to about 2,500"),
        (np.rint, "raw counts"),
    ],
)
def test_values_of_another_kind_are_refused(reference, transform, cause):
    with refused(adata := renormalised(cohort(1), transform), cause):
        tl.project(adata, reference, scale="absolute")


@pytest.mark.parametrize("covariates", [(), ("batch",)])
def test_by_rank_cells_that_express_nothing_stay_low(covariates):
    silent = np.arange(2000) % 10 > 0
    new = renormalised(cohort(1), lambda values: np.log1p(values * ~np.outer(silent, np.arange(values.shape[1]) < 8)))
    with quietly():
        tl.project(new, analyse(covariates=covariates), scale="rank")
    assert set(new.obs["cepip_ip_side"][silent]) == {"Pre-IP"}
    assert (new.obs["cepip_ip_side"][~silent] == "Post-IP").any()


def test_a_partner_that_no_cell_has_is_named(reference):
    new = renormalised(cohort(1), lambda values: np.log1p(values * (np.arange(values.shape[1]) != 3)))
    with pytest.warns(cepip.CepipWarning, match="None of 2,000 cells has 'g3'"):
        tl.project(new, reference)


def test_a_covariate_in_another_unit_is_refused():
    known, new = cohort(), cohort(1)
    known.obs["age"], new.obs["age"] = np.resize([30.5, 50.5, 70.5], 2000), 365 * 50.5
    with refused(new, "'age' between 30.5 and 70.5"):
        tl.project(new, analyse(adata=known, covariates="age"))


def test_the_column_that_chose_the_references_cells_chooses_the_new_ones():
    known, new = cohort(), cohort(1)
    known.obs["chosen"] = new.obs["chosen"] = np.arange(2000) % 4 > 0
    tl.project(new, analyse(adata=known, mask_obs="chosen"))
    assert np.array_equal(new.obs["cepip_group"].notna(), new.obs["chosen"])


def test_programs_in_too_few_cells_keep_their_rows_and_are_saved(reference, tmp_path):
    new = cohort(1)
    new.obs["kind"] = np.where(np.arange(2000) < 25, "rare", "common")
    with quietly():
        tl.project(new, reference, groupby="kind", **PROGRAMS)
        cepip.save(new, tmp_path, **PROGRAMS)
    rows = get.project(new, **PROGRAMS).groupby("subset", observed=True)["replicates"]
    assert rows.all().to_dict() == {"common": True, "rare": False}
    assert (tmp_path / "00_report.html").exists()


def test_ranks_do_not_depend_on_the_base(reference):
    other = renormalised(cohort(1), lambda values: np.log2(1 + values))
    found = [get.cells(tl.project(adata, reference, scale="rank", copy=True)) for adata in (other, cohort(1))]
    assert np.mean(found[0]["group"] == found[1]["group"]) > 0.995


def test_genes_match_through_symbols_on_either_side(reference, projected):
    def with_ids(adata):
        adata.var = pd.DataFrame({"symbol": adata.var_names}, "ID_" + adata.var_names)
        return adata

    by_id = tl.cepip(
        with_ids(cohort()), "ID_g0", [f"ID_{name}" for name in PARTNERS], donor_key="donor", repeats=4, copy=True
    )
    by_symbol, bare = analyse(adata=with_ids(cohort()), gene_symbols="symbol"), with_ids(cohort(1))
    del bare.var["symbol"]
    for adata, own, column in [
        (with_ids(cohort(1)), reference, "symbol"),
        (cohort(1), by_id, "symbol"),
        (cohort(1), by_symbol, None),
        (bare, by_symbol, None),
    ]:
        assert_same_labels(tl.project(adata, own, gene_symbols=column, copy=True), projected)
    with refused(adata := with_ids(cohort(1)), "pass `gene_symbols='symbol'`"):
        tl.project(adata, reference)
    with refused(adata := cohort(1), "on either side"):
        adata.var_names = [f"other{number}" for number in range(adata.n_vars)]
        tl.project(adata, reference)


def test_a_symbol_matches_the_one_gene_that_has_it_before_an_id(reference, projected):
    adata = cohort(1)
    adata.var = adata.var.rename({"g1": "g1_ENSG00000000001"})
    assert_same_labels(tl.project(adata, reference, copy=True), projected)
    adata.var = adata.var.rename({"g99": "g1_ENSG00000000002"})
    with refused(adata, "'g1' is not among.*Did you mean 'g1_ENSG"):
        tl.project(adata, reference)


def test_missing_partners_are_listed_with_a_call_that_mends_it(reference):
    adata = cohort(1)[:, ["g0", *(f"g{i}" for i in range(3, 200))]].copy()
    with pytest.raises(cepip.InputError, match="'g1', 'g2' are not among") as error:
        tl.project(adata, reference)
    mended = reference.copy()
    eval(str(error.value).split("`")[-2], {"cepip": cepip, "reference": mended})
    assert get.summary(tl.project(adata, mended, copy=True))["replicates"][0]


def test_levels_match_by_name():
    own, adata = analyse(groupby="half"), cohort(1)
    adata.obs["half"] = adata.obs["half"] + 1.0
    with pytest.warns(cepip.CepipWarning) as caught:
        tl.project(adata, own)
    assert any("not projected: '0'" in str(warning.message) for warning in caught)
    assert get.summary(adata)["status"].str.contains("no level '2.0'").tolist() == [False, True]
    assert adata.obs["cepip_group"].isna().tolist() == (adata.obs["half"] == 2).tolist()
    alone = tl.project(cohort(1), own, subset=1, mask_obs=(adata.obs["half"] == 1).to_numpy(), copy=True)
    assert_same_labels(alone, adata)
    del adata.obs["half"]
    with refused(adata, "analysed by 'half'.*`subset`"):
        tl.project(adata, own)


def test_covariates_must_be_those_of_the_reference():
    own, adata = analyse(covariates="batch"), cohort(1)
    whole = get.cells(tl.project(adata, own, copy=True))
    is_kept = (adata.obs["batch"] != "a").to_numpy()
    assert_allclose(get.cells(tl.project(adata[is_kept].copy(), own, copy=True))["y"], whole["y"][is_kept])
    adata.obs["batch"] = adata.obs["batch"].astype(str).replace("c", "d")
    with refused(adata, "knows no effect of 'd'"):
        tl.project(adata, own)
    del adata.obs["batch"]
    with refused(adata, "adjusted for 'batch', which `.obs` does not have"):
        tl.project(adata, own)


def test_beyond_the_range_the_curve_is_held():
    own = analyse(mask_obs=(cohort()[:, "g0"].X.toarray()[:, 0] < 3.2))
    with pytest.warns(cepip.CepipWarning, match="beyond the reference's range"):
        adata = tl.project(cohort(1), own, copy=True)
    last, cells = get.cells(own).nlargest(1, "x").iloc[0], get.cells(adata)
    assert set(cells["fitted"][cells["x"] > last["x"]]) == {last["fitted"]}
    assert get.summary(adata)["n_beyond_range"][0] == np.sum(cells["x"] > last["x"])


def test_references_that_cannot_serve_say_what_to_do(reference, tmp_path):
    (tmp_path / "text.h5ad").write_text("no")
    for source, cause in [
        (DATA / "format_1.h5ad", r"Rerun `cepip.tl.cepip\(reference, "),
        (reference[:500].copy(), "has been subsetted"),
        (cohort(), "Run `cepip.tl.cepip` on it"),
        (tmp_path / "absent.h5ad", "there is no file"),
        (tmp_path / "text.h5ad", "cannot be read as an AnnData"),
    ]:
        with refused(adata := cohort(1), cause):
            tl.project(adata, source)


def test_programs_get_their_own_scores_and_correlations(reference):
    adata = tl.project(cohort(), reference, copy=True, **PROGRAMS)
    assert_same_table(adata.obsm["cepip_programs"], reference.obsm["cepip_programs"], rtol=1e-5)
    genes, logged = get.programs(adata)["gene"], np.log1p(adata.obs["total_counts"].to_numpy())
    values, donors = adata[:, genes].X.toarray(), pd.get_dummies(adata.obs["donor"]).to_numpy(float)
    for design in (np.hstack([donors, np.vander(logged - 7, 4)]), np.hstack([donors, donors * logged[:, None]])):
        values = values - design @ np.linalg.lstsq(design, values)[0]
    expected = np.corrcoef(values.T)[np.triu_indices(genes.size, 1)].mean()
    assert_allclose(get.summary(adata, **PROGRAMS)["replication_r"], expected, 1e-5)
    assert get.program_summary(adata)["replicates"].tolist() == [True]


def test_a_program_is_tested_on_the_genes_that_are_there(reference):
    hub, adata = get.program_summary(reference)["program"][0], cohort(1)
    adata = adata[:, adata.var_names != hub].copy()
    adata.obs["case"] = adata.obs["donor"].cat.codes % 2 == 0
    tl.project(adata, reference, **PROGRAMS)
    row = get.project(adata, **PROGRAMS).iloc[0]
    assert (row["program"], row["n_genes"], row["n_genes_found"], row["replicates"]) == (hub, 8, 7, True)
    tl.compare(adata, "case", **PROGRAMS)
    assert get.compare(adata, **PROGRAMS)["program"].tolist() == [hub, hub]
    with refused(adata := cohort(1)[:, 6:].copy(), "not among the genes"):
        tl.project(adata, reference, **PROGRAMS)


def test_the_plot_shows_both_cohorts_on_one_curve(reference, projected):
    old, new, donors = cepip.pl.project(projected, show=False).axes
    for ax, adata in ((old, reference), (new, projected)):
        n_high = np.sum(adata.obs["cepip_ip_side"] == "Post-IP")
        assert f"High state ({n_high:,})" in ax.get_legend_handles_labels()[1]
        (curve,) = (line for line in ax.lines if line.get_label() == "Curve of the reference")
        assert_allclose(curve.get_ydata(), get.table(reference, "curve")["y"])
    assert old.get_xlim() == new.get_xlim()
    assert_allclose(donors.collections[0].get_offsets(), get.table(projected, "replication_donors")[["n_cells", "r"]])
    adata = tl.project(cohort(1), reference, copy=True, **PROGRAMS)
    points = cepip.pl.project(adata, panel="A", show=False, **PROGRAMS).collections[1].get_offsets()
    assert_allclose(points[:, 0], get.project(adata, **PROGRAMS)["replication_r"])


@needs_shared
def test_real_data_mitochondrial_relation_replicates_in_another_study():
    own, adata = read_real("microglia"), read_real("velmeshev")
    with quietly():
        tl.cepip(own, "MT-CO3", donor_key="donor")
        tl.project(adata, own, mask_obs=adata.obs["cell_type"] == "Microglia", scale="rank")
    assert get.summary(adata)["replicates"][0]


def test_each_level_of_a_projection_gives_its_partners():
    own = analyse(None, groupby="half", n_partners=4)
    new = tl.project(cohort(1), own, copy=True)
    for level in (0, 1):
        assert get.partners(new, "g0", subset=level) == get.table(own, "partners", subset=level)["partner"].tolist()
