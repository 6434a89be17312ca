"""CS-CORE for each subset, and its difference between two groups."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core import cscore as core
from .._core.arrays import Array, Bools, Ints
from .._core.cscore.settings import Test
from .._core.tables import Table, stack
from .._read.expression import Expression
from .._read.frames import as_names, column, texts
from .._read.population import WHOLE, Mask, Population, read_labels, read_population
from .._runtime.errors import OK, CepipWarning, InputError, arg, listing
from .._runtime.limits import check_count
from .._runtime.memory import check_fits
from .._store.entry import Done
from .._store.schema import Result, stored_in
from .._store.write import Target
from .counts import Counts, CountSource, all_genes, check_size, convergence_warnings, top_genes, varying_within
from .subsets import for_each, store

_OF_A_PERSON = {"sex", "gender", "sex_ontology_term_id", "self_reported_ethnicity", "ethnicity"}
_MATRICES = ("est", "test_stat", "pval", "pval_adj", "clipped")
_DIFFERENCES = ("delta", "est_first", "est_second", "pval", "pval_adj")
_FLAGS = {
    "all_zero": "have no counts, and are left out",
    "invalid_variance": "vary no more than counting noise, so their estimates are 0",
    "rare": "have few counts, so their smallest p-values are not to be trusted",
}


@dataclass(frozen=True, kw_only=True)
class Coexpressed(Result):
    """What goes with one subset's matrices."""

    n_cells: int = stored_in("summary")
    n_genes: int = stored_in("summary")
    iterations: int = stored_in("summary")
    converged: bool = stored_in("summary")
    n_all_zero: int = stored_in("summary")
    n_invalid_variance: int = stored_in("summary")
    n_rare: int = stored_in("summary")
    genes: Table = stored_in("tables")
    coefficients: Table = stored_in("tables")

    def describe(self, goi: str) -> str:
        return f"CS-CORE of {self.n_genes:,.0f} genes in {self.n_cells:,.0f} cells."


@dataclass(frozen=True, kw_only=True)
class Differences(Result):
    """What goes with the matrices of a comparison."""

    first: str = stored_in("summary")
    second: str = stored_in("summary")
    n_cells: int = stored_in("summary")
    n_genes: int = stored_in("summary")
    paired: bool = stored_in("summary")
    n_permutations: int = stored_in("summary")
    """0 for the jackknife."""
    n_donors_first: int = stored_in("summary")
    n_donors_second: int = stored_in("summary")
    n_donors_both: int = stored_in("summary")
    n_pairs_tested: int = stored_in("summary")
    genes: Table = stored_in("tables")

    def describe(self, goi: str) -> str:
        return f"CS-CORE of {self.n_genes:,.0f} genes in {self.n_cells:,.0f} cells, {self.second} less {self.first}."


def run_cscore(
    target: Target,
    source: CountSource,
    population: Population,
    settings: core.CscoreSettings,
    *,
    genes: Sequence[str] | None,
    goi: str | Sequence[str] | None,
    n_genes: int,
) -> AnnData | None:
    """Estimate all pairs of some genes, or those of some GOIs, in every subset."""
    expression, is_robust = source.expression, settings.method == "robust"
    if population.donor_key is not None and not is_robust:
        raise InputError("The published method has no `donor_key`. Name the donors among its `covariates`.")
    gois = None if goi is None else _locate(expression, goi, "goi", at_least=1)
    if gois is None:
        listed = _choose_genes(expression, population.cells, genes, n_genes)
    else:
        listed = (
            all_genes(expression, population.cells)
            if genes is None
            else _locate(expression, genes, "genes", at_least=1)
        )
        listed = np.append(listed, np.setdiff1d(gois, listed))
    rows = listed if gois is None else gois
    check_size(rows.size, listed.size, n_kept=len(population.subsets))
    ordered = np.sort(listed)
    columns = np.searchsorted(ordered, listed)
    shape = (len(population.subsets), rows.size, listed.size)
    matrices = {name: np.empty(shape, bool if name == "clipped" else float) for name in _MATRICES}

    def estimate(subset: str) -> Coexpressed:
        at, place = population.subsets[subset], list(population.subsets).index(subset)
        absorb = is_robust and "mean" in settings.adjust
        counts = source.read(population.cells[at], population.donors_at(at), absorb=absorb)
        result = counts.cscore(ordered, gois, settings)
        for name in _MATRICES:
            found = _as_listed(getattr(result, name), columns, square=gois is None)
            if len(population.subsets) == 1:  # spares a copy
                matrices[name] = found[None]
            else:
                matrices[name][place] = found
        return _describe(result, counts, expression.labels[listed].to_numpy(), columns)

    results = for_each(population.subsets, estimate, Coexpressed if population.groupby else None)
    has_stopped = np.array([result.status != OK for result in results.values()])
    for name, matrix in matrices.items():
        matrix[has_stopped] = False if name == "clipped" else np.nan
    params = source.params | asdict(settings) | population.params | {"goi": as_names(goi, "goi") or None}
    return store(
        target,
        [Done("cscore", params, results)],
        population=population,
        matrices=_gene_matrices(expression, rows, listed, matrices),
    )


def read_groups(
    expression: Expression, *, mask_obs: Mask, groupby: str, donor_key: str, depth_key: str | None
) -> Population:
    """Choose the cells to compare, with a warning for those that have no group."""
    population = read_population(
        expression, mask_obs=mask_obs, groupby=groupby, donor_key=donor_key, depth_key=depth_key
    )
    expression.levels = ()  # the groups are read together
    if not column(expression.adata.obs, groupby, "groupby").hasnans:
        return population
    chosen = read_population(replace(expression), mask_obs=mask_obs, groupby=None, depth_key=depth_key)
    if not (n_lacking := chosen.cells.size - population.cells.size):
        return population
    warning = CepipWarning(f"{n_lacking:,} cells without a value of {groupby!r} are left out.")
    return replace(population, warnings=(*population.warnings, warning))


def run_diff_cscore(
    target: Target,
    source: CountSource,
    population: Population,
    settings: core.CscoreSettings,
    *,
    genes: Sequence[str] | None,
    n_genes: int,
    groups: Sequence[object] | None,
    test: Test | None,
    n_permutations: int | None,
    seed: int,
) -> AnnData | None:
    """Compare two levels of the population's `groupby`."""
    n_permutations = _count_permutations(test, n_permutations, settings)
    expression, groupby = source.expression, population.groupby
    if groupby is None or population.donor_codes is None:
        raise InputError("The test compares the donors of two groups. Pass `groupby` and `donor_key`.")
    levels = texts(
        sorted(read_labels(target.adata, groupby, population.cells, "groupby")[1]) if groups is None else groups
    )
    if len(levels) != 2 or len(set(levels) & set(population.subsets)) != 2:
        raise InputError(f"Name two levels of {groupby!r} as `groups`. It has {listing(population.subsets)}.")
    first, second = (population.cells[population.subsets[level]] for level in levels)
    counts = source.read(np.union1d(first, second), absorb=False)
    _check_same_people(target.adata, population, np.isin(population.cells, first), np.isin(population.cells, second))
    listed = _choose_genes(expression, counts.cells, genes, n_genes)
    ordered = np.sort(listed)
    columns, names = np.searchsorted(ordered, listed), expression.labels.to_numpy()
    in_second = np.isin(counts.cells, second)
    donor = population.donor_codes[np.searchsorted(population.cells, counts.cells)]
    if n_permutations:
        tested = _permute(counts, ordered, in_second, donor, settings, n_permutations=n_permutations, seed=seed)
    else:
        tested = _jackknife(counts, ordered, in_second, donor)
    has_first, has_second = tested.has_cells
    n_first, n_second, n_both = (int(has.sum()) for has in (has_first, has_second, has_first & has_second))
    found = Differences(
        first=levels[0],
        second=levels[1],
        n_cells=counts.cells.size,
        n_genes=listed.size,
        paired=n_first == n_second == n_both,
        n_permutations=tested.n_permutations,
        n_donors_first=n_first,
        n_donors_second=n_second,
        n_donors_both=n_both,
        n_pairs_tested=int(np.isfinite(tested.matrices["pval"]).sum()) // 2,
        genes={"gene": names[listed], "flagged": tested.flagged[columns]},
        warnings=counts.warnings + tested.warnings,
    )
    params = source.params | asdict(settings) | population.params | {"groups": levels, "seed": seed}
    params |= {"test": "permutation" if n_permutations else "jackknife"}
    matrices = {name: _as_listed(matrix, columns, square=True)[None] for name, matrix in tested.matrices.items()}
    done = Done("diff_cscore", params, {WHOLE: found})
    return store(target, [done], population=population, matrices=_gene_matrices(expression, listed, listed, matrices))


@dataclass(frozen=True)
class _Tested:
    """What either test of a difference gives, with the genes in stored order."""

    matrices: dict[str, Array]
    flagged: Bools
    has_cells: Bools
    """Groups × donors."""
    warnings: tuple[Warning, ...]
    n_permutations: int = 0


def _count_permutations(test: Test | None, n_permutations: int | None, settings: core.CscoreSettings) -> int:
    """Return how many to draw, or 0 for the jackknife, which refuses the arguments that it would ignore."""
    if test == "permutation" or (test is None and n_permutations is not None):
        n_permutations = 100 if n_permutations is None else n_permutations
        check_count("n_permutations", n_permutations, 1)
        return n_permutations
    unused = [field.name for field in fields(settings) if getattr(settings, field.name) != field.default]
    if n_permutations is not None:
        unused.append("n_permutations")
    if unused:
        raise InputError(
            f"The jackknife has no use for {listing(unused)}. Leave that out, or pass {arg('test', 'permutation')}."
        )
    return 0


def _permute(
    counts: Counts,
    genes: Ints,
    in_second: Bools,
    donor: Ints,
    settings: core.CscoreSettings,
    *,
    n_permutations: int,
    seed: int,
) -> _Tested:
    counts.check_size(genes.size, genes.size, n_kept=1)
    result = core.diff_cscore(
        counts.matrix(genes),
        counts.depth,
        counts.covariates.columns,
        in_second,
        donor,
        settings,
        n_permutations=n_permutations,
        rng=np.random.default_rng(seed),
        n_threads=counts.expression.n_threads,
    )
    warnings: tuple[Warning, ...] = ()
    if result.n_permutations < n_permutations and (least := 2 / (result.n_permutations + 1)) > 0.05:
        message = f"The donors allow only {result.n_permutations} permutations, so no p can be below {least:.2f}."
        warnings += (CepipWarning(message),)
    has_cells = np.stack([np.bincount(donor, cells) > 0 for cells in (~in_second, in_second)])
    matrices = {name: getattr(result, name) for name in _DIFFERENCES}
    return _Tested(matrices, result.flagged, has_cells, warnings, result.n_permutations)


def _jackknife(counts: Counts, genes: Ints, in_second: Bools, donor: Ints) -> _Tested:
    n_threads, covariates = counts.expression.n_threads, counts.covariates
    needed = core.contrast_bytes(genes.size, counts.cells.size, n_threads)
    check_fits(needed, f"The jackknife of {genes.size:,} genes", "Choose fewer `genes`.")
    varying = varying_within(covariates, counts.depth, 2 * donor.astype(np.int64) + in_second)
    result = core.contrast(counts.matrix(genes), counts.depth, varying.columns, in_second, donor, n_threads=n_threads)
    flagged, messages = result.undefined[0] | result.undefined[1], []
    if idle := sorted({term.column for term in covariates.terms} - {term.column for term in varying.terms}):
        messages.append(
            f"The covariates {listing(idle)} change nothing: each donor has its own means already, and the jackknife "
            "does not adjust co-expression for a donor's traits."
        )
    if flagged.any():
        messages.append(
            f"{flagged.sum()} of {genes.size} genes vary no more than counting noise within the donors of a group, so "
            f"their pairs are not tested: {listing(counts.expression.labels[genes[flagged]], 3)}."
        )
    matrices = {name: getattr(result, name) for name in (*_DIFFERENCES, "ci_low", "ci_high", "test_stat", "clipped")}
    return _Tested(matrices, flagged, result.has_cells, tuple(map(CepipWarning, messages)))


def _check_same_people(adata: AnnData, population: Population, first: Bools, second: Bools) -> None:
    """Refuse to pair donors whose ids only repeat, as those of two studies do, where their sex shows it."""
    assert population.donor_codes is not None
    assert population.donor_labels is not None
    for name in (name for name in adata.obs.columns if str(name).casefold() in _OF_A_PERSON):
        values = column(adata.obs, name, "donor_key").iloc[population.cells].astype(str).str.casefold().to_numpy()
        known = ~np.isin(values, ["nan", "unknown", "<na>", "none", ""])
        before, after = (
            pd.Series(values[cells & known]).groupby(population.donor_codes[cells & known]).agg(set)
            for cells in (first, second)
        )
        if differ := [donor for donor in before.index.intersection(after.index) if not before[donor] & after[donor]]:
            raise InputError(
                f"The donors {listing(population.donor_labels[differ])} are in both groups, but with another {name!r} "
                f"in each. If the ids repeat across studies, make those in {arg('donor_key')} unique."
            )


def _locate(expression: Expression, names: str | Sequence[str], argument: str, *, at_least: int) -> Ints:
    positions = expression.locate(as_names(names, argument), argument, allow_obs=False)
    if positions.size < at_least:
        raise InputError(f"`{argument}` names {positions.size} genes, and needs {at_least}. For one gene, pass `goi`.")
    return positions


def _choose_genes(expression: Expression, cells: Ints, genes: Sequence[str] | None, count: int) -> Ints:
    return top_genes(expression, cells, count) if genes is None else _locate(expression, genes, "genes", at_least=2)


def _as_listed(matrix: Array, columns: Ints, *, square: bool) -> Array:
    """Put genes from stored order into the user's."""
    if np.all(np.diff(columns) > 0):
        return matrix
    return (matrix[columns] if square else matrix).take(columns, axis=1)


def _gene_matrices(expression: Expression, rows: Ints, columns: Ints, matrices: dict[str, Array]) -> dict[str, Any]:
    names = expression.labels.to_numpy()
    return {"matrices": matrices, "row_genes": names[rows], "column_genes": names[columns]}


def _describe(result: core.Coexpression, counts: Counts, names: Array, columns: Ints) -> Coexpressed:
    flags = {name: getattr(result, name)[columns] for name in _FLAGS}
    terms, n_terms = ["baseline", *counts.covariates.names], 1 + len(counts.covariates.terms)
    mean, variance = (
        np.vstack([beta[:, columns], np.full((n_terms - len(beta), columns.size), np.nan)])
        for beta in (result.mu_beta, result.sigma2_beta)
    )
    flagged = [f"{flag.sum()} {_FLAGS[name]} ({listing(names[flag], 3)})" for name, flag in flags.items() if flag.any()]
    warnings = counts.warnings + convergence_warnings(result)
    if flagged:
        warnings += (CepipWarning(f"Of the genes, {'; '.join(flagged)}. See `cepip.get.cscore_genes`."),)
    return Coexpressed(
        n_cells=counts.cells.size,
        n_genes=columns.size,
        iterations=result.iterations,
        converged=bool(result.converged),
        n_all_zero=flags["all_zero"].sum(),
        n_invalid_variance=flags["invalid_variance"].sum(),
        n_rare=flags["rare"].sum(),
        genes={"gene": names, "total_counts": result.total_counts[columns], **flags},
        coefficients=stack(
            {"gene": names, "term": np.array(term, object), "mu_beta": mean[row], "sigma2_beta": variance[row]}
            for row, term in enumerate(terms)
        ),
        warnings=warnings,
    )
