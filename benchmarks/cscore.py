"""CS-CORE on 20,000 cells × 2,000 genes, 15% non-zero. Times the Python port beside it, if `CSCORE` can be imported."""

from common import from_columns, report, seconds  # isort: skip

import multiprocessing
import resource
from importlib.util import find_spec

import anndata as ad
import numpy as np
from scipy import sparse

import cepip

R_TWO_COVARIATES = 820


def simulate(n_cells, n_genes=2000):
    rng = np.random.default_rng(0)
    obs = from_columns(
        depth=rng.lognormal(8, 0.5, n_cells).round(),
        age=rng.normal(size=n_cells),
        batch=rng.choice(["a", "b"], n_cells),
    ).obs
    levels, effects = rng.lognormal(-10.3, 1.1, n_genes), rng.normal(0, 0.15, (2, n_genes))
    design = np.column_stack([obs["age"], obs["batch"] == "b"])
    blocks = []
    for cells in np.array_split(np.arange(n_cells), n_cells // 500):
        means = obs["depth"].to_numpy()[cells, None] * levels * np.exp(design[cells] @ effects)
        blocks.append(sparse.csr_matrix(rng.poisson(means * rng.gamma(2, 0.5, means.shape)), dtype=np.float32))
    return ad.AnnData(sparse.vstack(blocks, format="csr"), obs)


def run(job):
    """Return the time, and the peak memory of the whole process in GB."""
    n_cells, options = job
    adata = simulate(n_cells)
    if options is None:
        np.Inf, np.NaN = np.inf, np.nan  # noqa: NPY201 (the port predates NumPy 2)
        from CSCORE import CSCORE_IRLS

        dense = adata.X.toarray().astype(np.float64)
        time = seconds(lambda: CSCORE_IRLS(dense, adata.obs["depth"].to_numpy()), 1)
    else:
        cepip.tl.cscore(adata[:500, :100].copy(), depth_key="depth", **options)
        time = seconds(lambda: cepip.tl.cscore(adata, list(adata.var_names), depth_key="depth", **options), 1)
    return time, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


if __name__ == "__main__":
    adjusted = {"covariates": ["age", "batch"]}
    jobs = {"the Python port": (20_000, None)} if find_spec("CSCORE") else {}
    for method in ("robust", "published"):
        jobs[f"{method}, no covariates"] = 20_000, {"method": method}
        jobs[f"{method}, two covariates"] = 20_000, {"method": method, **adjusted}
        jobs[f"{method}, one GOI, two covariates"] = 20_000, {"method": method, "goi": "0", **adjusted}
    jobs["robust, no covariates, 80,000 cells"] = 80_000, {}
    report("non-zero", f"{simulate(2000).X.nnz / 4e6:.1%}")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for label, (time, peak) in zip(jobs, pool.imap(run, jobs.values()), strict=True):
            ratio = f", {R_TWO_COVARIATES / time:.0f}x R" if "two" in label and "GOI" not in label else ""
            report(label, f"{time:.2f} s, {peak:.2f} GB{ratio}")
