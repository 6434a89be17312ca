"""Turning the results of steps into the entry of `.uns`, which must survive h5ad and zarr."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._core.tables import Table, stack
from .._core.trust.verdict import verdict
from .._read.frames import from_codes, text_categorical
from .._runtime.errors import OK
from .schema import FORMAT_VERSION, Kind, Result, Slot


class Done(NamedTuple):
    """A step that has run."""

    name: str
    params: Mapping[str, Any]
    results: Mapping[str, Result]
    """By subset."""

    def written(self) -> Iterator[tuple[Slot, str, list[Any]]]:
        """Yield the slot, the name and every subset's value of each field that some subset has."""
        for field, (slot, name) in next(iter(self.results.values())).places().items():
            values = [getattr(result, field) for result in self.results.values()]
            if any(value is not None for value in values):
                yield slot, name, values


def build_entry(
    kind: Kind,
    steps: Sequence[Done],
    *,
    main: Collection[str],
    donor_labels: pd.Index | None = None,
    earlier: Mapping[str, Any] | None = None,
    outdated: Collection[str] = (),
) -> dict[str, Any]:
    """Return a fresh entry: what still holds of an earlier one, and the new steps.

    The `main` steps decide a subset's status, and their settings lie flat. The others reuse names such as `alpha`.
    """
    entry, subsets = dict(earlier or {}), list(steps[0].results)
    frames = (entry["contents"], entry["status"], entry["tables"]["warnings"]) if earlier else ()
    kept = (
        [
            row
            for row in zip(*(frame[name].tolist() for name in names), strict=True)
            if row[names.index("step")] not in outdated
        ]
        for frame, names in zip(frames, _LOGS, strict=False)
    )
    contents, status, warnings = kept if earlier else ([], [], [])
    slots: dict[str, dict[str, Any]] = {
        slot: {name: entry[slot][name] for _, where, name in contents if where == slot}
        for slot in ("params", "tables", "summary", "model")
    }
    for step in steps:
        params = _storable(step.params if step.name in main else {step.name: step.params})
        slots["params"] |= params
        contents += [(step.name, "params", name) for name in params]
        for slot, name, values in step.written():
            contents.append((step.name, slot, name))
            if slot == "tables":
                tables = ({"subset": code, **table} for code, table in enumerate(values) if table is not None)
                slots[slot][name] = _frame(stack(tables), subsets, donor_labels)
            elif slot in slots:
                slots[slot][name] = _column(values)
        for subset, result in step.results.items():
            status.append((subset, step.name, result.status.message, result.status.code))
            warnings += [(subset, step.name, str(warning)) for warning in result.warnings]

    stops = {subset: text for subset, step, text, code in reversed(status) if code != OK.code and step in main}
    head = {"subset": text_categorical(subsets)}
    said = text_categorical([stops.get(subset, OK.message) for subset in subsets])
    summary = pd.DataFrame(
        head | {"status": said} | {name: _plain(values) for name, values in slots["summary"].items()}
    )
    if kind == "fit":
        summary["verdict"] = verdicts(str(slots["params"]["goi"]), summary)
        if "controls_real" in summary:
            summary["controls_verdict"] = summary["verdict"]
    logs = [_text_frame(rows, names) for rows, names in zip((contents, status, warnings), _LOGS, strict=True)]
    return entry | {
        "kind": kind,
        "format_version": FORMAT_VERSION,
        "params": slots["params"],
        "summary": summary,
        "model": pd.DataFrame(head | {name: _plain(values) for name, values in slots["model"].items()}),
        "contents": logs[0],
        "status": logs[1],
        "tables": slots["tables"] | {"warnings": logs[2]},
    }


_LOGS = (["step", "slot", "name"], ["subset", "step", "status", "code"], ["subset", "step", "message"])


def verdicts(goi: str, summary: pd.DataFrame) -> pd.Categorical:
    """Return the verdict of each row of an analysis's summary."""
    names, rows = summary.columns.tolist(), summary.to_numpy(object)
    known = ({name: value for name, value in zip(names, row, strict=True) if not pd.isna(value)} for row in rows)
    return text_categorical([verdict(goi, values) for values in known])


def _plain(values: Any) -> Any:
    """Drop a carried column's index, which reading a file may have turned into text."""
    return values.array if isinstance(values, pd.Series) else values


def _storable(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _storable(item) for key, item in value.items()}
    return list(value) if isinstance(value, tuple) else value


def _column(values: list[Any]) -> Any:
    example = next(value for value in values if value is not None)
    if isinstance(example, str):
        return text_categorical(values)
    if isinstance(example, bool | np.bool_):
        return pd.array(values, dtype="boolean")
    return np.array([np.nan if value is None else value for value in values])


def _frame(table: Table, subsets: list[str], donor_labels: pd.Index | None) -> pd.DataFrame:
    columns = {
        name: text_categorical(values) if values.dtype.kind in "OU" else values for name, values in table.items()
    }
    columns["subset"] = from_codes(table["subset"], subsets)
    if "donor" in table and donor_labels is not None:
        columns["donor"] = from_codes(table["donor"], donor_labels)
    return pd.DataFrame(columns, copy=False)


def _text_frame(rows: Sequence[Sequence[str]], columns: list[str]) -> pd.DataFrame:
    return pd.DataFrame({name: text_categorical([row[i] for row in rows]) for i, name in enumerate(columns)})
