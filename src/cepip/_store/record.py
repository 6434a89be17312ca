"""Turning the outputs of steps into the entry of `.uns`, which must survive h5ad and zarr."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from .._core.steps.run import METHOD_STEPS, OK, Output, Table, stack
from .._core.trust.verdict import verdict
from .._read.frames import from_codes, text_categorical
from . import slots
from .stored import Stored

Outputs = Mapping[str, Mapping[str, Output]]
"""By subset, then by step."""


def build_entry(
    kind: str,
    outputs: Outputs,
    params: Mapping[str, Mapping[str, Any]],
    *,
    donor_labels: pd.Index | None = None,
    earlier: Stored | None = None,
    outdated: Iterable[str] = (),
) -> dict[str, Any]:
    """Return a fresh entry: what still holds of an earlier one, and the new steps with their `params`."""
    entry, summary, status, contents, warnings = _carry_over(earlier, set(outdated))
    for step, settings in params.items():
        # The method's own settings lie flat; the other steps reuse names such as `min_donors`.
        named = dict(settings) if step in METHOD_STEPS or step == kind else {step: dict(settings)}
        entry["params"] |= _storable(named)
        done = {subset: steps[step] for subset, steps in outputs.items()}
        names = {
            "params": list(named),
            **{
                slot: list(dict.fromkeys(name for output in done.values() for name in getattr(output, slot)))
                for slot in ("cells", "summary", "tables")
            },
        }
        contents += [(step, slot, name) for slot, listed in names.items() for name in listed]
        for name in names["summary"]:
            summary[name] = _summary_column([output.summary.get(name) for output in done.values()])
        for name in names["tables"]:
            tables = (
                {"subset": code, **output.tables[name]}
                for code, output in enumerate(done.values())
                if name in output.tables
            )
            entry["tables"][name] = _frame(stack(tables), list(outputs), donor_labels)
        status += [(subset, step, output.status) for subset, output in done.items()]
        warnings += [(subset, step, str(warning)) for subset, output in done.items() for warning in output.warnings]

    stops = {subset: text for subset, step, text in reversed(status) if text != OK and step in {*METHOD_STEPS, kind}}
    head = {"subset": list(outputs), "status": [stops.get(subset, OK) for subset in outputs]}
    entry["tables"]["warnings"] = _text_frame(warnings, ["subset", "step", "message"])
    table = pd.DataFrame({name: text_categorical(values) for name, values in head.items()} | summary)
    if kind == slots.FIT:
        goi = str(entry["params"]["goi"])
        table["verdict"] = text_categorical([verdict(goi, row.dropna().to_dict()) for _, row in table.iterrows()])
        if any(step == "controls" for _, step, _ in status):
            table["controls_verdict"] = table["verdict"]
    return entry | {
        "kind": kind,
        "format_version": slots.FORMAT_VERSION,
        "summary": table,
        "status": _text_frame(status, ["subset", "step", "status"]),
        "contents": _text_frame(contents, ["step", "slot", "name"]),
    }


Rows = list[tuple[str, str, str]]


def _carry_over(earlier: Stored | None, outdated: set[str]) -> tuple[dict[str, Any], dict[str, Any], Rows, Rows, Rows]:
    """Return the entry, summary columns, status, contents and warnings of the steps that still hold."""
    if earlier is None:
        return {"params": {}, "tables": {}}, {}, [], [], []
    old = earlier.entry

    def rows(frame: pd.DataFrame) -> Rows:
        return list(frame[~frame["step"].isin(outdated)].itertuples(index=False, name=None))

    contents = rows(old["contents"])

    def kept(slot: str) -> dict[str, Any]:
        return {name: old[slot][name] for _, where, name in contents if where == slot}

    entry = old | {"params": kept("params"), "tables": kept("tables")}
    summary = {name: values.array for name, values in kept("summary").items()}
    return entry, summary, rows(old["status"]), contents, rows(old["tables"]["warnings"])


def _storable(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _storable(item) for key, item in value.items()}
    return list(value) if isinstance(value, tuple) else value


def _summary_column(values: list[Any]) -> Any:
    example = next(value for value in values if value is not None)
    if isinstance(example, str):
        return text_categorical(values)
    if isinstance(example, bool | np.bool_):
        return pd.array(values, dtype="boolean")
    return np.array([np.nan if value is None else value for value in values])


def _frame(table: Table, subsets: list[str], donor_labels: pd.Index | None) -> pd.DataFrame:
    levels: dict[str, Any] = {"subset": subsets, "donor": donor_labels}
    return pd.DataFrame(
        {
            name: from_codes(values, levels[name])
            if name in levels
            else text_categorical(values)
            if values.dtype.kind in "OU"
            else values
            for name, values in table.items()
        },
        copy=False,
    )


def _text_frame(rows: Rows, columns: list[str]) -> pd.DataFrame:
    return pd.DataFrame({name: text_categorical([row[i] for row in rows]) for i, name in enumerate(columns)})
