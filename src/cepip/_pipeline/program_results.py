"""What is stored of programs, whether they were found in these cells or in others."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from .._core.arrays import Floats, Ints
from .._core.blocks.levels import own_scores
from .._core.blocks.matrix import Matrix
from .._core.partners.adjusted import Nuisance
from .._core.tables import Table, stack
from .._core.trust.controls import closest_column
from .._read.expression import Expression
from .._read.population import Population, categories, quantities
from .._runtime.errors import OK, arg, counted, listing
from .._runtime.memory import check_fits
from .._store.schema import Result, stored_in
from .._store.stored import own_columns
from .step import copied_to_obs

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

    @property
    def searched(self) -> str:
        """The genes and the cells that were searched, in words."""
        of_all = f" (of {self.n_cells:,.0f})" if self.n_cells_searched < self.n_cells else ""
        return f"{counted(self.n_genes, 'gene')} in {counted(self.n_cells_searched, 'cell')}{of_all}"

    def describe(self, goi: str) -> str:
        where = self.searched
        if not self.n_programs:
            return f"Among {where}, no set rises together beyond chance."
        hubs = listing(self.programs["program"], 12)
        beyond = "depth and donors" if self.n_donors else "depth"
        return f"Among {where}, {self.n_programs:.0f} programs rise together beyond {beyond}. Their hubs: {hubs}."


def correlation_table(program_genes: Table, correlate: Callable[[Ints], Floats]) -> Table:
    """List the pairs of the hubs and the programs' strongest genes. `correlate` gives the matrix of some rows."""
    genes = pd.DataFrame(program_genes)
    by_program = genes.groupby("program", sort=False)
    count = np.clip(_DRAWN_GENES // max(by_program.ngroups, 1), 5, 20)
    drawn = genes["gene"][genes["is_hub"] | (by_program.cumcount() < count)].drop_duplicates().sort_values()
    (first, second), names = np.triu_indices(drawn.size, 1), drawn.to_numpy(object)
    return {"gene_1": names[first], "gene_2": names[second], "r": correlate(drawn.index.to_numpy())[first, second]}


def score_cells(
    matrix: Matrix, expression: Expression, population: Population, results: dict[str, Programs]
) -> pd.DataFrame:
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
    at = population.cells
    scores[at] = own_scores(matrix.take_cells(at), levels[at], weights, sets["owner"].to_numpy(), columns)
    return pd.DataFrame(scores, expression.adata.obs_names, pd.Index(hubs, dtype=object), copy=False)


def with_closest(result: Programs, scores: pd.DataFrame, adata: AnnData, cells: Ints, nuisance: Nuisance) -> Programs:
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


def with_donor_means(result: Programs, scores: pd.DataFrame, population: Population, subset: str) -> Programs:
    """Add each donor's mean score."""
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
