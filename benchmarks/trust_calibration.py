"""Whether the checks of trust keep their promises, in simulated cohorts of 25 donors.

Name the studies to run as arguments: stability, controls, bend, shapes. The first takes about ten minutes.
"""

from common import from_columns, report  # isort: skip

import sys

import numpy as np
from scipy.special import expit

import cepip

SHAPES = {
    "sigmoid": lambda x: 2.5 * expit(1.6 * (x - 3)),
    "straight": lambda x: 0.6 * x,
    "hinge at 2": lambda x: 0.1 * x + 0.7 * np.maximum(x - 2, 0),
    "hinge at 3.5": lambda x: 0.2 * x + 0.9 * np.maximum(x - 3.5, 0),
}


def cohort(shape, seed, n_donors=25, cells_each=60, slope_sd=0.1):
    """Donors differ in size, in their level of x and of y, and in their slope."""
    rng = np.random.default_rng(seed)
    donor = np.repeat(np.arange(n_donors), 10 + rng.poisson(rng.gamma(4, (cells_each - 10) / 4, n_donors)))
    x = 3 + rng.normal(0, 0.4, n_donors)[donor] + rng.normal(0, 0.9, donor.size)
    y = SHAPES[shape](x) + (rng.normal(0, slope_sd, n_donors)[donor]) * (x - 3) + rng.normal(0, 0.2, n_donors)[donor]
    return from_columns(x=x, y=y + rng.normal(0, 0.35, donor.size), donor=donor)


def analysed(adata, *tools, donor_key="donor"):
    cepip.tl.cepip(adata, "x", "y", donor_key=donor_key, skcs=False, cmrf=False)
    for tool in tools:
        tool(adata)
    return cepip.get.summary(adata).iloc[0]


def covered(rows, prefix, truth):
    return f"{np.mean([row[f'{prefix}_low'] <= truth <= row[f'{prefix}_high'] for row in rows]):.1%}"


def stability():
    truth = analysed(cohort("sigmoid", 10**6, n_donors=20_000))
    rows = [analysed(cohort("sigmoid", seed), cepip.tl.stability) for seed in range(200)]
    # IPRS grows with the number of cells, so the population has no value of it to cover.
    for name in ("ip_x", "ip_y", "de"):
        report(f"bootstrap interval covers the population's {name}", covered(rows, f"{name}_boot", truth[name]))
    report("analytic interval covers the population's ip_x", covered(rows, "ip_x", truth["ip_x"]))


def controls():
    partners = [f"MOD{i}" for i in range(1, 9)]
    for effect, normalised in ((0, True), (0, False), (0.4, True), (0.4, False)):
        rows = []
        for seed in range(100):
            adata = cepip.datasets.simulate(1500, 200, 25, effect=effect, depth_sd=1.0, rng=seed)
            adata.X = adata.X if normalised else adata.layers["counts"].log1p()
            cepip.tl.cepip(adata, "GOI", partners, donor_key="donor", skcs=False, cmrf=False)
            cepip.tl.controls(adata, n_sets=39)
            rows.append(cepip.get.summary(adata).iloc[0])
        real, de, iprs = np.mean([[row["controls_real"], row["de"], row["iprs"] >= 0.4] for row in rows], axis=0)
        label = f"{'planted' if effect else 'depth alone'}, {'normalised' if normalised else 'not normalised'}"
        report(label, f"called real in {real:.0%}; mean DE {de:.2f}; IPRS Moderate or better in {iprs:.0%}")


def bend():
    for label, options, key in (
        ("25 donors", {}, "donor"),
        ("no donors", {"n_donors": 1, "cells_each": 1500, "slope_sd": 0}, None),
    ):
        straight, hinged = (
            [analysed(cohort(shape, seed, **options), cepip.tl.bend, donor_key=key) for seed in range(500)]
            for shape in ("straight", "hinge at 3.5")
        )
        for name, rows in (("a straight line", straight), ("a hinge", hinged)):
            report(f"{label}: {name} is called bent", f"{np.mean([row['bend_pval'] <= 0.05 for row in rows]):.1%}")
        report(f"{label}: the hinge lies in the interval", covered(hinged, "bend_x", 3.5))


def shapes():
    for shape in SHAPES:
        adata = cohort(shape, 0, cells_each=400)
        row = analysed(adata, cepip.tl.bend)
        curve = cepip.get.table(adata, "curve")
        meets = curve["x"][(curve["y"] - adata.obs["y"].mean()).abs().idxmin()]
        found = "IP {ip_x:.2f}, IPRS {iprs:.2f} ({iprs_tier}), bend p {bend_pval:.2g} at {bend_x:.2f}".format_map(row)
        report(shape, f"{found}; the curve meets the mean at {meets:.2f}")


for study in (shapes, bend, controls, stability):
    if study.__name__ in sys.argv or len(sys.argv) == 1:
        study()
