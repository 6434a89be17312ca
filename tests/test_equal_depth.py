"""Comparisons that follow neither depth, nor a few abundant genes, nor other cells' RNA."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats

import cepip
from cepip import get, pl, tl
from cepip._core.compare.bulk import Bulk, capped_weights
from cepip._core.compare.thinning import keep_chances, thinned_relation
from cepip._core.compare.traits import cell_variance, sample_means

from support import DATA, assert_same_table, quietly

GENES = [f"g{i}" for i in range(9)]
PROGRAMS = "cepip_programs"
N_DONORS, N_CELLS, N_GENES = 24, 70, 260


def cohort(seed=0, *, depth=1.0, fold=1.0, crowding=1.0, soup=(0.0, 0.0), tie=1.0):
    """Counts in two arms, of which "b" is changed. As in real cells, deeper donors have more of g0 to g8.

    g10 to g19 are a second program. The last 10 genes are abundant, and the 30 before them are another type's.
    """
    rng, donor = np.random.default_rng(seed), np.repeat(np.arange(N_DONORS), N_CELLS)
    is_b, size = (donor % 2 == 1)[:, None], np.repeat(rng.normal(0, 0.2, N_DONORS // 2), 2)[donor][:, None]
    rates = np.r_[[1.5] * 20, rng.lognormal(0, 0.4, N_GENES - 60), [0.002] * 30, [25] * 10]
    other = np.r_[[0] * 10, [12] * 10, rates[20:-40], [8] * 30, rates[-10:]]
    means = rates * rng.lognormal(0, 0.05, (N_DONORS, N_GENES))[donor]
    shared, own, second = rng.normal(size=(3, donor.size, 1))
    r = np.where(is_b & (np.arange(9) % 2 == 0), tie, 1)
    means[:, :9] *= np.exp(0.7 * (r * shared + np.sqrt(1 - r**2) * own) + size) * np.where(is_b, fold, 1)
    means[:, 10:20] *= np.exp(0.7 * second)
    means[:, -10:] *= np.where(is_b, crowding, 1)
    share = np.where(is_b, soup[1], soup[0])
    means = (1 - share) * means + share * other * rates.sum() / other.sum()
    means *= np.exp(size) * rng.lognormal(0, 0.3, (donor.size, 1)) * np.where(is_b, depth, 1)
    counts = rng.poisson(np.vstack([means, np.tile(other, (200, 1))]))
    donor = np.append(donor, np.arange(200) % N_DONORS)
    obs = {"donor": donor, "arm": np.array(["a", "b"])[donor % 2], "total_counts": counts.sum(axis=1)}
    obs = pd.DataFrame(obs | {"own": np.arange(donor.size) < len(means)}).rename(index=str)
    values = np.log1p(1e4 * counts / counts.sum(axis=1, keepdims=True))
    var = pd.DataFrame(index=[f"g{i}" for i in range(N_GENES)])
    return ad.AnnData(sparse.csr_matrix(values), obs, var, layers={"counts": sparse.csr_matrix(counts)})


def fitted(adata, **options):
    with quietly():
        options = {"donor_key": "donor", "mask_obs": "own", "skcs": False, "cmrf": False, "k": 4} | options
        tl.cepip(adata, GENES[0], GENES[1:], **options)
    return adata


def compared(adata, variable="arm", **options):
    tl.compare(adata, variable, **options)
    return get.compare(adata, key=options.get("key", "cepip")).set_index("trait")


def of_programs(adata):
    """The rows of the two programs, by their first gene."""
    tl.programs(adata, donor_key="donor", mask_obs="own", exclude=[f"g{i}" for i in range(20, N_GENES)])
    rows = compared(adata, key=PROGRAMS).reset_index()
    return rows.assign(program=np.where(rows["program"].isin(GENES), "g0", "g10")).set_index(["program", "trait"])


def test_thinning_is_binomial_and_each_draw_is_its_own():
    n_cells, worth = 20_000, np.linspace(1, 3, 20_000) ** 9
    logs = thinned_relation(sparse.csr_array(np.tile([12, 3], (n_cells, 1))), np.full(n_cells, 0.3), worth)
    kept = np.expm1(logs) * 0.3 / worth
    assert_allclose(kept, kept.round(), atol=1e-6)
    for gene, count in enumerate([12, 3]):
        shares = np.bincount(kept[:, gene].round().astype(int).ravel(), minlength=count + 1) / (4 * n_cells)
        assert_allclose(shares, stats.binom.pmf(range(count + 1), count, 0.3), atol=0.01)
    assert_allclose(np.corrcoef(kept.reshape(8, -1)), np.eye(8), atol=0.04)


def test_cells_that_keep_all_molecules_keep_their_values():
    counts = np.random.default_rng(0).poisson(2, (50, 6)) * np.random.default_rng(1).choice([1, 0.93], (50, 6))
    worth = np.linspace(1, 9, 50)
    logs = np.log1p(counts * worth[:, None])
    for x, y in thinned_relation(sparse.csr_array(counts), np.ones(50), worth):
        assert_allclose([x, y], [logs[:, 0], logs[:, 1:].mean(axis=1)])


def test_one_poor_sample_does_not_set_the_depth_and_a_small_group_does():
    depth, groups = np.log(np.r_[1, [1000] * 39]), np.zeros(40, int)
    assert keep_chances(depth, groups)[1:].min() > 0.5
    depth[:3], groups[:3] = np.log(100), 1
    assert_allclose(keep_chances(depth, groups), np.r_[1, 1, 1, [0.1] * 37])


@pytest.mark.parametrize("n_genes", [1, 2, 5, 6, 20])
def test_no_gene_takes_over_a_level(n_genes):
    for totals in np.random.default_rng(0).lognormal(5, 2, (20, n_genes)):
        slow = np.ones(n_genes)
        for _ in range(1000):
            slow = np.minimum(1, max(0.25, 1.5 / n_genes) * (slow @ totals) / totals)
        assert_allclose(capped_weights(totals), slow)


def test_a_level_of_many_counts_is_the_log_of_their_weighted_share():
    rng, conditions = np.random.default_rng(0), np.arange(8) % 2
    counts, depth = rng.poisson(rng.lognormal(9, 1, (8, 5))).astype(float), rng.uniform(1e6, 3e6, 8)
    weights = capped_weights(counts.sum(axis=0))
    found = Bulk(counts, depth, conditions).level(np.arange(5), conditions, np.zeros(8)).value
    assert_allclose(found, np.log2(1e4 * counts @ weights / weights.sum() / depth), atol=1e-3)


@pytest.mark.parametrize("expected", [0.3, 2, 10])
def test_a_level_of_few_counts_does_not_follow_depth(expected):
    conditions = np.arange(20_000) % 2
    depth = np.where(conditions, 1.0, 20.0)
    counts = np.random.default_rng(0).poisson(expected * depth[:, None] * [0.2, 0.8]).astype(float)
    values = Bulk(counts, depth, conditions).level(np.arange(2), conditions, np.zeros(depth.size)).value
    assert values[1::2].mean() == pytest.approx(values[::2].mean(), abs=0.07)


@pytest.mark.parametrize("n_cells", [60, 200])
def test_a_samples_noise_is_the_variance_of_its_value(n_cells):
    rng, sample, same = np.random.default_rng(0), np.repeat(np.arange(20_000), n_cells), np.zeros(20_000, int)
    depth = rng.lognormal(0, 0.3, sample.size)
    counts = rng.poisson(depth * rng.gamma(1, 3, sample.size)).astype(float)
    bulk = Bulk(np.bincount(sample, counts)[:, None], np.bincount(sample, depth), same)
    for value, noise in sample_means(counts, sample), bulk.level(same[:1], same, cell_variance(counts, depth, sample)):
        assert noise.mean() == pytest.approx(value.var(), rel=0.1)


def test_a_level_does_not_follow_the_number_of_cells():
    rng, conditions = np.random.default_rng(0), np.arange(8000) % 2
    sample = np.repeat(np.arange(8000), np.where(conditions, 8, 100))
    counts, depth = rng.poisson(rng.gamma(1, 30, sample.size)).astype(float), np.ones(sample.size)
    bulk = Bulk(np.bincount(sample, counts)[:, None], np.bincount(sample, depth), conditions)
    values = bulk.level(np.arange(1), conditions, cell_variance(counts, depth, sample)).value
    assert values[1::2].mean() == pytest.approx(values[::2].mean(), abs=0.03)


def test_only_the_soup_that_one_group_has_more_of_is_taken_out():
    own, soup, groups = np.array([1000.0, 0]), np.array([500.0, 500]), np.array([0, 0, 1, 1])
    counts = own + np.outer([0.1, 0.1, 0.2, 0.2], soup)
    clean = Bulk(counts, counts.sum(axis=1), groups).without_soup(soup)
    assert_allclose(clean.counts / clean.depth[:, None], np.tile(counts[0] / counts[0].sum(), (4, 1)), atol=0.005)


@pytest.mark.parametrize("options", [{}, {"expressed_only": True}, {"covariates": "total_counts"}])
def test_depth_neither_makes_nor_hides_a_difference(options):
    equal, same, lower = (
        compared(fitted(cohort(depth=depth, fold=fold), **options)) for depth, fold in ((1, 0.6), (0.4, 1), (3, 0.6))
    )
    assert abs(same["estimate"]["share"]) < 4 < abs(same["estimate_unadjusted"]["share"])
    assert abs(same["estimate"]["level"]) < 0.08
    assert same["depth_ratio"]["share"] == pytest.approx(0.4, abs=0.05)
    assert lower["estimate"]["share"] == pytest.approx(equal["estimate"]["share"], rel=0.25)
    assert lower["estimate"]["level"] == pytest.approx(np.log2(0.6), abs=0.2 if "expressed_only" in options else 0.1)
    assert lower["unit"].tolist()[:2] == ["percentage points", "log2 fold change"]


def test_a_falling_relation_is_compared_negated():
    adata = cohort(fold=0.6)
    adata.obs["minus"] = -adata[:, "g0"].X.toarray().ravel()
    tl.cepip(adata, "minus", GENES[1:], donor_key="donor", mask_obs="own", direction="negative", cmrf=False)
    rows = compared(adata)
    assert rows["estimate"]["level"] == pytest.approx(-np.log2(0.6), abs=0.1)
    assert (rows["estimate"]["share"] > 15, rows["depth_adjusted"]["share"]) == (True, True)


def test_a_falling_relations_coupling_is_negated():
    with quietly():  # one of the two has no inflection point
        rising, falling = (compared(fitted(cohort(tie=0.3), direction=way)) for way in ("positive", "negative"))
    assert abs(rising["estimate"]["coupling"]) > 0.1
    assert_allclose(falling["estimate"][["level", "coupling"]], -rising["estimate"][["level", "coupling"]])


def test_abundant_genes_do_not_move_the_others():
    rows = compared(fitted(cohort(crowding=3)))
    assert abs(rows["estimate"]["level"]) < 0.08
    assert abs(rows["estimate"]["share"]) < 4 < 8 < -rows["estimate_unadjusted"]["share"]


@pytest.mark.parametrize("has_totals", [True, False])
@pytest.mark.parametrize("base", [np.e, 2])
def test_log_values_give_what_their_counts_do(has_totals, base):
    adata = cohort(depth=0.5, fold=0.8)
    adata.X = (adata.X / np.log(base)).astype(np.float32)
    expected = compared(fitted(adata))
    del adata.layers["counts"]
    if not has_totals:
        del adata.obs["total_counts"]
    assert_allclose(compared(adata)[["estimate", "se"]], expected[["estimate", "se"]], rtol=1e-3)


def test_the_order_of_cells_and_genes_and_the_storage_change_nothing():
    adata, rng = cohort(depth=0.5, fold=0.8, soup=(0.03, 0.15)), np.random.default_rng(0)
    other = adata[rng.permutation(adata.n_obs), rng.permutation(N_GENES)].copy()
    other.layers["counts"], other.X = other.layers["counts"].tocsc(), other.X.toarray()
    assert_same_table(compared(fitted(other)), compared(fitted(adata)), rtol=1e-6)
    assert_same_table(of_programs(other), of_programs(adata), rtol=1e-6)


@pytest.mark.parametrize("depth", [1, 0.5])
def test_without_counts_a_share_is_tested_only_at_like_depths(depth):
    adata = cohort(depth=depth, fold=0.6)
    del adata.layers["counts"]
    adata.X.data *= np.random.default_rng(0).uniform(0.9, 1.1, adata.X.nnz)
    with quietly():
        rows = compared(fitted(adata))
    assert rows["estimate"]["level"] == pytest.approx(np.log2(0.6), abs=0.12)
    assert ("fold in depth" in rows["status"]["share"]) == np.isnan(rows["pval"]["share"]) == (depth < 1)
    assert compared(adata, adjust_depth=False)["pval"].notna().all()


def test_programs_follow_neither_depth_nor_their_hub():
    adata = cohort(depth=0.4, tie=0.3)
    rows = of_programs(adata)
    assert rows["estimate"].xs("level", level="trait").abs().max() < 0.08
    assert rows["ci_low"]["g10", "coupling"] < 0 < rows["ci_high"]["g10", "coupling"]
    genes = adata.uns[PROGRAMS]["tables"]["program_genes"]
    genes["is_hub"] = ~genes["program"].duplicated(keep="last")
    assert_allclose(compared(adata, key=PROGRAMS)["estimate"], rows["estimate"])


def test_other_cells_rna_is_marked_and_is_no_finding(tmp_path):
    adata = cohort(fold=0.6, soup=(0.03, 0.15))
    rows = of_programs(adata).xs("level", level="trait")
    assert (rows["pval_adj"] < 0.01).all()
    assert rows["could_be_ambient"].to_dict() == {"g0": False, "g10": True}
    page = cepip.save(adata, tmp_path, figures=False).read_text("utf-8")
    assert "RNA from other cell types could account for the difference in the g1" in page
    assert "-fold higher in b" not in page
    assert (
        sum(
            "*" in label.get_text()
            for label in pl.compare(adata, key=PROGRAMS, panel="A", show=False).get_yticklabels()
        )
        == 1
    )
    assert not of_programs(cohort(fold=0.6, soup=(0.1, 0.1)))["could_be_ambient"].any()


def test_a_share_that_follows_a_scarce_partner_in_the_soup_is_marked():
    adata = cohort(soup=(0.03, 0.15), crowding=1.2)
    with quietly():
        partners = [*GENES[1:4], *(f"g{i}" for i in (220, 250, 251, 252, 253, 254))]
        tl.cepip(adata, "g0", partners, donor_key="donor", mask_obs="own", skcs=False, cmrf=False)
        share = compared(adata).loc["share"]
    assert (share["pval"] < 0.05, share["could_be_ambient"]) == (True, True)


def zero_in_b(adata, genes):
    for values in (adata.X, adata.layers["counts"]):
        values.data[np.isin(values.indices, genes) & np.repeat(adata.obs["arm"] == "b", np.diff(values.indptr))] = 0
    return adata


def test_a_gene_that_is_off_with_the_rest_of_its_set_was_measured():
    rows = compared(fitted(zero_in_b(cohort(fold=0.03), [3])))
    assert rows["estimate"]["level"] == pytest.approx(np.log2(0.03 * 7 / 8), abs=0.15)


def test_nothing_is_compared_if_no_partner_was_measured():
    with quietly():
        rows = compared(fitted(zero_in_b(cohort(), range(1, 9))))
    assert rows["status"].tolist() == ["one level did not measure the genes."] * 3


def test_a_partner_that_was_dropped_since_is_named_as_the_cause():
    adata = fitted(cohort(depth=0.4))
    with quietly():
        assert "'g3'" in compared(adata[:, adata.var_names != "g3"].copy())["status"]["share"]


def test_an_unknown_depth_is_said():
    adata = cohort()[:, GENES].copy()
    del adata.layers["counts"], adata.obs["total_counts"]
    adata.X = stats.zscore(adata.X.toarray())
    with pytest.warns(cepip.CepipWarning, match="depth is unknown"):
        compared(fitted(adata, check_values=False))


def test_a_gene_that_one_study_did_not_measure_is_named_and_left_out():
    adata = zero_in_b(cohort(), [3])
    with pytest.warns(cepip.CepipWarning, match="did not measure them: 'g3'"):
        rows = compared(fitted(adata))
    assert rows["pval"].min() > 0.05
    assert abs(rows["estimate"]["share"]) < 4 < -rows["estimate_unadjusted"]["share"]


@pytest.mark.parametrize("has_counts", [True, False])
def test_an_outcome_that_only_follows_depth_is_not_associated(has_counts):
    adata = cohort(depth=0.25)
    if not has_counts:
        del adata.layers["counts"]
        adata.X.data *= np.random.default_rng(0).uniform(0.9, 1.1, adata.X.nnz)
    tl.donor_shares(fitted(adata, skcs=True, cmrf=True, repeats=2))
    with quietly():
        tl.associate(adata, "arm")
    row = get.associate(adata).iloc[0]
    assert row["pval_unadjusted"] < 1e-6
    assert row["depth_ratio"] == pytest.approx(0.25, abs=0.02)
    assert row["pval"] > 0.01 if has_counts else "fold in depth" in row["status"]


def test_an_outcome_that_follows_the_state_is_associated_at_unequal_depths():
    adata = cohort(depth=2, fold=0.6)
    tl.donor_shares(fitted(adata, skcs=True, cmrf=True, repeats=2))
    tl.associate(adata, "arm")
    assert get.associate(adata)["ci_high"][0] < -0.4


def test_a_stored_level_says_that_it_is_no_fold_change(tmp_path):
    adata = ad.read_h5ad(DATA / "format_2.h5ad")
    rows = get.compare(adata).set_index("trait")
    assert rows["unit"]["level"] == "log expression"
    assert_allclose(rows["estimate"], adata.uns["cepip"]["tables"]["compare"]["estimate"])
    page = cepip.save(adata, tmp_path, figures=False, checks=False).read_text("utf-8")
    assert "log units" in page
    assert "with depth as a covariate" in page
