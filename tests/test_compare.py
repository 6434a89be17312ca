"""Differences between conditions, and the depth and reference of `tl.associate`."""

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats

import cepip
from cepip import get, pl, tl
from cepip._cli import main
from cepip._core.compare.model import effects, variance_components
from cepip._core.compare.traits import Measured, sample_couplings
from cepip._core.cscore.jackknife import Sums, sums_by_unit

from support import DATA, PARTNERS, from_columns, needs_shared, quietly, read_real, refused

NUMBERS = ["estimate", "ci_low", "ci_high", "pval"]
PROGRAMS = "cepip_programs"


def compared(adata, variables, **options):
    tl.compare(adata, variables, **options)
    return get.compare(adata, key=options.get("key", "cepip")).set_index("trait")


def by_donor(adata):
    cells = adata.obsm["cepip"]
    values = {
        "y": cells["y"],
        "high": 100.0 * (cells["ip_side"] == "Post-IP"),
    }
    means = pd.DataFrame(values).groupby(adata.obs["donor"], observed=True).mean()
    return adata.obs.drop_duplicates("donor").set_index("donor").join(means)


def two_groups(seed, *, depth=1.0, abundance=1.0, tie=0.8, n_donors=40, n_cells=80):
    """Shallow counts of a GOI and four partners. The arguments are those of the group "b"; the defaults are a's."""
    rng, donor = np.random.default_rng(seed), np.repeat(np.arange(n_donors), n_cells)
    is_b = donor % 2 == 1
    total = 2000 * rng.lognormal(0, 0.3, donor.size) * rng.lognormal(0, 0.2, n_donors)[donor] * np.where(is_b, depth, 1)
    (shared, own), r = rng.normal(size=(2, donor.size)), np.where(is_b, tie, 0.8)
    activity = np.column_stack([r * shared + np.sqrt(1 - r**2) * own, *[shared] * 4])
    counts = rng.poisson((total * np.where(is_b, abundance, 1))[:, None] * 5e-4 * np.exp(0.6 * activity))
    adata = ad.AnnData(np.log1p(counts / total[:, None] * 1e4), layers={"counts": counts})
    adata.obs = adata.obs.assign(donor=donor, group=np.where(is_b, "b", "a"), total_counts=total)
    with quietly():
        tl.cepip(adata, "0", ["1", "2", "3", "4"], donor_key="donor", skcs=False, cmrf=False, depth_key="total_counts")
    return adata


@pytest.mark.parametrize("sizes", [[1] * 12, [2] * 8, [1, 2, 3, 1, 2, 2, 1, 4, 1]], ids=["unpaired", "paired", "mixed"])
def test_the_model_is_gls_with_cr2_errors_written_out_in_full(sizes):
    rng = np.random.default_rng(1)
    donors = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    x = np.column_stack([rng.normal(size=(donors.size, 3)), np.ones(donors.size)])
    measured = Measured(rng.normal(size=donors.size) + 2 * rng.normal(size=len(sizes))[donors], rng.random(donors.size))
    between, within = variance_components(measured, x, donors)
    assert (between > 0) == (max(sizes) > 1)
    covariance = np.diag(within + measured.noise) + between * (donors[:, None] == donors)

    def inverse_root(matrix):
        values, vectors = np.linalg.eigh(matrix)
        return vectors / np.sqrt(values) @ vectors.T

    white, y = inverse_root(covariance) @ x, inverse_root(covariance) @ measured.value
    left = np.eye(donors.size) - white @ np.linalg.pinv(white)
    for term, found in enumerate(effects(measured, x[:, :2], x[:, 2:3], donors)):
        own = [np.flatnonzero(donors == donor) for donor in range(len(sizes))]
        g = np.array([left[:, at] @ inverse_root(left[np.ix_(at, at)]) @ np.linalg.pinv(white)[term, at] for at in own])
        spectrum, se = np.linalg.eigvalsh(g @ g.T), np.linalg.norm(g @ y)
        estimate, df = (
            sm.GLS(measured.value, x, covariance).fit().params[term],
            spectrum.sum() ** 2 / np.sum(spectrum**2),
        )
        interval, p = stats.t.interval(0.95, df, estimate, se), 2 * stats.t.sf(abs(estimate / se), df)
        assert found == pytest.approx((estimate, se, *interval, p, df))


def test_equal_samples_give_the_t_tests():
    values, group = np.random.default_rng(0).normal(size=16), np.arange(16) % 2
    for donors, test in ((np.arange(16), stats.ttest_ind), (np.arange(16) // 2, stats.ttest_rel)):
        (found,) = effects(Measured(values, np.full(16, 0.1)), group[:, None] * 1.0, np.empty((16, 0)), donors)
        expected = test(values[1::2], values[::2])
        assert (found.pval, found.df) == pytest.approx((expected.pvalue, expected.df))


def test_the_variances_of_donors_and_samples_are_recovered():
    rng, donors = np.random.default_rng(0), np.arange(20_000) // 2
    noise = rng.uniform(0.1, 4, donors.size)
    values = rng.normal(0, 2, 10_000)[donors] + rng.normal(0, np.sqrt(1 + noise))
    found = variance_components(Measured(values, noise), np.ones((donors.size, 1)), donors)
    assert found == pytest.approx((4, 1), rel=0.1)


def test_errors_are_as_stated_where_one_group_is_small_and_noisy():
    rng, group, p = np.random.default_rng(0), np.arange(12) < 4, []
    for _ in range(600):
        noise = 1 / rng.lognormal(2, 1.2, 12)
        measured = Measured(rng.normal(0, np.sqrt(noise + np.where(group, 1, 0.1))), noise)
        p.append(effects(measured, group[:, None] * 1.0, np.empty((12, 0)), np.arange(12))[0].pval)
    assert 0.02 < np.mean(np.array(p) < 0.05) < 0.07


def test_a_samples_coupling_is_its_own_correlation_if_that_is_well_measured():
    rng, sample = np.random.default_rng(0), np.arange(60_000) % 6
    tie, (shared, own) = np.linspace(0.2, 0.9, 6)[sample], rng.normal(size=(2, sample.size))
    activity = np.exp(0.3 * np.column_stack([shared, tie * shared + np.sqrt(1 - tie**2) * own]))
    sums = sums_by_unit(rng.poisson(20 * activity), np.ones(sample.size), sample)
    expected = [np.corrcoef(activity[sample == at].T)[0, 1] for at in range(6)]
    assert sample_couplings(sums, np.arange(6) % 2).value == pytest.approx(expected, abs=0.025)


@pytest.mark.parametrize(("weight", "is_tested"), [(1, True), (1000, False)])
def test_a_poorly_measured_condition_borrows_its_variances_and_a_flat_one_does_not(weight, is_tested):
    moments = np.array([[[0.4, 0.2], [0.2, 0.4]], [[-0.02, 0.2], [0.2, 0.4]]])
    weights = np.multiply.outer([1000, weight], np.ones((2, 2)))
    values = sample_couplings(Sums(moments * weights, weights), np.arange(2)).value
    assert values[0] == pytest.approx(0.5, abs=1e-3)
    assert np.isfinite(values[1]) == is_tested


def test_a_gene_before_its_induction_keeps_its_own_larger_variance():
    moments = np.multiply.outer([0.01, 0.25], [[1, 0.6], [0.6, 1]])
    weights = np.multiply.outer([1e6, 3e3], np.ones((2, 2)))
    assert sample_couplings(Sums(moments * weights, weights), np.arange(2)).value == pytest.approx([0.6, 0.6], abs=0.01)
    unequal = moments * [[[1, 1], [1, 1]], [[1, 0], [0, 1]]]
    assert sample_couplings(Sums(unequal * weights, weights), np.arange(2)).value == pytest.approx([0.6, 0], abs=0.01)


def test_a_sample_with_one_count_of_the_goi_has_a_coupling():
    rng, sample = np.random.default_rng(0), np.repeat(np.arange(3), [900, 10, 10])
    counts = rng.poisson(3 * rng.gamma(2, 0.5, (sample.size, 1)), (sample.size, 2))
    counts[900:, 0] = np.arange(20) == 0
    values = sample_couplings(sums_by_unit(counts, np.ones(sample.size), sample), np.zeros(3, int)).value
    assert np.isfinite(values).tolist() == [True, True, False]


def test_advice_on_the_counts_can_be_followed(analysed):
    analysed.layers["corrected"] = (
        analysed.layers["counts"].multiply(np.linspace(0.8, 1.2, analysed.n_obs)[:, None]).tocsr()
    )
    with refused(analysed, "`check_values=False` skips"):
        tl.compare(analysed, "diagnosis", counts_layer="corrected")
    assert compared(analysed, "diagnosis", counts_layer="corrected", check_values=False)["pval"].count() == 3


@pytest.mark.parametrize("change", [{"depth": 2.5}, {"abundance": 3.0}])
def test_coupling_follows_neither_depth_nor_abundance(change):
    same, looser = (
        compared(two_groups(0, tie=tie, **change), "group", counts_layer="counts").loc["coupling"] for tie in (0.8, 0.3)
    )
    assert same["ci_low"] < 0 < same["ci_high"] < 0.25
    assert looser["ci_low"] < -0.5 < looser["ci_high"] < -0.25


def test_donors_of_equal_size_give_least_squares_on_their_means():
    adata = two_groups(1, abundance=1.5)
    adata.obs["age"] = adata.obs["donor"] % 7 * 1.5
    adata.obs["site"] = np.array(["x", "y", "z"])[adata.obs["donor"] % 3]
    donors = by_donor(adata)
    tl.compare(adata, ["site", "age"], covariates=["age", "group"], reference="y", adjust_depth=False)
    found = get.compare(adata).set_index(["trait", "variable", "level"])["estimate"]["share"]
    of_site = smf.ols("high ~ C(site, Treatment('y')) + age + group", donors).fit().params
    assert found["site", "x"] == pytest.approx(of_site["C(site, Treatment('y'))[T.x]"])
    assert found["site", "z"] == pytest.approx(of_site["C(site, Treatment('y'))[T.z]"])
    assert found["age", ""] == pytest.approx(smf.ols("high ~ age + group", donors).fit().params["age"])


def test_pairing_removes_the_donors_differences():
    rng, donor = np.random.default_rng(0), np.repeat(np.arange(12), 100)
    x, treated = rng.normal(size=donor.size), (np.arange(donor.size) % 2 == 1) & (donor < 10)
    y = x + rng.normal(0, 3, 12)[donor] + 0.8 * treated + rng.normal(size=donor.size)
    adata = from_columns(x=x, y=y, donor=donor, treated=treated, dose=2.0 * treated)
    tl.fit(adata, "x", "y", donor_key="donor")
    row = compared(adata, "treated", adjust_depth=False).loc["level"]
    assert 0.4 < row["ci_low"] < 0.8 < row["ci_high"] < 1.2
    assert row[["level", "n_donors", "n_paired", "depth_adjusted"]].tolist() == ["True", 12, 10, False]
    slope = compared(adata, "dose", adjust_depth=False).loc["level"]
    assert (2 * slope["estimate"], slope["pval"], slope["n_paired"]) == pytest.approx(
        (row["estimate"], row["pval"], 10)
    )
    ax = pl.compare(adata, panel="B", show=False)
    assert (len(ax.lines), len(ax.collections[0].get_offsets())) == (10, 22)
    plt.close("all")


def test_the_reference_flips_the_sign_and_makes_levels_of_a_number(analysed):
    first = compared(analysed, "diagnosis", counts_layer="counts")
    analysed.obs["a/b"] = 1 + analysed.obs["diagnosis"].cat.codes
    second = compared(analysed, "a/b", reference={"a/b": 2}, counts_layer="counts")
    assert second["level"].tolist() == ["1"] * 3
    np.testing.assert_allclose(second[NUMBERS], first[["estimate", "ci_high", "ci_low", "pval"]] * [-1, -1, -1, 1])


def test_a_donor_table_is_read_as_obs_is(analysed, tmp_path):
    donors = by_donor(analysed)[["diagnosis", "age"]].rename(columns={"diagnosis": "state", "age": "years"})
    donors.iloc[:0:-1].to_csv(tmp_path / "donors.csv")
    analysed.obs["age"] = analysed.obs["age"].mask(analysed.obs["donor"] == "D01")
    with pytest.warns(cepip.CepipWarning, match="cells without a value"):
        expected = compared(analysed, "diagnosis", covariates="age")
    with quietly():
        found = compared(
            analysed, "state", reference="control", covariates="years", donor_table=tmp_path / "donors.csv"
        )
    assert found["n_donors"].tolist() == [23, 23, 23]
    np.testing.assert_allclose(found[NUMBERS], expected[NUMBERS])


def test_programs_are_compared_in_their_own_subsets_and_saved(toy, tmp_path):
    options = {"counts_layer": "counts", "key": PROGRAMS}
    toy.var_names = toy.var_names + "/x"
    alone = tl.programs(toy, donor_key="donor", mask_obs=(toy.obs["cell_type"] == "B").to_numpy(), copy=True)
    tl.programs(toy, donor_key="donor", groupby="cell_type")
    found, expected = (compared(adata, "diagnosis", **options) for adata in (toy, alone))
    assert expected.index.tolist() == ["level", "coupling"]
    assert expected.loc["level", "ci_low"] > 0
    np.testing.assert_allclose(found[found["subset"] == "B"][NUMBERS], expected[NUMBERS])
    alone.write_h5ad(tmp_path / "data.h5ad")
    cepip.save(ad.read_h5ad(tmp_path / "data.h5ad"), tmp_path / "saved", dpi=30)
    saved = pd.read_excel(tmp_path / "saved" / "02_tables.xlsx", f"{PROGRAMS}_compare")
    np.testing.assert_allclose(saved[NUMBERS], expected[NUMBERS], rtol=1e-5)
    assert (tmp_path / "saved" / "24_compare_programs.png").exists()
    assert "in case than in control" in (tmp_path / "saved" / "00_report.html").read_text("utf-8")


def test_without_programs_there_is_a_status_and_an_empty_table(toy):
    toy = toy[:, toy.var["role"] == "background"].copy()
    tl.programs(toy, donor_key="donor")
    with pytest.warns(cepip.CepipWarning, match="no programs to compare"):
        assert compared(toy, "diagnosis", counts_layer="counts", key=PROGRAMS).empty
    plt.close(pl.compare(toy, key=PROGRAMS, show=False))


def test_a_backed_object_gives_the_same(analysed, tmp_path):
    analysed.write_h5ad(tmp_path / "data.h5ad")
    backed = ad.read_h5ad(tmp_path / "data.h5ad", backed="r")
    found, expected = (compared(adata, "diagnosis", counts_layer="counts") for adata in (backed, analysed))
    backed.file.close()
    np.testing.assert_allclose(found[NUMBERS], expected[NUMBERS])


def test_a_new_threshold_outdates_the_comparison(analysed):
    tl.compare(analysed, "diagnosis")
    tl.inflection_point(analysed, ip_axis="x")
    with pytest.raises(cepip.InputError, match=r"Run `cepip\.tl\.compare` first"):
        get.compare(analysed)


def test_a_result_of_format_1_can_be_compared():
    adata = ad.read_h5ad(DATA / "format_1.h5ad")
    adata.obs["half"] = pd.factorize(adata.obs[adata.uns["cepip"]["params"]["donor_key"]])[0] % 2 == 0
    assert set(compared(adata, "half")["status"]) == {"ok"}


@pytest.mark.parametrize(
    ("fit", "variable", "options", "message"),
    [
        ({"groupby": "sex"}, "sex", {}, "without `groupby='sex'`"),
        ({"covariates": "sex"}, "sex", {}, "out of the composite"),
        ({"donor_key": None}, "sex", {}, "has no donors"),
        ({"partners": "activity"}, "sex", {"counts_layer": "counts"}, "'activity' is a column"),
        ({}, [], {}, "is empty"),
        ({}, "sexx", {}, "Did you mean 'sex'"),
        ({}, "activity", {}, "describes cells"),
        ({}, "sex", {"covariates": "donor"}, "names the donors"),
        ({}, "sex", {"reference": "male"}, "'sex' has 'F', 'M'"),
        ({}, "sex", {"reference": {"sex": "male"}}, "has no level 'male'"),
        ({}, "sex", {"reference": {"age": 70}}, "which is not tested"),
        ({}, "sex", {"counts_layer": "raw"}, "no `counts_layer='raw'`"),
        ({}, "sex", {"counts_layer": "X"}, "pass `counts_layer='counts'`"),
    ],
)
def test_bad_input_is_refused(toy, fit, variable, options, message):
    with quietly():
        tl.fit(toy, "GOI", **{"partners": PARTNERS, "donor_key": "donor", "k": 4} | fit)
    with refused(toy, message):
        tl.compare(toy, variable, **options)


@pytest.mark.parametrize(
    ("variable", "covariates", "message"),
    [
        ("constant", [], "in all of these cells"),
        ("rare", [], "'True' has 2 donors"),
        ("rare number", [], "differs in only 2 donors"),
        ("sex", ["copy"], "cannot be told apart"),
        ("sex", ["id"], "too few"),
    ],
)
def test_what_cannot_be_tested_has_a_status(analysed, variable, covariates, message):
    obs = analysed.obs
    obs["constant"], obs["rare"], obs["copy"], obs["id"] = (
        "a",
        obs["donor"].isin(["D01", "D02"]),
        obs["sex"],
        obs["donor"],
    )
    obs["rare number"] = obs["rare"] * 1.0
    with pytest.warns(cepip.CepipWarning, match=message):
        rows = compared(analysed, [variable, "diagnosis"], covariates=covariates, counts_layer="counts")
    assert rows[rows["variable"] == variable]["pval"].isna().tolist() == [True] * 3
    plt.close(pl.compare(analysed, show=False))


@needs_shared
def test_interferon_moves_most_cells_into_the_high_state():
    adata = read_real("kang_paired")
    tl.cepip(adata, "ISG15", donor_key="donor", cmrf=False)
    rows = compared(adata, "condition", reference="ctrl", counts_layer="counts")
    assert rows["n_paired"].tolist() == [8, 8, 8]
    assert 75 < rows.loc["share", "ci_low"] < rows.loc["share", "ci_high"] < 100


def test_associate_keeps_rs_result_beside_its_own(analysed):
    tl.donor_shares(analysed)
    tl.associate(analysed, "cognition", covariates="age")
    donors = by_donor(analysed).join(get.donor_shares(analysed).set_index("donor")["pct_PostIP"])
    row = get.associate(analysed).iloc[0]
    expected = smf.ols("cognition ~ pct_PostIP + age", donors).fit().pvalues["pct_PostIP"]
    assert row["pval_unadjusted"] == pytest.approx(expected, rel=1e-6, abs=0)
    assert row["beta_std"] != row["beta_std_unadjusted"] == pytest.approx(row["beta_std"], abs=0.05)


@pytest.mark.parametrize(("n_genes", "is_known"), [(300, True), (9, False)])
def test_without_totals_only_a_whole_matrix_shows_the_depth(analysed, n_genes, is_known):
    tl.donor_shares(analysed)
    adata = analysed[:, :n_genes].copy()
    del adata.obs["total_counts"]
    tl.associate(adata, "cognition")
    assert get.associate(adata)["depth_adjusted"].tolist() == [is_known]


def test_the_reference_of_associate_is_the_zero_level(analysed):
    analysed.obs["stage"] = pd.cut(analysed.obs["pathology"], 3, labels=["early", "middle", "late"])
    tl.donor_shares(analysed)
    first, second = (
        get.associate(tl.associate(analysed, ["diagnosis", "stage"], reference=reference, copy=True))
        for reference in (None, {"diagnosis": "case", "stage": "late"})
    )
    assert second["coding"].tolist() == ["case = 0, control = 1", "late = 0, middle = 1, early = 2"]
    np.testing.assert_allclose(second["beta_std"], -first["beta_std"])
    with pytest.raises(cepip.InputError, match="Use 'early' or 'late'"):
        tl.associate(analysed, "stage", reference="middle")


@pytest.mark.parametrize("flags", [[], ["--no-adjust-depth"]])
def test_the_command_adjusts_for_depth_unless_told_not_to(toy, tmp_path, flags):
    toy.write_h5ad(tmp_path / "data.h5ad")
    options = ["--goi", "GOI", "--donor-key", "donor", "--outcomes", "cognition"]
    options += ["--no-cmrf", "--no-checks", "--no-figures", "--quiet"]
    assert main(["run", str(tmp_path / "data.h5ad"), "--out", str(tmp_path / "out"), *options, *flags]) == 0
    annotated = ad.read_h5ad(tmp_path / "out" / "05_annotated.h5ad")
    assert get.associate(annotated)["depth_adjusted"].tolist() == [not flags]


@pytest.mark.parametrize("tool", ["compare", "associate"])
def test_a_variable_that_a_covariate_of_the_fit_holds_is_refused(toy, tool):
    toy.obs["lane"] = toy.obs["diagnosis"].astype(str) + toy.obs["sex"].astype(str)
    cepip.tl.cepip(toy, "GOI", donor_key="donor", covariates="lane", cmrf=False)
    cepip.tl.donor_shares(toy)
    getattr(cepip.tl, tool)(toy, "cognition")
    with pytest.raises(
        cepip.InputError, match="'lane' out of the composite, which erases the difference in 'diagnosis'"
    ):
        getattr(cepip.tl, tool)(toy, "diagnosis")


def test_integer_codes_are_categories_as_they_are_in_the_fit(analysed):
    sites, found = analysed.obs["donor"].cat.codes % 3, []
    for kind in (int, "category", float):
        analysed.obs["site"] = sites.astype(kind)
        found.append(compared(analysed, "diagnosis", covariates="site")["estimate"])
    assert found[0].equals(found[1])
    assert not np.allclose(found[0], found[2])
