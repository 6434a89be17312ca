"""Compression of matrices that are smooth functions of depth and covariates."""

import numpy as np
from scipy.linalg import qr

from ..arrays import Floats

_TOLERANCE = 1e-12
_PROBES = 32
_SPARE_PROBES = 4


def compress(matrix: Floats, max_rank: int) -> tuple[Floats, Floats] | None:
    """Factor a matrix as `basis @ loadings`, to 10⁻¹² of each column's norm; None if that takes too high a rank.

    This is the adaptive range finder of Halko, Martinsson and Tropp (SIAM Rev. 53, 217, 2011).
    """
    norms = np.sqrt(np.einsum("ij,ij->j", matrix, matrix))
    if not np.isfinite(norms).all():
        return None
    norms[norms == 0] = 1
    rng = np.random.default_rng(0)
    basis = np.empty((len(matrix), 0))
    while basis.shape[1] <= max_rank:
        sample = matrix @ (rng.standard_normal((len(norms), _PROBES)) / norms[:, None])
        new, triangle, _ = qr(_project_out(basis, sample), mode="economic", pivoting=True, check_finite=False)
        new = new[:, np.abs(triangle.diagonal()) > _TOLERANCE]
        # Directions this faint have picked up rounding error along the earlier ones.
        new = qr(_project_out(basis, new), mode="economic", check_finite=False)[0]
        basis = np.hstack([basis, new])
        if new.shape[1] <= _PROBES - _SPARE_PROBES:
            return basis, basis.T @ matrix
    return None


def _project_out(basis: Floats, vectors: Floats) -> Floats:
    return vectors - basis @ (basis.T @ vectors)
