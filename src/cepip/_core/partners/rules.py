"""The rules by which a gene becomes a partner, in one subset's cells."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from ..._runtime.errors import OK, Status, arg
from ..arrays import Array, Bools, Floats, Ints
from ..blocks.matrix import Matrix, dense_batches
from ..blocks.totals import Totals, gene_totals
from ..cscore import Coexpression
from ..ranks.order import adjust_fdr
from ..tables import Table
from .adjusted import Adjusted
from .screen import Candidates, ScreenSettings, directions, nearest_partners, rank_pairs

MIN_PARTNERS = 3
"""A false discovery rate lets one or two chance partners through now and then, but hardly ever three."""

Rule = Literal["rank", "adjusted", "cscore"]

_ADJUSTED_PAIR = np.dtype(
    [("goi", np.int64), ("partner", np.int64), *((name, np.float64) for name in ("r", "z", "pval", "pval_adj"))]
)
_CSCORE_PAIR = np.dtype(
    [("goi", np.int64), ("partner", np.int64), *((name, np.float64) for name in ("z", "est", "pval", "pval_adj"))]
)
_RUNNERS_UP = 10
_GOIS_PER_PASS = 64
_SAMPLE, _SAMPLE_SLACK = 3000, 0.15
"""In this many cells, a Spearman correlation has a standard error of under a sixth of this slack."""


class _Tested(NamedTuple):
    goi: int
    genes: Ints
    r: Floats
    z: Floats


@dataclass(frozen=True)
class Found:
    """The pairs that a rule looked at closely. Their first statistic is the one that orders them."""

    rule: Rule
    thresholds: str
    """The rule in words."""
    gois: Candidates
    pairs: Array
    direction: Ints
    """1 or −1 for partners, and 0 for the pairs that fall short."""
    n_by_rank: int = 0
    """Where the default rule fell back on evidence, how many genes passed the rank thresholds."""

    @property
    def statistics(self) -> list[str]:
        """The names of the pairs' statistics."""
        return list(self.pairs.dtype.names or ())[2:]

    def partners(self, goi: int, sign: int) -> Ints:
        """Return a GOI's partners on one side, strongest first."""
        pairs = self.pairs[(self.pairs["goi"] == goi) & (self.direction == sign)]
        return pairs["partner"][np.argsort(-sign * pairs[self.statistics[0]], kind="stable")]


@dataclass(frozen=True)
class Screen:
    """The cells that are screened, and the GOIs to screen in them."""

    matrix: Matrix
    totals: Totals
    gois: Candidates
    allowed: Bools
    """The genes that the user has not excluded."""
    names: Array
    """By id: the genes, then the GOIs that are not genes."""
    settings: ScreenSettings

    @property
    def eligible(self) -> Bools:
        """The genes that may become partners."""
        return self.allowed & (self.totals.positive[0] >= self.settings.min_partner_cells)

    def ungated(self) -> "Screen":
        """Screen every GOI, however little it is expressed."""
        return replace(self, gois=replace(self.gois, passes=np.ones_like(self.gois.passes)))

    def by_rank(self) -> Found:
        """Apply the published thresholds."""
        pairs = rank_pairs(self.matrix, self.totals, self.gois, self.eligible, self.settings)
        thresholds = f"{arg('rs', self.settings.rs)} and {arg('tau', self.settings.tau)}"
        return Found("rank", thresholds, self.gois, pairs, directions(pairs, self.settings))

    def by_evidence(self, adjusted: Adjusted, signs: tuple[int, ...]) -> Found:
        """Keep the strongest of the genes whose adjusted correlation passes a one-sided false discovery rate."""
        return self._found([self._strongest(tested, sign) for tested in self._test(adjusted) for sign in signs])

    def by_default(self, adjusted: Adjusted, sign: int) -> dict[int, Found]:
        """Give each GOI the published thresholds if enough genes pass them, and otherwise the rule by evidence.

        Ranks also follow depth and differences between donors, so genes that share nothing else are not enough.
        """
        by_rank = replace(self, allowed=self.allowed & self._may_pass_by_rank()).by_rank()
        ungated, chosen = self.ungated(), {}
        for tested in ungated._test(adjusted):
            z = tested.z[np.isin(tested.genes, by_rank.partners(tested.goi, sign))]
            is_enough = np.count_nonzero(adjust_fdr(ndtr(-sign * z)) < self.settings.fdr) >= MIN_PARTNERS
            by_evidence = replace(ungated._found([self._strongest(tested, sign)]), n_by_rank=z.size)
            chosen[tested.goi] = by_rank if is_enough else by_evidence
        return {goi: chosen[goi] for goi in self.gois.ids}

    def by_cscore(self, result: Coexpression | None, gois: Ints, genes: Ints, *, min_est: float, fdr: float) -> Found:
        """Keep the sound genes with a high and significant estimate, by evidence. `result` is None without GOIs."""
        pairs, direction = np.empty(0, _CSCORE_PAIR), np.empty(0, int)
        if result is not None:
            strength = np.abs(result.est) if self.settings.negative else result.est
            row, column = np.nonzero((strength >= min_est) & self.eligible[genes] & (gois[:, None] != genes))
            statistics = (
                values[row, column] for values in (result.test_stat, result.est, result.pval, result.pval_adj)
            )
            pairs = np.rec.fromarrays([gois[row], genes[column], *statistics], dtype=_CSCORE_PAIR)
            is_sound = ~(result.invalid_variance | result.rare | result.all_zero)
            passes = (pairs["pval_adj"] < fdr) & is_sound[column] & (pairs["z"] * pairs["est"] > 0)
            direction = np.sign(pairs["est"]).astype(int) * passes
        return Found("cscore", f"`min_est={min_est}` and `fdr={fdr}`", self.gois, pairs, direction)

    def _found(self, sides: list[tuple[Array, Ints]]) -> Found:
        pairs, direction = zip((np.empty(0, _ADJUSTED_PAIR), np.empty(0, int)), *sides, strict=True)
        thresholds = f"`fdr={self.settings.fdr}`"
        return Found("adjusted", thresholds, self.gois, np.concatenate(pairs), np.concatenate(direction))

    def _test(self, adjusted: Adjusted) -> Iterator[_Tested]:
        testable = np.flatnonzero(self.eligible & ~np.isnan(adjusted.lengths))
        for ids, values in self._goi_values():
            r, z = adjusted.test(adjusted.nuisance.residuals(values.T))
            for column, goi in enumerate(ids):
                genes = testable[testable != goi]
                yield _Tested(goi, genes, r[genes, column], z[genes, column])

    def _goi_values(self) -> Iterator[tuple[Ints, Floats]]:
        """Yield the passing GOIs, and their values as GOIs × cells, as many at a time as suit one pass."""
        ids = np.sort(self.gois.ids[self.gois.passes])
        if (vectors := ids[ids < 0]).size:
            yield vectors, self.gois.vectors[vectors]
        genes = ids[ids >= 0]
        for batch in dense_batches(np.full(genes.size, 4 * self.matrix.shape[0]), _GOIS_PER_PASS):
            yield genes[batch], self.matrix.take_genes(genes[batch]).to_dense()

    def _strongest(self, tested: _Tested, sign: int) -> tuple[Array, Ints]:
        """Return one side's partners and runners-up, with their direction."""
        goi, genes, r, z = tested
        p = ndtr(-sign * z)
        adjusted = adjust_fdr(p)
        side = np.flatnonzero(sign * r > 0)
        passes = adjusted[side] < self.settings.fdr
        order = side[np.lexsort((-sign * np.where(passes, r[side], z[side]), ~passes))]
        count = min(int(passes.sum()), self.settings.n_partners)
        at = order[: count + _RUNNERS_UP]
        columns = [np.full(at.size, goi), *(values[at] for values in (genes, r, z, p, adjusted))]
        return np.rec.fromarrays(columns, dtype=_ADJUSTED_PAIR), sign * (np.arange(at.size) < count)

    def _may_pass_by_rank(self) -> Bools:
        """Rule genes out on a sample of the cells, since ranking them all costs more than the rule by evidence."""
        n_cells, n_genes = self.matrix.shape
        if n_cells <= 2 * _SAMPLE or not self.gois.passes.any():
            return np.ones(n_genes, bool)
        cells = np.sort(np.random.default_rng(0).choice(n_cells, _SAMPLE, replace=False))
        sample, gois = self.matrix.for_passes(cells), replace(self.gois, vectors=self.gois.vectors[:, cells])
        lenient = replace(self.settings, rs=max(self.settings.rs - _SAMPLE_SLACK, 0))
        pairs = rank_pairs(sample, gene_totals(sample), gois, self.eligible, lenient)
        return np.isin(np.arange(n_genes), pairs["partner"])

    def tabulate(self, found: Found) -> tuple[Table, Table, Status]:
        """Rank the GOIs and list their pairs. The status says why, if none has partners."""
        gois, pairs, statistics = found.gois, found.pairs, found.statistics
        by_id = np.argsort(gois.ids)
        row = by_id[np.searchsorted(gois.ids[by_id], pairs["goi"])]
        n_positive, n_negative = (
            np.bincount(row[found.direction == sign], minlength=gois.ids.size) for sign in (1, -1)
        )
        n_partners = n_positive + n_negative
        greatest = {f"max_{name}": np.full(gois.ids.size, np.nan) for name in statistics if not name.startswith("pval")}
        for name, values in greatest.items():
            np.fmax.at(values, row, pairs[name.removeprefix("max_")])
        order = np.lexsort((-greatest[f"max_{statistics[0]}"], -n_partners))
        gate = (
            f"a GOI must be above 0 in {arg('min_pct', self.settings.min_pct)} of the cells, "
            f"with a mean of {arg('min_mean', self.settings.min_mean)} there"
        )
        ranking = {
            "goi": self.names[gois.ids],
            "n_partners": n_partners,
            "n_positive": n_positive,
            "n_negative": n_negative,
            **greatest,
            "pct_expr": gois.pct_expr,
            "mean_expressing": gois.mean_expressing,
            "n_cells": np.full(gois.ids.size, self.matrix.shape[0]),
            "n_genes": np.full(gois.ids.size, self.eligible.sum()),
            "status": np.array([f"not screened: {gate}", f"no gene passes {found.thresholds}", OK.message], object)[
                np.select([n_partners > 0, gois.passes], [2, 1])
            ],
        }
        listed = np.lexsort((pairs["partner"], -pairs[statistics[0]], np.argsort(order)[row]))
        table = {
            "goi": self.names[pairs["goi"][listed]],
            "partner": self.names[pairs["partner"][listed]],
            **{name: pairs[name][listed] for name in statistics},
            "direction": np.array(["positive", "negative"], object)[(pairs[statistics[0]][listed] < 0) * 1],
            "is_partner": found.direction[listed] != 0,
        }
        status = OK
        if not gois.passes.any():
            status = Status("no_partners", f"no GOI is expressed enough: {gate}.")
        elif not n_partners.any():
            advice = ' On shallow data, use `method="adjusted"`.' if found.rule == "rank" else ""
            status = Status("no_partners", f"no pair passes {found.thresholds}.{advice}")
        return {name: values[order] for name, values in ranking.items()}, table, status

    def explain_lack(self, found: Found, sign: int) -> Status:
        """Say why the only GOI has too few partners, and show the genes that come nearest."""
        goi = repr(str(self.names[self.gois.ids[0]]))
        side = "positive" if sign > 0 else "negative"
        explain = self._explain_by_rank if found.rule == "rank" else self._explain_by_evidence
        return Status("no_partners", explain(found, goi, side, sign))

    def _explain_by_evidence(self, found: Found, goi: str, side: str, sign: int) -> str:
        n_cells, n_genes = self.matrix.shape[0], int(self.eligible.sum())
        if not found.pairs.size:
            return (
                f"Nothing exceeds chance as a {side} partner of {goi}: it is above 0 in {self.gois.pct_expr[0]:.1%} "
                f"of the {n_cells:,} cells, and none of {n_genes:,} genes varies with it that way. Choose another GOI."
            )
        nearest, passing = found.pairs[:5], self.names[found.pairs["partner"][found.direction != 0]]
        but = f", apart from {' and '.join(passing)}; a composite needs {MIN_PARTNERS}" if passing.size else ""
        if found.n_by_rank >= MIN_PARTNERS:
            but += f"; {found.n_by_rank} genes pass the rank thresholds, but only through donors or depth"
        table = "".join(
            f"\n  {self.names[pair['partner']]}: r {pair['r']:.3f}, z {pair['z']:.1f}, FDR {pair['pval_adj']:.2g}"
            for pair in nearest
        )
        return (
            f"Nothing exceeds chance as a {side} partner of {goi} in these {n_cells:,} cells{but}. "
            f"Adjusted for donors and depth, the nearest genes are:{table}\n"
            f"By chance alone, the best of {n_genes:,} genes has a z of about {sign * chance_z(n_genes):.1f}. "
            f"Use more cells or another GOI, or name {arg('partners')} that are known from other data."
        )

    def _explain_by_rank(self, found: Found, goi: str, side: str, sign: int) -> str:
        settings, gate = self.settings, self.gois
        problem = f"No {side} partner of {goi} passes {found.thresholds}."
        if not gate.passes[0]:
            problem = (
                f"{goi} is above 0 in {gate.pct_expr[0]:.1%} of the cells, with a mean of "
                f"{gate.mean_expressing[0]:.2f} there; the rank screen asks for {arg('min_pct', settings.min_pct)} and "
                f"{arg('min_mean', settings.min_mean)}."
            )
        table = "".join(
            f"\n  {self.names[pair['partner']]}: rs {pair['rs']:.3f}, tau {pair['tau']:.3f}"
            for pair in nearest_partners(self.matrix, self.totals, gate, self.eligible, sign=sign)
        )
        chance = chance_z(int(self.eligible.sum())) / np.sqrt(self.matrix.shape[0])
        nearest = (
            f" The nearest genes are:{table}\nChance alone gives an rs of about {sign * min(chance, 1):.3f}, and "
            "differences between donors or in depth give more."
        )
        return (
            f"{problem}{nearest if table else ''} "
            f"Leave out {arg('rs')} and {arg('tau')}, and partners are chosen by evidence."
        )


def chance_z(n_genes: int) -> float:
    """Return the median of the greatest z among this many independent genes."""
    return float(ndtri(0.5 ** (1 / max(n_genes, 1))))
