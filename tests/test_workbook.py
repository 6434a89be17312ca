"""The workbook's overview, and its key to the columns."""

import openpyxl
import pandas as pd
import pytest

import cepip
from cepip import tl
from cepip._pipeline.step import STEPS
from cepip._report import workbook
from cepip._report.columns import Topic

from support import PARTNERS, quietly


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A workbook with every kind of result, some of them under keys that read like other tables' names."""
    adata, donors = cepip.datasets.simulate(400, 90, 8), {"donor_key": "donor"}
    counts = {"layer": "counts", "depth_key": "total_counts"}
    with quietly(), pytest.MonkeyPatch.context() as patch:
        tl.cepip(adata, "GOI", covariates="age", ip_k=4, y_spine=PARTNERS[:4], repeats=4, **donors)
        tl.check_partners(adata, key="cepip", **counts)
        tl.class_tests(adata, jt_permutations=0, hoeffding_permutations=0, dcor_permutations=0)
        tl.donor_shares(adata)
        tl.deg(adata, "PostIP_vs_PreIP")
        tl.associate(adata, "cognition", min_donors=5)
        tl.controls(adata, n_sets=19)
        tl.bend(adata, n_resamples=19)
        tl.stability(adata, n_resamples=2)
        tl.programs(adata, key_added="columns", **donors)
        for key in ("cepip", "columns"):
            tl.compare(adata, "sex", key=key)
            tl.project(adata, adata, key=key, key_added=f"{key}_again", scale="rank")
        for method in ("rank", "adjusted", "cscore"):
            tl.screen(adata, "GOI", method=method, key_added=method, **(counts if method == "cscore" else {}))
        tl.scan(adata, ["GOI"], cmrf=False, key_added="deg_summary")
        tl.cscore(adata, n_genes=5, covariates="age", key_added="pairs", **counts)
        tl.diff_cscore(adata, "sex", n_genes=5, **donors, **counts)
        patch.setattr(workbook, "_MAX_CELL_ROWS", 100)
        folder = tmp_path_factory.mktemp("saved")
        cepip.save(adata, folder, key=["cepip", "cepip_again"], figures=False, checks=False)
    assert set(STEPS) == {*adata.uns["cepip"]["status"]["step"], "project"} - {"check_partners"}
    return adata, folder


def test_every_column_of_every_table_is_explained(saved):
    tables = pd.read_excel(saved[1] / "02_tables.xlsx", sheet_name=None)
    overview, key = tables.pop("overview"), tables.pop("columns_2")
    tables |= {path.name: pd.read_csv(path, encoding="utf-8-sig") for path in saved[1].glob("*.csv")}
    assert "03_cells.csv" in tables
    meanings = key.set_index(["table", "column"])["meaning"]
    assert set(meanings.index) == {(name, column) for name, table in tables.items() for column in table}
    assert not meanings.isna().any(), meanings[meanings.isna()].to_string()
    assert set(tables) < set(overview.dropna().iloc[:, 0])
    assert len({meanings[name, "n_genes"] for name in ("deg_contrasts", "columns_summary", "ranking")}) == 3


@pytest.mark.parametrize("name", STEPS)
def test_what_a_step_stores_only_at_times_is_explained_too(name):
    topics = {"summary": Topic("summary"), "cells": Topic("cells"), "obs": Topic("cells")}
    places = STEPS[name].writes.places().values()
    assert [column for slot, column in places if slot in topics and not topics[slot].meaning(column)] == []


def test_it_opens_on_the_findings(saved):
    book = openpyxl.load_workbook(saved[1] / "02_tables.xlsx")
    assert book.active.title == book.sheetnames[0] == "overview"
    text = " ".join(str(cell.value) for row in book.active for cell in row)
    summary = cepip.get.summary(saved[0]).iloc[0]
    assert summary["verdict"] in text
    assert f"GOI explains {summary['de']:.0%}" in text
    links = [cell.hyperlink.location for cell in book.active["A"] if cell.hyperlink]
    assert links == [f"'{name}'!A1" for name in book.sheetnames[1:]]
