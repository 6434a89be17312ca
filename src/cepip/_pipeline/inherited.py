"""Opening the values and the cells that a stored result read."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from .._core.arrays import Floats, Ints
from .._read.depth import log_depth_if_known
from .._read.expression import Expression
from .._read.frames import column
from .._read.molecules import Molecules, open_molecules
from .._read.population import UNNAMED, Mask, Population, read_population
from .._runtime.errors import InputError, MissingError, Spelling, spelling
from .._store.stored import Stored


def inherited_expression(
    stored: Stored,
    *,
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    check_values: bool | None = None,
    n_threads: int = 1,
) -> Expression:
    """Open a source, taking what is None from the one that a stored result read."""
    if layer is None and use_raw is None:
        layer, use_raw = stored.params["layer"], stored.params["use_raw"]
    return Expression(
        stored.adata,
        layer=layer,
        use_raw=bool(use_raw),
        gene_symbols=stored.params["gene_symbols"] if gene_symbols is None else gene_symbols,
        check_values=stored.params["check_values"] if check_values is None else check_values,
        n_threads=n_threads,
        cells=stored.positions() if stored.kind == "fit" else None,
        levels=list(stored.rows.values()) if stored.kind == "fit" else (),
    )


def inherited_log_depth(stored: Stored, cells: Ints, depth_key: str | None) -> Floats | None:
    """Return the log depth of some cells in their places among all, if it is known."""
    if not cells.size:
        return None
    expression = _source_or_x(stored, cells)
    if (found := log_depth_if_known(expression, cells, depth_key or stored.params.get("depth_key"))) is None:
        return None
    depth = np.full(stored.adata.n_obs, np.nan)
    depth[cells] = found
    return depth


def inherited_molecules(
    stored: Stored,
    levels: Sequence[Ints],
    counts_layer: str | None = None,
    depth_key: str | None = None,
    check_values: bool | None = None,
) -> Molecules:
    """Find the counts of some subsets' cells."""
    source = _source_or_x(stored, cells := np.sort(np.concatenate(levels)))
    source.levels, source.check_values = levels, source.check_values if check_values is None else check_values
    donors = column(stored.adata.obs, stored.params["donor_key"], "donor_key")
    source.within = pd.factorize(donors)[0][cells]  # counts do not depend on a donor's target sum
    return open_molecules(source, cells, counts_layer, depth_key or stored.params.get("depth_key"))


def _source_or_x(stored: Stored, cells: Ints) -> Expression:
    try:
        expression = inherited_expression(stored)
    except MissingError:  # the source has since been dropped, which donor-level steps can do without
        expression = Expression(stored.adata, gene_symbols=stored.params["gene_symbols"])
    expression.cells = cells
    return expression


class CountsLayer(Spelling):
    """Has the shared checks of counts name the arguments that `tl.compare` has."""

    def __init__(self) -> None:
        self._outer = spelling.get()

    def argument(self, name: str, value: object) -> str:
        if name == "layer":
            return self._outer.argument("counts_layer", "X" if value is None else value)
        named = self._outer.argument(name, value)
        return f"{named} in the analysis that is compared" if name == "mask_obs" else named


def inherited_population(
    stored: Stored,
    expression: Expression,
    *,
    mask_obs: Mask,
    groupby: str | None = None,
    donor_key: str | None = None,
    depth_key: str | None,
) -> Population:
    """Choose cells, taking what is None from a stored screen. Its own columns must not have changed."""
    stored.check_same_cells()
    if mask_obs is None and stored.params["mask_obs"] == UNNAMED:
        raise InputError(f"The screen {stored.key!r} was run with an array as `mask_obs`. Pass that array here too.")
    population = read_population(
        expression,
        depth_key=depth_key,
        mask_obs=stored.params["mask_obs"] if mask_obs is None else mask_obs,
        groupby=groupby or stored.params["groupby"],
        donor_key=donor_key or stored.params["donor_key"],
    )
    for argument, name in population.columns.items():
        if name == stored.params[argument]:
            stored.check_same_columns(argument, [name])
    if groupby is None and set(population.subsets) != set(stored.subsets):
        raise InputError(f"The levels of {population.groupby!r} have changed since the screen. Run it again.")
    return population
