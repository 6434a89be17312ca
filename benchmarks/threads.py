"""The main tools with `n_jobs` of 1, 2 and the default, in processes that differ in BLAS's threads and in scanpy.

Each cell of the table is wall / CPU seconds. Fails if any result differs in any bit, or a setting is left changed.
"""

import gc
import hashlib
import json
import os
import subprocess
import sys
import time
import warnings
from functools import partial
from importlib import import_module

PINS = ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"]
PROCESSES = {
    # Whether BLAS is pinned, the imports, and `n_jobs`.
    "pinned": (True, ["cepip.tl"], [1, 2]),
    "free": (False, ["cepip.tl"], [1, 2, None]),
    "scanpy first": (False, ["scanpy", "cepip.tl"], [None]),
    "scanpy last": (False, ["cepip.tl", "scanpy"], [None]),
}


def calls():
    """Return the data, and each tool with the key of its result."""
    from cepip import datasets, tl

    adata = datasets.simulate(8000, 1000, 24, rng=0)
    donors, counts = {"donor_key": "donor"}, {"layer": "counts", "depth_key": "total_counts"}
    pair = {"goi": "GOI", "partners": [f"MOD{i}" for i in range(1, 9)], **donors}
    return adata, {
        "screen": (partial(tl.screen, **donors), "cepip_screen"),
        "scan": (partial(tl.scan, cmrf=False), "cepip_scan"),
        "fit": (partial(tl.fit, **pair), "cepip"),
        "cepip, groupby": (partial(tl.cepip, groupby="sex", **pair), "cepip"),
        "cepip": (partial(tl.cepip, **pair), "cepip"),
        "deg": (tl.deg, "cepip"),
        "stability": (partial(tl.stability, n_resamples=20, with_module=False), "cepip"),
        "programs": (partial(tl.programs, **donors), "cepip_programs"),
        "cscore": (partial(tl.cscore, n_genes=1000, **counts), "cscore"),
        "cscore, a covariate": (partial(tl.cscore, n_genes=400, covariates="age", **counts), "cscore"),
        "diff_cscore": (partial(tl.diff_cscore, groupby="sex", **donors, **counts), "diff_cscore"),
    }


def contents(value):
    """Yield every bit of a stored result."""
    import numpy as np

    if hasattr(value, "items"):
        for _, item in value.items():
            yield from contents(item if hasattr(item, "columns") or isinstance(item, dict) else np.asarray(item))
    else:
        yield repr(value.tolist()).encode() if value.dtype == object else value.tobytes()


def settings():
    import numba
    from threadpoolctl import threadpool_info

    blas = {library["filepath"]: library["num_threads"] for library in threadpool_info()}
    return blas | {"numba's threads have started": numba.np.ufunc.parallel._is_initialized}


def child(name):
    warnings.simplefilter("ignore")
    _, modules, choices = PROCESSES[name]
    for module in modules:
        import_module(module)
    (adata, tools), rows = calls(), []
    before = settings()
    gc.disable()  # as timeit does: one collection can take longer than a call
    for label, (tool, key) in tools.items():
        tool(adata)  # loads the kernels
        for n_jobs in choices:
            wall, cpu = time.perf_counter(), time.process_time()
            tool(adata, n_jobs=n_jobs)
            times = f"{time.perf_counter() - wall:.2f} / {time.process_time() - cpu:.2f}"
            digest = hashlib.sha256(b"".join(contents({"uns": adata.uns[key], "obsm": adata.obsm.get(key, {})})))
            rows.append({"tool": label, "run": f"{name}, {n_jobs}", "times": times, "result": digest.hexdigest()})
    if not before.items() <= settings().items():
        sys.exit(f"The settings were {before}, and are now {settings()}.")
    print(json.dumps(rows))


def main():
    import pandas as pd

    rows, free = [], {name: value for name, value in os.environ.items() if name not in PINS}
    for name, (is_pinned, _, _) in PROCESSES.items():
        env = free | dict.fromkeys(PINS if is_pinned else [], "1")
        rows += json.loads(subprocess.check_output([sys.executable, __file__, name], env=env))
    runs = pd.DataFrame(rows)
    table = runs.pivot_table("times", "tool", "run", "first", sort=False)
    table["results"] = runs.groupby("tool")["result"].nunique()
    print(table.to_string())
    if (table["results"] > 1).any():
        sys.exit("Results depend on the threads.")


if __name__ == "__main__":
    child(sys.argv[1]) if sys.argv[1:] else main()
