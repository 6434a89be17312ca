"""Reading results back."""

import zlib
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.arrays import Array, Ints
from .._core.errors import InputError, MissingError, listing
from .._core.labels import LABELS
from .._core.steps.run import Run
from .._read.frames import column, in_memory
from .._read.population import split_by_code
from . import slots


def is_result(entry: object, kind: str) -> bool:
    """Whether an entry of `.uns` is a result of this kind."""
    return isinstance(entry, dict) and "format_version" in entry and entry.get("kind") == kind


def result_keys(adata: AnnData, kind: str) -> list[str]:
    """Return the keys that hold a kind of result."""
    return [key for key, entry in adata.uns.items() if is_result(entry, kind)]


def open_result(adata: AnnData, key: str, kinds: Iterable[str] = slots.DEFAULT_KEYS) -> "Stored":
    """Open whichever of some kinds of result a key holds."""
    kinds = list(kinds)
    held = [kind for kind in kinds if is_result(getattr(adata, "uns", {}).get(key), kind)]
    expected = [kind for kind in kinds if slots.DEFAULT_KEYS[kind] == key]
    return Stored(adata, key, [*held, *expected, *kinds][0])


def find_screen(adata: AnnData, key: str | None, goi: str | None = None) -> "Stored":
    """Open the result that has the partners: by default that of `tl.screen`, or else `tl.cepip`'s for its own GOI."""
    if key is not None:
        return open_result(adata, key, (slots.SCREEN, slots.FIT))
    defaults = ((slots.DEFAULT_KEYS[kind], kind) for kind in (slots.SCREEN, slots.FIT))
    results = [Stored(adata, name, kind) for name, kind in defaults if is_result(adata.uns.get(name), kind)]
    with_goi = [stored for stored in results if goi is not None and goi in stored.gois]
    return [*with_goi, *results][0] if results else Stored(adata, slots.DEFAULT_KEYS[slots.SCREEN], slots.SCREEN)


def open_screen(adata: AnnData, key: str | None, goi: str | None = None) -> "Stored":
    """Open that result, which must come from a screen."""
    stored = find_screen(adata, key, goi)
    if stored.kind == slots.FIT and stored.params["screen"] is None:
        raise MissingError(f"The result {stored.key!r} was given its partners. Run `cepip.tl.screen` first.")
    return stored


def fingerprint(*arrays: Array) -> int:
    """Return a checksum of values and their order."""
    checksum = 0
    for array in arrays:
        checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
    return checksum


def names_fingerprint(adata: AnnData) -> int:
    """Return a checksum of the cells' names, for results without per-cell values."""
    return zlib.crc32("\n".join(map(str, adata.obs_names.tolist())).encode())


class Stored:
    """The result under one key."""

    def __init__(self, adata: AnnData, key: str, kind: str = slots.FIT) -> None:
        if not isinstance(adata, AnnData):
            raise InputError(f"`adata` must be an AnnData, not a {type(adata).__name__}.")
        if not is_result(adata.uns.get(key), kind):
            first = "`cepip.tl.cepip` or `cepip.tl.fit`" if kind == slots.FIT else f"`cepip.tl.{kind}`"
            others = result_keys(adata, kind)
            hint = f", or pass as `key` one of {listing(others)}" if others else ""
            raise MissingError(f"`.uns[{key!r}]` holds no result of the kind {kind!r}. Run {first} first{hint}.")
        self.adata, self.key, self.kind = adata, key, kind
        self.entry: dict[str, Any] = in_memory(adata.uns[key])
        if self.entry["format_version"] > slots.FORMAT_VERSION:
            raise InputError(f"`.uns[{key!r}]` was written by a later release of cepip. Upgrade cepip to read it.")
        if not {"params", "summary", "status", "contents", "tables", "fingerprint", "n_obs"} <= self.entry.keys():
            raise MissingError(f"`.uns[{key!r}]` is incomplete, as after `concat`. Run `cepip.tl.{kind}` again.")

    @cached_property
    def params(self) -> dict[str, Any]:
        """The settings, as plain Python values."""
        return _plain(self.entry["params"])

    @cached_property
    def subsets(self) -> list[str]:
        """The subsets' names."""
        return self.entry["summary"]["subset"].tolist()

    @cached_property
    def steps(self) -> list[str]:
        """The steps that have run."""
        return self.entry["status"]["step"].unique().tolist()

    @cached_property
    def gois(self) -> set[str]:
        """The GOIs of an analysis or a screen."""
        return {self.params["goi"]} if self.kind == slots.FIT else set(self.table("ranking", columns=["goi"])["goi"])

    @cached_property
    def donor_labels(self) -> pd.Index | None:
        """The donors, in the order of their codes."""
        donors = self.entry["tables"].get("donors")
        return None if donors is None else donors["donor"].cat.categories

    @cached_property
    def all_donors(self) -> Any:
        """Those donors, followed by any without cells that the user gave totals for."""
        shares = self.entry["tables"].get("donor_shares")
        return self.donor_labels if shares is None else shares["donor"].cat.categories

    def require(self, *steps: str) -> None:
        """Name the function to run if a step is missing."""
        for step in steps:
            if step not in self.steps:
                raise MissingError(f"The result {self.key!r} has no such step yet. Run `cepip.tl.{step}` first.")

    def require_donors(self) -> pd.Index:
        """Return the donors, or say how to get them."""
        if self.donor_labels is None:
            raise InputError(f"The result {self.key!r} has no donors. Rerun `cepip.tl.cepip` with `donor_key`.")
        return self.donor_labels

    def require_groups(self) -> None:
        """Name the functions to run if CMRF was asked for, and has yet to give its Module."""
        if self.entry["uses_cmrf"]:
            self.require("inflection_point", "skcs", "band", "cmrf")

    @cached_property
    def cell_values(self) -> list[str]:
        """The names of the stored per-cell values."""
        contents = self.entry["contents"]
        names = contents["name"][contents["slot"] == "cells"].tolist()
        return [*names, "group"] if ("cell_class" if self.entry["uses_cmrf"] else "ip_side") in names else names

    def pick(self, subset: object | None) -> str:
        """Resolve a user's `subset`, which may be left out if there is only one."""
        if subset is None and len(self.subsets) == 1:
            return self.subsets[0]
        if str(subset) not in self.subsets:
            raise MissingError(f"Choose a `subset` of the result {self.key!r}: {listing(self.subsets, 30)}.")
        return str(subset)

    def status(self, step: str, subset: str) -> str:
        """Return "ok", or why a step stopped."""
        rows = self.table("status", subset)
        return rows["status"][rows["step"] == step].iloc[0]

    def has(self, name: str) -> bool:
        """Whether a table is stored."""
        return name in self.entry["tables"]

    def table(self, name: str, subset: object | None = None, columns: Iterable[str] = ()) -> pd.DataFrame:
        """Return a copy of a table with plain text columns. If no subset got that far, it is empty, with `columns`."""
        frame = self.entry[name] if name in {"summary", "status"} else self.entry["tables"].get(name)
        if frame is None:
            return pd.DataFrame(columns=["subset", *columns])
        if subset is not None:
            frame = frame[frame["subset"] == self.pick(subset)]
        plain = {
            label: np.asarray(values) if isinstance(values.dtype, pd.CategoricalDtype) else values.array
            for label, values in frame.items()
        }
        return pd.DataFrame(plain, copy=True)

    def colors(self, name: str) -> dict[str, str]:
        """Return the colour of each label, with the user's changes to `<column>_colors`."""
        colors = dict(LABELS[name])
        chosen = in_memory(self.adata.uns.get(slots.colors_name(self.key, name)))
        if chosen is not None:
            # Subsetting drops unused categories, and their colours with them.
            in_obs = slots.obs_name(self.key, name) in self.adata.obs.columns
            labels = self._column(name).cat.categories if in_obs else colors
            colors |= {label: color for label, color in zip(labels, chosen, strict=False) if label in colors}
        return colors

    @cached_property
    def per_cell(self) -> pd.DataFrame:
        """`.obsm[key]`."""
        frame = in_memory(self.adata.obsm.get(self.key))
        if not isinstance(frame, pd.DataFrame) or "subset" not in frame:
            raise MissingError(f"`.obsm[{self.key!r}]` is gone. Run `cepip.tl.fit` again.")
        return frame

    @cached_property
    def subset_codes(self) -> Ints:
        """Each cell's subset, or −1 if it was not analysed."""
        return _codes(self.per_cell["subset"], self.subsets)

    @cached_property
    def rows(self) -> dict[str, Ints]:
        """The positions of each subset's analysed cells."""
        return dict(zip(self.subsets, split_by_code(self.subset_codes, len(self.subsets)), strict=True))

    def positions(self, subset: object | None = None) -> Ints:
        """Return where the analysed cells are: one subset's, or all."""
        return np.flatnonzero(self.subset_codes >= 0) if subset is None else self.rows[self.pick(subset)]

    def cells(self, subset: object | None = None) -> dict[str, Array]:
        """Return the per-cell values of those cells, with labels as codes."""
        at = self.positions(subset)
        return {name: self.values(name)[at] for name in self.cell_values} | {"subset": self.subset_codes[at]}

    def _column(self, name: str) -> pd.Series:
        in_obs = name in slots.OBS_COLUMNS
        frame, label = (self.adata.obs, slots.obs_name(self.key, name)) if in_obs else (self.per_cell, name)
        if label not in frame.columns:
            raise MissingError(f"The stored column {label!r} is gone. Run `cepip.tl.fit` and the later steps again.")
        return column(frame, label, "key")

    def values(self, name: str) -> Array:
        """Return a per-cell value for all cells, with labels as codes."""
        values = self._column(name)
        if name == "donor":
            return _codes(values, self.donor_labels)
        if name not in LABELS:
            # An outer `concat` turns booleans into objects or nullable booleans.
            return values.to_numpy() if values.dtype.kind == "f" else values.to_numpy(bool, na_value=False)
        codes = _codes(values, LABELS[name])
        if np.any((codes < 0) & values.notna().to_numpy()):
            raise InputError(
                f"The labels of `{slots.obs_name(self.key, name)}` were changed. Rename them in a copy of the "
                f"column, and restore these: {listing(LABELS[name])}."
            )
        return codes.astype(np.int8)

    def check_same_cells(self) -> None:
        """Refuse to go on from a result that was computed on other cells."""
        if self.kind == slots.FIT:
            analysed = self.subset_codes >= 0
            found = fingerprint(self.values("x")[analysed], self.values("y")[analysed]) if analysed.any() else 0
        else:
            found = names_fingerprint(self.adata)
        if (found, self.adata.n_obs) != (self.entry["fingerprint"], self.entry["n_obs"]):
            first = "`cepip.tl.fit` (or `cepip.tl.cepip`)" if self.kind == slots.FIT else f"`cepip.tl.{self.kind}`"
            raise InputError(
                f"The result {self.key!r} was computed on other cells: the object has since been subsetted, "
                f"reordered or concatenated. Rerun {first} on it first."
            )

    def runs(self, tables: Iterable[str] = ()) -> dict[str, Run]:
        """Rebuild each subset's run, with the tables named, for a later step."""
        self.check_same_cells()
        cells = {name: self.values(name) for name in self.cell_values}
        runs = {
            row["subset"]: Run({name: values[self.rows[row["subset"]]] for name, values in cells.items()}, row)
            for row in self.table("summary").to_dict("records")
        }
        for subset, step, status in self.entry["status"][["subset", "step", "status"]].itertuples(index=False):
            runs[subset].status[step] = status
        for name in filter(self.has, tables):
            frame = self.entry["tables"][name]
            columns = {
                label: values.cat.codes.to_numpy(np.int64) if label == "donor" else np.asarray(values)
                for label, values in frame.items()
            }
            rows = split_by_code(_codes(frame["subset"], self.subsets), len(runs))
            for run, at in zip(runs.values(), rows, strict=True):
                run.tables[name] = {label: values[at] for label, values in columns.items()}
        return runs


def _codes(values: pd.Series, labels: Any) -> Ints:
    """Code by label, since subsetting renumbers categories."""
    categorical = values.astype("category").array
    return np.append(pd.Index(list(labels)).get_indexer(categorical.categories), -1)[categorical.codes]


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return value.tolist() if hasattr(value, "tolist") else value
