"""Reading .xlsx workbooks."""

import re
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile, ZipFile

import numpy as np
import openpyxl
import pyarrow as pa
from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.worksheet.cell_range import CellRange
from openpyxl.worksheet.worksheet import Worksheet

from pmtl_bayes.data.names import hint
from pmtl_bayes.errors import InputError
from pmtl_bayes.io.header import (
    HEAD_ROWS,
    MOST_NOTES,
    column_names,
    find_header,
    header_score,
    is_note,
    refuse_headless,
)
from pmtl_bayes.io.table import Table


def _value(cell: ReadOnlyCell) -> object:
    """A cell's value. A whole number that is shown with leading zeros, such as 007, is text."""
    value = cell.value
    if type(value) is int and re.fullmatch("00+", cell.number_format or ""):
        return str(value).zfill(len(cell.number_format))
    return value


def _text(value: object) -> str:
    return "" if value is None else str(value).removesuffix(" 00:00:00")


def _rows(sheet: Worksheet) -> Iterator[Sequence[ReadOnlyCell]]:
    sheet.reset_dimensions()  # some programs record a size that would cut the table short
    return sheet.iter_rows()


def _head(sheet: Worksheet) -> list[list[str]]:
    """The first rows, through any notes."""
    rows, full = [], 0
    for cells in _rows(sheet):
        rows.append([_text(_value(cell)) for cell in cells])
        if (full := full + (not is_note(rows[-1]))) == HEAD_ROWS or len(rows) > MOST_NOTES:
            break
    width = max(map(len, rows), default=0)
    return [row + [""] * (width - len(row)) for row in rows] or [[]]


def _choose_sheet(path: Path, book: openpyxl.Workbook, wanted: Collection[str]) -> str:
    """The sheet whose header has most of the wanted names or, with none wanted, most names."""
    scores = {}
    for sheet in book.worksheets:
        head = _head(sheet)
        header = head[find_header(head, wanted)]
        score = header_score(header, wanted)
        scores[sheet.title] = (*score, 0 if any(score) else sum(map(bool, header)))
    best = [title for title, score in scores.items() if score == max(scores.values())]
    if len(best) > 1 and any(scores[best[0]]):
        raise InputError(
            f"{path}: the sheets {best[0]!r} and {best[1]!r} could both be the table; "
            f"name one, as in '{path}#{best[0]}'"
        )
    return best[0]


def _read_values(path: Path, title: str) -> list[list[object]]:
    """Every row of a sheet, with each formula's stored result."""
    with closing(openpyxl.load_workbook(path, read_only=True)) as book:
        cells = [list(row) for row in _rows(book[title])]
        values = [[_value(cell) for cell in row] for row in cells]
    formulas = [cell for row in cells for cell in row if cell.data_type == "f"]
    if not formulas:
        return values
    with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
        results = [list(row) for row in _rows(book[title])]
        stored = [results[formula.row - 1][formula.column - 1] for formula in formulas]
        # Some writers store 0 for every formula, and ask for them all to be worked out on opening.
        pending = (
            book.calculation.fullCalcOnLoad and len(stored) > 2 and not any(cell.value for cell in stored)
        )
        for formula, result in zip(formulas, stored, strict=True):
            if pending or (result.value is None and result.data_type == "n"):
                raise InputError(
                    f"{path}, cell {formula.coordinate}: a formula with no stored result; "
                    "open the file in a spreadsheet program and save it"
                )
            values[formula.row - 1][formula.column - 1] = _value(result)
    return values


def _merged(path: Path, title: str) -> list[CellRange]:
    """The quick way of reading a workbook does not list them, so the slow one is used if there are any."""
    with ZipFile(path) as archive:
        if not any(
            b"mergeCell" in archive.read(name) for name in archive.namelist() if "worksheets/" in name
        ):
            return []
    return list(openpyxl.load_workbook(path, data_only=True)[title].merged_cells.ranges)


def _unmerge(rows: list[list], merged: list[CellRange], header: int) -> None:
    """Write each merged cell's value into all its places: in the header, only those straight below it."""
    width = max(map(len, rows), default=0)
    for area in merged:
        top, left = area.min_row - 1, area.min_col - 1
        if top < len(rows) and left < len(rows[top]) and (top > header or top < header < area.max_row):
            right = min(area.max_col, width) if top > header else left + 1
            for row in rows[top : area.max_row]:
                row += [None] * (right - len(row))
                row[left:right] = [rows[top][left]] * (right - left)


def _column(values: list) -> pa.Array:
    """Numbers, if the sheet stores nothing else in this column; otherwise text."""
    types = set(map(type, values)) - {type(None)}
    if types and types <= {int, float} and all(abs(value or 0) < 2**53 for value in values):
        return pa.array(values)
    # A stored 1.234 among text is written 1.2340, so that it cannot pass for a thousand and more.
    cells = [_text(value) for value in values]
    for at, value in enumerate(values):
        if type(value) is float and re.fullmatch(r"-?\d+\.\d{3}", cells[at]):
            cells[at] += "0"
    return pa.array(cells, pa.large_string())


def read_workbook(path: Path, title: str | None, wanted: Collection[str]) -> Table:
    """The table on the named sheet, or on the one that holds the wanted names."""
    named = title is not None
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles and validation rules
            with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
                title = title or _choose_sheet(path, book, wanted)
                if title not in book.sheetnames:
                    raise InputError(f"{path} has no sheet {title!r}{hint(title, book.sheetnames)}")
                head = _head(book[title])
            rows, merged = _read_values(path, title), _merged(path, title)
    except (BadZipFile, KeyError, ParseError) as error:
        raise InputError(f"{path} is empty, damaged or not an .xlsx workbook") from error
    at = find_header(head, wanted)
    _unmerge(rows, merged, at)
    refuse_headless(str(path), head[at:], wanted)
    header, body = list(map(_text, rows[at])) if rows else [], rows[at + 1 :]
    width = max([len(header), *map(len, body)])
    header += [""] * (width - len(header))
    values = [[row[place] if place < len(row) else None for row in body] for place in range(width)]
    used = [place for place in range(width) if header[place] or any(map(_text, values[place]))]
    return Table(
        f"{path}#{title}" if named else str(path),
        column_names([header[place] for place in used]),
        [_column(values[place]) for place in used],
        np.arange(len(body)) + at + 2,
    )
