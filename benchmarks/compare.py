"""Calibration of `tl.compare` and `tl.associate`: `compare.py [REPEATS] [null|real|power|associate|speed ...]`.

Look-alikes have the depths and gene means of OneK1K's T cells. A pool of donors is simulated once, each with a sample
in two groups, and every repeat draws a cohort from it. The true difference is 0, so coverage is 1 less the errors at
0.05, except under `power`, where it is of the pool's own difference. Naming traits, as in `1000 null coupling`,
runs only those.
"""

from common import SHARED, large_matrix, report  # isort: skip

import sys
import time
import tracemalloc
from dataclasses import dataclass
from functools import cache

import anndata as ad
import numpy as np
import pandas as pd
from scipy import sparse

import cepip
from cepip._core.association import regress
from cepip._core.compare.design import Design
from cepip._core.compare.traits import Measured, sample_couplings, sample_means
from cepip._core.covariates import LOG_DEPTH, Covariates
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
    means: dict[str, Measured]
    sums: Sums
    log_depth: np.ndarray

    @classmethod
    def of(cls, is_high, level, pair, depth, sample):
        means = {"share": sample_means(100.0 * is_high, sample), "level": sample_means(level, sample)}
        return cls(means, sums_by_unit(pair, depth, sample), sample_means(np.log(depth), sample).value)

    def test(self, trait, at, values, levels, donors):
        design = Design("variable", values, levels, donors, Covariates(np.empty((at.size, 0))), self.log_depth[at])
        if trait == "coupling":
            return design.test(sample_couplings(self.sums[at], design.conditions), adjust_depth=False)[0]
        return design.test(Measured(*(part[at] for part in self.means[trait])), adjust_depth=True)[0]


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
    level = np.log1p(counts[:, 1:] / depth[:, None] * 1e4).mean(axis=1)
    pair = np.column_stack([counts[:, 0], counts[:, 1:].sum(axis=1)])
    return _Samples.of(level > np.quantile(level, 0.7), level, pair, depth, sample)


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
    text = f"{np.mean(p < 0.05):.3f} at 0.05, {np.mean(p < 0.001):.4f} at 0.001, {1 - p.size / len(rows):.1%} untested"
    return text + f"; without depth {np.mean(rows['pval_unadjusted'] < 0.05):.3f}" * bool(rows["depth_adjusted"].any())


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


def shuffled():
    """Give real donors random labels."""
    for name, cell_type, goi in (("onek1k", "monoc", "CD74"), ("velmeshev", "AST-FB", "GFAP")):
        adata = cepip.tl.cepip(real(name, cell_type), goi, donor_key="donor", cmrf=False, copy=True)
        cells, partners = adata.obsm["cepip"], cepip.get.table(adata, "partners")["partner"].tolist()
        counts = adata[:, [goi, *partners]].layers["counts"].toarray()
        pair, donor = np.column_stack([counts[:, 0], counts[:, 1:].sum(axis=1)]), pd.factorize(cells["donor"])[0]
        is_high, depth = (cells["ip_side"] == "Post-IP").to_numpy(), adata.obs["total_counts"].to_numpy()
        samples, rng = _Samples.of(is_high, cells["y"].to_numpy(), pair, depth, donor), np.random.default_rng(0)
        for trait in CHOSEN:
            for n_donors in (8, donor.max() + 1):
                draws = (rng.choice(donor.max() + 1, n_donors, replace=False) for _ in range(int(REPEATS)))
                rows = [samples.test(trait, at, np.arange(n_donors) % 2 * 1.0, ["a", "b"], at) for at in draws]
                report(f"{trait}, {n_donors} donors of {name} ({goi}), shuffled", errors(pd.DataFrame(rows)))


def associate():
    """Regress an outcome that only goes with depth on the share."""
    samples, rng = pool("depth"), np.random.default_rng(0)
    for n_donors in SIZES:
        rows = []
        for _ in range(int(REPEATS)):
            at = cohort("unpaired", n_donors, rng)[0]
            depth, share = samples.log_depth[at], samples.means["share"].value[at]
            outcome = depth / depth.std() + rng.normal(size=n_donors)
            models = Covariates(depth[:, None], [LOG_DEPTH]), Covariates(np.empty((n_donors, 0)))
            rows.append([regress(outcome, share, "share", covariates).pval for covariates in models])
        table = pd.DataFrame(rows, columns=["pval", "pval_unadjusted"]).assign(depth_adjusted=True)
        report(f"associate, {n_donors} donors, an outcome that goes with depth", errors(table))


def speed():
    """CPU time, and the memory that the call allocates."""
    adata = large_matrix(300_000, 2000, 0.05, n_donors=1000)
    adata.layers["counts"] = adata.X.expm1().rint()
    donor = adata.obs["donor"].cat.codes.to_numpy()
    adata.obs = adata.obs.assign(
        total_counts=np.ravel(adata.layers["counts"].sum(axis=1)),
        diagnosis=donor % 2 == 0,
        age=donor % 61 + 20.0,
        treated=np.arange(adata.n_obs) % 2 == 0,
    )
    cepip.tl.cepip(adata, "g0", list(adata.var_names[1:10]), donor_key="donor", skcs=False, cmrf=False)
    for variable, counts_layer in (("diagnosis", None), ("diagnosis", "counts"), ("treated", "counts")):
        times = []
        for is_traced in (False, False, True):
            if is_traced:
                tracemalloc.start()
            start = time.process_time()
            cepip.tl.compare(adata, variable, covariates="age", counts_layer=counts_layer)
            times.append(time.process_time() - start)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        label = f"300,000 cells, 1,000 donors, {variable}, counts_layer={counts_layer}"
        report(label, f"{min(times):.2f} s, {peak / 1e9:.2f} GB")


if __name__ == "__main__":
    RUNS = {"null": null, "real": shuffled, "power": power, "associate": associate, "speed": speed}
    for part in [part for part in PARTS if part not in TRAITS] or RUNS:
        RUNS[part]()
