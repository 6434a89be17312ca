"""The genes that differ between the groups, and the counts for other tools to test."""

import pandas as pd
from anndata import AnnData

from .._docs import ALL_SUBSETS, COUNTS_LAYER, documented
from .._pipeline.pseudobulk import sum_by_sample
from .._read.counts import counts_unless_named
from .._read.expression import Expression
from .._runtime.parallel import thread_count
from .._store.stored import Stored

__all__ = ["deg", "deg_contrasts", "pseudobulk"]


@documented(subset=ALL_SUBSETS)
def deg(adata: AnnData, *, key: str | None = None, subset: object | None = None) -> pd.DataFrame:
    """Return a row per contrast and gene, by rising p. Needs :func:`cepip.tl.deg`.

    Returns
    -------
    `subset`, `contrast`, `gene`, `log2fc`, `stat`, `pval`, `r_rb`, `auc`, `n_donors`, `pct_first`, `pct_second`,
    `pval_adj`, `significant`, `defines_state`. `stat` is the moderated t or the rank test's z, and is positive where
    the first group is higher. `log2fc` is of the ratio of the groups' means for the moderated test, and of 1 + each
    mean for the rank tests, as in R: see :doc:`/deg`. `defines_state` marks the GOI and its partners.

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
def deg_contrasts(adata: AnnData, *, key: str | None = None, subset: object | None = None) -> pd.DataFrame:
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


@documented(
    layer=COUNTS_LAYER,
    sample_key="A column of `.obs` that splits a donor's cells further, such as a treatment or a visit.\n"
    "Cells without a value are left out, with a warning.",
    min_cells="Leave out the rows with fewer cells.",
    gene_symbols="The column of `.var` that names the result's genes.",
    subset=ALL_SUBSETS,
)
def pseudobulk(
    adata: AnnData,
    *,
    layer: str | None = None,
    use_raw: bool = False,
    sample_key: str | None = None,
    min_cells: int = 1,
    gene_symbols: str | None = None,
    check_values: bool = True,
    key: str | None = None,
    subset: object | None = None,
    n_jobs: int | None = None,
) -> AnnData:
    """Sum the counts of each donor's cells in each group. Needs :func:`cepip.tl.cepip` with a `donor_key`.

    PyDESeq2 and decoupler take the result as it is; see :doc:`/deg`.

    Returns
    -------
    An AnnData of dense counts, with a row per subset, donor, sample and group. Its `.obs` has `subset`, `donor`,
    `group`, `n_cells`, and every column of `adata.obs` that is constant within each donor or sample; one whose name is
    taken gains the suffix `_obs`. `psbulk_cells`, `psbulk_counts` and the layer `psbulk_props` are what decoupler's
    filters read.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.cepip(adata, "GOI", donor_key="donor")
    >>> bulk = cepip.get.pseudobulk(adata, layer="counts")
    >>> samples = bulk.obs[["donor", "group", "n_cells", "diagnosis"]]
    """
    stored = Stored(adata, key)
    expression = Expression(adata, layer, use_raw, gene_symbols, check_values, thread_count(n_jobs))
    expression = counts_unless_named(expression)
    return sum_by_sample(stored, expression, subset=subset, sample_key=sample_key, min_cells=min_cells)
