"""The one place that decides each cell's depth, and which cells are empty."""

import re

import numpy as np
from anndata import AnnData

from .._core.arrays import Bools, Floats, Ints
from .._core.blocks.kind import least_positive
from .._core.blocks.scale import COUNTS, SCALED
from .._core.blocks.totals import without_values
from .._runtime.errors import InputError, arg, listing
from .expression import KNOWN_TOTALS, OF_ALL_FEATURES, Expression
from .frames import as_floats, column, is_numeric, read_numeric
from .kind import check_kind
from .slabs import entries_by_cell

_TRANSCRIPTOME, _MOST_GENES, _MANY_GENES, _PANEL = 10_000, 5_000, 100, 50
"""Numbers of genes. With more, the less evidence it takes to use a matrix's own sum."""
_NAMES_A_TOTAL = re.compile(r"count|umi|depth|lib|read|molecule|transcript|^(total|sum)$", re.IGNORECASE)


def depth_of_counts(expression: Expression, cells: Ints, depth_key: str | None) -> Floats:
    """Return the sum of the RNA features where the matrix is whole, or a known total where genes were filtered."""
    if depth_key is not None:
        return _named(expression.adata, cells, depth_key)
    totals, n_genes = expression.cell_totals(cells), int(expression.is_rna.sum())
    check_kind(expression, totals.scale, COUNTS)
    own, known = totals.sums, _known_totals(expression, cells)
    if n_genes >= _TRANSCRIPTOME or not own.any():
        return own
    matching = [name for name, values in known.items() if 0.8 <= _share(own, values) <= 1.25]
    larger = {name: values for name, values in known.items() if _share(own, values) < 0.8}
    # Counts that were corrected for depth no longer follow the total that they came from.
    whole = {name: values for name, values in larger.items() if _is_part(own, values) and "nCount_SCT" not in matching}
    if whole:
        return read_numeric(expression.adata, _closest(whole, own), cells, "depth_key")
    if matching and n_genes >= _PANEL:
        return own
    choices = list(larger) or (_other_totals(expression.adata, cells, own) if n_genes < _MOST_GENES else [])
    was_filtered = expression.adata.raw is not None and expression.adata.raw.n_vars > 2 * expression.names.size
    if not choices and n_genes >= (_MOST_GENES if was_filtered else _MANY_GENES):
        return own
    offer = f" These columns may be the totals: {listing(choices)}." if choices else ""
    raise InputError(
        f"The sum of the {n_genes:,} genes of {expression.slot} may not be the cells' depth, since genes seem to have "
        f"been filtered out.{offer} Name the column of `.obs` with the totals of all genes as {arg('depth_key')}. If "
        "these genes are all that was measured, put their sum in a column and name that."
    )


def depth_of_logs(expression: Expression, cells: Ints, depth_key: str | None) -> Floats:
    """Return a known total, or else what the values themselves show of it."""
    if (depth := recorded_depth(expression, cells, depth_key)) is not None:
        return depth
    if expression.kind.name == SCALED:
        raise InputError(
            f"{expression.slot} holds scaled values, which do not show the cells' depth. Name its column of `.obs` as "
            f"{arg('depth_key')}, or the log values as {arg('layer')}."
        )
    depth = _shown_by_steps(expression, cells)
    return expression.cell_totals(cells).detected if depth is None else depth


def log_depth_if_known(expression: Expression, cells: Ints, depth_key: str | None) -> Floats | None:
    """Return the log of that depth, or None where neither `.obs` nor the values can show it."""
    depth = recorded_depth(expression, cells, depth_key)
    if depth is None and expression.has_values and expression.kind.name != SCALED:
        depth = _shown_by_steps(expression, cells)
        # How many of a few genes are detected tells of the cell's state, and not of its depth.
        if depth is None and expression.is_rna.sum() >= _MANY_GENES:
            depth = expression.cell_totals(cells).detected
    return np.log(np.maximum(depth, depth[depth > 0].min())) if depth is not None and _varies(depth) else None


def recorded_depth(expression: Expression, cells: Ints, depth_key: str | None) -> Floats | None:
    """Return the totals from before normalising, if a column of `.obs` has them."""
    if depth_key is not None:
        if not _varies(depth := _named(expression.adata, cells, depth_key)):
            raise InputError(f"{arg('depth_key', depth_key)} is constant. Name the totals of the raw counts.")
        return depth
    if (divisors := expression.divisors) is not None and _varies(divisors[cells]):
        return divisors[cells]
    known = {name: values for name, values in _known_totals(expression, cells).items() if _varies(values)}
    if not (known and expression.has_values):
        return next(iter(known.values()), None)
    rows, sampled, _ = expression.sample
    seen = {name: as_floats(column(expression.adata.obs, name, "depth_key"))[sampled] for name in known}
    # Totals that were taken after normalising vary far less than a depth.
    least = _least_spread_of_depth(expression)
    candidates = {name: values for name, values in seen.items() if not 4 * np.log1p(values).var() < least}
    return known[_closest(candidates, np.diff(rows.indptr).astype(float))] if candidates else None


def _shown_by_steps(expression: Expression, cells: Ints) -> Floats | None:
    totals = expression.cell_totals(cells)
    # A single count is a cell's least value, and is worth the less the deeper the cell is.
    depth = 1e9 / np.expm1(totals.least * np.log(expression.log_base))  # only its log counts, up to a constant
    # Where the counts were logged without normalising, a count is worth the same in nearly every cell.
    is_shown = expression.kind.step_share >= 0.98 and _varies(depth) and np.ptp(np.percentile(depth, [25, 75])) > 0
    return depth if is_shown else None


def are_empty(expression: Expression, cells: Ints, depth_key: str | None) -> Bools:
    """Mark the cells without any RNA: by a total of 0 or, where there is no total, by a matrix of many genes."""
    empty = np.zeros(cells.size, bool)
    if not expression.has_values:
        return empty
    if (divisors := expression.divisors) is not None:
        return divisors[cells] == 0
    totals = list(_known_totals(expression, cells).values())
    if depth_key is not None and is_numeric(named := column(expression.adata.obs, depth_key, "depth_key")):
        totals = [as_floats(named)[cells]]
    total = np.fmax.reduce([np.full(cells.size, np.nan), *totals])
    suspect = (total == 0) | (np.isnan(total) & (expression.is_rna.sum() >= _MANY_GENES))
    if (entries := entries_by_cell(expression.stored)) is not None and expression.is_rna.all():
        suspect &= entries[cells] == 0  # which spares a pass over the disk
    if suspect.any():
        matrix = expression.matrix.take_cells(cells[suspect]).take_genes(expression.is_rna)
        # Whole rows are read anyway, and their totals are kept for the depth.
        by_rows = matrix.is_by_cells
        empty[suspect] = expression.cell_totals(cells[suspect]).detected == 0 if by_rows else without_values(matrix)
    return empty & ~empty.all()  # a matrix of zeros is only a placeholder


def _named(adata: AnnData, cells: Ints, depth_key: str) -> Floats:
    depth = read_numeric(adata, depth_key, cells, "depth_key")
    if np.any(depth < 0):
        raise InputError(
            f"{np.sum(depth < 0)} cells have a negative depth. {arg('depth_key')} names their total counts."
        )
    return depth


def _known_totals(expression: Expression, cells: Ints) -> dict[str, Floats]:
    """Read the known columns. scanpy's include antibody counts, if there are any."""
    obs, is_all_rna = expression.adata.obs, expression.is_rna.all()
    names = [name for name in KNOWN_TOTALS if name in obs.columns and (is_all_rna or name not in OF_ALL_FEATURES)]
    columns = {name: column(obs, name, "depth_key") for name in names}
    return {name: as_floats(values)[cells] for name, values in columns.items() if is_numeric(values)}


def _other_totals(adata: AnnData, cells: Ints, own: Floats) -> list[str]:
    names = [name for name in adata.obs.columns.drop_duplicates(keep=False) if _NAMES_A_TOTAL.search(str(name))]
    columns = {name: as_floats(values)[cells] for name in names if is_numeric(values := column(adata.obs, name, "obs"))}
    return [name for name, values in columns.items() if _share(own, values) < 0.8 and _is_part(own, values)]


def _varies(depth: Floats) -> bool:
    return bool(np.isfinite(depth).all() and depth.min() >= 0 and depth.std() > 1e-3 * depth.mean())


def _least_spread_of_depth(expression: Expression) -> float:
    """Return the variance of log depth that the values show: by what a count is worth, or by the detected genes."""
    least, detected = least_positive(expression.sample[0])
    least, detected = least[detected > 0], detected[detected > 0]
    if least.size < 20 or expression.sample[0].shape[1] < _MANY_GENES:
        return 0.0
    if expression.kind.step_share >= 0.98:
        return float(np.log(np.expm1(least * np.log(expression.log_base))).var())
    return float(np.log(detected).var() - 2 * np.mean(1 / detected))


def _share(own: Floats, totals: Floats) -> float:
    """Return how much of some totals the matrix holds, in the cells that have one."""
    known = np.isfinite(totals)
    return float(own[known].sum() / totals[known].sum()) if totals[known].sum() > 0 else np.inf


def _is_part(own: Floats, totals: Floats) -> bool:
    """Whether the matrix's sums stay below the totals, and grow with them."""
    own, totals = own[np.isfinite(totals)], totals[np.isfinite(totals)]
    deep = totals > np.median(totals)
    if np.mean(own > 1.001 * totals) > 0.01 or not deep.any():
        return False
    own_ratio, ratio = (values[deep].mean() / max(values[~deep].mean(), 1e-9) for values in (own, totals))
    return bool(own_ratio >= np.sqrt(ratio))


def _closest(totals: dict[str, Floats], own: Floats) -> str:
    """Name the totals that follow the matrix best. Of equal ones, that is the first."""

    def likeness(name: str) -> float:
        known = np.isfinite(totals[name])
        a, b = (np.log1p(values[known]) - np.log1p(values[known]).mean() for values in (totals[name], own))
        return round(float(a @ b / (np.linalg.norm(a) * np.linalg.norm(b) + 1e-300)), 6)

    return max(totals, key=likeness)
