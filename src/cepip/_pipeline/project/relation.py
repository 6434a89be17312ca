"""Whether a reference's GOI and partners move together in new cells."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from ..._core.arrays import Floats, Ints
from ..._core.blocks.matrix import Matrix
from ..._core.blocks.scale import SCALED
from ..._core.blocks.tapped import Tapped
from ..._core.blocks.totals import gene_totals
from ..._core.partners.adjusted import Nuisance
from ..._core.trust.controls import closest_grouping
from ..._core.trust.replication import check_enough, correlations_with_sets, relation_evidence
from ..._read.depth import depth_of_logs, recorded_depth
from ..._read.expression import IN_OBS, Expression
from ..._read.population import Population, categories
from ..._runtime.errors import AnalysisError, CepipWarning, Status, arg, listing
from ..._store.stored import own_columns
from ..relation import Relation
from ..step import SubsetCells, copied_to_obs
from ..steps.project import Replication
from .evidence import donor_rows, match, tested_row, untested_row, without_donors, without_matching


class RelationTest:
    """Tests one subset at a time, once `tapped` has been read. `sampled` are positions in the population."""

    def __init__(
        self, expression: Expression, population: Population, relation: Relation, sampled: Mapping[str, Ints], seed: int
    ) -> None:
        self.expression, self.population, self.relation, self.seed = expression, population, relation, seed
        self.sampled = np.sort(np.concatenate(list(sampled.values())))
        self.tapped = Tapped.of(expression.matrix, population.cells[self.sampled]) if expression.has_values else None
        read_depth = depth_of_logs if expression.has_values else recorded_depth
        self.depth = read_depth(expression, population.cells, relation.depth_key)

    @cached_property
    def _sample(self) -> Matrix:
        assert self.tapped is not None
        return self.tapped.kept()

    def __call__(self, at: Ints, cells: SubsetCells, partners: Sequence[str]) -> Replication:
        """Test the cells at some positions in the population, by their values as read."""
        try:
            check_enough(at.size)
            found = relation_evidence(cells.x, cells.y, self._nuisance(at, cells))
        except AnalysisError as error:
            return Replication(
                status=Status("stopped", f"replication could not be tested: {error}"), replication=untested_row(error)
            )
        warnings = [without_donors(cells.donors)] if found.by_donor is None else []
        if self.depth is None:
            warnings.append(
                CepipWarning(f"Replication is not adjusted for depth. Name its column as {arg('depth_key')}.")
            )
        _, own, held = np.intersect1d(at, self.sampled, assume_unique=True, return_indices=True)
        warnings += self._undetected(held, partners)
        try:
            sampled_r, *matched = self._with_matched(at[own], cells.take(own), held, partners)
        except AnalysisError as error:
            sampled_r, matched = np.nan, []
            warnings.append(without_matching(error))
        row = tested_row(found, sampled_r, np.array(matched))
        result = Replication(
            replicates=row["replicates"],
            replication_r=found.r,
            replication_pval=row["replication_pval"],
            replication_unit=row["unit"],
            replication={name: np.atleast_1d(value) for name, value in row.items()},
            replication_donors=donor_rows(found, cells.donors),
            replication_matched={"r": np.array(matched)},
            warnings=tuple(warnings),
        )
        return self._with_grouping(result, at[own], cells.y[own])

    def _nuisance(self, at: Ints, cells: SubsetCells) -> Nuisance:
        depth = np.ones(at.size) if self.depth is None else self.depth[at]
        return Nuisance.of(cells.donors, depth, cells.covariates.values if cells.covariates else None)

    def _undetected(self, held: Ints, partners: Sequence[str]) -> list[Warning]:
        """Name the partners that no sampled cell has, as when an outer join has filled them in."""
        genes = np.setdiff1d(self.expression.locate(partners, "reference"), IN_OBS)
        if not genes.size:
            return []
        unseen = genes[gene_totals(self._sample.take_cells(held).take_genes(genes)).positive[0] == 0]
        message = (
            f"None of {held.size:,} cells has {listing(self.expression.labels[unseen])}, which lowers the composite. "
            "If a partner was not measured here, analyse the reference again without it."
        )
        return [CepipWarning(message)] if unseen.size else []

    def _with_matched(self, at: Ints, cells: SubsetCells, held: Ints, partners: Sequence[str]) -> Floats:
        """Return the GOI's correlation with its partners, and then with each matched set."""
        goi, *located = self.expression.locate([self.relation.goi, *partners], "reference")
        if IN_OBS in (genes := np.array(located)):
            raise AnalysisError("the composite is not made of genes alone")
        nuisance, matrix = self._nuisance(at, cells), self._sample.for_passes(held)
        if (totals := gene_totals(matrix)).scale.kind == SCALED:
            raise AnalysisError("scaled values do not show how much a gene is expressed")
        sets = match(self.expression, totals, held.size, genes, np.array([goi]), self.seed)
        return self.relation.sign * correlations_with_sets(matrix, nuisance, cells.x, [genes, *sets])

    def _with_grouping(self, result: Replication, at: Ints, y: Floats) -> Replication:
        """Add the column that explains most of the composite, which tells a mixture of cells."""
        adata = self.expression.adata
        groupings = categories(adata, own_columns(adata, copied_to_obs()), self.population.cells[at])
        if not groupings or not y.size or not np.ptp(y):
            return result
        name, share = closest_grouping(y, groupings)
        return replace(result, replication_grouping=name, replication_grouping_share=share)
