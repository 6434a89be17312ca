"""Keeping all genes of a few cells from a pass that is made for a few genes of all cells."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

from ..arrays import Ints
from .matrix import Matrix, Tile

R = TypeVar("R")


@dataclass(frozen=True, kw_only=True)
class Tapped(Matrix):
    """A matrix whose next pass, for whichever cells and genes, also reads `wanted`."""

    wanted: Matrix
    tiles: list[Tile] = field(default_factory=list)

    @classmethod
    def of(cls, matrix: Matrix, cells: Ints) -> "Tapped":
        """Tap the cells at some rising positions."""
        wanted = matrix.take_cells(cells)
        return cls(matrix.slabs, matrix.cells, matrix.genes, matrix.is_lazy, matrix.n_threads, wanted=wanted)

    def map(self, func: Callable[[Tile], R]) -> Iterator[R]:
        return super().map(func) if self.tiles else self.map_and_keep(func, self.wanted, self.tiles)

    def kept(self) -> Matrix:
        """Return the wanted cells, in memory if there has been a pass."""
        return Matrix.of_tiles(self.tiles) if self.tiles else self.wanted
