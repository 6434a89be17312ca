"""Differences between conditions."""

import pandas as pd
from anndata import AnnData

from .._docs import ALL_SUBSETS, documented
from .._store.stored import open_result

__all__ = ["compare"]


@documented(subset=ALL_SUBSETS)
def compare(adata: AnnData, *, key: str | None = None, subset: object | None = None) -> pd.DataFrame:
    """Return a row per variable, level and trait, and for programs per program. Needs :func:`cepip.tl.compare`.

    Returns
    -------
    - `subset`, `program` (for programs), `variable`, `level`, `reference` and `trait`. A number has no levels.
    - `estimate`: the level less the reference, or the slope per unit of a number. `ci_low` and `ci_high` are its 95%
      interval, from `se` and `df`. `pval_adj` is the FDR of `pval` over a subset's rows.
    - `n_donors`, and `n_paired`, those of them on both sides.
    - `unit`: that of the estimate. A level is a `"log2 fold change"`. Where there were no counts, and in results of
      cepip 0.2, it is a difference in mean `"log expression"`.
    - `could_be_ambient`: the difference goes away once other cell types' RNA is taken out.
    - `depth_ratio`: how many times as deep the level is as the reference, or a number's upper half as its lower.
    - `depth_adjusted`: the share was taken at equal depth. `estimate_unadjusted` and `pval_unadjusted` are of the
      cells' labels as they are.
    - `status`: "ok", or why there is no test.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.cepip(adata, "GOI", donor_key="donor")
    >>> cepip.tl.compare(adata, "diagnosis")
    >>> cepip.get.compare(adata)["level"].tolist()
    ['case', 'case', 'case']
    """
    stored = open_result(adata, key, ("fit", "programs"))
    columns = ("program " if stored.kind == "programs" else "") + (
        "variable level reference trait estimate ci_low ci_high pval pval_adj n_donors n_paired se df unit "
        "could_be_ambient depth_ratio depth_adjusted estimate_unadjusted pval_unadjusted status"
    )
    return stored.step_table("compare", "compare", subset, columns)[["subset", *columns.split()]]
