"""The variables and the totals of a stored analysis's donors."""

import os
from collections.abc import Collection, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from .._core.arrays import Floats, Ints
from .._read.donor_table import read_donor_table
from .._read.donor_variables import DonorTable, check_not_mistyped, match_donors
from .._read.frames import as_floats, column, did_you_mean, identities, is_numeric, levels_of
from .._read.levels import without_placeholders
from .._runtime.errors import CepipWarning, InputError, MissingError, arg, listing
from .stored import Stored

DonorTotals: TypeAlias = str | Mapping[Any, float] | pd.Series | pd.DataFrame | None


class DonorValues:
    """Looks up a stored analysis's donors in a table, if there is one, and then in `.obs`."""

    def __init__(
        self, stored: Stored, table: DonorTable = None, needed: Collection[str] = (), donors: pd.Index | None = None
    ) -> None:
        if donors is None:
            stored.require_donors()
        self.stored, self.donors = stored, stored.all_donors if donors is None else donors
        self.table: pd.DataFrame | None = None
        self.warnings: tuple[Warning, ...] = ()
        self._whole: dict[str, tuple[pd.Series, Ints]] = {}
        if table is not None:
            self._align(table, needed)

    def _align(self, table: Any, needed: Collection[str]) -> None:
        id_names = [self.stored.params["donor_key"], "donor"]
        if isinstance(table, str | os.PathLike):
            table = read_donor_table(Path(table), id_names, needed)
        elif not isinstance(table, pd.DataFrame):
            raise InputError(f"{arg('donor_table')} must be a DataFrame or a path, not a {type(table).__name__}.")
        elif named := [name for name in id_names if name in table.columns]:
            table = table.set_index(named[0])
        table = table.dropna(how="all")
        positions = match_donors(table.index, self.donors, f"{arg('donor_table')}")
        self.table = table.reset_index(drop=True).reindex(positions)
        unmatched = {
            f"Donors without a row in {arg('donor_table')} are left out": self.donors[positions < 0],
            f"Rows of {arg('donor_table')} match no donor": table.index.delete(positions[positions >= 0]),
        }
        self.warnings = tuple(CepipWarning(f"{text}: {listing(ids)}.") for text, ids in unmatched.items() if len(ids))

    @cached_property
    def _donor_of_cell(self) -> Ints:
        """Each cell's donor code, for cells that were not analysed too."""
        key, analysed = self.stored.params["donor_key"], self.stored.positions()
        codes, levels = levels_of(column(self.stored.adata.obs, key, "donor_key"))
        donors = np.append(pd.Index(identities(self.donors)).get_indexer(pd.Index(identities(levels))), -1)[codes]
        if analysed.size and not np.array_equal(donors[analysed], self.stored.values("donor")[analysed]):
            raise InputError(f"The donors in `.obs[{key!r}]` have changed since the fit. Rerun `cepip.tl.cepip`.")
        return donors

    def get(self, name: str, argument: str, subset: str) -> pd.Series:
        """Return a variable by donor code."""
        values = self._from_table(name, argument)
        values = self._from_obs(name, argument, subset) if values is None else values
        self._check(values, np.arange(len(self.donors)), name)
        return values.reset_index(drop=True)

    def by_cell(self, name: str, argument: str, cells: Ints, donors: Ints) -> pd.Series:
        """Return a variable in some cells, whose donors are given. In `.obs`, it may vary within a donor."""
        values = self._from_table(name, argument)
        values = self._column(name, argument).iloc[cells] if values is None else values.iloc[donors]
        is_first = ~pd.DataFrame({"donor": donors, "value": pd.factorize(values)[0]}).duplicated().to_numpy()
        self._check(values[is_first], donors[is_first], name)
        return values.reset_index(drop=True)

    def _column(self, name: str, argument: str) -> pd.Series:
        return without_placeholders(column(self.stored.adata.obs, name, argument))

    def _from_table(self, name: str, argument: str) -> pd.Series | None:
        obs = self.stored.adata.obs
        headings = [] if self.table is None else list(self.table.columns)
        alike = [heading for heading in headings if str(heading).casefold() == name.casefold()]
        if name in headings or len(alike) == 1:
            return without_placeholders(
                column(self.table, name if name in headings else alike[0], argument, "donor_table")
            )
        if self.table is not None and name not in obs.columns:
            hint = did_you_mean(name, [*self.table.columns, *obs.columns]) or f" The table has {listing(self.table)}."
            raise MissingError(f"{arg(argument)}: there is no column {name!r} in {arg('donor_table')} or `.obs`.{hint}")
        return None

    def _check(self, values: pd.Series, donors: Ints, name: str) -> None:
        check_not_mistyped(values, name)
        if is_numeric(values) and (infinite := np.isinf(as_floats(values))).any():
            affected = listing(self.donors[np.unique(donors[infinite])])
            raise InputError(f"{name!r} is infinite for the donors {affected}. Make it NaN there.")

    def _from_obs(self, name: str, argument: str, subset: str) -> pd.Series:
        if name not in self._whole:
            self._whole[name] = self._by_donor(self._column(name, argument), slice(None))
        values, varies = self._whole[name]
        if varies.size and (self.stored.params["mask_obs"] or self.stored.params["groupby"]):
            # It need only be constant in the cells analysed, as over one visit of several.
            everywhere = values.mask(values.index.isin(varies))
            values, varies = self._by_donor(self._column(name, argument), self.stored.rows[subset])
            values = values.where(values.notna(), everywhere)
        if varies.size:
            raise InputError(
                f"{arg(argument)}: {name!r} varies within the donors {listing(self.donors[varies])}. "
                f"Pass one value per donor in {arg('donor_table')}."
            )
        return values

    def _by_donor(self, values: pd.Series, cells: Ints | slice) -> tuple[pd.Series, Ints]:
        """Return each donor's first value among some cells, and the donors that have several."""
        values, donors = values.iloc[cells], self._donor_of_cell[cells]
        known = (donors >= 0) & values.notna().to_numpy()
        by_donor = values[known].reset_index(drop=True).groupby(donors[known])
        counts = by_donor.nunique()
        return by_donor.first().reindex(range(len(self.donors))), counts.index[counts > 1].to_numpy()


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
