"""Starting an analysis: read, screen if need be, run the steps, store."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from anndata import AnnData

from .._core.arrays import Floats, Ints
from .._core.composite import usable_cells
from .._core.partners.rules import MIN_PARTNERS
from .._core.partners.screen import ScreenSettings
from .._read.expression import Exclude, Expression
from .._read.frames import as_names
from .._read.population import Population, read_covariates
from .._runtime.errors import OK, AnalysisError, CepipWarning, InputError, arg, listing
from .._runtime.parallel import progress
from .._store import checksum
from .._store.entry import Done
from .._store.programs import genes_in_programs
from .._store.write import Target
from .measures import Measures
from .relation import Relation
from .screen import Screener
from .step import Run, Step, SubsetCells, copied_to_obs
from .steps.band import BandStep
from .steps.cmrf import CmrfStep
from .steps.fit import Fit, FitStep
from .steps.inflection import InflectionStep
from .steps.skcs import SkcsStep
from .steps.validate import ValidateStep
from .subsets import advance_all, store

_SMALL_DONOR = ScreenSettings.min_donor_cells

Pair = tuple[str, Floats, Floats, Fit]
"""A subset, its x and y, and what is known of them before the fit."""


@dataclass(frozen=True)
class PartnerSearch:
    """The arguments that find a GOI's partners, where none are named."""

    rs: float | None
    tau: float | None
    n_partners: int
    exclude: Exclude
    min_pct: float
    min_mean: float
    min_partner_cells: int
    max_cells: int | None
    seed: int

    @property
    def is_by_rank(self) -> bool:
        """Whether the rank screen alone was asked for."""
        return self.rs is not None or self.tau is not None

    def screener(self, expression: Expression, population: Population, relation: Relation) -> Screener:
        """Set up the screen."""
        settings = ScreenSettings(
            rs=ScreenSettings.rs if self.rs is None else self.rs,
            tau=ScreenSettings.tau if self.tau is None else self.tau,
            n_partners=self.n_partners,
            min_pct=self.min_pct,
            min_mean=self.min_mean,
            min_partner_cells=self.min_partner_cells,
            min_donor_cells=relation.screened_donor_cells,
            max_cells=self.max_cells,
        )
        if self.n_partners < MIN_PARTNERS:
            raise InputError(f"{arg('n_partners', self.n_partners)} is too few. A composite needs {MIN_PARTNERS}.")
        gois, adjust_for = [relation.goi], relation.covariates
        return Screener(
            expression, population, gois, settings, self.exclude, self.seed, None, adjust_for, relation.depth_key
        )


def later_steps(*, skcs: bool, cmrf: bool) -> list[type[Step]]:
    """Return the steps that `tl.cepip` runs after the fit."""
    if cmrf and not skcs:
        raise InputError(f"CMRF refines the core of SKCS. With {arg('skcs', False)}, pass {arg('cmrf', False)} too.")
    steps: list[type[Step]] = [InflectionStep, SkcsStep, BandStep, CmrfStep, ValidateStep]
    return steps[: 5 if cmrf else 2 if skcs else 1]


def start_analysis(
    target: Target,
    expression: Expression,
    population: Population,
    relation: Relation,
    partners: str | Sequence[str] | None,
    search: PartnerSearch,
    fit: FitStep,
    later: Sequence[Step] = (),
) -> AnnData | None:
    """Run the fit and some later steps of the method, in place of whatever the key held."""
    steps, adata = [fit, *later], target.adata
    target.check_columns(copied_to_obs(*steps))
    genes = genes_in_programs(adata)
    relation = replace(relation, goi=expression.resolve([relation.goi], "goi", genes)[0])
    if partners is not None:
        partners = expression.resolve(as_names(partners, "partners"), "partners", genes)
    covariates = read_covariates(adata, relation.covariates, population.cells)
    spine = next((step.y_spine for step in later if isinstance(step, BandStep)), None)
    y_spine = None if spine is None else relation.read_spine(expression, spine, population.cells)
    params: dict[str, Any] = asdict(relation) | expression.params | population.params | {"screen": None}
    if partners is None:
        screener = search.screener(expression, population, relation)
        pairs = list(_screened_pairs(screener, relation, by_rank=search.is_by_rank))
        params["screen"] = screener.params | {"method": "rank" if search.is_by_rank else "auto"}
    else:
        pairs = list(_named_pairs(expression, population, relation, list(partners)))
    are_shared = population.groupby is None or partners is not None
    params["partners"] = pairs[0][3].partners["partner"].tolist() if are_shared else None

    runs, rows, inputs = {}, {}, {}
    measures = Measures(expression, population, relation.depth_key)
    for subset, x, y, about in pairs:
        at = population.subsets[subset]
        own = covariates.take(at) if covariates.terms else None
        cells = SubsetCells(x, y, population.donors_at(at), own, None if y_spine is None else y_spine[at])
        keep, inputs[subset] = choose_cells(cells, about, population, relation)
        if about.status == OK:
            inputs[subset] = measures.added_to(inputs[subset], relation.goi, at[keep])
        rows[subset], cells = population.cells[at][keep], cells if keep.all() else cells.take(keep)
        if about.status == OK:
            runs[subset] = Run(cells, fit, cells.y)
    found, results = advance_all(runs, steps, expression.n_threads), {}
    for subset, about in inputs.items():
        first, *rest = found.get(subset) or [step.writes(status=about.status) for step in steps]
        assert isinstance(first, Fit)
        if first.status != OK:
            if population.groupby is None:
                raise AnalysisError(first.status.message)
            rows[subset] = np.empty(0, int)
        results[subset] = [first.with_input(about), *rest]

    done = [
        Done(step.name, step.params | (params if step is fit else {}), {name: row[at] for name, row in results.items()})
        for at, step in enumerate(steps)
    ]
    analysed = np.sort(np.concatenate(list(rows.values())))
    checksums = checksum.of_population(adata, population) if partners is None else {}
    checksums["covariates"] = checksum.of_columns(adata, relation.covariates, "covariates", analysed)
    return store(
        target, done, rows=rows, population=population, donor_labels=population.donor_labels, checksums=checksums
    )


def _named_pairs(
    expression: Expression, population: Population, relation: Relation, partners: list[str]
) -> Iterator[Pair]:
    relation.check_partners(partners)
    x, y, warnings = relation.read(expression, partners, population.cells)
    about = Fit(partner_rule="named", partners={"partner": np.array(partners, object)}, warnings=warnings)
    for subset, at in population.subsets.items():
        yield subset, x[at], y[at], about


def _screened_pairs(screener: Screener, relation: Relation, *, by_rank: bool) -> Iterator[Pair]:
    population = screener.population
    for subset, at in progress(population.subsets.items(), "Screening", len(population.subsets)):
        try:
            about = _find_partners(screener, subset, relation.sign, by_rank=by_rank)
        except AnalysisError as error:
            about = Fit(status=error.status)
        if about.status == OK:
            x, y, _ = relation.read(screener.expression, about.partners["partner"].tolist(), population.cells[at])
        elif population.groupby is None:
            raise AnalysisError(about.status.message)
        else:
            names = [relation.goi]
            x = y = screener.expression.read(names, screener.expression.locate(names, "goi"), population.cells[at])[0][
                0
            ]
        yield subset, x, y, about


def _find_partners(screener: Screener, subset: str, sign: int, *, by_rank: bool) -> Fit:
    if by_rank:
        screen, found = screener.by_rank(subset)
    else:
        screen, by_goi = screener.by_default(subset, sign)
        (found,) = by_goi.values()
    partners: Ints = found.partners(screen.gois.ids[0], sign)
    ranking, pairs, _ = screen.tabulate(found)
    about = Fit(partner_rule=found.rule, ranking=ranking, screen=pairs, warnings=screener.warnings(screen))
    if partners.size < (1 if by_rank else MIN_PARTNERS):
        return replace(about, status=screen.explain_lack(found, sign))
    return replace(about, partners={"partner": screen.names[partners]})


def choose_cells(cells: SubsetCells, about: Fit, population: Population, relation: Relation) -> tuple[np.ndarray, Fit]:
    """Mark the cells that are to be analysed, and count each donor's."""
    keep, donors = usable_cells(cells.x, cells.donors, relation.expressed_only, relation.min_donor_cells or 0)
    about = replace(about, n_cells=int(keep.sum()))
    if donors is None or population.donor_labels is None:
        return keep, about
    small = donors["donor"][(donors["n_cells"] > 0) & (donors["n_cells"] < _SMALL_DONOR)]
    if small.size and relation.min_donor_cells is None:
        message = (
            f"Donors with fewer than {_SMALL_DONOR} cells weigh as much as any other: "
            f"{listing(population.donor_labels[small])}. {arg('min_donor_cells', _SMALL_DONOR)} leaves them out."
        )
        about = replace(about, warnings=(*about.warnings, CepipWarning(message)))
    return keep, replace(about, donors=donors)
