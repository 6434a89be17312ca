"""Values that belong to donors, from `.obs` or from a table."""

import os
import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from .._core.arrays import Floats, Ints
from .._core.errors import CepipWarning, InputError, MissingError, listing
from .donor_table import read_donor_table
from .frames import as_floats, column, did_you_mean, is_numeric, levels_of
from .stored import Stored

Totals: TypeAlias = str | Mapping[Any, float] | pd.Series | pd.DataFrame | None
DonorTable: TypeAlias = pd.DataFrame | str | os.PathLike[str] | None


def match_donors(ids: pd.Index, donors: pd.Index, what: str) -> Ints:
    """Return each donor's position among some ids, or −1. `7`, `7.0` and `007` match unless that is ambiguous."""
    exact = [pd.Index([str(name).strip() for name in names]) for names in (ids, donors)]
    loose = [names.map(lambda name: re.sub(r"^0*(\d+?)(\.0+)?$", r"\1", name)) for names in exact]
    known, wanted = exact if loose[1].has_duplicates else loose
    repeated = known.duplicated(keep=False) & known.isin(wanted)
    if repeated.any():
        raise InputError(f"{what} has more than one row for the donors {listing(ids[repeated].unique())}.")
    first = np.flatnonzero(~known.duplicated())
    positions = np.append(first, -1)[known[first].get_indexer(wanted)]
    if np.all(positions < 0):
        raise InputError(f"No donor of {what} ({listing(ids, 3)}) is among those of the cells ({listing(donors, 3)}).")
    return positions


class DonorValues:
    """Looks up a stored analysis's donors in a table, if there is one, and then in `.obs`."""

    def __init__(self, stored: Stored, table: DonorTable = None) -> None:
        if stored.all_donors is None:
            raise InputError(f"The result {stored.key!r} has no donors. Rerun `cepip.tl.cepip` with `donor_key`.")
        self.stored, self.donors = stored, stored.all_donors
        self.table: pd.DataFrame | None = None
        self.warnings: tuple[Warning, ...] = ()
        if table is not None:
            self._align(table)

    def _align(self, table: Any) -> None:
        id_names = [self.stored.params["donor_key"], "donor"]
        if isinstance(table, str | os.PathLike):
            table = read_donor_table(Path(table), id_names)
        elif not isinstance(table, pd.DataFrame):
            raise InputError(f"`donor_table` must be a DataFrame or a path, not a {type(table).__name__}.")
        elif named := [name for name in id_names if name in table.columns]:
            table = table.set_index(named[0])
        table = table.dropna(how="all")
        positions = match_donors(table.index, self.donors, "`donor_table`")
        self.table = table.reset_index(drop=True).reindex(positions)
        unmatched = {
            "Donors without a row in `donor_table` are left out": self.donors[positions < 0],
            "Rows of `donor_table` match no donor": table.index.delete(positions[positions >= 0]),
        }
        self.warnings = tuple(CepipWarning(f"{text}: {listing(ids)}.") for text, ids in unmatched.items() if len(ids))

    @cached_property
    def _donor_of_cell(self) -> Ints:
        """Each cell's donor code, for cells that were not analysed too."""
        codes, levels = levels_of(column(self.stored.adata.obs, self.stored.params["donor_key"], "donor_key"))
        return np.append(self.donors.astype(str).get_indexer(levels.astype(str)), -1)[codes]

    def get(self, name: str, argument: str) -> pd.Series:
        """Return a variable by donor code."""
        obs = self.stored.adata.obs
        if self.table is not None and name in self.table.columns:
            values = column(self.table, name, argument, "donor_table")
        elif self.table is not None and name not in obs.columns:
            hint = did_you_mean(name, [*self.table.columns, *obs.columns]) or f" The table has {listing(self.table)}."
            raise MissingError(f"`{argument}`: there is no column {name!r} in `donor_table` or `.obs`.{hint}")
        else:
            values = self._from_obs(column(obs, name, argument), name, argument)
        _check_not_mistyped(values, name)
        return values.reset_index(drop=True)

    def totals(self, n_total: Any) -> tuple[dict[str, Floats], pd.Index]:
        """Return each subset's totals by donor code, and the donors, with any that only the totals name."""
        donors, subsets = self.stored.donor_labels, self.stored.subsets
        assert donors is not None
        if isinstance(n_total, str):
            n_total = self.get(n_total, "n_total").set_axis(self.donors).iloc[: len(donors)]
        if isinstance(n_total, Mapping | pd.Series):
            n_total = pd.DataFrame(dict.fromkeys(subsets, pd.Series(n_total)))
        if not isinstance(n_total, pd.DataFrame):
            raise InputError("`n_total` must say whose each total is. Pass a dict or a Series indexed by donor.")
        n_total = n_total.rename(columns=str)
        if absent := [subset for subset in subsets if subset not in n_total.columns]:
            raise InputError(f"`n_total` needs a column for each subset, and has none for {listing(absent)}.")
        positions = match_donors(n_total.index, donors, "`n_total`")
        others = np.setdiff1d(np.flatnonzero(~n_total.index.duplicated()), positions)
        table = n_total.reset_index(drop=True).reindex(np.append(positions, others))[subsets]
        totals = {subset: as_floats(values) for subset, values in table.items() if is_numeric(values)}
        if len(totals) < len(subsets) or np.any(np.nan_to_num(list(totals.values()), posinf=0.5) % 1):
            raise InputError("`n_total` must hold whole numbers of cells.")
        return totals, pd.Index([*donors, *n_total.index[others]])

    def _from_obs(self, values: pd.Series, name: str, argument: str) -> pd.Series:
        known = (self._donor_of_cell >= 0) & values.notna().to_numpy()
        by_donor = values[known].reset_index(drop=True).groupby(self._donor_of_cell[known])
        varies = by_donor.nunique().loc[lambda count: count > 1].index
        if len(varies):
            raise InputError(
                f"`{argument}`: {name!r} varies within the donors {listing(self.donors[varies])}. "
                "Pass one value per donor in `donor_table`."
            )
        return by_donor.first().reindex(range(len(self.donors)))


def _check_not_mistyped(values: pd.Series, name: str) -> None:
    """Refuse text that would silently become categories: numbers with a stray word, or one level spelled two ways."""
    if is_numeric(values) or getattr(values.dtype, "ordered", False):
        return
    text = pd.Series(values.dropna().unique()).astype(str)
    is_number = pd.to_numeric(text, errors="coerce").notna()
    looks_numeric = text.str.fullmatch(r"[<>≤≥~(]?\s*[+−-]?[\d.,'\s]*\d\s*[+%)]?")
    if looks_numeric.sum() > max(2, len(text) / 2) and not is_number.all():
        raise InputError(
            f"{name!r} looks numeric, but holds {listing(text[~is_number], 3)}. "
            "Write plain numbers with a decimal point, and leave missing values empty."
        )
    if is_number.all() and len(text) > max(6, values.count() / 2):
        raise InputError(f"{name!r} holds numbers as text. Convert it with `pandas.to_numeric`.")
    if (alike := text.str.strip().str.casefold().duplicated(keep=False)).any():
        raise InputError(f"{name!r} has levels that differ only in case or spaces: {listing(text[alike])}. Use one.")


def code_outcome(values: pd.Series, name: str) -> tuple[Floats, str]:
    """Return an outcome as numbers, and how any levels were coded."""
    if is_numeric(values):
        return as_floats(values), ""
    codes, levels = levels_of(values)
    if getattr(values.dtype, "ordered", False):
        codes, levels = values.cat.codes.to_numpy(), values.cat.categories
    elif len(levels) > 2:
        raise InputError(
            f"The outcome {name!r} has {len(levels)} unordered levels ({listing(levels)}). "
            "Make it an ordered categorical, or keep two levels."
        )
    return np.where(codes < 0, np.nan, codes), ", ".join(f"{level} = {code}" for code, level in enumerate(levels))
