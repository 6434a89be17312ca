"""The counts behind some log values: those that the object holds, or else those that the values show."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._core.arrays import Floats, Ints
from .._core.blocks.kind import least_positive
from .._core.blocks.matrix import Matrix
from .._core.blocks.scale import COUNTS, LOG, Scale
from .._core.blocks.totals import weighted_sums
from .._runtime.errors import InputError, arg
from .counts import find_counts, named_counts
from .depth import depth_of_counts, log_depth_if_known, recorded_depth
from .expression import Expression
from .kind import check_kind


@dataclass(frozen=True)
class Molecules:
    """The counts of all cells and genes, not yet read."""

    expression: Expression
    depth: Floats
    """By position in the AnnData, and known for the cells that were asked for."""
    target: float = 1e4
    """A count is worth this over its cell's depth."""
    worth: Floats | None = None
    """If the source holds log values, what one count of each cell adds before the log."""
    are_counts: bool = True
    """If not, they are normalised values times depth: good for a level, but with no molecules to drop."""

    @cached_property
    def matrix(self) -> Matrix:
        """The counts."""
        if self.worth is None:
            return self.expression.matrix
        return self.expression.unlogged(self.worth, whole=self.are_counts)

    @cached_property
    def totals(self) -> Floats:
        """Each gene's counts in all cells."""
        everyone = np.arange(self.depth.size)
        return self.sums(everyone, np.zeros_like(everyone))[0]

    def sums(self, cells: Ints, labels: Ints, weights: Floats | None = None) -> Floats:
        """Return labels × genes, with 0 for a gene that is not finite in all of these cells."""
        is_whole, base = self.worth is not None and self.are_counts and weights is None, None
        weights = np.ones(cells.size) if weights is None else weights
        if self.worth is not None:  # undoing the log while adding up is faster than reading `matrix`
            weights, base = weights / self.worth[cells], self.expression.log_base
        sums, scale = weighted_sums(self.expression.matrix.take_cells(cells), labels, weights, base)
        self.check(scale)
        return np.where(np.isfinite(sums.sum(axis=0)), np.rint(sums) if is_whole else sums, 0)

    def check(self, scale: Scale) -> None:
        """Refuse counts that turn out not to be what the sample of cells showed."""
        if self.worth is None:
            check_kind(self.expression, scale, COUNTS)


def open_molecules(source: Expression, cells: Ints, counts_layer: str | None, depth_key: str | None) -> Molecules:
    """Find the counts that go with a source, or say why they cannot be had."""
    depth = np.full(source.adata.n_obs, np.nan)
    if (counts := named_counts(source, counts_layer) if counts_layer else find_counts(source)) is not None:
        counts = counts.with_symbols()  # `.raw` may have ids where `.X` has symbols
        check_kind(counts, Scale.of(counts.sample[0].data), COUNTS)
        recorded = recorded_depth(source, cells, depth_key)
        depth[cells] = depth_of_counts(counts, cells, depth_key) if recorded is None else recorded
        return Molecules(counts, depth)
    log_depth = log_depth_if_known(source, cells, depth_key)
    if not source.has_values or source.kind.name != LOG or log_depth is None:
        raise InputError(f"No counts were found. Name their layer as {arg('counts_layer')}.")
    depth[cells] = np.exp(log_depth)
    worth = _worth_of_a_count(source, depth)
    total = float(np.median((source.sample[0] * np.log(source.log_base)).expm1().sum(axis=1)))
    are_counts, worth = worth is not None, total / depth if worth is None else worth
    target = float(np.median((worth * depth)[cells]))
    if recorded_depth(source, cells, depth_key) is None:  # it is then known only up to a factor
        depth, target = depth * total / target, total
    # Other cells only serve as a profile, in which they may weigh as the typical one does.
    worth = np.where(np.isfinite(worth) & (worth > 0), worth, np.median(worth[cells]))
    return Molecules(source, depth, target, worth, are_counts)


def _worth_of_a_count(source: Expression, depth: Floats) -> Floats | None:
    """Return what one count of each cell adds before the log, if the values show it."""
    (rows, sampled, _), rate = source.sample, np.log(source.log_base)
    targets = np.expm1(least_positive(rows)[0] * rate) * depth[sampled]
    if (targets := targets[np.isfinite(targets)]).size:
        multiples = targets / np.quantile(targets, 0.1)  # a cell's least value may be more than one count
        if np.mean(np.abs(multiples - np.rint(multiples)) < 0.01) > 0.95:
            return np.median(targets / np.maximum(np.rint(multiples), 1)) / depth
    if source.kind.step_share < 0.9:
        return None
    return np.expm1(source.cell_totals(np.arange(depth.size)).least * rate)
