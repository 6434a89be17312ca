"""Telling counts, log values and scaled values apart."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Array

COUNTS, LOG, SCALED, UNLOGGED, EMPTY = (
    "raw counts",
    "log values",
    "scaled values",
    "values that are not logged",
    "zeros",
)

_LARGEST_LOG = 30.0


@dataclass(frozen=True)
class Scale:
    """What some values look like. Those of several blocks add up."""

    low: float = 0.0
    high: float = 0.0
    whole: bool = True
    n_not_finite: int = 0

    @classmethod
    def of(cls, values: Array) -> "Scale":
        """Look at a block of values."""
        values = values.ravel()
        low, high = values.min(initial=0), values.max(initial=0)
        if not (np.isfinite(low) and np.isfinite(high)):
            finite = np.isfinite(values)
            return cls.of(values[finite]) + cls(n_not_finite=int(np.sum(~finite)))
        whole = all(np.array_equal(part, np.rint(part)) for part in (values[:1024], values))
        return cls(float(low), float(high), whole)

    def __add__(self, other: "Scale") -> "Scale":
        low, high = min(self.low, other.low), max(self.high, other.high)
        return Scale(low, high, self.whole and other.whole, self.n_not_finite + other.n_not_finite)

    @property
    def kind(self) -> str:
        """The likeliest processing state."""
        if self.low < 0:
            return SCALED
        if self.high == 0:
            return EMPTY
        if self.whole:
            return COUNTS
        return LOG if self.high <= _LARGEST_LOG else UNLOGGED
