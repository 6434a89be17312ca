"""Which tables and figures an AnnData's results make, in pipeline order."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pandas as pd
from anndata import AnnData

from .. import get, pl
from .._core.errors import OK
from .._pipeline.step import STEPS, Figure
from .._store.schema import DEFAULT_KEYS
from .._store.stored import Stored, is_result, result_keys

_SCREEN = Figure(11, "screen", "The genes that correlate with the GOI. Its partners are red.")
_OF_KIND = {
    "screen": _SCREEN,
    "programs": Figure(
        29, "programs", "Genes that rise together within donors, the strongest program, and its donors."
    ),
    "scan": Figure(27, "scan", "The method for many GOIs."),
    "cscore": Figure(28, "cscore", "Co-expression from counts, free of the effect of sequencing depth."),
    "diff_cscore": Figure(
        28, "diff_cscore", "Each pair's co-expression in the two groups. Those that differ are coloured."
    ),
}


@dataclass(frozen=True)
class Plot:
    """A figure that is yet to be drawn."""

    label: str
    caption: str
    subset: str
    draw: Callable[..., Any]
    number: int


def find_results(adata: AnnData, keys: Sequence[str]) -> list[Stored]:
    """Return the analyses under `keys`, and the results of every other kind."""
    others = [Stored(adata, name, kind) for kind in DEFAULT_KEYS if kind != "fit" for name in result_keys(adata, kind)]
    may_lack = {DEFAULT_KEYS["fit"], *(stored.key for stored in others)} if others else set()
    wanted = [key for key in dict.fromkeys(keys) if key not in may_lack or is_result(adata.uns.get(key), "fit")]
    return [*(Stored(adata, key) for key in wanted), *others] or [Stored(adata, DEFAULT_KEYS["fit"])]


def tables_of(stored: Stored) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield a result's tables by name."""
    adata, key = stored.adata, stored.key
    prefix = "" if stored.kind == "fit" else f"{key}_"
    yield f"{prefix}summary", get.summary(adata, key=key)
    for name in ("warnings", "partners", "covariate_effects", "genes", "coefficients"):
        if stored.has(name) and len(table := stored.table(name)):
            yield prefix + name, table
    if stored.has("screen"):
        yield f"{prefix}pairs" if prefix else "screen", get.screen(adata, key=key, all_pairs=True)
        yield f"{prefix}ranking", get.ranking(adata, key=key)
    if stored.kind == "fit":
        yield "cells", get.cells(adata, key=key).rename_axis("cell").reset_index()
    elif stored.kind == "programs":
        yield key, get.program_summary(adata, key=key)
        yield f"{prefix}genes", get.programs(adata, key=key)
    elif stored.kind == "scan":
        yield key, get.scan(adata, key=key)
    elif stored.kind != "screen":
        yield f"{prefix}pairs", get.cscore_pairs(adata, key=key)
    for name in (name for step in stored.steps if step in STEPS for name in STEPS[step].getters):
        yield prefix + name, getattr(get, name)(adata, key=key)


def plots_of(stored: Stored, subset: str) -> Iterator[Plot]:
    """Yield the figures of one subset that have something to show."""

    def plot(figure: Figure, *arguments: str, label: str = "") -> Plot:
        chosen = {} if stored.kind == "diff_cscore" else {"subset": subset}
        draw = partial(getattr(pl, figure.plot), stored.adata, *arguments, key=stored.key, show=False, **chosen)
        parts = [figure.plot, label, "" if stored.key in DEFAULT_KEYS.values() else stored.key]
        return Plot("_".join(filter(None, parts)), figure.caption, subset, draw, figure.number)

    if stored.status(stored.kind, subset) != OK.message:
        return
    if stored.kind != "fit":
        yield plot(_OF_KIND[stored.kind], label="top" * (stored.kind == "screen"))
        if stored.kind == "cscore" and stored.params["covariates"] and (other := _unadjusted(stored)):
            both = plot(_OF_KIND["cscore"], label="against_unadjusted")
            yield replace(both, draw=partial(both.draw, against=other))
    elif stored.has("screen"):
        yield plot(_SCREEN)
    for step in (STEPS[name] for name in stored.steps if name in STEPS):
        for figure in step.figures:
            if figure.plot == "deg":
                tested = stored.table("deg_contrasts", subset).query("code != 'stopped'")["contrast"]
                yield from (plot(figure, contrast, label=contrast) for contrast in tested)
            elif figure.if_stopped or stored.status(step.name, subset) == OK.message:
                yield plot(figure, label="" if stored.kind == "fit" else stored.kind)


def _unadjusted(stored: Stored) -> str | None:
    others = (Stored(stored.adata, key, "cscore") for key in result_keys(stored.adata, "cscore"))
    return next(
        (
            other.key
            for other in others
            if not other.params["covariates"]
            and other.params.get("donor_key") == stored.params.get("donor_key")
            and other.subsets == stored.subsets
            and other.is_of_these_cells()
        ),
        None,
    )
