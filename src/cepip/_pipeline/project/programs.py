"""Scoring new cells for a reference's programs, and testing each program in them."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from ..._core.arrays import Floats, Ints
from ..._core.blocks.tapped import Tapped
from ..._core.partners.adjusted import Adjusted, Nuisance
from ..._core.tables import Table, stack
from ..._core.trust.replication import check_enough, mean_correlations, program_evidence, without_own_slopes
from ..._read.depth import depth_of_logs
from ..._read.expression import Expression
from ..._read.kind import check_kind, check_sample
from ..._read.population import Population, read_covariates
from ..._runtime.errors import OK, AnalysisError, CepipWarning, InputError, Status, arg, listing
from ..._store.entry import Done
from ..._store.write import Target
from ..program_results import Programs, correlation_table, score_cells, with_closest, with_donor_means
from ..steps.project import ProjectStep, Replication
from ..subsets import for_each, store
from .evidence import donor_rows, match, sample_subsets, tested_row, untested_row, without_donors, without_matching
from .reference import Reference, explain_missing, raise_if_all_stopped

_MIN_GENES = 3


def project_programs(
    target: Target,
    expression: Expression,
    population: Population,
    reference: Reference,
    step: ProjectStep,
    *,
    gene_symbols: str | None,
    depth_key: str | None,
) -> AnnData | None:
    """Project every subset, and store the result as programs of these cells."""
    adata, stored = target.adata, reference.stored
    expression.within = population.donor_codes
    check_sample(expression)
    names = reference.names_in(expression, stored.gois, gene_symbols)
    levels: dict[str, str] = {}

    def carry_over(subset: str) -> Programs:
        levels[subset] = reference.level_for(subset, population)
        learned = stored.results("programs", Programs, levels[subset])[levels[subset]]
        return _on_shared_genes(learned, names, expression)

    programs = for_each(population.subsets, carry_over, Programs)
    raise_if_all_stopped(programs)
    sampled = sample_subsets(
        {name: at for name, at in population.subsets.items() if programs[name].status == OK}, step.seed
    )
    held = np.sort(np.concatenate(list(sampled.values())))
    tapped = Tapped.of(expression.matrix, population.cells[held])
    scores, sample = score_cells(tapped, expression, population, programs), tapped.kept()
    depth = depth_of_logs(expression, population.cells, depth_key)
    # Nothing of their effects is carried over, so the test adjusts for those that the new data has.
    covariates = [name for name in reference.params["covariates"] if name in adata.obs.columns]
    lacking = [name for name in reference.params["covariates"] if name not in covariates]
    warnings = reference.unused_levels(levels.values())
    if lacking:
        warnings += (CepipWarning(f"`.obs` lacks the reference's covariates {listing(lacking)}."),)

    tests = {subset: Replication(status=found.status) for subset, found in programs.items()}
    for subset, at in sampled.items():
        own, donors = population.subsets[subset], population.donors_at(at)
        found = replace(programs[subset], n_cells=own.size, n_cells_searched=at.size)
        found = replace(found, n_donors=0 if donors is None else np.unique(donors).size)
        _check_finite(scores.iloc[population.cells[own]][found.programs["program"]], expression)
        programs[subset] = with_donor_means(found, scores, population, subset)
        learned = stored.table("programs", levels[subset]).set_index("program")
        try:
            check_enough(at.size)
            nuisance = Nuisance.of(donors, depth[at], read_covariates(adata, covariates, population.cells[at]).values)
        except AnalysisError as error:
            sizes = Counter[str](found.program_genes["program"])
            rows = stack(_about(name, learned, sizes[name]) | untested_row(error) for name in learned.index)
            status = Status("stopped", f"replication could not be tested: {error}")
            tests[subset] = Replication(status=status, replication=rows)
            continue
        adjusted = Adjusted.of(sample.for_passes(np.searchsorted(held, at)), nuisance)
        check_kind(expression, adjusted.totals.scale)
        found, tests[subset] = _test(programs[subset], learned, adjusted, expression, donors, step.seed)
        programs[subset] = with_closest(found, scores, adata, population.cells[at], nuisance)

    params = reference.settings_of("programs") | expression.params | population.params
    params |= {"covariates": covariates, "depth_key": depth_key, "exclude": []}
    return store(
        target,
        [Done("programs", params, programs), Done(step.name, step.params | {"scale": None}, tests)],
        population=replace(population, warnings=population.warnings + warnings),
        donor_labels=population.donor_labels,
        scores=scores,
    )


def _on_shared_genes(learned: Programs, names: Mapping[str, str], expression: Expression) -> Programs:
    """Keep the genes that are there, and the programs that have enough. A missing hub's place goes to the next gene."""
    if not learned.n_programs:
        raise AnalysisError("the reference has no programs for these cells.")
    genes = pd.DataFrame(learned.program_genes)
    genes["gene"] = [names[gene] for gene in genes["gene"]]
    shared = genes[genes["gene"].isin(expression.labels)]
    shared = shared[shared.groupby("program")["gene"].transform("size") >= _MIN_GENES]
    if shared.empty:
        missing = genes["gene"][~genes["gene"].isin(expression.labels)].unique().tolist()
        raise AnalysisError(explain_missing(expression, missing[:8], is_all=True))
    by_program = shared.groupby("program", sort=False)
    shared = shared.assign(is_hub=shared.index.isin(by_program["is_hub"].idxmax()))
    sizes = by_program.size()
    return Programs(
        n_genes=shared["gene"].nunique(),
        n_programs=sizes.size,
        programs={
            "program": sizes.index.to_numpy(object),
            "top_genes": np.array([", ".join(own["gene"][:5]) for _, own in by_program], object),
            "size": sizes.to_numpy(),
            **dict.fromkeys(("mean_r", "pval_heldout"), np.full(sizes.size, np.nan)),
        },
        program_genes={str(name): values.to_numpy() for name, values in shared.items()},
    )


def _check_finite(scores: pd.DataFrame, expression: Expression) -> None:
    if (lacking := scores.columns[~np.isfinite(scores.to_numpy()).all(axis=0)]).size:
        raise InputError(
            f"Genes of the programs {listing(lacking)} have NaN or infinity in {expression.slot}. Drop those genes, "
            f"or leave out those cells with {arg('mask_obs')}."
        )


def _about(name: str, learned: pd.DataFrame, n_found: int) -> dict[str, Any]:
    size, r = learned["size"][name], learned["mean_r"][name]
    return {"program": np.array(name, object), "n_genes": size, "n_genes_found": n_found, "reference_r": r}


def _test(
    programs: Programs,
    learned: pd.DataFrame,
    adjusted: Adjusted,
    expression: Expression,
    donors: Ints | None,
    seed: int,
) -> tuple[Programs, Replication]:
    """Give each of the reference's programs a row, whether or not it could be scored."""
    table, n_cells = programs.program_genes, adjusted.matrix.shape[0]
    positions = expression.labels.get_indexer(pd.Index(table["gene"], dtype=object))
    varies = np.isfinite(adjusted.lengths[positions])
    genes = {name: positions[varies & (table["program"] == name)] for name in learned.index}
    sets, warnings = {}, dict[str, Warning]()
    for name in (name for name, own in genes.items() if own.size >= _MIN_GENES):
        try:
            # Other programs' genes are known to move together, and so are no controls.
            sets[name] = np.vstack(
                [genes[name], match(expression, adjusted.totals, n_cells, genes[name], positions, seed)]
            )
        except AnalysisError as error:
            sets[name], warnings["matching"] = genes[name][None], without_matching(error)
    needed = np.unique(np.concatenate([positions, *(own.ravel() for own in sets.values())]))
    residuals = without_own_slopes(adjusted.among(needed).unit_residuals(np.arange(n_cells)), adjusted.nuisance)
    rows, by_donor, nulls = list[Table](), list[Table](), list[Table]()
    for name, own in genes.items():
        head = {"program": np.array(name, object)}
        about = _about(name, learned, own.size)
        if name not in sets:
            rows.append(about | untested_row(AnalysisError(f"only {own.size} of its genes are expressed here")))
            continue
        found = program_evidence(residuals[:, np.searchsorted(needed, own)], adjusted.nuisance.donors)
        sampled_r, *matched = mean_correlations(residuals, np.searchsorted(needed, sets[name]))
        rows.append(about | tested_row(found, sampled_r, np.array(matched)))
        by_donor.append({**head, **donor_rows(found, donors)})
        nulls.append(head | {"r": np.array(matched)})
        warnings |= {"donors": without_donors(donors)} if found.by_donor is None else {}
    result = Replication(replication=stack(rows), warnings=tuple(warnings.values()))
    if sets:
        result = replace(result, replication_donors=stack(by_donor), replication_matched=stack(nulls))
    mean_r: Floats = result.replication["replication_r"][learned.index.get_indexer(programs.programs["program"])]
    own_residuals = residuals[:, np.searchsorted(needed, positions)]
    correlations = correlation_table(table, lambda rows: own_residuals[:, rows].T @ own_residuals[:, rows])
    return replace(programs, programs={**programs.programs, "mean_r": mean_r}, correlations=correlations), result
