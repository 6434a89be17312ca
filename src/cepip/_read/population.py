"""Which cells are analysed, in which subsets, and whose they are."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from .._core.arrays import Bools, Floats, Ints
from .._core.covariates import Covariates, Term
from .._runtime.errors import CepipWarning, InputError, arg, listing
from .depth import are_empty
from .expression import Expression
from .frames import as_floats, as_mask, check_complete, column, has_index, in_memory, is_numeric, levels_of, texts
from .levels import are_no_donors

WHOLE = "all"
"""The subset's name without `groupby`."""

UNNAMED = "<array>"
"""Stands in `params` for an argument that was given as values."""

Mask: TypeAlias = str | Sequence[bool] | Bools | pd.Series | None

_MAX_LEVELS = 200
_MAX_CODES = 64


@dataclass(frozen=True)
class Population:
    """The cells that pass `mask_obs` and have a `groupby` label."""

    cells: Ints
    """Positions in the AnnData."""
    subsets: dict[str, Ints]
    """Positions among `cells`."""
    donor_codes: Ints | None
    donor_labels: pd.Index | None
    mask_obs: str | None
    groupby: str | None
    donor_key: str | None
    warnings: tuple[Warning, ...]

    @property
    def params(self) -> dict[str, str | None]:
        """The arguments that chose these cells."""
        return {"mask_obs": self.mask_obs, "groupby": self.groupby, "donor_key": self.donor_key}

    @property
    def columns(self) -> dict[str, str]:
        """Those of them that name a column of `.obs`."""
        return {argument: name for argument, name in self.params.items() if name is not None and name != UNNAMED}

    def donors_at(self, at: Ints) -> Ints | None:
        """Return the donors at some positions among `cells`."""
        return None if self.donor_codes is None else self.donor_codes[at]


def read_population(
    expression: Expression, *, mask_obs: Mask, groupby: str | None, donor_key: str | None = None, depth_key: str | None
) -> Population:
    """Choose the cells that are not empty, and sort them into subsets and donors. They judge the source."""
    adata, warnings = expression.adata, []
    cells: Ints = np.flatnonzero(_read_mask(adata, mask_obs))
    if (empty := are_empty(expression, cells, depth_key)).any():
        names = listing(adata.obs_names[cells[empty]], 3)
        warnings.append(CepipWarning(f"{empty.sum():,} cells of zero depth are left out: {names}."))
        cells = cells[~empty]
    if donor_key is not None:
        cells, left_out = _with_a_donor(adata, donor_key, cells)
        warnings += left_out
    subsets: dict[str, Ints] = {WHOLE: np.arange(cells.size)}
    if groupby is not None:
        labels = column(adata.obs, groupby, "groupby").iloc[cells]
        if labels.dtype.kind == "f" and labels.nunique() > _MAX_LEVELS:
            raise InputError(f"{arg('groupby', groupby)} is continuous. Bin it first, for example with `pandas.qcut`.")
        codes, levels = levels_of(labels)
        cells, codes = cells[codes >= 0], codes[codes >= 0]
        subsets = dict(zip(texts(levels), split_by_code(codes, len(levels)), strict=True))
    if not cells.size:
        raise InputError(f"No cells are left to analyse. Check {arg('mask_obs')} and {arg('groupby')}.")
    donor_codes = donor_labels = None
    if donor_key is not None:
        donor_codes, donor_labels = read_labels(adata, donor_key, cells, "donor_key")
    mask_name = mask_obs if mask_obs is None or isinstance(mask_obs, str) else UNNAMED
    expression.cells, expression.levels = cells, [cells[at] for at in subsets.values()]
    return Population(cells, subsets, donor_codes, donor_labels, mask_name, groupby, donor_key, tuple(warnings))


def _with_a_donor(adata: AnnData, donor_key: str, cells: Ints) -> tuple[Ints, list[CepipWarning]]:
    codes, labels = levels_of(column(adata.obs, donor_key, "donor_key").iloc[cells])
    if not (are_none := are_no_donors(labels)).any():
        return cells, []
    if are_none.all():
        raise InputError(
            f"{arg('donor_key', donor_key)} names no donor, only {listing(labels)}. Name another column, or none."
        )
    lacks = np.append(are_none, False)[codes]
    message = f"{lacks.sum():,} cells are left out, since {listing(labels[are_none])} in {donor_key!r} is no donor."
    return cells[~lacks], [CepipWarning(message)]


def split_by_code(codes: Ints, n_levels: int) -> list[Ints]:
    """Return the rising positions of each code from 0. Negative codes are left out."""
    order: Ints = np.argsort(codes.astype(np.int16 if n_levels < 2**15 else np.int64), kind="stable")
    return np.split(order, np.cumsum(np.bincount(codes + 1, minlength=n_levels + 1)))[1:-1]


def _read_mask(adata: AnnData, mask_obs: Mask) -> Bools:
    if mask_obs is None:
        return np.ones(adata.n_obs, bool)
    if isinstance(mask_obs, str):
        mask = column(adata.obs, mask_obs, "mask_obs")
    elif np.shape(mask_obs) != (adata.n_obs,):
        raise InputError(f"{arg('mask_obs')} has shape {np.shape(mask_obs)}, but there are {adata.n_obs} cells.")
    else:
        mask = mask_obs if isinstance(mask_obs, pd.Series) else pd.Series(np.asarray(mask_obs))
        if not has_index(mask, adata.obs_names):
            raise InputError(
                f"The index of {arg('mask_obs')} is not `adata.obs_names`. Pass `mask.loc[adata.obs_names]`."
            )
    return as_mask(mask, "mask_obs")


def read_labels(adata: AnnData, name: str, cells: Ints, argument: str) -> tuple[Ints, pd.Index]:
    """Read an `.obs` column of labels that must be complete in the given cells."""
    codes, levels = levels_of(column(adata.obs, name, argument).iloc[cells])
    check_complete(codes < 0, argument, name)
    return codes, levels


def categories(adata: AnnData, skip: Collection[str], cells: Ints) -> dict[str, Ints]:
    """Return the codes, in some cells, of the `.obs` columns that group them: labels, and a few whole numbers."""
    found = {}
    for name, values in in_memory(adata.obs).iloc[cells].items():
        if not isinstance(name, str) or name in skip:
            continue
        if is_numeric(values) and np.any(np.nan_to_num(as_floats(values)) % 1):
            continue
        limit = _MAX_CODES if is_numeric(values) else _MAX_LEVELS
        if values.iloc[:2000].astype(str).nunique() <= min(limit, cells.size / 5):
            found[name] = pd.factorize(values.astype(str) if values.dtype == object else values)[0].astype(np.int32)
    return found


def quantities(adata: AnnData, skip: Collection[str], cells: Ints) -> dict[str, Floats]:
    """Return the numeric columns of `.obs` in some cells."""
    columns = in_memory(adata.obs).iloc[cells].items()
    return {
        name: as_floats(values)
        for name, values in columns
        if isinstance(name, str) and name not in skip and is_numeric(values)
    }


def read_covariates(
    adata: AnnData, names: Sequence[str], cells: Ints, numbers: Collection[str] | None = None
) -> Covariates:
    """Read `.obs` columns that must be complete in the given cells.

    Integers that look like codes are categories, unless the columns to read as `numbers` are given.
    """
    columns = {}
    for name in names:
        values = column(adata.obs, name, "covariates")
        is_coded = is_numeric(values) and (are_codes(values) if numbers is None else name not in numbers)
        columns[name] = values.iloc[cells].astype("category") if is_coded else values.iloc[cells]
    covariates = expand_covariates(columns, cells.size)
    for at in np.unique(covariates.matrix.indices[~np.isfinite(covariates.matrix.data)]):
        check_complete(~np.isfinite(covariates.matrix[:, [at]].toarray()), "covariates", covariates.terms[at].column)
    return covariates


def read_factors(adata: AnnData, names: Sequence[str], cells: Ints, more_than: int) -> dict[str, Ints]:
    """Return the codes of the categorical covariates that have more than so many levels in the given cells."""
    factors = {}
    for name in names:
        values = column(adata.obs, name, "covariates")
        if not is_numeric(values) or are_codes(values):
            codes, levels = read_labels(adata, name, cells, "covariates")
            if more_than < len(levels) <= max(_MAX_LEVELS, cells.size / 10):  # beyond, numbers as text, or ids
                factors[name] = codes
    return factors


def are_codes(values: pd.Series) -> bool:
    """Whether integers count a few levels from 0 or 1. Categories fit a quantity too; no line fits codes."""
    if (
        values.dtype.kind not in "iu"
        or values.isna().all()
        or not (-1 <= values.min() <= 1 and values.max() < _MAX_LEVELS)
    ):
        return False
    return bool(max(3, values.max() / 2) <= values.nunique() <= values.count() / 10)


def expand_covariates(columns: Mapping[str, pd.Series], n_rows: int) -> Covariates:
    """Keep numeric columns, and give every level of the others an indicator. A missing value puts a NaN in its row."""
    blocks, terms = [sparse.csr_array((n_rows, 0))], []
    for name, values in columns.items():
        if is_numeric(values):
            blocks.append(sparse.csr_array(as_floats(values)[:, None]))
            terms.append(Term(name))
            continue
        codes, levels = levels_of(values)
        if len(levels) > _MAX_LEVELS:
            raise InputError(
                f"The covariate {name!r} has {len(levels)} levels, and the limit is {_MAX_LEVELS}. "
                "If it holds numbers, convert it with `pandas.to_numeric`; otherwise merge levels."
            )
        entries = np.where(codes < 0, np.nan, 1), np.maximum(codes, 0), np.arange(n_rows + 1)
        blocks.append(sparse.csr_array(entries, (n_rows, max(len(levels), 1))))
        terms += [Term(name, level) for level in texts(levels) or [""]]
    return Covariates(sparse.hstack(blocks, format="csr"), terms)
