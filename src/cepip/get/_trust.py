"""The results of the checks of trust, and of a scan."""

import pandas as pd
from anndata import AnnData

from .._docs import ALL_SUBSETS, documented
from .._store.stored import Stored

__all__ = ["bend", "scan", "stability"]

_BEND = ("pval", "x", "x_low", "x_high", "y", "slope_below", "slope_above", "unit", "verdict")


@documented(subset=ALL_SUBSETS)
def stability(adata: AnnData, *, key: str | None = None, subset: object | None = None) -> pd.DataFrame:
    """Return the intervals of :func:`cepip.tl.stability`: a row each for `ip_x`, `ip_y`, `de` and `iprs`.

    Returns
    -------
    `subset`, `statistic`, `estimate`, `low`, `high`, `share_with_ip`, `unit` and `status`. The per-cell shares are in
    :func:`cells`, and the resamples in the :func:`table` `resamples`.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.cepip(adata, "GOI", donor_key="donor", cmrf=False)
    >>> cepip.tl.stability(adata, n_resamples=20)
    >>> cepip.get.stability(adata)["statistic"].tolist()
    ['ip_x', 'ip_y', 'de', 'iprs']
    """
    summary = Stored(adata, key).step_summary("stability", subset)
    parts = []
    for name in ("ip_x", "ip_y", "de", "iprs"):
        columns = {"subset": "subset", "statistic": "statistic", name: "estimate"}
        columns |= {f"{name}_boot_low": "low", f"{name}_boot_high": "high"}
        columns |= {"boot_share_with_ip": "share_with_ip", "boot_unit": "unit", "status": "status"}
        parts.append(summary.assign(statistic=name).reindex(columns=list(columns)).rename(columns=columns))
    return pd.concat(parts).sort_index(kind="stable").reset_index(drop=True)


@documented(subset=ALL_SUBSETS)
def bend(adata: AnnData, *, key: str | None = None, subset: object | None = None) -> pd.DataFrame:
    """Return the test and the break of :func:`cepip.tl.bend`, a row per subset.

    Returns
    -------
    `subset`, `pval`, `x`, `x_low`, `x_high`, `y`, `slope_below`, `slope_above`, `unit`, `verdict` and `status`.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.fit(adata, "GOI", donor_key="donor")
    >>> cepip.tl.bend(adata)
    >>> cepip.get.bend(adata)["unit"].tolist()
    ['donor']
    """
    columns = ["subset", *(f"bend_{name}" for name in _BEND), "status"]
    return (
        Stored(adata, key)
        .step_summary("bend", subset)
        .reindex(columns=columns)
        .rename(columns=lambda name: name.removeprefix("bend_"))
    )


@documented(subset=ALL_SUBSETS)
def scan(adata: AnnData, *, key: str | None = None, subset: object | None = None) -> pd.DataFrame:
    """Return a row per GOI of :func:`cepip.tl.scan`.

    Returns
    -------
    `subset`, `goi`, `n_partners`, `partners`; `n_cells`, `de`, `ip_x`, `ip_y`, `iprs`, `n_module`, `status` and more
    of :func:`summary`; `overlap_goi`, the GOI whose partners are most alike, and `overlap`, their Jaccard index; and
    `n_overlapping`, the number of GOIs with a partner in common.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.scan(adata, ["GOI", "MOD1"], donor_key="donor")
    >>> cepip.get.scan(adata)["overlap_goi"].tolist()
    ['MOD1', 'GOI']
    """
    return Stored(adata, key, "scan").table("scan", subset, ["goi", "n_partners", "de", "iprs", "status"])
