"""Every public function at three sizes: `everything.py [csr|csc|dense] [DONORS] [CELLS ...]`, with 0 for no donors.

Each cell of the table is seconds / GB. The first size runs twice: cold, with imports and loading the kernels, and warm.
A command is a process of its own, whose memory is its peak.
"""

from common import measure, seconds  # isort: skip

import subprocess
import sys
import tempfile
from functools import partial
from io import BytesIO
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import psutil

import cepip

plt.switch_backend("agg")
storage, n_donors, *sizes = sys.argv[1:] + ["csr", "40"][len(sys.argv) - 1 :]
donors = {"donor_key": "donor"} if int(n_donors) else {}
NEED_DONORS = {"donor_shares", "associate", "compare", "diff_cscore", "donor", "pseudobulk"}
COUNTS = {"layer": "counts", "depth_key": "total_counts"}
NEEDED = {
    "partners": {"goi": "GOI"},
    "table": {"name": "curve"},
    "pseudobulk": {"layer": "counts"},
    "project": {"key": "projected"},
}


def calls(adata, folder):
    tools = {
        "programs": donors,
        "screen": donors,
        "check_partners": COUNTS,
        "scan": {"cmrf": False},
        "cscore": {"n_genes": 200, "covariates": "sex", **COUNTS},
        "diff_cscore": {"groupby": "sex", "n_genes": 50, **donors, **COUNTS},
        "cepip": {"goi": "GOI", **donors},
        "fit": {"goi": "GOI", "partners": [f"MOD{i}" for i in range(1, 9)], **donors},
        **{
            name: {} for name in ("inflection_point", "skcs", "band", "cmrf", "validate", "class_tests", "donor_shares")
        },
        "deg": {"unit": "donor" if donors else "cell"},
        "associate": {"outcomes": ["cognition", "diagnosis"], "covariates": "age"},
        "compare": {"variables": "diagnosis", "counts_layer": "counts"},
        "stability": {"n_resamples": 20, "with_module": False},
        "controls": {},
        "bend": {},
        "project": {"reference": adata, "key_added": "projected"},
    }
    for name, options in tools.items():
        yield f"tl.{name}", partial(getattr(cepip.tl, name), adata, **options)
    for name in cepip.get.__all__:
        yield f"get.{name}", partial(getattr(cepip.get, name), adata, **NEEDED.get(name, {}))
    for name in cepip.pl.__all__:
        yield f"pl.{name}", partial(draw, partial(getattr(cepip.pl, name), **NEEDED.get(name, {})), adata)
    yield "save", partial(cepip.save, adata, folder / "saved")


def commands(adata, folder):
    adata.write_h5ad(folder / "data.h5ad")
    by_donor = ["--donor-key", "donor", "--compare", "diagnosis"] * bool(donors)
    runs = {"--goi": ["--goi", "GOI"], "": [], "--reference": ["--reference", folder / "run" / "05_annotated.h5ad"]}
    for name, flags in runs.items():
        command = ["-m", "cepip", "run", folder / "data.h5ad", "--out", folder / f"run{name}", *flags, *by_donor]
        process, sizes = psutil.Popen([sys.executable, *command, "--quiet"], stdout=subprocess.DEVNULL), [0]
        time = seconds(partial(watch, process, sizes), 1)
        yield f"cepip run {name}", f"{time:.2f} / {max(sizes) / 1e9:.2f}"


def watch(process, sizes):
    while True:
        try:
            assert process.wait(0.02) == 0
            return
        except psutil.TimeoutExpired:
            sizes.append(process.memory_info().rss)


def draw(plot, adata):
    plot(adata, show=False).figure.savefig(BytesIO(), format="pdf")
    plt.close("all")


table = {}
sizes = [int(size) for size in sizes or (1000, 30_000, 300_000)]
for column, n_cells in {"cold": sizes[0], **{size: size for size in sizes}}.items():
    adata = cepip.datasets.simulate(n_cells, 500, min(max(int(n_donors), 2), n_cells // 20), rng=n_cells)
    convert = {"csr": "tocsr", "csc": "tocsc", "dense": "toarray"}[storage]
    adata.X, adata.layers["counts"] = (getattr(matrix, convert)() for matrix in (adata.X, adata.layers["counts"]))
    adata.obsm["X_umap"] = np.random.default_rng(0).normal(size=(n_cells, 2))
    plain = adata.copy()
    with tempfile.TemporaryDirectory() as scratch:
        wanted = (
            (name, call)
            for name, call in calls(adata, Path(scratch))
            if donors or name.split(".")[-1] not in NEED_DONORS
        )
        table[column] = {name: "{:.2f} / {:.2f}".format(*measure(call)) for name, call in wanted}
        table[column] |= dict(commands(plain, Path(scratch))) if column != "cold" else {}
print(pd.DataFrame(table, table[sizes[0]]).to_string())
