"""Whether the default partners and the verdict keep their promises, on real depths and donors.

Name the studies to run as arguments: independent, chosen, planted, real. Together they take about half an hour.
"""

from common import report  # isort: skip

import sys
from contextlib import suppress

import numpy as np
from populations import populations, scenarios
from scipy import stats

import cepip

RUNS = int(next((word for word in sys.argv if word.isdigit()), 60))


def well_expressed(adata):
    """Return the genes that the rank screen takes as GOIs."""
    return adata.var_names[np.asarray((adata.X > 0).mean(axis=0)).ravel() >= 0.25]


def independent():
    for label, draw, donor_key in scenarios():
        counts = []
        for seed in range(RUNS // 2):
            adata, rng = draw(seed), np.random.default_rng(seed)
            common = rng.choice(well_expressed(adata), 20)
            gois = np.unique([*common, *rng.choice(adata.var_names, 20)]).tolist()
            cepip.tl.scan(adata, gois, donor_key=donor_key, skcs=False, cmrf=False)
            counts += cepip.get.scan(adata)["n_partners"].tolist()
        report(f"independent: {label}", f"{np.mean(np.array(counts) >= 3):.2%} of {len(counts)} get partners")


def best(adata, goi, count, screen, donor_key):
    """Return the best genes by one of three screens that users might paste a list from."""
    if screen == "adjusted":
        cepip.tl.screen(adata, goi, donor_key=donor_key, method="adjusted", fdr=1, n_partners=10**6)
        return cepip.get.screen(adata, all_pairs=True).nlargest(count, "r")["partner"].tolist()
    values = adata.X.toarray()
    values = stats.zscore(stats.rankdata(values, axis=0) if screen == "spearman" else values)
    r = np.nan_to_num(values.T @ values[:, adata.var_names.get_loc(goi)], nan=-np.inf)
    return adata.var_names[np.argsort(-r)[1 : count + 1]].tolist()


def is_called_real(adata, goi, partners, donor_key):
    with suppress(cepip.InputError):
        cepip.tl.fit(adata, goi, partners, donor_key=donor_key)
        cepip.tl.controls(adata)
        return bool(cepip.get.summary(adata)["controls_real"][0])
    return False


def chosen():
    screens = ("adjusted", "spearman", "pearson")
    by_screen = {screen: [] for screen in screens}
    for label, draw, donor_key in scenarios():
        calls = []
        for seed in range(RUNS):
            adata, rng, screen = draw(seed), np.random.default_rng(seed), screens[seed % 3]
            goi = rng.choice(well_expressed(adata))
            calls.append(
                is_called_real(adata, goi, best(adata, goi, rng.integers(5, 21), screen, donor_key), donor_key)
            )
            by_screen[screen].append(calls[-1])
        report(f"chosen: {label}", f"{np.mean(calls):.1%} of {RUNS} called real")
    for screen, calls in by_screen.items():
        report(f"chosen: by {screen}, in all", f"{np.mean(calls):.1%} of {len(calls)} called real")


def planted():
    """Plant a program of 10 genes at the look-alike's default strength. Its most abundant gene is the GOI."""
    for label, draw, donor_key in scenarios():
        calls = []
        for seed in range(RUNS // 2):
            adata = draw(seed, programs=[10])
            goi, *others = adata.var_names[adata.var["program"] == 0]
            ways = others, best(adata, goi, 10, "adjusted", donor_key), None
            calls.append([is_called_real(adata, goi, partners, donor_key) for partners in ways])
        named, screened, default = np.mean(calls, axis=0)
        report(
            f"planted: {label}", f"real in {named:.0%} named, {screened:.0%} as the best 10, {default:.0%} by default"
        )


def holds(adata, goi, partners):
    """Whether the composite rises with the GOI, by a dense regression that owes nothing to cepip."""
    x, y = (adata[:, genes].X.toarray().mean(axis=1) for genes in ([goi], partners))
    depth = stats.zscore(np.log(adata.obs["total_counts"].to_numpy()))
    codes = adata.obs["donor"].cat.codes.to_numpy()
    design = np.column_stack([codes[:, None] == np.unique(codes), depth, depth**2, depth**3])
    a, b = (values - design @ np.linalg.lstsq(design, values)[0] for values in (x, y))
    return stats.norm.sf(a @ b / np.sqrt(a**2 @ b**2)) < 0.05


def real_data():
    finished, held = [], []
    for label, adata in populations():
        rng = np.random.default_rng(0)
        gois = well_expressed(adata).tolist()
        cepip.tl.scan(adata, gois, donor_key="donor")
        rows = cepip.get.scan(adata)
        finished.append((rows["status"] == "ok").to_numpy())
        half = adata.obs["donor"].isin(rng.permutation(adata.obs["donor"].unique())[::2]).to_numpy()
        checks, n_found = [], 0
        for first, second in ((half, ~half), (~half, half)):
            found, left_out = adata[first].copy(), adata[second].copy()
            for goi in rng.permutation(gois)[:RUNS]:
                found.uns.clear()
                is_real = is_called_real(found, goi, None, "donor")
                n_found += "cepip" in found.uns
                if is_real:
                    checks.append(holds(left_out, goi, cepip.get.partners(found, goi, key="cepip")))
        held += checks
        text = f"{np.mean(rows['n_partners'] > 0):.0%} of {len(gois)} get partners, {finished[-1].mean():.0%} finish"
        report(label, f"{text}; in halves {n_found} found, {len(checks)} real, {sum(checks)} hold")
    finished = np.concatenate(finished)
    report("in all", f"{finished.mean():.1%} of {finished.size} finish; {np.mean(held):.1%} of {len(held)} hold")


for name, study in {"independent": independent, "chosen": chosen, "planted": planted, "real": real_data}.items():
    if name in sys.argv or not any(word.isalpha() for word in sys.argv[1:]):
        study()
