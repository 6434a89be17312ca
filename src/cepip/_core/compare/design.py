"""One variable's samples, and the test of a trait in them."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Bools, Floats, Ints
from ..covariates import LOG_DEPTH, Covariates
from ..errors import OK, AnalysisError, arg
from ..tables import Table
from .model import Effect, effects
from .traits import Measured

MIN_DONORS = 3
"""In a level. With fewer, a level cannot show how its donors vary."""


@dataclass(frozen=True)
class Design:
    """What is known of each sample."""

    variable: str
    values: Floats
    """The number, or the code of the level."""
    levels: list[str] | None
    """The reference is the first. None for a number."""
    donors: Ints
    covariates: Covariates
    log_depth: Floats | None = None

    @property
    def conditions(self) -> Ints:
        """The codes of the levels. A number has one condition."""
        return np.zeros_like(self.donors) if self.levels is None else self.values.astype(np.int64)

    def test(self, measured: Measured, *, adjust_depth: bool) -> list[Table]:
        """Return a row for each level but the reference, or for the number. One that has no test says why."""
        known, levels = np.isfinite(measured.value), self.levels or ["", ""]
        lacks = {code: self._lack(known, code) for code in range(1, len(levels))}
        codes = [code for code, lack in lacks.items() if not lack]
        used = known & np.isin(self.conditions, [0, *codes])
        depth = self.log_depth if adjust_depth else None
        found: dict[int, Effect] = {}
        unadjusted: dict[int, Effect] = {}
        try:
            if codes:
                unadjusted = self._fit(measured, used, codes, None)
                found = unadjusted if depth is None else self._fit(measured, used, codes, depth)
        except AnalysisError as error:
            lacks |= dict.fromkeys(codes, str(error))
        return [
            {
                "level": levels[code],
                "reference": levels[0],
                **found.get(code, Effect())._asdict(),
                **self._count(known, code),
                "depth_adjusted": depth is not None,
                "estimate_unadjusted": unadjusted.get(code, Effect()).estimate,
                "pval_unadjusted": unadjusted.get(code, Effect()).pval,
                "status": lack or OK.message,
            }
            for code, lack in lacks.items()
        ]

    def _fit(self, measured: Measured, used: Bools, codes: list[int], depth: Floats | None) -> dict[int, Effect]:
        tested = self.values[used, None] if self.levels is None else 1.0 * (self.values[used, None] == codes)
        others = self.covariates if depth is None else self.covariates.joined(Covariates(depth[:, None], [LOG_DEPTH]))
        columns = others.take(used).standardised().columns
        whole = np.column_stack([(tested - tested.mean(axis=0)) / tested.std(axis=0), columns])
        if whole.shape[1] + 3 <= len(whole) and np.linalg.matrix_rank(whole, rtol=1e-7) < whole.shape[1]:
            fix = (
                f"Remove those of {arg('covariates')} that repeat it"
                if depth is None
                else f"Pass {arg('adjust_depth', False)}"
            )
            raise AnalysisError(f"{self.variable} cannot be told apart from what is adjusted for. {fix}.")
        found = effects(Measured(measured.value[used], measured.noise[used]), tested, columns, self.donors[used])
        return dict(zip(codes, found, strict=True))

    def _sides(self, known: Bools, code: int) -> tuple[Ints, Ints]:
        """Return the donors at the reference and at a level; for a number, at its commonest value and at others."""
        if self.levels is None:
            numbers, counts = np.unique(self.values, return_counts=True)
            first = self.values == numbers[np.argmax(counts)]
            second = ~first
        else:
            first, second = self.values == 0, self.values == code
        return np.unique(self.donors[known & first]), np.unique(self.donors[known & second])

    def _lack(self, known: Bools, code: int) -> str:
        first, second = self._sides(known, code)
        if self.levels is None:
            if second.size >= MIN_DONORS:
                return ""
            return (
                f"it is known in {second.size} donors off the commonest {self.variable}, and that takes {MIN_DONORS}."
            )
        for level, donors in ((self.levels[0], first), (self.levels[code], second)):
            if donors.size < MIN_DONORS:
                return f"it is known in {donors.size} donors of {level!r}, and that takes {MIN_DONORS}."
        return ""

    def _count(self, known: Bools, code: int) -> Table:
        first, second = self._sides(known, code)
        n_paired = np.intersect1d(first, second).size
        if self.levels is None:
            n_paired = np.unique(self.donors[known][self.values[known] != self._first_value(known)]).size
        return {"n_donors": np.union1d(first, second).size, "n_paired": n_paired}

    def _first_value(self, known: Bools) -> Floats:
        """Give each sample the value of its donor's first."""
        _, first, donor = np.unique(self.donors[known], return_index=True, return_inverse=True)
        return self.values[known][first][donor]
