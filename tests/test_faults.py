"""A figure or an optional step that fails costs only itself."""

from pathlib import Path

import anndata as ad
import matplotlib.pyplot as plt
import pytest
from matplotlib.figure import Figure

import cepip
from cepip._cli import main
from cepip._report import saving, wording

WHOLE = {"00_report.html", "01_settings.json", "02_tables.xlsx", "05_annotated.h5ad"}


def fail(*_, **__):
    raise TypeError("a seeded fault")


@pytest.mark.parametrize(("owner", "name"), [(cepip.pl, "prss"), (Figure, "savefig")])
def test_a_figure(toy, tmp_path, monkeypatch, faults, owner, name):
    cepip.tl.fit(toy, "GOI", ["MOD1", "MOD2"])
    whole, original = {"10_overview", "12_prss", "13_fit"}, getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *_, **__: [monkeypatch.setattr(owner, name, original), fail()])
    with pytest.warns(cepip.CepipWarning, match="could not be drawn.*TypeError: a seeded fault"):
        report = cepip.save(toy, tmp_path, checks=False, dpi=20)
    (missing,) = whole - {path.stem for path in tmp_path.iterdir()}
    assert f"The figure {missing} could not be drawn" in report.read_text("utf-8")
    assert faults.pop().exc_info[0] is TypeError
    assert not plt.get_fignums()


@pytest.mark.parametrize(
    ("owner", "name", "missing"),
    [
        (cepip.tl, "cepip", "The method did not run"),
        (cepip.tl, "controls", "cepip.tl.controls could not run"),
        (cepip.tl, "donor_shares", "The states were not related to the donors"),
        (cepip.tl, "compare", "The programs were not compared"),
        (cepip.tl, "deg", "The genes were not tested"),
        (saving, "write_tables", "02_tables.xlsx could not be written"),
        (saving, "render", "The report could not be laid out"),
        (saving.Outline, "of", "The cells could not be described"),
        (wording.WRITERS, "compare", "The text on the step compare"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_step(tmp_path, monkeypatch, capsys, faults, owner, name, missing):
    monkeypatch.chdir(tmp_path)
    cepip.datasets.simulate(400, 60, 8).write_h5ad("data.h5ad")
    (monkeypatch.setitem if isinstance(owner, dict) else monkeypatch.setattr)(owner, name, fail)
    flags = "--donor-key donor --compare diagnosis --no-skcs --no-figures --quiet --out out"
    assert main(["run", "data.h5ad", *flags.split(), *([] if name == "controls" else ["--no-checks"])]) == 0
    for text in (capsys.readouterr().err, Path("out/00_report.html").read_text("utf-8")):
        assert missing in text
        assert "a seeded fault" in text
    assert {path.name for path in Path("out").iterdir()} == WHOLE - {missing.split()[0]}
    assert len(cepip.get.program_summary(ad.read_h5ad("out/05_annotated.h5ad"))) == 1
    assert {str(record.exc_info[1]) for record in faults} == {"a seeded fault"}
    faults.clear()


def test_a_mistake_in_a_step_that_was_asked_for_ends_the_run_after_saving(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    cepip.datasets.simulate(400, 60, 8).write_h5ad("data.h5ad")
    flags = "--donor-key donor --outcomes cell_type --no-skcs --no-figures --no-checks --quiet --out out"
    assert main(["run", "data.h5ad", *flags.split()]) == 2
    assert "varies within the donors" in capsys.readouterr().err
    assert {path.name for path in Path("out").iterdir()} == WHOLE
