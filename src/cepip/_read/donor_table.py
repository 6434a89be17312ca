"""Reading a table of donors from CSV, TSV or xlsx, as people save it."""

import csv
import io
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any
from unicodedata import normalize
from xml.etree import ElementTree
from zipfile import ZipFile

import pandas as pd

from .._runtime.errors import InputError, listing
from .levels import MISSING_WORDS

_MISSING_NUMBER = {"-", "–", ".", "?"}
_DECIMAL_COMMA = r"[+-]?\d*,\d+(?:[eE][+-]?\d+)?"
_THOUSANDS = r"[+-]?[1-9]\d{0,2},\d{3}"
_UNCALCULATED = "<formula without a value>"


def read_donor_table(path: Path, id_names: list[str], needed: Collection[str] | None = None) -> pd.DataFrame:
    """Read a table indexed by donor, as text. Donors are in a column of `id_names`, or else in the first.

    Formulas without a value are refused in the `needed` columns, by default all, and are missing in the others.
    """
    if not path.is_file():
        raise InputError(f"The donor table {str(path)!r} does not exist.")
    wanted = {name.casefold() for name in id_names}
    sheets = _read_workbook(path) if path.suffix.lower() in {".xlsx", ".xlsm"} else [_read_text(path)]
    sheets = [
        [[normalize("NFC", cell).strip() for cell in row] for row in rows if any(map(str.strip, row))]
        for rows in sheets
    ]
    named = [rows for rows in sheets if any(cell.casefold() in wanted for row in rows[:20] for cell in row)]
    if len(candidates := named or [rows for rows in sheets if rows]) != 1:
        raise InputError(f"{path.name} must hold one table of donors, and holds {len(candidates)}. Keep one sheet.")
    rows = [row for row in candidates[0] if sum(map(bool, row)) > 1 or not row[0].startswith("#")]
    # Titles above the header have one filled cell.
    wide = [number for number, row in enumerate(rows) if sum(map(bool, row)) > 1]
    start = next((n for n in wide[:20] if wanted & {cell.casefold() for cell in rows[n]}), wide[0] if wide else None)
    if start is None or start == len(rows) - 1:
        raise InputError(f"{path.name} needs a header, a column of donors, and at least one other column and row.")
    header, body = rows[start], [row for row in rows[start + 1 :] if row != rows[start]]
    if all(len(row) == len(header) + 1 and row[-1] for row in body):
        header = ["", *header]  # R's write.table gives the row names no heading
    if ragged := [row for row in body if any(row[len(header) :])]:
        raise InputError(
            f"{path.name}: the row {ragged[0]} has more fields than the header. Put such values in quotes."
        )
    text = pd.DataFrame([(row + [""] * len(header))[: len(header)] for row in body], columns=header, dtype=object)
    text = text.loc[:, (text.columns != "") | (text != "").any().to_numpy()]
    ids = next((name for name in text.columns if name.casefold() in wanted), text.columns[0])
    used = {name.casefold() for name in [ids, _UNCALCULATED, *(text.columns if needed is None else needed)]}
    affected = (text == _UNCALCULATED).any().to_numpy() | (text.columns == _UNCALCULATED)
    if names := [name for name in text.columns[affected] if name.casefold() in used]:
        raise InputError(
            f"{path.name} has formulas that no spreadsheet has calculated, in {listing(names)}. "
            "Recalculate and save it in one, or write the values themselves."
        )
    if text.columns.has_duplicates:
        raise InputError(f"{path.name} has two columns named {listing(text.columns[text.columns.duplicated()])}.")
    return text.set_index(ids).apply(_parse_column)


def _read_text(path: Path) -> list[list[str]]:
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f'{path.name} is not UTF-8 text. Save it as "CSV UTF-8" or as xlsx.') from error
    text = re.sub(r"\Asep=.\n", "", text)

    def split(delimiter: str) -> list[list[str]]:
        return list(csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True))

    # The right delimiter splits the header and the rows alike; decimal commas split only the rows.
    return max(map(split, "\t;|,"), key=lambda rows: sum(len(row) > 1 for row in rows))


def _read_workbook(path: Path) -> list[list[list[str]]]:
    from openpyxl import load_workbook

    content = io.BytesIO(path.read_bytes())
    try:
        values, formulas = load_workbook(content, data_only=True), load_workbook(content)
        # Programs that cannot calculate store 0 and ask for this. openpyxl reports it as set even where it is not.
        settings = ElementTree.fromstring(ZipFile(content).read("xl/workbook.xml")).iterfind("{*}calcPr")
        awaits_calculation = any(setting.get("fullCalcOnLoad") in {"1", "true"} for setting in settings)
    except Exception as error:  # other zip files, such as .ods, fail in many ways
        raise InputError(
            f"{path.name} is not an xlsx workbook, or is damaged. Save it as xlsx or, if it is text, name it .csv."
        ) from error

    def text(cell: Any, source: Any) -> str:
        is_blank = cell.value is None and cell.data_type == "n"  # unlike a formula that gave ""
        if source.data_type == "f" and (is_blank or (awaits_calculation and not cell.value)):
            return _UNCALCULATED
        return "" if cell.value is None else str(cell.value)

    return [
        [[text(cell, formulas[sheet.title][cell.coordinate]) for cell in row] for row in sheet.rows]
        for sheet in values.worksheets
    ]


def _parse_column(text: pd.Series) -> pd.Series:
    """Return numbers if every value is one, and otherwise the text, which `donor_variables` looks at again."""
    text = text.mask(text.str.casefold().isin({*MISSING_WORDS, _UNCALCULATED}))
    digits = text.mask(text.isin(_MISSING_NUMBER)).map(lambda value: value.replace("−", "-"), na_action="ignore")
    known = digits.dropna().astype(str)
    commas = known[known.str.fullmatch(_DECIMAL_COMMA)]
    if not (commas.str.fullmatch(_THOUSANDS).all() or known.str.contains(".", regex=False).any()):
        digits = digits.str.replace(",", ".")
    numbers = pd.to_numeric(digits, errors="coerce")
    return numbers if numbers.count() == digits.count() else text
