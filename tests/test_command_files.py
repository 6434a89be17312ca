"""What `cepip run` makes of the files, disks and terminals that it meets."""

import errno
import io
import os
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import anndata as ad
import h5py
import numpy as np
import pandas as pd
import pytest

import cepip
from cepip._cli import main, output
from cepip._read.donor_table import read_donor_table

from support import PARTNERS, quietly

OPTIONS = ["--goi", "GOI", "--partners", *PARTNERS, "--out", "out", "--no-figures", "--no-checks", "--quiet"]
OPTIONS += ["--no-skcs", "--deg", "none"]
REPORT, ANNOTATED = Path("out/00_report.html"), Path("out/05_annotated.h5ad")


@pytest.fixture
def toy():
    return cepip.datasets.simulate(600, 40, 24)


@pytest.fixture(autouse=True)
def _in_a_folder_with_data(toy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    toy.write_h5ad("data.h5ad")


def run(*flags, data="data.h5ad"):
    return main(["run", data, *OPTIONS, *flags])


def refusal(capsys, *flags, data="data.h5ad"):
    assert run(*flags, data=data) == 2
    (line,) = capsys.readouterr().err.splitlines()
    return line


@pytest.mark.parametrize("flags", [[], ["--backed"], ["--backed", "--use-raw"]])
def test_zarr(toy, flags):
    if flags:
        pytest.importorskip("xarray")
    toy.raw = toy.copy()
    toy.obsm["table"], toy.varm["loadings"] = toy.obs[["donor", "age"]], np.ones((toy.n_vars, 2))
    toy.uns["names"] = np.array(["a", "b"], object)
    with quietly(UserWarning):
        toy.write_zarr("data.zarr")
    assert run("--donor-key", "donor", *flags, data="data.zarr") == 0
    annotated = ad.read_h5ad(ANNOTATED)
    assert (annotated.X != toy.X).nnz == (annotated.raw.X != toy.X).nnz == 0
    assert annotated.obs["donor"].tolist() == toy.obs["donor"].tolist()
    assert cepip.get.summary(annotated)["de"].item() > 0.3


def test_a_backed_file_may_lack_x(toy):
    toy.layers["log"], toy.X = toy.X, None
    toy.write_h5ad("data.h5ad")
    assert run("--backed", "--layer", "log") == 0
    assert ad.read_h5ad(ANNOTATED).X is None


@pytest.mark.parametrize("flags", [[], ["--backed"]])
def test_the_annotated_file_is_compressed(flags):
    assert run(*flags) == 0
    with h5py.File(ANNOTATED) as file:
        assert file["X/data"].compression == "gzip"


@pytest.mark.parametrize(
    ("error", "cause"), [(ValueError("No slashes"), "No slashes."), (OSError(errno.ENOSPC, "HDF5's words"), "No space")]
)
def test_the_report_outlives_the_annotated_file(monkeypatch, capsys, faults, error, cause):
    def fail(_, path):
        path.write_text("half")
        raise error

    monkeypatch.setattr(output, "write_file", fail)
    assert run() == 0
    assert faults.pop().exc_info[1] is error
    for text in (capsys.readouterr().err, REPORT.read_text("utf-8")):
        assert f"05_annotated.h5ad could not be written, and is left out: {cause}" in text
    assert sorted(path.name for path in REPORT.parent.iterdir()) == [
        "00_report.html",
        "01_settings.json",
        "02_tables.xlsx",
    ]


@pytest.mark.parametrize(("limit", "status"), [(20_000, 2), (2_000_000, 0)])
def test_a_disk_that_fills(toy, limit, status):
    """In a process of its own, since libraries that failed to write may complain as late as its end."""
    pytest.importorskip("resource")
    toy.obsm["noise"] = np.random.default_rng(0).random((toy.n_obs, 700))
    toy.write_h5ad("data.h5ad")
    code = f"""if True:
        import resource, sys
        from cepip._cli import main, output
        save = output.save_with
        def save_with_little_room(*args, **kwargs):
            resource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, {limit}))
            return save(*args, **kwargs)
        output.save_with = save_with_little_room
        sys.exit(main())"""
    arguments = ["run", "data.h5ad", *OPTIONS]
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (status, 1), done.stderr
    assert os.strerror(errno.EFBIG) in done.stderr
    assert (REPORT.exists(), ANNOTATED.exists()) == (status == 0, False)


def test_a_truncated_file(capsys):
    os.truncate("data.h5ad", 100_000)
    assert "damaged or incomplete" in refusal(capsys)


def test_a_damaged_file(capsys):
    with h5py.File("data.h5ad", "a") as file:
        del file["X/indptr"]
    assert "damaged or incomplete" in refusal(capsys)


def test_a_locked_file(capsys):
    fcntl = pytest.importorskip("fcntl")
    with Path("data.h5ad").open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        assert "locked" in refusal(capsys)


def test_a_newer_file(capsys):
    with h5py.File("data.h5ad", "a") as file:
        file["obs/donor"].attrs["encoding-version"] = "9.0.0"
    assert "Upgrade anndata" in refusal(capsys)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("matrix/barcodes", "scanpy.read_10x_h5('other.h5')"),
        ("col_attrs/CellID", "scanpy.read_loom('other.h5')"),
        ("mod/rna", "MuData"),
        ("x", "no AnnData"),
    ],
)
def test_hdf5_of_another_kind(capsys, name, cause):
    with h5py.File("other.h5", "w") as file:
        file[name] = [0]
    assert cause in refusal(capsys, data="other.h5")


def test_a_folder_that_is_not_zarr(capsys):
    assert "holds no AnnData" in refusal(capsys, data=".")


def test_another_zip_named_xlsx(capsys):
    with ZipFile("donors.xlsx", "w") as file:
        file.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
    flags = ["--donor-key", "donor", "--outcomes", "age", "--donor-table", "donors.xlsx"]
    assert "not an xlsx workbook" in refusal(capsys, *flags)


@pytest.mark.parametrize("engine", ["xlsxwriter", "openpyxl"])
def test_formulas_without_values_are_refused_where_they_are_needed(analysed, capsys, engine):
    table = analysed.obs.drop_duplicates("donor")[["donor", "cognition"]].assign(Twice="=B2*2")
    table.to_excel("donors.xlsx", index=False, engine=engine)
    cepip.tl.donor_shares(analysed)
    with pytest.raises(cepip.InputError, match=r"formulas.*'Twice'"):
        cepip.tl.associate(analysed, "Twice", donor_table="donors.xlsx")
    cepip.tl.associate(analysed, "cognition", donor_table="donors.xlsx")
    flags = ["--donor-key", "donor", "--outcomes", "cognition", "--donor-table", "donors.xlsx"]
    assert "formula" in refusal(capsys, *flags, "--donor-covariates", "twice")
    assert run(*flags) == 0


def test_a_formula_that_was_calculated_may_be_zero():
    pd.DataFrame({"donor": ["a"], "score": ["=1-1"]}).to_excel("written.xlsx", index=False, engine="xlsxwriter")
    with ZipFile("written.xlsx") as written, ZipFile("saved.xlsx", "w") as saved:
        for name in written.namelist():
            saved.writestr(name, written.read(name).replace(b' fullCalcOnLoad="1"', b""))
    assert read_donor_table(Path("saved.xlsx"), ["donor"])["score"].tolist() == [0]


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_output_in_a_legacy_encoding(toy, monkeypatch, encoding):
    toy.obs["kind"] = "γδ T"
    toy.write_h5ad("data.h5ad")
    monkeypatch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO(), encoding))
    assert run("--groupby", "kind") == 0
    stream.seek(0)
    assert stream.read().startswith(r"\u03b3\u03b4 T: ")


def test_min_donors_reaches_deg(capsys):
    assert run("--donor-key", "donor", "--deg", "donor", "--min-donors", "25") == 0
    assert cepip.get.deg_contrasts(ad.read_h5ad(ANNOTATED))["status"].str.endswith("--min-donors is 25.").all()
    capsys.readouterr()
    assert "--min-donors 0 must be" in refusal(capsys, "--donor-key", "donor", "--deg", "donor", "--min-donors", "0")
    assert "--min-donors needs" in refusal(capsys, "--min-donors", "3")


def test_the_test_of_deg_can_be_chosen(capsys):
    assert run("--donor-key", "donor", "--deg", "donor", "--deg-test", "wilcoxon") == 0
    assert ad.read_h5ad(ANNOTATED).uns["cepip"]["params"]["deg"]["test"] == "wilcoxon"
    capsys.readouterr()
    assert "--deg-test needs" in refusal(capsys, "--deg", "cell", "--deg-test", "moderated")


def test_a_mistyped_donor_covariate_names_its_flag(capsys):
    line = refusal(capsys, "--donor-key", "donor", "--outcomes", "cognition", "--donor-covariates", "agee")
    assert line.startswith("cepip: error: --donor-covariates: ")
