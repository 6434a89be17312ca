"""Screening one subset, and tabulating what it found."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._core.arrays import Array, Ints
from .._core.errors import AnalysisError
from .._core.matrix import Matrix
from .._core.scale import LOG
from .._core.screen import Candidates, ScreenSettings, choose_cells, directions, gate_gois, nearest_partners, rank_pairs
from .._core.steps.run import OK, Output, Table
from .._core.totals import Totals, gene_totals
from .._io.expression import IN_OBS, Expression
from .._io.population import Population, read_numeric

_MIN_CELLS = 10


@dataclass(frozen=True)
class ScreenInput:
    """The cells of one subset that are screened, and the GOIs to screen in them."""

    matrix: Matrix
    totals: Totals
    gois: Candidates
    names: Array
    """By id: the genes, then the GOIs that are columns of `.obs`."""
    settings: ScreenSettings

    @classmethod
    def read(
        cls,
        expression: Expression,
        cells: Ints,
        gois: tuple[list[str], Ints] | None,
        settings: ScreenSettings,
        needs: str = LOG,
    ) -> "ScreenInput":
        """Make the first pass over the matrix. `gois` are names and their positions, or None for all genes."""
        if cells.size < _MIN_CELLS:
            raise AnalysisError(
                f"There are {cells.size} cells to screen, after leaving out donors with fewer than "
                f"`min_donor_cells={settings.min_donor_cells}`; the screen needs {_MIN_CELLS}."
            )
        matrix = expression.matrix.for_passes(cells)
        totals = gene_totals(matrix)
        expression.check(totals.scale, needs=needs)
        ids = np.arange(matrix.shape[1]) if gois is None else gois[1].copy()
        columns = [] if gois is None else [name for name, at in zip(*gois, strict=True) if at == IN_OBS]
        ids[ids == IN_OBS] = np.arange(-len(columns), 0)
        vectors = np.array([read_numeric(expression.adata, name, cells, "goi") for name in columns])
        candidates = gate_gois(ids, vectors.reshape(-1, cells.size), totals, settings)
        return cls(matrix, totals, candidates, np.array([*expression.labels, *columns], object), settings)

    @cached_property
    def pairs(self) -> np.ndarray:
        """The pairs that reach the Spearman threshold."""
        return rank_pairs(self.matrix, self.totals, self.gois, self.settings)

    def by_rank(self) -> Output:
        """Run the rank screen."""
        return self.tabulate(
            self.pairs, directions(self.pairs, self.settings), f"`rs={self.settings.rs}` and `tau={self.settings.tau}`"
        )

    def tabulate(self, pairs: np.ndarray, direction: Ints, thresholds: str) -> Output:
        """Rank the GOIs and list their pairs. The first statistic of `pairs` is the one that orders them."""
        gois, statistics = self.gois, list(pairs.dtype.names or ())[2:]
        by_id = np.argsort(gois.ids)
        row = by_id[np.searchsorted(gois.ids[by_id], pairs["goi"])]
        n_positive, n_negative = (np.bincount(row[direction == sign], minlength=gois.ids.size) for sign in (1, -1))
        n_partners = n_positive + n_negative
        greatest = {f"max_{name}": np.full(gois.ids.size, np.nan) for name in statistics if not name.startswith("pval")}
        for name, values in greatest.items():
            np.fmax.at(values, row, pairs[name.removeprefix("max_")])
        order = np.lexsort((-greatest[f"max_{statistics[0]}"], -n_partners))
        gate = (
            f"a GOI must be above 0 in `min_pct={self.settings.min_pct}` of the cells, "
            f"with a mean of `min_mean={self.settings.min_mean}` there"
        )
        ranking = {
            "goi": self.names[gois.ids],
            "n_partners": n_partners,
            "n_positive": n_positive,
            "n_negative": n_negative,
            **greatest,
            "pct_expr": gois.pct_expr,
            "mean_expressing": gois.mean_expressing,
            "status": np.array([f"not screened: {gate}", f"no gene passes {thresholds}", OK], object)[
                np.select([n_partners > 0, gois.passes], [2, 1])
            ],
        }
        listed = np.lexsort((pairs["partner"], -pairs[statistics[0]], np.argsort(order)[row]))
        tables: dict[str, Table] = {
            "ranking": {name: values[order] for name, values in ranking.items()},
            "screen": {
                "goi": self.names[pairs["goi"][listed]],
                "partner": self.names[pairs["partner"][listed]],
                **{name: pairs[name][listed] for name in statistics},
                "direction": np.array(["positive", "negative"], object)[(pairs[statistics[0]][listed] < 0) * 1],
                "is_partner": direction[listed] != 0,
            },
        }
        summary = {
            "n_cells": self.matrix.shape[0],
            "n_gois_screened": int(gois.passes.sum()),
            "n_gois_with_partners": np.count_nonzero(n_partners),
        }
        status = OK
        if not n_partners.any():
            status = (
                f"no pair passes {thresholds}. Lower them."
                if gois.passes.any()
                else f"no GOI is expressed enough. {gate.capitalize()}."
            )
        return Output(summary=summary, tables=tables, status=status)


def screened_cells(population: Population, at: Ints, strata: Ints | None, settings: ScreenSettings, seed: int) -> Ints:
    """Return which of a subset's positions in the population are screened."""
    donors, levels = (None if codes is None else codes[at] for codes in (population.donor_codes, strata))
    return at[choose_cells(at.size, donors, levels, settings, seed)]


def find_partners(
    expression: Expression,
    population: Population,
    at: Ints,
    goi: str,
    position: Ints,
    sign: int,
    settings: ScreenSettings,
    seed: int,
) -> tuple[Ints, Output]:
    """Return one GOI's partners in a subset, strongest first, and the screen's tables or why there are none."""
    cells = population.cells[screened_cells(population, at, None, settings, seed)]
    try:
        screen = ScreenInput.read(expression, cells, ([goi], position), settings)
    except AnalysisError as error:
        return np.empty(0, int), Output(status=str(error))
    found = screen.pairs[directions(screen.pairs, settings) == sign]
    partners = found["partner"][np.argsort(-sign * found["rs"], kind="stable")]
    status = OK if partners.size else _explain_no_partners(screen, goi, sign)
    return partners, Output(tables=screen.by_rank().tables, status=status)


def _explain_no_partners(screen: ScreenInput, goi: str, sign: int) -> str:
    settings, gate = screen.settings, screen.gois
    nearest = nearest_partners(screen.matrix, screen.totals, gate, settings, sign=sign)
    side = "positive" if sign > 0 else "negative"
    problem = f"No {side} partner of {goi!r} passes `rs={settings.rs}` and `tau={settings.tau}`."
    needed = {}
    if not gate.passes[0]:
        problem = (
            f"{goi!r} is above 0 in {gate.pct_expr[0]:.1%} of the cells, with a mean of {gate.mean_expressing[0]:.2f} "
            f"there; the screen asks for `min_pct={settings.min_pct}` and `min_mean={settings.min_mean}`."
        )
        needed = {"min_pct": gate.pct_expr[0], "min_mean": gate.mean_expressing[0]}
    if not nearest.size:
        return f"{problem} No gene correlates with it that way. Choose another GOI, or name `partners`."
    names = screen.names[nearest["partner"]].tolist()
    needed |= {name: (sign * nearest[name]).min() for name in ("rs", "tau")}
    lower = ", ".join(
        f"{name}={max(np.floor(100 * value) / 100, 0):g}"
        for name, value in needed.items()
        if value < getattr(settings, name)
    )
    table = "".join(
        f"\n  {name}: rs {pair['rs']:.3f}, tau {pair['tau']:.3f}" for name, pair in zip(names, nearest, strict=True)
    )
    return (
        f"{problem} The nearest genes are:{table}\nWith your other arguments as they are, call "
        f"`cepip.tl.cepip(adata, {goi!r}, {lower})` or `cepip.tl.cepip(adata, {goi!r}, {names!r})`."
    )
