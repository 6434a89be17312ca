"""The one place that finds the counts, and that normalises them."""

import re
from dataclasses import replace

import numpy as np

from .._core.blocks.scale import COUNTS, Scale
from .._runtime.errors import InputError, arg
from .depth import depth_of_counts
from .expression import NORMALISED_LAYER, Expression
from .kind import check_kind, is_same_measurement

_NAMES_COUNTS = re.compile(r"count|raw|umi", re.IGNORECASE)


def find_counts(expression: Expression) -> Expression | None:
    """Return the source if it holds whole counts, or else the layer, `.X` or `.raw` that holds counts."""
    if expression.counts is not None:
        return expression.counts
    own = [expression] if expression.has_values and expression.kind.name == COUNTS else []
    if own and _are_whole(expression):
        return expression
    found = [other for other in expression.other_slots() if other.kind.name == COUNTS]
    found = [other for other in found if other.layer == "counts" or is_same_measurement(expression, other)]
    named = [other for other in found if _NAMES_COUNTS.search(other.layer or "")]
    # Values that are not whole only resemble counts, so a layer's name outweighs them.
    return next(iter([*sorted(named, key=lambda other: other.layer != "counts"), *own, *found]), None)


def _are_whole(expression: Expression) -> bool:
    return Scale.of(expression.sample[0].data).whole


def counts_unless_named(expression: Expression) -> Expression:
    """Look for the counts, unless the user has chosen the source. If there are none, its check says so later."""
    is_chosen = expression.layer is not None or expression.use_raw or not expression.check_values
    return expression if is_chosen else find_counts(expression) or expression


def named_counts(expression: Expression, name: str) -> Expression:
    """Return the source that a `counts_layer` names."""
    adata = expression.adata
    if name not in adata.layers and (name == "X" or (name == "raw" and adata.raw is not None)):
        return replace(expression, layer=None, use_raw=name == "raw")
    return replace(expression, layer=name, use_raw=False)


def add_normalised_layer(counts: Expression, depth_key: str | None, *, may_replace: bool) -> None:
    """Record how to read log1p of the counts per 10,000 as a layer. Only the blocks that are read get computed."""
    adata, cells = counts.adata, np.arange(counts.adata.n_obs)
    if NORMALISED_LAYER in adata.layers and not may_replace:
        raise InputError(
            f"The layer {NORMALISED_LAYER!r} would be replaced. "
            f"Analyse it with {arg('layer', NORMALISED_LAYER)}, or rename it."
        )
    check_kind(counts, counts.cell_totals(cells).scale, COUNTS)
    depth = depth_of_counts(counts, cells, depth_key)
    adata.layers.pop(NORMALISED_LAYER, None)
    adata.obsm[NORMALISED_LAYER] = depth[:, None]
    adata.uns[NORMALISED_LAYER] = {"layer": counts.layer or "", "use_raw": bool(counts.use_raw)}
