"""The traits of a subset's states from their counts, so that none follows depth."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from .._core.arrays import Bools, Floats, Ints
from .._core.blocks.matrix import dense_batches
from .._core.blocks.totals import set_sums
from .._core.compare.bulk import Bulk
from .._core.compare.design import Tested
from .._core.compare.model import Effect
from .._core.compare.thinning import keep_chances
from .._core.compare.traits import Measured, cell_variance, sample_couplings, sample_means
from .._core.cscore.jackknife import Sums, sums_by_unit
from .._core.labels import POST_IP
from .._read.expression import IN_OBS
from .._read.molecules import Molecules
from .._runtime.errors import CepipWarning, arg, listing
from .._store.schema import UNITS, Trait
from .equal_depth import RelationCounts, locate_genes
from .samples import Samples
from .steps.inflection import Inflection
from .traits import Compared, Fitted, State, Subset, Traits, traits_of

_WIDEST_COUPLING_GAP = 2
"""From a correlation of −1 to one of 1. Only noise gives more."""
_SETS_AT_ONCE = 32
"""Their halves' sums are multiplied with each other, though only a set's own two are needed."""


@dataclass(frozen=True)
class SubsetCounts:
    """One subset's counts. Variables that have the same samples share the pass over them."""

    molecules: Molecules
    subset: Subset
    genes: list[Ints]
    """Of each state: the partners, or the program's."""
    relation: RelationCounts | None = None
    _last_sums: dict[bytes, Floats] = field(default_factory=dict)

    @classmethod
    def open(cls, molecules: Molecules, subset: Subset) -> "SubsetCounts":
        """Find the states' genes among the counts."""
        if subset.fitted is None:
            return cls(molecules, subset, [locate_genes(molecules, state.genes) for state in subset.states])
        relation = RelationCounts.read(molecules, subset.states[0].genes, subset.cells)
        return cls(molecules, subset, [relation.genes[1:]], relation)

    @property
    def why_no_coupling(self) -> str | None:
        """What coupling lacks, if anything."""
        if not self.molecules.are_counts:
            return f"No counts were found. Name their layer as {arg('counts_layer')}."
        if self.subset.fitted is not None and self.subset.fitted.expressed_only:
            return f"It needs the cells in which the GOI is 0, and {arg('expressed_only')} left them out."
        if self.relation is not None and self.relation.genes[0] == IN_OBS:
            return "It is of genes, and the GOI is a column of `.obs`."
        return None

    def sums(self, samples: Samples, weights: Floats | None) -> Floats:
        """Return samples × genes. Features that are neither RNA nor in a state are 0."""
        if (key := samples.cells.tobytes() + samples.sample.tobytes()) not in self._last_sums:
            is_used = self.molecules.expression.is_rna.copy()
            is_used[np.concatenate(self.genes)] = True
            self._last_sums.clear()
            self._last_sums[key] = is_used * self.molecules.sums(
                self.subset.cells[samples.cells], samples.sample, weights
            )
        return self._last_sums[key]


@dataclass(frozen=True)
class CountTraits(Traits):
    """The share at equal depth, the level as a fold change, and the coupling."""

    log_depth: Floats
    counts: SubsetCounts

    def of_states(self) -> Iterator[tuple[State, list[Compared]]]:
        for state, genes, (sides, sums) in zip(self.subset.states, self._genes, self._sides(), strict=True):
            if self._is_unmeasured(genes):
                yield state, [self.untested(trait, "one level did not measure the genes.") for trait in self._traits]
                continue
            variance = cell_variance(sides.sum(axis=1), self._depth, self.samples.sample)
            tests = self.design.test(level := self._level(self._bulk, genes, variance))
            found = [*self.shares(), Compared("level", UNITS["level"], tests, level)]
            found = [self._with_ambient(compared, genes, variance) for compared in found]
            yield state, found if sums is None else [*found, self._coupling(sums)]

    @property
    def warnings(self) -> list[Warning]:
        if not self._unmeasured.size:
            return super().warnings
        genes = listing(self.counts.molecules.expression.labels[self._unmeasured])
        message = (
            f"One level of {self.design.variable!r} has no count of these genes, and probably did not measure them: "
            f"{genes}. They are no part of what is compared."
        )
        return [*super().warnings, CepipWarning(message)]

    def share(self, fitted: Fitted, ip: Inflection) -> Compared:
        relation = self.counts.relation
        if not (relation and self.counts.molecules.are_counts and (self.adjust_depth or self._unmeasured.size)):
            return super().share(fitted, ip)
        factors: Floats = np.ones(self.design.donors.size)
        chances = factors
        if self.adjust_depth:
            factors = self._bulk.size_factors
            chances = keep_chances(self.means(self.log_depth).value + np.log(factors), self.design.groups)
        draws = relation.without(self._left_out).draws(
            fitted.run, fitted.sign, self._by_cell(chances), self._by_cell(factors)
        )
        n_high, n_counted = np.zeros((2, self.samples.cells.size))
        for x, y, shows in draws:
            is_counted = (shows | (not fitted.expressed_only))[self.samples.cells]
            n_high += is_counted * ip.side(x, y, fitted.axis)[self.samples.cells]
            n_counted += is_counted
        measured = sample_means(100 * n_high / np.maximum(n_counted, 1), self.samples.sample, n_counted)
        plain = self.design.test(self.means(100.0 * (ip.ip_side == POST_IP)))
        return Compared("share", UNITS["share"], self.design.test(measured), measured, plain, self.adjust_depth)

    @cached_property
    def _depth(self) -> Floats:
        return np.exp(self.log_depth[self.samples.cells])

    @cached_property
    def _bulk(self) -> Bulk:
        samples, fitted, weights = self.samples, self.subset.fitted, None
        if fitted and fitted.expressed_only and self.counts.relation:
            # Deeper samples show the GOI in more of their low cells, so each counts as it would at equal depth.
            chances = keep_chances(self.means(self.log_depth).value, np.zeros_like(self.design.groups))
            weights = self.counts.relation.survival(self._by_cell(chances))[samples.cells]
        depths = np.bincount(samples.sample, self._depth * (1 if weights is None else weights)).astype(float)
        return Bulk(self.counts.sums(samples, weights), depths, self.design.groups)

    @cached_property
    def _clean_bulk(self) -> Bulk | None:
        """The same without other cells' RNA, if the object has cells of another type."""
        molecules = self.counts.molecules
        if self.subset.cells.size == molecules.matrix.shape[0]:
            return None
        others = molecules.totals - self._bulk.totals
        return self._bulk.without_soup(np.where(molecules.expression.is_rna & (others > 0), others, 0))

    @cached_property
    def _left_out(self) -> Bools:
        return np.isin(np.arange(self._bulk.totals.size), self._unmeasured)

    @cached_property
    def _unmeasured(self) -> Ints:
        if self.design.levels is None:
            return np.empty(0, int)
        sets = self.counts.genes if self.counts.relation is None else [self.counts.relation.genes]
        return np.concatenate([self._bulk.unmeasured(genes[genes != IN_OBS]) for genes in sets])

    @cached_property
    def _genes(self) -> list[Ints]:
        return [genes[~self._left_out[genes]] for genes in self.counts.genes]

    def _is_unmeasured(self, genes_left: Ints) -> bool:
        """Whether there is nothing left to compare, or nothing to split the cells by."""
        fitted, relation = self.subset.fitted, self.counts.relation
        if fitted and relation and fitted.axis == "x" and relation.genes[0] in self._unmeasured:
            return True
        return not genes_left.size

    @property
    def _traits(self) -> list[Trait]:
        return traits_of(self.subset, has_coupling=not self.counts.why_no_coupling)

    @property
    def _sign(self) -> int:
        return self.subset.fitted.sign if self.subset.fitted else 1

    def _by_cell(self, by_sample: Floats) -> Floats:
        """Give each of the subset's cells its sample's value. One without a sample gets the median."""
        values = np.full(self.subset.cells.size, np.median(by_sample))
        values[self.samples.cells] = by_sample[self.samples.sample]
        return values

    def _level(self, bulk: Bulk, genes: Ints, variance: Floats, *, evenly: bool = False) -> Measured:
        value, noise = bulk.level(genes, self.design.conditions, variance, evenly=evenly)
        return Measured(self._sign * value, noise)

    def _with_ambient(self, compared: Compared, genes: Ints, variance: Floats) -> Compared:
        """Mark the differences that mostly go away when the level is taken without other cells' RNA."""
        if not any(test.effect.pval < 0.05 for test in compared.tests) or self._clean_bulk is None:
            return compared
        measured, cleaned = (
            self.design.test(self._level(bulk, genes, variance, evenly=compared.trait == "share"))
            for bulk in (self._bulk, self._clean_bulk)
        )
        flags = [_goes_away(compared.trait, *tests) for tests in zip(compared.tests, measured, cleaned, strict=True)]
        return replace(compared, could_be_ambient=flags)

    def _sides(self) -> Iterator[tuple[Floats, Sums | None]]:
        """Yield for each state the cells' counts of its two sides, and the sums that give their coupling."""
        for sides in self._halves() if self.counts.relation is None else [self._goi_and_partners(self.counts.relation)]:
            sums = None
            if not self.counts.why_no_coupling:
                sums = sums_by_unit(sides, self._depth, self.samples.sample, self.design.donors.size)
            for own in (slice(first, first + 2) for first in range(0, sides.shape[1], 2)):
                yield sides[:, own], None if sums is None else sums.of_genes(own)

    def _goi_and_partners(self, relation: RelationCounts) -> Floats:
        rows = relation.without(self._left_out).counts
        is_goi = np.arange(rows.shape[1]) == 0
        return (rows @ np.column_stack([is_goi, ~is_goi]).astype(float))[self.samples.cells]

    def _halves(self) -> Iterator[Floats]:
        """Deal each program's genes into two halves by abundance, whichever is its hub. Yields cells × halves."""
        molecules, halves = self.counts.molecules, []
        for genes in self._genes:
            ordered = genes[np.lexsort((molecules.expression.labels[genes].to_numpy(str), -self._bulk.totals[genes]))]
            is_first = np.isin(np.arange(genes.size) % 4, [0, 3])
            halves += [ordered[is_first], ordered[~is_first]]
        matrix = molecules.matrix.take_cells(self.subset.cells[self.samples.cells])
        for batch in dense_batches(np.full(len(self._genes), 2 * matrix.shape[0])):
            sums = set_sums(matrix, halves[2 * batch.start : 2 * batch.stop])
            for start in range(0, len(sums), 2 * _SETS_AT_ONCE):
                yield sums[start : start + 2 * _SETS_AT_ONCE].T

    def _coupling(self, sums: Sums) -> Compared:
        design = self.design
        value, noise = sample_couplings(sums, design.conditions)
        has_values = np.unique(design.conditions[np.isfinite(value)])
        if has_values.size < (2 if design.levels else 1):
            flat = [repr(level) for code, level in enumerate(design.levels or ()) if code not in has_values]
            where = f" in {', '.join(flat)}" if flat else ""
            return self.untested("coupling", f"the genes do not vary beyond counting noise{where}.")
        measured = Measured(self._sign * value, noise)
        tests = [
            test._replace(effect=Effect(), status="the counts are too few to measure it.")
            if design.levels and abs(test.effect.estimate) > _WIDEST_COUPLING_GAP
            else test
            for test in design.test(measured)
        ]
        return Compared("coupling", UNITS["coupling"], tests, measured)


def _goes_away(trait: Trait, difference: Tested, measured: Tested, cleaned: Tested) -> bool:
    sign = np.sign(difference.effect.estimate)
    size, left = sign * measured.effect.estimate, sign * cleaned.effect.estimate
    soups_part = size - left
    # Soup is spread over all cells, so it moves a share further than it does the level. Less of it is then enough.
    is_lenient = trait == "share" or cleaned.effect.pval >= 0.05
    return bool(difference.effect.pval < 0.05 and soups_part > max(left * (1 / 3 if is_lenient else 2), abs(size) / 4))
