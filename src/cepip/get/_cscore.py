"""The results of CS-CORE."""

from typing import Literal

import pandas as pd
from anndata import AnnData

from .._docs import ALL_SUBSETS, documented
from .._store.matrices import gene_matrix, pair_table
from .._store.stored import Stored, open_result

__all__ = ["cscore", "cscore_genes", "cscore_pairs", "diff_cscore"]


@documented(value='`"est"`, `"test_stat"`, `"pval"`, `"pval_adj"`, or `"clipped"` for the estimates cut back to ±1.')
def cscore(
    adata: AnnData,
    value: Literal["est", "test_stat", "pval", "pval_adj", "clipped"] = "est",
    *,
    key: str | None = None,
    subset: object | None = None,
) -> pd.DataFrame:
    """Return a matrix of :func:`cepip.tl.cscore`.

    Returns
    -------
    Genes × genes, or GOIs × genes, without the genes that have since been dropped from `adata`.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.cscore(adata, ["GOI", "MOD1", "NEG1"], layer="counts", depth_key="total_counts")
    >>> cepip.get.cscore(adata[:, ["GOI", "NEG1"]], "pval_adj").shape
    (2, 2)
    """
    return gene_matrix(Stored(adata, key, "cscore"), value, subset)


@documented(
    value='`"delta"` (the second group less the first), `"est_first"`, `"est_second"`, `"pval"` or `"pval_adj"`; '
    'from the jackknife, also `"ci_low"` and `"ci_high"` (95%), `"test_stat"` and `"clipped"`.'
)
def diff_cscore(
    adata: AnnData,
    value: Literal[
        "delta", "est_first", "est_second", "ci_low", "ci_high", "test_stat", "pval", "pval_adj", "clipped"
    ] = "delta",
    *,
    key: str | None = None,
) -> pd.DataFrame:
    """Return a matrix of :func:`cepip.tl.diff_cscore`.

    Returns
    -------
    Genes × genes, without the genes that have since been dropped from `adata`.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> source = dict(layer="counts", depth_key="total_counts")
    >>> cepip.tl.diff_cscore(adata, "sex", donor_key="donor", n_genes=5, n_permutations=9, **source)
    >>> cepip.get.diff_cscore(adata).shape
    (5, 5)
    """
    return gene_matrix(Stored(adata, key, "diff_cscore"), value, None)


@documented(subset=ALL_SUBSETS)
def cscore_genes(adata: AnnData, *, key: str | None = None, subset: object | None = None) -> pd.DataFrame:
    """Return a row per gene of :func:`cepip.tl.cscore`.

    Returns
    -------
    `subset`, `gene`, `total_counts`; the flags `all_zero`, `invalid_variance` and `rare`; and `mu_beta[term]` and
    `sigma2_beta[term]` for the baseline and each standardised covariate.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.cscore(adata, ["GOI", "MOD1", "NEG1"], layer="counts", depth_key="total_counts", covariates="age")
    >>> age_effects = cepip.get.cscore_genes(adata)["mu_beta[age]"]
    """
    stored = Stored(adata, key, "cscore")
    genes, coefficients = stored.table("genes", subset, ["gene"]), stored.table("coefficients", subset, ["term"])
    for term, rows in coefficients.groupby("term", sort=False):
        for name in ("mu_beta", "sigma2_beta"):
            genes.loc[genes["subset"].isin(rows["subset"]), f"{name}[{term}]"] = rows[name].to_numpy()
    return genes


@documented(key="The name of a result of `tl.cscore` or `tl.diff_cscore`, if there are several.", subset=ALL_SUBSETS)
def cscore_pairs(adata: AnnData, *, key: str | None = None, subset: object | None = None) -> pd.DataFrame:
    """Return CS-CORE's matrices as one table, with each pair of different genes once.

    Returns
    -------
    `subset`, `gene_1`, `gene_2`, and a column for each matrix. A pair that could not be tested has a NaN `pval`.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.cscore(adata, ["GOI", "MOD1", "NEG1"], layer="counts", depth_key="total_counts")
    >>> len(cepip.get.cscore_pairs(adata))
    3
    """
    return pair_table(open_result(adata, key, ("cscore", "diff_cscore")), subset)
