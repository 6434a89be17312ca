"""CS-CORE of 2,000 genes: `cscore.py [simulated|velmeshev]`. Times the Python port too, if `CSCORE` can be imported.

The simulated counts are of 20,000 cells, and 15% non-zero. Times are of the CPU.
"""

from common import SHARED, from_columns, report  # isort: skip

import multiprocessing
import resource
import sys
import time
import timeit
from contextlib import redirect_stdout
from functools import partial
from importlib.util import find_spec

import anndata as ad
import numpy as np
from scipy import sparse

import cepip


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


def cpu_seconds(work, repeats=1):
    return min(timeit.repeat(work, timer=time.process_time, repeat=repeats, number=1))


def port_seconds(counts, depth):
    """Leave out the making of the dense matrix that it needs."""
    np.Inf, np.NaN = np.inf, np.nan  # noqa: NPY201 (the port predates NumPy 2)
    from CSCORE import CSCORE_IRLS

    with redirect_stdout(None):
        return cpu_seconds(partial(CSCORE_IRLS, counts.toarray().astype(np.float64), depth.to_numpy(np.float64)))


def run(job):
    """Return the time, and the peak memory of the whole process in GB."""
    n_cells, options = job
    adata = simulate(n_cells)
    if options is None:
        taken = port_seconds(adata.X, adata.obs["depth"])
    else:
        cepip.tl.cscore(adata[:500, :300].copy(), depth_key="depth", **options)
        taken = cpu_seconds(partial(cepip.tl.cscore, adata, list(adata.var_names), depth_key="depth", **options))
    return taken, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def simulated():
    adjusted = {"covariates": ["age", "batch"]}
    jobs = {"the Python port": (20_000, None)} if find_spec("CSCORE") else {}
    for method in ("robust", "published"):
        jobs[f"{method}, no covariates"] = 20_000, {"method": method}
        jobs[f"{method}, two covariates"] = 20_000, {"method": method, **adjusted}
        jobs[f"{method}, one GOI, two covariates"] = 20_000, {"method": method, "goi": "0", **adjusted}
    jobs["robust, no covariates, 80,000 cells"] = 80_000, {}
    report("non-zero", f"{simulate(2000).X.nnz / 4e6:.1%}")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for label, (taken, peak) in zip(jobs, pool.imap(run, jobs.values()), strict=True):
            report(label, f"{taken:.2f} s, {peak:.2f} GB")


def real_cases():
    """Yield the whole transcriptome of some cells, and 2,000 of its genes."""
    import scanpy as sc  # only here, or it would count towards the other cases' memory

    whole = ad.read_h5ad(SHARED / "real/velmeshev.h5ad")
    for cells, adata in (("all cells", whole), ("AST-FB", whole[whole.obs["cell_type"] == "AST-FB"].copy())):
        detected = np.argsort(-adata.X.getnnz(axis=0), kind="stable")[:2000]
        yield f"{cells}, most detected", adata, list(adata.var_names[np.sort(detected)])
        logged = sc.pp.log1p(sc.pp.normalize_total(adata, target_sum=1e4, copy=True), copy=True)
        variable = sc.pp.highly_variable_genes(logged, n_top_genes=2000, inplace=False)["highly_variable"]
        yield f"{cells}, highly variable", adata, list(adata.var_names[variable])


def velmeshev():
    for label, adata, genes in real_cases():
        counts = adata[:, genes].X
        ours = cpu_seconds(partial(cepip.tl.cscore, adata, genes, depth_key="total_counts"), 4)
        text = f"{ours:.2f} s"
        if find_spec("CSCORE"):
            port = port_seconds(counts, adata.obs["total_counts"])
            text += f"; the port {port:.2f} s, {port / ours:.1f}x"
        report(f"{label}: {adata.n_obs:,} cells, {counts.nnz / np.prod(counts.shape):.0%} non-zero", text)


if __name__ == "__main__":
    for name in sys.argv[1:] or ("simulated", "velmeshev"):
        globals()[name]()
