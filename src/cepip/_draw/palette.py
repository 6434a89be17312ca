"""The one source of the names and colours of cells. Each pair means the same cells in every figure."""

from typing import NamedTuple

import pandas as pd
from anndata import AnnData
from matplotlib import colormaps, rcParams
from matplotlib.colors import is_color_like, to_hex

from .._core.labels import LABELS, readable
from .._read.frames import column, in_memory, texts
from .._store.schema import obs_name
from .._store.stored import Stored, result_keys
from .style import BLUE, ORANGE


class CellStyle(NamedTuple):
    """How some cells are drawn."""

    name: str
    color: str
    marker: str = "o"


# Selections that have no labels in `.obs`. Their colours are none of those that have.
CORE = CellStyle("Core", "#AEB84F")
SPINE_CELLS = CellStyle("Best-explained core cells", "#5F7A1E")
TOP_EP = CellStyle("Best-explained cells (TREP)", "#A78B7A")
IN_BASE_BAND = CellStyle("Candidates, base band", BLUE)
IN_WIDENING = CellStyle("Candidates, widening", ORANGE)

_MARKERS = {"Recovered": "D", "Original only": "v"}


def kinds_of(stored: Stored, name: str) -> dict[str, CellStyle]:
    """Return the kinds of a stored label, in the order of their codes, with any colours that the user has set."""
    names = readable(name, uses_cmrf=bool(stored.entry["uses_cmrf"]))
    return {
        label: CellStyle(names[label], to_hex(color), _MARKERS.get(label, "o"))
        for label, color in stored.colors(name).items()
    }


def column_kinds(adata: AnnData, name: str) -> dict[str, CellStyle]:
    """Return the kinds of a column of `.obs` by level, in the colours that scanpy gives them."""
    values = column(adata.obs, name, "color")
    levels = texts(pd.Categorical(values).categories)
    colors = list(in_memory(adata.uns.get(f"{name}_colors", ())))
    if len(colors) < len(levels) or not all(map(is_color_like, colors)):
        colors = default_colors(len(levels))
    names = _own_names(adata, name)
    return {
        level: CellStyle(names.get(level, level), to_hex(color)) for level, color in zip(levels, colors, strict=False)
    }


def level_colors(adata: AnnData, name: str | None, levels: list[str]) -> dict[str, str]:
    """Return the colours of some levels: those of the column of `.obs`, if there is one that has them all."""
    kinds = column_kinds(adata, name) if name is not None and name in adata.obs.columns and levels else {}
    colors = [kinds[level].color for level in levels] if kinds.keys() >= set(levels) else default_colors(len(levels))
    return dict(zip(levels, colors, strict=True))


def default_colors(n_levels: int) -> list[str]:
    """Return the colour cycle, as scanpy does, or a longer one if it is too short."""
    cycle = rcParams["axes.prop_cycle"].by_key().get("color", [])
    if len(cycle) < n_levels:
        cycle = [
            colormaps[name](shade) for name in ("tab20", "tab20b") for shade in (*range(0, 20, 2), *range(1, 20, 2))
        ]
    return [to_hex(cycle[level % len(cycle)]) for level in range(n_levels)]


def _own_names(adata: AnnData, name: str) -> dict[str, str]:
    for key in result_keys(adata, "fit"):
        for label in LABELS:
            if name == obs_name(key, label):
                return readable(label, uses_cmrf=bool(Stored(adata, key).entry["uses_cmrf"]))
    return {}
