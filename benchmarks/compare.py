"""`tl.compare` on look-alikes, and its speed: `compare.py [REPEATS] [null|power|speed ...]`. `arms.py` has real cells.

Look-alikes have the depths and gene means of OneK1K's T cells. A pool of donors is simulated once, each with a sample
in two groups, and every repeat draws a cohort from it. The true difference is 0, so coverage is 1 less the errors at
0.05, except under `power`, where it is of the pool's own difference. Naming traits, as in `1000 null coupling`,
runs only those.
"""

from common import SHARED, large_matrix, report, seconds  # isort: skip

import sys
from dataclasses import dataclass
from functools import cache

import anndata as ad
import numpy as np
import pandas as pd
from scipy import sparse

import cepip
from cepip._core.compare.bulk import Bulk
from cepip._core.compare.design import Design
from cepip._core.compare.thinning import keep_chances, thinned_relation
from cepip._core.compare.traits import Measured, cell_variance, sample_couplings, sample_means
from cepip._core.covariates import Covariates
from cepip._core.cscore.jackknife import Sums, sums_by_unit

POOL, SIZES, TRAITS = 2000, (8, 24, 200), ("share", "level", "coupling")
REPEATS, *PARTS = sys.argv[1:] or ["1000"]
CHOSEN = [trait for trait in TRAITS if trait in PARTS] or TRAITS
NULLS = [
    ("nothing", "unpaired", TRAITS),
    ("nothing", "three levels", TRAITS),
    ("depth", "unpaired", TRAITS),
    ("depth", "paired", TRAITS),
    ("depth", "number", TRAITS),
    ("cell numbers", "unpaired", TRAITS),
    ("cell numbers", "mixed", TRAITS),
    # More of the genes is a true change of the share and of the level.
    ("abundance", "unpaired", ["coupling"]),
    ("abundance", "paired", ["coupling"]),
    ("variability", "unpaired", ["coupling"]),
    ("variability", "paired", ["coupling"]),
    ("induction", "unpaired", ["coupling"]),
    ("induction", "paired", ["coupling"]),
]


@dataclass
class _Samples:
    shares: Measured
    counts: np.ndarray
    depth: np.ndarray
    variance: np.ndarray
    sums: Sums

    @classmethod
    def of(cls, counts, depth, sample):
        """Thin the whole pool to one depth, and give it one threshold."""
        log_depth = sample_means(np.log(depth), sample).value
        chance = keep_chances(log_depth, np.arange(log_depth.size) % 2)[sample]
        draws = thinned_relation(sparse.csr_array(counts), chance, 1e4 / depth)[:, 1]
        shares = sample_means(100 * np.mean(draws > np.quantile(draws, 0.7), axis=0), sample)
        totals = pd.DataFrame(counts).groupby(sample).sum().to_numpy(float)
        pair = np.column_stack([counts[:, 0], counts[:, 1:].sum(axis=1)])
        variance = cell_variance(pair.sum(axis=1), depth, sample)
        return cls(shares, totals, np.bincount(sample, depth), variance, sums_by_unit(pair, depth, sample))

    def test(self, trait, at, values, levels, donors):
        design = Design("variable", values, levels, donors, Covariates(np.empty((at.size, 0))))
        if trait == "coupling":
            measured = sample_couplings(self.sums[at], design.conditions)
        elif trait == "level":
            bulk = Bulk(self.counts[at], self.depth[at], design.groups)
            measured = bulk.level(np.arange(1, self.counts.shape[1]), design.conditions, self.variance[at])
        else:
            measured = Measured(*(part[at] for part in self.shares))
        return design.test(measured)[0].effect._asdict()


@cache
def real(name, cell_type=None):
    adata = ad.read_h5ad(SHARED / "real" / f"{name}.h5ad")
    adata = adata[adata.obs["cell_type"] == cell_type].copy() if cell_type else adata
    adata.layers["counts"] = sparse.csr_matrix(adata.X)
    adata.X = sparse.csr_matrix(sparse.diags(1e4 / adata.obs["total_counts"].to_numpy()) @ adata.X).log1p()
    return adata


@cache
def pool(differs):
    """Sample 2d is donor d's in the first group, and 2d + 1 in the second, which differs in one way."""
    rng, source = np.random.default_rng(0), real("onek1k", "cd4nc")
    depths = [own.to_numpy() for _, own in source.obs["total_counts"].groupby(source.obs["donor"], observed=True)]
    rates = np.sort(np.ravel(source.layers["counts"].sum(axis=0)))[::-1][100:190:10] / source.obs["total_counts"].sum()
    second = np.tile([False, True], POOL)
    sizes = np.repeat(rng.lognormal(np.log(60), 1.0, POOL), 2) * rng.lognormal(0, 0.4, 2 * POOL)
    sizes = np.clip(sizes / np.where(second & (differs == "cell numbers"), 5, 1), 3, 1000).astype(int)
    sample, like = np.repeat(np.arange(2 * POOL), sizes), np.repeat(rng.integers(len(depths), size=POOL), 2)
    depth = np.concatenate([rng.choice(depths[at], size) for at, size in zip(like, sizes, strict=True)])
    depth = depth * rng.lognormal(0, 0.15, 2 * POOL)[sample]

    def changed(name, to, otherwise=1.0):
        return np.where(second[sample] & (differs == name), to, otherwise)

    depth *= changed("depth", 2)
    shift = np.repeat(rng.normal(0, 0.15, POOL), 2) + rng.normal(0, 0.08, 2 * POOL)
    shared, own = rng.normal(size=(2, sample.size))
    tie = changed("coupling", 0.4, 0.8)
    activity = np.column_stack([tie * shared + np.sqrt(1 - tie**2) * own, *[shared] * (rates.size - 1)])
    scale = depth * np.exp(shift[sample]) * changed("abundance", 3) * changed("activity", 1.25)
    scale *= changed("induction", 20)
    expression = np.exp(0.6 * activity - 0.18) * rng.gamma(10, 0.1, activity.shape)
    expression[:, 0] += changed("variability", 0.5, 0) * (1 - expression[:, 0])  # which leaves the correlation as it is
    expression += changed("induction", 0.75, 0)[:, None] * (1 - expression)  # as does this
    counts = rng.poisson(scale[:, None] * rates * expression)
    return _Samples.of(counts, depth, sample)


def cohort(design, n_donors, rng):
    """Return the samples, the variable's values and levels, and the donors."""
    donors, group = rng.choice(POOL, n_donors, replace=False), np.arange(n_donors) % 2
    n_paired = {"paired": n_donors, "mixed": n_donors // 2}.get(design, 0)
    donors, group = np.append(donors, donors[:n_paired]), np.append(group, 1 - group[:n_paired])
    if design == "number":
        return 2 * donors + group, group + rng.normal(0, 0.5, n_donors), None, donors
    if design == "three levels":
        return 2 * donors + group, np.arange(n_donors) % 3 * 1.0, ["a", "b", "c"], donors
    return 2 * donors + group, 1.0 * group, ["a", "b"], donors


def simulate(differs, design, trait, n_donors, repeats):
    rng = np.random.default_rng(n_donors)
    return pd.DataFrame([pool(differs).test(trait, *cohort(design, n_donors, rng)) for _ in range(repeats)])


def errors(rows):
    p = rows["pval"].dropna()
    return f"{np.mean(p < 0.05):.3f} at 0.05, {np.mean(p < 0.001):.4f} at 0.001, {1 - p.size / len(rows):.1%} untested"


def null():
    for trait in CHOSEN:
        for n_donors in SIZES:
            found = []
            for differs, design in (case[:2] for case in NULLS if trait in case[2]):
                found.append(simulate(differs, design, trait, n_donors, int(REPEATS)))
                report(f"{trait}, {n_donors} donors, {design}, differing in {differs}", errors(found[-1]))
            report(f"{trait}, {n_donors} donors, ALL", errors(pd.concat(found)))


def power():
    for trait in CHOSEN:
        differs, everyone = "coupling" if trait == "coupling" else "activity", np.arange(2 * POOL)
        truth = pool(differs).test(trait, everyone, everyone % 2 * 1.0, ["a", "b"], everyone // 2)["estimate"]
        for design in ("unpaired", "paired"):
            for n_donors in SIZES:
                rows = simulate(differs, design, trait, n_donors, int(REPEATS) // 2)
                covered = ((rows["ci_low"] <= truth) & (truth <= rows["ci_high"]))[rows["pval"].notna()].mean()
                found = f"{np.mean(rows['pval'] < 0.05):.0%} found, {covered:.1%} covered"
                report(f"{trait} differs by {truth:.2f}, {n_donors} donors, {design}", found)


def speed():
    """Time 100,000 cells of 100 donors, with 20,000 genes, with counts in a layer and with log values alone."""
    adata = large_matrix(100_000, 20_000, 0.07, n_modules=30)
    counts = adata.X.expm1().rint()
    depth = np.ravel(counts.sum(axis=1))
    adata.X = sparse.csr_matrix(sparse.diags(1e4 / depth) @ counts).log1p()
    adata.layers["counts"] = counts
    adata.obs = adata.obs.assign(total_counts=depth, diagnosis=adata.obs["donor"].cat.codes % 2 == 0)
    cepip.tl.cepip(adata, "g0", list(adata.var_names[1:10]), donor_key="donor")
    cepip.tl.donor_shares(adata)
    cepip.tl.programs(adata, donor_key="donor")
    n_programs = len(cepip.get.program_summary(adata))
    calls = {
        "share, level and coupling of a gene": lambda: cepip.tl.compare(adata, "diagnosis"),
        f"{n_programs} programs": lambda: cepip.tl.compare(adata, "diagnosis", key="cepip_programs"),
        "associate": lambda: cepip.tl.associate(adata, "diagnosis"),
    }
    for source in ("counts", "log values"):
        for label, call in calls.items():
            report(f"{label}, from {source}", f"{seconds(call):.2f} s")
        adata.layers.pop("counts", None)


if __name__ == "__main__":
    RUNS = {"null": null, "power": power, "speed": speed}
    for part in [part for part in PARTS if part not in TRAITS] or RUNS:
        RUNS[part]()
