"""Sorting cells into samples: a donor's cells that agree in a variable and in the covariates."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from .._core.arrays import Bools, Floats, Ints
from .._core.compare.design import MIN_DONORS, Design
from .._read.frames import as_floats, identities, is_numeric, levels_of, texts
from .._read.levels import control_among, is_negation
from .._read.population import are_codes, expand_covariates
from .._runtime.errors import AnalysisError, CepipWarning, InputError, arg

_MAX_LEVELS, _MAX_PAIRED_LEVELS = 50, 6
_MAX_VALUES_IN_DONOR = 20
_STRAY_IN_ALL, _STRAY_IN_DONOR = 0.1, 0.05
_FEW_CELLS, _STRAY_IF_FEW = 10, 0.2
"""In a small donor, chance alone can give a few cells a larger share."""


@dataclass(frozen=True)
class Samples:
    """The cells with complete data, and their samples."""

    cells: Ints
    """Positions among the subset's cells."""
    sample: Ints
    design: Design
    warnings: tuple[Warning, ...] = ()


def sort_into_samples(
    name: str, values: pd.Series, reference: str | None, covariates: Mapping[str, pd.Series], donors: Ints
) -> Samples:
    """Take values by cell. A number is one, unless it is given a reference; booleans are levels."""
    codes = np.column_stack([donors, *(pd.factorize(column)[0] for column in (values, *covariates.values()))])
    cells = np.flatnonzero((codes >= 0).all(axis=1))
    if not cells.size:
        raise AnalysisError(f"no cell has a value for {name}{' and every covariate' if covariates else ''}.")
    sample = pd.DataFrame(codes[cells]).groupby(list(range(codes.shape[1]))).ngroup().to_numpy(np.int64)
    first = cells[np.unique(sample, return_index=True)[1]]
    columns = {
        other: column.iloc[first].astype("category") if are_codes(column) else column.iloc[first]
        for other, column in covariates.items()
    }
    values, others = values.iloc[first], expand_covariates(columns, first.size)
    if is_numeric(values) and values.dtype.kind != "b" and reference is None:
        if values.nunique() < 2:
            raise AnalysisError(f"{name} is {values.iloc[0]:g} in all of these cells.")
        return Samples(cells, sample, Design(name, as_floats(values), None, donors[first], others))
    numbers, levels, has_baseline, warnings = _code_levels(values, name, reference)
    pairs = [(code, base) for base, code in combinations(range(len(levels)), 2) if base == 0 or not has_baseline]
    return Samples(cells, sample, Design(name, numbers, levels, donors[first], others, pairs), warnings)


def _code_levels(
    values: pd.Series, name: str, reference: str | None
) -> tuple[Floats, list[str], bool, tuple[Warning, ...]]:
    """Return the codes and the levels, and whether the first is the baseline of all the others."""
    codes, found = levels_of(values)
    levels, warnings = identities(found), list[Warning]()
    if len(levels) > _MAX_LEVELS:
        raise InputError(
            f"{arg('variables')}: {name!r} has {len(levels)} levels, and the limit is {_MAX_LEVELS}. "
            f"If it holds numbers, convert it with `pandas.to_numeric` and give it no {arg('reference')}. "
            "Otherwise merge levels."
        )
    if len(levels) < 2:
        raise AnalysisError(f"{name} is {texts(found)[0]!r} in all of these cells.")
    if reference is not None and reference not in levels:
        raise AnalysisError(f"none of these cells has the reference {reference!r}.")
    baseline = control_among(levels) if reference is None else levels.index(reference)
    if baseline is None and len(levels) > _MAX_PAIRED_LEVELS:
        baseline = int(np.argmax(np.bincount(codes) >= MIN_DONORS))
        message = f"{name!r} has too many levels to compare every pair, so each is compared with {levels[baseline]!r}."
        warnings.append(CepipWarning(f"{message} Choose another as {arg('reference')}."))
    is_first = [is_negation(level) if baseline is None else code == baseline for code, level in enumerate(levels)]
    order = np.argsort(np.logical_not(is_first), kind="stable")
    return np.argsort(order)[codes].astype(float), [levels[at] for at in order], baseline is not None, tuple(warnings)


def are_stray(values: pd.Series, donors: Ints) -> Bools:
    """Mark a donor's few cells that have other donors' value, in a variable that is otherwise one of donors."""
    codes = pd.factorize(values)[0]
    known = codes >= 0
    sizes = np.zeros((donors.max() + 1, codes.max() + 2))
    np.add.at(sizes, (donors[known], codes[known]), 1)
    totals, most = sizes.sum(axis=1, keepdims=True), sizes.max(axis=1, keepdims=True)
    if most.sum() < (1 - _STRAY_IN_ALL) * totals.sum():
        return np.zeros(codes.size, bool)
    is_some_donors = (2 * sizes > totals).any(axis=0)
    is_few = sizes < np.where(sizes < _FEW_CELLS, _STRAY_IF_FEW, _STRAY_IN_DONOR) * totals
    return known & (is_few & (sizes < most) & is_some_donors)[donors, codes]


def check_of_samples(values: pd.Series, donors: Ints, name: str, argument: str) -> None:
    """Refuse a column that describes single cells."""
    if values.groupby(donors).nunique().max() > _MAX_VALUES_IN_DONOR:
        raise InputError(
            f"{arg(argument)}: {name!r} has more than {_MAX_VALUES_IN_DONOR} values within a donor, so it describes "
            "cells, and not donors or samples. Average it by sample, or bin it."
        )
