"""Spearman's and Kendall's correlations of some genes with all others, for the pairs that are strong enough."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from ..arrays import Floats, Ints
from ..blocks.matrix import Matrix
from ..errors import InputError, arg
from ..parallel import thread_map
from ..ranks.columns import centred_ranks
from ..ranks.concordance import kendall_with
from ..ranks.order import rank

PAIR = np.dtype([("goi", np.int64), ("partner", np.int64), ("rs", np.float64), ("tau", np.float64)])

_MAX_CELLS = 2**24
_GOI_BYTES = 2**30
_TILE_BYTES = 2**27
_SINGLE_PRECISION_SLACK = 0.005


@dataclass(frozen=True)
class Targets:
    """GOIs, ready to be correlated."""

    ids: Ints
    """Rising positions among the genes; negative for vectors that are not genes."""
    ranks: Floats
    norms: Floats

    @classmethod
    def of(cls, ids: Ints, ranks: Floats) -> "Targets":
        """Measure centred ranks."""
        return cls(ids, ranks, _norms(ranks))

    def fewest_cells(self, rs: float) -> int:
        """Return in how many cells a non-negative partner must be expressed to reach ±rs with some GOI.

        Its ranks are constant on its zeros, so at best it loses the GOI's variance in its lowest, or highest, cells.
        """
        n = self.ranks.shape[1]
        most_zeros = 0
        for ranks, norm in zip(self.ranks, self.norms, strict=True):
            rising = np.sort(ranks).astype(np.float64)
            for ordered in (rising, rising[::-1]):
                lost = np.cumsum(ordered**2) - np.cumsum(ordered) ** 2 / np.arange(1, n + 1)
                most_zeros = max(most_zeros, int(np.sum(lost <= (1 - rs**2 + 1e-9) * norm**2)))
        return n - most_zeros


def targets(matrix: Matrix, genes: Ints, expressed: Ints, vectors: Floats) -> Iterator[Targets]:
    """Rank the GOIs in batches of bounded size. Vector i, of vectors × cells, gets the id i − len(vectors)."""
    n = matrix.shape[0]
    if n > _MAX_CELLS:
        raise InputError(
            f"The screen takes at most {_MAX_CELLS:,} cells, and there are {n:,}. Pass {arg('max_cells')}."
        )
    if len(vectors):
        yield Targets.of(np.arange(-len(vectors), 0), centred_ranks(sparse.csc_array(vectors.T)))
    size = max(1, _GOI_BYTES // (4 * n))
    for start in range(0, genes.size, size):
        batch = genes[start : start + size]
        ranks = np.empty((batch.size, n), np.float32)
        # Dense ranks take n entries a gene, however sparse the gene.
        for positions, part in matrix.take_genes(batch).map_genes(_rank_panel, np.maximum(expressed[batch], n // 2)):
            ranks[positions] = part
        yield Targets.of(batch, ranks)


def _rank_panel(panel: sparse.csc_array, positions: Ints) -> tuple[Ints, Floats]:
    return positions, centred_ranks(panel)


def strong_pairs(
    matrix: Matrix, batch: Targets, partners: Ints, expressed: Ints, *, gois: Ints, rs: float, negative: bool
) -> np.ndarray:
    """Return the `PAIR`s that reach rs. A pair of two `gois` is given once, with the earlier as its GOI."""
    partners = partners[~np.isin(partners, gois) | (partners > batch.ids[0])]
    search = partial(_search_panel, batch, partners, np.isin(partners, gois), rs, negative, matrix.n_threads)
    return np.concatenate([np.empty(0, PAIR), *matrix.take_genes(partners).map_genes(search, expressed[partners])])


def _search_panel(
    batch: Targets,
    partners: Ints,
    is_goi: np.ndarray,
    rs: float,
    negative: bool,
    n_threads: int,
    panel: sparse.csc_array,
    positions: Ints,
) -> np.ndarray:
    def search(columns: Ints) -> np.ndarray:
        ids, mirrored = partners[positions[columns]], is_goi[positions[columns[0]]] and batch.ids[0] >= 0
        rows = slice(np.searchsorted(batch.ids, ids[-1]) if mirrored else None)
        ranks = centred_ranks(panel[:, columns])
        norms = _norms(ranks)
        # Single precision proposes; the survivors are computed again in double.
        proposed = ranks @ batch.ranks[rows].T
        passes = (np.abs(proposed) if negative else proposed) > (rs - _SINGLE_PRECISION_SLACK) * np.outer(
            norms, batch.norms[rows]
        )
        passes &= np.outer(norms > 0, batch.norms[rows] > 0) & ((batch.ids[rows] < ids[:, None]) | ~mirrored)
        found = []
        for column in np.flatnonzero(passes.any(axis=1)):
            partner, order = ranks[column].astype(np.float64), rank(ranks[column])
            for row in np.flatnonzero(passes[column]):
                exact = partner @ batch.ranks[row] / (norms[column] * batch.norms[row])
                if (abs(exact) if negative else exact) >= rs:
                    found.append(
                        (batch.ids[row], ids[column], min(max(exact, -1), 1), kendall_with(order, batch.ranks[row]))
                    )
        return np.array(found, PAIR)

    width = min(max(_TILE_BYTES // (4 * panel.shape[0]), 1), 384)
    kinds = (np.flatnonzero(is_goi[positions]), np.flatnonzero(~is_goi[positions]))
    tiles = [columns[start : start + width] for columns in kinds for start in range(0, columns.size, width)]
    return np.concatenate(list(thread_map(search, tiles, n_threads)))


def nearest_pairs(
    matrix: Matrix, goi: Targets, partners: Ints, expressed: Ints, *, sign: int, count: int
) -> np.ndarray:
    """Return the `PAIR`s of one GOI with the highest (or, for sign −1, the lowest) rs, however weak."""
    panels = matrix.take_genes(partners).map_genes(partial(_spearman_panel, goi), expressed[partners])
    rs = np.concatenate([np.empty(0), *panels])
    best = np.sort(np.argsort(-sign * np.nan_to_num(rs), kind="stable")[:count])
    best = best[sign * rs[best] > 0]
    columns = matrix.take_genes(partners[best]).to_dense()
    taus = [kendall_with(rank(values), goi.ranks[0]) for values in columns]
    found = np.array([(goi.ids[0], *pair) for pair in zip(partners[best], rs[best], taus, strict=True)], PAIR)
    return found[np.argsort(-sign * found["rs"], kind="stable")]


def _spearman_panel(goi: Targets, panel: sparse.csc_array, positions: Ints) -> Floats:
    width = max(_TILE_BYTES // (32 * panel.shape[0]), 1)
    tiles = (centred_ranks(panel[:, start : start + width]) for start in range(0, positions.size, width))
    with np.errstate(invalid="ignore"):
        return np.concatenate(
            [ranks @ goi.ranks[0].astype(np.float64) / (_norms(ranks) * goi.norms[0]) for ranks in tiles]
        )


def _norms(ranks: Floats) -> Floats:
    return np.sqrt(np.einsum("ij,ij->i", ranks, ranks, dtype=np.float64))
