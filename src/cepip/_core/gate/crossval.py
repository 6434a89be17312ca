"""Repeated stratified cross-validation of an isotonic fit, as candidates leave the pool one by one."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ..._runtime.jit import kernel
from ..arrays import Array, Floats, Ints
from ..rsample import deal_folds
from .isotonic import cut_blocks, fold_errors, fold_means, isotonic_fit, level_starts

MAX_STRATA = 10
_WORK_PER_CALL = 2**28
"""Cells × folds × repeats. A kernel cannot be interrupted, and this keeps one to a fraction of a second."""


def strata_edges(size: int, n_folds: int) -> Ints:
    """Return where the strata meet, among `size` cells in the order of u."""
    n_strata = max(1, min(MAX_STRATA, size // n_folds))
    stratum = np.arange(n_strata + 1)
    edges = stratum * size // n_strata
    # The method takes ⌈(rank/size)·strata⌉ in floating point, which can push a stratum's last cell into the next.
    return edges - (np.ceil(edges / size * n_strata) > stratum)


class FoldDealer:
    """The folds of some of the repeats. They depend only on the strata's sizes, which change slowly."""

    def __init__(self, repeats: Ints, n_folds: int, seed: int) -> None:
        self._deal = lru_cache(maxsize=2 * MAX_STRATA + 2)(
            lambda stratum, size: deal_folds(seed + 1000 * repeats + stratum, size, n_folds)
        )

    def __call__(self, edges: Ints) -> Array:
        """Return repeats × slots. Slots run stratum by stratum, and in list order within each."""
        return np.hstack([self._deal(stratum, size) for stratum, size in enumerate(np.diff(edges).tolist(), 1)])


@dataclass(frozen=True)
class Pool:
    """The anchors and candidates in list order. Cell i is in the pool at the steps before `leaves[i]`."""

    u: Floats
    v: Floats
    by_u: Ints
    leaves: Ints


class CrossValidator:
    """Cross-validates a pool at any step. Threads share out the repeats."""

    def __init__(self, pool: Pool, dealers: list[FoldDealer], n_folds: int, threads: Executor) -> None:
        self.n_folds = n_folds
        self._dealers, self._threads = dealers, threads
        self._by_u = pool.by_u
        # Centring keeps the sums of squares small.
        self._u, self._v = pool.u[pool.by_u], pool.v[pool.by_u] - 0.5
        self._leaves, self._leaves_by_u = pool.leaves, pool.leaves[pool.by_u]
        self._place = np.empty_like(pool.by_u)
        self._place[pool.by_u] = np.arange(pool.by_u.size)

    def errors(self, step: int) -> Floats:
        """Return the test RMSEs, repeat by repeat."""
        present, edges, listed = self._arrange(step)
        slots = np.empty(self._u.size, np.uint32)
        slots[listed] = np.arange(listed.size, dtype=np.uint32)
        slots, v, starts = slots[present], self._v[present], level_starts(self._u[present])
        # Steps of the fit lengthen with the cells, and so can the blocks.
        blocks = cut_blocks(starts, v, max(4, round(0.36 * v.size ** (1 / 3))))
        return self._for_repeats(edges, lambda dealt: fold_errors(starts, v, *blocks, slots, dealt, self.n_folds))

    def squared_residuals(self, step: int) -> Floats:
        """Return what `approximate_errors` needs: each cell's squared residual from one fit of the whole pool."""
        present = self._leaves_by_u > step
        squares = np.zeros(present.size, np.float32)
        squares[present] = (self._v[present] - isotonic_fit(self._u[present], self._v[present])) ** 2
        return squares

    def approximate_errors(self, step: int, squared_residuals: Floats) -> Floats:
        """Return the RMSEs of the true folds without refitting: most of their spread is who is tested."""
        _, edges, listed = self._arrange(step)
        squares = squared_residuals[listed]
        return np.sqrt(self._for_repeats(edges, lambda dealt: fold_means(squares, dealt, self.n_folds)))

    def layout(self, step: int) -> tuple[Ints, Ints]:
        """Return the first repeat's fold sizes, and the list position of the last cell of each stratum."""
        present, edges, _ = self._arrange(step)
        return np.bincount(self._dealers[0](edges)[0], minlength=self.n_folds), self._by_u[present[edges[1:] - 1]]

    def _arrange(self, step: int) -> tuple[Ints, Ints, Ints]:
        """Return the cells present in the order of u, the strata's edges, and the same cells slot by slot."""
        present = np.flatnonzero(self._leaves_by_u > step)
        edges = strata_edges(present.size, self.n_folds)
        return present, edges, _list_by_stratum(self._place, self._leaves, step, edges, present[edges[:-1]])

    def _for_repeats(self, edges: Ints, func: Callable[[Array], Floats]) -> Floats:
        batch = max(1, _WORK_PER_CALL // (self._u.size * self.n_folds))

        def share(deal: FoldDealer) -> Floats:
            dealt = deal(edges)
            return np.concatenate([func(dealt[start : start + batch]) for start in range(0, len(dealt), batch)])

        others = [self._threads.submit(share, deal) for deal in self._dealers[1:]]
        return np.concatenate([share(self._dealers[0]), *(future.result() for future in others)]).ravel()


@kernel
def _list_by_stratum(place: Array, leaves: Array, step: int, edges: Array, first_places: Array) -> Array:
    listed = np.zeros(edges[-1], np.int64)
    filled = np.zeros(first_places.size, np.int64)
    for cell in range(place.size):
        if leaves[cell] > step:
            stratum = -1
            for other in range(first_places.size):
                stratum += place[cell] >= first_places[other]
            listed[edges[stratum] + filled[stratum]] = place[cell]
            filled[stratum] += 1
    return listed
