"""Covariates as columns of a design matrix."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .arrays import Array, Floats
from .errors import AnalysisError, arg, listing


class Term(NamedTuple):
    """A numeric covariate, or the indicator of one level of a categorical one."""

    column: str
    level: str | None = None

    def __str__(self) -> str:
        return self.column if self.level is None else f"{self.column}={self.level}"


@dataclass(frozen=True)
class Standardised:
    """Centred covariate columns of unit standard deviation."""

    columns: Floats
    scales: Floats
    terms: list[Term]

    @property
    def names(self) -> list[str]:
        """The terms as text."""
        return [str(term) for term in self.terms]


@dataclass(frozen=True)
class Covariates:
    """Cells × terms. Every level of a categorical has its indicator."""

    values: Floats
    terms: Sequence[Term] = ()

    def take(self, cells: Array) -> "Covariates":
        """Narrow to some cells."""
        return Covariates(self.values[cells], self.terms)

    def without(self, column: str) -> "Covariates":
        """Leave out one covariate."""
        keep = [position for position, term in enumerate(self.terms) if term.column != column]
        return Covariates(self.values[:, keep], [self.terms[position] for position in keep])

    def joined(self, other: "Covariates") -> "Covariates":
        """Add further covariates of the same cells."""
        return Covariates(np.column_stack([self.values, other.values]), [*self.terms, *other.terms])

    def standardised(self) -> Standardised:
        """Keep the terms that these cells can estimate, and refuse collinear ones.

        Levels that do not occur are dropped, and the first that does is the reference.
        """
        keep: list[int] = []
        has_reference: set[str] = set()
        for position, term in enumerate(self.terms):
            if term.level is None:
                keep.append(position)
            elif self.values[:, position].any():
                if term.column in has_reference:
                    keep.append(position)
                has_reference.add(term.column)
        terms, columns = [self.terms[position] for position in keep], self.values[:, keep]
        if constant := [term for term, column in zip(terms, columns.T, strict=True) if np.ptp(column) == 0]:
            raise AnalysisError(
                f"The covariate {listing(constant)} is constant here. Remove it from {arg('covariates')}."
            )
        scales = columns.std(axis=0, ddof=1)
        columns = (columns - columns.mean(axis=0)) / scales
        if keep:
            sizes, directions = np.linalg.eigh(columns.T @ columns / len(columns))
            involved = np.flatnonzero(np.abs(directions[:, sizes < 1e-10]).sum(axis=1) > 1e-4)
            if involved.size:
                raise AnalysisError(
                    f"The covariates {listing(terms[at] for at in involved)} are collinear. "
                    f"Remove one of them from {arg('covariates')}."
                )
        return Standardised(np.ascontiguousarray(columns), scales, terms)
