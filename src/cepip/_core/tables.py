"""Tables as plain columns."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from .arrays import Array

Table = Mapping[str, Any]
"""Columns of equal length. A scalar fills its column."""


def stack(tables: Iterable[Table]) -> dict[str, Array]:
    """Put tables one below the other. A column that some lack is NaN there."""
    given = list(tables)
    names = list(dict.fromkeys(name for table in given for name in table))
    filled = [np.broadcast_arrays(*(np.atleast_1d(table.get(name, np.nan)) for name in names)) for table in given]
    return {name: np.concatenate([table[i] for table in filled]) for i, name in enumerate(names)}


def spread(values: Array, cells: Array, missing: float | bool) -> Array:
    """Put the values of the marked cells in their places among all cells."""
    everywhere = np.full(cells.size, missing, values.dtype)
    everywhere[cells] = values
    return everywhere
