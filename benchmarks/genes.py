"""The screen and differential expression beside their fastest peers, on real and simulated matrices. Needs `illico`."""

from common import large_matrix, measure, real, report, seconds  # isort: skip

import anndata as ad
import illico
import numpy as np
import scanpy as sc
from loguru import logger
from scipy.stats import rankdata

import cepip


def against_illico(adata, repeats):
    """Time one contrast by cell, and illico's test of the same cells and genes, with their subsetting."""
    ours = seconds(lambda: cepip.tl.deg(adata, "PostIP_vs_PreIP", unit="cell"), repeats)
    genes = np.sort(adata.var_names.get_indexer(cepip.get.deg(adata)["gene"]))

    def theirs():
        cells = adata.obs["cepip_group"].isin(["PostIP", "PreIP"]).to_numpy()
        same = ad.AnnData(adata.X[cells][:, genes], adata.obs.loc[cells, ["cepip_group"]].astype(str))
        illico.asymptotic_wilcoxon(same, is_log1p=True, group_keys="cepip_group", reference="PreIP", n_threads=1)

    return f"{ours:.3f} s, {seconds(theirs, repeats) / ours:.2f}x illico"


def sparse_product(values, rs):
    """Return the pairs that pass Spearman's threshold alone, by one product of ranks whose zeros stay zero."""
    ranks, n = values.tocsc().astype(np.float32), values.shape[0]
    detected = np.diff(ranks.indptr)
    for start, stop in zip(ranks.indptr[:-1], ranks.indptr[1:], strict=True):
        ranks.data[start:stop] = rankdata(ranks.data[start:stop]) + (n - (stop - start) - 1) / 2
    gois = ranks[:, detected >= 0.25 * n].toarray(order="C")
    gois -= gois.mean(axis=0)
    gois /= np.linalg.norm(gois, axis=0)
    sums, squares = (np.ravel(each.sum(axis=0, dtype=float)) for each in (ranks, ranks.power(2)))
    return np.nonzero(np.abs(ranks.T @ gois) > rs * np.sqrt(squares - sums**2 / n)[:, None])


def against_product(label, adata, repeats):
    theirs = seconds(lambda: sparse_product(adata.X, 0.3), repeats)
    for name, thresholds in (("default thresholds", {}), ("rs=0.3", {"rs": 0.3, "tau": 0.2})):
        ours = seconds(lambda thresholds=thresholds: cepip.tl.screen(adata, **thresholds), repeats)
        report(f"{label}: screen of all GOIs, {name}", f"{ours:.2f} s, {theirs / ours:.2f}x a sparse product")


logger.remove()
sc.settings.n_jobs = 1
adata = real("velmeshev")
time = seconds(lambda: cepip.tl.screen(adata, "LSAMP", donor_key="donor"), 5)
report("velmeshev: screen of LSAMP", f"{time:.3f} s")
against_product("velmeshev", adata, 3)
time = seconds(lambda: cepip.tl.screen(adata, "MT-CO3", donor_key="donor", method="adjusted"), 5)
report("velmeshev: adjusted screen of MT-CO3", f"{time:.3f} s")
cepip.tl.cepip(adata, "LSAMP", donor_key="donor", expressed_only=True)
time = seconds(lambda: cepip.tl.deg(adata), 5)
report("velmeshev: four contrasts by donor", f"{time:.3f} s")
report("velmeshev: one contrast by cell", against_illico(adata, 9))

for name in ("kang_paired", "onek1k"):
    against_product(name, real(name), 3)
against_product("30,000 x 10,000", large_matrix(30_000, 10_000, 0.1, n_modules=20), 1)

adata = large_matrix(100_000, 20_000, 0.1, n_modules=50)
report("100,000 x 20,000", f"{adata.X.nnz / 1e6:.0f} million non-zeros, {adata.X.nnz * 8 / 1e9:.1f} GB")
time, peak = measure(lambda: cepip.tl.screen(adata, n_jobs=2))
n_gois = cepip.get.summary(adata, key="cepip_screen")["n_gois_screened"][0]
report(f"screen of {n_gois:,} GOIs, two threads", f"{time:.1f} s, {peak:.2f} GB")
report("screen of one GOI", "{:.1f} s, {:.2f} GB".format(*measure(lambda: cepip.tl.screen(adata, "g0"))))
time, peak = measure(lambda: cepip.tl.screen(adata, "g0", donor_key="donor", method="adjusted", key_added="adjusted"))
report("adjusted screen of one GOI", f"{time:.1f} s, {peak:.2f} GB")
cepip.tl.cepip(adata, "g0", cepip.get.partners(adata, "g0"), donor_key="donor")
report("four contrasts by donor", "{:.1f} s, {:.2f} GB".format(*measure(lambda: cepip.tl.deg(adata))))
report("one contrast by cell", against_illico(adata, 1))
