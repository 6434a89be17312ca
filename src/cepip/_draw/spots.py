"""Where cells lie on top of each other."""

from functools import cached_property

import numpy as np

from .._core.arrays import Array, Bools, Floats, Ints

_THIN_FROM, _THIN_GRID = 20_000, 200
_SAMPLE = 20_000
_LEAST_PILE, _LEAST_SHARE = 5, 0.002


class Spots:
    """The cells' places in one pair of coordinates."""

    def __init__(self, x: Floats, y: Floats) -> None:
        self.x, self.y = x, y
        self._piled, self._pile, self.pile_places = _find_piles(x, y)

    def pile_sums(self, values: Array) -> Floats:
        """Sum a value of the cells in each pile, from the largest pile down."""
        return np.bincount(self._pile, values[self._piled], len(self.pile_places)).astype(np.float64)

    def visible(self, cells: Bools) -> Ints:
        """Return the cells to draw. Of very many, those that would lie on top of each other are drawn once."""
        shown = np.flatnonzero(cells)
        if shown.size < _THIN_FROM:
            return shown
        last = np.full((_THIN_GRID + 1) ** 2, -1)
        last[self._squares[shown]] = shown
        return last[last >= 0]

    @cached_property
    def _squares(self) -> Ints:
        column, row = (_steps(values) for values in (self.x, self.y))
        return column * (_THIN_GRID + 1) + row


def _steps(values: Floats) -> Ints:
    low, high = np.nanmin(values), np.nanmax(values)
    return ((np.fmax(values, low) - low) * (_THIN_GRID / (high - low or 1))).astype(np.int32)


def _find_piles(x: Floats, y: Floats) -> tuple[Ints, Ints, Floats]:
    """Return the cells in piles, each one's pile, and the piles' places. A sample says where to count."""
    sample = slice(None) if x.size <= _SAMPLE else np.random.default_rng(0).integers(x.size, size=_SAMPLE)
    least = max(_LEAST_PILE, _LEAST_SHARE * min(x.size, _SAMPLE))
    places, counts = np.unique(x[sample] + 1j * y[sample], return_counts=True, equal_nan=False)
    places = places[counts >= least]
    near = np.flatnonzero(np.isin(x, places.real)) if places.size else np.empty(0, np.int64)
    own = x[near] + 1j * y[near]
    pile = np.minimum(np.searchsorted(places, own), places.size - 1)
    is_piled = places[pile] == own
    order = np.argsort(-np.bincount(pile[is_piled], minlength=places.size), kind="stable")
    return near[is_piled], np.argsort(order)[pile[is_piled]], np.column_stack([places.real, places.imag])[order]


def binned_means(x: Floats, y: Floats, n_bins: int) -> tuple[Floats, Floats]:
    """Return the means of x and y in bins of x with about as many cells each. Ties share a bin."""
    if not x.size:
        return x, y
    edges = np.quantile(x[:: x.size // _SAMPLE + 1], np.linspace(0, 1, n_bins + 1)[1:-1])
    bins = np.searchsorted(edges, x)
    counts = np.bincount(bins)
    mean_x, mean_y = (np.bincount(bins, values)[counts > 0] / counts[counts > 0] for values in (x, y))
    return mean_x, mean_y
