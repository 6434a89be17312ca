"""Writing results: everything is built first, and then put in at once or not at all."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.arrays import Array, Ints
from .._core.errors import InputError
from .._core.labels import LABELS, final_groups
from .._read.frames import from_codes, in_memory
from . import slots
from .record import Outputs
from .stored import Stored, fingerprint, is_result, names_fingerprint, result_keys


def check_writable(adata: AnnData, key: str, kind: str, *, copy: bool) -> None:
    """Refuse, before any work, a key or an object that the result could not be written to."""
    if not isinstance(adata, AnnData):
        raise InputError(f"`adata` must be an AnnData, not a {type(adata).__name__}.")
    if not isinstance(key, str) or not key.strip(".") or {"/", "\\"} & set(key):
        raise InputError(f"`key_added={key!r}` could not be saved to h5ad or zarr. Use a name without a slash.")
    if adata.isbacked and adata.is_view:
        raise InputError("A view of a backed AnnData cannot be written to. Pass the whole object, with `mask_obs`.")
    if adata.isbacked and copy:
        raise InputError("A backed AnnData cannot be copied. Pass `copy=False`: the file on disk is not changed.")
    if is_result(adata.uns.get(key), kind):
        return
    taken = [f".uns[{key!r}]"] if key in adata.uns else []
    # `concat` drops `.uns` and keeps the columns, which are still ours to replace.
    if kind == slots.FIT and not {slots.obs_name(key, "ep"), slots.obs_name(key, "trep")} <= set(adata.obs.columns):
        if key in adata.obsm and "subset" not in getattr(adata.obsm[key], "columns", ()):
            taken.append(f".obsm[{key!r}]")
        names = (slots.obs_name(key, name) for name in slots.OBS_COLUMNS)
        taken += [f".obs[{name!r}]" for name in names if name in adata.obs.columns]
    if taken:
        raise InputError(f"`{taken[0]}` holds something else, and would be replaced. Pass another `key_added`.")


def detached(adata: AnnData) -> AnnData:
    """Return an object that shares the matrices, and can be written to without changing the original."""
    raw = None if adata.raw is None else {"X": adata.raw.X, "var": adata.raw.var}
    layers = {name: layer for name, layer in adata.layers.items() if name is not None}
    obsm = {key: in_memory(adata.obsm[key]) for key in result_keys(adata, slots.FIT) if key in adata.obsm}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*names are not unique")
        return AnnData(
            adata.X,
            in_memory(adata.obs).copy(),
            in_memory(adata.var).copy(),
            dict(adata.uns),
            obsm=obsm,
            layers=layers,
            raw=raw,
        )


def write_entry(adata: AnnData, key: str, entry: dict[str, Any], *, copy: bool) -> AnnData | None:
    """Store a result that has no per-cell values."""
    return _commit(
        adata,
        uns={key: {"n_obs": adata.n_obs, "n_vars": adata.n_vars, "fingerprint": names_fingerprint(adata)} | entry},
        obs={},
        obsm={},
        copy=copy,
    )


def write_analysis(
    adata: AnnData,
    key: str,
    entry: dict[str, Any],
    outputs: Outputs,
    rows: Mapping[str, Ints],
    *,
    earlier: Stored | None,
    copy: bool,
) -> AnnData | None:
    """Store the method's steps. `rows` has the positions of each subset's cells."""
    contents = entry["contents"]
    new = _spread(outputs, rows, adata.n_obs)
    names = contents["name"][contents["slot"] == "cells"]
    cells = {name: new[name] if name in new else earlier.values(name) for name in names}  # type: ignore[union-attr]
    if earlier is None:
        cells["subset"] = np.full(adata.n_obs, -1, np.int32)
        for code, (subset, steps) in enumerate(outputs.items()):
            if steps["fit"].cells:
                cells["subset"][rows[subset]] = code
        analysed = cells["subset"] >= 0
        entry["n_obs"], entry["n_vars"] = adata.shape
        entry["fingerprint"] = fingerprint(*(cells[axis][analysed] for axis in "xy" if axis in cells))
    else:
        cells["subset"] = earlier.subset_codes
    entry["uses_cmrf"] = entry.get("uses_cmrf", False) or bool((entry["status"]["step"] == "band").any())
    if (groups := final_groups(cells, uses_cmrf=entry["uses_cmrf"])) is not None:
        cells["group"] = groups

    levels: dict[str, Any] = {**LABELS, "subset": list(outputs)}
    if "donor" in cells:
        levels["donor"] = entry["tables"]["donors"]["donor"].cat.categories
    columns = {name: from_codes(values, levels[name]) if name in levels else values for name, values in cells.items()}
    uns: dict[str, Any] = {key: entry}
    for name in LABELS.keys() & slots.OBS_COLUMNS:
        chosen = adata.uns.get(slots.colors_name(key, name), ())
        is_whole = len(chosen) == len(LABELS[name])
        colors = np.array(in_memory(chosen) if is_whole else list(LABELS[name].values()), object)
        uns[slots.colors_name(key, name)] = colors if name in columns else None
    obs = {slots.obs_name(key, name): columns.pop(name, None) for name in slots.OBS_COLUMNS}
    return _commit(adata, uns=uns, obs=obs, obsm={key: pd.DataFrame(columns, adata.obs_names, copy=False)}, copy=copy)


def _spread(outputs: Outputs, rows: Mapping[str, Ints], n_obs: int) -> dict[str, Array]:
    """Put every subset's per-cell values in their places among all cells."""
    cells: dict[str, Array] = {}
    for subset, steps in outputs.items():
        at = slice(None) if rows[subset].size == n_obs else rows[subset]
        for output in steps.values():
            for name, values in output.cells.items():
                if name not in cells:
                    cells[name] = np.full(n_obs, {"f": np.nan, "b": False, "i": -1}[values.dtype.kind], values.dtype)
                cells[name][at] = values
    return cells


def _commit(
    adata: AnnData, *, uns: dict[str, Any], obs: dict[str, Any], obsm: dict[str, pd.DataFrame], copy: bool
) -> AnnData | None:
    """Set the given entries, and remove those given as None."""
    target = adata.copy() if copy else adata
    if target.is_view:
        target.uns = dict(target.uns)  # a setter makes it an object of its own, which spares the parent
    old_obs, old_uns, old_obsm = target.obs, dict(target.uns), {key: target.obsm.get(key) for key in obsm}
    try:
        if obs:
            frame = in_memory(old_obs).copy(deep=False)
            _update(frame, obs)
            target.obs = frame
        _update(target.obsm, obsm)
        _update(target.uns, uns)
    except BaseException:
        target.obs, target.uns = old_obs, old_uns
        _update(target.obsm, old_obsm)
        raise
    return target if copy else None


def _update(mapping: Any, changes: Mapping[str, Any]) -> None:
    for name, value in changes.items():
        if value is not None:
            mapping[name] = value
        elif name in mapping:
            del mapping[name]
