"""Comparing whichever a key holds: a fit's state, or every program."""

import numpy as np
from anndata import AnnData

from .._core.arrays import Ints
from .._read.frames import column, levels_of, place_of
from .._read.population import read_labels
from .._runtime.errors import OK, InputError, MissingError, Status, arg
from .._store.donors import DonorValues
from .._store.entry import Done
from .._store.programs import genes_of_programs
from .._store.schema import obsm_name
from .._store.stored import Stored, open_result
from .._store.write import Target
from .analysis import Analysis
from .steps.compare import CompareStep, Comparisons
from .subsets import store
from .traits import State, Subset


def run_compare(adata: AnnData, step: CompareStep, *, key: str | None, copy: bool) -> AnnData | None:
    """Run the step, and store it beside the result that it compares."""
    stored = open_result(adata, key, ("fit", "programs"))
    key = stored.key
    if stored.kind == "fit":
        return Analysis(adata, key, copy=copy).apply(step)
    target, params = Target(adata, key, "programs", copy), stored.params
    if params["donor_key"] is None:
        raise InputError(f"The result {key!r} has no donors. Rerun `cepip.tl.programs` with {arg('donor_key')}.")
    stored.check_same_cells()
    for argument in ("groupby", "donor_key"):
        stored.check_same_columns(argument, [params[argument]] if params[argument] else [])
    states = {subset: _programs(stored, subset) for subset in stored.subsets}
    found = {subset: own for subset, own in states.items() if own is not None}
    cells = np.sort(np.concatenate([np.empty(0, int), *(at for at, _ in found.values())]))
    donors = np.full(adata.n_obs, -1)
    donors[cells], labels = read_labels(adata, params["donor_key"], cells, "donor_key")
    results = step.compare(
        stored,
        {subset: Subset(at, donors[at], own) for subset, (at, own) in found.items()},
        DonorValues(stored, step.donor_table if found else None, [*step.variables, *step.covariates], labels),
    )
    for subset in stored.subsets:
        if subset not in results:
            why = stored.status("programs", subset)
            results[subset] = Comparisons(
                status=Status("stopped", "There are no programs to compare." if why == OK.message else why)
            )
    done = Done(step.name, step.params, {subset: results[subset] for subset in stored.subsets})
    return store(target, [done], earlier=stored, donor_labels=labels)


def _programs(stored: Stored, subset: str) -> tuple[Ints, list[State]] | None:
    """Return a subset's cells and programs. Its cells are those with scores, since a mask may have been an array."""
    hubs = genes_of_programs(stored, subset)
    if not hubs:
        return None
    scores, groupby = stored.scores, stored.params["groupby"]
    names = [obsm_name(hub, scores.index.name) for hub in hubs]
    if not set(names) <= set(scores.columns):
        raise MissingError(f"`.obsm[{stored.key!r}]` has lost some scores. Run `cepip.tl.programs` again.")
    is_own = scores[names[0]].notna().to_numpy()
    if groupby is not None:
        codes, levels = levels_of(column(stored.adata.obs, groupby, "groupby"))
        is_own = is_own & (codes == place_of(subset, levels))
    cells = np.flatnonzero(is_own)
    return cells, [
        State(scores[name].to_numpy()[cells].astype(float), hubs[hub], hub)
        for hub, name in zip(hubs, names, strict=True)
    ]
