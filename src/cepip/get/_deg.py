"""The genes that differ between the groups."""

import pandas as pd
from anndata import AnnData

from .._docs import ALL_SUBSETS, documented
from .._store.stored import Stored

__all__ = ["deg", "deg_contrasts"]


@documented(subset=ALL_SUBSETS)
def deg(adata: AnnData, *, key: str = "cepip", subset: object | None = None) -> pd.DataFrame:
    """Return a row per contrast and gene, by rising p. Needs :func:`cepip.tl.deg`.

    Returns
    -------
    `subset`, `contrast`, `gene`, `log2fc`, `stat`, `pval`, `r_rb`, `auc`, `n_donors`, `pct_first`, `pct_second`,
    `pval_adj`, `significant`, `defines_state`. `stat` is the moderated t or the rank test's z, and is positive where
    the first group is higher. `defines_state` marks the GOI and its partners.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.cepip(adata, "GOI", donor_key="donor")
    >>> cepip.tl.deg(adata, "PostIP_vs_PreIP")
    >>> table = cepip.get.deg(adata)
    """
    columns = "contrast gene log2fc stat pval r_rb auc n_donors pct_first pct_second pval_adj significant defines_state"
    return Stored(adata, key).step_table("deg", "deg", subset, columns)


@documented(subset=ALL_SUBSETS)
def deg_contrasts(adata: AnnData, *, key: str = "cepip", subset: object | None = None) -> pd.DataFrame:
    """Return a row per contrast, with why it could not be tested if so. Needs :func:`cepip.tl.deg`.

    Returns
    -------
    `subset`, `contrast`, `n_first`, `n_second`, `n_paired_donors`, `n_genes`, `n_significant`, `n_up`, `n_down`,
    `status`, `code`. The code is `"ok"`, `"stopped"` if there was no test, or `"too_few_donors"` if the test found
    nothing and no gene could have reached the FDR alone.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.cepip(adata, "GOI", donor_key="donor")
    >>> cepip.tl.deg(adata, "PostIP_vs_PreIP")
    >>> table = cepip.get.deg_contrasts(adata)
    """
    columns = "contrast n_first n_second n_paired_donors n_genes n_significant n_up n_down status code"
    return Stored(adata, key).step_table("deg", "deg_contrasts", subset, columns)
