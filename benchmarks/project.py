"""`tl.project`: `project.py errors` (needs the real data), `project.py halves` or `project.py speed`."""

from common import large_matrix, measure, report  # isort: skip

import sys
import tempfile
from pathlib import Path

import anndata as ad
import dask.array as da
import numpy as np
import pandas as pd
from populations import population
from scipy import sparse

import cepip

from lookalike import lookalike

SIZE = 9


def template(name, cell_type):
    adata = population(name, cell_type)
    adata.X = adata.layers.pop("counts")
    return adata


def with_tied_donors(adata, genes, seed):
    """Thin some genes by one share for each donor, up to sevenfold apart, so that only the donors tie them."""
    rng, counts = np.random.default_rng(seed), adata.layers["counts"].toarray()
    donor, at = pd.factorize(adata.obs["donor"])[0], adata.var_names.get_indexer(genes)
    counts[:, at] = rng.binomial(counts[:, at].astype(int), np.exp(-2 * rng.random(donor.max() + 1))[donor, None])
    adata.X = sparse.csr_matrix(np.log1p(counts / adata.obs[["total_counts"]].to_numpy() * 1e4))
    return adata


def errors(n_runs=100):
    """Project a planted relation, and its program, on cells with and without it."""
    templates = {"velmeshev": "Microglia", "onek1k": "monoc", "microglia": None}
    for name, cell_type in templates.items():
        cells, rows = template(name, cell_type), []
        for run in range(n_runs):
            if run % 10 == 0:
                reference = lookalike(cells, run, n_genes=500, programs=[SIZE], strength=1)
                genes = reference.var_names[reference.var["program"] == 0].tolist()
                cepip.tl.cepip(reference, genes[0], genes[1:], donor_key="donor", skcs=False, cmrf=False)
                cepip.tl.programs(reference, donor_key="donor")
            planted = lookalike(cells, 1000 + run, n_genes=500, programs=[SIZE])
            # The same places among the abundant genes are planted, whose names differ with the seed.
            own = planted.var_names[planted.var["program"] == 0].tolist()
            swap = dict(zip(own, genes, strict=True))
            swap |= dict(zip(set(genes) - set(own), set(own) - set(genes), strict=True))
            planted.var_names = [swap.get(gene, gene) for gene in planted.var_names]
            cases = {
                "depth": lookalike(cells, 2000 + run, n_genes=500, donor_means=False),
                "donors": with_tied_donors(lookalike(cells, 3000 + run, n_genes=500), genes, run),
                "planted": planted,
            }
            for case, adata in cases.items():
                for key in ("cepip", "cepip_programs"):
                    cepip.tl.project(adata, reference, key=key, scale="rank")
                    row = cepip.get.project(adata, key=key).iloc[0]
                    covers = row["ci_low"] <= 0 <= row["ci_high"]
                    rows.append((case, key, row["replicates"], row["donor_pval"] <= 0.05, covers))
        table = pd.DataFrame(rows, columns=["case", "key", "replicates", "by donors alone", "interval holds 0"])
        print(f"{name}, {cells.n_obs:,} cells, {cells.obs['donor'].nunique()} donors, {n_runs} runs")
        print(table.groupby(["case", "key"]).mean().round(3), flush=True)


def halves(n_runs=10):
    """How often the labels of a cohort's second half are those of one joint analysis."""
    rows, partners = [], [f"MOD{i}" for i in range(1, 9)]
    for n_cells in (2000, 10_000):
        for seed in range(n_runs):
            whole = cepip.datasets.simulate(n_cells, 100, 24, rng=seed)
            is_first = (whole.obs["donor"].cat.codes % 2 == 0).to_numpy()
            first, second, projected = (whole[cells].copy() for cells in (is_first, ~is_first, ~is_first))
            for adata in (whole, first, second):
                cepip.tl.cepip(adata, "GOI", partners, donor_key="donor")
            cepip.tl.project(projected, first)
            for label in ("cepip_ip_side", "cepip_group"):
                joint = whole.obs[label]
                apart = pd.concat([first.obs[label], second.obs[label]])[joint.index]
                rows.append(
                    (n_cells, label, np.mean(apart == joint), np.mean(projected.obs[label] == joint[~is_first]))
                )
    print(
        pd.DataFrame(rows, columns=["cells", "label", "two analyses", "projected"]).groupby(["cells", "label"]).mean()
    )


def speed():
    """Time a million cells × 1,000 genes, reading included."""
    reference, adata = large_matrix(20_000, 1000, 0.05, seed=1), large_matrix(1_000_000, 1000, 0.05, n_donors=1000)
    for each in (reference, adata):
        each.obs["total_counts"] = np.random.default_rng(0).lognormal(8, 0.3, each.n_obs).round()
    cepip.tl.cepip(reference, "g0", [f"g{i}" for i in range(1, 10)], donor_key="donor")
    cepip.tl.programs(reference, donor_key="donor")
    with tempfile.TemporaryDirectory() as folder:
        adata.write_h5ad(path := Path(folder) / "new.h5ad")
        lazy = ad.AnnData(da.from_array(adata.X, (50_000, -1), name=False, asarray=False), adata.obs.copy(), adata.var)
        for options in ({"scale": "absolute"}, {"scale": "rank"}, {"key": "cepip_programs"}):
            cepip.tl.project(adata[:5000].copy(), reference, **options)
            for storage, new in {"in memory": adata, "backed": ad.read_h5ad(path, "r"), "Dask": lazy}.items():
                found = measure(lambda new=new, options=options: cepip.tl.project(new, reference, **options))
                report(f"{storage}, {options}", "{:.2f} s, {:.2f} GB".format(*found))


if __name__ == "__main__":
    {"errors": errors, "halves": halves, "speed": speed}[sys.argv[1]]()
