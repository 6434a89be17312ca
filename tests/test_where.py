"""`--where`, as people type it."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest

import cepip
from cepip._cli.messages import Flags
from cepip._cli.parser import build_parser
from cepip._cli.where import choose_cells

from support import from_columns, reloaded


@pytest.fixture
def adata():
    adata = from_columns(age=[30, 50, 70, 50, 9], dose=np.float32([0.1, 0.2, 0.1, np.nan, 1]), is_ok=[1, 1, 0, 0, 1])
    adata.obs["is_ok"] = adata.obs["is_ok"].astype(bool)
    adata.obs["kind"] = pd.Categorical(["B", "CD4+ T", "CD4-positive, alpha-beta T cell", None, "L2/3"])
    adata.obs["cell state"] = pd.Categorical(["<1", "on", "NA", "on", None])
    adata.obs["cluster"] = pd.Categorical(["0", "1", "10", "2", "1"])
    adata.obs["doublet"] = pd.array([True, False, None, False, True], "boolean")
    return adata


def choose(adata, typed):
    options = build_parser().parse_args(["run", "data", "--out", "out", "--where", *shlex.split(typed)])
    return choose_cells(adata, options.where, options.mask_obs)


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("kind=B", [0]),
        ("kind == B", [0]),
        ("\"kind == 'B'\"", [0]),
        ("kind=B,L2/3", [0, 4]),
        ("kind=B, L2/3", [0, 4]),
        ("kind=B --where kind=L2/3", [0, 4]),
        ("kind=CD4+ T", [1]),
        ("'kind=CD4-positive, alpha-beta T cell,B'", [0, 2]),
        ("'kind!=B'", [1, 2, 4]),
        ("'kind!=B' 'kind!=L2/3'", [1, 2]),
        ("kind=NA", [3]),
        ("'kind!=NA'", [0, 1, 2, 4]),
        ("'cell state=NA'", [2]),
        ("'cell state=<1'", [0]),
        ("age=50 cell state=on kind=CD4+ T", [1]),
        ("'age>=50 and is_ok=true'", [1]),
        ("'age > 9 & age < 70'", [0, 1, 3]),
        ("age=50,is_ok=False", [3]),
        ("age=50.0,9", [1, 3, 4]),
        ("dose=0.1", [0, 2]),
        ("'dose<=0.1'", [0, 2]),
        ("cluster=1", [1, 4]),
        ("'cluster>1'", [2, 3]),
        ("is_ok", [0, 1, 4]),
        ("is_ok age=50", [1]),
        ("doublet=no", [1, 3]),
        ("age=50 --mask-obs is_ok", [1]),
    ],
)
def test_conditions(adata, typed, expected):
    assert np.flatnonzero(choose(adata, typed).mask).tolist() == expected


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("knid=B", "--where: there is no column 'knid' in `.obs`. Did you mean 'kind'?"),
        ("kind=B agee=3", "Did you mean 'age'?"),
        ("kind=b", "no cell has 'b' as its 'kind'. Did you mean 'B'?"),
        ("kind=B,NK", "no cell has 'NK' as its 'kind'. The values are: 'B', 'CD4+ T'"),
        ("kind=B L2/3", "Put commas between values: kind=B,L2/3."),
        ("kind=", "lacks a value"),
        ("age", "put one with < or > in quotes"),
        ("'age>old'", "'old' is not a number"),
        ("'kind>3'", "> needs numbers"),
        ("kind=B age=50", "No cell has kind=B and age=50."),
        ("age=50 --mask-obs kind", "--where kind=VALUE"),
    ],
)
def test_mistakes(adata, typed, message):
    with Flags().in_use(), pytest.raises(cepip.InputError, match=re.escape(message)):
        choose(adata, typed)


def test_the_mask_can_be_saved_and_never_replaces_a_column(adata, tmp_path):
    cells = choose(adata, "kind=L2/3")
    name = cells.as_column(adata)
    assert reloaded(adata, tmp_path).obs[name].tolist() == cells.mask.tolist()
    assert cells.as_column(adata) == name
    adata.obs[name] = True
    with pytest.raises(cepip.InputError, match="marks other cells"):
        cells.as_column(adata)
