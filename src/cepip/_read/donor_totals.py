"""The user's denominators for donor shares."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from .._core.arrays import Floats
from .._core.errors import InputError, listing
from .._store.stored import Stored
from .donor_variables import DonorValues, match_donors
from .frames import as_floats, is_numeric

Totals: TypeAlias = str | Mapping[Any, float] | pd.Series | pd.DataFrame | None


def read_totals(stored: Stored, n_total: Any, donors: pd.Index) -> tuple[dict[str, Floats], pd.Index]:
    """Return each subset's totals by donor code, and the donors, with any that only the totals name.

    A donor without cells in a subset keeps a total there only if it was clearly meant for that subset. Otherwise
    one whom `groupby` or `mask_obs` left out would come back with a share of 0.
    """
    table = _by_subset(stored, n_total, donors)
    positions = match_donors(table.index, donors, "`n_total`")
    others = np.setdiff1d(np.flatnonzero(~table.index.duplicated()), positions)
    is_per_subset = isinstance(n_total, pd.DataFrame)
    if not is_per_subset and (stored.params["groupby"] or stored.params["mask_obs"]):
        others = others[:0]
    labels = pd.Index([*donors, *table.index[others]])
    table = table.reset_index(drop=True).reindex(np.append(positions, others))
    totals = {subset: as_floats(table[subset]) for subset in stored.subsets if is_numeric(table[subset])}
    if len(totals) < len(stored.subsets) or np.any(np.nan_to_num(list(totals.values()), posinf=0.5) % 1):
        raise InputError("`n_total` must hold whole numbers of cells.")
    if not is_per_subset and stored.params["groupby"]:
        for subset, values in totals.items():
            values[~labels.isin(stored.table("donors", subset)["donor"])] = np.nan
    return totals, labels


def _by_subset(stored: Stored, n_total: Any, donors: pd.Index) -> pd.DataFrame:
    if isinstance(n_total, str):
        values = DonorValues(stored)
        columns = {subset: values.get(n_total, "n_total", subset) for subset in stored.subsets}
        return pd.DataFrame(columns).iloc[: len(donors)].set_axis(donors)
    if isinstance(n_total, Mapping | pd.Series):
        return pd.DataFrame(dict.fromkeys(stored.subsets, pd.Series(n_total)))
    if not isinstance(n_total, pd.DataFrame):
        raise InputError("`n_total` must say whose each total is. Pass a dict or a Series indexed by donor.")
    table = n_total.rename(columns=str)
    if absent := [subset for subset in stored.subsets if subset not in table.columns]:
        raise InputError(f"`n_total` needs a column for each subset, and has none for {listing(absent)}.")
    return table
