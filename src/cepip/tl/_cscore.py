"""CS-CORE: co-expression from counts."""

from collections.abc import Sequence

from anndata import AnnData

from .._core.cscore.settings import Convergence, CovariateLevel, CscoreSettings, Method, Regression, Test
from .._core.seeds import Rng, seed_from
from .._docs import CSCORE, documented
from .._pipeline.counts import CountSource
from .._pipeline.cscore import read_groups, run_cscore, run_diff_cscore
from .._read.counts import counts_unless_named
from .._read.expression import Expression
from .._read.frames import as_names
from .._read.population import Mask, read_population
from .._runtime.parallel import thread_count
from .._store.write import Target

__all__ = ["cscore", "diff_cscore"]


@documented(
    **CSCORE,
    goi="One or several genes to set against every gene (or against `genes`), instead of all pairs.",
    donor_key="The column of `.obs` that names each cell's donor. Each then has its own mean for each gene, so that "
    "differences between donors do not count as co-expression.",
)
def cscore(
    adata: AnnData,
    genes: Sequence[str] | None = None,
    *,
    goi: str | Sequence[str] | None = None,
    donor_key: str | None = None,
    depth_key: str | None = None,
    covariates: str | Sequence[str] | None = (),
    adjust: Regression | Sequence[Regression] = CscoreSettings.adjust,
    covariate_level: CovariateLevel = CscoreSettings.covariate_level,
    method: Method = CscoreSettings.method,
    n_genes: int = 500,
    conv: Convergence | None = CscoreSettings.conv,
    n_iter: int = CscoreSettings.n_iter,
    eps: float = CscoreSettings.eps,
    min_counts: float = CscoreSettings.min_counts,
    groupby: str | None = None,
    mask_obs: Mask = None,
    layer: str | None = None,
    use_raw: bool = False,
    gene_symbols: str | None = None,
    check_values: bool = True,
    key_added: str = "cscore",
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Estimate and test co-expression from UMI counts, free of the correlation that sequencing depth causes.

    Expects raw counts. The genes share one dispersion in their weights, so a pair's result depends a little on which
    other genes are given. With several donors, pass `donor_key`. A categorical covariate of more than 10 levels
    is treated as the donors are: it enters the mean only, and has no coefficients.

    Returns
    -------
    `None`, or the copy. Sets `.uns[key_added]`, with the matrices `est`, `test_stat`, `pval`, `pval_adj` and
    `clipped`, and the tables `genes` (flags) and `coefficients`. Read it with :func:`cepip.get.cscore`.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> genes = ["GOI", "MOD1", "MOD2", "NEG1"]
    >>> cepip.tl.cscore(adata, genes, layer="counts", depth_key="total_counts", covariates=["sex"])
    >>> cepip.get.cscore(adata).shape
    (4, 4)
    """
    target = Target(adata, key_added, "cscore", copy)
    expression = Expression(adata, layer, use_raw, gene_symbols, check_values, thread_count(n_jobs))
    expression = counts_unless_named(expression).with_symbols()
    return run_cscore(
        target,
        CountSource(
            expression,
            depth_key,
            as_names(covariates, "covariates"),
        ),
        read_population(expression, mask_obs=mask_obs, groupby=groupby, donor_key=donor_key, depth_key=depth_key),
        CscoreSettings(adjust, covariate_level, method, conv, n_iter=n_iter, eps=eps, min_counts=min_counts),
        genes=genes,
        goi=goi,
        n_genes=n_genes,
    )


@documented(
    **CSCORE,
    groupby="The column of `.obs` with the two groups. Cells without a value are left out, with a warning.",
    groups="The two levels to compare, as (first, second). By default the column's two, in sorted order.",
    test='`"jackknife"` or `"permutation"`, which is the R package\'s. By default the jackknife, unless '
    "`n_permutations` is given.",
    n_permutations="How many relabellings of the donors the permutation test draws, by default 100. "
    "The least possible p is 2/(n + 1).",
)
def diff_cscore(
    adata: AnnData,
    groupby: str,
    *,
    donor_key: str,
    genes: Sequence[str] | None = None,
    groups: Sequence[object] | None = None,
    test: Test | None = None,
    n_permutations: int | None = None,
    depth_key: str | None = None,
    covariates: str | Sequence[str] | None = (),
    adjust: Regression | Sequence[Regression] = CscoreSettings.adjust,
    covariate_level: CovariateLevel = CscoreSettings.covariate_level,
    method: Method = CscoreSettings.method,
    n_genes: int = 200,
    conv: Convergence | None = CscoreSettings.conv,
    n_iter: int = CscoreSettings.n_iter,
    eps: float = CscoreSettings.eps,
    mask_obs: Mask = None,
    layer: str | None = None,
    use_raw: bool = False,
    gene_symbols: str | None = None,
    rng: Rng = 0,
    check_values: bool = True,
    key_added: str = "diff_cscore",
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Test whether each pair's co-expression differs between two groups, with donors as the replicates.

    Expects raw counts. The jackknife compares co-expression within donors, who may be in one group or in both. Its
    `covariates` enter each gene's mean. The permutation test fits each group as :func:`cepip.tl.cscore` does, and
    alone takes `adjust`, `covariate_level`, `method`, `conv`, `n_iter`, `eps` and `rng`. It needs each donor in one
    group, or each in both.

    Returns
    -------
    `None`, or the copy. Sets `.uns[key_added]`, with the matrices `delta` (second less first), `est_first`,
    `est_second`, `pval` and `pval_adj`, the jackknife's `ci_low`, `ci_high`, `test_stat` and `clipped`, and the
    table `genes`. Read it with :func:`cepip.get.cscore_pairs` or :func:`cepip.get.diff_cscore`.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> options = dict(genes=["GOI", "MOD1", "MOD2"], layer="counts", depth_key="total_counts")
    >>> cepip.tl.diff_cscore(adata, "diagnosis", donor_key="donor", groups=["control", "case"], **options)
    >>> pairs = cepip.get.cscore_pairs(adata, key="diff_cscore").sort_values("pval")
    """
    target = Target(adata, key_added, "diff_cscore", copy)
    expression = Expression(adata, layer, use_raw, gene_symbols, check_values, thread_count(n_jobs))
    expression = counts_unless_named(expression).with_symbols()
    return run_diff_cscore(
        target,
        CountSource(
            expression,
            depth_key,
            as_names(covariates, "covariates"),
        ),
        read_groups(expression, mask_obs=mask_obs, groupby=groupby, donor_key=donor_key, depth_key=depth_key),
        CscoreSettings(adjust, covariate_level, method, conv, n_iter=n_iter, eps=eps),
        genes=genes,
        n_genes=n_genes,
        groups=groups,
        test=test,
        n_permutations=n_permutations,
        seed=seed_from(rng),
    )
