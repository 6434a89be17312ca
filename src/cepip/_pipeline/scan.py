"""The method for many GOIs, keeping a row of each."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from anndata import AnnData

from .._core.arrays import Floats, Ints
from .._core.blocks.matrix import dense_batches
from .._core.composite import composite, usable_cells
from .._core.partners.overlap import overlaps
from .._core.partners.rules import MIN_PARTNERS
from .._core.partners.screen import ScreenSettings
from .._core.tables import Table, stack
from .._read.expression import Expression
from .._read.kind import check_kind
from .._read.population import Population, read_covariates
from .._runtime.errors import OK, AnalysisError, InputError, Status, listing
from .._runtime.parallel import map_analyses
from .._store.entry import Done
from .._store.programs import genes_in_programs, partners_in_programs
from .._store.schema import DEFAULT_KEYS, Result, stored_in
from .._store.stored import Stored, is_result, open_result
from .._store.write import Target
from .relation import Relation
from .screen import Screener, values_checksum
from .step import Run, Step, SubsetCells, advance
from .steps.fit import FitStep
from .subsets import for_each, store

_STATISTICS = ("k", "de", "ip_x", "ip_x_low", "ip_x_high", "ip_y", "iprs", "rho", "tau", "n_trep", "n_core", "n_module")


@dataclass(frozen=True, kw_only=True)
class Scanned(Result):
    """A row for each GOI."""

    n_gois: int = stored_in("summary")
    scan: Table = stored_in("tables")

    def describe(self, goi: str) -> str:
        return f"{self.n_gois:,.0f} GOIs were scanned."


def screen_for(adata: AnnData, key: str, gois: list[str] | None) -> Stored | None:
    """Return the screen that gives the partners, or None if it has nothing to do with the GOIs."""
    if gois and key == DEFAULT_KEYS["screen"] and not is_result(adata.uns.get(key), "screen"):
        return None
    screen = open_result(adata, key, ("screen", "programs"))
    missing = [goi for goi in gois or () if screen.gene_label(goi) not in screen.gois]
    if missing and missing != gois:
        raise InputError(f"The screen {key!r} lacks {listing(missing)}. Run `cepip.tl.screen` for all of `gois`.")
    return None if missing else screen


def run_scan(
    target: Target,
    expression: Expression,
    population: Population,
    relation: Relation,
    gois: list[str] | None,
    screen: Stored | None,
    kinds: Sequence[type[Step]],
    settings: Mapping[str, Any],
) -> AnnData | None:
    """Run some steps of the method for every GOI. `relation` has all but the GOI."""
    known = FitStep.setting_names() + [name for kind in kinds for name in kind.setting_names()]
    if unknown := [name for name in settings if name not in known]:
        raise InputError(f"`settings` has {listing(unknown)}, which these steps lack. They take {listing(known, 40)}.")
    fit, later = FitStep.from_params(settings), [kind.from_params(settings) for kind in kinds]
    gois = gois and expression.resolve(gois, "gois", genes_in_programs(target.adata))
    if screen is not None:
        _check_same_values(screen, expression)
    covariates, rules = read_covariates(target.adata, relation.covariates, population.cells), ScreenSettings()
    rules = replace(rules, min_donor_cells=relation.screened_donor_cells)
    screener = Screener(
        expression, population, gois, rules, covariates=relation.covariates, depth_key=relation.depth_key
    )

    def scan_subset(subset: str) -> Scanned:
        partners = _stored_partners(screen, subset, population, gois) if screen else _default_partners(screener, subset)
        at = population.subsets[subset]
        cells = SubsetCells(
            np.empty(0), np.empty(0), population.donors_at(at), covariates.take(at) if covariates.terms else None
        )
        scanner = _Scanner(np.empty(0), cells, relation, fit, later)
        return Scanned(n_gois=len(partners), scan=_scan(scanner, expression, population.cells[at], partners))

    params = {name: value for step in (fit, *later) for name, value in step.params.items()} | asdict(relation)
    params |= expression.params | population.params | {"gois": gois}
    params |= {name: any(kind.name == name for kind in kinds) for name in ("skcs", "cmrf")}
    del params["goi"]
    return store(
        target, [Done("scan", params, for_each(population.subsets, scan_subset, Scanned))], population=population
    )


def _check_same_values(screen: Stored, expression: Expression) -> None:
    is_its_source = all(screen.params[name] == expression.params[name] for name in ("layer", "use_raw"))
    if is_its_source and screen.checksums.get("values", np.empty(0)).size:
        genes = [screen.gois] if screen.kind == "programs" else screen.table("screen")[["goi", "partner"]].to_numpy().T
        found = values_checksum(expression, genes)
        if found.size and not screen.is_unchanged("values", found):
            raise InputError(f"The values in {expression.slot} are not those that the screen read. Run it again.")


def _default_partners(screener: Screener, subset: str) -> dict[str, list[str]]:
    screen, by_goi = screener.by_default(subset, 1)
    partners = {screen.names[goi]: screen.names[found.partners(goi, 1)].tolist() for goi, found in by_goi.items()}
    return {goi: genes if len(genes) >= MIN_PARTNERS else [] for goi, genes in partners.items()}


def _stored_partners(
    screen: Stored, subset: str, population: Population, gois: list[str] | None
) -> dict[str, list[str]]:
    if screen.params["groupby"] not in {None, population.params["groupby"]}:
        raise InputError(f"The screen was by {screen.params['groupby']!r}. Rerun it with this `groupby`, or with none.")
    level = screen.pick(subset if screen.params["groupby"] else None)
    if screen.kind == "programs":
        hubs, of_gene = partners_in_programs(screen, level)
        if not hubs:
            raise AnalysisError("there is no program to scan.")
        return {goi: of_gene.get(goi, []) for goi in gois or hubs}
    pairs, ranking = screen.table("screen", level), screen.table("ranking", level)
    if ranking.empty:
        raise AnalysisError(screen.status("screen", level))
    enough = ranking["goi"][ranking["n_positive"] >= (MIN_PARTNERS if screen.params["method"] == "adjusted" else 1)]
    partners: dict[str, list[str]] = {goi: [] for goi in (enough if gois is None else gois)}
    keep = pairs["is_partner"] & (pairs["direction"] == "positive") & pairs["goi"].isin(enough)
    for goi, partner in zip(pairs["goi"][keep], pairs["partner"][keep], strict=True):
        if goi in partners:
            partners[goi].append(partner)
    if not partners:
        raise AnalysisError("no GOI has enough positive partners in the screen.")
    return partners


@dataclass(frozen=True)
class _Scanner:
    """Analyses one GOI at a time, from rows of a genes × cells array."""

    values: Floats
    cells: SubsetCells
    relation: Relation
    fit: FitStep
    later: Sequence[Step]

    def __call__(self, rows: Ints, *, n_threads: int) -> Table:
        """Analyse the GOI in the first row against the partners in the others."""
        cells = replace(self.cells, x=self.values[rows[0]], y=composite(self.values[rows[1:]]))
        keep, _ = usable_cells(cells.x, cells.donors, self.relation.expressed_only, self.relation.min_donor_cells or 0)
        cells = cells.take(keep)
        results = advance(Run(cells, self.fit, cells.y), [self.fit, *self.later], n_threads=n_threads)
        return _row(results, cells.x.size, next((result.status for result in results if result.status != OK), OK))


def _row(results: Sequence[Result], n_cells: int, status: Status) -> Table:
    found = {name: value for result in results for name, value in result.in_slot("summary").items()}
    numbers = {name: float(found.get(name, np.nan)) for name in _STATISTICS}
    return {"n_cells": n_cells, **numbers, "iprs_tier": found.get("iprs_tier", "Failed"), "status": status.message}


def _scan(scanner: _Scanner, expression: Expression, cells: Ints, partners: dict[str, list[str]]) -> Table:
    """Read the genes of as many GOIs at a time as fit in memory, and analyse each."""
    names, members = np.unique([name for goi, genes in partners.items() for name in (goi, *genes)], return_inverse=True)
    positions = expression.locate(names.tolist(), "gois")
    modules = np.split(members, np.cumsum([1 + len(genes) for genes in partners.values()])[:-1])
    rows = dict.fromkeys(
        range(len(modules)), _row([], 0, Status("no_partners", "too few positive partners pass the screen"))
    )
    runnable = [number for number, module in enumerate(modules) if module.size > 1]
    # GOIs share genes, so all may fit at once even where their sum does not.
    fits_at_once = runnable and len(dense_batches(np.full(names.size, cells.size))) == 1
    sizes = np.array([modules[number].size * cells.size for number in runnable])
    for batch in [slice(None)] if fits_at_once else dense_batches(sizes):
        needed = np.unique(np.concatenate([modules[number] for number in runnable[batch]]))
        values, scale = expression.read(names[needed].tolist(), positions[needed], cells)
        check_kind(expression, scale)
        tasks = [np.searchsorted(needed, modules[number]) for number in runnable[batch]]
        results = map_analyses(replace(scanner, values=values), tasks, expression.n_threads, "GOIs")
        rows |= zip(runnable[batch], results, strict=True)
    gois = np.array([*partners, ""], object)
    nearest, jaccard, n_others = overlaps([module[1:] for module in modules])
    return {
        "goi": gois[:-1],
        "n_partners": np.array([len(genes) for genes in partners.values()]),
        "partners": np.array([", ".join(genes) for genes in partners.values()], object),
        **stack(rows.values()),
        "overlap": jaccard,
        "overlap_goi": gois[nearest],
        "n_overlapping": n_others,
    }
