"""Finding each subset's programs, and scoring its cells."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from .._core.arrays import Floats, Ints
from .._core.blocks.levels import gather, own_scores
from .._core.blocks.matrix import Matrix, runs_of
from .._core.blocks.scale import Scale
from .._core.blocks.totals import gene_totals
from .._core.errors import OK, AnalysisError, InputError, arg, check_number, listing
from .._core.memory import check_fits
from .._core.partners.adjusted import Adjusted, Nuisance
from .._core.partners.screen import ScreenSettings, choose_cells
from .._core.programs.find import Program, find_programs
from .._core.programs.heldout import halves, held_out_p
from .._core.programs.network import Network, correlate_all
from .._core.tables import Table, stack
from .._core.trust.controls import closest_column
from .._read.depth import depth_of_logs
from .._read.expression import Exclude, Expression
from .._read.kind import check_kind, left_out_warnings
from .._read.population import Population, categories, quantities, read_covariates
from .._store import checksum
from .._store.entry import Done
from .._store.schema import Result, stored_in
from .._store.stored import own_columns
from .._store.write import Target
from .screen import values_checksum
from .step import copied_to_obs
from .subsets import for_each, store

_MIN_CELLS = 50
_HELD_ENTRIES = 50_000_000
_DRAWN_GENES = 300
_MIN_SHARE = 0.02


@dataclass(frozen=True, kw_only=True)
class Programs(Result):
    """A row for each program and for each of its genes, and what the plots need."""

    n_cells: int = stored_in("summary")
    n_cells_searched: int = stored_in("summary")
    n_donors: int = stored_in("summary")
    n_genes: int = stored_in("summary")
    n_programs: int = stored_in("summary")
    programs: Table = stored_in("tables")
    program_genes: Table = stored_in("tables")
    correlations: Table = stored_in("tables")
    donor_scores: Table = stored_in("tables")

    def describe(self, goi: str) -> str:
        where = f"{self.n_genes:,.0f} genes in {self.n_cells:,.0f} cells"
        if not self.n_programs:
            return f"Among {where}, no set rises together beyond chance."
        hubs = listing(self.programs["program"], 12)
        return (
            f"Among {where}, {self.n_programs:.0f} programs rise together beyond depth and donors. Their hubs: {hubs}."
        )


@dataclass(frozen=True)
class ProgramSettings:
    """The arguments of `tl.programs`."""

    n_genes: int = 2000
    min_size: int = 5
    max_size: int = 60
    max_cells: int | None = 20_000
    covariates: Sequence[str] = ()
    depth_key: str | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        check_number("min_size", self.min_size, 3, 1000, whole=True)
        if self.max_size < self.min_size:
            raise InputError(f"{arg('min_size', self.min_size)} exceeds {arg('max_size', self.max_size)}. Raise both.")
        check_number("n_genes", self.n_genes, self.min_size, 20_000, whole=True)
        if self.max_cells is not None:
            check_number("max_cells", self.max_cells, _MIN_CELLS, whole=True)


@dataclass(frozen=True)
class _Level:
    """What is searched in one subset."""

    at: Ints
    """Positions in the population."""
    genes: Ints
    """In the order of their names, so that the stored order changes nothing."""
    detected: Floats
    """The share of the cells in which each is."""
    warnings: tuple[Warning, ...]


def run_programs(
    target: Target, expression: Expression, population: Population, settings: ProgramSettings, exclude: Exclude
) -> AnnData | None:
    """Search every subset and store the result. The number of passes over the matrix does not grow with the subsets."""
    n_genes = min(settings.n_genes, expression.names.size)
    check_fits(70 * n_genes**2, f"Correlating {n_genes:,} genes", f"Lower {arg('n_genes')}.")
    check_kind(expression, Scale.of(expression.sample[0].data))
    allowed, depth = expression.allowed(exclude), depth_of_logs(expression, population.cells, settings.depth_key)
    levels = _choose(expression, population, settings, allowed)
    held = _hold(expression, population, {name: level for name, level in levels.items() if _is_enough(level, settings)})

    nuisances: dict[str, Nuisance] = {}

    def search(subset: str) -> Programs:
        if not _is_enough(level := levels[subset], settings):
            raise AnalysisError(
                f"There are {level.at.size} cells with {level.genes.size} genes to search, and that takes {_MIN_CELLS} "
                f"cells and {arg('min_size', settings.min_size)} genes."
            )
        matrix, cells = next(held), population.cells[level.at]
        covariates = read_covariates(target.adata, settings.covariates, cells).values
        nuisance = nuisances[subset] = Nuisance.of(population.donors_at(level.at), depth[level.at], covariates)
        found = _search(
            Adjusted.of(matrix, nuisance), expression.labels[level.genes], level, settings, expression.n_threads
        )
        return replace(
            found, n_cells=population.subsets[subset].size, n_donors=nuisance.n_donors * bool(population.donor_key)
        )

    results = for_each(population.subsets, search, Programs if population.groupby else None)
    scores = _score(expression, population, results)
    for subset, result in results.items():
        if result.status == OK:
            result = _with_closest(result, scores, target.adata, population.cells[levels[subset].at], nuisances[subset])
            results[subset] = _with_donor_means(result, scores, population, subset)
    params = (
        asdict(settings) | expression.params | population.params | {"exclude": expression.labels[~allowed].tolist()}
    )
    genes = [result.program_genes["gene"] for result in results.values() if result.status == OK]
    checksums = checksum.of_population(target.adata, population) | {"values": values_checksum(expression, genes)}
    done, donors = [Done("programs", params, results)], population.donor_labels
    return store(target, done, population=population, donor_labels=donors, checksums=checksums, scores=scores)


def _is_enough(level: _Level, settings: ProgramSettings) -> bool:
    return level.at.size >= _MIN_CELLS and level.genes.size >= settings.min_size


def _choose(
    expression: Expression, population: Population, settings: ProgramSettings, allowed: np.ndarray
) -> dict[str, _Level]:
    """Sample each subset's cells, and take the genes that are detected in most of them."""
    rule, labels, sampled = ScreenSettings(max_cells=settings.max_cells), np.full(population.cells.size, -1), {}
    for code, (subset, at) in enumerate(population.subsets.items()):
        sampled[subset] = at[choose_cells(at.size, population.donors_at(at), None, rule, settings.seed)]
        labels[sampled[subset]] = code
    totals = gene_totals(expression.matrix.take_cells(population.cells[labels >= 0]), labels[labels >= 0], len(sampled))
    check_kind(expression, totals.scale)
    by_name, levels = np.argsort(expression.labels.to_numpy(str), kind="stable"), {}
    for (subset, at), sums, detected in zip(sampled.items(), totals.sums, totals.positive, strict=True):
        usable = by_name[(allowed & np.isfinite(sums) & (detected >= rule.min_partner_cells))[by_name]]
        genes = usable[np.sort(np.argsort(-detected[usable], kind="stable")[: settings.n_genes])]
        warnings = left_out_warnings(expression, np.flatnonzero(allowed & ~np.isfinite(sums)))
        levels[subset] = _Level(at, genes, detected[genes] / max(at.size, 1), warnings)
    return levels


def _hold(expression: Expression, population: Population, levels: dict[str, _Level]) -> Iterator[Matrix]:
    """Yield each level's values, reading as many levels in a pass as fit in a few hundred MB."""
    given = list(levels.values())
    for batch in runs_of(np.array([int(level.detected.sum() * level.at.size) for level in given]), _HELD_ENTRIES):
        labels = np.full(population.cells.size, -1)
        for code, level in enumerate(given[batch]):
            labels[level.at] = code
        matrix = expression.matrix.take_cells(population.cells[labels >= 0])
        yield from gather(matrix, labels[labels >= 0], [level.genes for level in given[batch]])


def _search(adjusted: Adjusted, names: pd.Index, level: _Level, settings: ProgramSettings, n_threads: int) -> Programs:
    parts = halves(adjusted.nuisance.donors)
    network, of_parts = correlate_all(adjusted, parts, n_threads)
    programs, *by_part = (
        find_programs(part, min_size=settings.min_size, max_size=settings.max_size) for part in (network, *of_parts)
    )
    hubs: list[int] = []
    for program in programs:
        free = program.genes[~np.isin(program.genes, hubs)]
        # Of genes that are detected equally well, or well enough for a GOI, the first is the most central.
        hubs.append(free[np.argmax(np.minimum(level.detected[free], ScreenSettings.min_pct))])
    sizes, labels = np.array([program.genes.size for program in programs], int), names.to_numpy()
    genes = np.concatenate([np.empty(0, int), *(program.genes for program in programs)])
    return Programs(
        n_cells_searched=level.at.size,
        n_genes=names.size,
        n_programs=len(programs),
        programs={
            "program": labels[hubs],
            "top_genes": np.array([", ".join(labels[program.genes[:5]]) for program in programs], object),
            "size": sizes,
            "mean_r": np.array([network.among(program.genes).mean_r for program in programs]),
            "pval_heldout": held_out_p(adjusted, programs, parts, by_part),
        },
        program_genes={
            "program": np.repeat(labels[hubs], sizes),
            "gene": labels[genes],
            "weight": np.concatenate([np.empty(0), *(program.weights for program in programs)]),
            "is_hub": genes == np.repeat(hubs, sizes),
        },
        correlations=_correlations(network, programs, hubs, labels),
        warnings=level.warnings,
    )


def _correlations(network: Network, programs: list[Program], hubs: list[int], names: np.ndarray) -> Table:
    """List the pairs of the hubs and the programs' strongest genes."""
    count = int(np.clip(_DRAWN_GENES // max(len(programs), 1), 5, 20))
    genes = np.unique(np.concatenate([np.array(hubs, int), *(program.genes[:count] for program in programs)]))
    first, second = (genes[at] for at in np.triu_indices(genes.size, 1))
    return {"gene_1": names[first], "gene_2": names[second], "r": network.r[first, second]}


def _score(expression: Expression, population: Population, results: dict[str, Programs]) -> pd.DataFrame:
    """Give each cell the weighted mean of each of its subset's programs, in the column of that hub."""
    levels = np.full(expression.adata.n_obs, -1)
    tables = [{"owner": np.empty(0, int), "program": np.empty(0, object), "gene": "", "weight": 0.0}]
    for code, (subset, result) in enumerate(results.items()):
        levels[population.cells[population.subsets[subset]]] = code
        tables += [{"owner": code, **result.program_genes}] if result.status == OK else []
    genes = pd.DataFrame(stack(tables))
    by_set = genes.groupby(["owner", "program"], sort=False)
    sets, shares = by_set.size().reset_index(), genes["weight"] / by_set["weight"].transform("sum")
    columns, hubs = pd.factorize(sets["program"])
    check_fits(
        8 * levels.size * hubs.size, f"Scoring {hubs.size:,} programs", f"Analyse fewer levels, with {arg('mask_obs')}."
    )
    positions = expression.labels.get_indexer(pd.Index(genes["gene"], dtype=object))
    weights = sparse.csr_array((shares, (positions, by_set.ngroup())), (expression.names.size, len(sets)))
    scores = np.full((levels.size, hubs.size), np.nan, np.float32)
    matrix, at = expression.matrix.take_cells(population.cells), population.cells
    scores[at] = own_scores(matrix, levels[at], weights, sets["owner"].to_numpy(), columns)
    return pd.DataFrame(scores, expression.adata.obs_names, pd.Index(hubs, dtype=object), copy=False)


def _with_closest(result: Programs, scores: pd.DataFrame, adata: AnnData, cells: Ints, nuisance: Nuisance) -> Programs:
    """Add the column of `.obs` that each score follows most. Unadjusted, that would be the donor or the depth."""
    ours = own_columns(adata, copied_to_obs())
    groupings, numbers = categories(adata, ours, cells), quantities(adata, ours, cells)
    adjusted = nuisance.residuals(scores.iloc[cells][result.programs["program"]].to_numpy(float))
    closest = [closest_column(score, groupings, numbers) for score in adjusted.T]
    table = {
        "follows": np.array([name if share >= _MIN_SHARE else "" for name, share in closest], object),
        "follows_share": np.array([max(share, 0.0) for _, share in closest]),
    }
    return replace(result, programs={**result.programs, **table})


def _with_donor_means(result: Programs, scores: pd.DataFrame, population: Population, subset: str) -> Programs:
    hubs, at = result.programs["program"], population.subsets[subset]
    if (donors := population.donors_at(at)) is None or not hubs.size:
        return result
    by_donor = scores.iloc[population.cells[at]][hubs].astype(float).groupby(donors)
    means, errors, sizes = by_donor.mean(), by_donor.sem(), by_donor.size()
    rows = (
        {
            "program": np.array(hub, object),
            "donor": means.index,
            "n_cells": sizes,
            "mean": means[hub],
            "se": errors[hub],
        }
        for hub in hubs
    )
    return replace(result, donor_scores=stack(rows))
