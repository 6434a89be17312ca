"""Between a tool's arguments, the dataclasses that hold them, and the stored `params`."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar

import numpy as np

from .._core.errors import InputError
from .._core.steps.band import BandStep
from .._core.steps.cmrf import CmrfStep
from .._core.steps.fit import FitStep
from .._core.steps.inflection import InflectionStep
from .._core.steps.run import Step
from .._core.steps.skcs import SkcsStep
from .._core.steps.validate import ValidateStep

T = TypeVar("T")

Rng = int | np.random.Generator | None

_METHOD: tuple[Any, ...] = (FitStep, InflectionStep, SkcsStep, BandStep, CmrfStep, ValidateStep)


def pick(cls: type[T], arguments: Mapping[str, Any], **others: Any) -> T:
    """Build a dataclass from the arguments that it has fields for."""
    given = {**arguments, **others}
    return cls(**{field.name: given[field.name] for field in fields(cls) if field.name in given})  # type: ignore[arg-type]


def params_of(settings: Any) -> dict[str, Any]:
    """Return the fields that are a user's arguments."""
    values = {field.name: getattr(settings, field.name) for field in fields(settings)}
    return {name: value for name, value in values.items() if not (is_dataclass(value) or name == "method_steps")}


def method_steps(arguments: Mapping[str, Any], names: list[str]) -> list[Step]:
    """Build the named steps of the method, from a tool's arguments or from stored `params`."""
    fit = pick(FitStep, arguments)
    return [pick(cls, arguments, fit=fit) for cls in _METHOD if cls.name in names]


def step_names(*, skcs: bool, cmrf: bool) -> list[str]:
    """Return the steps that `tl.cepip` runs."""
    if cmrf and not skcs:
        raise InputError("CMRF refines the core of SKCS. With `skcs=False`, pass `cmrf=False` too.")
    return ["fit", "inflection_point", *["skcs"] * bool(skcs), *["band", "cmrf", "validate"] * bool(cmrf)]


def seed_from(rng: Rng) -> int:
    """Return a seed that can be stored, and given as `rng` to repeat a run."""
    if isinstance(rng, int | np.integer) and 0 <= rng < 2**63:
        return int(rng)
    try:
        return int(np.random.default_rng(rng).integers(2**63))
    except (TypeError, ValueError) as error:
        raise InputError(f"`rng={rng!r}` must be a non-negative integer or a `numpy.random.Generator`.") from error
