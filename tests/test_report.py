"""What the report says."""

import html
import re
from dataclasses import dataclass

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import cepip
from cepip._pipeline.analysis import Analysis
from cepip._pipeline.step import STEPS, Figure, Shown, Step
from cepip._pipeline.steps.fit import FitStep
from cepip._report import figures, saving
from cepip._report.outline import Outline, opening
from cepip._report.part import Part
from cepip._store.schema import Result, stored_in
from cepip._store.stored import Stored

from support import PARTNERS, quietly, shallow_cohort

COUNTS = {"layer": "counts", "depth_key": "total_counts"}


def saved(adata, folder, **options):
    return cepip.save(adata, folder, **{"figures": False, "checks": False} | options).read_text("utf-8")


def words(page):
    plain = re.sub(r"<[^>]*>", " ", re.sub(r"<style>.*</style>", "", page, flags=re.S))
    return " ".join(html.unescape(plain).replace("−", "-").split())


def section(page, name):
    return words(re.search(f'<section id="{name}">.*?</section>', page, re.S)[0])


def start(page):
    return words(page.partition("<nav")[0])


@pytest.fixture(scope="module")
def study(_toy, tmp_path_factory):
    """Every kind of result, in cells that only a mask names."""
    adata = _toy.copy()
    adata.obs["cell_type"] = pd.Categorical(np.resize(["Astro", "Astro", "Astro", "Micro"], adata.n_obs))
    adata.obs["chosen"] = adata.obs["cell_type"] == "Astro"
    cells = {"donor_key": "donor", "mask_obs": "chosen"}
    with quietly():
        cepip.tl.programs(adata, **cells)
        cepip.tl.cepip(adata, "GOI", donor_key="donor", mask_obs=adata.obs["chosen"].to_numpy())
        cepip.tl.donor_shares(adata)
        cepip.tl.deg(adata)
        cepip.tl.compare(adata, ["diagnosis", "sex"], counts_layer="counts")
        cepip.tl.associate(adata, "cognition")
        cepip.tl.controls(adata, n_sets=19)
        cepip.tl.stability(adata, n_resamples=20, with_module=False)
        cepip.tl.screen(adata, "GOI", **cells)
        cepip.tl.scan(adata, "GOI", cmrf=False, **cells)
        cepip.tl.cscore(adata, ["GOI", "MOD1", "HK1"], **cells, **COUNTS)
        cepip.tl.diff_cscore(adata, "sex", genes=["GOI", "MOD1", "MOD2"], **cells, **COUNTS)
    return adata, saved(adata, tmp_path_factory.mktemp("study"), source="<brain>.h5ad", checks=True)


def test_the_opening_has_the_data_the_cells_the_size_and_the_verdict(study):
    adata, page = study
    row, is_high = cepip.get.summary(adata).iloc[0], adata.obs["cepip_ip_side"] == "Post-IP"
    for text in (
        f"<brain>.h5ad: 1,500 cells (of 2,000) from {row['n_donors']:.0f} donors, all with cell_type = Astro.",
        f"GOI explains {row['de']:.0%} (95% interval {row['de_boot_low']:.0%} to {row['de_boot_high']:.0%})",
        "Cells with more GOI have more of the partners",
        f"{is_high.sum() / 1500:.0%} of the cells ({is_high.sum():,}) are in the high state",
        f"Passed the checks {row['verdict']}",
    ):
        assert text in start(page)
    assert 'class="wide index"' not in page


def test_the_reader_meets_no_column_name_and_no_unexplained_term(study):
    shown = study[1].partition('<section id="diagnostics">')[0]
    assert re.findall(r"\b(?:DE|TREP|IPRS|nan|None)\b|\b(?:pct|pval|beta|ci|n)_\w+", words(shown)) == []
    for term in ("Module", "FDR", "CS-CORE"):
        before, _, after = shown.partition(f"<dt>{term}.</dt>")
        assert f"<dt>{term}.</dt>" not in after
        assert term in words(before)
        assert term not in words(before.rpartition('<dl class="terms">')[0].rpartition("<nav")[0])


def test_every_kind_of_result_has_its_numbers_in_its_section(study):
    adata, page = study
    share, outcome = cepip.get.compare(adata).iloc[0], cepip.get.associate(adata).iloc[0]
    gene = cepip.get.deg(adata).query("significant and not defines_state").iloc[0]
    pair, changed = (cepip.get.cscore_pairs(adata, key=key).iloc[0] for key in ("cscore", "diff_cscore"))
    partner = cepip.get.screen(adata).iloc[0]
    for name, text in [
        ("programs", ", ".join(cepip.get.programs(adata)["gene"][:5])),
        ("conditions", f"{share['estimate']:+.1f} ({share['ci_low']:+.1f} to {share['ci_high']:+.1f}) percentage"),
        ("conditions", f"percentage points {'higher' if share['estimate'] > 0 else 'lower'} in case than in control"),
        ("conditions", f"{outcome['beta_std']:+.2f} ({outcome['ci_low']:+.2f} to {outcome['ci_high']:+.2f})"),
        ("genes", f"are lower ({gene['gene']} at {2 ** -gene['log2fc']:.1f}-fold"),
        ("relation", "The partners were found in these same cells"),
        ("checks", "Is it stronger than with matched genes? Yes"),
        ("screen", f"{partner['partner']} {partner['rs']:+.2f}"),
        ("scan", f"GOI ({cepip.get.scan(adata)['de'][0]:.0%})"),
        ("coexpression", f"GOI with MOD1 {pair['est']:+.2f}"),
        ("coexpression", f"{changed['delta']:+.2f} ({changed['ci_low']:+.2f} to {changed['ci_high']:+.2f})"),
    ]:
        assert text in section(page, name)
    assert "MOD1" not in section(page, "genes")


def test_what_is_not_significant_is_not_called_absent(study):
    assert cepip.get.compare(study[0]).query("variable == 'sex'")["pval_adj"].min() > 0.05
    assert re.search(
        r"no clear difference by sex [^.]*\. That does not rule one out: [^;]*95% interval", start(study[1])
    )


def test_the_methods_have_the_settings_and_cite_only_what_ran(study, toy, tmp_path):
    methods = section(study[1], "methods")
    assert all(
        text in methods for text in ("κ = 0.5", "20 bootstrap resamples of donors", "10.1016/j.cmpb.2026.109372")
    )
    assert methods.count("Wong 2026b") == 2
    cepip.tl.fit(toy, "GOI", PARTNERS, k=5)
    methods = section(saved(toy, tmp_path), "methods")
    assert "basis size 5)" in methods
    assert not re.search("2026b|Su et al|donor", methods)


def test_a_relation_that_fails_a_control_is_not_established(tmp_path):
    adata = shallow_cohort(strength=0, n_cells=300)
    cepip.tl.fit(adata, "g0", ["g1", "g2", "g3"], donor_key="donor")
    assert "Not checked" in start(saved(adata, tmp_path))
    cepip.tl.controls(adata, n_sets=19)
    assert "Not established" in start(page := saved(adata, tmp_path))
    assert "Cells with more" not in start(page)


def test_a_stopped_step_says_why(toy, tmp_path):
    with quietly():
        cepip.tl.cepip(toy, "GOI", ["NEG1", "NEG2"], donor_key="donor")
        cepip.tl.deg(toy)
    page = saved(toy, tmp_path)
    assert start(page).count("the relation is falling") == 1
    assert "The split into states stopped: no IP: the relation is falling" in section(page, "states")
    assert "as an earlier step stopped: no IP: the relation is falling" in section(page, "genes")


@pytest.mark.parametrize("has_one_key", [True, False])
def test_cell_types_get_one_page_with_an_index(toy, tmp_path, has_one_key):
    toy.obs["kind"] = ["rare"] * 5 + ["T", "B", "B"] * 665
    gois = dict.fromkeys("BT", "GOI") if has_one_key else {"B": "GOI", "T": "NEG1"}
    with quietly():
        cepip.tl.programs(toy, donor_key="donor", groupby="kind")
        if has_one_key:
            cepip.tl.fit(toy, "GOI", PARTNERS, groupby="kind")
        for kind, goi in () if has_one_key else gois.items():
            cepip.tl.fit(toy, goi, PARTNERS, mask_obs=toy.obs["kind"] == kind, key_added=f"of_{kind}")
    page = saved(toy, tmp_path, key="cepip" if has_one_key else ["of_B", "of_T"])
    rows = re.findall(r'<tr>\n<td><a href="#(.*?)">(.*?)</a>(.*?)</tr>', page.partition("<nav")[0], re.S)
    assert [name for _, name, _ in rows] == ["B", "T", "rare"]
    for link, name, text in rows[:2]:
        assert f"{gois[name]} explains" in text
        assert "Not checked" in text
        assert f"in {np.sum(toy.obs['kind'] == name):,} cells" in section(page, f"{link}-programs")
    assert re.search("Not analysed|stopped", rows[2][2])
    for once in ("<dt>Partners.</dt>", "A program need not be regulation", "thin-plate"):
        assert page.count(once) == 1
    summary = pd.read_excel(tmp_path / "02_tables.xlsx", "summary")
    assert summary["subset"].tolist()[:2] == ["B", "T"]


def test_programs_alone_make_a_report(toy, tmp_path):
    cepip.tl.programs(toy, donor_key="donor")
    saving.save_with(toy, tmp_path, keys=[], source="toy", figures=False)
    page = (tmp_path / "00_report.html").read_text("utf-8")
    said = opening(Outline.of([Part(Stored(toy, "cepip_programs", "programs"), "all")], "toy"))
    assert list(said) == ["What was analysed", "What was found", "How far to trust it"]
    assert all(text in start(page) for texts in said.values() for text in texts)
    assert "1 program was found" in start(page)


def test_a_new_step_reaches_the_page_by_its_declaration(toy, tmp_path, monkeypatch):
    monkeypatch.setitem(STEPS, "again", None)  # so that it is removed afterwards

    @dataclass(frozen=True, kw_only=True)
    class Again(Result):
        again: dict = stored_in("tables")

        def describe(self, goi):
            return f"{goi} holds in {self.again['n'][0]} donors."

    @dataclass(frozen=True)
    class AgainStep(Step):
        name, writes, needs, section = "again", Again, (FitStep,), "replication"
        methods = "It was tried {times} times."
        figures = (Figure(28, "prss", "Its figure."),)
        shown = (Shown("again", "Its table.", {"n": "Donors"}),)

        times: int = 3

        def __call__(self, run, n_threads):
            return Again(again={"n": np.array([7]), "hidden": np.array([1])})

    cepip.tl.fit(toy, "GOI", PARTNERS)
    Analysis(toy, "cepip", copy=False).apply(AgainStep())
    monkeypatch.setattr(figures, "_PAGE_BYTES", 0)
    page = saved(toy, tmp_path, figures=True, dpi=20)
    assert "GOI holds in 7 donors." in start(page)
    assert "second cohort" not in page
    assert section(page, "replication").startswith("Replication GOI holds in 7 donors. Its table. Donors 7 Its figure.")
    assert "It was tried 3 times." in section(page, "methods")
    # Without room, only the diagnostics lose their images.
    assert (page.count("<img"), "10_overview.pdf" in section(page, "diagnostics")) == (2, True)


def test_a_projection_is_not_passed_off_as_a_fit(analysed, tmp_path):
    new = cepip.datasets.simulate(600, 300, 12, rng=1)
    new.obsm["X_umap"] = new[:, ["MOD1", "NEG1"]].X.toarray()
    with quietly():
        cepip.tl.project(new, analysed, donor_key="donor")
    open_before = plt.get_fignums()
    page, row = saved(new, tmp_path, figures=True, checks=True, dpi=20), cepip.get.project(new).iloc[0]
    assert "nothing was refitted" in start(page)
    assert f"correlate at {row['replication_r']:.2f} (95% interval {row['ci_low']:.2f}" in start(page)
    assert "Passed the checks The relation replicates" in start(page)
    assert "14_states.pdf" in section(page, "states")
    assert "without refitting" in section(page, "methods")
    assert "spline" not in section(page, "methods")
    assert plt.get_fignums() == open_before


def test_a_negated_mean_is_called_so_and_the_states_have_the_true_one(toy, tmp_path):
    with quietly():
        cepip.tl.cepip(toy, "GOI", ["NEG1", "NEG2"], donor_key="donor", direction="negative", skcs=False, cmrf=False)
        cepip.tl.compare(toy, "diagnosis")
    page, is_high = saved(toy, tmp_path), (toy.obs["cepip_ip_side"] == "Post-IP").to_numpy()
    assert "where the partners' mean is low" in start(page)
    assert "Partners' negated expression" in section(page, "conditions")
    assert f" {toy[is_high, ['NEG1', 'NEG2']].X.mean():.2f} " in section(page, "states")


def test_states_that_were_placed_by_rank_have_their_own_values(toy, tmp_path):
    reference = cepip.tl.cepip(toy, "GOI", PARTNERS, donor_key="donor", skcs=False, cmrf=False, copy=True)
    toy.X = toy.X * 0.4
    with quietly():
        cepip.tl.project(toy, reference, scale="rank", check_values=False)
    states = section(saved(toy, tmp_path), "states")
    assert "on the reference's scale" in states
    assert f" {toy[toy.obs['cepip_ip_side'] == 'Post-IP', 'GOI'].X.mean():.2f} " in states


def test_a_mask_that_was_reused_does_not_rename_a_result(toy, tmp_path):
    toy.obs["cell_type"] = pd.Categorical(np.resize(["Astro", "Micro"], toy.n_obs))
    toy.obs["chosen"] = toy.obs["cell_type"] == "Astro"
    cepip.tl.cscore(toy, PARTNERS, mask_obs="chosen", **COUNTS)
    assert "Astro" in start(saved(toy, tmp_path))
    toy.obs["chosen"] = ~toy.obs["chosen"]
    assert "Micro" not in start(saved(toy, tmp_path))


def test_results_of_different_cells_have_a_chapter_each(toy, tmp_path):
    cepip.tl.fit(toy, "GOI", PARTNERS, mask_obs=np.arange(toy.n_obs) % 3 == 0)
    cepip.tl.programs(toy, donor_key="donor")
    assert saved(toy, tmp_path).count("<article>") == 2
