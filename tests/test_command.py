"""`cepip run` without a gene in mind."""

from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest

import cepip
from cepip import get, tl
from cepip._cli import main

from support import PARTNERS, assert_same_table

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


def test_each_level_gets_its_own_analysis(cohort, capsys):
    cohort.obs["cell_type"] = cohort.obs["cell_type"].cat.add_categories("rare")
    cohort.obs.loc[cohort.obs_names[:10], "cell_type"] = "rare"
    found = run(cohort, "--donor-key donor --groupby cell_type --where age!=NA --compare diagnosis --baseline case")
    for level, key in {"L2/3": "cepip_L2_3", "programs": "cepip_programs_2"}.items():
        assert found.uns[key]["params"]["goi"] == get.program_summary(found, subset=level)["program"][0]
        assert get.cells(found, key=key).index.equals(found.obs_names[found.obs["cell_type"] == level])
        assert get.compare(found, key=key)["reference"].tolist() == ["case"] * 3
    assert "rare: " in capsys.readouterr().out


def test_no_program_is_a_result(cohort, capsys):
    found = run(cepip.datasets.simulate(400, 90, 8, effect=0), "--donor-key donor --compare sex --outcomes age")
    assert get.program_summary(found).empty
    assert "cepip" not in found.uns
    assert Path("out/00_report.html").is_file()
    assert "No program" in capsys.readouterr().out


def test_the_next_program_is_tried(cohort, capsys):
    found = run(with_a_stronger_program_that_has_no_ip(cohort), "--no-check-values")
    first, second = get.program_summary(found)["program"]
    assert (found.uns["cepip"]["params"]["goi"], get.summary(found)["status"][0]) == (second, "ok")
    for text in (capsys.readouterr().out, Path("out/00_report.html").read_text("utf-8")):
        assert f"On that of {first} it stopped" in text


def test_if_the_method_finishes_nowhere_the_strongest_is_kept(cohort, capsys):
    found = run(cohort, "--donor-key donor --compare sex --min-spine-cells 5000")
    assert found.uns["cepip"]["params"]["goi"] == get.program_summary(found)["program"][0]
    assert get.compare(found)["pval"].notna().all()
    assert "does not finish" in capsys.readouterr().out


def test_a_program_can_be_chosen(cohort):
    params = run(cohort, "--program MOD3 --exclude MOD8 --no-skcs").uns["cepip"]["params"]
    assert (params["goi"], set(params["partners"])) == ("MOD3", {"GOI", *PARTNERS} - {"MOD3", "MOD8"})


@pytest.mark.parametrize(("flags", "cause"), [("", "--counts-layer"), ("--expressed-only", "--expressed-only")])
def test_the_lack_of_coupling_is_explained(cohort, capsys, flags, cause):
    if not flags:
        del cohort.layers["counts"]
    pd.DataFrame({"donor": cohort.obs["donor"].unique(), "Arm": ["drug", "placebo"] * 6}).to_csv("donors.csv")
    found = run(cohort, f"--goi GOI --donor-key donor --compare arm --donor-table donors.csv --no-skcs {flags}")
    assert get.compare(found)[["trait", "reference"]].to_numpy().tolist() == [
        ["share", "placebo"],
        ["level", "placebo"],
    ]
    assert cause in capsys.readouterr().out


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
    assert command(cohort, flags) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
