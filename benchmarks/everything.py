"""Every public function at three sizes: `everything.py [csr|csc|dense] [DONORS] [CELLS ...]`, with 0 for no donors.

Each cell of the table is seconds / GB. The first column of a run includes imports and loading the kernels.
"""

from common import measure  # isort: skip

import sys
import tempfile
from functools import partial
from io import BytesIO
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

import cepip
from cepip._cli import main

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
    adata.write_h5ad(folder / "data.h5ad")
    options = ["--goi", "GOI", "--out", str(folder / "run"), "--quiet", *["--donor-key", "donor"] * bool(donors)]
    yield "cepip run", partial(main, ["run", str(folder / "data.h5ad"), *options])


def draw(plot, adata):
    plot(adata, show=False).figure.savefig(BytesIO(), format="pdf")
    plt.close("all")


table = {}
for n_cells in map(int, sizes or (1000, 30_000, 300_000)):
    adata = cepip.datasets.simulate(n_cells, 500, min(max(int(n_donors), 2), n_cells // 20), rng=n_cells)
    convert = {"csr": "tocsr", "csc": "tocsc", "dense": "toarray"}[storage]
    adata.X, adata.layers["counts"] = (getattr(matrix, convert)() for matrix in (adata.X, adata.layers["counts"]))
    with tempfile.TemporaryDirectory() as scratch:
        wanted = (
            (name, call)
            for name, call in calls(adata, Path(scratch))
            if donors or name.split(".")[-1] not in NEED_DONORS
        )
        table[n_cells] = {name: "{:.2f} / {:.2f}".format(*measure(call)) for name, call in wanted}
print(pd.DataFrame(table).to_string())
