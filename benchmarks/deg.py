"""`tl.deg` by donor: its errors where no gene differs, and its power and time against PyDESeq2.

`python benchmarks/deg.py [errors|real_arms|real_power|splits|power]`. The last needs `pydeseq2` and `decoupler`.
`splits` is of the states that are compared: how often the verdict doubts them.
"""

from common import SHARED, real, report  # isort: skip

import sys
import time

import anndata as ad
import numpy as np
import pandas as pd
import perturb
from scipy import sparse, stats

import cepip
from cepip._core.blocks.totals import gene_totals
from cepip._core.deg import DegSettings, GroupTotals, compare_by_donor, prepare
from cepip._core.trust.verdict import grade
from cepip._read.slabs import open_matrix

from lookalike import lookalike

POPULATIONS = {"velmeshev": "AST-FB", "onek1k": "cd4nc"}
DIFFERENCES = [
    "depth",
    "other genes' abundance",
    "cell numbers",
    "each donor, but not on average",
    "other genes' share",
]
RELATIONS = [
    ("velmeshev", "AST-FB", "MT-CO3"),
    ("velmeshev", "AST-FB", "GFAP"),
    ("velmeshev", None, "LSAMP"),
    ("onek1k", "monoc", "CD74"),
    ("onek1k", "cd4nc", "S100A4"),
    ("microglia", None, "MT-CO3"),
    ("kang_paired", None, "ISG15"),
    # The size factors were tuned on those, and not on these.
    ("velmeshev", "Microglia", "MT-CO3"),
    ("velmeshev", "AST-FB", "SLC1A2"),
    ("onek1k", "monoc", "S100A9"),
    ("onek1k", "bmem", "CD74"),
    ("microglia", None, "SPP1"),
    ("kang_paired", None, "FTL"),
]
REAL_POPULATIONS = {
    "velmeshev": ("AST-FB", "Endothelial", "Microglia"),
    "onek1k": ("cd4nc", "bmem", "monoc"),
    "covid": ("CD14 Mono", "B"),
}


def real_populations():
    """Yield each population's name, its counts, and those of the other cells of its study."""
    for name, cell_types in REAL_POPULATIONS.items():
        adata = ad.read_h5ad(SHARED / "real" / f"{name}.h5ad")
        for cell_type in cell_types:
            is_own = adata.obs["cell_type"] == cell_type
            yield f"{name} {cell_type}", adata[is_own].copy(), adata[~is_own].copy()


def report_over_populations(rows):
    """Print some figures, whose keys end with the population, and then their means and ranges."""
    table = pd.DataFrame.from_dict(rows, orient="index")
    cases = table.groupby(level=list(range(table.index.nlevels - 1)), sort=False)
    for shown in (table, cases.agg(["mean", "min", "max"])):
        print(shown.to_string(float_format="{:.4f}".format), flush=True)


def gene_table(values, depth, donor, group, test="moderated", **options):
    """Return a row for each gene that is tested between the groups 0 and 1, given log values."""
    n_donors = donor.max() + 1
    labels = group * n_donors + donor
    weights = depth if test == "moderated" else np.ones(depth.size)
    found = gene_totals(open_matrix(values, 1, 1), labels, 2 * n_donors, np.e, weights)
    sums, positive = (array.reshape(2, n_donors, -1) for array in (found.sums, found.positive))
    sizes, depths = (np.bincount(labels, each, 2 * n_donors).reshape(2, -1) for each in (None, weights))
    totals = GroupTotals(sizes, depths, sums, positive.sum(axis=1))
    settings = DegSettings(test=test, **options)
    try:
        table = compare_by_donor(prepare(totals, [0, 1], settings), settings)
    except cepip.InputError:  # too few paired donors
        return pd.DataFrame({"pval": []})
    return pd.DataFrame(table).set_index("gene").dropna(subset="pval")


def report_errors(label, trials):
    """Each trial is log values, depths, donors, groups, and the genes that truly differ."""
    found = {"moderated": [], "wilcoxon": []}
    for *cells, differing in trials:
        for test, collected in found.items():
            collected.append(gene_table(*cells, test)["pval"].drop(differing, errors="ignore").to_numpy())
    ours, ranks = map(np.concatenate, found.values())
    loose, strict = np.mean(ours < 0.05), np.mean(ours < 0.001)
    missed = "" if 0.02 <= loose <= 0.07 and strict < 0.003 else "  MISSED"
    others = f"{np.mean(ranks < 0.05):.3f}, {np.mean(ranks < 0.001):.4f}"
    report(label, f"{loose:.3f}, {strict:.4f} of {ours.size:,}; Wilcoxon {others}{missed}")


def shuffled(adata, n_donors, share, rng):
    donor, depth = pd.factorize(adata.obs["donor"])[0], adata.obs["total_counts"].to_numpy(float)
    for _ in range(30):
        cells = np.flatnonzero(np.isin(donor, rng.permutation(donor.max() + 1)[:n_donors]))
        yield adata.X[cells], depth[cells], donor[cells], (rng.random(cells.size) > share).astype(int), []


def cohort(source, n_donors, seed):
    """Return a look-alike of up to 600 genes of any abundance, whose donors' sizes span about a hundredfold."""
    rng = np.random.default_rng(seed)
    by_donor = list(source.obs.groupby("donor", observed=True).indices.values())
    sizes = np.clip(rng.lognormal(4.2, 1.1, n_donors), 8, 1500).astype(int)
    cells = np.concatenate([rng.choice(by_donor[rng.integers(len(by_donor))], size) for size in sizes])
    genes = rng.permutation(np.flatnonzero(source.X.getnnz(axis=0) > 0.04 * source.n_obs))[:600]
    obs = source.obs.iloc[cells].reset_index(drop=True).assign(donor=np.repeat(np.arange(n_donors), sizes))
    return lookalike(ad.AnnData(source.X[:, genes][cells], obs.rename(index=str)), seed, n_genes=600)


def differing_in(what, adata, rng):
    """Deal a look-alike's cells into two groups, and thin their counts so that they differ in one way."""
    donor, depth = adata.obs["donor"].to_numpy(), adata.obs["total_counts"].to_numpy(float)
    counts = adata.layers["counts"].tocoo()
    shares = rng.beta(2, 12, donor.max() + 1)[donor] if what == "cell numbers" else 0.5
    group = (rng.random(donor.size) > shares).astype(int)
    kept, differing = np.ones((2, donor.max() + 1, adata.n_vars)), []
    if what == "depth":
        kept[1], depth = 1 / 3, depth / np.where(group, 3, 1)
    elif what == "other genes' abundance":
        differing = rng.choice(adata.n_vars, adata.n_vars // 10, replace=False)
        kept[1][:, differing] = 1 / 3
    elif what == "other genes' share":  # the most abundant take the room of all others, as mitochondrial ones do
        differing = np.argsort(-np.bincount(counts.col, counts.data))[:30]
        kept[1] = rng.uniform(0.5, 0.9, (donor.max() + 1, 1))
        kept[1][:, differing], kept[0][:, differing] = 1, 1 / 2
    elif what == "each donor, but not on average":
        kept = rng.uniform(0.4, 1, kept.shape)
    drawn = rng.binomial(counts.data.astype(int), kept[group[counts.row], donor[counts.row], counts.col])
    values = sparse.csr_matrix((np.log1p(drawn / depth[counts.row] * 1e4), (counts.row, counts.col)), counts.shape)
    return values, depth, donor, group, differing


def errors():
    rng = np.random.default_rng(0)
    report("Errors", "at 0.05, at 0.001")
    for name, cell_type in POPULATIONS.items():
        adata = real(name)
        adata = adata[adata.obs["cell_type"] == cell_type].copy()
        for n_donors in (8, adata.obs["donor"].nunique()):
            for share in (0.5, 0.15):
                label = f"{name}, {n_donors} donors, shuffled labels, {share:.0%} in one group"
                report_errors(label, shuffled(adata, n_donors, share, rng))
        source = ad.read_h5ad(SHARED / "real" / f"{name}.h5ad")[adata.obs_names].copy()
        for n_donors, n_cohorts, n_deals in ((8, 30, 2), (24, 15, 2), (200, 4, 5)):
            cohorts = [cohort(source, n_donors, seed) for seed in range(n_cohorts)]
            for what in DIFFERENCES:
                trials = (differing_in(what, adata, rng) for adata in cohorts * n_deals)
                report_errors(f"like {name}, {n_donors} donors, differing in {what}", trials)


def between_arms(cells, **options):
    """Test the arm "b" against "a" within donors, so that a fold is that of "b"."""
    depth, donor = cells.obs["total_counts"].to_numpy(float), pd.factorize(cells.obs["donor"])[0]
    group = (cells.obs["arm"] == "a").to_numpy(int)
    table = gene_table(perturb.normalised(cells).X, depth, donor, group, **options)
    return table.set_axis(cells.var_names[table.index])


def split_within_donors(cells, seed):
    cells = cells.copy()
    cells.obs["arm"] = pd.Categorical.from_codes(np.random.default_rng(seed).integers(2, size=cells.n_obs), ["a", "b"])
    return cells


def real_arms(repeats=20):
    """Errors, and the mean log2 fold change, of unchanged genes. A number is one arm's depth against the other's."""
    rows = {}
    for name, cells, others in real_populations():
        abundant = cells.var_names[np.argsort(-np.asarray(cells.X.sum(axis=0)).ravel())[:30]]
        for change in (1, 0.7, 0.5, 0.25, "30 halved", "30 halved, no size factors", "ambient"):
            runs = []
            for seed in range(repeats):
                split = split_within_donors(cells, seed)
                is_b = (split.obs["arm"] == "b").to_numpy()
                if change == "ambient":
                    runs.append(between_arms(perturb.with_soup(split, others, np.where(is_b, 0.15, 0.03), seed)))
                elif isinstance(change, str):
                    split = perturb.thinned(split, np.where(is_b, 0.5, 1), seed, abundant)
                    runs.append(between_arms(split, size_factors=change == "30 halved").drop(abundant, errors="ignore"))
                else:
                    runs.append(between_arms(perturb.thinned(split, np.where(is_b, change, 1), seed)))
            genes = pd.concat(runs)
            rows[str(change), name] = {
                "at 0.05": (genes["pval"] < 0.05).mean(),
                "at 0.001": (genes["pval"] < 0.001).mean(),
                "log2fc": genes["log2fc"].mean(),
                "its median": genes["log2fc"].median(),
                "significant": genes["significant"].sum() / repeats,
            }
    report_over_populations(rows)


def pseudobulk_pvalues(cells, genes):
    """Return the p of a paired t-test of the donors' log counts per million."""
    samples = [cells.obs["arm"], cells.obs["donor"]]
    by_sample = cells.obs["total_counts"].groupby(samples, observed=True)
    counts = cells[:, genes].to_df().groupby(samples, observed=True).sum()
    logs = np.log2(1e6 * counts.div(by_sample.sum(), axis=0) + 1)[by_sample.size() >= 3]
    return stats.ttest_1samp((logs.loc["b"] - logs.loc["a"]).dropna(), 0).pvalue


def real_power(repeats=20):
    """Thin a twentieth of the genes that a tenth of the cells have to 0.6, in the arm "b"."""
    rows = {}
    for name, cells, _ in real_populations():
        common = cells.var_names[cells.X.getnnz(axis=0) >= 0.1 * cells.n_obs]
        for shallow in ("neither", "a", "b"):
            runs = []
            for seed in range(repeats):
                split = split_within_donors(cells, seed)
                genes = np.random.default_rng([seed, 9]).choice(common, common.size // 20, replace=False)
                split = perturb.thinned(split, np.where(split.obs["arm"] == "b", 0.6, 1), seed, genes)
                split = perturb.thinned(split, np.where(split.obs["arm"] == shallow, 0.5, 1), seed + repeats)
                runs.append(between_arms(split).reindex(genes).assign(t_test=pseudobulk_pvalues(split, genes)))
            found = pd.concat(runs)
            rows[f"{shallow} at half the depth", name] = {
                "bias": found["log2fc"].mean() - np.log2(0.6),
                "at 0.05": (found["pval"] < 0.05).mean(),
                "t-test": (found["t_test"] < 0.05).mean(),
                "significant": found["significant"].eq(True).mean(),
            }
    report_over_populations(rows)


def relations(adata):
    """Yield each program's hub with its other genes, and up to 40 common genes with default partners."""
    cepip.tl.programs(adata, donor_key="donor")
    for hub, genes in cepip.get.programs(adata).groupby("program")["gene"]:
        yield hub, [gene for gene in genes if gene != hub]
    common = adata.var_names[adata.X.getnnz(axis=0) > 0.3 * adata.n_obs]
    yield from ((gene, None) for gene in np.random.default_rng(0).permutation(common)[:40])


def splits():
    """Count what the verdict says of real splits, and how many cells keep their state when donors are resampled."""
    rows = []
    for _, cells, _ in real_populations():
        adata = perturb.normalised(cells)
        for goi, partners in relations(adata):
            try:
                cepip.tl.cepip(adata, goi, partners, donor_key="donor", cmrf=False)
            except cepip.InputError:  # no partners
                continue
            if "cepip_ip_side" not in adata.obs:
                continue
            cepip.tl.controls(adata)
            cepip.tl.stability(adata, n_resamples=20, with_module=False)
            found, labels = cepip.get.summary(adata).iloc[0].dropna().to_dict(), cepip.get.cells(adata)
            rows.append(
                {
                    "clear": found["controls_real"] and found["de"] >= 0.1,
                    "flagged": found["ip_needs_review"],
                    "lopsided": "lopsided" in found["verdict"],
                    "needs review": "needs review" in found["verdict"],
                    "moderate": "moderate IPRS" in found["verdict"],
                    "passed": grade(found) == "Passed the checks",
                    "smaller": min(found["n_pre_ip"], found["n_post_ip"]) / found["n_cells"],
                    "kept": 1 - (labels["boot_post_ip"] - (labels["ip_side"] == "Post-IP")).abs().mean(),
                }
            )
    counts = dict.fromkeys(["lopsided", "needs review", "moderate", "passed"], "sum")
    groups = pd.DataFrame(rows).groupby(["clear", "flagged"])
    print(groups.agg(counts | {"smaller": "min", "kept": "median"}).assign(n=groups.size()).to_string())


def cpu_seconds(work):
    start = time.process_time()
    return work(), time.process_time() - start


def pydeseq2(bulk):
    from pydeseq2.dds import DeseqDataSet
    from pydeseq2.ds import DeseqStats

    model = DeseqDataSet(adata=bulk, design="~donor + group", n_cpus=1, quiet=True)
    model.deseq2()
    tests = DeseqStats(model, contrast=["group", "PostIP", "PreIP"], n_cpus=1, quiet=True)
    tests.summary()
    return tests.results_df


def against_pydeseq2(name, cell_type, goi):
    """Both test the same cells, donors and genes. A gene is found at an FDR of 0.05, whatever its fold change."""
    adata = real(name)
    mask = None if cell_type is None else adata.obs["cell_type"] == cell_type
    cepip.tl.cepip(adata, goi, donor_key="donor", mask_obs=mask)
    label = f"{name}, {cell_type or 'all cells'}, {goi}"
    ours = min(cpu_seconds(lambda: cepip.tl.deg(adata, "PostIP_vs_PreIP"))[1] for _ in range(5))
    table, about = cepip.get.deg(adata).set_index("gene"), cepip.get.deg_contrasts(adata).iloc[0]
    if table.empty:
        report(label, about["status"])
        return
    bulk = cepip.get.pseudobulk(adata, layer="counts", min_cells=3)
    bulk = bulk[bulk.obs["group"].isin(["PostIP", "PreIP"])]
    bulk = bulk[bulk.obs["donor"].duplicated(keep=False), table.index].copy()
    results, theirs = cpu_seconds(lambda: pydeseq2(bulk))
    found, wanted = table["pval_adj"] < 0.05, results["padj"] < 0.05
    shared = found & wanted & (table["stat"] * results["stat"] > 0)
    report(
        f"{label}: {about['n_paired_donors']} donors, {len(table):,} genes",
        f"{shared.sum()} of its {wanted.sum()} ({shared.sum() / max(wanted.sum(), 1):.0%}), {found.sum()} in all; "
        f"{ours:.3f} s against {theirs:.1f} s, {theirs / ours:.0f}x",
    )


def with_decoupler():
    import decoupler as dc

    adata = real("velmeshev")
    cepip.tl.cepip(adata, "MT-CO3", donor_key="donor", mask_obs=adata.obs["cell_type"] == "AST-FB")
    bulk = cepip.get.pseudobulk(adata, layer="counts")
    grouped = adata[adata.obs["cepip_group"].notna()].copy()
    theirs = dc.pp.pseudobulk(grouped, "donor", "cepip_group", layer="counts")[bulk.obs_names, bulk.var_names]
    same = np.array_equal(theirs.X, bulk.X) and np.allclose(theirs.layers["psbulk_props"], bulk.layers["psbulk_props"])
    report("decoupler's own sums and shares are the same", same)
    dc.pp.filter_samples(bulk, min_cells=10, min_counts=1000)
    dc.pp.filter_by_expr(bulk, group="group")
    dc.pp.filter_by_prop(bulk)
    report("after its three filters", bulk.shape)


if __name__ == "__main__":
    parts = sys.argv[1:] or ["errors", "real_arms", "real_power", "splits", "power"]
    if "errors" in parts:
        errors()
    if "real_arms" in parts:
        real_arms()
    if "real_power" in parts:
        real_power()
    if "splits" in parts:
        splits()
    if "power" in parts:
        with_decoupler()
        for relation in RELATIONS:
            against_pydeseq2(*relation)
