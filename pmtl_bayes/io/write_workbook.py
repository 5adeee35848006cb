"""Writing .xlsx workbooks."""

from collections.abc import Iterable
from pathlib import Path

import openpyxl
import pandas as pd
from openpyxl.cell import WriteOnlyCell
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
from openpyxl.worksheet.worksheet import Worksheet

from pmtl_bayes.errors import InputError

SHEET_ROWS, SHEET_COLUMNS, CELL_CHARACTERS = 1_048_576, 16_384, 32_767


def _sheet_cell(sheet: Worksheet, value: object) -> object:
    if type(value) is int and abs(value) >= 10**15:  # a spreadsheet keeps 15 digits
        value = str(value)
    if not isinstance(value, str):
        return None if pd.isna(value) else value
    if len(value) > CELL_CHARACTERS or ILLEGAL_CHARACTERS_RE.search(value):
        raise InputError(f"an .xlsx cell cannot hold the text {value[:40]!r}; write CSV or Parquet")
    cell = WriteOnlyCell(sheet, value)
    cell.data_type = "s"  # not a formula or an error, whatever it starts with
    return cell


def write_workbook(frames: Iterable[pd.DataFrame], path: Path) -> None:
    book, rows = openpyxl.Workbook(write_only=True), 0
    sheet = book.create_sheet("table")
    try:
        for number, frame in enumerate(frames):
            rows += len(frame)
            if rows >= SHEET_ROWS or frame.shape[1] > SHEET_COLUMNS:
                raise InputError(f"{rows} rows by {frame.shape[1]} columns is too large for .xlsx; write CSV")
            if not number:
                sheet.append([_sheet_cell(sheet, name) for name in frame.columns])
            for row in frame.astype(object).itertuples(index=False, name=None):
                sheet.append([_sheet_cell(sheet, value) for value in row])
    finally:
        book.save(path)  # also closes the sheet's own temporary file
