"""Inputs and timing that the benchmarks share. Importing this first holds BLAS to one thread."""

import os

os.environ |= dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")

import threading
import time
import warnings
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import psutil
from scipy import sparse
from scipy.special import expit

warnings.simplefilter("ignore")
os.environ["TQDM_DISABLE"] = "1"

SHARED = Path(__file__).parents[2] / "shared"
"""The real data sets, which are not part of the project."""
ATLAS_13K = Path(__file__).parents[1] / "tests/data/cases/atlas_13k"


def seconds(work, repeats=3):
    """Return the median time of some calls."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def measure(work):
    """Return one call's time, and by how many GB the process grew at most."""
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch():
        while not done.wait(0.005):
            sizes.append(process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        return seconds(work, 1), (max(sizes) - sizes[0]) / 1e9
    finally:
        done.set()
        watcher.join()


def report(label, value):
    print(f"{label:<66} {value}", flush=True)


def from_columns(**columns):
    obs = pd.DataFrame({name: np.asarray(values) for name, values in columns.items()})
    obs = obs.astype({name: "category" for name in ("donor", "level") if name in obs})
    return ad.AnnData(obs=obs.set_axis(obs.index.astype(str)))


def atlas_like(n_cells, n_donors=84, seed=0):
    """Return x, y and donors with a sigmoid relation, of whose candidates the gate removes over a third."""
    rng = np.random.default_rng(seed)
    donor = rng.choice(n_donors, n_cells, p=rng.dirichlet(np.full(n_donors, 4.0)))
    x = np.abs(3 + rng.normal(0, 0.3, n_donors)[donor] + rng.normal(0, 0.9, n_cells))
    noise = rng.normal(0, 0.36, n_cells) * np.where(rng.random(n_cells) < 0.1, 2, 1)
    y = 0.6 + 2.4 * expit(1.6 * (x - 3)) + rng.normal(0, 0.12, n_donors)[donor] + noise
    return from_columns(x=x, y=y, donor=donor)


def atlas_13k():
    cells = pd.read_csv(ATLAS_13K / "cells.csv.gz", converters={"x": float, "y": float})
    return from_columns(**cells[["x", "y", "donor"]])


def real(name):
    adata = ad.read_h5ad(SHARED / "real" / f"{name}.h5ad")
    adata.layers["counts"], adata.X = adata.X, adata.X.astype(np.float64)
    adata.X.data = np.log1p(
        adata.X.data / np.repeat(adata.obs["total_counts"].to_numpy(), np.diff(adata.X.indptr)) * 1e4
    )
    return adata


def large_matrix(n_cells, n_genes, density, *, n_modules=1, n_donors=100, seed=0):
    """Return log values, with modules of ten genes at the start. Other genes' detection follows a long tail."""
    rng = np.random.default_rng(seed)
    width, rates = 10 * n_modules, rng.lognormal(0, 1.6, n_genes - 10 * n_modules)
    for _ in range(30):
        rates *= (density * n_genes - 0.95 * width) / np.sum(1 - np.exp(-rates))
    donor, blocks = rng.integers(n_donors, size=n_cells), []
    shifts = rng.normal(0, 0.3, (n_donors, n_modules))
    for start in range(0, n_cells, 5000):
        size = min(5000, n_cells - start)
        activity = shifts[donor[start : start + size]] + rng.normal(size=(size, n_modules))
        module = sparse.csr_matrix(rng.poisson(10 * np.exp(0.8 * np.repeat(activity, 10, axis=1))))
        # Poisson counts are the sums of events that fall on cells at random.
        gene = np.repeat(np.arange(rates.size), rng.poisson(size * np.minimum(rates, 8)))
        rest = sparse.csr_matrix((np.ones(gene.size), (rng.integers(size, size=gene.size), gene)), (size, rates.size))
        block = sparse.hstack([module, rest], format="csr", dtype=np.float32)
        block.data = np.log1p(
            block.data * np.repeat(rng.lognormal(0, 0.1, size).astype(np.float32), np.diff(block.indptr))
        )
        blocks.append(block)
    obs = from_columns(donor=donor).obs
    return ad.AnnData(sparse.vstack(blocks, format="csr"), obs, pd.DataFrame(index=[f"g{i}" for i in range(n_genes)]))
