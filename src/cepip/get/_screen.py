"""The results of a screen."""

from typing import Literal

import pandas as pd
from anndata import AnnData

from .._docs import ALL_SUBSETS, SCREEN_KEY, documented
from .._read.frames import did_you_mean
from .._runtime.errors import MissingError, listing
from .._store.programs import partners_in_programs
from .._store.stored import Stored, find_screen, is_result, open_screen

__all__ = ["partners", "ranking", "screen"]


@documented(
    key=SCREEN_KEY,
    subset=ALL_SUBSETS,
    all_pairs="Include the pairs that came near, and `is_partner`.",
)
def screen(
    adata: AnnData, *, key: str | None = None, subset: object | None = None, all_pairs: bool = False
) -> pd.DataFrame:
    """Return a row per GOI and partner.

    Returns
    -------
    `subset`, `goi`, `partner`, `rs`, `tau` and `direction`. In place of the two correlations, an adjusted screen has
    `r`, `z`, `pval` and `pval_adj`, and one by CS-CORE has `z`, `est`, `pval` and `pval_adj`.
    :func:`cepip.tl.check_partners` adds `cscore_*`.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.screen(adata, "GOI")
    >>> negative = cepip.get.screen(adata).query("direction == 'negative'")
    """
    stored = open_screen(adata, key)
    pairs = stored.table("screen", subset, ["goi", "partner", "rs", "tau", "direction", "is_partner"])
    if stored.has("partner_check"):
        pairs = pairs.merge(stored.table("partner_check"), how="left", on=["subset", "goi", "partner"])
        pairs["cscore_confirmed"] = pairs["cscore_confirmed"].isin([True])
    return (
        pairs
        if all_pairs
        else pairs[pairs["is_partner"].astype(bool)].drop(columns="is_partner").reset_index(drop=True)
    )


@documented(key=SCREEN_KEY, subset=ALL_SUBSETS, all_gois="Include the GOIs without partners. Their `status` says why.")
def ranking(
    adata: AnnData, *, key: str | None = None, subset: object | None = None, all_gois: bool = False
) -> pd.DataFrame:
    """Return a row per GOI that has partners, by their number and then by the greatest correlation.

    Returns
    -------
    `subset`, `goi`, `n_partners`, `n_positive`, `n_negative`, `max_rs`, `max_tau`, `pct_expr`, `mean_expressing`,
    `n_cells` and `n_genes` (that were screened) and `status`. The other screens have `max_z`, and `max_r` or `max_est`.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.screen(adata)
    >>> best = cepip.get.ranking(adata)["goi"].iloc[0]
    """
    gois = open_screen(adata, key).table("ranking", subset, ["goi", "n_partners", "status"])
    return gois if all_gois else gois[gois["n_partners"] > 0].reset_index(drop=True)


@documented(
    goi="A GOI that was screened, that `tl.cepip` analysed, or that is in a program.",
    key='By default `"cepip_screen"` or, if that lacks the GOI, `"cepip"`. Pass `"cepip"` for the partners\n'
    'that the analysis used, and `"cepip_programs"` for the rest of a program.',
    direction='`"positive"`, `"negative"` or `"both"`. By default positive or, of an analysis, its own direction.',
)
def partners(
    adata: AnnData,
    goi: str,
    *,
    direction: Literal["positive", "negative", "both"] | None = None,
    key: str | None = None,
    subset: object | None = None,
) -> list[str]:
    """Return a GOI's partners, strongest first, as :func:`cepip.tl.cepip` takes them.

    Returns
    -------
    Names; none if the GOI was screened and no gene passed.

    Examples
    --------
    >>> import cepip
    >>> adata = cepip.datasets.toy()
    >>> cepip.tl.screen(adata)
    >>> cepip.tl.cepip(adata, "GOI", cepip.get.partners(adata, "GOI"), donor_key="donor")
    """
    if is_result(adata.uns.get(key or ""), "programs"):
        programs = Stored(adata, key or "", "programs")
        hubs, of_gene = partners_in_programs(programs, programs.pick(subset))
        if (goi := programs.gene_label(goi)) not in of_gene:
            raise MissingError(f"{goi!r} is in no program. The hubs are: {listing(hubs, 30) or 'none'}.")
        return [] if direction == "negative" else of_gene[goi]
    stored = find_screen(adata, key, goi)
    if (goi := stored.gene_label(goi)) not in stored.gois:
        raise MissingError(
            f"{goi!r} was not screened.{did_you_mean(str(goi), stored.gois)} Run `cepip.tl.screen` for it."
        )
    direction = direction or (stored.params["direction"] if stored.kind == "fit" else "positive")
    if stored.kind == "fit" and stored.params["screen"] is None:
        used = stored.params["partners"] or stored.table("partners", stored.pick(subset), ["partner"])["partner"]
        return list(used) if direction in {stored.params["direction"], "both"} else []
    subset = stored.pick(subset)
    if stored.table("ranking", subset).empty:
        raise MissingError(f"The subset {subset!r} was not screened: {stored.status(stored.kind, subset)}")
    pairs = screen(adata, key=stored.key, subset=subset)
    pairs = pairs[(pairs["goi"] == goi) & ((pairs["direction"] == direction) | (direction == "both"))]
    by_evidence = {"z", "est"} <= set(pairs.columns)  # a CS-CORE estimate can be large by noise alone
    strength = pairs.filter(["z"] if by_evidence else ["rs", "r", "est"]).abs().max(axis=1)
    return pairs["partner"][strength.sort_values(ascending=False, kind="stable").index].tolist()
