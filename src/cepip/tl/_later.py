"""Running a step from what earlier steps stored."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
from anndata import AnnData

from .._core.design import centred_design
from .._core.errors import AnalysisError, InputError, listing
from .._core.parallel import map_analyses, progress, thread_count
from .._core.steps.fit import FitStep
from .._core.steps.run import METHOD_STEPS, NEEDS, OK, Output, Run, Step, advance, outdated_by
from .._read.expression import Expression
from .._read.population import UNNAMED, Population, read_covariates, read_population
from .._store import slots
from .._store.record import Outputs, build_entry
from .._store.stored import Stored
from .._store.write import check_writable, write_analysis
from ._messages import announce, log_verdicts
from ._settings import params_of, pick


class LaterStep:
    """A stored analysis, checked and ready for one more step."""

    def __init__(self, name: str, arguments: Mapping[str, Any], tables: tuple[str, ...] = ()) -> None:
        self.name, self.arguments = name, arguments
        self.stored = Stored(arguments["adata"], arguments["key"])
        self.stored.require(*NEEDS[name])
        check_writable(self.stored.adata, self.stored.key, slots.FIT, copy=arguments["copy"])
        self.n_threads = thread_count(arguments.get("n_jobs"))
        self.runs = self.stored.runs(tables)
        self.donor_labels = self.stored.all_donors

    def build(self, cls: type[Any], **others: Any) -> Any:
        """Build the step from the tool's arguments. Its curves are fitted as the main one was."""
        return pick(cls, self.arguments, fit=pick(FitStep, self.stored.params), **others)

    def expression(self) -> Expression:
        """Open the source that the tool was given, or else the one that the fit read."""
        return inherited_expression(self.stored, self.arguments, self.n_threads)

    def source_has_changed(self, expression: Expression) -> bool:
        """Whether a source does not give the GOI values that the fit read, judged on the first cells."""
        goi, cells = self.stored.params["goi"], self.stored.positions()[:200]
        if goi not in expression.labels or not cells.size:
            return False
        values, _ = expression.read([goi], expression.labels.get_indexer([goi]), cells)
        return not np.allclose(values[0], self.stored.values("x")[cells], rtol=1e-5, atol=1e-6)

    def read_covariates(self) -> None:
        """Give the runs the fit's covariates again, unless they have changed."""
        names = self.stored.params["covariates"]
        for subset, run in self.runs.items():
            if not names or run.status["fit"] != OK:
                continue
            run.cells["covariates"], run.terms = read_covariates(self.stored.adata, names, self.stored.rows[subset])
            design, effects = (
                centred_design(run.cells["covariates"], run.terms),
                self.stored.table("covariate_effects", subset),
            )
            removed = run.cells["y_unadjusted"] - run.cells["y"]
            if design.terms != effects["term"].tolist() or not np.allclose(
                design.columns @ (effects["effect"] * design.scales), removed
            ):
                raise InputError(f"The covariates {listing(names)} have changed since the fit. Rerun `cepip.tl.cepip`.")

    def apply(self, step: Step, **params: Any) -> AnnData | None:
        """Run the step on every subset, and store it."""
        return self.store(advance_all(self.runs, [step], self.n_threads), params_of(step) | params)

    def store(self, outputs: Outputs, params: Mapping[str, Any]) -> AnnData | None:
        """Store the step's outputs, and drop whatever was built on its last run."""
        stored = self.stored
        # Of many levels, those that stopped earlier have been named already.
        announce(outputs, known=set(stored.table("status")["status"]) if len(outputs) > 1 else ())
        entry = build_entry(
            slots.FIT,
            outputs,
            {self.name: params},
            donor_labels=self.donor_labels,
            earlier=stored,
            outdated=outdated_by(self.name, stored.steps),
        )
        if self.name in {*METHOD_STEPS, "controls", "stability"}:
            log_verdicts(entry["summary"])
        copy = self.arguments["copy"]
        return write_analysis(stored.adata, stored.key, entry, outputs, stored.rows, earlier=stored, copy=copy)


def inherited_expression(stored: Stored, arguments: Mapping[str, Any], n_threads: int) -> Expression:
    """Open the source named in the arguments, or else the one that a stored result read."""
    source = {name: stored.params[name] for name in ("layer", "use_raw", "gene_symbols", "check_values")}
    if arguments.get("layer") is not None or arguments.get("use_raw") is not None:
        source |= {"layer": arguments["layer"], "use_raw": bool(arguments["use_raw"])}
    source |= {name: arguments[name] for name in ("gene_symbols", "check_values") if arguments.get(name) is not None}
    return Expression(stored.adata, **source, n_threads=n_threads)


def inherited_population(stored: Stored, arguments: Mapping[str, Any]) -> Population:
    """Choose cells by the arguments, or else as a stored screen did."""
    stored.check_same_cells()
    chosen = {name: stored.params[name] for name in ("mask_obs", "groupby", "donor_key")}
    if arguments["mask_obs"] is None and chosen["mask_obs"] == UNNAMED:
        raise InputError(f"The screen {stored.key!r} was run with an array as `mask_obs`. Pass that array here too.")
    given = {name: arguments[name] for name in chosen if arguments.get(name) is not None}
    population = read_population(stored.adata, chosen | given)
    if "groupby" not in given and set(population.subsets) != set(stored.subsets):
        raise InputError(f"The levels of {chosen['groupby']!r} have changed since the screen. Run it again.")
    return population


def for_each_subset(
    step: str, subsets: Iterable[str], work: Callable[[str], Output], *, raises: bool = False
) -> Outputs:
    """Do work that reads the matrix, one subset at a time. A failure is a status, unless `raises`."""
    outputs, names = {}, list(subsets)
    for subset in progress(names, "Subsets", len(names)):
        try:
            outputs[subset] = {step: work(subset)}
        except AnalysisError as error:
            if raises:
                raise
            outputs[subset] = {step: Output(status=str(error))}
    return outputs


def advance_all(runs: Mapping[str, Run], steps: list[Step], n_threads: int) -> Outputs:
    """Apply steps to every subset."""
    results = map_analyses(partial(advance, steps=steps), list(runs.values()), n_threads, "Subsets")
    return dict(zip(runs, results, strict=True))
