"""The composite, and the cells that it is analysed in."""

from typing import Literal

import numpy as np

from .arrays import Array, Bools, Floats, Ints

Direction = Literal["positive", "negative"]


def composite(partners: Floats) -> Floats:
    """Average partners × cells. Ties decide ranks, so the sum must not depend on the partners' order."""
    mean = np.empty(partners.shape[1])
    for start in range(0, mean.size, 2**14):
        cells = slice(start, start + 2**14)
        ordered = partners[:, cells].T.copy()
        ordered.sort(axis=1)
        mean[cells] = ordered.mean(axis=1, dtype=np.longdouble)
    return mean


def usable_cells(
    x: Floats, donors: Ints | None, expressed_only: bool, min_donor_cells: int
) -> tuple[Bools, dict[str, Array] | None]:
    """Mark the cells to analyse, and count each donor's cells, in all and analysed."""
    keep = x != 0 if expressed_only else np.ones(x.size, bool)
    if donors is None:
        return keep, None
    totals = np.bincount(donors)
    analysed = np.bincount(donors[keep], minlength=totals.size)
    left_out = analysed < min_donor_cells
    table = {"donor": np.arange(totals.size), "n_total": totals, "n_cells": analysed * ~left_out, "left_out": left_out}
    return keep & ~left_out[donors], {name: values[totals > 0] for name, values in table.items()}
