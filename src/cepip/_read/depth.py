"""Each cell's sequencing depth, for the tools that adjust log values for it."""

import numpy as np

from .._core.arrays import Floats, Ints
from .._core.blocks.matrix import Matrix
from .._core.blocks.scale import SCALED
from .._core.blocks.totals import detected_genes
from .._core.errors import InputError, arg
from .expression import DEPTH_COLUMNS, Expression
from .frames import as_floats, column, is_numeric
from .population import read_numeric


def read_depth(
    expression: Expression, matrix: Matrix, cells: Ints, depth_key: str | None, *, allow_scaled: bool = False
) -> Floats:
    """Read `depth_key`, or else a known column of totals, or else count the genes detected in `matrix`."""
    obs = expression.adata.obs
    if depth_key is not None:
        depth = read_numeric(expression.adata, depth_key, cells, "depth_key")
        if not _is_depth(depth):
            raise InputError(
                f"{arg('depth_key', depth_key)} is constant, or negative. Name the totals of the raw counts."
            )
        return depth
    for values in (column(obs, name, "depth_key") for name in DEPTH_COLUMNS if name in obs.columns):
        if is_numeric(values) and _is_depth(depth := as_floats(values)[cells]):
            return depth
    detected, scale = detected_genes(matrix)
    if scale.kind == SCALED:
        expression.check(scale, allow_scaled=allow_scaled)
        raise InputError(f"Scaled values do not show the cells' depth. Name its `.obs` column as {arg('depth_key')}.")
    return detected


def _is_depth(values: Floats) -> bool:
    """Totals that were taken after normalising are all alike, and are not a depth."""
    return bool(np.isfinite(values).all() and values.min() >= 0 and values.std() > 1e-3 * values.mean())
