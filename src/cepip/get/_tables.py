"""Getters that hand out one stored table each."""

import pandas as pd
from anndata import AnnData

from .._docs import ALL_SUBSETS, ANY_KEY, documented
from .._runtime.errors import MissingError, listing
from .._store.stored import Stored, open_result

__all__ = [
    "associate",
    "class_tests",
    "controls",
    "donor_shares",
    "gate",
    "prss",
    "summary",
    "table",
    "validation",
    "warnings",
]

_SUMMARY = [
    "subset",
    "status",
    "n_cells",
    "n_donors",
    "k",
    "de",
    "de_pop",
    "n_trep",
    "ip_x",
    "ip_x_low",
    "ip_x_high",
    "ip_y",
    "ip_y_low",
    "ip_y_high",
    "ip_x_first",
    "ip_support",
    "n_crossings",
    "c1",
    "c2",
    "c3",
    "c4",
    "c5",
    "iprs",
    "iprs_tier",
    "rho",
    "tau",
    "n_core",
    "delta_base",
    "n_candidates",
    "n_removed",
    "n_module",
    "validate_de",
    "validate_agreement",
    "verdict",
]
_REPLICATION = ["replicates", "replication_r", "replication_pval", "replication_de"]


@documented(key=ANY_KEY, subset=ALL_SUBSETS)
def summary(adata: AnnData, *, key: str | None = None, subset: object | None = None) -> pd.DataFrame:
    """Return a row per subset, with its `status`: "ok", or why the run stopped.

    Returns
    -------
    For an analysis, the columns that :doc:`/format` lists. Those of a step that has not run are NaN.
    Projected programs have a row each, with the columns of :func:`project`.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.cepip(adata, "GOI", donor_key="donor")
    >>> cepip.get.summary(adata)["status"].tolist()
    ['ok']
    """
    stored = open_result(adata, key)
    rows = stored.table("summary", subset)
    if stored.kind == "programs" and stored.has("replication"):
        tests = stored.table("replication", subset).drop(columns="n_donors")
        rows = rows.merge(tests, how="left", on="subset", suffixes=("", "_of_program"))
        return rows.assign(status=rows.pop("status_of_program").fillna(rows["status"]))
    columns = [*_SUMMARY, *_REPLICATION * stored.is_projected, *rows]
    return rows.reindex(columns=list(dict.fromkeys(columns))) if stored.kind == "fit" else rows


@documented(name="The table's name, as :doc:`/format` lists them.", key=ANY_KEY, subset=ALL_SUBSETS)
def table(adata: AnnData, name: str, *, key: str | None = None, subset: object | None = None) -> pd.DataFrame:
    """Return any stored table, such as the grid of a curve.

    Returns
    -------
    A copy of the table.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.fit(adata, "GOI")
    >>> cepip.get.table(adata, "curve").columns.tolist()
    ['subset', 'x', 'y', 'se']
    """
    stored = open_result(adata, key)
    if not stored.has(name):
        raise MissingError(
            f"The result {stored.key!r} has no table {name!r}. It has {listing(stored.entry['tables'], 40)}."
        )
    return stored.table(name, subset)


@documented(key=ANY_KEY, subset=ALL_SUBSETS)
def warnings(adata: AnnData, *, key: str | None = None, subset: object | None = None) -> pd.DataFrame:
    """Return the warnings that the stored steps gave.

    Returns
    -------
    `subset`, `step` and `message`.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.fit(adata, "GOI", donor_key="donor")
    >>> cepip.get.warnings(adata).empty
    True
    """
    return table(adata, "warnings", key=key, subset=subset)


@documented(subset=ALL_SUBSETS)
def prss(adata: AnnData, *, key: str | None = None, subset: object | None = None) -> pd.DataFrame:
    """Return a row per basis size that was tried. Needs :func:`cepip.tl.fit`.

    Returns
    -------
    `subset`, `k`, `prss`, `rss`, `de`, `selected`.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.cepip(adata, "GOI", donor_key="donor")
    >>> table = cepip.get.prss(adata)
    """
    return Stored(adata, key).step_table("fit", "prss", subset, "k prss rss de selected")


@documented(subset=ALL_SUBSETS)
def gate(adata: AnnData, *, key: str | None = None, subset: object | None = None) -> pd.DataFrame:
    """Return the gate's steps that were evaluated exactly, up to the one that passed. Needs :func:`cepip.tl.cmrf`.

    Returns
    -------
    `subset`, `n_removed`, `drmse`, `pval`, `fails`.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.cepip(adata, "GOI", donor_key="donor")
    >>> table = cepip.get.gate(adata)
    """
    return Stored(adata, key).step_table("cmrf", "gate_history", subset, "n_removed drmse pval fails")


@documented(subset=ALL_SUBSETS)
def validation(adata: AnnData, *, key: str | None = None, subset: object | None = None) -> pd.DataFrame:
    """Return the anchors by their label before and after the refit. Needs :func:`cepip.tl.validate`.

    Returns
    -------
    `subset`, `original`, `refitted`, `n_cells`.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.cepip(adata, "GOI", donor_key="donor")
    >>> table = cepip.get.validation(adata)
    """
    return Stored(adata, key).step_table("validate", "validation", subset, "original refitted n_cells")


@documented(subset=ALL_SUBSETS)
def class_tests(adata: AnnData, *, key: str | None = None, subset: object | None = None) -> pd.DataFrame:
    """Return a row per test of the classes. Needs :func:`cepip.tl.class_tests`.

    Returns
    -------
    `subset`, `test`, `n_cells`, `statistic`, `pval`, `method`, `permutations`, `status`.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.cepip(adata, "GOI", donor_key="donor")
    >>> cepip.tl.class_tests(adata)
    >>> table = cepip.get.class_tests(adata)
    """
    columns = "test n_cells statistic pval method permutations status"
    return Stored(adata, key).step_table("class_tests", "class_tests", subset, columns)


@documented(subset=ALL_SUBSETS)
def donor_shares(adata: AnnData, *, key: str | None = None, subset: object | None = None) -> pd.DataFrame:
    """Return a row per donor, with counts and percentages. Needs :func:`cepip.tl.donor_shares`.

    Returns
    -------
    `subset`, `donor`, `n_total`, `n_PostIP`, `pct_PostIP`, `n_PreIP`, `pct_PreIP`, `n_NMPost`, `pct_NMPost`, `n_NMPre`,
    `pct_NMPre`, `pct_module`.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.cepip(adata, "GOI", donor_key="donor")
    >>> cepip.tl.donor_shares(adata)
    >>> table = cepip.get.donor_shares(adata)
    """
    columns = "donor n_total n_PostIP pct_PostIP n_PreIP pct_PreIP n_NMPost pct_NMPost n_NMPre pct_NMPre pct_module"
    return Stored(adata, key).step_table("donor_shares", "donor_shares", subset, columns)


@documented(subset=ALL_SUBSETS)
def associate(adata: AnnData, *, key: str | None = None, subset: object | None = None) -> pd.DataFrame:
    """Return a row per outcome. Needs :func:`cepip.tl.associate`.

    Returns
    -------
    `subset`, `outcome`, `n`, `beta_std`, `se`, `ci_low`, `ci_high`, `pval`, `r2_full`, `r2_covariates`, `delta_r2`,
    `predictor`, `covariates`, `read_as_numbers`, `coding`, `status`, `pval_adj`. `depth_adjusted` says whether the
    shares were taken at equal depth; `beta_std_unadjusted` and `pval_unadjusted` are of the shares as they are.
    `depth_ratio` is how many times as deep the donors with the higher outcomes are as the others.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.cepip(adata, "GOI", donor_key="donor")
    >>> cepip.tl.donor_shares(adata)
    >>> cepip.tl.associate(adata, "cognition")
    >>> table = cepip.get.associate(adata)
    """
    columns = (
        "outcome n beta_std se ci_low ci_high pval r2_full r2_covariates delta_r2 depth_ratio "
        "depth_adjusted beta_std_unadjusted pval_unadjusted predictor covariates read_as_numbers coding status pval_adj"
    )
    return Stored(adata, key).step_table("associate", "associate", subset, columns)


@documented(subset=ALL_SUBSETS)
def controls(adata: AnnData, *, key: str | None = None, subset: object | None = None) -> pd.DataFrame:
    """Return a row each for the partners, the named sets and the matched sets.

    The verdict is in :func:`summary`. Needs :func:`cepip.tl.controls`.

    Returns
    -------
    `subset`, `set`, `kind`, `de`, `mean_expression`, `genes`.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.cepip(adata, "GOI", donor_key="donor")
    >>> cepip.tl.controls(adata, n_sets=19)
    >>> table = cepip.get.controls(adata)
    """
    return Stored(adata, key).step_table("controls", "controls", subset, "set kind de mean_expression genes")
