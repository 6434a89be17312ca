"""The partner screen: which cells and GOIs take part, and which pairs are partners."""

from dataclasses import dataclass

import numpy as np

from ..._runtime.errors import check_number
from ..arrays import Bools, Floats, Ints
from ..blocks.matrix import Matrix
from ..blocks.totals import Totals
from .pairs import PAIR, nearest_pairs, strong_pairs, targets


@dataclass(frozen=True)
class ScreenSettings:
    """The thresholds of `tl.screen`."""

    rs: float = 0.6
    tau: float = 0.5
    negative: bool = True
    min_pct: float = 0.25
    min_mean: float = 0.30
    min_partner_cells: int = 10
    min_donor_cells: int = 5
    max_cells: int | None = None
    n_partners: int = 20
    fdr: float = 0.05

    def __post_init__(self) -> None:
        for name in ("rs", "tau", "min_pct", "fdr"):
            check_number(name, getattr(self, name), 0, 1)
        check_number("n_partners", self.n_partners, 1, whole=True)
        check_number("min_mean", self.min_mean, 0)
        check_number("min_partner_cells", self.min_partner_cells, 0, whole=True)
        check_number("min_donor_cells", self.min_donor_cells, 0, whole=True)
        if self.max_cells is not None:
            check_number("max_cells", self.max_cells, 10, whole=True)


def choose_cells(n: int, donors: Ints | None, strata: Ints | None, settings: ScreenSettings, seed: int) -> Ints:
    """Drop the small donors, then subsample with equal shares per stratum."""
    cells = np.arange(n) if donors is None else np.flatnonzero(np.bincount(donors)[donors] >= settings.min_donor_cells)
    if settings.max_cells is None or cells.size <= settings.max_cells:
        return cells
    cells = np.random.default_rng(seed).permutation(cells)
    if strata is not None:
        # Taking one cell from each stratum in turn spreads what small strata lack over the others.
        by_stratum = np.argsort(strata[cells], kind="stable")
        ordered = strata[cells[by_stratum]]
        turn = np.arange(cells.size) - np.searchsorted(ordered, ordered)
        cells = cells[by_stratum[np.argsort(turn, kind="stable")]]
    return np.sort(cells[: settings.max_cells])


@dataclass(frozen=True)
class Candidates:
    """The GOIs asked for. An id is a gene's position or, counting back from −1, a row of `vectors`."""

    ids: Ints
    vectors: Floats
    pct_expr: Floats
    mean_expressing: Floats
    passes: Bools


def gate_gois(ids: Ints, vectors: Floats, totals: Totals, settings: ScreenSettings) -> Candidates:
    """Mark the GOIs that are expressed widely and highly enough to be screened."""
    positive = np.append(totals.positive[0], (vectors > 0).sum(axis=1))[ids]
    sums = np.append(totals.sums[0], np.maximum(vectors, 0).sum(axis=1))[ids]
    pct, mean = positive / vectors.shape[1], sums / np.maximum(positive, 1)
    return Candidates(ids, vectors, pct, mean, (pct >= settings.min_pct) & (mean >= settings.min_mean) & (positive > 0))


def _room(matrix: Matrix, totals: Totals) -> Ints:
    """Bound each gene's number of values other than 0."""
    return np.where(totals.is_finite & (totals.scale.low >= 0), totals.positive[0], matrix.shape[0])


def rank_pairs(
    matrix: Matrix, totals: Totals, gois: Candidates, eligible: Bools, settings: ScreenSettings
) -> np.ndarray:
    """Return every `PAIR` of a passing GOI that reaches the Spearman threshold."""
    expressed, room = totals.positive[0], _room(matrix, totals)
    screened = np.sort(gois.ids[gois.passes])
    genes = screened[screened >= 0]
    found = [np.empty(0, PAIR)]
    for batch in targets(matrix, genes, room, gois.vectors):
        fewest = batch.fewest_cells(settings.rs) if totals.scale.low >= 0 else 0
        partners = np.union1d(np.flatnonzero(eligible), genes)
        partners = partners[expressed[partners] >= fewest]
        found.append(
            strong_pairs(matrix, batch, partners, room, gois=genes, rs=settings.rs, negative=settings.negative)
        )
    pairs = np.concatenate(found)
    mirrored = pairs[np.isin(pairs["partner"], genes) & (pairs["goi"] >= 0)]
    mirrored["goi"], mirrored["partner"] = mirrored["partner"].copy(), mirrored["goi"].copy()
    pairs = np.concatenate([pairs, mirrored])
    return pairs[eligible[pairs["partner"]] & np.isin(pairs["goi"], screened)]


def nearest_partners(
    matrix: Matrix, totals: Totals, goi: Candidates, eligible: Bools, *, sign: int, count: int = 5
) -> np.ndarray:
    """Return the `PAIR`s that come closest for a single GOI, whatever the thresholds."""
    expressed, room = totals.positive[0], _room(matrix, totals)
    target = next(targets(matrix, goi.ids[goi.ids >= 0], room, goi.vectors))
    partners = np.setdiff1d(np.flatnonzero(eligible & (expressed > 0)), goi.ids)
    return nearest_pairs(matrix, target, partners, room, sign=sign, count=count)


def directions(pairs: np.ndarray, settings: ScreenSettings) -> Ints:
    """Return 1 for positive partners, −1 for negative ones, and 0 for pairs that fail Kendall's threshold."""
    sign = np.where(pairs["rs"] >= 0, 1, -1)
    return sign * (sign * pairs["tau"] >= settings.tau)
