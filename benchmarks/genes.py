"""The screen and differential expression, on `velmeshev` and on a simulated 100,000 × 20,000 matrix."""

from common import large_matrix, measure, real, report, seconds  # isort: skip

import numpy as np
import scanpy as sc

import cepip

R_SCREEN_ALL, R_SCREEN_ONE, R_DEG_DONOR = 43.3, 24.5, 8.0


def against_scanpy(adata, repeats):
    """Time one contrast by cell, and scanpy's test of the same cells and genes."""
    ours = seconds(lambda: cepip.tl.deg(adata, "PostIP_vs_PreIP", unit="cell"), repeats)
    same = adata[adata.obs["cepip_group"].isin(["PostIP", "PreIP"]), cepip.get.deg(adata)["gene"]].copy()
    options = {"groups": ["PostIP"], "reference": "PreIP", "method": "wilcoxon", "tie_correct": True}
    theirs = seconds(lambda: sc.tl.rank_genes_groups(same, "cepip_group", **options), repeats)
    return f"{ours:.2f} s, {theirs / ours:.1f}x scanpy"


sc.settings.n_jobs = 1
adata = real("velmeshev")
for label, goi, r in (("all GOIs", None, R_SCREEN_ALL), ("LSAMP", "LSAMP", R_SCREEN_ONE)):
    time = seconds(lambda goi=goi: cepip.tl.screen(adata, goi, donor_key="donor"), 5)
    report(f"velmeshev: screen of {label}", f"{time:.3f} s, {r / time:.0f}x R")
time = seconds(lambda: cepip.tl.screen(adata, "MT-CO3", donor_key="donor", method="adjusted"), 5)
report("velmeshev: adjusted screen of MT-CO3", f"{time:.3f} s")
cepip.tl.cepip(adata, "LSAMP", donor_key="donor", expressed_only=True)
time = seconds(lambda: cepip.tl.deg(adata), 5)
report("velmeshev: four contrasts by donor", f"{time:.3f} s, {R_DEG_DONOR / time:.0f}x R")
report("velmeshev: one contrast by cell", against_scanpy(adata, 3))

adata = large_matrix(100_000, 20_000, 0.1, n_modules=50)
report("100,000 x 20,000", f"{adata.X.nnz / 1e6:.0f} million non-zeros, {adata.X.nnz * 8 / 1e9:.1f} GB")
time, peak = measure(lambda: cepip.tl.screen(adata, n_jobs=2))
n_gois = cepip.get.summary(adata, key="cepip_screen")["n_gois_screened"][0]
report(f"screen of {n_gois:,} GOIs, two threads", f"{time:.1f} s, {peak:.2f} GB")
report("screen of one GOI", "{:.1f} s, {:.2f} GB".format(*measure(lambda: cepip.tl.screen(adata, "g0"))))
time, peak = measure(lambda: cepip.tl.screen(adata, "g0", donor_key="donor", method="adjusted", key_added="adjusted"))
report("adjusted screen of one GOI", f"{time:.1f} s, {peak:.2f} GB")
shallow = adata.copy()
shallow.X.data[np.random.default_rng(0).random(adata.X.nnz) < 0.3] = 0
shallow.X.eliminate_zeros()
time = seconds(lambda: cepip.tl.fit(shallow, "g0", donor_key="donor"), 1)
rule = cepip.get.summary(shallow)["partner_rule"][0]
report("tl.fit with 30% of the entries dropped", f"{time:.1f} s, by the {rule} rule")
cepip.tl.cepip(adata, "g0", cepip.get.partners(adata, "g0"), donor_key="donor")
report("four contrasts by donor", "{:.1f} s, {:.2f} GB".format(*measure(lambda: cepip.tl.deg(adata))))
report("one contrast by cell", against_scanpy(adata, 1))
