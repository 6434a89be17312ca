"""Control gene sets, the null of choosing and the adjustment for depth."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ..._core.arrays import Floats, Ints
from ..._core.blocks.matrix import Matrix
from ..._core.blocks.scale import SCALED
from ..._core.blocks.totals import gene_totals, set_means
from ..._core.covariates import Covariates
from ..._core.partners.adjusted import Adjusted, Nuisance
from ..._core.tables import Table
from ..._core.trust.choosing import Choice, cells_to_shuffle, null_of_choosing
from ..._core.trust.controls import ControlSettings, closest_grouping, empirical_p, is_copy, matched_sets, with_depth
from ..._core.trust.verdict import Finding, judge
from ..._read.depth import depth_of_logs
from ..._read.expression import IN_OBS, Expression
from ..._read.frames import as_names
from ..._read.kind import check_kind
from ..._read.population import categories
from ..._runtime.errors import AnalysisError, CepipWarning, InputError
from ..._runtime.parallel import map_analyses
from ..._store.schema import Result, stored_in
from ..._store.stored import own_columns
from ..step import Figure, Run, Step, copied_to_obs, unstored
from .fit import Fit, FitStep

if TYPE_CHECKING:
    from ..analysis import Analysis


@dataclass(frozen=True, kw_only=True)
class Controls(Result):
    """The two nulls, and what else explains the composite."""

    controls_pval: float = stored_in("summary")
    controls_median_de: float = stored_in("summary")
    controls_de_depth_adjusted: float = stored_in("summary")
    controls_choice_pval: float = stored_in("summary")
    controls_effect: float = stored_in("summary")
    controls_chance_effect: float = stored_in("summary")
    controls_real: bool = stored_in("summary")
    controls_finding: Finding = stored_in("summary")
    controls_grouping: str | None = stored_in("summary")
    controls_grouping_share: float | None = stored_in("summary")
    controls: Table = stored_in("tables")
    shuffles: Table = stored_in("tables")

    def describe(self, goi: str) -> str:
        said = []
        if not np.isnan(self.controls_de_depth_adjusted):
            said.append(f"After adjusting for depth, {goi} explains {self.controls_de_depth_adjusted:.0%}.")
        if not np.isnan(self.controls_pval):
            said.append(
                f"With genes matched to the partners it typically explains {self.controls_median_de:.0%} "
                f"(empirical p = {self.controls_pval:.2g})."
            )
        if not np.isnan(self.controls_choice_pval or np.nan):
            said.append(
                f"At equal depth and within any donors, the partners change by {self.controls_effect:.2f} for each "
                f"standard deviation of {goi}; the best genes of a shuffled {goi} do so by "
                f"{self.controls_chance_effect:.2f} (p = {self.controls_choice_pval:.2g})."
            )
        return " ".join(said)


@dataclass(frozen=True, kw_only=True)
class ControlsStep(ControlSettings, Step):
    """`tl.controls`."""

    name, writes, needs, getters = "controls", Controls, (FitStep,), ("controls",)
    refits = True
    section, title = "checks", "The comparison with other genes"
    figures = (Figure(25, "controls", "How much is explained of the partners, and of sets of matched genes."),)

    seed: int
    depth_key: str | None = None
    gene_sets: Mapping[str, Sequence[str]] | None = unstored()
    expression: Expression = unstored()

    def run_all(self, analysis: "Analysis") -> Mapping[str, Result]:
        if not isinstance(self.gene_sets, Mapping | None):
            raise InputError('`gene_sets` maps names to genes, as in `{"housekeeping": ["ACTB", "B2M"]}`.')
        named = {}
        for name, genes in (self.gene_sets or {}).items():
            analysis.relation.check_partners(members := as_names(genes, "gene_sets"), "gene_sets")
            named[str(name)] = self.expression.locate(members, "gene_sets", allow_obs=False)
        analysis.read_covariates()
        analysis.check_same_values(self.expression, "Name their `layer`, or rerun the fit.")
        return analysis.each(self, partial(self._check, analysis, named))

    def _check(self, analysis: "Analysis", named: dict[str, Ints], subset: str, run: Run) -> Controls:
        cells, fit, relation = analysis.stored.rows[subset], run[Fit], analysis.relation
        matrix, matched, choice, warnings = (
            self.expression.matrix.for_passes(cells),
            [],
            Choice(np.nan, np.empty(0)),
            [],
        )
        depth = depth_of_logs(self.expression, cells, self.depth_key or relation.depth_key)
        goi, *partners = self.expression.locate([relation.goi, *fit.partners["partner"]], "partners")
        try:
            matched = list(self._match(matrix, goi, np.array(partners)))
            choice = self._choose(run, matrix, depth, goi, np.array(partners), relation.sign)
        except AnalysisError as error:
            warnings.append(CepipWarning(f"The partners cannot be compared with other genes: {error}."))
        table = self._explain_sets(run, matrix, named, matched)
        null = table["de"][(table["kind"] == "matched") & ~np.isnan(table["de"])]
        covariates = with_depth(run.cells.covariates or Covariates(np.empty((cells.size, 0))), depth)
        adjusted, p = _de(run, covariates, run.cells.y, n_threads=1), empirical_p(fit.de, null)
        finding = judge(
            de=fit.de, de_adjusted=adjusted, matched_p=p, choice_p=choice.p, alpha=self.alpha, min_de=self.min_de
        )
        groupings = _groupings(analysis, run, cells)
        grouping, share = closest_grouping(run.y, groupings) if groupings else (None, None)
        return Controls(
            controls_pval=p,
            controls_median_de=np.median(null) if null.size else np.nan,
            controls_de_depth_adjusted=adjusted,
            controls_choice_pval=choice.p,
            controls_effect=choice.partners,
            controls_chance_effect=float(np.median(choice.chance)) if choice.chance.size else np.nan,
            controls_real=finding == "real",
            controls_finding=finding,
            controls_grouping=grouping,
            controls_grouping_share=share,
            controls=table,
            shuffles={"shuffle": np.arange(choice.chance.size), "effect": choice.chance},
            warnings=tuple(warnings),
        )

    def _explain_sets(self, run: Run, matrix: Matrix, named: dict[str, Ints], matched: list[Ints]) -> Table:
        sets, de, means = [*named.values(), *matched], [run[Fit].de], [abs(run.y.mean())]
        explain = partial(_de, replace(run, results={}), run.cells.covariates)
        for composites in set_means(matrix, sets):
            de += map_analyses(explain, list(composites), self.expression.n_threads, "Controls")
            means += composites.mean(axis=1).tolist()
        members = [run[Fit].partners["partner"], *(self.expression.labels[at] for at in sets)]
        return {
            "set": np.array(["partners", *named, *(f"matched {number + 1}" for number in range(len(matched)))], object),
            "kind": np.repeat(["partners", "named", "matched"], [1, len(named), len(matched)]),
            "de": np.array(de),
            "mean_expression": np.array(means),
            "genes": np.array([", ".join(genes) for genes in members], object),
        }

    def _match(self, matrix: Matrix, goi: int, partners: Ints) -> Ints:
        if np.any(partners == IN_OBS):
            raise AnalysisError("the composite is not made of genes alone")
        totals = gene_totals(matrix)
        check_kind(self.expression, totals.scale, allow_scaled=True)
        if totals.scale.kind == SCALED:
            raise AnalysisError("scaled values do not show how much a gene is expressed")
        unfit = np.append(np.flatnonzero(~(totals.is_finite & self.expression.is_rna)), goi)
        return matched_sets(totals, matrix.shape[0], partners, unfit, self, self.seed)

    def _choose(self, run: Run, matrix: Matrix, depth: Floats, goi: int, partners: Ints, sign: int) -> Choice:
        at = cells_to_shuffle(depth.size, self.seed)
        cells = run.cells.take(at)
        nuisance = Nuisance.of(cells.donors, depth[at], cells.covariates.values if cells.covariates else None)
        adjusted = Adjusted.of(matrix.for_passes(at), nuisance)
        return null_of_choosing(
            adjusted, cells.x, goi=goi, partners=partners, sign=sign, n_shuffles=self.shuffle_count, seed=self.seed
        )


def _groupings(analysis: "Analysis", run: Run, cells: Ints) -> dict[str, Ints]:
    adata, donor_key = analysis.stored.adata, analysis.stored.params["donor_key"]
    ours = own_columns(adata, copied_to_obs())
    found = categories(adata, ours, cells)
    for labels in (
        analysis.stored.values(name)[cells] for name in ("group", "cell_class") if name in analysis.stored.cell_values
    ):
        found = {name: codes for name, codes in found.items() if not is_copy(codes, labels)}
    return found | ({} if donor_key is None else {donor_key: run.donors.codes})


def _de(run: Run, covariates: Covariates | None, y: Floats, *, n_threads: int) -> float:
    try:
        columns = covariates.standardised().matrix if covariates else None
        return run.smoothing.fit(run.cells.x, y, run.donors, run.smoothing.k, columns).de
    except AnalysisError:
        return np.nan
