"""How counts arrive: in blocks of cells."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol, TypeVar

import numpy as np
from scipy.sparse import csr_array

from ..._runtime.parallel import cancelling
from ..arrays import Floats, Ints

R = TypeVar("R")


class CellBlocks(Protocol):
    """A cells × genes matrix that is read one block of cells at a time."""

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of cells and genes."""

    def map_cells(self, func: Callable[[csr_array, slice], R]) -> Iterator[R]:
        """Yield `func(block, cells)` in cell order. Blocks are canonical, and `func` must leave them unchanged."""

    def take_cells(self, positions: Ints) -> "CellBlocks":
        """Keep the cells at these sorted positions."""


def add_up(parts: Iterable[Sequence[Floats]]) -> list[Floats]:
    """Add lists of partial sums in order, so that rounding does not depend on threads."""
    with cancelling(parts) as remaining:
        # Results that come from a worker may be read-only.
        totals = [array if array.flags.writeable else array.copy() for array in next(remaining)]
        for part in remaining:
            for total, array in zip(totals, part, strict=True):
                total += array
            del part  # or it would outlive the making of the next
    return totals


def membership(codes: Ints, n_codes: int) -> csr_array:
    """Return the codes × cells matrix that adds up the cells of each code."""
    return csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))), (n_codes, len(codes)))


def spans(length: int, step: int) -> list[slice]:
    """Cut a range into slices."""
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def row_range(block: csr_array, rows: slice) -> csr_array:
    """Return some consecutive rows, several times faster than indexing does."""
    starts = block.indptr[rows.start : rows.stop + 1]
    entries = slice(starts[0], starts[-1])
    return csr_array(
        (block.data[entries], block.indices[entries], starts - starts[0]), (len(starts) - 1, block.shape[1])
    )
