"""Going on from a stored result."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import cast

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.arrays import Floats
from .._core.blocks.levels import own_scores
from .._core.blocks.totals import mean_weights
from .._read.expression import Expression
from .._read.population import read_covariates
from .._runtime.errors import InputError, arg
from .._runtime.parallel import thread_count
from .._store.entry import Done
from .._store.schema import Result
from .._store.stored import Stored
from .._store.write import Target
from .inherited import inherited_expression, inherited_log_depth
from .relation import Relation
from .step import Run, Step, SubsetCells, copied_to_obs
from .steps.fit import Fit, FitStep
from .subsets import advance_all, for_each, store


class Analysis:
    """A stored analysis, ready for one more step."""

    def __init__(self, adata: AnnData, key: str | None, *, copy: bool, n_jobs: int | None = 1) -> None:
        self.stored = Stored(adata, key)
        self.target = Target(adata, self.stored.key, "fit", copy)
        self.n_threads, self.donor_labels = thread_count(n_jobs), self.stored.all_donors
        params = self.stored.params
        self.relation = Relation(params["goi"], params["covariates"], params["direction"], params.get("depth_key"))
        self.runs: dict[str, Run] = {}

    def apply(self, step: Step) -> AnnData | None:
        """Run a step on every subset, and store it."""
        if self.stored.is_projected and (step.is_method or step.refits):
            raise InputError(
                f"The result {self.stored.key!r} is a projection, in which nothing is fitted. Run "
                f"`cepip.tl.{step.name}` on the reference, or analyse these cells anew with `cepip.tl.cepip`."
            )
        self.stored.require(*(need.name for need in step.needs))
        self.stored.check_same_cells()
        self.target.check_columns(copied_to_obs(step))
        self.runs = load_runs(self.stored, step.built_on())
        done = Done(step.name, step.params, step.run_all(self))
        return store(self.target, [done], earlier=self.stored, donor_labels=self.donor_labels)

    def advance(self, step: Step) -> dict[str, Result]:
        """Call a step on every subset, in parallel."""
        return {subset: results[0] for subset, results in advance_all(self.runs, [step], self.n_threads).items()}

    def each(self, step: Step, work: Callable[[str, Run], Result]) -> dict[str, Result]:
        """Do a step's work for one subset after the other, where it reads the AnnData."""

        def attempt(subset: str) -> Result:
            return step.attempt(self.runs[subset], lambda: work(subset, self.runs[subset]))

        return for_each(self.runs, attempt, None)

    def expression(self) -> Expression:
        """Open the source that the fit read."""
        return inherited_expression(self.stored, n_threads=self.n_threads)

    def log_depth(self, depth_key: str | None) -> Floats | None:
        """Return the analysed cells' log depth, if it is known."""
        return inherited_log_depth(self.stored, self.stored.positions(), depth_key)

    def check_not_erased(self, names: Sequence[str], values_in: Callable[[str, str], pd.Series]) -> None:
        """Refuse variables that the fit's covariates took out. `values_in(name, subset)` gives one by cell."""
        if not self.relation.covariates:
            return
        self.read_covariates()
        for name in names:
            holders = (
                run.cells.covariates.holder_of(pd.factorize(values_in(name, subset))[0])
                for subset, run in self.runs.items()
                if run.cells.covariates and run.cells.donors is not None
            )
            if holder := name if name in self.relation.covariates else next(filter(None, holders), None):
                raise InputError(
                    f"The fit has taken {holder!r} out of the composite, which erases the difference in {name!r}. "
                    f"Rerun `cepip.tl.cepip` without it in {arg('covariates')}."
                )

    def read_covariates(self) -> None:
        """Give the runs the fit's covariates again, unless they have changed."""
        stored, names = self.stored, list(self.relation.covariates)
        stored.check_same_columns("covariates", names, stored.positions())
        numbers = set(stored.table("covariate_effects", columns=["term"])["term"])  # levels are named `column=level`
        for subset, run in self.runs.items():
            if names and (rows := stored.rows[subset]).size:
                run.cells = replace(run.cells, covariates=read_covariates(stored.adata, names, rows, numbers))

    def check_same_values(self, expression: Expression, way_round: str) -> None:
        """Refuse a source whose GOI or partners are not, in every cell, what the fit read."""
        cells, sets = self.stored.positions(), []
        expected = np.full((self.stored.adata.n_obs, 2), np.nan)
        for level, (subset, run) in enumerate(self.runs.items()):
            if not (rows := self.stored.rows[subset]).size:
                continue
            read = self._as_read(subset)
            axes = ([self.relation.goi], read.x), (run[Fit].partners["partner"], self.relation.sign * read.y)
            for axis, (names, values) in enumerate(axes):
                if (genes := expression.genes_of(names)) is not None:
                    sets.append((level, axis, genes))
                    expected[rows, axis] = values
        if sets:
            levels, axes_of_sets, members = zip(*sets, strict=True)
            matrix, shares = expression.matrix.take_cells(cells), mean_weights(members, expression.names.size)
            found = own_scores(
                matrix, self.stored.subset_codes[cells], shares, np.array(levels), np.array(axes_of_sets)
            )
            if not np.allclose(found, expected[cells, : found.shape[1]], rtol=1e-5, atol=1e-6, equal_nan=True):
                raise InputError(f"The values in {expression.slot} are not those that the fit read. {way_round}")

    def _as_read(self, subset: str) -> SubsetCells:
        if "x_observed" not in self.stored.cell_values:
            return self.runs[subset].cells
        x, y = (self.stored.values(f"{axis}_observed")[self.stored.rows[subset]] for axis in "xy")
        return SubsetCells(x, y)


def load_runs(stored: Stored, steps: Iterable[type[Step]]) -> dict[str, Run]:
    """Rebuild each subset's run, with the results of those of some steps that have run."""
    smoothing, runs = FitStep.from_params(stored.params), {}
    results = {step.writes: stored.results(step.name, step.writes) for step in steps if step.name in stored.steps}
    for subset in stored.subsets:
        own = {kind: by_subset[subset] for kind, by_subset in results.items()}
        fit = cast(Fit, own[Fit])
        given = SubsetCells(fit.x, fit.y if fit.y_unadjusted is None else fit.y_unadjusted, fit.donor)
        runs[subset] = Run(given, smoothing, fit.y, own)
    return runs
