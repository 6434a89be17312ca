"""Whether `tl.programs` finds what is there and nothing else, and how fast.

Name the studies to run: independent, truths, halves, sizes, disk. `peers FOLDER` writes the data for
`program_peers.py` there, and scores each `PEER_DATA.json` that it finds beside them.
"""

from common import large_matrix, measure, real, report, seconds  # isort: skip

import json
import multiprocessing
import sys
import tempfile
from functools import partial
from itertools import product
from pathlib import Path

import anndata as ad
import numpy as np
import psutil
from populations import populations, scenarios
from program_truths import TRUTHS, score, timing_data
from scipy import stats

import cepip

RUNS = int(next((word for word in sys.argv if word.isdigit()), 20))
PEER_SEEDS = range(2)


def find(adata, **arguments):
    cepip.tl.programs(adata, **({"donor_key": "donor"} | arguments))
    return [list(genes) for _, genes in cepip.get.programs(adata).groupby("program", sort=False)["gene"]]


def independent():
    for label, draw, donor_key in scenarios():
        empty = sum(not find(draw(seed), donor_key=donor_key) for seed in range(RUNS))
        report(f"independent: {label}", f"no program in {empty} of {RUNS}")


def report_scores(label, scores):
    f1, n_false = np.array(scores).T
    report(label, f"F1 {f1.mean():.2f}, {n_false.mean():.1f} false programs, in {len(scores)} runs")


def truths():
    """Seeds from 100 played no part in choosing the method's constants."""
    for name, draw in TRUTHS.items():
        drawn = map(draw, range(100, 100 + RUNS))
        report_scores(name, [score(adata.uns["truth"], find(adata)) for adata in drawn])


def holds(adata, genes):
    """Whether two halves of a program rise together, by a dense regression that owes nothing to cepip."""
    depth, codes = stats.zscore(np.log(adata.obs["total_counts"].to_numpy())), adata.obs["donor"].cat.codes.to_numpy()
    design = np.column_stack([codes[:, None] == np.unique(codes), depth, depth**2, depth**3])
    scores = np.column_stack([adata[:, genes[start::2]].X.toarray().mean(axis=1) for start in (0, 1)])
    a, b = (scores - design @ np.linalg.lstsq(design, scores)[0]).T
    by_donor = np.bincount(codes, a * b)[np.unique(codes)]
    return stats.ttest_1samp(by_donor, 0, alternative="greater").pvalue < 0.05


def halves():
    held = []
    for label, adata in populations():
        donors = np.random.default_rng(0).permutation(adata.obs["donor"].unique())
        half = adata.obs["donor"].isin(donors[::2]).to_numpy()
        checks = [holds(adata[~cells], genes) for cells in (half, ~half) for genes in find(adata[cells].copy())]
        report(f"halves: {label}", f"{sum(checks)} of {len(checks)} hold")
        held += checks
    report("halves: in all", f"{sum(held)} of {len(held)} hold")


def sizes():
    report("the first call of the process", f"{seconds(partial(find, timing_data(3000)), 1):.2f} s")
    for n_cells in (3000, 30_000):
        report(f"{n_cells:,} × 2,000", f"{seconds(partial(find, timing_data(n_cells))):.2f} s")
    report("velmeshev by cell type", f"{seconds(partial(find, real('velmeshev'), groupby='cell_type')):.2f} s")
    adata = large_matrix(100_000, 20_000, 0.1, n_modules=10)
    for max_cells in (20_000, None):
        time, peak = measure(partial(find, adata, max_cells=max_cells))
        report(f"100,000 × 20,000, max_cells={max_cells}", f"{time:.1f} s, {peak:.2f} GB more")


def write_atlas(path):
    large_matrix(1_000_000, 5000, 0.05, n_modules=5, n_donors=1000).write_h5ad(path)


def search_atlas(path):
    adata = ad.read_h5ad(path, backed="r")
    before = psutil.Process().memory_info().rss / 1e9
    time, peak = measure(partial(find, adata, n_jobs=2))
    found = len(cepip.get.program_summary(adata))
    report("a million cells on disk, two threads", f"{time:.1f} s, {before + peak:.2f} GB in all, {found} programs")


def disk():
    with tempfile.TemporaryDirectory() as folder:
        for work in (write_atlas, search_atlas):
            process = multiprocessing.get_context("spawn").Process(target=work, args=(f"{folder}/atlas.h5ad",))
            process.start()
            process.join()


def peers():
    folder, scores = Path(sys.argv[-1]), {}
    data = {f"{name}_{seed}": partial(TRUTHS[name], seed) for name, seed in product(TRUTHS, PEER_SEEDS)}
    for name, draw in (data | {f"timing_{size}": partial(timing_data, size) for size in (3000, 30_000)}).items():
        if not (path := folder / f"{name}.h5ad").exists():
            draw().write_h5ad(path)
        adata, truth = ad.read_h5ad(path), name.split("_")[0]
        results = {out.name.split("_")[0]: json.loads(out.read_text()) for out in folder.glob(f"*_{name}.json")}
        if truth == "timing":
            report(name, {peer: round(result["seconds"], 1) for peer, result in results.items()})
            continue
        for method, result in (results | {"cepip": {"programs": find(adata)}}).items():
            scores.setdefault(f"{truth}: {method}", []).append(score(adata.uns["truth"], result["programs"]))
    for label, values in scores.items():
        report_scores(label, values)


if __name__ == "__main__":
    for study in (independent, truths, halves, sizes, disk, peers):
        if study.__name__ in sys.argv:
            study()
