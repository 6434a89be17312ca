"""`tl.compare` and `tl.associate` on real cells with a known change: `arms.py [RUNS] [PART ...]`.

Donors are put into two arms at random, and one arm is changed (see `perturb.py`). In the paired design each donor's
cells are split at random. In the numeric one, a donor's change follows its random dose. The method is run anew on the
changed cells, with named partners. The programs are those of the unchanged cells.
"""

from common import SHARED, report  # isort: skip

import sys
from functools import cache

import anndata as ad
import numpy as np
import pandas as pd
from perturb import arms, normalised, thinned, with_soup
from scipy import stats

from cepip import get, tl

RUNS, *PARTS = sys.argv[1:] or ["40"]
PROGRAMS = "cepip_programs"
GOIS = {
    ("velmeshev", "AST-FB"): "SLC1A2",
    ("velmeshev", "Microglia"): "MT-CO3",
    ("velmeshev", "Endothelial"): "CLDN5",
    ("onek1k", "cd4nc"): "S100A4",
    ("onek1k", "monoc"): "S100A9",
    ("onek1k", "bmem"): "CD74",
    ("microglia", None): "SPP1",
    ("covid", "CD14 Mono"): "HLA-DRA",
}


class Population:
    """One cell type's counts, the other cells of its file, a GOI's partners and the programs."""

    def __init__(self, name, cell_type):
        whole = ad.read_h5ad(SHARED / "real" / f"{name}.h5ad")
        is_own = np.full(whole.n_obs, True) if cell_type is None else (whole.obs["cell_type"] == cell_type).to_numpy()
        self.label, self.goi = f"{name} {cell_type or ''}".strip(), GOIS[name, cell_type]
        self.cells, self.others = whole[is_own].copy(), whole[~is_own].copy()
        self.logged = normalised(self.cells)
        tl.screen(self.logged, self.goi, donor_key="donor", method="adjusted")
        self.partners = get.partners(self.logged, self.goi)

    def fitted(self, adata, **options):
        """Run the method on changed cells."""
        tl.cepip(adata, self.goi, self.partners, donor_key="donor", **{"skcs": False, "cmrf": False} | options)
        return adata

    def rows(self, changed, *, others=False):
        """Compare the GOI's state and the programs by `arm`."""
        adata = normalised(changed)
        if others:
            adata = ad.concat([adata, normalised(self.others)], join="outer", label="part", keys=["own", "other"])
        mask = (adata.obs["part"] == "own").to_numpy() if others else None
        found = self._programs(others)
        adata.uns[PROGRAMS], adata.obsm[PROGRAMS] = found.uns[PROGRAMS], found.obsm[PROGRAMS]
        tl.compare(self.fitted(adata, mask_obs=mask), "arm")
        tl.compare(adata, "arm", key=PROGRAMS)
        named, programs = get.compare(adata).assign(of="gene"), get.compare(adata, key=PROGRAMS).assign(of="programs")
        return pd.concat([named, programs]).assign(population=self.label)

    @cache  # noqa: B019
    def _programs(self, others):
        adata = ad.concat([self.logged, normalised(self.others)]) if others else self.logged.copy()
        tl.programs(adata, donor_key="donor", mask_obs=np.arange(adata.n_obs) < self.cells.n_obs if others else None)
        return adata

    def program_genes(self):
        """Return each program's genes."""
        return get.programs(self._programs(False)).groupby("program")["gene"].agg(set)


@cache
def populations():
    return [Population(*key) for key in GOIS]


def in_arms(cells, design, seed):
    """Return the cells with an `arm`, and how much of the change each gets, from 0 to 1."""
    cells, rng = arms(cells, seed), np.random.default_rng([seed, 9])
    if design == "paired":
        cells.obs["arm"] = pd.Categorical(rng.choice(["a", "b"], cells.n_obs))
    elif design == "numeric":
        donor = pd.factorize(cells.obs["donor"])[0]
        cells.obs["arm"] = rng.permutation(np.linspace(0, 1, donor.max() + 1))[donor]
        return cells, cells.obs["arm"].to_numpy()
    return cells, 1.0 * (cells.obs["arm"] == "b").to_numpy()


def each_run():
    return [(own, 1000 * at + seed) for at, own in enumerate(populations()) for seed in range(int(RUNS))]


def summarise(label, rows, hit="errors"):
    """Print the mean over the populations, and in brackets the one that is furthest off."""
    rows = rows.assign(
        found=((rows["pval"] < 0.05) & ~rows["could_be_ambient"]).where(rows["pval"].notna()).astype(float)
    )
    for (of, trait), own in rows.groupby(["of", "trait"]):
        means = own.groupby("population")[["found", "estimate"]].mean()
        worst = means["estimate"].abs().idxmax()
        report(
            f"{label}: {trait} of {of}",
            f"{hit} {means['found'].mean():.1%} ({means['found'].max():.1%} in {means['found'].idxmax()}), mean "
            f"{means['estimate'].mean():+.2f} ({means['estimate'][worst]:+.2f} in {worst}), "
            f"untested {own['pval'].isna().mean():.0%}",
        )


def depth():
    for design in (
        name for name in ("unpaired", "paired", "numeric") if name in PARTS or "depth" in PARTS or not PARTS
    ):
        for keep in (1, 0.7, 0.5, 0.25):
            rows = []
            for own, seed in each_run():
                seed += int(10**6 * keep)
                cells, dose = in_arms(own.cells, design, seed)
                rows.append(own.rows(thinned(cells, keep**dose, seed)))
            summarise(f"{design}, depth {keep}", pd.concat(rows))


def t_test(changed, genes):
    """Of the donors' log CPM of the genes' sum."""
    sums = pd.DataFrame({"x": changed[:, genes].X.sum(axis=1).A1, "depth": changed.obs["total_counts"].to_numpy()})
    sums = sums.groupby([changed.obs[name].to_numpy() for name in ("arm", "donor")]).sum()
    logs = np.log((sums["x"] + 0.5) / sums["depth"])
    return stats.ttest_ind(logs["a"], logs["b"]).pvalue


def power():
    for name, keep in (
        ("equal depth", (1, 1)),
        ("the lower arm shallow", (1, 0.5)),
        ("the higher arm shallow", (0.5, 1)),
    ):
        rows = []
        for own, seed in each_run():
            cells, dose = in_arms(own.cells, "unpaired", seed)
            cells = thinned(cells, 0.6**dose, seed, [own.goi, *own.partners])
            cells = thinned(cells, np.where(dose, keep[1], keep[0]), seed + 10**6)
            adata = own.fitted(normalised(cells))
            tl.compare(adata, "arm")
            rows.append(get.compare(adata).assign(population=own.label, t_test=t_test(cells, own.partners) < 0.05))
        rows = pd.concat(rows)
        for trait in ("share", "level"):
            means = rows[rows["trait"] == trait].assign(found=lambda own: own["pval"] < 0.05)
            means = means.groupby("population", sort=False)[["estimate", "found", "t_test"]].mean()
            report(
                f"fold 0.6 (log2 -0.74), {name}: {trait}",
                f"found {means['found'].mean():.1%}, t-test {means['t_test'].mean():.1%}; "
                + " ".join(f"{row.estimate:+.2f} ({row.found:.0%}/{row.t_test:.0%})" for row in means.itertuples()),
            )


def ambient():
    runs = [(own, seed) for own, seed in each_run() if own.others.n_obs]
    for design in ("unpaired", "paired"):
        rows = []
        for own, seed in runs:
            cells, dose = in_arms(own.cells, design, seed)
            rows.append(own.rows(with_soup(cells, own.others, 0.03 + 0.12 * dose, seed), others=True))
        rows = pd.concat(rows)
        summarise(f"{design}, 3% against 15% of soup", rows)
        summarise(f"{design}, the same without the flag", rows.query("trait == 'level'").assign(could_be_ambient=False))
    rows = []
    for own, seed in runs:
        cells, dose = in_arms(own.cells, "unpaired", seed)
        name, genes = list(own.program_genes().items())[seed % len(own.program_genes())]
        cells = thinned(cells, 0.6**dose, seed, list(genes))
        found = own.rows(with_soup(cells, own.others, 0.09, seed + 10**6), others=True)
        rows.append(found[(found["program"] == name) & (found["trait"] == "level") & (found["pval"] < 0.05)])
        cells = thinned(in_arms(own.cells, "unpaired", seed)[0], 0.6**dose, seed, [own.goi, *own.partners])
        found = own.rows(with_soup(cells, own.others, 0.09, seed + 10**6), others=True)
        rows.append(found[(found["trait"] == "share") & (found["pval"] < 0.05)])
    for trait, found in pd.concat(rows).groupby("trait"):
        flagged = found.groupby("population")["could_be_ambient"].mean()
        report(
            f"equal soup: true differences in {trait} that are flagged",
            f"{flagged.mean():.1%} ({flagged.max():.1%} in {flagged.idxmax()})",
        )


def abundant():
    for design in ("unpaired", "paired"):
        rows = []
        for own, seed in each_run():
            top = set(own.cells.var_names[np.argsort(-own.cells.X.sum(axis=0).A1)[:30]])
            cells, dose = in_arms(own.cells, design, seed)
            found = own.rows(thinned(cells, 0.5**dose, seed, list(top)))
            rows.append(
                found[found["program"].isin([name for name, genes in own.program_genes().items() if not genes & top])]
            )
        summarise(f"{design}, 30 abundant genes halved; the other programs", pd.concat(rows))


def associate():
    """Regress an outcome that follows how far a donor was thinned, down to a quarter."""
    rows = []
    for own, seed in each_run():
        if own.cells.obs["donor"].nunique() >= 20:
            cells, dose = in_arms(own.cells, "numeric", seed)
            adata = own.fitted(normalised(thinned(cells, 0.25**dose, seed)), skcs=True, cmrf=True)
            tl.donor_shares(adata)
            tl.associate(adata, "arm")
            rows.append(get.associate(adata).assign(population=own.label))
    rows = pd.concat(rows).dropna(subset="pval")
    for column in ("pval", "pval_unadjusted"):
        errors = (rows[column] < 0.05).groupby(rows["population"]).mean()
        report(
            f"associate, {column}",
            f"errors {errors.mean():.1%} ({errors.max():.1%} in {errors.idxmax()}) of {len(rows)}",
        )


if __name__ == "__main__":
    for part in (depth, power, ambient, abundant, associate):
        if not PARTS or part.__name__ in PARTS or (part is depth and {"unpaired", "paired", "numeric"} & set(PARTS)):
            part()
