"""False discovery rates over pairs of genes."""

import numpy as np

from ..arrays import Floats, Ints
from ..ranks.order import adjust_fdr


def adjust_pairs(pval: Floats, row_genes: Ints) -> Floats:
    """Apply Benjamini–Hochberg to rows × genes p-values, counting each pair of different genes once.

    `row_genes` must increase. NaN stays NaN and is not counted; a gene with itself is NaN.
    """
    n_rows, n_genes = pval.shape
    own_row = np.full(n_genes, n_rows)
    own_row[row_genes] = np.arange(n_rows)
    is_counted = np.arange(n_rows)[:, None] < own_row
    adjusted = np.full(pval.shape, np.nan)
    adjusted[is_counted] = adjust_fdr(pval[is_counted])
    for row, gene in enumerate(row_genes):
        adjusted[row + 1 :, gene] = adjusted[row, row_genes[row + 1 :]]
    return adjusted
