"""Writing results: everything is built first, and then put in at once or not at all.

`.obsm[key]` and `.uns[key]` are the record. `.obs` holds copies for the user, which are never read back. A step writes
only its own columns, and removes only what was written here.
"""

import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.arrays import Array, Floats, Ints
from .._core.labels import LABELS, final_groups
from .._read.expression import NORMALISED_LAYER
from .._read.frames import from_codes, in_memory
from .._runtime.errors import InputError
from . import checksum, migrate
from .entry import Done
from .schema import DEFAULT_KEYS, EMBEDDINGS, Kind, colors_name, obs_name, obsm_name
from .stored import Stored, check_is_anndata, is_result, label_colors, label_order, result_keys


@dataclass(frozen=True)
class Target:
    """Where a result is to go. One that it could not be written to is refused before any work."""

    adata: AnnData
    key: str
    kind: Kind
    copy: bool

    def __post_init__(self) -> None:
        check_is_anndata(self.adata)
        if not isinstance(self.key, str) or not self.key.strip(".") or {"/", "\\"} & set(self.key):
            raise InputError(
                f"`key_added={self.key!r}` could not be saved to h5ad or zarr. Use a name without a slash."
            )
        if self.adata.isbacked and self.adata.is_view:
            raise InputError("A view of a backed AnnData cannot be written to. Pass the whole object, with `mask_obs`.")
        if self.adata.isbacked and self.copy:
            raise InputError("A backed AnnData cannot be copied. Pass `copy=False`: the file on disk is not changed.")
        if self.key in self.adata.uns and not is_result(self.adata.uns[self.key], self.kind):
            raise _taken(f".uns[{self.key!r}]")
        if self.kind == "fit" and self.key in self.adata.obsm and "subset" not in self._record_columns():
            raise _taken(f".obsm[{self.key!r}]")
        is_ours = self.key in self.adata.uns or self.key == DEFAULT_KEYS["programs"]  # `concat` drops `.uns`
        if self.kind == "programs" and self.key in self.adata.obsm and not is_ours:
            raise _taken(f".obsm[{self.key!r}]")

    def _record_columns(self) -> list[str]:
        return [str(name).removesuffix("_") for name in getattr(self.adata.obsm.get(self.key), "columns", ())]

    def _our_columns(self) -> set[str]:
        """Return the per-cell values whose columns of `.obs` are ours. `concat` keeps `.obsm`, so that tells."""
        if "ep" in (recorded := set(self._record_columns())):
            return recorded
        if is_result(self.adata.uns.get(self.key), "fit"):  # of format 1, or without its `.obsm`
            return set(Stored(self.adata, self.key).cell_values)
        intact = set(migrate.intact_columns(self.adata, self.key))
        return intact if {"ep", "trep"} <= intact else set()

    def check_columns(self, names: Iterable[str]) -> None:
        """Refuse to write per-cell values over columns of the user's."""
        for name in sorted(set(names) - self._our_columns()):
            if obs_name(self.key, name) in self.adata.obs.columns:
                raise _taken(f".obs[{obs_name(self.key, name)!r}]")

    def write(
        self, entry: dict[str, Any], checksums: Mapping[str, Floats], scores: pd.DataFrame | None = None
    ) -> AnnData | None:
        """Store a result whose only per-cell values, if any, are scores."""
        about = {"n_obs": self.adata.n_obs, "n_vars": self.adata.n_vars}
        entry = about | entry | {"checksums": {"cells": checksum.of_names(self.adata), **checksums}}
        return self._commit(uns={self.key: entry}, obs={}, obsm={} if scores is None else {self.key: scores})

    def write_analysis(
        self,
        entry: dict[str, Any],
        checksums: Mapping[str, Floats],
        steps: Sequence[Done],
        rows: Mapping[str, Ints],
        *,
        copied: Collection[str],
        earlier: Stored | None,
    ) -> AnnData | None:
        """Store an analysis. `rows` has each subset's analysed cells, and `copied` all names that can be in `.obs`."""
        adata, key, contents = self.adata, self.key, entry["contents"]
        new = _spread(steps, rows, adata.n_obs)
        names = contents["name"][contents["slot"].isin(["obs", "cells"])]
        cells = {name: earlier.values(name) if earlier and name not in new else new[name] for name in names}
        cells["subset"] = np.full(adata.n_obs, -1, np.int32)
        for code, at in enumerate(rows.values()):
            cells["subset"][at] = code
        uses_cmrf = bool(entry.get("uses_cmrf") or (entry["status"]["step"] == "band").any())
        trep = cells.get("ip_trep", cells.get("trep", np.empty(0, bool)))
        if (
            groups := final_groups(cells.get("ip_side"), trep, cells.get("cell_class"), uses_cmrf=uses_cmrf)
        ) is not None:
            cells["group"] = groups
            if new.keys() & {"ip_side", "cell_class"}:
                new["group"] = groups

        levels: dict[str, Any] = {**LABELS, "subset": list(rows)}
        if "donor" in cells:
            levels["donor"] = entry["tables"]["donors"]["donor"].cat.categories
        record: dict[str, Any] = {
            name: from_codes(values, levels[name]) if name in levels else values for name, values in cells.items()
        }
        copies = {name: record[name].copy() for name in new if name in copied}
        changes = dict.fromkeys((self._our_columns() & set(copied)) - record.keys()) | copies
        identity = checksums.get("cells", checksum.checksum(cells[axis] for axis in "xy" if axis in cells))
        about = {"n_obs": adata.n_obs, "n_vars": adata.n_vars, "uses_cmrf": uses_cmrf}
        uns: dict[str, Any] = {key: entry | about | {"checksums": {**checksums, "cells": identity}}}
        for name in changes.keys() & LABELS.keys():
            colors, order = label_colors(adata, key, name), label_order(adata, key, name)
            if name in copies and set(order) == set(colors):
                changes[name], colors = (
                    copies[name].reorder_categories(order),
                    {label: colors[label] for label in order},
                )
            is_needed = name in copies or colors != LABELS[name]  # the user's colours wait for the next run
            uns[colors_name(key, name)] = np.array(list(colors.values()), object) if is_needed else None
        return self._commit(
            uns=uns,
            obs={obs_name(key, name): values for name, values in changes.items()},
            obsm={key: pd.DataFrame(record, adata.obs_names, copy=False)},
        )

    def _commit(self, *, uns: dict[str, Any], obs: dict[str, Any], obsm: dict[str, pd.DataFrame]) -> AnnData | None:
        """Set the given entries, and remove those given as None."""
        target = self.adata.copy() if self.copy else self.adata
        for frame in obsm.values():
            frame.columns = pd.Index([obsm_name(name, frame.index.name) for name in frame.columns], dtype=object)
        old_obs: Any = target.obs
        old_uns, old_obsm = dict(target.uns), {key: target.obsm.get(key) for key in obsm}
        if target.is_view:  # this makes it an object of its own, with anndata's warning that the parent is spared
            target.uns[self.key] = uns[self.key]
        try:
            if obs:
                frame = in_memory(target.obs).copy(deep=False)
                _update(frame, obs)
                target.obs = frame
            _update(target.obsm, obsm)
            _update(target.uns, uns)
        except BaseException:
            target.obs, target.uns = old_obs, old_uns
            _update(target.obsm, old_obsm)
            raise
        return target if self.copy else None


def _taken(place: str) -> InputError:
    return InputError(f"`{place}` holds something else, and would be replaced. Rename it, or pass another `key_added`.")


def _spread(steps: Sequence[Done], rows: Mapping[str, Ints], n_obs: int) -> dict[str, Array]:
    """Put every subset's per-cell values in their places among all cells."""
    cells: dict[str, Array] = {}
    for slot, name, by_subset in (written for step in steps for written in step.written()):
        for at, values in zip(rows.values(), by_subset if slot in {"obs", "cells"} else (), strict=False):
            if values is not None:
                if name not in cells:
                    cells[name] = np.full(n_obs, {"f": np.nan, "b": False, "i": -1}[values.dtype.kind], values.dtype)
                cells[name][slice(None) if at.size == n_obs else at] = values
    return cells


def _update(mapping: Any, changes: Mapping[str, Any]) -> None:
    for name, value in changes.items():
        if value is not None:
            mapping[name] = value
        elif name in mapping:
            del mapping[name]


def detached(adata: AnnData) -> AnnData:
    """Return an object that shares the matrices, and can be written to without changing the original."""
    raw = None if adata.raw is None else {"X": adata.raw.X, "var": adata.raw.var}
    layers = {name: layer for name, layer in adata.layers.items() if name is not None}
    ours = [*result_keys(adata, "fit"), *result_keys(adata, "programs"), NORMALISED_LAYER]
    kept = [key for key in adata.obsm if key in ours or key.removeprefix("X_") in EMBEDDINGS]
    obsm = {key: in_memory(adata.obsm[key]) for key in kept}
    obs, var = in_memory(adata.obs).copy(), in_memory(adata.var).copy()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*names are not unique")
        return AnnData(adata.X, obs, var, dict(adata.uns), obsm=obsm, layers=layers, raw=raw)
