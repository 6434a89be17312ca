"""Differences in co-expression between two groups, tested by permuting donors."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, product
from math import comb

import numpy as np

from ..._runtime.errors import AnalysisError
from ..._runtime.limits import check_count
from ..._runtime.parallel import progress
from ..arrays import Bools, Floats, Ints
from .blocks import CellBlocks
from .coexpression import estimate_only
from .design import independent_columns, make_design
from .pvalues import adjust_pairs
from .settings import CscoreSettings


@dataclass(frozen=True)
class Differential:
    """The result of differential CS-CORE.

    Attributes
    ----------
    est_first, est_second, delta
        Genes × genes co-expression in each group, and the second less the first.
    pval, pval_adj
        Two-sided p-values, at least 2 / (`n_permutations` + 1), and their Benjamini–Hochberg adjustment.
        NaN on the diagonal and for flagged genes.
    flagged
        Genes that have no counts, or no positive variance, in one of the groups.
    paired
        Whether every donor has cells in both groups, whose labels were then swapped within donors.
    n_permutations
        The number used: fewer than asked for if the donors allow no more.
    """

    est_first: Floats
    est_second: Floats
    delta: Floats
    pval: Floats
    pval_adj: Floats
    flagged: Bools
    paired: bool
    n_permutations: int


def diff_cscore(
    counts: CellBlocks,
    depth: Floats,
    covariates: Floats,
    in_second_group: Bools,
    donor: Ints,
    settings: CscoreSettings,
    *,
    n_permutations: int = 100,
    rng: np.random.Generator,
    n_threads: int = 1,
) -> Differential:
    """Test whether the co-expression of each pair of genes differs between two groups of cells.

    Parameters
    ----------
    counts, depth, covariates, settings, n_threads
        As in `cscore`. Each group is fitted alone, without the covariates that are constant or collinear in it.
    in_second_group
        Per cell.
    donor
        A code per cell. Either every donor is in one group, or every donor is in both.
    n_permutations
        How many distinct relabellings to draw, besides the observed one.
    rng
        Draws the relabellings.
    """
    check_count("n_permutations", n_permutations, 1)
    donor = np.unique(donor, return_inverse=True)[1]
    has_first, has_second = (np.bincount(donor, cells) > 0 for cells in (~in_second_group, in_second_group))
    paired = _is_paired(has_first, has_second)

    def estimate(is_member: Bools) -> tuple[Floats, Bools]:
        cells = np.flatnonzero(is_member)
        own = covariates[cells]
        design = make_design(depth[cells], own[:, independent_columns(own)], settings)
        return estimate_only(counts.take_cells(cells), design, n_threads)

    (first, invalid_first), (second, invalid_second) = estimate(~in_second_group), estimate(in_second_group)
    delta = second - first
    swaps = _draw_swaps(has_second, paired, n_permutations, rng)
    n_below, n_above = np.zeros((2, *delta.shape), np.int32)
    for swap in progress(swaps, "Permutations", len(swaps)):
        labels = in_second_group ^ np.unpackbits(np.frombuffer(swap, np.uint8)).view(bool)[donor]
        # What cannot be estimated counts as a tie, which only raises a p-value.
        try:
            permuted = estimate(labels)[0] - estimate(~labels)[0]
        except AnalysisError:
            continue
        n_below += permuted < delta
        n_above += permuted > delta

    pval = np.minimum(1, 2 * (1 + len(swaps) - np.maximum(n_below, n_above)) / (len(swaps) + 1))
    flagged = invalid_first | invalid_second
    pval[flagged] = pval[:, flagged] = np.nan
    np.fill_diagonal(pval, np.nan)
    pval_adj = adjust_pairs(pval, np.arange(len(pval)))
    return Differential(first, second, delta, pval, pval_adj, flagged, paired, len(swaps))


def _is_paired(has_first: Bools, has_second: Bools) -> bool:
    if not (has_first.any() and has_second.any()):
        raise AnalysisError("One of the two groups has no cells. Choose two groups that both have some.")
    in_both = has_first & has_second
    if in_both.any() and not in_both.all():
        raise AnalysisError(
            f"{in_both.sum()} of {len(in_both)} donors have cells in both groups, and the rest in one only. "
            "Keep the donors with both for a paired test, or the others for an unpaired one."
        )
    return bool(in_both.all())


def _draw_swaps(has_second: Bools, paired: bool, n_wanted: int, rng: np.random.Generator) -> list[bytes]:
    """Draw distinct, non-empty sets of donors whose cells change group, as bits; all such sets, if there are few."""
    n_donors, n_second = len(has_second), int(has_second.sum())

    def every_swap() -> Iterator[Bools]:
        if paired:
            return map(np.array, product((False, True), repeat=n_donors))
        return (np.isin(np.arange(n_donors), kept) ^ has_second for kept in combinations(range(n_donors), n_second))

    if (2**n_donors if paired else comb(n_donors, n_second)) - 1 <= n_wanted:
        return [np.packbits(swap).tobytes() for swap in every_swap() if swap.any()]
    swaps: dict[bytes, None] = {}
    while len(swaps) < n_wanted:
        swap = rng.random(n_donors) < 0.5 if paired else rng.permutation(has_second) ^ has_second
        if swap.any():
            swaps[np.packbits(swap).tobytes()] = None
    return list(swaps)
