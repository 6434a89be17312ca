"""A file of 1,000,000 × 5,000 with 250 million non-zeros, backed and in memory. Each figure has its own process."""

from common import large_matrix, measure, report  # isort: skip

import multiprocessing
import sys
import tempfile
from pathlib import Path

import anndata as ad

import cepip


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
    for label, (time, peak) in results.items():
        report(f"{'backed' if backed else 'in memory'}: {label}", f"{time:.1f} s, {peak:.2f} GB more")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        path = Path(sys.argv[1] if len(sys.argv) > 1 else f"{folder}/atlas.h5ad")
        for work, arguments in [(write, ())] * (not path.exists()) + [(run, (None,)), (run, ("r",))]:
            process = multiprocessing.get_context("spawn").Process(target=work, args=(path, *arguments))
            process.start()
            process.join()
