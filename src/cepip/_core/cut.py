"""A threshold that is learned from some cells, and can then be applied to others."""

from dataclasses import dataclass

import numpy as np

from .arrays import Bools, Floats


@dataclass(frozen=True)
class Cut:
    """Selects the values above `value` and, in cell order, a share of those equal to it."""

    value: float
    tied_share: float

    @classmethod
    def keeping(cls, count: int, values: Floats) -> "Cut":
        """Learn the cut that selects this many of the highest values."""
        if count == 0:
            return cls(np.inf, 0.0)
        value = np.partition(values, values.size - count)[values.size - count]
        return cls(float(value), float((count - np.count_nonzero(values > value)) / np.count_nonzero(values == value)))

    def select(self, values: Floats) -> Bools:
        """Mark the cells that pass."""
        top, tied = values > self.value, np.flatnonzero(values == self.value)
        top[tied[: round(self.tied_share * tied.size)]] = True
        return top
