"""Finding each subset's programs."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.arrays import Floats, Ints
from .._core.blocks.levels import gather
from .._core.blocks.matrix import Matrix, runs_of
from .._core.blocks.totals import gene_totals
from .._core.partners.adjusted import Adjusted, Nuisance
from .._core.partners.screen import ScreenSettings, choose_cells
from .._core.programs.find import find_programs
from .._core.programs.heldout import halves, held_out_p
from .._core.programs.network import correlate_all
from .._read.depth import depth_of_logs
from .._read.expression import Exclude, Expression
from .._read.kind import check_kind, check_sample, left_out_warnings
from .._read.population import Population, read_covariates
from .._runtime.errors import OK, AnalysisError, InputError, arg, check_number
from .._runtime.memory import check_fits
from .._store.entry import Done
from .._store.write import Target
from .program_results import Programs, correlation_table, score_cells, with_closest, with_donor_means
from .screen import values_checksum
from .subsets import for_each, store

_MIN_CELLS = 50
_HELD_ENTRIES = 50_000_000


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
    expression.within = population.donor_codes
    check_sample(expression)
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
            found, n_cells=population.subsets[subset].size, n_donors=nuisance.n_donors if population.donor_key else 0
        )

    results = for_each(population.subsets, search, Programs if population.groupby else None)
    scores = score_cells(expression.matrix, expression, population, results)
    for subset, result in results.items():
        if result.status == OK:
            result = with_closest(result, scores, target.adata, population.cells[levels[subset].at], nuisances[subset])
            results[subset] = with_donor_means(result, scores, population, subset)
    params = (
        asdict(settings) | expression.params | population.params | {"exclude": expression.labels[~allowed].tolist()}
    )
    genes = [result.program_genes["gene"] for result in results.values() if result.status == OK]
    checksums = {"values": values_checksum(expression, genes)}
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
        yield from gather(matrix, labels[labels >= 0], [level.genes for level in given[batch]], np.float32)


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
    program_genes = {
        "program": np.repeat(labels[hubs], sizes),
        "gene": labels[genes],
        "weight": np.concatenate([np.empty(0), *(program.weights for program in programs)]),
        "is_hub": genes == np.repeat(hubs, sizes),
    }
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
        program_genes=program_genes,
        correlations=correlation_table(program_genes, lambda rows: network.r[np.ix_(genes[rows], genes[rows])]),
        warnings=level.warnings,
    )
