"""Bringing samples to one depth, by dropping molecules at random as shallower sequencing would."""

import numpy as np
from scipy import sparse

from ..._runtime.jit import kernel
from ..arrays import Array, Floats, Ints

N_DRAWS = 4
"""Each takes 16 of a molecule's 64 random bits."""
_BELOW_SHALLOW_END = 0.5
"""In log depth."""


def keep_chances(log_depth: Floats, groups: Ints) -> Floats:
    """Return the share of its molecules that each sample keeps, given its mean log depth and its group.

    The aim is the shallowest sample, since one that stayed shallower would bias its group. But a few poor samples may
    not cost all the others their molecules, so the aim stays near the shallow end of all samples, or of any one group.
    """
    ends = [np.quantile(log_depth, 0.1), *(np.quantile(log_depth[groups == group], 0.2) for group in np.unique(groups))]
    return np.minimum(np.exp(max(log_depth.min(), min(ends) - _BELOW_SHALLOW_END) - log_depth), 1)


def thinned_relation(counts: sparse.csr_array, chance: Floats, worth: Floats) -> Floats:
    """Return draws × 2 × cells: the log value of the first gene, and the mean of the others', after thinning.

    `worth` is what one count of a cell is worth before thinning. A cell's draws follow from its own values, so the
    order of the cells changes nothing.
    """
    counts, logs = counts.sorted_indices(), np.zeros((N_DRAWS, 2, counts.shape[0]))
    seeds = np.rint(1000 * np.log(worth)).astype(np.int64).view(np.uint64)
    entries = counts.data.astype(np.float64), counts.indices.astype(np.int64), counts.indptr.astype(np.int64)
    _thin(*entries, np.rint(chance * 2**16).astype(np.uint64), worth / chance, seeds, logs)
    logs[:, 1] /= max(counts.shape[1] - 1, 1)
    return logs


@kernel
def _thin(counts: Array, genes: Array, indptr: Array, limits: Array, worth: Array, seeds: Array, logs: Array) -> None:
    kept, known = np.zeros(N_DRAWS), np.zeros(8)
    for cell in range(indptr.size - 1):
        state = seeds[cell]
        for entry in range(indptr[cell], indptr[cell + 1]):
            state = _mixed(state + np.uint64(counts[entry] + 0.5) + (np.uint64(genes[entry]) << np.uint64(32)))
        known[1:] = -1  # the logs of small counts, which recur
        for entry in range(indptr[cell], indptr[cell + 1]):
            kept[:], left = 0, counts[entry]
            while left > 0:
                state = _mixed(state)
                for draw in range(N_DRAWS):
                    kept[draw] += min(left, 1) * ((state >> np.uint64(16 * draw)) & np.uint64(0xFFFF) < limits[cell])
                left -= 1
            for draw in range(N_DRAWS):
                whole = int(kept[draw])
                if whole != kept[draw] or whole >= known.size:
                    value = np.log1p(kept[draw] * worth[cell])
                else:
                    value = known[whole] = known[whole] if known[whole] >= 0 else np.log1p(whole * worth[cell])
                logs[draw, min(genes[entry], 1), cell] += value


@kernel
def _mixed(state: np.uint64) -> np.uint64:
    """Take a step of SplitMix64 (Steele, Lea and Flood 2014)."""
    state += np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))
