"""Reading results back."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.arrays import Array, Floats, Ints
from .._core.labels import LABELS
from .._read.expression import NORMALISED_LAYER, Expression
from .._read.frames import column, in_memory
from .._read.population import split_by_code
from .._runtime.arguments import conform
from .._runtime.errors import InputError, MissingError, Status, arg, listing
from . import checksum, migrate
from .schema import DEFAULT_KEYS, FORMAT_VERSION, Kind, Result, colors_name, obs_name

R = TypeVar("R", bound=Result)


def check_is_anndata(adata: object) -> None:
    """Refuse any other object."""
    conform("adata", adata, AnnData)


def is_result(entry: object, kind: str) -> bool:
    """Whether an entry of `.uns` is a result of this kind."""
    return isinstance(entry, dict) and "format_version" in entry and entry.get("kind") == kind


def result_keys(adata: AnnData, kind: Kind) -> list[str]:
    """Return the keys that hold a kind of result."""
    return [key for key, entry in adata.uns.items() if is_result(entry, kind)]


def own_columns(adata: AnnData, names: Iterable[str]) -> set[str]:
    """Return the columns of `.obs` that copies of some per-cell values would have, for every analysis."""
    return {obs_name(key, name) for name in names for key in result_keys(adata, "fit")}


def default_key(adata: AnnData, kinds: Sequence[Kind]) -> str:
    """Return the first kind's usual key or, if that holds none of these kinds, the key of the only result that does."""
    keys, usual = [key for kind in kinds for key in result_keys(adata, kind)], DEFAULT_KEYS[kinds[0]]
    if usual in keys or not keys:
        return usual
    if len(keys) > 1:
        raise MissingError(f"Several stored results fit. Pass as {arg('key')} one of {listing(keys)}.")
    return keys[0]


def open_result(adata: AnnData, key: str | None, kinds: Sequence[Kind] = tuple(DEFAULT_KEYS)) -> "Stored":
    """Open whichever of some kinds of result a key holds."""
    check_is_anndata(adata)
    key = default_key(adata, kinds) if key is None else key
    held = [kind for kind in kinds if is_result(adata.uns.get(key), kind)]
    expected = [kind for kind in kinds if DEFAULT_KEYS[kind] == key]
    return Stored(adata, key, [*held, *expected, *kinds][0])


def find_screen(adata: AnnData, key: str | None, goi: str | None = None) -> "Stored":
    """Open the result that has the partners: by default that of `tl.screen`, or else `tl.cepip`'s for its own GOI."""
    if key is not None:
        return open_result(adata, key, ("screen", "fit"))
    kinds: tuple[Kind, ...] = ("screen", "fit")
    defaults = ((DEFAULT_KEYS[kind], kind) for kind in kinds)
    results = [Stored(adata, name, kind) for name, kind in defaults if is_result(adata.uns.get(name), kind)]
    with_goi = [stored for stored in results if goi is not None and stored.gene_label(goi) in stored.gois]
    return [*with_goi, *results][0] if results else Stored(adata, DEFAULT_KEYS["screen"], "screen")


def open_screen(adata: AnnData, key: str | None, goi: str | None = None) -> "Stored":
    """Open that result, which must come from a screen."""
    stored = find_screen(adata, key, goi)
    if stored.kind == "fit" and stored.params["screen"] is None:
        raise MissingError(f"The result {stored.key!r} was given its partners. Run `cepip.tl.screen` first.")
    return stored


def label_order(adata: AnnData, key: str, name: str) -> list[str]:
    """Return the labels as their copy in `.obs` has them: users reorder them, and subsetting drops some."""
    copy = column(adata.obs, obs_name(key, name), "key") if obs_name(key, name) in adata.obs.columns else None
    return list(getattr(getattr(copy, "dtype", None), "categories", LABELS[name]))


def label_colors(adata: AnnData, key: str, name: str) -> dict[str, str]:
    """Return the colour of each label, with the user's changes to `<column>_colors`."""
    colors, labels = dict(LABELS[name]), label_order(adata, key, name)
    chosen = in_memory(adata.uns.get(colors_name(key, name), ()))
    if len(labels) != len(chosen):
        return colors
    return colors | {label: color for label, color in zip(labels, chosen, strict=True) if label in colors}


class Stored:
    """The result under one key."""

    def __init__(self, adata: AnnData, key: str | None, kind: Kind = "fit") -> None:
        check_is_anndata(adata)
        key = default_key(adata, [kind]) if key is None else key
        if not is_result(adata.uns.get(key), kind):
            first = "`cepip.tl.cepip` or `cepip.tl.fit`" if kind == "fit" else f"`cepip.tl.{kind}`"
            others = result_keys(adata, kind)
            hint = f", or pass as `key` one of {listing(others)}" if others else ""
            raise MissingError(f"`.uns[{key!r}]` holds no result of the kind {kind!r}. Run {first} first{hint}.")
        self.adata, self.key, self.kind = adata, key, kind
        entry: dict[str, Any] = in_memory(adata.uns[key])
        if entry["format_version"] > FORMAT_VERSION:
            raise InputError(f"`.uns[{key!r}]` was written by a later release of cepip. Upgrade cepip to read it.")
        own = {"fingerprint"} if entry["format_version"] == 1 else {"checksums", "model"}
        if not {"params", "summary", "status", "contents", "tables", "n_obs", *own} <= entry.keys():
            raise MissingError(f"`.uns[{key!r}]` is incomplete, as after `concat`. Run `cepip.tl.{kind}` again.")
        self._split: dict[str, list[dict[str, Array]]] = {}
        self._format_1_fingerprint: int | None = entry.get("fingerprint")
        self.entry = migrate.upgrade_entry(entry) if entry["format_version"] == 1 else migrate.with_units(entry)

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
        if self.kind == "programs":
            return set(self.table("program_genes", columns=["gene"])["gene"])
        return {self.params["goi"]} if self.kind == "fit" else set(self.table("ranking", columns=["goi"])["goi"])

    @cached_property
    def genes(self) -> Expression | None:
        """What names the genes as this result does. None if their annotations have been dropped since."""
        layer, use_raw = self.params["layer"], self.params["use_raw"]
        has_own_genes = layer == NORMALISED_LAYER and layer in self.adata.uns  # those of `.raw`, if it had the counts
        with suppress(MissingError):
            source = Expression(self.adata, layer if has_own_genes else None, use_raw, self.params["gene_symbols"])
            return source if source.names.size else None
        return None

    @cached_property
    def _labels_by_id(self) -> dict[str, str]:
        if not self.params["gene_symbols"] or self.genes is None:
            return {}
        return dict(zip(self.genes.ids, self.genes.labels, strict=True))

    def gene_label(self, name: str) -> str:
        """Return what this result calls a gene that may be named by its id."""
        return self._labels_by_id.get(name, name)

    def var_names_of(self, labels: Iterable[str]) -> list[str]:
        """Return what `var_names` call some of this result's genes."""
        ids = {label: name for name, label in self._labels_by_id.items()}
        return [ids.get(label, label) for label in labels]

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
                message = f"The result {self.key!r} has no such step yet. Run `cepip.tl.{step}` first."
                if self.is_projected:
                    message += " This is a projection, so run a step that fits anything on the reference."
                raise MissingError(message)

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
        names = contents["name"][contents["slot"].isin(["obs", "cells"])].tolist()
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
        rows = self.entry["status"]
        return rows["status"][(rows["subset"] == subset) & (rows["step"] == step)].iloc[0]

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

    def step_table(self, step: str, name: str, subset: object | None, columns: str) -> pd.DataFrame:
        """Return a table of a step that must have run."""
        self.require(step)
        return self.table(name, subset, columns.split())

    def step_summary(self, step: str, subset: object | None) -> pd.DataFrame:
        """Return the summary, with the status of a step that must have run."""
        statuses = self.step_table(step, "status", subset, "")
        return self.table("summary", subset).assign(status=statuses["status"][statuses["step"] == step].to_numpy())

    def colors(self, name: str) -> dict[str, str]:
        """Return the colour of each label."""
        return label_colors(self.adata, self.key, name)

    def _in_obsm(self) -> Any:
        """Load a lazy frame in its place, so that later calls find it in memory."""
        adata = self.adata
        frame = in_memory(held := adata.obsm.get(self.key))
        is_loaded = frame is not held and isinstance(frame, pd.DataFrame)
        if is_loaded and not adata.is_view and frame.index.equals(adata.obs_names):
            adata.obsm[self.key] = frame
        return frame

    @cached_property
    def per_cell(self) -> pd.DataFrame:
        """The record in `.obsm[key]`."""
        frame = self._in_obsm()
        if isinstance(frame, pd.DataFrame):
            frame = pd.DataFrame({str(name).removesuffix("_"): values for name, values in frame.items()}, copy=False)
        if not isinstance(frame, pd.DataFrame) or "subset" not in frame:
            raise MissingError(f"`.obsm[{self.key!r}]` is gone. Run `cepip.tl.fit` again.")
        return frame if self._format_1_fingerprint is None else migrate.upgrade_cells(self, frame)

    @property
    def scores(self) -> pd.DataFrame:
        """The programs' scores in `.obsm[key]`."""
        if not isinstance(frame := self._in_obsm(), pd.DataFrame):
            raise MissingError(f"`.obsm[{self.key!r}]` is gone. Run `cepip.tl.programs` again.")
        return frame

    @cached_property
    def subset_codes(self) -> Ints:
        """Each cell's subset, or −1 if it was not analysed."""
        codes = _codes(self.per_cell["subset"], self.subsets)
        if np.count_nonzero(codes >= 0) > self.entry["summary"]["n_cells"].sum():  # as after `concat`
            raise self._other_cells()
        return codes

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

    def values(self, name: str) -> Array:
        """Return a per-cell value for all cells, with labels as codes."""
        if name not in self.per_cell:
            raise MissingError(
                f"The stored column {name!r} is gone, or was changed. Run `cepip.tl.fit` and the later steps again."
            )
        values = self.per_cell[name]
        if name == "donor":
            return _codes(values, self.donor_labels)
        if name in LABELS:
            return _codes(values, LABELS[name]).astype(np.int8)
        # An outer `concat` turns booleans into objects or nullable booleans.
        return values.to_numpy() if values.dtype.kind == "f" else values.to_numpy(bool, na_value=False)

    @property
    def is_split(self) -> bool:
        """Whether `groupby` made subsets. In a comparison it names the two groups instead."""
        return self.params.get("groupby") is not None and self.kind != "diff_cscore"

    @property
    def is_projected(self) -> bool:
        """Whether it was learned from other cells."""
        return "project" in self.steps

    def results(self, step: str, kind: type[R], subset: str | None = None) -> dict[str, R]:
        """Rebuild what a step found in each subset or, without the per-cell values, in one."""
        statuses = self.entry["status"][self.entry["status"]["step"] == step]
        columns: dict[str, list[Any]] = {"status": [*map(Status, statuses["code"], statuses["status"])]}
        for field, (slot, name) in kind.places().items():
            if slot in {"obs", "cells"}:
                if subset is None and name in self.cell_values:
                    values = self.values(name)
                    columns[field] = [values[at] for at in self.rows.values()]
            elif name in self.entry[slot]:
                columns[field] = self._by_subset(name) if slot == "tables" else self.entry[slot][name].tolist()
        rows = {level: row for row, level in enumerate(self.subsets) if subset in {None, level}}
        return {level: kind(**{name: values[row] for name, values in columns.items()}) for level, row in rows.items()}

    def _by_subset(self, table: str) -> list[dict[str, Array]]:
        if table not in self._split:
            frame = self.entry["tables"][table]
            columns = {
                name: values.cat.codes.to_numpy(np.int64) if name == "donor" and len(values) else np.asarray(values)
                for name, values in frame.items()
                if name != "subset"
            }
            rows = split_by_code(_codes(frame["subset"], self.subsets), len(self.subsets))
            self._split[table] = [{name: values[at] for name, values in columns.items()} for at in rows]
        return self._split[table]

    @cached_property
    def checksums(self) -> dict[str, Floats]:
        """Of the cells and of each input that a later step may read again."""
        if self._format_1_fingerprint is None:
            return self.entry["checksums"]
        return migrate.upgrade_checksums(self, self._format_1_fingerprint)

    def cells_checksum(self) -> Floats:
        """Identify the cells at hand: by the record's own values, or else by their names."""
        if self.kind != "fit":
            return checksum.of_names(self.adata)
        return checksum.checksum(self.values(axis) for axis in "xy" if axis in self.cell_values)

    def is_unchanged(self, part: str, found: Floats) -> bool:
        """Whether an input's checksum is still the one that was stored."""
        return part in self.checksums and checksum.agree(self.checksums[part], found)

    def is_of_these_cells(self) -> bool:
        """Whether the object still has the cells that the result was computed on, in their order."""
        return self.adata.n_obs == self.entry["n_obs"] and self.is_unchanged("cells", self.cells_checksum())

    def check_same_cells(self) -> None:
        """Refuse to go on from a result that was computed on other cells."""
        if not self.is_of_these_cells():
            raise self._other_cells()

    def _other_cells(self) -> InputError:
        return InputError(
            f"The result {self.key!r} was computed on other cells: the object has since been subsetted, "
            f"reordered or concatenated. Rerun {self._start} on it first."
        )

    def check_same_columns(self, argument: str, names: list[str], cells: Ints | slice = slice(None)) -> None:
        """Refuse to read columns of `.obs` again if they have changed."""
        if names and not self.is_unchanged(argument, checksum.of_columns(self.adata, names, argument, cells)):
            raise InputError(
                f"{arg(argument)}: the values of {listing(names)} have changed since the result {self.key!r} was "
                f"computed. Restore them, or rerun {self._start}."
            )

    @property
    def _start(self) -> str:
        return "`cepip.tl.fit` (or `cepip.tl.cepip`)" if self.kind == "fit" else f"`cepip.tl.{self.kind}`"


def _codes(values: pd.Series, labels: Any) -> Ints:
    """Code by label, since subsetting renumbers categories."""
    categorical = values.array if isinstance(values.dtype, pd.CategoricalDtype) else pd.Categorical(values)
    codes = {label: code for code, label in enumerate(labels)}
    return np.array([*(codes.get(label, -1) for label in categorical.categories.tolist()), -1])[categorical.codes]


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return value.tolist() if hasattr(value, "tolist") else value
