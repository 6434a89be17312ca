"""Covariates as columns of a design matrix."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .._runtime.errors import AnalysisError, arg, listing
from .arrays import Array, Floats, Ints


class Term(NamedTuple):
    """A numeric covariate, or the indicator of one level of a categorical one."""

    column: str
    level: str | None = None

    def __str__(self) -> str:
        return self.column if self.level is None else f"{self.column}={self.level}"


@dataclass(frozen=True)
class Standardised:
    """Covariate columns of unit standard deviation."""

    matrix: sparse.csr_array
    """Indicators are not centred, so that they stay sparse."""
    scales: Floats
    terms: list[Term]

    @cached_property
    def columns(self) -> Floats:
        """Dense and centred."""
        return self.matrix.toarray() - column_means(self.matrix)

    @property
    def names(self) -> list[str]:
        """The terms as text."""
        return [str(term) for term in self.terms]


class Covariates:
    """Cells × terms. Every level of a categorical has its indicator."""

    def __init__(self, values: Floats | sparse.csr_array, terms: Sequence[Term] = ()) -> None:
        self.matrix: sparse.csr_array = sparse.csr_array(values).astype(np.float64, copy=False)
        self.terms = terms

    @property
    def values(self) -> Floats:
        """Dense."""
        return self.matrix.toarray()

    def take(self, cells: Array) -> "Covariates":
        """Narrow to some cells."""
        return Covariates(self.matrix[cells], self.terms)

    def without(self, column: str) -> "Covariates":
        """Leave out one covariate."""
        keep = [position for position, term in enumerate(self.terms) if term.column != column]
        return Covariates(self.matrix[:, keep], [self.terms[position] for position in keep])

    def joined(self, other: "Covariates") -> "Covariates":
        """Add further covariates of the same cells."""
        return Covariates(sparse.hstack([self.matrix, other.matrix], format="csr"), [*self.terms, *other.terms])

    def holder_of(self, codes: Ints) -> str | None:
        """Name a categorical covariate within each of whose levels some codes are constant. −1 is a missing code."""
        known = codes >= 0
        if np.unique(codes[known]).size < 2:
            return None
        for column in dict.fromkeys(term.column for term in self.terms if term.level is not None):
            own = [position for position, term in enumerate(self.terms) if term.column == column]
            levels = self.matrix[:, own].indices[known].astype(np.int64)
            if np.unique(levels * (codes.max() + 1) + codes[known]).size == np.unique(levels).size:
                return column
        return None

    def standardised(self) -> Standardised:
        """Keep the terms that these cells can estimate, and refuse collinear ones.

        Levels that do not occur are dropped, and the first that does is the reference.
        """
        n_cells, shares = self.matrix.shape[0], column_means(self.matrix)
        keep: list[int] = []
        has_reference: set[str] = set()
        for position, term in enumerate(self.terms):
            if term.level is None:
                keep.append(position)
            elif shares[position]:
                if term.column in has_reference:
                    keep.append(position)
                has_reference.add(term.column)
        terms, matrix, shares = [self.terms[position] for position in keep], self.matrix[:, keep], shares[keep]
        is_number = np.array([term.level is None for term in terms], bool)
        numbers = matrix[:, is_number].toarray()
        if constant := [terms[at] for at in np.flatnonzero(is_number)[np.ptp(numbers, axis=0) == 0]]:
            raise AnalysisError(
                f"The covariate {listing(constant)} is constant here. Remove it from {arg('covariates')}."
            )
        # Numbers are centred now, or a large mean would cancel their digits in the products.
        parts = sparse.csr_array(numbers - numbers.mean(axis=0)), matrix[:, ~is_number]
        matrix = sparse.hstack(parts, format="csr")[:, np.argsort(np.argsort(~is_number, kind="stable"))]
        shares[is_number] = 0
        products = (matrix.T @ matrix).toarray() - n_cells * np.outer(shares, shares)
        scales = np.sqrt(products.diagonal() / (n_cells - 1))
        matrix.data /= scales[matrix.indices]
        if keep:
            sizes, directions = np.linalg.eigh(products / np.outer(scales, scales) / n_cells)
            involved = np.flatnonzero(np.abs(directions[:, sizes < 1e-10]).sum(axis=1) > 1e-4)
            if involved.size:
                raise AnalysisError(
                    f"The covariates {listing(terms[at] for at in involved)} are collinear. "
                    f"Remove one of them from {arg('covariates')}."
                )
        return Standardised(matrix, scales, terms)


def column_means(matrix: Floats | sparse.csr_array) -> Floats:
    """Average over the cells."""
    return np.ones(matrix.shape[0]) @ matrix / max(matrix.shape[0], 1)
