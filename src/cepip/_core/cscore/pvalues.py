"""P-values and false discovery rates of rows × genes, in which `row_genes` increase and a pair may appear twice."""

import numpy as np
from scipy.special import erfc

from ..._runtime.jit import kernel
from ..arrays import Bools, Floats, Ints


def pair_pvalues(z: Floats, row_genes: Ints) -> Floats:
    """Return the two-sided p-values of standard normal statistics."""
    pval, is_first = np.empty(z.shape), _is_first(row_genes, z.shape[1], with_itself=True)
    for row in range(len(z)):  # so that the copies stay in the cache; erfc's own `where` can crash
        pval[row][is_first[row]] = erfc(np.abs(z[row][is_first[row]]) / np.sqrt(2))
    _mirror(pval, row_genes.astype(np.int64))
    return pval


def adjust_pairs(pval: Floats, row_genes: Ints) -> Floats:
    """Apply Benjamini–Hochberg, counting each pair of different genes once.

    NaN stays NaN and is not counted; a gene with itself is NaN. SciPy's version would be a third of CS-CORE's time.
    """
    flat, adjusted = pval.ravel(), np.full(pval.shape, np.nan)
    places = np.flatnonzero(_is_first(row_genes, pval.shape[1], with_itself=False) & ~np.isnan(pval))
    # A sort is much faster than an argsort. The bits of a p rise with it, so its last ones can make way for its place,
    # and a merge sort soon mends the little disorder that this leaves.
    place_bits = (1 << flat.size.bit_length()) - 1
    keys = flat.take(places).view(np.int64)
    keys &= ~place_bits
    places |= keys
    places.sort()
    places &= place_bits
    values = flat.take(places)
    _step_up(values, np.argsort(values, kind="stable"), places, adjusted.ravel())
    _mirror(adjusted, row_genes.astype(np.int64))
    return adjusted


def _is_first(row_genes: Ints, n_genes: int, *, with_itself: bool) -> Bools:
    """Mark the first appearance of each pair."""
    own_row = np.full(n_genes, len(row_genes), np.int32)
    own_row[row_genes] = np.arange(len(row_genes))
    return np.arange(len(row_genes), dtype=np.int32)[:, None] < own_row + with_itself


@kernel
def _mirror(matrix: Floats, row_genes: Ints) -> None:
    """Copy each pair's first appearance to its second."""
    for row in range(len(matrix)):
        for earlier in range(row):
            matrix[row, row_genes[earlier]] = matrix[earlier, row_genes[row]]


@kernel
def _step_up(values: Floats, order: Ints, places: Ints, adjusted: Floats) -> None:
    lowest = 1.0
    for rank in range(len(order), 0, -1):
        at = order[rank - 1]
        lowest = min(lowest, values[at] * (len(order) / rank))
        adjusted[places[at]] = lowest
