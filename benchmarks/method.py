"""The method on `atlas_13k`, its parts, and the first call. Times mgcv beside it if `Rscript` is on the path."""

from common import ATLAS_13K, atlas_13k, atlas_like, report, seconds  # isort: skip

import os
import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from scipy.stats import kendalltau

import cepip
from cepip._core.ranks.concordance import concordance
from cepip._core.ranks.order import rank

R_WHOLE, R_ONE_FIT, R_CLASS_TESTS = 737, 2.36, 200

FIRST_CALL = """
import time, anndata, numpy as np, scanpy
start = time.perf_counter()
import cepip
imported = time.perf_counter() - start
rng = np.random.default_rng(0)
x = rng.gamma(6, 0.5, 10_000)
adata = anndata.AnnData(np.abs([x, np.tanh(x - 3) + 2 + rng.normal(0, 0.3, x.size)]).T.copy())
adata.obs["donor"] = rng.integers(80, size=x.size)
start = time.perf_counter()
cepip.tl.cepip(adata, "0", "1", donor_key="donor")
print(imported, time.perf_counter() - start)
"""


def run(adata, **options):
    return lambda: cepip.tl.cepip(adata, "x", "y", donor_key="donor", **options)


def fit(adata, **options):
    return lambda: cepip.tl.fit(adata, "x", "y", donor_key="donor", **options)


adata = atlas_13k()
run(adata)()
one, two, search = seconds(run(adata), 9), seconds(run(adata, n_jobs=2), 9), seconds(fit(adata), 21)
scale = 1.0
if shutil.which("Rscript"):
    command = ["Rscript", Path(__file__).with_name("mgcv_times.R"), ATLAS_13K / "cells.csv.gz"]
    one_fit, mgcv_search = map(float, subprocess.check_output(command).split())
    scale = one_fit / R_ONE_FIT
    report("mgcv: one fit; the k search", f"{one_fit:.2f} s; {mgcv_search:.1f} s, {mgcv_search / search:,.0f}x tl.fit")
report("tl.cepip, atlas_13k, one thread", f"{one:.3f} s, {scale * R_WHOLE / one:,.0f}x R")
report("tl.cepip, atlas_13k, two threads", f"{two:.3f} s, {one / two:.2f}x one thread")
report("tl.fit (the k search)", f"{1e3 * search:.1f} ms")
few, many = (seconds(fit(atlas_like(13_331, n_donors)), 21) for n_donors in (80, 1000))
report("tl.fit, 1,000 donors against 80", f"{many / few:.2f}x")
adata.obs["batch"] = (np.arange(adata.n_obs) % 200).astype(str)
report("tl.fit, a batch of 200 levels against none", f"{seconds(fit(adata, covariates='batch'), 9) / search:.1f}x")
run(adata)()
cepip.tl.class_tests(adata, jt_permutations=1, hoeffding_permutations=1)
tests = seconds(lambda: cepip.tl.class_tests(adata))
report("tl.class_tests", f"{tests:.2f} s, {scale * R_CLASS_TESTS / tests:,.0f}x R")
if find_spec("pygam"):
    report('tl.cepip with smoother="pygam"', f"{seconds(run(adata, smoother='pygam'), 1):.1f} s")

x, y = atlas_like(1_000_000).obs[["x", "y"]].to_numpy().T.copy()
ours, scipys = seconds(lambda: concordance(rank(x), rank(y))), seconds(lambda: kendalltau(x, y))
report("SKCS scores, a million cells", f"{ours:.2f} s, {ours / scipys:.2f}x scipy.stats.kendalltau")

with tempfile.TemporaryDirectory() as cache:
    for label in ("first call ever", "first call in a later process"):
        output = subprocess.check_output(
            [sys.executable, "-c", FIRST_CALL], env=os.environ | {"NUMBA_CACHE_DIR": cache}
        )
        imported, called = map(float, output.split())
        report(label, f"{called:.2f} s (import cepip: {imported:.3f} s)")
