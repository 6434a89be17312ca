"""Getters that hand out one stored table each."""

from typing import Protocol

import pandas as pd
from anndata import AnnData

from .._core.errors import MissingError, listing
from .._docs import ALL_SUBSETS, documented
from .._store import slots
from .._store.stored import Stored, open_result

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


@documented(key="The name of any stored result.", subset=ALL_SUBSETS)
def summary(adata: AnnData, *, key: str = "cepip", subset: object | None = None) -> pd.DataFrame:
    """Return a row per subset, with its `status`: "ok", or why the run stopped.

    Returns
    -------
    For an analysis, the columns that :doc:`/format` lists. Those of a step that has not run are NaN.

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
    return rows.reindex(columns=list(dict.fromkeys([*_SUMMARY, *rows]))) if stored.kind == slots.FIT else rows


@documented(
    name="The table's name, as :doc:`/format` lists them.", key="The name of any stored result.", subset=ALL_SUBSETS
)
def table(adata: AnnData, name: str, *, key: str = "cepip", subset: object | None = None) -> pd.DataFrame:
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
        raise MissingError(f"The result {key!r} has no table {name!r}. It has {listing(stored.entry['tables'], 40)}.")
    return stored.table(name, subset)


@documented(key="The name of any stored result.", subset=ALL_SUBSETS)
def warnings(adata: AnnData, *, key: str = "cepip", subset: object | None = None) -> pd.DataFrame:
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


class _Getter(Protocol):
    def __call__(self, adata: AnnData, *, key: str = ..., subset: object | None = ...) -> pd.DataFrame: ...


def _getter(name: str, step: str, purpose: str, columns: str, *, stored_as: str = "", calls: str = "") -> _Getter:
    """Make the getter of a step's table. `calls` is what its example runs after `tl.cepip`."""

    def getter(adata: AnnData, *, key: str = "cepip", subset: object | None = None) -> pd.DataFrame:
        stored = Stored(adata, key)
        stored.require(step)
        return stored.table(stored_as or name, subset, columns.split())

    example = [
        'cepip.tl.cepip(adata, "GOI", donor_key="donor")',
        *calls.splitlines(),
        f"table = cepip.get.{name}(adata)",
    ]
    getter.__name__ = getter.__qualname__ = name
    getter.__doc__ = "\n".join(
        [
            f"{purpose} Needs :func:`cepip.tl.{step}`.",
            "\nReturns\n-------",
            ", ".join(f"`{column}`" for column in ["subset", *columns.split()]) + ".",
            "\nExamples\n--------\n>>> import cepip\n>>> adata = cepip.datasets.toy()",
            *(f">>> {line}" for line in example),
        ]
    )
    return documented(subset=ALL_SUBSETS)(getter)


prss = _getter("prss", "fit", "Return a row per basis size that was tried.", "k prss rss de selected")
gate = _getter(
    "gate",
    "cmrf",
    "Return the gate's steps that were evaluated exactly, up to the one that passed.",
    "n_removed drmse pval fails",
    stored_as="gate_history",
)
validation = _getter(
    "validation",
    "validate",
    "Return the anchors by their label before and after the refit.",
    "original refitted n_cells",
)
class_tests = _getter(
    "class_tests",
    "class_tests",
    "Return a row per test of the classes.",
    "test n_cells statistic pval method permutations status",
    calls="cepip.tl.class_tests(adata)",
)
donor_shares = _getter(
    "donor_shares",
    "donor_shares",
    "Return a row per donor, with counts and percentages.",
    "donor n_total n_PostIP pct_PostIP n_PreIP pct_PreIP n_NMPost pct_NMPost n_NMPre pct_NMPre pct_module",
    calls="cepip.tl.donor_shares(adata)",
)
deg = _getter(
    "deg",
    "deg",
    "Return a row per contrast and gene, by rising p.",
    "contrast gene log2fc pval r_rb auc n_donors pct_first pct_second pval_adj significant",
    calls="cepip.tl.deg(adata, 'PostIP_vs_PreIP')",
)
deg_contrasts = _getter(
    "deg_contrasts",
    "deg",
    "Return a row per contrast, with why it could not be tested if so.",
    "contrast n_first n_second n_paired_donors n_genes n_significant n_up n_down status",
    calls="cepip.tl.deg(adata, 'PostIP_vs_PreIP')",
)
associate = _getter(
    "associate",
    "associate",
    "Return a row per outcome.",
    "outcome n beta_std se ci_low ci_high pval r2_full r2_covariates delta_r2 "
    "predictor covariates coding status pval_adj",
    calls="cepip.tl.donor_shares(adata)\ncepip.tl.associate(adata, 'cognition')",
)
controls = _getter(
    "controls",
    "controls",
    "Return a row each for the partners, the named sets and the matched sets. The verdict is in :func:`summary`.",
    "set kind de mean_expression genes",
    calls="cepip.tl.controls(adata, n_sets=19)",
)
