"""An outcome beside the donors' shares, gathered for drawing."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from .._core.arrays import Floats
from .._read.donor_variables import code_outcome
from .._runtime.errors import AnalysisError
from .._store.donors import DonorValues
from .view import View


@dataclass(frozen=True)
class OutcomePoints:
    """The donors that have both a share and an outcome, and how the two correlate."""

    points: pd.DataFrame
    """The share as `x`, and the outcome as `y`."""
    levels: list[str]
    """The names of the values that `y` has, in rising order, if it has levels or only two values."""
    r: float


def outcome_points(view: View, name: str) -> OutcomePoints:
    """Pair each donor's share of Post-IP Module cells with an outcome."""
    view.need("donor_shares")
    shares = view.table("donor_shares").set_index("donor")["pct_PostIP"]
    values, coding = _outcome_by_donor(view, name)
    points = pd.DataFrame({"x": shares, "y": values.reindex(shares.index)}).dropna()
    if len(points) < 3 or points.nunique().min() < 2:
        raise AnalysisError(f"{name} or the share does not vary over at least 3 donors.")
    return OutcomePoints(points, _levels(np.unique(points["y"]), coding), points["x"].corr(points["y"]))


def _levels(values: Floats, coding: str) -> list[str]:
    """Read the names out of a coding such as "control = 0, case = 1", which is all that is stored of them."""
    if not coding:
        return [f"{value:g}" for value in values] if values.size == 2 else []
    names = re.split(r" = \d+(?:, |$)", coding)
    return [names[int(value)] for value in values]


def _outcome_by_donor(view: View, name: str) -> tuple[pd.Series, str]:
    """Prefer the values that `tl.associate` stored, since they may come from a table that is not at hand."""
    if name in view.params.get("associate", {}).get("outcomes", ()):
        values = view.table("outcomes").query("outcome == @name").set_index("donor")["value"]
        return values, str(view.table("associate").set_index("outcome").loc[name, "coding"])
    donors = DonorValues(view.stored)
    numbers, coding = code_outcome(donors.get(name, "outcome", view.subset), name)
    return pd.Series(numbers, donors.donors), coding
