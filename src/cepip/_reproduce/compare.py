"""Judging each published value."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

PUBLISHED, NUMERICAL = "within published tolerance", "within numerical tolerance"
EQUIVALENT_K, DIFFERENT, NOT_RUN = "equivalent k", "different", "NOT RUN"

# mgcv stops its optimiser early, so its curves are right to about 1e-5. These are the tolerances at which the test
# suite holds cepip to R's values. Counts, shares and regressions have none.
_NUMERICAL = {
    r"DE(_.*)?|delta_base": 5e-5,
    r"IP_(Y_)?(Value|CI_.*)|IP_x": 1e-4,
    r"CI_width": 2e-4,
    r"C[1-5]|IPRS|EDF_total|Rx_.*": 1e-3,
    r"test_neg_log10_p": 2e-3,  # what can move C2 by 1e-3
}
# Without a relation, or without curvature, the criterion is nearly flat, and mgcv stops ten times further away.
_FLAT_FACTOR = 10
_PRSS_NOISE = 5e-5


@dataclass
class Values:
    """What one arm gave in one set of cells."""

    items: dict[str, dict[str, float]] = field(default_factory=dict)
    """By step, then by item."""
    prss: dict[tuple[str, str], pd.DataFrame] = field(default_factory=dict)
    """The search behind each item that is a k."""
    is_straight: bool = False
    """Whether the main fit has less than one curved degree of freedom."""

    def judge(self, step: str, item: str, published: float, tolerance: float) -> tuple[float, float, str]:
        """Return the computed value, its numerical tolerance and the status."""
        computed = float(self.items.get(step, {}).get(item, np.nan))
        numerical = next((limit for pattern, limit in _NUMERICAL.items() if re.fullmatch(pattern, item)), 0.0)
        if self.is_straight or (item.startswith("DE") and computed <= 0):
            numerical *= _FLAT_FACTOR
        gap = abs(computed - published)
        if gap <= tolerance or (np.isnan(computed) and np.isnan(published)):
            return computed, numerical, PUBLISHED
        if gap <= numerical:
            return computed, numerical, NUMERICAL
        if (search := self.prss.get((step, item))) is not None:
            theirs = search["prss"][search["k"] == published]
            if (theirs <= search["prss"].min() * (1 + _PRSS_NOISE)).any():
                return computed, numerical, EQUIVALENT_K
        return computed, numerical, DIFFERENT if step in self.items else NOT_RUN


def compare(reference: pd.DataFrame, values: Mapping[tuple[str, str], Values]) -> pd.DataFrame:
    """Return the reference table with a verdict on each row. `values` are by arm and set.

    A caller that knows the reason for a difference sets `explained`, and gives the reason in `note`.
    """
    rows = reference[["arm", "region_set", "step", "item", "value", "tolerance"]].itertuples(index=False, name=None)
    verdicts = [
        values.get((arm, region_set), Values()).judge(step, item, published, tolerance)
        for arm, region_set, step, item, published, tolerance in rows
    ]
    judged = pd.DataFrame(verdicts, reference.index, ["computed", "numerical_tolerance", "status"])
    return reference.rename(columns={"value": "published"}).join(judged).assign(note="", explained=False)
