"""The method from 13,000 to 1.3 million cells and over 100 levels, and plots of a million cells."""

from common import atlas_like, measure, report, seconds  # isort: skip

from io import BytesIO

import matplotlib.pyplot as plt
import numpy as np

import cepip
from cepip._pipeline.start import later_steps
from cepip._pipeline.step import Run, SubsetCells, advance
from cepip._pipeline.steps.fit import FitStep


def run(adata, **options):
    return lambda: cepip.tl.cepip(adata, "x", "y", donor_key="donor", **options)


run(atlas_like(5000))()
adata = atlas_like(1_000_000, 1000)
for label, options in {"without CMRF": {"cmrf": False}, "one thread": {}, "two threads": {"n_jobs": 2}}.items():
    report(f"a million cells, 1,000 donors, {label}", "{:.1f} s, {:.2f} GB".format(*measure(run(adata, **options))))
cepip.tl.class_tests(adata)
plt.switch_backend("agg")
for name in ("fit", "overview", "band", "rskfcv"):
    pdf = BytesIO()
    time = seconds(
        lambda name=name, pdf=pdf: getattr(cepip.pl, name)(adata, show=False).figure.savefig(pdf, format="pdf"), 1
    )
    report(f"pl.{name} of those cells, as PDF", f"{time:.1f} s, {pdf.tell() / 1e6:.1f} MB")

before = None
for n_cells, seeds in ((13_000, 5), (130_000, 5), (1_300_000, 2)):
    times, removed = [], []
    for seed in range(seeds):
        adata = atlas_like(n_cells, seed=seed)
        times.append(seconds(run(adata), 1))
        removed.append(cepip.get.summary(adata).eval("n_removed / n_candidates")[0])
    growth = f", {np.mean(times) / before:.1f}x the size before" if before else ""
    report(f"{n_cells:,} cells ({np.mean(removed):.0%} of candidates removed)", f"{np.mean(times):.2f} s{growth}")
    before = np.mean(times)

for n_cells in (100_000, 300_000):
    adata = atlas_like(n_cells)
    usual = seconds(run(adata))
    adata.obs["y"] = adata.obs["x"] ** 1.5 + np.random.default_rng(0).normal(0, 0.05, n_cells)
    report(f"{n_cells:,} cells of a tight relation; of the usual one", f"{seconds(run(adata)):.2f} s; {usual:.2f} s")

adata = atlas_like(100_000, 20)
adata.obs["level"] = np.arange(adata.n_obs) % 100
arrays = [
    SubsetCells(part["x"].to_numpy(), part["y"].to_numpy(), part["donor"].to_numpy(int))
    for _, part in adata.obs.groupby("level")
]
steps = [FitStep(), *(step() for step in later_steps(skcs=True, cmrf=True))]
plain = seconds(lambda: [advance(Run(cells, steps[0], cells.y), steps, n_threads=1) for cells in arrays])
grouped = seconds(run(adata, groupby="level"))
report("100 levels of 1,000 cells", f"{grouped:.2f} s, {grouped / plain:.2f}x the same on arrays")
