"""The time of the bootstrap and of a scan, on 13,000 cells."""

from common import atlas_13k, large_matrix, report, seconds  # isort: skip

import cepip

adata = atlas_13k()
for cmrf in (False, True):
    cepip.tl.cepip(adata, "x", "y", donor_key="donor", cmrf=cmrf)
    for n_jobs in (1, 2):
        time = seconds(lambda n_jobs=n_jobs: cepip.tl.stability(adata, n_jobs=n_jobs), 1)
        report(f"200 resamples, cmrf={cmrf}, n_jobs={n_jobs}", f"{time:.1f} s")

adata = large_matrix(13_000, 3000, 0.25, n_modules=50, n_donors=84)
cepip.tl.screen(adata, donor_key="donor")
time = seconds(lambda: cepip.tl.scan(adata, cmrf=False), 1)
report(f"scan of {len(cepip.get.scan(adata))} GOIs without CMRF, one thread", f"{time:.1f} s")
