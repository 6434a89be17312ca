"""Donors as the models see them."""

from dataclasses import dataclass

import numpy as np

from .arrays import Array, Floats, Ints


@dataclass(frozen=True)
class Donors:
    """The donors of the cells being fitted. Each donor's weights sum to 1."""

    codes: Ints
    weights: Floats
    count: int
    """0 without donors."""

    @classmethod
    def of(cls, codes: Ints | None, n_cells: int) -> "Donors":
        """Renumber the donors that occur. Without donors, every weight is 1."""
        if codes is None:
            return cls(np.zeros(n_cells, np.int64), np.ones(n_cells), 0)
        sizes = np.bincount(codes)
        renumbered = np.cumsum(sizes > 0) - 1
        return cls(renumbered[codes], 1 / sizes[codes], int(np.count_nonzero(sizes)))

    def among(self, cells: Array) -> "Donors":
        """Return the donors of some of the cells, weighted by their numbers there."""
        codes = self.codes[cells]
        return Donors.of(codes if self.count else None, codes.size)
