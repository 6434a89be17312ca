"""Differences in co-expression between two groups, tested by leaving out one donor at a time."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.sparse import csr_array, vstack
from scipy.special import stdtr, stdtrit

from ..._runtime.errors import AnalysisError
from ..._runtime.jit import vector_kernel
from ..._runtime.parallel import cancelling, progress, thread_map
from ..arrays import Bools, Floats, Ints
from .blocks import CellBlocks, add_up
from .design import centre_within, independent_columns
from .jackknife import Sums, dispersions, unit_members, unit_sums
from .pvalues import adjust_pairs

_MIN_DONORS = 2
_MAX_SHARE = 1 - 1e-9
_TOWARDS_HYPOTHESIS = 0.4


@dataclass(frozen=True)
class GroupDifference:
    """The result of the jackknife. All that concerns a flagged gene is NaN, but for the other group's estimate.

    Attributes
    ----------
    est_first, est_second, delta
        Genes × genes co-expression within the donors of each group, and the second less the first.
    clipped
        Where an estimate lay beyond ±1. The test and the interval use it as it was.
    ci_low, ci_high, test_stat, pval, pval_adj
        The 95% interval of `delta`, its t, the two-sided p-value and Benjamini–Hochberg's. NaN on the diagonal,
        and for a pair that only one donor of a group has counts of.
    undefined
        Groups × genes: where a gene varies no more than counting noise.
    has_cells
        Groups × donors: where a donor has at least two cells.
    """

    est_first: Floats
    est_second: Floats
    delta: Floats
    clipped: Bools
    ci_low: Floats
    ci_high: Floats
    test_stat: Floats
    pval: Floats
    pval_adj: Floats
    undefined: Bools
    has_cells: Bools


def contrast_bytes(n_genes: int, n_cells: int, n_threads: int) -> int:
    """Estimate the peak bytes of `contrast`, with two copies of counts that are a third non-zero."""
    return 8 * n_genes * (n_genes * (30 + 10 * n_threads) + n_cells)


def contrast(
    counts: CellBlocks, depth: Floats, covariates: Floats, in_second_group: Bools, donor: Ints, *, n_threads: int = 1
) -> GroupDifference:
    """Test whether the co-expression of each pair of genes, within donors, differs between two groups of cells.

    Parameters
    ----------
    counts, depth, n_threads
        As in `cscore`. The counts are held in memory.
    covariates
        Cells × covariates. What varies within donors enters each gene's mean, with a slope for each group.
    in_second_group
        Per cell.
    donor
        A code per cell. A donor who is in both groups is left out of both at once.
    """
    donor = np.unique(donor, return_inverse=True)[1]
    n_donors, n_genes = int(donor.max()) + 1, counts.shape[1]
    unit = donor + n_donors * in_second_group
    members = unit_members(unit, 2 * n_donors)
    has_cells = np.reshape([len(cells) > 1 for cells in members], (2, n_donors))
    if (fewest := has_cells.sum(axis=1).min()) < _MIN_DONORS:
        raise AnalysisError(
            f"Each group needs {_MIN_DONORS} donors with two cells or more, and one has {fewest}. "
            "Donors are the replicates: cells cannot stand in for them."
        )
    matrix = vstack(list(counts.map_cells(lambda block, _: block)), format="csr")
    dispersion, centred = dispersions(matrix, depth, members), centre_within(covariates, depth, unit)
    slopes = [_slopes(matrix, depth, centred, members[start : start + n_donors]) for start in (0, n_donors)]

    def of_unit(group: int, code: int) -> list[Floats]:
        cells = members[group * n_donors + code]
        effects = (centred[cells], slopes[group]) if slopes[group].any() else None
        sums = unit_sums(matrix[cells], depth[cells], dispersion, effects)
        return [sums.products, sums.weights]

    def of_group(group: int) -> list[Floats]:
        codes = np.flatnonzero(has_cells[group])
        return add_up(progress(thread_map(partial(of_unit, group), codes, n_threads), "Donors", len(codes)))

    def of_donor(code: int) -> list[Floats]:
        return of_unit(0, code) + of_unit(1, code)

    # Each donor's sums are made twice, since keeping them would take memory in proportion to the donors.
    totals = of_group(0) + of_group(1)
    est = np.stack([Sums(*totals[at : at + 2]).correlation() for at in (0, 2)])
    pairs = np.tril_indices(n_genes, -1)
    moments, shared = np.zeros((2, 6, len(pairs[0]))), np.zeros((5, len(pairs[0])))
    with cancelling(progress(thread_map(of_donor, range(n_donors), n_threads), "Jackknife", n_donors)) as donors:
        for code, own in enumerate(donors):
            _add_donor(tuple(totals), tuple(own), np.flatnonzero(has_cells[:, code]), moments, shared)

    def square(values: Floats) -> Floats:
        full = np.full((n_genes, n_genes), np.nan)
        full[pairs] = full.T[pairs] = values
        return full

    with np.errstate(divide="ignore", invalid="ignore"):
        test_stat, pval, ci_low, ci_high = map(square, _infer(est[:, pairs[0], pairs[1]], moments, shared))
    first, second = np.clip(est, -1, 1)
    return GroupDifference(
        est_first=first,
        est_second=second,
        delta=second - first,
        clipped=(np.abs(est) > 1).any(axis=0) & ~np.eye(n_genes, dtype=bool),
        ci_low=ci_low,
        ci_high=ci_high,
        test_stat=test_stat,
        pval=pval,
        pval_adj=adjust_pairs(pval, np.arange(n_genes)),
        undefined=np.isnan(np.diagonal(est, axis1=1, axis2=2)),
        has_cells=has_cells,
    )


def _slopes(counts: csr_array, depth: Floats, centred: Floats, members: list[Ints]) -> Floats:
    """Return covariates × genes: the relative change of each gene's mean, by least squares with Poisson weights."""
    slopes = np.zeros((centred.shape[1], counts.shape[1]))
    if not (kept := independent_columns(centred[np.concatenate(members)])):
        return slopes
    units = [(counts[cells], centred[cells][:, kept], depth[cells]) for cells in members if len(cells) > 1]
    spreads = np.stack([(s / s.sum() * z.T) @ z for _, z, s in units])
    left = np.tensordot(np.stack([x.sum(axis=0, dtype=float) for x, _, _ in units]), spreads, (0, 0))
    right = np.sum([x.T @ z for x, z, _ in units], axis=0)
    slopes[kept] = np.einsum("jab,jb->aj", np.linalg.pinv(left, 1e-10, hermitian=True), right)
    return slopes


@vector_kernel
def _add_donor(
    totals: tuple[Floats, ...], own: tuple[Floats, ...], groups: Ints, moments: Floats, shared: Floats
) -> None:
    """Add what leaving out one donor does to each pair of the lower triangle, in each of the donor's groups.

    A correlation of r changes by a − r·b, where a comes from the covariance and b from the two variances. With h the
    donor's share of M, both are scaled by √(1 − h), so that their squares add up to an unbiased variance however
    unequal the donors. A group's `moments` are the sums of a², ab, b², h², q and q², where q = h²/(1 − h). The
    `shared` ones are those of a₁a₂, a₁b₂, b₁a₂, b₁b₂ and h₁h₂.
    """
    n_genes = len(totals[0])
    scale, change, terms = np.empty((2, n_genes)), np.empty((2, n_genes)), np.empty((2, 3, n_genes))
    for j in range(n_genes):
        start = j * (j - 1) // 2
        for group in groups:
            n, m = totals[2 * group][j], totals[2 * group + 1][j]
            own_n, own_m = own[2 * group][j], own[2 * group + 1][j]
            variance, h = n[j] / m[j], own_m[j] / m[j]
            scale[group, j] = 1 / np.sqrt(variance)
            change[group, j] = ((n[j] - own_n[j]) / (m[j] - own_m[j]) / variance - 1) / 2 if h < _MAX_SHARE else np.nan
            scales, changes, sums = scale[group], change[group], moments[group]
            for k in range(j):
                h = own_m[k] / m[k]
                root, q = np.sqrt(1 - h) if h < _MAX_SHARE else np.nan, h * h / (1 - h)
                a = root * ((n[k] - own_n[k]) / (m[k] - own_m[k]) - n[k] / m[k]) * scales[j] * scales[k]
                b = root * (changes[j] + changes[k])
                terms[group, 0, k], terms[group, 1, k], terms[group, 2, k] = a, b, h
                for row, value in enumerate((a * a, a * b, b * b, h * h, q, q * q)):
                    sums[row, start + k] += value
        if len(groups) == 2:
            for row, (first, second) in enumerate(((0, 0), (0, 1), (1, 0), (1, 1), (2, 2))):
                for k in range(j):
                    shared[row, start + k] += terms[0, first, k] * terms[1, second, k]


def _infer(est: Floats, moments: Floats, shared: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """Return t, p and the 95% interval of each difference, from groups × pairs estimates and the sums of `_add_donor`.

    The error of a ratio depends on the ratio. It is taken part of the way from the estimates to the correlations that a
    hypothesis implies: at the estimates, the test is far too cautious for noisy genes, and further on it loses power.
    The interval is then Fieller's.
    """
    aa, ab, bb, h2, q, q2 = moments.swapaxes(0, 1)
    delta = est[1] - est[0]

    def of_groups(r: Floats) -> Floats:
        return aa - r * (2 * ab - r * bb)

    def of_difference(r: Floats) -> Floats:
        return of_groups(r).sum(axis=0) - 2 * (shared[0] - r[1] * shared[1] - r[0] * (shared[2] - r[1] * shared[3]))

    # For the difference to be smaller by d, the less certain estimate moves the further. The error is at est + d·step.
    own = of_groups(est)
    step = own / own.sum(axis=0) * [[1], [-1]] * _TOWARDS_HYPOTHESIS
    between = est + delta * step

    # A group's degrees of freedom are Bell and McCaffrey's: with equal donors, one fewer than their number.
    # Welch's rule of 1947 joins the two, and allows for the noise in their variances. A term for shared donors gives a
    # paired test its own number.
    variances, own_df = of_groups(between), 1 / (h2 + np.maximum(q * q - q2, 0))
    first, second = variances / np.sqrt(own_df + 2)
    overlap = shared[4] / np.sqrt(h2.prod(axis=0))
    df = variances.sum(axis=0) ** 2 / (first**2 + second**2 + 2 * overlap * first * second) - 2
    df = np.minimum(df, own_df.sum(axis=0))
    variance = of_difference(between)
    t = delta / np.sqrt(np.where(variance > 1e-12 * variances.sum(axis=0), variance, np.nan))  # 0 if groups are copies

    # The variance is quadratic in d, so three values give it, and the d that the test does not reject.
    below, centre, above = (of_difference(est + d * step) for d in (-1, 0, 1))
    critical = np.where(np.isnan(t), np.nan, stdtrit(df, 0.975) ** 2)
    curvature, slope = 1 - critical * ((below + above) / 2 - centre), critical * (above - below) / 4
    reach = np.sqrt(slope**2 + curvature * critical * centre)
    low, high = (np.where(curvature <= 0, 2 * sign, delta - (slope - sign * reach) / curvature) for sign in (-1, 1))
    return t, 2 * stdtr(df, -np.abs(t)), np.clip(low, -2, 2), np.clip(high, -2, 2)
