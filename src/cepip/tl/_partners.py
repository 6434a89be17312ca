"""Opening one subset for a screen."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._core.arrays import Bools, Ints
from .._core.blocks.matrix import Matrix
from .._core.blocks.scale import LOG
from .._core.blocks.totals import Totals, gene_totals
from .._core.errors import AnalysisError
from .._core.partners.adjusted import Adjusted, Nuisance
from .._core.partners.rules import Found, Screen
from .._core.partners.screen import ScreenSettings, choose_cells, gate_gois
from .._read.depth import read_depth
from .._read.expression import IN_OBS, Expression
from .._read.population import Population, read_covariates, read_numeric

_MIN_CELLS = 10


@dataclass(frozen=True)
class Screener:
    """What the screens of a population's subsets share."""

    expression: Expression
    population: Population
    gois: Sequence[str] | None
    """None for all genes."""
    allowed: Bools
    settings: ScreenSettings
    seed: int = 0
    strata: Ints | None = None
    covariates: Sequence[str] = ()
    depth_key: str | None = None

    def positions(self, subset: str) -> Ints:
        """Return the positions in the population of the subset's cells that are screened."""
        at = self.population.subsets[subset]
        donors, levels = (None if codes is None else codes[at] for codes in (self.population.donor_codes, self.strata))
        at = at[choose_cells(at.size, donors, levels, self.settings, self.seed)]
        if at.size < _MIN_CELLS:
            raise AnalysisError(
                f"There are {at.size} cells to screen, after leaving out donors with fewer than "
                f"`min_donor_cells={self.settings.min_donor_cells}`; the screen needs {_MIN_CELLS}."
            )
        return at

    def open(self, cells: Ints, needs: str = LOG) -> Screen:
        """Make the first pass over the matrix."""
        matrix = self.expression.matrix.for_passes(cells)
        return self._screen(matrix, cells, gene_totals(matrix), needs)

    def by_rank(self, subset: str) -> tuple[Screen, Found]:
        """Screen a subset with the rank thresholds."""
        screen = self.open(self.population.cells[self.positions(subset)])
        return screen, screen.by_rank()

    def by_evidence(self, subset: str) -> tuple[Screen, Found]:
        """Screen a subset with the adjusted correlation. A GOI that was named is screened however rare it is."""
        screen, adjusted = self._adjust(subset)
        screen = screen if self.gois is None else screen.ungated()
        return screen, screen.by_evidence(adjusted, (1, -1) if self.settings.negative else (1,))

    def by_default(self, subset: str, sign: int) -> tuple[Screen, dict[int, Found]]:
        """Screen a subset with whichever of the two suits each GOI."""
        screen, adjusted = self._adjust(subset)
        return screen, screen.by_default(adjusted, sign)

    def _adjust(self, subset: str) -> tuple[Screen, Adjusted]:
        at, donors = self.positions(subset), self.population.donor_codes
        cells = self.population.cells[at]
        matrix = self.expression.matrix.for_passes(cells)
        covariates, _ = read_covariates(self.expression.adata, list(self.covariates), cells)
        depth = read_depth(self.expression, matrix, cells, self.depth_key)
        adjusted = Adjusted.of(matrix, Nuisance.of(None if donors is None else donors[at], depth, covariates))
        return self._screen(matrix, cells, adjusted.totals, LOG), adjusted

    def _screen(self, matrix: Matrix, cells: Ints, totals: Totals, needs: str) -> Screen:
        self.expression.check(totals.scale, needs=needs)
        if self.gois is None:
            ids, columns = np.flatnonzero(self.allowed), []
        else:
            ids = self.expression.locate(self.gois, "goi")
            columns = [name for name, at in zip(self.gois, ids, strict=True) if at == IN_OBS]
            ids[ids == IN_OBS] = np.arange(-len(columns), 0)
        vectors = np.array([read_numeric(self.expression.adata, name, cells, "goi") for name in columns])
        gois = gate_gois(ids, vectors.reshape(-1, cells.size), totals, self.settings)
        names = np.append(self.expression.labels.to_numpy(), np.array(columns, object))
        return Screen(matrix, totals, gois, self.allowed, names, self.settings)
