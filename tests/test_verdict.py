"""The null of choosing, and what the verdict says."""

import logging

import anndata as ad
import numpy as np
import pytest

import cepip
from cepip._cli import main
from cepip._core.partners.adjusted import Nuisance
from cepip._core.trust import choosing
from cepip._core.trust.controls import _draw_distinct
from cepip._core.trust.verdict import grade, verdict

from support import DATA, PARTNERS, from_columns, quietly, shallow_cohort


def checked(adata, goi, partners, **options):
    cepip.tl.fit(adata, goi, partners, donor_key="donor")
    cepip.tl.controls(adata, n_sets=19, **options)
    return cepip.get.summary(adata).iloc[0]


def best(adata, count):
    cepip.tl.screen(adata, "g0", donor_key="donor", method="adjusted", fdr=1, n_partners=200)
    return cepip.get.screen(adata, all_pairs=True).nlargest(count, "r")["partner"].tolist()


def test_the_best_of_independent_genes_are_not_real():
    rows = []
    for seed in range(20):
        adata = shallow_cohort(seed, strength=0, n_cells=300)
        rows.append(checked(adata, "g0", best(adata, 5 + seed % 10)))
    assert sum(row["controls_real"] for row in rows) <= 1
    only_matched = [row for row in rows if row["controls_pval"] <= 0.05 and not row["controls_real"]]
    assert len(only_matched) >= 10
    assert all("only if the partners were chosen on other data" in row["verdict"] for row in only_matched)


@pytest.mark.parametrize("max_cells", [20_000, 250])
def test_a_planted_program_is_real(max_cells, monkeypatch):
    monkeypatch.setattr(choosing, "_MAX_CELLS", max_cells)
    for seed in range(4):
        adata = shallow_cohort(seed, n_cells=400)
        assert checked(adata, "g0", best(adata, 10))["controls_real"]


def test_cells_are_shuffled_within_their_donor_and_depth():
    rng = np.random.default_rng(0)
    donors, depth = np.repeat([2, 0, 1], [400, 3, 45]), rng.permutation(448) + 1.0
    shuffles = choosing._shuffles(Nuisance.of(donors, depth), 30, rng)
    assert (np.sort(shuffles, axis=0) == np.arange(448)[:, None]).all()
    assert (donors[shuffles] == donors[:, None]).all()
    place = np.argsort(np.argsort(depth[:400]))
    assert np.abs(place[shuffles[:400]] - place[:, None]).max() == 3


def test_matched_genes_are_those_of_a_search_through_lists():
    rng = np.random.default_rng(0)
    partners, others, places = rng.normal(0, 0.1, (40, 2)), rng.normal(size=(80, 2)), rng.integers(5, size=(6, 40))
    for found, row in zip(_draw_distinct(partners, others, places), places, strict=True):
        genes = []
        for partner, place in zip(partners, row, strict=True):
            nearest = np.argsort(np.linalg.norm(others - partner, axis=1))
            genes.append([gene for gene in nearest if gene not in genes][place])
        assert found.tolist() == genes


@pytest.mark.parametrize("column", ["cluster", "condition", "donor"])
def test_a_mixture_is_named(column):
    adata = shallow_cohort(strength=0)
    codes = adata.obs["donor"].cat.codes.to_numpy()
    adata.obs["cluster"], adata.obs["condition"] = np.arange(adata.n_obs) % 3, np.where(codes < 6, "a", "b")
    is_high = {"cluster": adata.obs["cluster"] == 1, "condition": codes < 6, "donor": codes % 2 == 0}[column]
    adata.X = adata.X.toarray()
    adata.X[np.asarray(is_high), :8] += 3
    row = checked(adata, "g0", ["g1", "g2", "g3", "g4"])
    assert f"But {column} alone explains" in row["verdict"]
    assert row["controls_real"] == (column == "cluster")


def test_an_ip_between_zero_and_the_least_value_is_on_or_off():
    rng = np.random.default_rng(0)
    x = np.where(rng.random(1500) < 0.5, 0, rng.uniform(2, 4, 1500))
    adata = from_columns(x=x, y=(x > 0) + 0.1 * x + rng.normal(0, 0.4, 1500), donor=np.arange(1500) % 10)
    with quietly():
        first = cepip.tl.cepip(adata, "x", "y", donor_key="donor", crossing="first", copy=True)
        cepip.tl.cepip(adata, "x", "y", donor_key="donor")
        cepip.tl.stability(adata, n_resamples=20, with_module=False)
    row, in_r = (cepip.get.summary(result).iloc[0] for result in (adata, first))
    assert row[["ip_in_gap", "iprs_tier"]].tolist() == [True, "On/off"]
    assert max(row["ip_x_low"], row["ip_x_boot_low"]) <= 0
    assert min(row["ip_x_high"], row["ip_x_boot_high"]) >= x[x > 0].min()
    assert "on/off" in row["verdict"]
    assert in_r["iprs_tier"] != "On/off"
    assert in_r["ip_x_high"] - in_r["ip_x_low"] < 1.9
    assert adata.obs["cepip_group"].equals(first.obs["cepip_group"])


@pytest.mark.parametrize("slope", [0.2, 2])
def test_a_weak_relation_with_a_loose_ip(slope):
    rng = np.random.default_rng(1)
    x, donor = rng.normal(size=600), np.arange(600) % 8
    adata = from_columns(x=x, y=slope * x + rng.normal(0, 0.5, 8)[donor] + rng.normal(size=600), donor=donor)
    with quietly():
        cepip.tl.cepip(adata, "x", "y", donor_key="donor", cmrf=False)
        cepip.tl.stability(adata, n_resamples=50)
    row = cepip.get.summary(adata).iloc[0]
    assert row["ip_boot_cell_share"] == np.mean((x > row["ip_x_boot_low"]) & (x < row["ip_x_boot_high"]))
    assert ("is loose" in row["verdict"]) == (slope < 1)
    assert (f"weak: over all cells, x explains {row['de']:.0%}" in row["verdict"]) == (slope < 1)


def known(adata, key="cepip"):
    return [row.dropna().to_dict() for _, row in cepip.get.summary(adata, key=key).iterrows()]


@pytest.fixture
def passing(analysed):
    cepip.tl.controls(analysed, n_sets=19)
    [summary] = known(analysed)
    assert grade(summary) == "Passed the checks"
    assert "review" not in summary["verdict"]
    return summary


@pytest.mark.parametrize(("low", "high", "is_lopsided"), [(50, 950, True), (1888, 11, True), (51, 949, False)])
def test_a_state_of_a_twentieth_of_the_cells_is_a_caution(passing, low, high, is_lopsided):
    summary = passing | {"n_pre_ip": float(low), "n_post_ip": float(high)}
    said = f"lopsided: the low state has {low:,} cells and the high state {high:,}."
    assert (said in verdict("GOI", summary)) == is_lopsided
    assert grade(summary) == ("Passed, with cautions" if is_lopsided else "Passed the checks")


@pytest.mark.parametrize(
    ("scores", "said", "expected"),
    [
        ({"ip_needs_review": True, "iprs": 0.55}, "moderate IPRS (0.55), which is common: review", "Passed the checks"),
        ({"ip_needs_review": True, "iprs": 0.39}, "needs review: its IPRS is only 0.39", "Passed, with cautions"),
        ({"ip_needs_review": False, "iprs": 0.1}, "needs review: its IPRS is only 0.10", "Passed, with cautions"),
        ({"ip_needs_review": True, "c5": 0.0}, "needs review: a part of its IPRS is 0", "Passed, with cautions"),
    ],
)
def test_an_ip_that_needs_review_is_said_to(passing, scores, said, expected):
    assert said in verdict("GOI", passing | scores)
    assert verdict("GOI", passing | scores).count("review") == 1
    assert grade(passing | scores) == expected


def test_a_few_outliers_are_a_lopsided_split_in_their_subset_alone():
    rng = np.random.default_rng(0)
    level, is_poor = np.repeat(["outliers", "even", "falling"], 600), np.arange(1800) < 12
    x = rng.normal(4, 0.3, 1800) - 3 * is_poor * rng.uniform(0.7, 1.3, 1800)
    y = np.select([level == "even", level == "falling"], [x, -x], 4 - 3 * is_poor) + rng.normal(0, 0.02, 1800)
    adata = from_columns(x=x, y=y, level=level, donor=np.arange(1800) % 6)
    with quietly():
        cepip.tl.cepip(adata, "x", "y", donor_key="donor", groupby="level", cmrf=False)
    rows = {row["subset"]: row for row in known(adata)}
    low, high = adata.obs["cepip_ip_side"][level == "outliers"].value_counts()[["Pre-IP", "Post-IP"]]
    assert f"lopsided: the low state has {low} cells and the high state {high}." in rows["outliers"]["verdict"]
    assert "lopsided" not in rows["even"]["verdict"] + rows["falling"]["verdict"]
    assert "n_post_ip" not in rows["falling"]


def test_a_projection_is_judged_by_its_own_sizes_and_the_references_ip(analysed):
    is_high = (analysed.obs["cepip_ip_side"] == "Post-IP").to_numpy()
    new = analysed[is_high | (np.cumsum(~is_high) <= 5)].copy()
    analysed.uns["cepip"]["summary"]["iprs"] = 0.3
    with quietly():
        cepip.tl.project(new, analysed, scale="absolute", key_added="new")
    [row] = known(new, "new")
    assert (row["n_pre_ip"], row["n_post_ip"]) == (5, is_high.sum())
    assert "lopsided: the low state has 5 cells" in row["verdict"]
    assert "The reference's inflection point needs review" in row["verdict"]


def test_format_2_keeps_its_verdict_and_grade_until_the_cells_are_split_again():
    adata = ad.read_h5ad(DATA / "format_2.h5ad")
    adata.uns["cepip"]["summary"][["ip_needs_review", "iprs"]] = True, 0.3
    [stored] = known(adata)
    assert (verdict("GOI", stored), grade(stored)) == (stored["verdict"], "Passed the checks")
    with quietly():
        cepip.tl.project(adata, adata.copy(), key_added="again")
    assert "needs review" in known(adata, "again")[0]["verdict"]


def test_the_verdict_is_the_same_everywhere(toy, tmp_path, capsys, caplog):
    toy.obs["kind"] = np.where(toy.obs["activity"] > 0, "on", "off")
    toy.write_h5ad(tmp_path / "data.h5ad")
    with caplog.at_level(logging.INFO, "cepip"):
        cepip.tl.cepip(toy, "GOI", PARTNERS, donor_key="donor")
        cepip.tl.controls(toy)
    summary = cepip.get.summary(toy).iloc[0]
    options = ["--goi", "GOI", "--donor-key", "donor", "--no-figures", "--quiet", "--out", str(tmp_path / "out")]
    assert caplog.messages[-1] == summary["verdict"] == summary["controls_verdict"]
    assert main(["run", str(tmp_path / "data.h5ad"), *options]) == 0
    assert capsys.readouterr().out.splitlines()[0] == summary["verdict"]
    assert summary["verdict"] in (tmp_path / "out" / "00_report.html").read_text("utf-8")


def test_a_falling_relation_is_real_and_said_to_fall(toy):
    row = checked(toy, "GOI", ["NEG1", "NEG2"])
    assert row["controls_real"]
    assert "runs against the direction" in row["verdict"]


def test_a_copy_of_the_groups_is_no_mixture(analysed):
    analysed.obs["state"] = analysed.obs["cepip_group"].cat.rename_categories(str.lower)
    cepip.tl.controls(analysed, n_sets=199, alpha=0.005)
    assert cepip.get.summary(analysed)["controls_grouping"][0] != "state"
    assert len(cepip.get.table(analysed, "shuffles")) == 199
