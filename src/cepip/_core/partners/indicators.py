"""Regression on the indicators of many levels, beside a mean for each donor, without making them dense."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ..arrays import Floats

_MAX_DENSE = 10
_ROUNDING = 1e-10


def split_covariates(covariates: Floats | sparse.csr_array) -> tuple[Floats, sparse.csr_array]:
    """Return the columns that are best held densely, and the indicators if there are many."""
    columns = sparse.csc_array(covariates, dtype=np.float64)
    is_indicator = np.ones(columns.shape[1], bool)
    is_indicator[columns.tocoo().col[columns.data != 1]] = False
    is_indicator &= is_indicator.sum() > _MAX_DENSE
    return columns[:, ~is_indicator].toarray(), columns[:, is_indicator].tocsr()


@dataclass(frozen=True)
class Indicators:
    """Levels that may be nested in the donors, hold them, or cross them."""

    matrix: sparse.csr_array
    """Cells × levels."""
    shares: Floats
    """Donors × levels: their means in each donor."""
    root: Floats
    """Levels × rank: makes them orthonormal, once they are centred within donors."""

    @classmethod
    def of(cls, matrix: sparse.csr_array, members: sparse.csc_array) -> "Indicators":
        """Take the donors as the donors × cells matrix that adds up their cells."""
        counts, squares = (members @ matrix).toarray(), (matrix.T @ matrix).toarray()
        shares = counts / members.sum(axis=1)[:, None]
        sizes, directions = np.linalg.eigh(squares - counts.T @ shares)
        kept = sizes > _ROUNDING * squares.max(initial=0)
        return cls(matrix, shares, directions[:, kept] / np.sqrt(sizes[kept]))

    @property
    def rank(self) -> int:
        """The degrees of freedom that they take beyond the donors'."""
        return self.root.shape[1]

    def effects(self, products: Floats) -> Floats:
        """Return levels × columns of coefficients, given the indicators' products with values centred within donors."""
        return self.root @ (self.root.T @ products)
