"""Screening each subset for partners."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
from anndata import AnnData

from .._core.arrays import Bools, Floats, Ints
from .._core.blocks.matrix import Matrix
from .._core.blocks.scale import COUNTS, LOG, Scale
from .._core.blocks.totals import Totals, gene_totals, set_means
from .._core.cscore import CscoreSettings
from .._core.partners.adjusted import Adjusted, Nuisance
from .._core.partners.rules import Found, Rule, Screen
from .._core.partners.screen import ScreenSettings, choose_cells, gate_gois
from .._core.tables import Table
from .._read.depth import depth_of_logs
from .._read.expression import IN_OBS, Exclude, Expression
from .._read.frames import read_numeric
from .._read.kind import check_finite, check_kind, left_out_warnings
from .._read.population import Population, read_covariates, read_labels
from .._runtime.errors import AnalysisError, InputError, arg, check_choice, listing
from .._store import checksum
from .._store.entry import Done
from .._store.schema import Result, stored_in
from .._store.write import Target
from .counts import Counts, CountSource, PartnerRule, convergence_warnings
from .subsets import for_each, store

_MIN_CELLS = 10


@dataclass(frozen=True, kw_only=True)
class Screened(Result):
    """The GOIs by their number of partners, and their pairs."""

    n_cells: int = stored_in("summary")
    n_gois_screened: int = stored_in("summary")
    n_gois_with_partners: int = stored_in("summary")
    ranking: Table = stored_in("tables")
    screen: Table = stored_in("tables")

    def describe(self, goi: str) -> str:
        best = listing(self.ranking["goi"][self.ranking["n_partners"] > 0], 5)
        return (
            f"Of {self.n_gois_screened:,.0f} GOIs screened in {self.n_cells:,.0f} cells, these have partners: {best}."
        )


@dataclass(frozen=True)
class Screener:
    """What the screens of a population's subsets share."""

    expression: Expression
    population: Population
    gois: Sequence[str] | None
    """None for all genes."""
    settings: ScreenSettings
    exclude: Exclude = None
    seed: int = 0
    strata: str | None = None
    covariates: Sequence[str] = ()
    depth_key: str | None = None

    @property
    def params(self) -> dict[str, Any]:
        """The screen's own settings."""
        return asdict(self.settings) | {"seed": self.seed, "exclude": self.expression.labels[~self._allowed].tolist()}

    @cached_property
    def _allowed(self) -> Bools:
        return self.expression.allowed(self.exclude)

    def by_rank(self, subset: str) -> tuple[Screen, Found]:
        """Screen a subset with the rank thresholds."""
        screen = self._open(self.population.cells[self._positions(subset)], LOG)
        return screen, screen.by_rank()

    def by_evidence(self, subset: str) -> tuple[Screen, Found]:
        """Screen a subset with the adjusted correlation. A GOI that was named is screened however rare it is."""
        screen, adjusted = self._adjust(subset)
        screen = screen if self.gois is None else screen.ungated()
        return screen, screen.by_evidence(adjusted, (1, -1) if self.settings.negative else (1,))

    def by_default(self, subset: str, sign: int) -> tuple[Screen, dict[int, Found]]:
        """Screen a subset with whichever of those two suits each GOI."""
        screen, adjusted = self._adjust(subset)
        return screen, screen.by_default(adjusted, sign)

    def by_cscore(self, subset: str, rule: PartnerRule) -> tuple[Screen, Found, tuple[Warning, ...]]:
        """Screen a subset's counts."""
        at, source = self._positions(subset), CountSource(self.expression, self.depth_key, self.covariates)
        counts: Counts = source.read(self.population.cells[at], self.population.donors_at(at))
        screen, warnings = self._open(counts.cells, COUNTS), counts.warnings
        gois = np.sort(screen.gois.ids[screen.gois.passes])
        genes = np.union1d(np.flatnonzero(screen.eligible), gois)
        result = counts.checked().cscore(genes, gois, CscoreSettings()) if gois.size else None
        found = screen.by_cscore(result, gois, genes, min_est=rule.min_est, fdr=rule.fdr)
        return screen, found, warnings + (convergence_warnings(result) if result else ())

    def warnings(self, screen: Screen) -> tuple[Warning, ...]:
        """Name the genes that a screen could not use."""
        return left_out_warnings(self.expression, np.flatnonzero(self._allowed & ~screen.allowed))

    def _positions(self, subset: str) -> Ints:
        at, strata = self.population.subsets[subset], None
        if self.strata is not None:
            strata, _ = read_labels(self.expression.adata, self.strata, self.population.cells[at], "strata")
        at = at[choose_cells(at.size, self.population.donors_at(at), strata, self.settings, self.seed)]
        if at.size < _MIN_CELLS:
            raise AnalysisError(
                f"There are {at.size} cells to screen, after leaving out donors with fewer than "
                f"{arg('min_donor_cells', self.settings.min_donor_cells)}; the screen needs {_MIN_CELLS}."
            )
        return at

    def _open(self, cells: Ints, needs: str) -> Screen:
        matrix = self.expression.matrix.for_passes(cells)
        return self._screen(matrix, cells, gene_totals(matrix), needs)

    def _adjust(self, subset: str) -> tuple[Screen, Adjusted]:
        at = self._positions(subset)
        cells = self.population.cells[at]
        matrix = self.expression.matrix.for_passes(cells)
        covariates = read_covariates(self.expression.adata, self.covariates, cells)
        check_kind(
            self.expression, Scale.of(self.expression.sample[0].data)
        )  # before the depth, which needs log values
        depth = depth_of_logs(self.expression, cells, self.depth_key)
        adjusted = Adjusted.of(matrix, Nuisance.of(self.population.donors_at(at), depth, covariates.values))
        return self._screen(matrix, cells, adjusted.totals, LOG), adjusted

    def _screen(self, matrix: Matrix, cells: Ints, totals: Totals, needs: str) -> Screen:
        check_kind(self.expression, totals.scale, needs)
        allowed = self._allowed & totals.is_finite
        ids = np.flatnonzero(allowed) if self.gois is None else self.expression.locate(self.gois, "goi")
        check_finite(self.expression, np.intersect1d(ids, np.flatnonzero(~totals.is_finite)))
        columns = [name for name, at in zip(self.gois or (), ids, strict=False) if at == IN_OBS]
        ids[ids == IN_OBS] = np.arange(-len(columns), 0)
        vectors = np.array([read_numeric(self.expression.adata, name, cells, "goi") for name in columns])
        gois = gate_gois(ids, vectors.reshape(-1, cells.size), totals, self.settings)
        names = np.append(self.expression.labels.to_numpy(), np.array(columns, object))
        return Screen(matrix, totals, gois, allowed, names, self.settings)


def run_screen(target: Target, screener: Screener, method: Rule, rule: PartnerRule) -> AnnData | None:
    """Screen every subset by one method, and store the result."""
    expression, population = screener.expression, screener.population
    check_choice("method", method, Rule)
    if method == "rank" and (screener.covariates or screener.depth_key is not None):
        raise InputError('The rank screen cannot adjust for `covariates` or `depth_key`. Pass `method="adjusted"`.')
    if screener.gois is not None and not screener.gois:
        raise InputError("`goi` is empty. Name at least one, or pass `goi=None` to screen every gene.")
    expression.locate(screener.gois or [], "goi", allow_obs=method != "cscore")
    expression.within = population.donor_codes if method == "adjusted" else None
    params = screener.params | expression.params | population.params | (asdict(rule) if method == "cscore" else {})
    params |= {"goi": screener.gois, "method": method, "strata": screener.strata}
    params |= {"covariates": screener.covariates, "depth_key": screener.depth_key}

    def screen_subset(subset: str) -> Screened:
        if method == "cscore":
            screen, found, warnings = screener.by_cscore(subset, rule)
        else:
            (screen, found), warnings = (screener.by_rank if method == "rank" else screener.by_evidence)(subset), ()
        ranking, pairs, status = screen.tabulate(found)
        return Screened(
            n_cells=screen.matrix.shape[0],
            n_gois_screened=int(found.gois.passes.sum()),
            n_gois_with_partners=int(np.count_nonzero(ranking["n_partners"])),
            ranking=ranking,
            screen=pairs,
            status=status,
            warnings=warnings + screener.warnings(screen),
        )

    results = for_each(population.subsets, screen_subset, Screened)
    tables = [result.screen for result in results.values() if result.screen]
    values = values_checksum(expression, (pairs[role] for pairs in tables for role in ("goi", "partner")))
    checksums = {"values": values}
    return store(target, [Done("screen", params, results)], population=population, checksums=checksums)


def values_checksum(expression: Expression, genes: Iterable[Iterable[str]]) -> Floats:
    """Return the checksum of the genes that a result names."""
    positions = expression.genes_of(sorted(set().union(*genes)))
    return checksum.checksum([] if positions is None else next(set_means(expression.matrix, [positions])))
