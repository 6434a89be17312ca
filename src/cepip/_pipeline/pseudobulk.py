"""Counts summed by donor and group."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.arrays import Ints
from .._core.blocks.scale import COUNTS
from .._core.blocks.totals import gene_totals
from .._core.labels import GROUPS
from .._read.expression import Expression
from .._read.frames import column, from_codes, in_memory, texts
from .._read.kind import check_kind, left_out_warnings
from .._read.population import read_labels
from .._runtime.errors import CepipWarning, InputError, arg, check_number
from .._runtime.memory import check_fits
from .._store.stored import Stored, own_columns
from .messages import warn
from .step import copied_to_obs


def sum_by_sample(
    stored: Stored, expression: Expression, *, subset: object | None, sample_key: str | None, min_cells: int
) -> AnnData:
    """Return a row for each subset, donor, sample and group that has enough cells."""
    check_number("min_cells", min_cells, 1, whole=True)
    cells, design = _design(stored, subset, sample_key)
    sample = design.drop(columns="group").pipe(_number_rows)
    variables = _constant_within(stored, cells, sample)
    row = _number_rows(design)
    is_kept = np.bincount(row)[row] >= min_cells
    if not is_kept.any():
        raise InputError(f"No donor has {min_cells} cells in a group. Lower {arg('min_cells')}.")
    _, first, row, sizes = np.unique(row[is_kept], return_index=True, return_inverse=True, return_counts=True)
    first, expression = np.flatnonzero(is_kept)[first], replace(expression, cells=cells[is_kept])

    check_fits(48 * sizes.size * expression.names.size, f"Summing {sizes.size:,} samples", f"Choose a {arg('subset')}.")
    totals = gene_totals(expression.matrix.take_cells(cells[is_kept]), row, sizes.size)
    check_kind(expression, totals.scale, COUNTS)
    warn(left_out_warnings(expression, np.flatnonzero(~totals.is_finite)))
    genes = np.flatnonzero(totals.is_finite & expression.is_rna)
    counts = totals.sums[:, genes].astype(np.int64 if totals.scale.whole else np.float64, order="C")

    design = design.iloc[first].reset_index(drop=True)
    obs = design[["subset", "donor", "group"]].assign(
        n_cells=sizes, psbulk_cells=sizes, psbulk_counts=counts.sum(axis=1)
    )
    obs = obs.join(variables.iloc[first].reset_index(drop=True).rename(columns={name: f"{name}_obs" for name in obs}))
    for name in obs.select_dtypes("category"):  # a level without rows makes a design matrix singular
        obs[name] = obs[name].cat.remove_unused_categories()
    named = design if len(stored.subsets) > 1 else design.drop(columns="subset")
    obs.index = pd.Index(["_".join(map(str, labels)) for labels in named.itertuples(index=False)])
    var = expression.var.iloc[genes].set_axis(expression.labels[genes].astype(str))
    return AnnData(counts, obs, var, layers={"psbulk_props": totals.positive[:, genes] / sizes[:, None]})


def _design(stored: Stored, subset: object | None, sample_key: str | None) -> tuple[Ints, pd.DataFrame]:
    """Return the cells that have a group, and their labels."""
    donors = stored.require_donors()
    stored.require("inflection_point")
    stored.require_groups()
    cells = stored.positions(subset)
    if "group" not in stored.cell_values or not (cells := cells[stored.values("group")[cells] >= 0]).size:
        raise InputError(f"No cell has a group in the result {stored.key!r}. `cepip.get.summary` says why.")
    if sample_key is not None:
        cells = _with_a_sample(stored.adata, sample_key, cells)
    labels: dict[str, tuple[Ints, Iterable[object]]] = {
        "subset": (stored.subset_codes[cells], stored.subsets),
        "donor": (stored.values("donor")[cells], donors),
    }
    if sample_key is not None:
        labels["sample"] = read_labels(stored.adata, sample_key, cells, "sample_key")
    labels["group"] = stored.values("group")[cells], GROUPS
    # As text, since a formula would take numbered donors for a quantity.
    return cells, pd.DataFrame({name: from_codes(codes, texts(levels)) for name, (codes, levels) in labels.items()})


def _with_a_sample(adata: AnnData, sample_key: str, cells: Ints) -> Ints:
    lacks = column(adata.obs, sample_key, "sample_key").isna().to_numpy()[cells]
    if lacks.all():
        raise InputError(f"{arg('sample_key', sample_key)} is missing in every cell with a group. Name another column.")
    if lacks.any():
        warn([CepipWarning(f"{lacks.sum():,} cells without a value of {sample_key!r} are left out.")])
    return cells[~lacks]


def _number_rows(labels: pd.DataFrame) -> Ints:
    return labels.groupby(list(labels.columns), observed=True).ngroup().to_numpy()


def _constant_within(stored: Stored, cells: Ints, sample: Ints) -> pd.DataFrame:
    """Return, for some cells, the user's columns of `.obs` that have one value in each sample."""
    obs, first = in_memory(stored.adata.obs), np.unique(sample, return_index=True)[1]
    skipped = own_columns(stored.adata, copied_to_obs()) | ({"donor"} & {stored.params["donor_key"]})
    constant = {}
    for name, values in obs.items():
        with suppress(TypeError):  # lists and the like cannot be compared
            codes = pd.factorize(values)[0][cells]
            if name not in skipped and np.array_equal(codes, codes[first][sample]):
                constant[name] = values.array[cells]
    return pd.DataFrame(constant, pd.RangeIndex(cells.size))
