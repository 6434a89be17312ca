"""Covariates as columns of a design matrix."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .arrays import Floats
from .errors import AnalysisError, listing

INDICATOR = "\x1f"
"""Stands between a column and a level in the name of an indicator, where no name of a user has it."""


@dataclass(frozen=True)
class Design:
    """Centred covariate columns of unit standard deviation."""

    columns: Floats
    scales: Floats
    terms: list[str]


def centred_design(values: Floats, terms: Sequence[str]) -> Design:
    """Standardise the terms that the cells at hand can estimate, and refuse collinear ones.

    Every level of a categorical comes with an indicator. Levels that do not occur are dropped, and the
    first that does is the reference.
    """
    keep: list[int] = []
    has_reference: set[str] = set()
    for position, term in enumerate(terms):
        column, is_indicator, _ = term.partition(INDICATOR)
        if not is_indicator:
            keep.append(position)
        elif values[:, position].any():
            if column in has_reference:
                keep.append(position)
            has_reference.add(column)
    names = [terms[position].replace(INDICATOR, "=") for position in keep]
    columns = values[:, keep]
    if constant := [name for name, column in zip(names, columns.T, strict=True) if np.ptp(column) == 0]:
        raise AnalysisError(f"The covariate {listing(constant)} is constant here. Remove it from `covariates`.")
    scales = columns.std(axis=0, ddof=1)
    columns = (columns - columns.mean(axis=0)) / scales
    if keep:
        sizes, directions = np.linalg.eigh(columns.T @ columns / len(columns))
        involved = np.abs(directions[:, sizes < 1e-10]).sum(axis=1) > 1e-4
        if involved.any():
            collinear = listing(np.array(names)[involved])
            raise AnalysisError(f"The covariates {collinear} are collinear. Remove one of them from `covariates`.")
    return Design(np.ascontiguousarray(columns), scales, names)
