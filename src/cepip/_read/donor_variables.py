"""Values that belong to donors, from `.obs` or from a table."""

import os
import re
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias
from unicodedata import normalize

import numpy as np
import pandas as pd

from .._core.arrays import Floats, Ints
from .._core.errors import CepipWarning, InputError, MissingError, listing
from .._store.stored import Stored
from .donor_table import read_donor_table
from .frames import as_floats, column, did_you_mean, is_numeric, levels_of

DonorTable: TypeAlias = pd.DataFrame | str | os.PathLike[str] | None


def match_donors(ids: pd.Index, donors: pd.Index, what: str) -> Ints:
    """Return each donor's position among some ids, or −1. `7`, `7.0` and `007` match unless that is ambiguous."""
    exact = [pd.Index([normalize("NFC", str(name)).strip() for name in names]) for names in (ids, donors)]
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
        stored.require_donors()
        self.stored, self.donors = stored, stored.all_donors
        self.table: pd.DataFrame | None = None
        self.warnings: tuple[Warning, ...] = ()
        self._whole: dict[str, tuple[pd.Series, Ints]] = {}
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
        key, analysed = self.stored.params["donor_key"], self.stored.positions()
        codes, levels = levels_of(column(self.stored.adata.obs, key, "donor_key"))
        donors = np.append(self.donors.astype(str).get_indexer(levels.astype(str)), -1)[codes]
        if analysed.size and not np.array_equal(donors[analysed], self.stored.values("donor")[analysed]):
            raise InputError(f"The donors in `.obs[{key!r}]` have changed since the fit. Rerun `cepip.tl.cepip`.")
        return donors

    def get(self, name: str, argument: str, subset: str) -> pd.Series:
        """Return a variable by donor code."""
        obs = self.stored.adata.obs
        headings = [] if self.table is None else list(self.table.columns)
        alike = [heading for heading in headings if str(heading).casefold() == name.casefold()]
        if name in headings or len(alike) == 1:
            values = column(self.table, name if name in headings else alike[0], argument, "donor_table")
        elif self.table is not None and name not in obs.columns:
            hint = did_you_mean(name, [*self.table.columns, *obs.columns]) or f" The table has {listing(self.table)}."
            raise MissingError(f"`{argument}`: there is no column {name!r} in `donor_table` or `.obs`.{hint}")
        else:
            values = self._from_obs(name, argument, subset)
        _check_not_mistyped(values, name)
        if is_numeric(values) and (infinite := np.isinf(as_floats(values))).any():
            raise InputError(
                f"{name!r} is infinite for the donors {listing(self.donors[infinite])}. Make it NaN there."
            )
        return values.reset_index(drop=True)

    def _from_obs(self, name: str, argument: str, subset: str) -> pd.Series:
        if name not in self._whole:
            self._whole[name] = self._by_donor(column(self.stored.adata.obs, name, argument), slice(None))
        values, varies = self._whole[name]
        if varies.size and (self.stored.params["mask_obs"] or self.stored.params["groupby"]):
            # It need only be constant in the cells analysed, as over one visit of several.
            everywhere = values.mask(values.index.isin(varies))
            values, varies = self._by_donor(column(self.stored.adata.obs, name, argument), self.stored.rows[subset])
            values = values.where(values.notna(), everywhere)
        if varies.size:
            raise InputError(
                f"`{argument}`: {name!r} varies within the donors {listing(self.donors[varies])}. "
                "Pass one value per donor in `donor_table`."
            )
        return values

    def _by_donor(self, values: pd.Series, cells: Ints | slice) -> tuple[pd.Series, Ints]:
        """Return each donor's first value among some cells, and the donors that have several."""
        values, donors = values.iloc[cells], self._donor_of_cell[cells]
        known = (donors >= 0) & values.notna().to_numpy()
        by_donor = values[known].reset_index(drop=True).groupby(donors[known])
        counts = by_donor.nunique()
        return by_donor.first().reindex(range(len(self.donors))), counts.index[counts > 1].to_numpy()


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
