"""Data on disk: a few genes of a CSC file, `groupby`, lazy results, and a large file backed and in memory.

That file is of 1,000,000 × 5,000, with 250 million non-zeros. Each part has its own process.
"""

from common import large_matrix, measure, report  # isort: skip

import multiprocessing
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import anndata as ad
import dask
import h5py
import numpy as np
from scipy import sparse

import cepip
from cepip._core.blocks import matrix
from cepip._core.blocks.dealt import Dealer
from cepip._read import slabs
from cepip._read.expression import Expression

PARTNERS = [f"g{i}" for i in range(1, 9)]


def cpu(work, *arguments, repeats=5, **options):
    """Return the median CPU time of some calls, in ms."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work(*arguments, **options)
        times.append(time.process_time() - start)
    return 1000 * float(np.median(times))


def cohort(n_cells, n_genes, density):
    """Return normalised counts, with 40 levels that are interleaved at random."""
    adata, rng = large_matrix(n_cells, n_genes, density, n_donors=8), np.random.default_rng(0)
    counts = adata.layers["counts"] = adata.X.expm1().rint()
    adata.obs["total_counts"] = totals = np.asarray(counts.sum(axis=1)).ravel()
    adata.X = sparse.csr_matrix(sparse.diags(1e4 / totals) @ counts).log1p().sorted_indices()
    adata.obs["level"] = rng.integers(40, size=n_cells).astype(str)
    adata.obs["condition"] = np.where(adata.obs["donor"].cat.codes % 2, "a", "b")
    return adata


def nine_genes(folder, n_cells):
    adata, genes = cohort(n_cells, 5000, 0.05), [f"g{i}" for i in range(0, 4500, 500)]
    ad.AnnData(adata.X.tocsc(), adata.obs, adata.var).write_h5ad(folder / "csc.h5ad")
    adata = ad.read_h5ad(folder / "csc.h5ad", backed="r")

    def read():
        expression = Expression(adata)
        expression.read(genes, expression.locate(genes, "genes"), np.arange(n_cells))

    for label, work in {
        "anndata's to_memory": lambda: adata[:, genes].to_memory(),
        "anndata's .X": lambda: adata[:, genes].X,
        "cepip's reading": read,
        "cepip's check of the values": lambda: Expression(adata).kind,
        "all of tl.fit": lambda: cepip.tl.fit(adata, genes[0], genes[1:]),
    }.items():
        report(f"nine genes of {n_cells:,} cells, CSC: {label}", f"{cpu(work, repeats=9):.1f} ms")


def tools(adata, groupby):
    tl, by, counts = cepip.tl, {"groupby": groupby, "donor_key": "donor"}, {"layer": "counts"}
    return {
        "screen, cscore": lambda: tl.screen(adata, "g0", method="cscore", **by, **counts),
        "screen, rank": lambda: tl.screen(adata, "g0", method="rank", **by),
        "screen, adjusted": lambda: tl.screen(adata, "g0", method="adjusted", **by),
        "check_partners": lambda: tl.check_partners(adata, **counts),
        "scan": lambda: tl.scan(adata, skcs=False, cmrf=False),
        "fit, with partners": lambda: tl.fit(adata, "g0", PARTNERS, **by),
        "cepip": lambda: tl.cepip(adata, "g0", skcs=False, cmrf=False, **by),
        "deg by donor": lambda: tl.deg(adata),
        "deg by cell": lambda: tl.deg(adata, unit="cell"),
        "controls": lambda: tl.controls(adata, n_sets=19),
        "compare": lambda: tl.compare(adata, "condition", counts_layer="counts"),
        "pseudobulk": lambda: cepip.get.pseudobulk(adata, **counts),
        "project": lambda: tl.project(adata, adata, key_added="projected", **by),
        "cscore": lambda: tl.cscore(adata, n_genes=50, **by, **counts),
        "diff_cscore": lambda: tl.diff_cscore(
            adata, groupby or "condition", groups=groupby and ["0", "1"], donor_key="donor", n_genes=50, **counts
        ),
        "programs": lambda: tl.programs(adata, n_genes=100, **by),
    }


def reading_time(work, readers):
    """Return the CPU time, in ms, that a call spends in some functions."""
    spent, depth = [], [0]

    def timed(read):
        def call(*arguments):
            start, depth[0] = time.process_time(), depth[0] + 1
            result = read(*arguments)
            depth[0] -= 1
            spent.extend([] if depth[0] else [time.process_time() - start])
            return result

        return call

    with ExitStack() as stack, dask.config.set(scheduler="synchronous"):
        for owner, name in readers:
            stack.enter_context(patch.object(owner, name, timed(getattr(owner, name))))
        work()
    return 1000 * sum(spent)


def levels(folder, n_cells):
    """Time loading and cutting the values, dealing them out to the levels, and reading them back."""
    adata = cohort(n_cells, 2000, 0.15)
    adata.write_h5ad(folder / "gzip.h5ad", compression="gzip")
    adata.write_zarr(folder / "store.zarr")
    # Backed mode would load the layer.
    values, counts = (ad.io.sparse_dataset(h5py.File(folder / "gzip.h5ad")[name]) for name in ("X", "layers/counts"))
    readers = [(slabs, "_load_compressed"), (type(values), "__getitem__"), (matrix, "cut_block")]
    readers += [(Dealer, "prepare"), (Dealer, "read")]
    for storage, opened in {
        "gzip": lambda: ad.AnnData(values, adata.obs.copy(), adata.var, layers={"counts": counts}),
        "zarr": lambda: ad.experimental.read_lazy(folder / "store.zarr"),
    }.items():
        together, by_level = tools(opened(), None), tools(opened(), "level")
        for name in together:
            one, many = reading_time(together[name], readers), reading_time(by_level[name], readers)
            found = f"{many:.0f} ms, {many / one:.2f} × one level"
            report(f"reading 40 levels of {n_cells:,} cells, {storage}: {name}", found)


def lazy_results(folder, n_cells):
    adata = cohort(n_cells, 200, 0.1)
    cepip.tl.cepip(adata, "g0", PARTNERS, donor_key="donor")
    cepip.tl.deg(adata)
    adata.write_h5ad(folder / "result.h5ad")
    adata.write_zarr(folder / "result.zarr")
    calls = {name: getattr(cepip.get, name) for name in ("summary", "cells", "deg")}
    calls["save"] = lambda opened: cepip.save(opened, folder / "saved", figures=False, checks=False)
    for name, call in calls.items():
        report(f"{name} of {n_cells:,} cells, in memory", f"{cpu(call, adata, repeats=3):.1f} ms")
        for storage in ("h5ad", "zarr"):
            lazy = ad.experimental.read_lazy(folder / f"result.{storage}")
            first, later = (cpu(call, lazy, repeats=repeats) for repeats in (1, 3))
            report(f"{name} of {n_cells:,} cells, lazy {storage}", f"{later:.1f} ms; the first call {first:.0f} ms")


def write(path):
    large_matrix(1_000_000, 5000, 0.05, n_donors=1000).write_h5ad(path)


def run(path, backed):
    cepip.tl.deg(cepip.tl.cepip(cepip.datasets.toy(), "GOI", donor_key="donor", copy=True))
    opened = []
    results = {"read_h5ad": measure(lambda: opened.append(ad.read_h5ad(path, backed=backed)))}
    adata, partners = opened[0], [f"g{i}" for i in range(1, 10)]
    results["tl.cepip"] = measure(lambda: cepip.tl.cepip(adata, "g0", partners, donor_key="donor"))
    results["tl.deg"] = measure(lambda: cepip.tl.deg(adata, test="wilcoxon"))
    results['tl.deg(unit="cell")'] = measure(lambda: cepip.tl.deg(adata, unit="cell"))
    for label, (seconds, peak) in results.items():
        report(f"{'backed' if backed else 'in memory'}: {label}", f"{seconds:.1f} s, {peak:.2f} GB more")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        path = Path(sys.argv[1] if len(sys.argv) > 1 else f"{folder}/atlas.h5ad")
        parts = [(nine_genes, 10_000), (nine_genes, 200_000), (levels, 20_000), (lazy_results, 50_000)]
        jobs = [(work, Path(folder), n_cells) for work, n_cells in parts]
        for work, *arguments in jobs + [(write, path)] * (not path.exists()) + [(run, path, None), (run, path, "r")]:
            process = multiprocessing.get_context("spawn").Process(target=work, args=arguments)
            process.start()
            process.join()
