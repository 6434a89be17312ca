"""Errors, power and speed of CS-CORE by donor.

`python cscore_donors.py [errors|shuffled|power|real_arms|real_power|within|speed]`
"""

from common import from_columns, real, report  # isort: skip

import sys
import time
import tracemalloc
from functools import cache
from itertools import product

import anndata as ad
import numpy as np
import pandas as pd
import perturb
from cscore import simulate as sparse_counts
from deg import real_populations, report_over_populations, split_within_donors
from scipy import sparse

import cepip

from lookalike import lookalike

COUNTS = {"layer": "counts", "depth_key": "total_counts"}
CELL_TYPES = {"velmeshev": "AST-FB", "onek1k": "cd4nc"}
DESIGNS = ("unpaired", "paired")
PROGRAM, NOISE, STRENGTH = 15, 0.2, 0.6


@cache
def cells_of(name):
    adata = real(name)
    adata = adata[adata.obs["cell_type"] == CELL_TYPES[name]].copy()
    adata.X = adata.layers["counts"]
    return adata[:, np.argsort(-np.asarray(adata.X.sum(axis=0)).ravel(), kind="stable")[:2000]].copy()


def study(
    source, n_donors, seed, *, design="unpaired", differs=None, n_genes=100, cells_per_donor=150, spread=1, high=False
):
    """Return two groups with real depths and donors' gene means, very unequal donors, and one program of 15 genes."""
    rng, cells = np.random.default_rng(seed), cells_of(source)
    genes = rng.permutation(200)
    genes = genes[np.argsort((genes < 5) | (genes >= 65), kind="stable") if high else slice(None)][:n_genes]
    counts, depths = cells.X[:, genes].toarray(), cells.obs["total_counts"].to_numpy(float)
    people = list(cells.obs.groupby("donor", observed=True).indices.values())
    n_both = {"unpaired": 0, "mixed": n_donors // 2, "paired": n_donors}[design]
    parts, rows = [], []
    for donor in range(n_donors):
        own = people[rng.integers(len(people))]
        rates = (counts[own].sum(axis=0) + 2000 * counts.sum(axis=0) / depths.sum()) / (depths[own].sum() + 2000)
        strength = STRENGTH * (rng.lognormal(0, 0.3) if differs == "donors' coupling" else 1)
        for group in (0, 1) if donor < n_both else (donor % 2,):
            change = differs if group else None
            size = 2 + int(
                cells_per_donor * rng.lognormal(-(spread**2) / 2, spread) / (4 if change == "cell numbers" else 1)
            )
            depth = rng.choice(depths[own], size) * (2 if change == "depth" else 1)
            mean = depth[:, None] * rates * rng.gamma(1 / NOISE, NOISE, (size, n_genes))
            if change != "coupling":
                mean[:, :PROGRAM] *= rng.lognormal(-(strength**2) / 2, strength, (size, 1))
            parts.append(rng.poisson(mean * (3 if change == "abundance" else 1)))
            rows.append(pd.DataFrame({"donor": donor, "group": group, "total_counts": depth}))
    layers = {"counts": sparse.csr_matrix(np.vstack(parts), dtype=np.float32)}
    return ad.AnnData(layers["counts"], from_columns(**pd.concat(rows)).obs, layers=layers)


def compared(adata, **options):
    cepip.tl.diff_cscore(adata, "group", donor_key="donor", **COUNTS, **options)
    return cepip.get.cscore_pairs(adata, key="diff_cscore")


def in_program(pairs):
    return (pairs["gene_1"].astype(int) < PROGRAM) & (pairs["gene_2"].astype(int) < PROGRAM)


def rates(pairs):
    p = pairs["pval"].dropna()
    return f"{(p < 0.05).mean():.3f} {(p < 0.001).mean():.4f}, untested {1 - len(p) / len(pairs):.3f}"


def errors():
    """No pair differs, so the intervals cover one less the errors at 0.05."""
    cases = [("unpaired", differs) for differs in (None, "depth", "abundance", "cell numbers", "donors' coupling")]
    for source in CELL_TYPES:
        for n_donors, repeats in ((8, 30), (24, 10), (200, 3)):
            for design, differs in (*cases, ("paired", None), ("mixed", None)):
                studies = (study(source, n_donors, seed, design=design, differs=differs) for seed in range(repeats))
                pairs = pd.concat(map(compared, studies))
                label = f"{source}, {n_donors} donors, {design}, differing in {differs or 'nothing'}"
                report(label, f"{rates(pairs)}; the program's {rates(pairs[in_program(pairs)])}")


def shuffled():
    rng = np.random.default_rng(0)
    for source in CELL_TYPES:
        cells = cells_of(source)[:, :200].copy()
        donors = np.asarray(cells.obs["donor"].unique())
        for n_donors in (8, len(donors)):
            tables = []
            for _ in range(30):
                chosen = rng.permutation(donors)[:n_donors]
                cells.obs["group"] = cells.obs["donor"].isin(chosen[::2])
                tables.append(compared(cells, mask_obs=cells.obs["donor"].isin(chosen)))
            with_any = np.mean([(table["pval_adj"] < 0.05).any() for table in tables])
            report(
                f"{source}, {n_donors} real donors, shuffled", f"{rates(pd.concat(tables))}; any at FDR {with_any:.2f}"
            )


def power():
    """Plant the program in the first group only: in genes ranked 6 to 65 by counts, as `lookalike` does, or in any."""
    shared = np.expm1(STRENGTH**2)
    truth = -shared / ((1 + shared) * (1 + NOISE) - 1)
    for source in CELL_TYPES:
        cases = (24, 0, True, 30), (24, 0, False, 6), (8, 1, True, 6), (24, 1, True, 6), (200, 1, True, 2)
        for n_donors, spread, high, repeats in cases:
            options = {"differs": "coupling", "n_genes": 200, "cells_per_donor": 300, "spread": spread, "high": high}
            pairs = pd.concat(compared(study(source, n_donors, seed, **options)) for seed in range(repeats))
            changed, found = pairs[in_program(pairs)], pairs[pairs["pval_adj"] < 0.05]
            tested = changed.dropna(subset="pval")
            covered = ((tested["ci_low"] < truth) & (truth < tested["ci_high"])).mean()
            text = f"found {(changed['pval_adj'] < 0.05).mean():.3f}, false {(~in_program(found)).mean():.3f}"
            report(
                f"{source}, {n_donors} donors, spread {spread}, {'high' if high else 'any'} genes",
                f"{text}, covered {covered:.3f}",
            )


def in_arms(cells, design, seed):
    """Deal out the donors or, for a paired design, each donor's cells."""
    return perturb.arms(cells, seed) if design == "unpaired" else split_within_donors(cells, seed)


def between_arms(cells):
    cepip.tl.diff_cscore(cells, "arm", groups=["a", "b"], donor_key="donor", depth_key="total_counts")
    return cepip.get.cscore_pairs(cells, key="diff_cscore")


def abundant_populations():
    """Yield each population and its neighbours with the 200 genes that are tested by default, most abundant first."""
    for name, cells, others in real_populations():
        genes = np.argsort(-np.asarray(cells.X.sum(axis=0)).ravel(), kind="stable")[:200]
        yield name, cells[:, genes].copy(), others[:, genes].copy()


def null_pairs(cells, others, change, seed):
    """Change the arm "b" in a way that leaves the genes' co-expression alone, and test the other genes."""
    is_b, changed = (cells.obs["arm"] == "b").to_numpy(), []
    if change == "ambient":
        cells = perturb.with_soup(cells, others, np.where(is_b, 0.15, 0.03), seed)
    elif change == "30 halved":
        changed = cells.var_names[:30]
        cells = perturb.thinned(cells, np.where(is_b, 0.5, 1), seed, changed)
    else:
        cells = perturb.thinned(cells, np.where(is_b, change, 1), seed)
    pairs = between_arms(cells)
    pairs = pairs[~pairs["gene_1"].isin(changed) & ~pairs["gene_2"].isin(changed)].dropna(subset="pval")
    return pairs.assign(abundant=among(pairs, cells.var_names.drop(changed)[:30]))


def among(pairs, genes):
    return pairs["gene_1"].isin(genes) & pairs["gene_2"].isin(genes)


def real_arms(repeats=20):
    """Errors where a change, such as one arm's depth against the other's, leaves co-expression alone.

    A bias would show first in the best measured pairs, so those of the 30 most abundant genes are also given alone.
    """
    rows = {}
    for name, cells, others in abundant_populations():
        for design, change in product(DESIGNS, (1, 0.7, 0.5, 0.25, "ambient", "30 halved")):
            runs = [null_pairs(in_arms(cells, design, seed), others, change, seed) for seed in range(repeats)]
            pairs = pd.concat(runs)
            rows[design, str(change), name] = {
                "at 0.05": (pairs["pval"] < 0.05).mean(),
                "at 0.001": (pairs["pval"] < 0.001).mean(),
                "abundant": (pairs["pval"][pairs["abundant"]] < 0.05).mean(),
                "any at FDR": np.mean([(run["pval_adj"] < 0.05).any() for run in runs]),
            }
    report_over_populations(rows)


def real_power(repeats=10):
    """Give 15 of the genes ranked 6 to 65 a shared factor in the arm "b": a cell keeps all their counts, or a fifth."""
    rows = {}
    for name, cells, _ in abundant_populations():
        for design, shallow in product(DESIGNS, ("neither", "a", "b")):
            runs = []
            for seed in range(repeats):
                rng, split = np.random.default_rng([seed, 9]), in_arms(cells, design, seed)
                genes = rng.choice(cells.var_names[5:65], PROGRAM, replace=False)
                keep = np.where(split.obs["arm"] == "b", rng.choice([0.2, 1], split.n_obs), 0.6)
                split = perturb.thinned(split, keep, seed, genes)
                split = perturb.thinned(split, np.where(split.obs["arm"] == shallow, 0.5, 1), seed + repeats)
                pairs = between_arms(split)
                runs.append(pairs[among(pairs, genes)])
            pairs = pd.concat(runs)
            rises = pairs["delta"] > 0
            rows[design, f"{shallow} at half the depth", name] = {
                "delta": pairs["delta"].mean(),
                "at 0.05": (rises & (pairs["pval"] < 0.05)).mean(),
                "at FDR": (rises & (pairs["pval_adj"] < 0.05)).mean(),
            }
    report_over_populations(rows)


def within():
    """`tl.cscore` on genes that are independent within each donor."""

    def tested(adata, donor_key):
        cepip.tl.cscore(adata, list(adata.var_names), donor_key=donor_key, **COUNTS)
        pairs = cepip.get.cscore_pairs(adata)
        return pairs if "program" in adata.var else pairs[~in_program(pairs)]

    for source in CELL_TYPES:
        for donor_key in (None, "donor"):
            pairs = tested(lookalike(cells_of(source), 0, n_genes=300), donor_key)
            report(
                f"{source}, look-alike, donor_key={donor_key}",
                f"{rates(pairs)}; {(pairs['pval_adj'] < 0.05).sum()} at FDR",
            )
        for n_donors, size in ((8, 150), (24, 150), (200, 150), (1000, 5)):
            studies = (study(source, n_donors, seed, n_genes=200, cells_per_donor=size) for seed in range(2))
            report(
                f"{source}, {n_donors} donors of about {size} cells",
                rates(pd.concat(tested(a, "donor") for a in studies)),
            )


def cost(tool, adata, *arguments, repeats=3, **options):
    """Return the least CPU time of some calls, and the GB that one more allocates at its peak."""
    times = []
    for repeat in range(repeats + 1):
        if repeat == repeats:
            tracemalloc.start()
        start = time.process_time()
        tool(adata, *arguments, genes=list(adata.var_names), depth_key="depth", n_jobs=1, **options)
        times.append(time.process_time() - start)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{min(times):.2f} s, {peak / 1e9:.3f} GB"


def speed():
    rng = np.random.default_rng(0)
    whole = sparse_counts(100_000)
    for name, n_levels in (("of_24", 24), ("of_200", 200), ("of_1000", 1000)):
        whole.obs[name] = pd.Categorical(rng.integers(n_levels, size=whole.n_obs))
    by_counts = np.argsort(-np.asarray(whole.X.sum(axis=0)).ravel())
    for n_cells, n_genes, goi in ((100_000, 20, None), (20_000, 500, None), (20_000, 2000, None), (20_000, 2000, "0")):
        adata = whole[:n_cells, np.sort(by_counts[:n_genes])].copy()
        for options in ({}, {"donor_key": "of_1000"}, {"covariates": "of_200"}):
            label = f"cscore, {n_cells:,} × {n_genes:,}{', one GOI' if goi else ''}, {options}"
            report(label, cost(cepip.tl.cscore, adata, goi=goi, repeats=2, **options))
    for adata, donors, repeats in ((whole[:7000, by_counts[:200]].copy(), "of_24", 3), (whole, "of_200", 0)):
        adata.obs["group"] = adata.obs[donors].cat.codes % 2
        label = f"diff_cscore, {adata.n_obs:,} × {adata.n_vars:,}, donors {donors}"
        report(label, cost(cepip.tl.diff_cscore, adata, "group", donor_key=donors, repeats=repeats))


if __name__ == "__main__":
    for name in sys.argv[1:] or ("errors", "shuffled", "power", "real_arms", "real_power", "within", "speed"):
        globals()[name]()
