"""Writing tables, whole or not at all, with users' text kept as text."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from openpyxl.cell import WriteOnlyCell
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

from pmtl_bayes.atomic import atomic_path
from pmtl_bayes.data.files.header import FORMULA_START
from pmtl_bayes.data.files.numbers import PLAIN
from pmtl_bayes.data.files.read import split_sheet
from pmtl_bayes.errors import InputError

SEPARATORS = {".csv": ",", ".tsv": "\t"}
TABLE_SUFFIXES = (*SEPARATORS, ".parquet", ".xlsx")
SHEET_ROWS, SHEET_COLUMNS, CELL_CHARACTERS = 1_048_576, 16_384, 32_767


def check_output(path: Path, inputs: Iterable[str | Path], suffixes: Iterable[str] = ()) -> None:
    """Refuse, before any work is done, an output that cannot be written or would replace an input."""
    for source, _ in map(split_sheet, inputs):
        if source.exists() and path.exists() and path.samefile(source):
            raise InputError(f"{path} is an input of this command; choose another name for the output")
        if source.is_dir() and path.resolve().is_relative_to(source.resolve()):
            raise InputError(f"{path} is inside the input folder {source}; choose another place for it")
    if suffixes and path.suffix.lower() not in suffixes:
        raise InputError(f"{path}: the output's name must end in one of {', '.join(suffixes)}")
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file for the output")
    if not path.parent.is_dir():
        raise InputError(f"{path}: the folder {path.parent} does not exist")


def _defuse(cells: pd.Series) -> pd.Series:
    """Put an apostrophe before text that a spreadsheet would run. Numbers and bare signs need none."""
    if pd.api.types.is_numeric_dtype(cells):
        return cells
    text = cells.astype("str")
    array = pa.array(text.array)
    risky = pc.and_not(
        pc.match_substring_regex(array, f"^{FORMULA_START}"),
        pc.match_substring_regex(array, rf"^\s*({PLAIN}|[+-]+)\s*$"),
    ).fill_null(False)
    return text.mask(np.asarray(risky), "'" + text) if pc.any(risky).as_py() else text


def write_delimited(frame: pd.DataFrame, target: Path | TextIO, separator: str = ",") -> None:
    """Write CSV to a file or a stream."""
    safe = pd.concat([_defuse(cells) for _, cells in frame.items()], axis=1)
    header = _defuse(pd.Series(frame.columns, dtype="str")).tolist()
    safe.to_csv(target, sep=separator, header=header, index=False, lineterminator="\n")


def _sheet_cell(sheet: Any, value: Any) -> Any:
    if type(value) is int and abs(value) >= 10**15:  # a spreadsheet keeps 15 digits
        value = str(value)
    if not isinstance(value, str):
        return None if pd.isna(value) else value
    if len(value) > CELL_CHARACTERS or ILLEGAL_CHARACTERS_RE.search(value):
        raise InputError(f"an .xlsx cell cannot hold the text {value[:40]!r}; write CSV or Parquet")
    cell = WriteOnlyCell(sheet, value)
    cell.data_type = "s"  # not a formula or an error, whatever it starts with
    return cell


def _write_workbook(frame: pd.DataFrame, path: Path) -> None:
    if len(frame) >= SHEET_ROWS or frame.shape[1] > SHEET_COLUMNS:
        raise InputError(f"{len(frame)} rows by {frame.shape[1]} columns is too large for .xlsx; write CSV")
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("table")
    try:
        sheet.append([_sheet_cell(sheet, name) for name in frame.columns])
        for row in frame.astype(object).itertuples(index=False, name=None):
            sheet.append([_sheet_cell(sheet, value) for value in row])
    finally:
        book.save(path)  # also closes the sheet's own temporary file


def write_table(frame: pd.DataFrame, path: Path) -> None:
    """Write the columns, not the index, in the format that the path's suffix names."""
    check_output(path, (), TABLE_SUFFIXES)
    suffix = path.suffix.lower()
    with atomic_path(path) as draft:
        if suffix == ".parquet":
            if not frame.columns.is_unique:
                twice = frame.columns[frame.columns.duplicated()][0]
                raise InputError(f"Parquet cannot hold two columns called {twice!r}; write CSV")
            frame.to_parquet(draft, index=False)
        elif suffix == ".xlsx":
            _write_workbook(frame, draft)
        else:
            write_delimited(frame, draft, SEPARATORS[suffix])
