"""Tables as one workbook, with those too large for a sheet as CSV. Text is never read as a formula."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xlsxwriter

from .columns import Topic
from .folder import WORKBOOK, Names

_MAX_CELL_ROWS = 5000
_MAX_VALUES = 2_000_000
_MAX_ROWS, _MAX_COLUMNS, _MAX_TEXT = 1_048_575, 16_384, 32_767
_MAX_EXACT_INTEGER = 10**15 - 1  # a spreadsheet keeps 15 digits
_WIDEST = 50

_STYLES: dict[str, dict[str, Any]] = {
    "title": {"bold": True, "font_size": 14},
    "heading": {"bold": True, "valign": "top", "text_wrap": True},
    "header": {"bold": True},
    "text": {"valign": "top", "text_wrap": True},
    "link": {"valign": "top", "font_color": "#0563C1", "underline": 1},
}
_KEY = "What each column of each table means."


@dataclass(frozen=True)
class _Placed:
    """A table, and the sheet or file that it goes to."""

    table: pd.DataFrame
    topic: Topic
    place: str
    is_sheet: bool


def write_tables(
    tables: Mapping[str, pd.DataFrame],
    folder: Path,
    *,
    topics: Mapping[str, Topic] | None = None,
    findings: Mapping[str, Sequence[str]] | None = None,
) -> None:
    """Write an overview with the `findings` under their headings, a key to the columns, and the tables in order."""
    sheets, files, placed = Names(31), Names(60), []
    for name, table in tables.items():
        topic = (topics or {}).get(name, Topic(name))
        is_sheet = _fits_a_sheet(topic.name, table)
        placed.append(_Placed(table, topic, sheets(name) if is_sheet else f"03_{files(name)}.csv", is_sheet))
    overview, key = sheets("overview"), sheets("columns")
    # The warning that tables are of other cells comes before all else.
    leading = [item.place for item in placed if item.topic.name == "other_cells"]
    order = dict.fromkeys([*leading, overview, key, *(item.place for item in placed if item.is_sheet)])
    with xlsxwriter.Workbook(folder / WORKBOOK, {"constant_memory": True}) as workbook:
        styles = {name: workbook.add_format(style) for name, style in _STYLES.items()}
        by_name = {name: workbook.add_worksheet(name) for name in order}
        _write_overview(by_name[overview], findings or {}, placed, key, styles)
        _write_key(by_name[key], placed, styles)
        for item in placed:
            if item.is_sheet:
                _fit_columns(by_name[item.place], item.table)
                _write_sheet(by_name[item.place], item.table, styles["header"])
            else:
                _write_csv(item.table, folder / item.place)


def _write_overview(
    sheet: Any, findings: Mapping[str, Sequence[str]], placed: Sequence[_Placed], key: str, styles: Mapping[str, Any]
) -> None:
    _lay_out_for_reading(sheet, [32, 100], styles)
    sheet.hide_gridlines(2)
    sheet.write_string(0, 0, "Findings", styles["title"])
    row = 1
    for heading, sentences in findings.items():
        sheet.write_string(row, 0, heading, styles["heading"])
        for sentence in sentences:
            sheet.write_string(row, 1, sentence)
            row += 1
        row += 1
    sheet.write_string(row, 0, "Tables", styles["title"])
    contents = [(key, True, _KEY), *((item.place, item.is_sheet, item.topic.about) for item in placed)]
    for at, (place, is_sheet, about) in enumerate(contents, row + 1):
        if is_sheet:
            sheet.write_url(at, 0, f"internal:'{place}'!A1", styles["link"], place)
        else:
            sheet.write_string(at, 0, place)
        sheet.write_string(at, 1, about if is_sheet else f"{about} It is a file beside this one.")


def _write_key(sheet: Any, placed: Sequence[_Placed], styles: Mapping[str, Any]) -> None:
    rows = [(item.place, name, item.topic.meaning(name)) for item in placed for name in map(str, item.table.columns)]
    _lay_out_for_reading(sheet, [32, 28, 100], styles)
    _write_sheet(sheet, pd.DataFrame(rows, columns=["table", "column", "meaning"]), styles["header"])
    sheet.autofilter(0, 0, len(rows), 2)


def _lay_out_for_reading(sheet: Any, widths: Sequence[int], styles: Mapping[str, Any]) -> None:
    """Wrap the text, and print it on the width of one page."""
    for column, width in enumerate(widths):
        sheet.set_column(column, column, width, styles["text"])
    sheet.set_landscape()
    sheet.fit_to_pages(1, 0)


def _is_text(values: pd.Series) -> bool:
    dtype = values.cat.categories.dtype if isinstance(values.dtype, pd.CategoricalDtype) else values.dtype
    return not pd.api.types.is_numeric_dtype(dtype)


def _fits_a_sheet(name: str, table: pd.DataFrame) -> bool:
    if (
        len(table) > (_MAX_CELL_ROWS if name == "cells" else _MAX_ROWS)
        or table.shape[1] > _MAX_COLUMNS
        or table.size > _MAX_VALUES
    ):
        return False
    return all(
        len(str(text)) <= _MAX_TEXT for _, values in table.items() if _is_text(values) for text in values.unique()
    )


def _is_long_integer(value: object) -> bool:
    return isinstance(value, int | np.integer) and abs(int(value)) > _MAX_EXACT_INTEGER


def _for_a_sheet(column: pd.Series) -> list[Any]:
    """Return the values, with None for missing ones. If any would lose digits, all become text."""
    # Straight to objects: an array of integers with a gap would be one of floats.
    values = np.where(column.isna(), np.array(None), column.astype(object)).tolist()
    if column.dtype.kind != "f" and any(map(_is_long_integer, values)):
        return [None if value is None else str(value) for value in values]
    return values


def _fit_columns(sheet: Any, table: pd.DataFrame) -> None:
    for column, (name, values) in enumerate(table.items()):
        longest = max((len(str(text)) for text in values.iloc[:100]), default=0) if _is_text(values) else 0
        sheet.set_column(column, column, max(9, len(str(name)), min(longest, _WIDEST)) + 2)


def _write_sheet(sheet: Any, table: pd.DataFrame, bold: Any) -> None:
    sheet.freeze_panes(1, 0)
    for column, name in enumerate(table.columns):
        sheet.write_string(0, column, str(name), bold)
    columns = [_for_a_sheet(values) for _, values in table.items()]
    for row, values in enumerate(zip(*columns, strict=True), 1):
        for column, value in enumerate(values):
            if isinstance(value, bool | np.bool_):
                sheet.write_boolean(row, column, value)
            elif isinstance(value, float | int | np.number) and math.isfinite(value):
                sheet.write_number(row, column, value)
            elif value is not None:
                sheet.write_string(row, column, str(value))


def _as_text(labels: Any) -> Any:
    """Put an apostrophe before what a spreadsheet would run as a formula."""
    return labels.str.replace(r"^(?=[=+\-@\t\r])", "'", regex=True)


def _write_csv(table: pd.DataFrame, path: Path) -> None:
    columns = [_as_text(values.astype("string")) if _is_text(values) else values for _, values in table.items()]
    pd.concat(columns, axis=1).to_csv(
        path, header=list(_as_text(table.columns.astype(str))), index=False, encoding="utf-8-sig"
    )
