"""One variable's samples, and the test of a trait in them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..._runtime.errors import OK, AnalysisError, arg, counted
from ..arrays import Bools, Floats, Ints
from ..covariates import Covariates
from .model import Effect, effects
from .traits import Measured

MIN_DONORS = 3
"""In a level. With fewer, a level cannot show how its donors vary."""


class Tested(NamedTuple):
    """A level against its reference, or the slope of a number."""

    effect: Effect
    n_donors: int
    n_paired: int
    status: str


@dataclass(frozen=True)
class Design:
    """What is known of each sample."""

    variable: str
    values: Floats
    """The number, or the code of the level."""
    levels: list[str] | None
    """None for a number."""
    donors: Ints
    covariates: Covariates
    pairs: Sequence[tuple[int, int]] = ((1, 0),)
    """The codes of each level that is compared, and of its reference."""

    @property
    def conditions(self) -> Ints:
        """The codes of the levels. A number has one condition."""
        return np.zeros_like(self.donors) if self.levels is None else self.values.astype(np.int64)

    @property
    def pair_names(self) -> list[tuple[str, str]]:
        """The names of `pairs`, which are empty for a number."""
        levels = self.levels or ["", ""]
        return [(levels[code], levels[reference]) for code, reference in self.pairs]

    @cached_property
    def groups(self) -> Ints:
        """The codes of the levels, or of a number's lower and upper half."""
        return upper_half(self.values).astype(np.int64) if self.levels is None else self.conditions

    def test(self, measured: Measured) -> list[Tested]:
        """Test each pair. One with too few donors still gets its estimate."""
        known = np.isfinite(measured.value)
        lacks = {pair: self._lack(known, *pair) for pair in self.pairs}
        sizes = [
            np.unique(self.donors[known & (self.conditions == code)]).size for code in range(len(self.levels or ()))
        ]
        large = tuple(code for code, size in enumerate(sizes) if size >= MIN_DONORS) or (0, 1)
        fits: dict[tuple[int, tuple[int, ...]], dict[int, Effect]] = {}
        rows = []
        for (code, reference), lack in lacks.items():
            model = reference, (code, reference) if lack else large  # the large levels share the covariates' effects
            try:
                fits[model] = fits.get(model) or self._fit(measured, known, *model)
                effect = Effect(fits[model][code].estimate) if lack else fits[model][code]
                status = lack or (OK.message if np.isfinite(effect.pval) else _why_no_error(self.variable))
            except AnalysisError as error:
                effect, status = Effect(), lack or str(error)
            rows.append(Tested(effect, *self._count(known, code, reference), status))
        return rows

    def _fit(self, measured: Measured, known: Bools, reference: int, codes: tuple[int, ...]) -> dict[int, Effect]:
        used, others = known & np.isin(self.conditions, codes), [code for code in codes if code != reference]
        tested = self.values[used, None] if self.levels is None else 1.0 * (self.values[used, None] == others)
        if not (used.any() and tested.std(axis=0).all()):
            raise AnalysisError(f"{self.variable} is the same in all of these samples.")
        columns = self.covariates.take(used).standardised().columns if self.covariates.terms else tested[:, :0]
        whole = np.column_stack([(tested - tested.mean(axis=0)) / tested.std(axis=0), columns])
        if len(whole) <= whole.shape[1]:
            raise AnalysisError(
                f"{len(whole)} samples are too few for {whole.shape[1]} terms. Use fewer {arg('covariates')}."
            )
        if np.linalg.matrix_rank(whole, rtol=1e-7) < whole.shape[1]:
            raise AnalysisError(
                f"{self.variable} cannot be told apart from what is adjusted for. "
                f"Remove those of {arg('covariates')} that repeat it."
            )
        found = effects(Measured(measured.value[used], measured.noise[used]), tested, columns, self.donors[used])
        return dict(zip(others, found, strict=True))

    def _sides(self, known: Bools, code: int, reference: int) -> tuple[Ints, Ints]:
        """Return the donors at the reference and at a level; for a number, at its commonest value and at others."""
        if self.levels is None:
            numbers, counts = np.unique(self.values, return_counts=True)
            first = self.values == numbers[np.argmax(counts)]
            second = ~first
        else:
            first, second = self.values == reference, self.values == code
        return np.unique(self.donors[known & first]), np.unique(self.donors[known & second])

    def _lack(self, known: Bools, code: int, reference: int) -> str:
        first, second = self._sides(known, code, reference)
        if self.levels is None:
            if second.size >= MIN_DONORS:
                return ""
            return f"{self.variable} differs in only {counted(second.size, 'donor')}. A test needs {MIN_DONORS}."
        for level, donors in ((self.levels[reference], first), (self.levels[code], second)):
            if donors.size < MIN_DONORS:
                has = "has" if known.all() else "has a value in"
                return f"{level!r} {has} {counted(donors.size, 'donor')}. A test needs {MIN_DONORS} in each group."
        return ""

    def _count(self, known: Bools, code: int, reference: int) -> tuple[int, int]:
        first, second = self._sides(known, code, reference)
        n_paired = np.intersect1d(first, second).size
        if self.levels is None:
            n_paired = np.unique(self.donors[known][self.values[known] != self._first_value(known)]).size
        return np.union1d(first, second).size, n_paired

    def _first_value(self, known: Bools) -> Floats:
        """Give each sample the value of its donor's first."""
        _, first, donor = np.unique(self.donors[known], return_index=True, return_inverse=True)
        return self.values[known][first][donor]


def upper_half(numbers: Floats) -> Bools:
    """Mark those above the median or, if none is, those at it."""
    is_upper = numbers > np.median(numbers)
    return is_upper if is_upper.any() else numbers == numbers.max()


def _why_no_error(variable: str) -> str:
    return (
        f"too few donors tell {variable} apart from what is adjusted for, so its error is unknown. "
        f"Use fewer {arg('covariates')}."
    )
