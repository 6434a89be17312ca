"""One subset of a reference, as the steps see it when they label other cells."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from .._core.arrays import Bools, Floats, Ints
from .._core.cut import Cut
from .._core.ranks.among import Places
from .._runtime.errors import OK
from .step import Run, Step, SubsetCells


@dataclass(frozen=True)
class Frozen:
    """A finished run, and where the new cells lie among its cells."""

    run: Run
    x: Places
    y: Places
    names: pd.Index
    reference_names: pd.Index

    @cached_property
    def x_in_range(self) -> Floats:
        """The GOI, held at the ends of the reference's range, since a curve says nothing beyond them."""
        return np.clip(self.x.values, self.run.cells.x.min(), self.run.cells.x.max())

    def label(self, steps: Sequence[Step], cells: SubsetCells) -> Run:
        """Label the new cells by some of the method's steps."""
        run = Run(replace(cells, x=self.x.values), self.run.smoothing, self.y.values)
        for step in steps:
            status = self.run[step.writes].status
            run.results[step.writes] = step.project(self, run) if status == OK else step.writes(status=status)
        return run

    def select(self, cut: Cut, values: Floats, selected: Bools) -> Bools:
        """Mark the new cells that pass a cut, each on its own. `selected` are the reference's that did.

        A cut can fall within a pile of identical cells, which the reference then split by their order. Its own cells
        keep their lot, and others go with the majority.
        """
        tied = np.flatnonzero(np.isclose(values, cut.value, rtol=1e-12, atol=1e-14))
        passes = values > cut.value
        passes[tied] = cut.tied_share >= 0.5
        if tied.size and 0 < cut.tied_share < 1:
            new, own = self._shared_cells(tied)
            passes[new] = selected[own]
        return passes

    def _shared_cells(self, cells: Ints) -> tuple[Ints, Ints]:
        """Return those of some cells that the reference has too, by name and values, and where they are in it."""
        new = pd.DataFrame({"name": self.names[cells], "x": self.x.values[cells], "y": self.y.values[cells]})
        at = np.flatnonzero(np.isin(self.run.y, new["y"]))
        own = pd.DataFrame({"name": self.reference_names[at], "x": self.run.cells.x[at], "y": self.run.y[at]})
        both = new.assign(new=cells).merge(own.assign(own=at).drop_duplicates(["name", "x", "y"]))
        return both["new"].to_numpy(), both["own"].to_numpy()
