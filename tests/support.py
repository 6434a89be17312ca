"""Data and comparisons that several test files use."""

import json
import warnings
from contextlib import contextmanager
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import cepip

DATA = Path(__file__).parent / "data"
SHARED = Path(__file__).parents[2] / "shared"
"""Real data sets and further reference cases. Tests that use them skip without this folder."""

PARTNERS = [f"MOD{i}" for i in range(1, 9)]

# Named, not searched for, so that their tests are collected and skip when the folder is absent.
SHARED_CASES = {
    "kang_ifn_ISG15": SHARED / "real",
    "microglia_MT-CO3": SHARED / "real",
    "onek1k_CD74": SHARED / "real",
    "toy": SHARED / "reference",
}
CASES = {path.name: path for path in DATA.glob("cases/*")}
CASES |= {name: root / "cases" / name for name, root in SHARED_CASES.items()}

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs the folder `shared` beside the checkout")

CSCORE_SETTINGS = ["no_covariates", "adjust_TTT", "adjust_TFT", "adjust_TFF", "adjust_FFT", "level_x", "iteration_cap"]
CSCORE_CASES = [
    pytest.param(source, name, marks=marks)
    for source, marks in (("simulated", ()), ("real", needs_shared))
    for name in CSCORE_SETTINGS
]


@contextmanager
def quietly(category=cepip.CepipWarning):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", category)
        yield


def read_case(name):
    cells = pd.read_csv(CASES[name] / "cells.csv.gz", converters={"x": float, "y": float}, index_col="id")
    return cells, json.loads((CASES[name] / "expected.json").read_text())


def read_cscore_case(source, name):
    """Return the counts, the covariates' names, the other options and the results of a call of the R package CSCORE."""
    if source == "real":
        folder = SHARED / "real" / "cscore"
        adata = ad.read_h5ad(folder / "data.h5ad")
    else:
        folder = DATA / "cscore"
        cells = pd.read_csv(folder / "cells.csv.gz", converters={"pct_mt": float}).rename(index=str)
        counts = cells.filter(regex=r"^G\d+$")
        adata = ad.AnnData(counts, obs=cells.drop(columns=counts.columns))
    [call] = (c for c in json.loads((folder / "index.json").read_text())["settings"] if c["file"] == f"{name}.npz")
    options = {option: call[option] for option in ("covariate_level", "n_iter", "eps")}
    options["adjust"] = [regression for regression, is_on in call["adjust_setting"].items() if is_on]
    with np.load(folder / call["file"]) as arrays:
        return adata, call["covariates"], options, call | dict(arrays)


def from_columns(**columns):
    """An AnnData without genes, whose GOI and composite are columns of `.obs`."""
    obs = pd.DataFrame({name: np.asarray(values) for name, values in columns.items()})
    return ad.AnnData(obs=obs.set_axis(obs.index.astype(str)))


def shallow_cohort(seed=0, *, strength=0.6, n_cells=800, n_genes=200):
    """Genes whose means differ between donors, at very unequal depths. g0 to g7 share a factor of this strength."""
    rng = np.random.default_rng(seed)
    donor, depth = rng.integers(12, size=n_cells), np.round(rng.lognormal(7, 0.6, n_cells))
    rates = np.append(np.full(60, 1.5e-3), rng.lognormal(-8.5, 1.2, n_genes - 60))
    means = depth[:, None] * rates * rng.lognormal(0, 0.4, (12, n_genes))[donor]
    means[:, :8] *= rng.lognormal(-(strength**2) / 2, strength, (n_cells, 1))
    obs = pd.DataFrame({"donor": pd.Categorical([f"P{code}" for code in donor]), "total_counts": depth})
    return ad.AnnData(
        sparse.csr_matrix(np.log1p(rng.poisson(means) / depth[:, None] * 1e4)),
        obs.set_axis([f"c{i}" for i in range(n_cells)]),
        pd.DataFrame(index=[f"g{i}" for i in range(n_genes)]),
    )


def read_real(name):
    adata = ad.read_h5ad(SHARED / "real" / f"{name}.h5ad")
    adata.layers["counts"] = adata.X
    logged = adata.X.astype(np.float64)
    logged.data = np.log1p(logged.data / np.repeat(adata.obs["total_counts"].to_numpy(), np.diff(logged.indptr)) * 1e4)
    adata.X = logged
    return adata


def reloaded(adata, folder, kind="h5ad"):
    path = folder / f"saved.{kind}"
    # anndata announces changes to its own zarr defaults.
    with quietly(UserWarning if kind == "zarr" else cepip.CepipWarning):
        getattr(adata, f"write_{kind}")(path)
        return getattr(ad, f"read_{kind}")(path)


def assert_same_table(first, second, *, ignore=(), rtol=1e-9):
    first, second = (table.drop(columns=list(ignore)).reset_index(drop=True) for table in (first, second))
    pd.testing.assert_frame_equal(first, second, rtol=rtol, atol=1e-12, check_dtype=False, check_categorical=False)


def assert_same_analysis(first, second):
    assert_same_table(cepip.get.cells(first), cepip.get.cells(second))
    assert_same_table(cepip.get.summary(first), cepip.get.summary(second), ignore=["partner_rule"])


@contextmanager
def refused(adata, match):
    """The call raises a clear error, and leaves the object as it was."""
    obs, keys = adata.obs.copy(), (set(adata.uns), set(adata.obsm))
    with pytest.raises(cepip.InputError, match=match):
        yield
    pd.testing.assert_frame_equal(adata.obs, obs)
    assert (set(adata.uns), set(adata.obsm)) == keys
