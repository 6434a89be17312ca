"""R's `sample()` stream, which decides the knots and the folds.

The Mersenne Twister is written out because the gate needs thousands of fresh streams, without the GIL.
"""

import numpy as np

from .._runtime.jit import kernel
from .arrays import Array, Ints

_WORDS = 624


@kernel
def _refill(state: Array, tops: Array) -> None:
    """Advance MT19937 by one block and keep the top 16 bits of each word."""
    for i in range(227):
        state[i] = _twist(state[i], state[i + 1], state[i + 397])
    for i in range(396):
        state[i + 227] = _twist(state[i + 227], state[i + 228], state[i])
    state[623] = _twist(state[623], state[0], state[396])
    for i in range(_WORDS):
        word = state[i]
        word = np.uint32(word ^ (word >> 11))
        word = np.uint32(word ^ ((word << 7) & 0x9D2C5680))
        word = np.uint32(word ^ ((word << 15) & 0xEFC60000))
        tops[i] = word >> 16  # the last tempering step changes only lower bits


@kernel
def _twist(word: np.uint32, following: np.uint32, far: np.uint32) -> np.uint32:
    joined = (word & 0x80000000) | (following & 0x7FFFFFFF)
    return np.uint32(far ^ (joined >> 1) ^ ((joined & 1) * 0x9908B0DF))


@kernel
def _draw(seed: int, count: int, pool: Array) -> None:
    """Draw `count` of `range(len(pool))`, leaving them at the pool's end, the first one last."""
    state = np.empty(_WORDS, np.uint32)
    tops = np.empty(_WORDS, np.uint32)
    for i in range(-51, _WORDS):
        seed = (69069 * seed + 1) & 0xFFFFFFFF
        if i >= 0:
            state[i] = seed
    left = pool.size
    for i in range(left):
        pool[i] = i
    stop = max(left - count, 1)
    used = _WORDS
    while left > stop:
        bits = 0
        while (1 << bits) < left:
            bits += 1
        mask = (1 << bits) - 1
        floor = max(stop, 1 << (bits - 1))
        # Two-word draws come first, so a pair never straddles a refill.
        step = 1 + (bits >> 4)
        while left > floor:
            if used == _WORDS:
                _refill(state, tops)
                used = 0
            pick = ((np.int64(tops[np.uint64(used)]) << 16) | tops[np.uint64(used + step - 1)]) & mask
            used += step
            # A rejected draw swaps the last entry with itself, which spares an unpredictable branch.
            last = np.uint64(left - 1)
            place = np.uint64(min(pick, left - 1))
            pool[place], pool[last] = pool[last], pool[place]
            left -= pick < left


def sample(n: int, count: int, seed: int) -> Ints:
    """Return R's `set.seed(seed); sample(n, count)`, counted from 0."""
    pool = np.empty(n, np.int32)
    _draw(seed, count, pool)
    return pool[::-1][:count]


@kernel
def deal_folds(seeds: Array, size: int, n_folds: int) -> Array:
    """Permute `size` cells under each seed and deal them to the folds in turn: seeds × cells."""
    folds = np.empty((seeds.size, size), np.uint8)
    pool = np.empty(size, np.int32)
    for row in range(seeds.size):
        _draw(seeds[row], size, pool)
        fold = 0
        for i in range(size - 1, -1, -1):
            folds[row, np.uint64(pool[np.uint64(i)])] = fold
            fold = fold + 1 if fold + 1 < n_folds else 0
    return folds
