"""`cepip run` without a gene in mind."""

from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest

import cepip
from cepip import get, tl
from cepip._cli import main
from cepip._cli.messages import Flags
from cepip._cli.parser import build_parser
from cepip._cli.replicate import ReferenceResults
from cepip._cli.run import analyse

from support import PARTNERS, assert_same_table, quietly

PROGRAMS = "cepip_programs"


@pytest.fixture(scope="module")
def _cohort():
    adata = cepip.datasets.simulate(800, 90, 12)
    adata.obs["diagnosis"] = adata.obs["diagnosis"].cat.reorder_categories(["case", "control"])
    adata.obs["cell_type"] = adata.obs["cell_type"].cat.rename_categories(["L2/3", "programs"])
    return adata


@pytest.fixture
def cohort(_cohort, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return _cohort.copy()


def command(adata, flags, out="out"):
    adata.write_h5ad("data.h5ad")
    return main(["run", "data.h5ad", "--out", out, "--no-figures", "--quiet", *flags.split()])


def run(adata, flags, out="out"):
    assert command(adata, f"--no-checks --repeats 4 {flags}", out) == 0
    return ad.read_h5ad(f"{out}/05_annotated.h5ad")


def notes_of(adata, flags, replication=None):
    """Run in place, without the files."""
    options = build_parser().parse_args(["run", "data", "--out", "out", "--no-checks", *flags.split()])
    with quietly(), Flags().in_use():
        return " ".join(analyse(adata, options, replication=replication).notes)


def with_a_stronger_program_that_has_no_ip(adata):
    """Twenty genes rise together, but each has only two values."""
    rng, values = np.random.default_rng(0), adata.X.toarray()
    is_on = rng.random((adata.n_obs, 1)) < 0.5
    values[:, 30:50] = 3.0 * (is_on ^ (rng.random((adata.n_obs, 20)) < 0.05))
    adata.X = values
    return adata


def test_from_counts_to_findings(cohort, capsys):
    counts = ad.AnnData(cohort.layers["counts"], cohort.obs, cohort.var)
    found = run(
        counts, "--normalize --donor-key donor --where cell_type=L2/3 --compare diagnosis --donor-covariates age"
    )
    chosen = {"donor_key": "donor", "mask_obs": cohort.obs["cell_type"] == "L2/3"}
    tl.programs(cohort, **chosen)
    hub = get.program_summary(cohort)["program"][0]
    tl.cepip(cohort, hub, get.partners(cohort, hub, key=PROGRAMS), repeats=4, **chosen)
    assert get.cells(found)["group"].equals(get.cells(cohort)["group"])
    for key in ("cepip", PROGRAMS):
        tl.compare(cohort, "diagnosis", reference="control", covariates="age", counts_layer="counts", key=key)
        assert_same_table(get.compare(found, key=key), get.compare(cohort, key=key), rtol=1e-3)
    assert get.deg_contrasts(found)[["contrast", "status"]].to_numpy().tolist() == [["PostIP_vs_PreIP", "ok"]]
    assert get.summary(found)["verdict"][0] in capsys.readouterr().out


def test_each_level_gets_its_own_analysis_and_is_replicated_in_its_own_cells(cohort, capsys):
    obs, keys = cohort.obs, {"L2/3": "cepip_L2_3", "programs": "cepip_programs_2"}
    obs["cell_type"] = obs["cell_type"].cat.add_categories("rare")
    obs.loc[obs.index[:10], "cell_type"] = "rare"
    obs["arm"] = np.where(obs["cell_type"] == "L2/3", obs["sex"], "F")  # one level lacks the baseline
    found = run(cohort, "--donor-key donor --groupby cell_type --compare arm --baseline M --no-skcs --deg none")
    for level, key in keys.items():
        assert found.uns[key]["params"]["goi"] == get.program_summary(found, subset=level)["program"][0]
        assert get.cells(found, key=key).index.equals(obs.index[obs["cell_type"] == level])
    assert get.compare(found, key="cepip_L2_3")["reference"].tolist() == ["M"] * 3
    assert "rare: " in capsys.readouterr().out

    reference, new = Path("out/05_annotated.h5ad"), cohort.copy()
    assert command(cohort, f"--reference {reference} --where cell_type=programs --no-h5ad", "again") == 0
    assert "The relation replicates" in capsys.readouterr().out
    new.obs = new.obs.rename(columns={"cell_type": "kind"})
    with pytest.raises(cepip.InputError, match=r"--groupby, or one of them as --reference-level: 'L2/3'"):
        notes_of(new, "", ReferenceResults.open(reference, None))
    notes_of(new, "--groupby kind --donor-key donor --compare diagnosis", ReferenceResults.open(reference, None))
    for key in keys.values():
        assert get.cells(new, key=key)["ip_side"].equals(get.cells(found, key=key)["ip_side"])
    assert get.project(new, key=PROGRAMS)["replicates"].tolist() == [True, True]
    assert get.compare(new, key=PROGRAMS)["pval"].notna().all()

    lacking = cohort[:, cohort.var_names != "MOD8"].copy()
    notes = notes_of(lacking, "--reference-level L2/3", ReferenceResults.open(reference, "L2/3"))
    assert "could not be applied. The reference's 'MOD8' is not among" in notes
    assert get.project(lacking, key=PROGRAMS)["n_genes_found"].tolist() == [8]


def test_no_program_is_a_result(cohort, capsys):
    found = run(cepip.datasets.simulate(400, 90, 8, effect=0), "--donor-key donor --compare sex --outcomes age")
    assert get.program_summary(found).empty
    assert "cepip" not in found.uns
    assert Path("out/00_report.html").is_file()
    assert "No program" in capsys.readouterr().out


def test_the_next_program_is_tried(cohort, capsys):
    found = run(with_a_stronger_program_that_has_no_ip(cohort), "--no-check-values --no-skcs")
    first, second = get.program_summary(found)["program"]
    assert (found.uns["cepip"]["params"]["goi"], get.summary(found)["status"][0]) == (second, "ok")
    printed = capsys.readouterr()
    assert "Stopped early" not in printed.err
    for text in (printed.out, Path("out/00_report.html").read_text("utf-8")):
        assert f"On that of {first} it stopped" in text


def test_if_the_method_finishes_nowhere_the_strongest_is_kept(cohort):
    cohort.X = cohort.X.toarray()
    cohort.X[:, 30:36] = cohort.X[::-1, :6]
    notes = notes_of(cohort, "--no-check-values --donor-key donor --compare sex --min-spine-cells 5000")
    first, _ = get.program_summary(cohort)["program"]
    assert cohort.uns["cepip"]["params"]["goi"] == first
    assert get.compare(cohort)["pval"].notna().all()
    assert f"any of the 2 strongest programs. On the program of {first}," in notes


def test_a_program_can_be_chosen(cohort):
    notes_of(cohort, "--program MOD3 --exclude MOD8 --no-skcs")
    params = cohort.uns["cepip"]["params"]
    assert (params["goi"], set(params["partners"])) == ("MOD3", {"GOI", *PARTNERS} - {"MOD3", "MOD8"})
    assert "HK1 is in no program" in notes_of(cohort, "--program HK1")


@pytest.mark.parametrize(("levels", "baseline"), [(["AD", "Healthy control"], "Healthy control"), (["b", "a"], "a")])
def test_the_default_baseline(cohort, levels, baseline):
    cohort.obs["arm"] = np.array(levels)[cohort.obs["sex"].cat.codes]
    notes_of(cohort, "--goi GOI --donor-key donor --compare arm --no-skcs --deg none")
    assert get.compare(cohort)["reference"].tolist() == [baseline] * 3


@pytest.mark.parametrize("cause", ["--counts-layer", "--expressed-only"])
def test_the_lack_of_coupling_is_explained(cohort, cause):
    if cause == "--counts-layer":
        del cohort.layers["counts"]
        cohort.X.data *= np.random.default_rng(0).uniform(0.8, 1, cohort.X.nnz)  # so that the values show no counts
    flags = "--goi GOI --donor-key donor --compare sex --no-skcs --deg none"
    assert cause in notes_of(cohort, flags + " --expressed-only" * (cause == "--expressed-only"))
    assert get.compare(cohort)["trait"].tolist() == ["share", "level"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--compare diagnosis", "--donor-key"),
        ("--donor-key donr", "--donor-key: there is no column 'donr'"),
        ("--donor-key gaps", "--where 'gaps!=NA'"),
        ("--groupby celltype", "--groupby: there is no column"),
        ("--donor-key donor --compare diagnoses", "--compare: there is no column 'diagnoses'"),
        ("--donor-key donor --compare sex --donor-covariates agee", "--donor-covariates: there is no column"),
        ("--donor-key donor --outcomes mmse", "--outcomes: there is no column"),
        ("--donor-key donor --compare diagnosis --baseline Control", "--baseline Control is no variable's level"),
        ("--donor-key donor --compare diagnosis --baseline diagnosis=F", "--baseline: 'diagnosis' has no level 'F'"),
        ("--donor-key donor --compare sex --counts-layer raw", "There is no --counts-layer raw"),
        ("--donor-key donor --compare sex --where sex=F", "'sex' is 'F' in all of these cells"),
        ("--donor-key donor --compare sex --groupby sex", "erases the difference"),
        ("--donor-key donor --compare sex --covariates sex", "erase the difference"),
        ("--donor-key donor --compare donor", "names the donors"),
        ("--donor-key donor --compare activity", "describes cells"),
        ("--donor-key donor --compare ARM --donor-table donors.csv", "No donor of --donor-table"),
        ("--reference data.h5ad", "holds no analysis"),
        ("--donor-key donor --compare sex --reference F", "use --baseline"),
        ("--baseline control", "need --compare"),
        ("--partners MOD1 MOD2", "Name a --goi"),
        ("--goi GOI --min-size 3", "Leave out --min-size"),
        ("--program mod1", "Did you mean 'MOD1'"),
        ("--exclude mito", "--exclude: 'mito' not found"),
        ("--folds 1", "--folds 1 must be"),
        ("--scale rank", "need --reference"),
        ("--reference old.h5ad --goi GOI --kappa 0 --no-cmrf", "Leave out --goi, --kappa, --no-cmrf."),
        ("--reference out/05_annotated.h5ad", "would replace an input"),
    ],
)
def test_a_mistake_is_caught_before_the_work(cohort, monkeypatch, capsys, flags, message):
    for tool in ("programs", "cepip"):
        monkeypatch.setattr(tl, tool, None)
    cohort.obs["gaps"] = cohort.obs["donor"].where(cohort.obs["activity"] > 0)
    pd.DataFrame({"donor": ["a", "b"], "arm": [1, 2]}).to_csv("donors.csv")
    assert command(cohort, flags) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_a_reference_named_from_the_home_folder_is_not_replaced(cohort, tmp_path, monkeypatch, capsys):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    assert command(cohort, "--reference=~/out/05_annotated.h5ad") == 2
    assert "would replace an input file" in capsys.readouterr().err


def test_a_run_reports_only_its_own_results(cohort):
    tl.programs(cohort, donor_key="donor", groupby="cell_type")
    run(cohort, "--goi GOI --no-skcs --where cell_type=programs")
    assert "L2/3" not in Path("out/00_report.html").read_text("utf-8")


def test_a_level_may_have_an_empty_name(cohort):
    cohort.obs["cell_type"] = cohort.obs["cell_type"].cat.rename_categories(["", "x"])
    notes_of(cohort, "--groupby cell_type --donor-key donor --no-skcs")
    assert sum(entry.get("kind") == "fit" for entry in cohort.uns.values() if isinstance(entry, dict)) == 2


def test_a_comparison_takes_its_donors_from_the_reference(cohort):
    run(cohort, "--goi GOI --donor-key donor --no-skcs", "first")
    assert command(cohort, "--reference first/05_annotated.h5ad --compare diagnosis") == 0
    assert "by diagnosis" in Path("out/00_report.html").read_text("utf-8")
