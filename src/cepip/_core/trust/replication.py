"""Whether genes that were chosen elsewhere are correlated in these cells, by the adjusted correlation."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse, stats

from ..._runtime.errors import AnalysisError
from ..arrays import Floats, Ints
from ..blocks.matrix import Matrix
from ..blocks.totals import set_means
from ..partners.adjusted import Nuisance

MIN_DONORS = 3
_MIN_CELLS, _MIN_DONOR_CELLS, _BLOCKS = 30, 5, 20


@dataclass(frozen=True)
class Evidence:
    """A correlation, and how sure its replicates make it."""

    r: float
    low: float
    high: float
    p: float
    """Of a positive correlation, doubled so that it agrees with the interval."""
    by_donor: Floats | None
    """Each donor's own correlation, unless the donors are too few to be the replicates."""


def check_enough(n_cells: int) -> None:
    """Refuse to test very few cells."""
    if n_cells < _MIN_CELLS:
        raise AnalysisError(f"a test needs {_MIN_CELLS} cells, and has {n_cells}.")


def without_own_slopes(residuals: Floats, nuisance: Nuisance) -> Floats:
    """Take each donor's own line in log depth out of cells × residuals, in place, and restore their unit length.

    How log values bend with depth depends on a gene's level. Genes that are high in the same donors therefore keep a
    slight correlation after one curve for all donors, and a large cohort would find it.
    """
    donors, logged = nuisance.donors, np.log1p(nuisance.depth)
    centred = logged - (np.bincount(donors, logged) / np.bincount(donors))[donors]
    lengths = np.sqrt(np.bincount(donors, centred**2))
    unit = (centred / np.where(lengths > 1e-6, lengths, np.inf)[donors]).astype(residuals.dtype)
    lines = sparse.csr_array((unit, donors, np.arange(donors.size + 1)))
    residuals -= np.asarray(lines @ (lines.T @ residuals))
    left = np.sqrt(np.einsum("ij,ij->j", residuals, residuals, dtype=np.float64))
    residuals /= np.where(left > 1e-4, left, np.inf).astype(residuals.dtype)
    return residuals


def _residuals(values: Floats, nuisance: Nuisance) -> Floats:
    return without_own_slopes(nuisance.residuals(values), nuisance)


def relation_evidence(x: Floats, y: Floats, nuisance: Nuisance) -> Evidence:
    """Test the correlation of a GOI and a composite."""
    a, b = _residuals(np.column_stack([x, y]), nuisance).T
    if not (a.any() and b.any()):
        raise AnalysisError("the gene or its partners do not vary within donors.")
    return _across_replicates(a * b, a * a, b * b, nuisance.donors)


def program_evidence(residuals: Floats, donors: Ints) -> Evidence:
    """Test the mean correlation of some genes, given cells × genes of unit residuals."""
    own = np.einsum("ij,ij->i", residuals, residuals, dtype=np.float64)
    most = (residuals.shape[1] - 1) * own
    return _across_replicates(residuals.sum(axis=1, dtype=np.float64) ** 2 - own, most, most, donors)


def _across_replicates(products: Floats, first: Floats, second: Floats, donors: Ints) -> Evidence:
    """Jackknife Σproducts / √(Σfirst Σsecond) over the donors or, with too few, over blocks of cells."""
    has_donors = np.count_nonzero(np.bincount(donors) >= _MIN_DONOR_CELLS) >= MIN_DONORS
    units = donors if has_donors else np.arange(donors.size) % _BLOCKS
    sums = np.array([np.bincount(units, values) for values in (products, first, second)], np.float64)
    sizes = np.bincount(units)
    total = sums.sum(axis=1, keepdims=True)
    r, left_out = float(_ratio(total)[0]), _ratio(total - sums)
    # Unequal donors are worth fewer equal ones.
    df = max(sizes.sum() ** 2 / np.sum(sizes**2.0) - 1, 1)
    se = np.sqrt(np.sum((1 - sizes / sizes.sum()) * (left_out - r) ** 2)) + 1e-12
    reach = se * stats.t.ppf(0.975, df)
    by_donor = np.where(sizes >= _MIN_DONOR_CELLS, _ratio(sums), np.nan) if has_donors else None
    return Evidence(r, max(r - reach, -1), min(r + reach, 1), min(2 * float(stats.t.sf(r / se, df)), 1), by_donor)


def _ratio(sums: Floats) -> Floats:
    return sums[0] / np.sqrt(np.maximum(sums[1] * sums[2], 1e-24))


def correlations_with_sets(matrix: Matrix, nuisance: Nuisance, x: Floats, sets: list[Ints]) -> Floats:
    """Return a GOI's correlation with the composite of each set."""
    a = _residuals(x[:, None], nuisance)[:, 0]
    return np.concatenate([a @ _residuals(means.T, nuisance) for means in set_means(matrix, sets)])


def mean_correlations(residuals: Floats, sets: Ints) -> Floats:
    """Return the mean correlation within each row of `sets`, which are columns of cells × genes of unit residuals."""
    count, size = sets.shape
    members = np.ones(sets.size, residuals.dtype), sets.ravel(), np.arange(0, sets.size + 1, size)
    sums = np.asarray(sparse.csr_array(members, (count, residuals.shape[1])) @ residuals.T)
    own = np.einsum("ij,ij->j", residuals, residuals, dtype=np.float64)[sets].sum(axis=1)
    return (np.einsum("ij,ij->i", sums, sums, dtype=np.float64) - own) / np.maximum((size - 1) * own, 1e-12)
