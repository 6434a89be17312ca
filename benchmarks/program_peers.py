"""Find gene programs with Hotspot, py-hdWGCNA or cNMF, each from start to end as its tutorial does, on one thread.

Each can live in an environment of its own, without cepip:

    pip install hotspotsc "harmonypy>=2"
    pip install "py-hdwgcna[dtc]"
    pip install cnmf harmonypy==0.0.10 scikit-misc
    python program_peers.py PEER DATA.h5ad OUT.json

The data are those of `program_truths.py`. The seconds leave out imports and reading, but include numba's compiling.
"""

import os

os.environ |= {f"{library}_NUM_THREADS": "1" for library in ["OMP", "OPENBLAS", "MKL", "NUMBA"]}

import argparse
import importlib
import json
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import anndata as ad
import numpy as np
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler


def detected(adata):
    """Return a copy with the genes seen in over ten cells. Hotspot refuses genes that are constant."""
    return adata[:, adata.layers["counts"].getnnz(axis=0) > 10].copy()


def principal_components(adata, n_comps):
    return PCA(n_comps, svd_solver="randomized", random_state=0).fit_transform(
        StandardScaler().fit_transform(adata.X.toarray())
    )


def gene_lists(labels, unassigned):
    return [list(genes.index) for label, genes in labels.groupby(labels) if label != unassigned]


def hotspot(adata, min_size=8):
    """Follow the CD4 tutorial, with changes in Hotspot's favour.

    It gets 30 components rather than 10, which donors use up, and Harmony corrects them for donors. Modules may have 8
    genes rather than 20; at 5 the true ones break up. Neighbours are exact, which spares compiling pynndescent.
    """
    from harmonypy import run_harmony
    from hotspot import Hotspot

    adata = detected(adata)
    adata.obsm["pca"] = run_harmony(principal_components(adata, 30), adata.obs, "donor", ncores=1).Z_corr
    adata.layers["counts"] = adata.layers["counts"].tocsc()
    model = Hotspot(adata, layer_key="counts", model="danb", latent_obsm_key="pca", umi_counts_obs_key="total_counts")
    model.create_knn_graph(weighted_graph=False, n_neighbors=30, approx_neighbors=False)
    genes = model.compute_autocorrelations(jobs=1).query("FDR < 0.05").nlargest(500, "Z").index
    if len(genes) < min_size:
        return []
    model.compute_local_correlations(genes, jobs=1)
    return gene_lists(model.create_modules(min_gene_threshold=min_size), -1)


def hdwgcna(adata, min_size=5):
    """Follow the README, with metacells by donor, up to the modules. They may have 5 genes rather than 50.

    `target_metacells` is the default of the function that this method calls. The metacells cannot be seeded.
    """
    from py_hdWGCNA import HDWGCNA

    adata = detected(adata)
    adata.obsm["pca"] = principal_components(adata, 50)
    model = HDWGCNA(adata).setup_for_wgcna(wgcna_name="all")
    model.metacells_by_groups(group_by="donor", target_metacells=1000).normalize_metacells().set_dat_expr()
    model.test_soft_powers().construct_network(minModuleSize=min_size)
    return gene_lists(model.adata.uns["hdWGCNA"]["all"]["modules_df"].set_index("gene_name")["module"], "grey")


def cnmf_scores(adata, n_extra=2, n_iter=10):
    """Return scores, genes by factors, by the README's batch correction with donors as batches.

    cNMF is told K: the true number of programs and `n_extra`. For speed it has 10 replicates, not the README's 20.
    """
    from cnmf import Preprocess, cNMF

    k = len(adata.uns["truth"]) + n_extra
    counts = detected(adata)
    counts.X = counts.layers.pop("counts")
    with TemporaryDirectory() as folder:
        base = f"{folder}/data"
        Preprocess(random_seed=14).preprocess_for_cnmf(
            counts, harmony_vars=["donor"], n_top_rna_genes=counts.n_vars, makeplots=False, save_output_base=base
        )
        model = cNMF(folder, "run")
        model.prepare(
            f"{base}.Corrected.HVG.Varnorm.h5ad",
            tpm_fn=f"{base}.TP10K.h5ad",
            genes_file=f"{base}.Corrected.HVGs.txt",
            components=[k],
            n_iter=n_iter,
            seed=14,
        )
        model.factorize()
        model.combine()
        model.consensus(k, density_threshold=0.5, show_clustering=False, build_ref=False)
        return model.load_results(k, density_threshold=0.5)[1]


def top_genes(scores, cut, min_size=5):
    centred = scores - scores.median()
    is_top = centred > cut * 1.4826 * centred.abs().median()
    return [list(scores.index[column]) for column in is_top.to_numpy().T if np.sum(column) >= min_size]


def cnmf(adata, cut=8):
    """Return each factor's genes that score `cut` robust deviations above its median, if there are five or more.

    cNMF ranks genes but makes no sets. No cut from 2 to 15 had a better mean F1 in a trial on these truths.
    """
    return top_genes(cnmf_scores(adata), cut)


PEERS = {"hotspot": (hotspot, "hotspot"), "hdwgcna": (hdwgcna, "py_hdWGCNA"), "cnmf": (cnmf, "cnmf")}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    find, module = PEERS[arguments.peer]
    importlib.import_module(module)
    adata = ad.read_h5ad(arguments.data)
    start = time.perf_counter()
    programs = find(adata)
    arguments.out.write_text(json.dumps({"programs": programs, "seconds": time.perf_counter() - start}))
