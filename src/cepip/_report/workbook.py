"""Tables as one workbook, with those too large for a sheet as CSV. Text is never read as a formula."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xlsxwriter

from .folder import WORKBOOK, Names

_MAX_CELL_ROWS = 5000
_MAX_VALUES = 2_000_000
_MAX_ROWS, _MAX_COLUMNS, _MAX_TEXT = 1_048_575, 16_384, 32_767
_MAX_EXACT_INTEGER = 10**15 - 1  # a spreadsheet keeps 15 digits


def write_tables(tables: Mapping[str, pd.DataFrame], folder: Path) -> None:
    """Write the tables in order."""
    sheets, files = Names(31), Names(60)
    with xlsxwriter.Workbook(folder / WORKBOOK, {"constant_memory": True}) as workbook:
        bold = workbook.add_format({"bold": True})
        for name, table in tables.items():
            if _fits_a_sheet(name, table):
                _write_sheet(workbook.add_worksheet(sheets(name)), table, bold)
            else:
                _write_csv(table, folder / f"03_{files(name)}.csv")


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


def _write_sheet(sheet: Any, table: pd.DataFrame, bold: Any) -> None:
    sheet.freeze_panes(1, 0)
    for column, name in enumerate(table.columns):
        sheet.write_string(0, column, str(name), bold)
        sheet.set_column(column, column, max(11, len(str(name)) + 2))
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
