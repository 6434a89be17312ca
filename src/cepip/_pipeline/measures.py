"""How an analysis's values were measured and normalised, and whether two analyses are alike in that."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._core.arrays import Floats, Ints
from .._read.expression import IN_OBS, Expression
from .._read.population import Population
from .._read.units import Units, depth_or_nan, units_of
from .._runtime.errors import InputError, arg
from .steps.fit import Fit

_DEPTH_FOLD, _TARGET_FOLD = 2, 1.2


@dataclass(frozen=True)
class Measures:
    """Those of a source, which are read when first asked for."""

    expression: Expression
    population: Population
    depth_key: str | None

    @cached_property
    def _depth(self) -> Floats:
        return depth_or_nan(self.expression, self.population.cells, self.depth_key)

    @cached_property
    def _units(self) -> Units:
        return units_of(self.expression, self._depth)

    def added_to(self, about: Fit, goi: str, at: Ints) -> Fit:
        """Record them for some positions in the population. Columns of `.obs` have none."""
        if not at.size or np.all(self.expression.locate([goi, *about.partners["partner"]], "partners") == IN_OBS):
            return about
        units = self._units
        about = replace(about, value_kind=units.kind, log_base=units.log_base, target_sum=units.target_sum)
        return replace(about, count_value=units.count_value, median_depth=float(np.median(self._depth[at])))


def check_same_units(new: Fit, reference: Fit) -> None:
    """Refuse values in which the reference's thresholds would mean something else."""
    if not (isinstance(new.value_kind, str) and isinstance(reference.value_kind, str)):
        return
    doubt = ""
    if new.value_kind != reference.value_kind:
        cause = f"These are {new.value_kind}, and the reference analysed {reference.value_kind}."
    elif _fold(new.log_base, reference.log_base) > 1.01:
        cause = f"These logs have the base {new.log_base:.3g}, and the reference's {reference.log_base:.3g}."
    elif _fold(new.target_sum, reference.target_sum) > _TARGET_FOLD:
        cause = (
            f"These cells were normalised to about {new.target_sum:,.0f} counts, and the reference's to "
            f"{reference.target_sum:,.0f}."
        )
        doubt = (
            " If the totals in `.obs` were counted again after genes were dropped, name the whole library's as "
            f"{arg('depth_key')}, or pass {arg('check_values', False)}."
        )
    else:
        return
    raise InputError(
        f"{cause} Its thresholds would mean something else here. Process both alike, or pass {arg('scale', 'rank')}."
        + doubt
    )


def check_like_depth(new: Fit, reference: Fit, where: str) -> None:
    """Ask for a choice of scale where the depths differ."""
    if (fold := _fold(new.median_depth, reference.median_depth)) > _DEPTH_FOLD:
        here, there = new.median_depth, reference.median_depth
        cause = f"The median depth{where} is {here:,.0f} counts, and the reference's is {there:,.0f}."
    elif np.isnan(fold) and (fold := _fold(new.count_value, reference.count_value)) > _DEPTH_FOLD:
        cause = f"By what a single count is worth, the median depth differs {fold:.1f}-fold from the reference's."
    else:
        return
    raise InputError(
        f"{cause} That alone moves cells across thresholds. Pass {arg('scale', 'rank')} to map these cells' quantiles "
        f"to the reference's, or {arg('scale', 'absolute')} to keep the thresholds all the same."
    )


def _fold(first: float | None, second: float | None) -> float:
    """Return how many times the larger is the smaller, or NaN if one is not known."""
    return float(np.maximum(first / second, second / first)) if first and second else np.nan
