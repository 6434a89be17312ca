"""Running work over subsets, and storing what it found."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import pandas as pd
from anndata import AnnData

from .._core.arrays import Floats, Ints
from .._read.population import Population
from .._runtime.errors import AnalysisError
from .._runtime.parallel import map_analyses, progress
from .._store import checksum
from .._store.entry import Done, build_entry
from .._store.schema import Result
from .._store.stored import Stored
from .._store.write import Target
from .messages import announce, log
from .step import STEPS, Run, Step, advance, copied_to_obs, outdated_by

R = TypeVar("R", bound=Result)


def advance_all(runs: Mapping[str, Run], steps: Sequence[Step], n_threads: int) -> dict[str, list[Result]]:
    """Apply steps to every subset, on threads or on the active Dask client."""
    results = map_analyses(partial(advance, steps=steps), list(runs.values()), n_threads, "Subsets")
    return dict(zip(runs, results, strict=True))


def for_each(subsets: Collection[str], work: Callable[[str], R], kind: type[R] | None) -> dict[str, R]:
    """Do work that reads the matrix, one subset at a time. A failure is a status, or without a `kind` an error."""
    results = {}
    for subset in progress(subsets, "Subsets", len(subsets)):
        try:
            results[subset] = work(subset)
        except AnalysisError as error:
            if kind is None:
                raise
            results[subset] = kind(status=error.status)
    return results


def store(
    target: Target,
    steps: Sequence[Done],
    *,
    earlier: Stored | None = None,
    population: Population | None = None,
    rows: Mapping[str, Ints] | None = None,
    donor_labels: pd.Index | None = None,
    checksums: Mapping[str, Floats] | None = None,
    matrices: Mapping[str, Any] | None = None,
    scores: pd.DataFrame | None = None,
) -> AnnData | None:
    """Announce some steps and store them, dropping whatever was built on their last run."""
    if population is not None and population.warnings:
        first = steps[0].results.items()
        results = {name: replace(result, warnings=population.warnings + result.warnings) for name, result in first}
        steps = [steps[0]._replace(results=results), *steps[1:]]
    if population is not None and target.kind != "fit":  # an analysis keeps its cells in `.obsm`
        checksums = {**checksum.of_population(target.adata, population), **(checksums or {})}
    entry = build_entry(
        target.kind,
        steps,
        main={target.kind, *(name for name, step in STEPS.items() if step.is_method)},
        donor_labels=donor_labels,
        earlier=earlier.entry if earlier else None,
        outdated=outdated_by(steps[0].name, earlier.steps) if earlier else (),
    )
    # Of many levels, those that stopped earlier have been named already.
    known = set(earlier.entry["status"]["status"]) if earlier and len(earlier.subsets) > 1 else ()
    announce(steps, str(entry["params"].get("goi")), known)
    checksums = earlier.checksums if earlier else checksums or {}
    if target.kind != "fit":
        return target.write({**entry, **(matrices or {})}, checksums, scores)
    before = earlier.entry["summary"]["verdict"] if earlier else [""] * len(entry["summary"])
    for subset, old, verdict in zip(steps[0].results, before, entry["summary"]["verdict"], strict=True):
        log(subset, verdict if verdict != old else "")
    return target.write_analysis(
        entry, checksums, steps, earlier.rows if earlier else rows or {}, copied=copied_to_obs(), earlier=earlier
    )
