"""The test of replication."""

import pandas as pd
from anndata import AnnData

from .._docs import ALL_SUBSETS, documented
from .._store.stored import open_result

__all__ = ["project"]


@documented(
    key='The name of a projected analysis or programs. By default `"cepip"`, or else the only result.',
    subset=ALL_SUBSETS,
)
def project(adata: AnnData, *, key: str | None = None, subset: object | None = None) -> pd.DataFrame:
    """Return a row per subset, or per program. Needs :func:`cepip.tl.project`.

    Returns
    -------
    `subset`, `replicates`; `replication_r`, the adjusted correlation, with `ci_low` and `ci_high`; `replication_pval`,
    the greater of `donor_pval` and `matched_pval`; `matched_r`, the median of the matched sets; `unit`, the replicates
    ("donors" or "cells"); `n_donors` with at least 5 cells, `n_donors_positive` among them, and `status`. Programs
    also have `program`, `n_genes` in the reference, `n_genes_found` and `reference_r`.

    Examples
    --------
    >>> import cepip
    >>> reference, new = cepip.datasets.toy(), cepip.datasets.simulate(1000, 300, 12, rng=1)
    >>> cepip.tl.programs(reference, donor_key="donor")
    >>> cepip.tl.project(new, reference)
    >>> cepip.get.project(new)["replicates"].tolist()
    [True]
    """
    stored = open_result(adata, key, ("fit", "programs"))
    return stored.step_table("project", "replication", subset, "replicates replication_r replication_pval status")
