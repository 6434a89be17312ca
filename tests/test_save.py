"""`cepip.save` and the command line."""

import gc
import json
import weakref
from html.parser import HTMLParser

import anndata as ad
import numpy as np
import openpyxl
import pandas as pd
import pytest

import cepip
from cepip._cli import main
from cepip._report import figures, saving, workbook

from support import PARTNERS, assert_same_analysis, assert_same_table, quietly

QUICK = {"figures": False, "checks": False}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def tags(path):
    found, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, dict(attributes)))
    parser.feed(path.read_text("utf-8"))
    return found


def test_the_tables_are_the_getters(analysed, tmp_path):
    cepip.tl.deg(analysed)
    before = analysed.copy()
    report = cepip.save(analysed, tmp_path / "new" / "out", figures=False)
    sheets = pd.read_excel(report.with_name("02_tables.xlsx"), sheet_name=None)
    assert_same_table(sheets["deg"], cepip.get.deg(analysed))
    assert sheets["cells"]["cell"].tolist() == list(analysed.obs_names)
    assert {"controls", "bend", "stability"} <= set(sheets)
    assert "The relation is stronger than with matched genes" in report.read_text("utf-8")
    assert_same_analysis(analysed, before)
    assert json.loads(report.with_name("01_settings.json").read_text())["settings"]["cepip"]["kappa"] == 0.5


def test_each_figure_is_freed_before_the_next(toy, tmp_path, monkeypatch):
    drawn, write = [], figures._write

    def watch(figure, *arguments):
        assert not any(earlier() for earlier in drawn)
        drawn.append(weakref.ref(figure))
        return write(figure, *arguments)

    monkeypatch.setattr(figures, "_write", watch)
    cepip.tl.fit(toy, "GOI", PARTNERS)
    cepip.save(toy, tmp_path, checks=False, dpi=30)
    assert len(drawn) > 1
    assert gc.isenabled()


def test_the_verdict_names_a_mixture(analysed, tmp_path):
    analysed.obs["kind"] = np.where(analysed.obs["activity"] > 0, "on", "off")
    assert "But kind alone explains" in cepip.save(analysed, tmp_path, figures=False).read_text("utf-8")


@pytest.mark.parametrize("levels", [["one"], ["one", "two"]])
def test_the_page_has_the_verdict_as_it_is(toy, tmp_path, levels):
    toy.obs["level"] = np.resize(levels, toy.n_obs)
    with quietly():
        cepip.tl.fit(toy, "GOI", PARTNERS, groupby="level")
    toy.uns["cepip"]["summary"]["verdict"] = """The 5' end's "r" is <b> & > 0."""
    text = cepip.save(toy, tmp_path, **QUICK).read_text("utf-8")
    assert text.count("""The 5' end's "r" is &lt;b&gt; &amp; &gt; 0.""") == (1 if len(levels) == 1 else 4)


def test_a_subset_is_saved_without_the_checks(analysed, tmp_path):
    assert "The cells have changed" in cepip.save(analysed[:500], tmp_path, figures=False).read_text("utf-8")


@pytest.mark.parametrize("rerun", [[], ["cepip"], ["screen", "cscore"], ["cepip", "screen", "cscore"]])
def test_every_result_of_other_cells_is_marked(toy, tmp_path, rerun):
    tools = {
        "cepip": lambda adata: cepip.tl.fit(adata, "GOI", PARTNERS),
        "screen": lambda adata: cepip.tl.screen(adata, "GOI", key_added="screen"),
        "cscore": lambda adata: cepip.tl.cscore(adata, n_genes=6, layer="counts", depth_key="total_counts"),
    }
    with quietly():
        for tool in tools.values():
            tool(toy)
        fewer = toy[::2].copy()
        for key in rerun:
            tools[key](fewer)
    outdated = set(tools) - set(rerun)
    text = cepip.save(fewer, tmp_path, checks=False, dpi=20).read_text("utf-8")
    assert {key for key in tools if f"The cells have changed since '{key}'" in text} == outdated
    assert set(json.loads((tmp_path / "01_settings.json").read_bytes())["other_cells"]) == outdated
    figures = {"cepip": "13_fit.png", "screen": "11_screen_top_screen.png", "cscore": "28_cscore.png"}
    assert {key for key, name in figures.items() if not (tmp_path / name).exists()} == outdated
    sheets = pd.read_excel(tmp_path / "02_tables.xlsx", sheet_name=None)
    assert next(iter(sheets)) == ("other_cells" if outdated else "overview")
    if outdated:
        assert set(sheets["other_cells"]["result"]) == outdated
        assert set(sheets["other_cells"]["table"]) < set(sheets)


def test_a_result_that_lost_its_cells_is_marked(analysed, tmp_path):
    del analysed.obsm["cepip"]
    assert "The cells have changed" in cepip.save(analysed, tmp_path).read_text("utf-8")
    assert "left out" in pd.read_excel(tmp_path / "02_tables.xlsx")["warning"].iloc[-1]


def test_labels_stay_text_and_files_stay_distinct(toy, tmp_path, monkeypatch):
    monkeypatch.setattr(workbook, "_MAX_CELL_ROWS", 100)
    levels = ["L2/3", "l2_3", "=1+1"]
    toy.obs["level"] = np.resize(levels, toy.n_obs)
    toy.obs["donor"] = toy.obs["donor"].cat.rename_categories({"D01": "{=SUM(1)}"})
    toy.var_names = ["<b>x</b>", *toy.var_names[1:]]
    with quietly():
        cepip.tl.fit(toy, "<b>x</b>", PARTNERS, donor_key="donor", groupby="level")
    report = cepip.save(toy, tmp_path, checks=False, dpi=20)
    assert len({path.name.lower() for path in tmp_path.glob("13_fit_*.pdf")}) == 3
    images = [attributes["src"] for tag, attributes in tags(report) if tag == "img"]
    assert len(images) == 9
    assert all(source.startswith("data:image/png") for source in images)
    assert {"b", "script", "link"}.isdisjoint(tag for tag, _ in tags(report))
    cells = [cell for sheet in openpyxl.load_workbook(tmp_path / "02_tables.xlsx") for row in sheet for cell in row]
    assert "=1+1" in {cell.value for cell in cells}
    assert "f" not in {cell.data_type for cell in cells}
    table = pd.read_csv(tmp_path / "03_cells.csv", encoding="utf-8-sig")
    assert set(table["subset"]) == {"L2/3", "l2_3", "'=1+1"}
    assert table["ep"].min() == pytest.approx(toy.obs["cepip_ep"].min())


@pytest.mark.parametrize("dtype", ["Int64", "UInt64", "category", object])
@pytest.mark.parametrize("max_values", [100, 1], ids=["sheet", "csv"])
def test_long_integers_keep_their_digits(tmp_path, monkeypatch, dtype, max_values):
    monkeypatch.setattr(workbook, "_MAX_VALUES", max_values)
    ids = pd.Series([20240101123456789, 20240101123456790, None, 7], dtype="Int64").astype(object).astype(dtype)
    workbook.write_tables({"ids": pd.DataFrame({"id": ids, "n": [1, 2, 3, 10**15 - 1]})}, tmp_path)
    if max_values == 1:
        table = pd.read_csv(tmp_path / "03_ids.csv", dtype={"id": str})
    else:
        table = pd.read_excel(tmp_path / "02_tables.xlsx", "ids", dtype=object)
    assert table["id"].fillna("").tolist() == ["20240101123456789", "20240101123456790", "", "7"]
    assert table["n"].tolist() == [1, 2, 3, 10**15 - 1]


@pytest.mark.parametrize("first_id", [20240101123456789, pd.Timestamp("2024-01-01 08:00")])
def test_donors_are_named_exactly_in_every_sheet(toy, tmp_path, first_id):
    step = 1 if isinstance(first_id, int) else pd.Timedelta(days=1)
    toy.obs["donor"] = [first_id + code * step for code in toy.obs["donor"].cat.codes.tolist()]
    with quietly():
        cepip.tl.cepip(toy, "GOI", PARTNERS, donor_key="donor")
        cepip.tl.donor_shares(toy)
    cepip.save(toy, tmp_path, **QUICK)
    for sheet in pd.read_excel(tmp_path / "02_tables.xlsx", ["cells", "donor_shares"], dtype=object).values():
        assert set(sheet["donor"]) == set(map(str, toy.obs["donor"]))


def test_only_our_own_files_are_replaced(analysed, tmp_path, monkeypatch):
    (tmp_path / "notes.txt").write_text("mine")
    with monkeypatch.context() as patch:
        patch.setattr(workbook, "_MAX_CELL_ROWS", 100)
        cepip.save(analysed, tmp_path, **QUICK)
    cepip.save(analysed, tmp_path, **QUICK)
    assert set(contents(tmp_path)) == {
        "00_report.html",
        "01_settings.json",
        "02_tables.xlsx",
        "03_cells.csv",
        "notes.txt",
    }
    assert "not part of this result.</p>\n<ul><li>03_cells.csv</li></ul>" in (tmp_path / "00_report.html").read_text(
        "utf-8"
    )
    for name in ("02_tables.xlsx", "01_settings.json"):
        (tmp_path / name).write_text("edited")
        before = contents(tmp_path)
        with pytest.raises(cepip.InputError, match=f"'{name}'.*would be replaced"):
            cepip.save(analysed, tmp_path, **QUICK)
        assert contents(tmp_path) == before


def test_a_failure_leaves_the_folder_as_it_was(analysed, tmp_path, monkeypatch):
    cepip.save(analysed, tmp_path, **QUICK)
    before = contents(tmp_path)
    monkeypatch.setattr(saving, "left_over", lambda *_, **__: 1 / 0)
    for folder in (tmp_path, tmp_path / "new"):
        with pytest.raises(ZeroDivisionError):
            cepip.save(analysed, folder, **QUICK)
        assert contents(tmp_path) == before


def test_the_home_folder_is_expanded(analysed, tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    report = cepip.save(analysed, "~/results", **QUICK)
    assert report == tmp_path / "results" / "00_report.html"
    assert "earlier save" not in report.read_text("utf-8")


def test_the_folder_is_checked_before_the_checks(analysed, tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "run_cheap_checks", lambda *_: 1 / 0)
    (tmp_path / "file").touch()
    with pytest.raises(cepip.InputError, match="is a file"):
        cepip.save(analysed, tmp_path / "file" / "out")


def test_a_save_that_finishes_during_the_checks_wins(analysed, tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "run_cheap_checks", lambda *_: [cepip.save(analysed, tmp_path, **QUICK).name])
    with pytest.raises(cepip.InputError, match="another run"):
        cepip.save(analysed, tmp_path, figures=False)
    assert len(list(tmp_path.rglob("00_report.html"))) == 2


def test_cscore_alone_can_be_saved(toy, tmp_path):
    cepip.tl.cscore(toy, n_genes=6, layer="counts", depth_key="total_counts")
    cepip.tl.diff_cscore(
        toy, "sex", donor_key="donor", n_genes=4, layer="counts", depth_key="total_counts", n_permutations=3
    )
    cepip.save(toy, tmp_path, dpi=20)
    sheets = pd.read_excel(tmp_path / "02_tables.xlsx", sheet_name=None)
    assert (len(sheets["cscore_pairs"]), len(sheets["diff_cscore_pairs"])) == (15, 6)
    assert (tmp_path / "28_cscore.pdf").is_file()
    assert (tmp_path / "28_diff_cscore.pdf").is_file()


@pytest.fixture
def command(toy, tmp_path):
    toy.write_h5ad(tmp_path / "data.h5ad")
    return ["run", str(tmp_path / "data.h5ad"), "--out", str(tmp_path / "out"), "--no-figures", "--quiet"]


@pytest.mark.parametrize(
    "extra", [[], ["--backed"], ["--normalize", "--layer", "counts", "--depth-key", "total_counts"]]
)
def test_run(command, analysed, tmp_path, capsys, extra):
    analysed.obs.drop_duplicates("donor")[["donor", "cognition"]].to_csv(
        tmp_path / "donors.csv", index=False, header=["donor", "MMSE"]
    )
    before = (tmp_path / "data.h5ad").read_bytes()
    options = [
        "--goi",
        "GOI",
        "--donor-key",
        "donor",
        "--outcomes",
        "MMSE",
        "--donor-table",
        str(tmp_path / "donors.csv"),
    ]
    assert main([*command, *options, "--deg", "donor", *extra, *["--no-checks", "--no-skcs"] * bool(extra)]) == 0
    assert capsys.readouterr().out.startswith(
        "The relation has not been checked" if extra else "The relation is stronger"
    )
    annotated = ad.read_h5ad(tmp_path / "out" / "05_annotated.h5ad")
    assert (annotated.obs["cepip_trep"] == analysed.obs["cepip_trep"]).all()
    assert (annotated.X != analysed.X).nnz == 0
    assert cepip.get.associate(annotated)["pval"][0] < 1e-4
    assert (tmp_path / "data.h5ad").read_bytes() == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--goi", "goi"], "Did you mean 'GOI'"),
        (["--goi", "HK1"], "Nothing exceeds chance"),
        (["--goi", "GOI", "--layer", "counts"], "--no-check-values"),
        (["--goi", "GOI", "--donor-key", "who"], "--donor-key: there is no column 'who'"),
        (["--goi", "GOI", "--outcomes", "age"], "need --donor-key"),
        (["--goi", "GOI", "--kappa", "-1"], "--kappa -1.0 must be"),
    ],
)
def test_a_mistake_is_one_line(command, tmp_path, capsys, options, message):
    assert main([*command, *options]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "out").exists()


def test_the_annotated_file_outlasts_a_save_and_stays_ours(command, analysed, tmp_path):
    run, annotated = [*command, "--goi", "GOI", "--no-checks", "--no-skcs"], tmp_path / "out" / "05_annotated.h5ad"
    assert main(run) == 0
    before = annotated.read_bytes()
    report = cepip.save(analysed, tmp_path / "out", **QUICK)
    assert annotated.read_bytes() == before
    assert annotated.name in report.read_text("utf-8")
    assert main([*run, "--k", "4"]) == 0
    assert annotated.read_bytes() != before
    assert annotated.name not in report.read_text("utf-8")


def test_a_file_that_is_not_h5ad(command, tmp_path, capsys):
    (tmp_path / "data.h5ad").write_text("a,b")
    assert main([*command, "--goi", "GOI"]) == 2
    assert "cannot be read as h5ad" in capsys.readouterr().err


@pytest.mark.parametrize("extra", [[], ["--toy"]])
def test_demo(tmp_path, extra):
    assert main(["demo", "--out", str(tmp_path), "--no-figures", *extra]) == 0
    assert "Passed the checks" in (tmp_path / "00_report.html").read_text("utf-8")
