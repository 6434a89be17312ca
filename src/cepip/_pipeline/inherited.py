"""Opening the values and the cells that a stored result read."""

import numpy as np

from .._core.arrays import Floats, Ints
from .._core.errors import InputError, MissingError
from .._read.depth import log_depth_if_known
from .._read.expression import Expression
from .._read.population import UNNAMED, Mask, Population, read_population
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
    try:
        expression = inherited_expression(stored)
    except MissingError:  # the source has since been dropped, which donor-level steps can do without
        expression = Expression(stored.adata)
    expression.cells = cells
    if (found := log_depth_if_known(expression, cells, depth_key or stored.params.get("depth_key"))) is None:
        return None
    depth = np.full(stored.adata.n_obs, np.nan)
    depth[cells] = found
    return depth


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
