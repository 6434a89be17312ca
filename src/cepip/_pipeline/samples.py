"""Sorting cells into samples: a donor's cells that agree in a variable and in the covariates."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from .._core.arrays import Floats, Ints
from .._core.compare.design import MIN_DONORS, Design
from .._core.compare.traits import sample_means
from .._core.errors import AnalysisError, InputError, arg
from .._read.frames import as_floats, identities, is_numeric, levels_of, texts
from .._read.population import are_codes, expand_covariates

_MAX_LEVELS = 50
_MAX_VALUES_IN_DONOR = 20


@dataclass(frozen=True)
class Samples:
    """The cells with complete data, and their samples."""

    cells: Ints
    """Positions among the subset's cells."""
    sample: Ints
    design: Design


def sort_into_samples(
    name: str,
    values: pd.Series,
    reference: str | None,
    covariates: Mapping[str, pd.Series],
    donors: Ints,
    log_depth: Floats | None,
) -> Samples:
    """Take values by cell. A number is one, unless it is given a reference; booleans are levels."""
    codes = np.column_stack([donors, *(pd.factorize(column)[0] for column in (values, *covariates.values()))])
    cells = np.flatnonzero((codes >= 0).all(axis=1))
    if not cells.size:
        raise AnalysisError(f"no cell has a value for {name}{' and every covariate' * bool(covariates)}.")
    sample = pd.DataFrame(codes[cells]).groupby(list(range(codes.shape[1]))).ngroup().to_numpy(np.int64)
    first = cells[np.unique(sample, return_index=True)[1]]
    values, levels = values.iloc[first], None
    if is_numeric(values) and values.dtype.kind != "b" and reference is None:
        numbers = as_floats(values)
    else:
        numbers, levels = _code_levels(values, name, reference)
    columns = {
        other: column.iloc[first].astype("category") if are_codes(column) else column.iloc[first]
        for other, column in covariates.items()
    }
    design = Design(
        variable=name,
        values=numbers,
        levels=levels,
        donors=donors[first],
        covariates=expand_covariates(columns, first.size),
        log_depth=None if log_depth is None else sample_means(log_depth[cells], sample).value,
    )
    return Samples(cells, sample, design)


def _code_levels(values: pd.Series, name: str, reference: str | None) -> tuple[Floats, list[str]]:
    codes, levels = levels_of(values)
    if len(levels) > _MAX_LEVELS:
        raise InputError(
            f"{arg('variables')}: {name!r} has {len(levels)} levels, and the limit is {_MAX_LEVELS}. "
            f"If it holds numbers, convert it with `pandas.to_numeric` and give it no {arg('reference')}. "
            "Otherwise merge levels."
        )
    if len(levels) < 2:
        raise AnalysisError(f"{name} is {texts(levels)[0]!r} in all of these cells.")
    if reference is not None and reference not in identities(levels):
        raise AnalysisError(f"none of these cells has the reference {reference!r}.")
    # A stray level, such as a "?" that sorts first, would leave nothing to compare with.
    first = (
        int(np.argmax(np.bincount(codes) >= MIN_DONORS)) if reference is None else identities(levels).index(reference)
    )
    order = np.argsort(np.arange(len(levels)) != first, kind="stable")
    return np.argsort(order)[codes].astype(float), identities(levels[order])


def check_of_samples(values: pd.Series, donors: Ints, name: str, argument: str) -> None:
    """Refuse a column that describes single cells."""
    if values.groupby(donors).nunique().max() > _MAX_VALUES_IN_DONOR:
        raise InputError(
            f"{arg(argument)}: {name!r} has more than {_MAX_VALUES_IN_DONOR} values within a donor, so it describes "
            "cells, and not donors or samples. Average it by sample, or bin it."
        )
