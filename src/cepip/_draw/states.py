"""The states on an embedding."""

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes

from .._core.arrays import Floats
from .._read.frames import in_memory
from .._runtime.errors import InputError, MissingError, listing
from . import layers
from .canvas import describe
from .cells import CellPlot
from .spots import Spots
from .view import View


def read_embedding(adata: AnnData, basis: str) -> Floats:
    """Return the first two coordinates of all cells, under scanpy's names for them."""
    name = next((name for name in (basis, f"X_{basis}") if name in adata.obsm), None)
    if name is None:
        others = [name for name in adata.obsm if name.startswith("X_") or name == "spatial"]
        hint = f", or pass as `basis` one of {listing(others)}" if others else ""
        raise MissingError(
            f"There is no embedding {f'X_{basis}'!r} or {basis!r} in `.obsm`. Run `scanpy.tl.umap` first{hint}."
        )
    places = np.asarray(in_memory(adata.obsm[name]))
    if places.ndim != 2 or places.shape[1] < 2 or places.dtype.kind not in "fiu":
        raise InputError(f"`basis`: `.obsm[{name!r}]` is no embedding. Choose one with two or more columns of numbers.")
    places = places[:, :2].astype(np.float64)
    return np.where(np.isfinite(places).all(axis=1, keepdims=True), places, np.nan)


def states_panel(places: Floats, basis: str, ax: Axes, view: View) -> None:
    """Draw the analysed cells in their states, over all other cells."""
    view.need("inflection_point")
    states = np.full(len(places), -1, np.int8)
    states[view.rows] = view["ip_side"]
    cells = CellPlot(ax, view, Spots(*places.T))
    for code, kind in enumerate(view.kinds("ip_side").values()):
        cells.add(states == code, kind)
    if (states < 0).any():
        cells.rest(states < 0, "Other cells")
    ax.set(xticks=[], yticks=[])
    axis, name = view.params["ip_axis"], basis.removeprefix("X_").upper()
    measure = view.y_words if axis == "y" else view.x_name
    note = f"High: {measure} is {view.summary[f'ip_{axis}']:.2f} or more{layers.scale_name(view)}."
    describe(ax, view, f"States of {view.x_name}", note, x=f"{name} 1", y=f"{name} 2")
