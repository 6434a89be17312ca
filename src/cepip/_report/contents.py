"""Which tables and figures an AnnData's results make, in pipeline order."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd
from anndata import AnnData

from .. import get, pl
from .._core.steps.run import OK
from .._store import slots
from .._store.stored import Stored, is_result, result_keys

_STEP_TABLES: dict[str, tuple[Callable[..., pd.DataFrame], ...]] = {
    "fit": (get.prss,),
    "cmrf": (get.gate,),
    "validate": (get.validation,),
    "class_tests": (get.class_tests,),
    "donor_shares": (get.donor_shares,),
    "deg": (get.deg_contrasts, get.deg),
    "associate": (get.associate,),
    "stability": (get.stability,),
    "controls": (get.controls,),
    "bend": (get.bend,),
}

# Plot: its number, the step that it shows, and its caption.
_PLOTS = {
    "overview": (10, "fit", "The whole method, from the curve to the final Module."),
    "screen": (11, "", "The genes that correlate with the GOI. Its partners are red."),
    "prss": (12, "fit", "The choice of the curve's flexibility."),
    "fit": (13, "fit", "The partners' mean against the GOI. TREP cells are those that the curve explains best."),
    "residual": (14, "inflection_point", "The IP is where the best-explained cells' residuals turn positive."),
    "pitcher": (15, "skcs", "Each cell's share in the two rank correlations. The core passes both gates."),
    "copula": (16, "band", "The cells by rank, with the band around the core."),
    "band": (17, "band", "How the band is built, and which cells it gains and loses."),
    "rskfcv": (18, "cmrf", "The cross-validation that decides which candidates join the Module."),
    "module": (19, "cmrf", "The final classes."),
    "validate": (20, "validate", "A refit on the Module, and how many labels it changes."),
    "donor": (21, "donor_shares", "Each donor's share of Module cells in the high state."),
    "deg": (22, "deg", "The genes that differ between two groups. The GOI and its partners do so by construction."),
    "associate": (23, "associate", "Donor outcomes against the share."),
    "stability": (24, "stability", "How the result moves when donors, or cells, are drawn again."),
    "controls": (25, "controls", "The real relation against those with genes that are merely as abundant."),
    "bend": (26, "bend", "Whether the slope changes, and where. That need not be at the IP."),
    "scan": (27, "", "The method for many GOIs."),
    "cscore": (28, "", "Co-expression from counts, free of the effect of sequencing depth."),
}


@dataclass(frozen=True)
class Plot:
    """A figure that is yet to be drawn."""

    label: str
    caption: str
    subset: str
    draw: Callable[[], Any]
    number: int


def find_results(adata: AnnData, key: str) -> list[Stored]:
    """Return the analysis under `key`, and the results of every other kind."""
    others = [
        Stored(adata, name, kind)
        for kind in slots.DEFAULT_KEYS
        if kind != slots.FIT
        for name in result_keys(adata, kind)
    ]
    may_lack_analysis = others and (key == slots.DEFAULT_KEYS[slots.FIT] or key in {stored.key for stored in others})
    if may_lack_analysis and not is_result(adata.uns.get(key), slots.FIT):
        return others
    return [Stored(adata, key), *others]


def tables_of(stored: Stored) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield a result's tables by name."""
    adata, key = stored.adata, stored.key
    prefix = "" if stored.kind == slots.FIT else f"{key}_"
    yield f"{prefix}summary", get.summary(adata, key=key)
    for name in ("warnings", "partners", "covariate_effects", "genes", "coefficients"):
        if stored.has(name) and len(table := stored.table(name)):
            yield prefix + name, table
    if stored.has("screen"):
        yield f"{prefix}pairs" if prefix else "screen", get.screen(adata, key=key, all_pairs=True)
        yield f"{prefix}ranking", get.ranking(adata, key=key)
    if stored.kind == slots.FIT:
        yield "cells", get.cells(adata, key=key).rename_axis("cell").reset_index()
        for getter in (getter for step, getters in _STEP_TABLES.items() if step in stored.steps for getter in getters):
            yield getter.__name__, getter(adata, key=key)
    elif stored.kind == slots.SCAN:
        yield key, get.scan(adata, key=key)
    elif stored.kind != slots.SCREEN:
        yield f"{prefix}pairs", get.cscore_pairs(adata, key=key)


def plots_of(stored: Stored, subset: str) -> Iterator[Plot]:
    """Yield the figures of one subset that have something to show."""

    def plot(name: str, *arguments: str, label: str = "", **options: str) -> Plot:
        number, _, caption = _PLOTS[name]
        draw = partial(
            getattr(pl, name), stored.adata, *arguments, key=stored.key, subset=subset, show=False, **options
        )
        parts = [name, label, "" if stored.key in slots.DEFAULT_KEYS.values() else stored.key]
        return Plot("_".join(filter(None, parts)), caption, subset, draw, number)

    if stored.kind == slots.DIFF_CSCORE or stored.status(stored.kind, subset) != OK:
        return
    if stored.kind != slots.FIT:
        yield plot(stored.kind, label="top" * (stored.kind == slots.SCREEN))
        if stored.kind == slots.CSCORE and stored.params["covariates"] and (other := _unadjusted(stored)):
            yield plot("cscore", label="against_unadjusted", against=other)
        return
    if stored.has("screen"):
        yield plot("screen")
    for name, (_, step, _) in _PLOTS.items():
        if step not in stored.steps or not (stored.status(step, subset) == OK or name in {"residual", "pitcher"}):
            continue
        if name == "deg":
            tested = stored.table("deg_contrasts", subset).query("status == 'ok'")["contrast"]
            yield from (plot(name, contrast, label=contrast) for contrast in tested)
        else:
            yield plot(name)


def _unadjusted(stored: Stored) -> str | None:
    others = (Stored(stored.adata, key, slots.CSCORE) for key in result_keys(stored.adata, slots.CSCORE))
    return next(
        (other.key for other in others if not other.params["covariates"] and other.subsets == stored.subsets), None
    )
