"""Which cells a result is of, as the labels in `.obs` tell it."""

import re
from functools import cached_property

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.arrays import Bools, Ints
from .._pipeline.step import copied_to_obs
from .._read.frames import identities, in_memory, is_numeric, texts
from .._read.population import UNNAMED
from .._runtime.errors import counted
from .._store import checksum
from .._store.stored import Stored, own_columns
from .part import Part
from .text import series

_NAMES_A_TYPE = re.compile(r"cell.?type|annotation|subclass|label|cluster|leiden|louvain", re.IGNORECASE)
_MAX_LABELS = 4
_MOST = 0.9


class Census:
    """Reads each column of labels once."""

    def __init__(self, adata: AnnData) -> None:
        self._adata, self._obs = adata, in_memory(adata.obs)
        self._scored: dict[str, Bools] = {}

    @cached_property
    def _labels(self) -> dict[str, pd.Categorical]:
        """The columns of labels, led by those that name cell types. Columns of ids are left out."""
        ours, found = own_columns(self._adata, copied_to_obs()), {}
        for name, values in self._obs.items():
            if isinstance(name, str) and name not in ours and not is_numeric(values):
                if isinstance(values.array, pd.Categorical):
                    found[name] = values.array
                elif values.iloc[:1000].astype(str).nunique() <= 200:
                    found[name] = pd.Categorical(values.astype(str).where(values.notna()))
        return dict(sorted(found.items(), key=lambda item: not _NAMES_A_TYPE.search(item[0])))

    def cells(self, part: Part) -> Ints | None:
        """Return where a result's cells are, if that is still known."""
        stored, mask = part.stored, part.params.get("mask_obs")
        if part.outdated:
            return None
        if stored.kind == "fit":
            return stored.rows[part.subset]
        if mask is None:
            chosen = np.ones(len(self._obs), bool)
        elif stored.kind == "programs" and part.summary.get("n_programs") and stored.key in self._adata.obsm:
            if stored.key not in self._scored:
                self._scored[stored.key] = stored.scores.notna().any(axis=1).to_numpy()
            chosen = self._scored[stored.key]
        elif self._is_as_it_was(stored, "mask_obs") and self._obs[mask].dtype == bool:
            chosen = self._obs[mask].to_numpy()
        else:
            return None
        if not stored.is_split:
            return np.flatnonzero(chosen)
        if not self._is_as_it_was(stored, "groupby"):
            return None
        codes, levels = pd.factorize(self._obs[part.params["groupby"]])
        is_level = np.append(np.isin(identities(levels), identities([part.subset])), False)
        return np.flatnonzero(chosen & is_level[codes])

    def _is_as_it_was(self, stored: Stored, argument: str) -> bool:
        """Whether a column that chose a result's cells still would. Loops reuse such columns."""
        if (name := stored.params[argument]) not in self._obs.columns:
            return False
        return stored.is_unchanged(argument, checksum.of_columns(self._adata, [name], argument))

    def are_alike(self, first: Part, second: Part) -> bool:
        """Whether two results may be of the same cells, but for those that an analysis leaves out."""
        if (one := self.cells(first)) is None or (other := self.cells(second)) is None or not one.size:
            return True
        shared = np.intersect1d(one, other, assume_unique=True).size
        return shared >= _MOST * (one.size if first.params.get("expressed_only") else max(one.size, other.size))

    def level(self, column: str, cells: Ints) -> str | None:
        """Return the value of a column that some cells all have."""
        values = self._labels[column] if column in self._labels else self._obs.get(column)
        codes, levels = ((), ()) if values is None else pd.factorize(values.take(cells))
        return texts(levels)[0] if len(levels) == 1 and min(codes) == 0 else None

    def shared_labels(self, cells: Ints) -> dict[str, str]:
        """Return the labels that some cells share, led by the cell type and by those that set them apart."""
        shared = {name: level for name in self._labels if (level := self.level(name, cells)) is not None}
        order = sorted(shared, key=lambda name: (not self.varies(name), not _NAMES_A_TYPE.search(name)))
        return {name: shared[name] for name in order}

    def varies(self, column: str) -> bool:
        """Whether a column of labels has more than one in the data."""
        return bool(np.ptp(self._labels[column].codes))

    def cell_type(self, part: Part) -> str | None:
        """Return the label that names a result's cells best."""
        cells = self.cells(part)
        shared = {} if cells is None else self.shared_labels(cells)
        return next((level for name, level in shared.items() if self.varies(name) or _NAMES_A_TYPE.search(name)), None)

    def describe(self, part: Part) -> str:
        """Say how many cells a result is of, whose they are, and of what kind."""
        cells, total, mask = self.cells(part), part.stored.entry["n_obs"], part.params.get("mask_obs")
        size = part.summary.get("n_cells", None if cells is None else cells.size)
        text = "Cells" if not size else counted(size, "cell") + (f" (of {total:,})" if size < total else "")
        if n_donors := part.summary.get("n_donors") or self._count_donors(part, cells):
            text += f" from {counted(n_donors, 'donor')}"
        shared = {part.params["groupby"]: part.subset} if part.stored.is_split else {}
        shared |= {} if cells is None else self.shared_labels(cells)
        if shared:
            text += f", all with {series([f'{name} = {level}' for name, level in shared.items()][:_MAX_LABELS])}"
        elif mask not in {None, UNNAMED}:
            text += f", chosen by {mask}"
        if part.params.get("expressed_only"):
            text += f". Only cells in which {part.goi} is detected count"
        return f"{text}.{'' if cells is None else self._mixture(cells, shared)}"

    def _count_donors(self, part: Part, cells: Ints | None) -> int:
        column = part.params.get("donor_key")
        return 0 if cells is None or column not in self._obs.columns else self._obs[column].iloc[cells].nunique()

    def _mixture(self, cells: Ints, shared: dict[str, str]) -> str:
        column = next(filter(_NAMES_A_TYPE.search, self._labels), None)
        if column is None or any(map(_NAMES_A_TYPE.search, shared)) or not cells.size:
            return ""
        shares = pd.Series(self._labels[column].take(cells)).value_counts(normalize=True, dropna=False)
        kinds = [f"{'unlabelled' if pd.isna(name) else name} ({share:.0%})" for name, share in shares.items() if share]
        return f" They are a mixture, by {column}: {series(kinds, _MAX_LABELS)}."
