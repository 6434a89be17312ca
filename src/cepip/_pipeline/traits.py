"""Measuring the share, the level and the coupling of one subset's states in one variable's samples."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._core.arrays import Floats, Ints
from .._core.compare.design import Design, Tested
from .._core.compare.model import Effect
from .._core.compare.traits import Measured, sample_means
from .._core.labels import POST_IP
from .._runtime.errors import OK, AnalysisError, CepipWarning
from .._store.schema import MEAN, UNITS, Trait
from .equal_depth import check_like_depths
from .samples import Samples
from .step import Run
from .steps.inflection import Axis, Inflection


@dataclass(frozen=True)
class State:
    """A fit's relation or a program, in one subset's cells."""

    score: Floats
    genes: list[str]
    """The GOI and then its partners, or the program's genes."""
    program: str | None = None


@dataclass(frozen=True)
class Fitted:
    """What a fit adds to its state."""

    run: Run
    sign: int
    axis: Axis
    expressed_only: bool


@dataclass(frozen=True)
class Subset:
    """What is compared in one subset."""

    cells: Ints
    """Positions in the AnnData."""
    donors: Ints
    states: list[State]
    fitted: Fitted | None = None


def traits_of(subset: Subset, *, has_coupling: bool) -> list[Trait]:
    """Return the traits that a subset's states have."""
    has_share = subset.fitted is not None and subset.fitted.run.get(Inflection) is not None
    has = {"share": has_share, "level": True, "coupling": has_coupling}
    return [trait for trait in UNITS if has[trait]]


@dataclass(frozen=True)
class Compared:
    """One trait of one state: its samples' values, and a test for each pair of levels."""

    trait: Trait
    unit: str
    tests: list[Tested]
    measured: Measured | None = None
    unadjusted: list[Tested] | None = None
    """The tests at the depths as they are."""
    is_at_equal_depth: bool = False
    could_be_ambient: list[bool] | None = None


@dataclass(frozen=True)
class Traits:
    """The traits of a subset's states by one variable, as far as the cells' stored values give them."""

    subset: Subset
    samples: Samples
    log_depth: Floats | None
    """Of the subset's cells, if it is known."""
    adjust_depth: bool
    why_no_counts: str | None

    def of_states(self) -> Iterator[tuple[State, list[Compared]]]:
        """Yield what can be measured of each state."""
        for state in self.subset.states:
            yield state, [*self.shares(), self.by_mean("level", MEAN, state.score)]

    @property
    def design(self) -> Design:
        """What is known of the samples."""
        return self.samples.design

    @property
    def warnings(self) -> list[Warning]:
        """What was left out."""
        n_lacking, name = self.subset.cells.size - self.samples.cells.size, self.design.variable
        lacking = CepipWarning(f"{n_lacking:,} cells without a value of {name!r} or of a covariate are left out.")
        return [*self.samples.warnings, lacking] if n_lacking else [*self.samples.warnings]

    @cached_property
    def depth_ratios(self) -> list[float]:
        """How many times as deep each level's samples are as its reference's, or a number's upper half's."""
        if self.log_depth is None:
            return [np.nan] * len(self.design.pairs)
        groups = self.design.groups
        means = np.bincount(groups, self.means(self.log_depth).value) / np.bincount(groups)
        return [float(np.exp(means[code] - means[reference])) for code, reference in self.design.pairs]

    def means(self, values: Floats) -> Measured:
        """Average the subset's cells by sample."""
        return sample_means(values[self.samples.cells], self.samples.sample)

    def shares(self) -> list[Compared]:
        """Return the share of the high state, if the cells have been split."""
        if (fitted := self.subset.fitted) is None or (ip := fitted.run.get(Inflection)) is None:
            return []
        return [self.share(fitted, ip) if ip.status == OK else self.untested("share", ip.status.message)]

    def share(self, fitted: Fitted, ip: Inflection) -> Compared:
        """Compare the share of a split."""
        return self.by_mean("share", UNITS["share"], 100.0 * (ip.ip_side == POST_IP))

    def by_mean(self, trait: Trait, unit: str, values: Floats) -> Compared:
        """Compare values that follow depth as they are, unless the groups differ in depth."""
        tests = self.design.test(measured := self.means(values))
        if not self.adjust_depth or self.log_depth is None:
            return Compared(trait, unit, tests, measured)
        checked = []
        depths = self.design.test(self.means(self.log_depth))
        for test, fold, depth in zip(tests, self.depth_ratios, depths, strict=True):
            try:
                check_like_depths(fold, depth.effect.pval, "the groups", self.why_no_counts)
                checked.append(test)
            except AnalysisError as error:
                checked.append(test._replace(effect=Effect(), status=str(error)))
        return Compared(trait, unit, checked, measured, tests)

    def untested(self, trait: Trait, why: str) -> Compared:
        """Give every pair of levels the reason why a trait has no values."""
        return Compared(trait, UNITS[trait], [Tested(Effect(), 0, 0, why)] * len(self.design.pairs))
