"""The variables of `--compare`, `--outcomes` and `--donor-covariates`, before there is a result to look them up by."""

from dataclasses import dataclass

import pandas as pd
from anndata import AnnData

from .._core.arrays import Ints
from .._pipeline.samples import check_of_samples
from .._read.donor_variables import check_not_mistyped, code_outcome, match_donors
from .._read.frames import column, did_you_mean
from .._read.levels import without_placeholders
from .._read.population import read_labels
from .._runtime.errors import InputError, MissingError, arg, listing


@dataclass(frozen=True)
class Variables:
    """Columns of the donor table or else of `.obs`, in some cells."""

    adata: AnnData
    table: pd.DataFrame | None
    donor_key: str
    cells: Ints

    def read(self, name: str, argument: str) -> tuple[pd.Series, Ints]:
        """Return each cell's value and donor."""
        donors, labels = read_labels(self.adata, self.donor_key, self.cells, "donor_key")
        if (table := self.table) is not None:
            if alike := [heading for heading in table.columns if heading.casefold() == name.casefold()]:
                rows = match_donors(table.index, labels, arg("donor_table"))
                return table[name if name in alike else alike[0]].reset_index(drop=True).reindex(rows[donors]), donors
            if name not in self.adata.obs.columns:
                hint = did_you_mean(name, [*table, *self.adata.obs.columns]) or f" The table has {listing(table)}."
                raise MissingError(f"{arg(argument)}: there is no column {name!r} in --donor-table or `.obs`.{hint}")
        return without_placeholders(column(self.adata.obs, name, argument).iloc[self.cells]), donors

    def check(self, name: str, argument: str) -> pd.Series:
        """Refuse a variable that the tests would. Returns its value in each sample."""
        values, donors = self.read(name, argument)
        check_of_samples(values, donors, name, argument)
        samples = values[~pd.DataFrame({"donor": donors, "value": pd.factorize(values)[0]}).duplicated().to_numpy()]
        check_not_mistyped(samples, name)
        if argument == "variables" and samples.nunique() < 2:
            found = listing(samples.dropna().unique()) or "missing"
            raise InputError(f"--compare: {name!r} is {found} in all of these cells, so nothing can be compared.")
        if argument == "outcomes":
            code_outcome(samples, name)
        return samples
