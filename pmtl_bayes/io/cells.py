"""Typing columns strictly: a cell is read as what it says, or refused by row and column."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pmtl_bayes.arrays import Array
from pmtl_bayes.io.categories import read_categories, unescape
from pmtl_bayes.io.numbers import readings
from pmtl_bayes.io.table import Table, is_text

MISSING_TEXT = ("NA", "na", "N/A", "n/a", "N/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N", ".")
_NO_NUMBER = ("-", "--", "–", "—", "?")  # gaps among numbers, but possible answers among text
_WITH_UNIT = r"^[-+]?[$€£¥]\s?[\d.,]+$|^[-+]?[\d.,]+\s?[%$€£¥]$"


@dataclass(frozen=True)
class ColumnType:
    """What is known of a column before it is read."""

    kind: Literal["number", "category", "unknown"] = "unknown"
    categories: Sequence[Any] = ()
    missing_codes: Sequence[Any] = ()
    declared: bool = False  # listed as categorical, so that Aa and aa may be two answers


@dataclass(frozen=True)
class Notation:
    """How the user's files write numbers and gaps."""

    decimal: str | None = None
    missing_text: Sequence[str] = MISSING_TEXT


def _without(cells: pa.Array, gaps: Sequence[str]) -> pa.Array:
    return pc.if_else(pc.is_in(cells, pa.array(gaps, cells.type)), None, cells)


def _answers(table: Table, cells: pa.Array, column: ColumnType, notation: Notation) -> pa.Array:
    """Trimmed text, with a null for each spelling of a gap that is not one of the known categories."""
    usual = [] if table.typed and column.kind != "number" else notation.missing_text
    gaps = [text for text in usual if text not in column.categories]
    return _without(pc.utf8_trim_whitespace(cells), ["", *gaps, *map(str, column.missing_codes)])


def _as_numbers(table: Table, name: str, cells: pa.Array, required: bool) -> dict[str, Array] | None:
    """The column under each decimal mark that fits it, or None if it is a column of text."""
    answers = _without(cells, _NO_NUMBER)
    ways = readings(answers)
    read = np.isfinite(next(iter(ways.values())))
    failed = answers.is_valid().to_numpy(zero_copy_only=False) & ~read
    if not failed.any():
        return ways
    if not required and _is_mostly_text(answers, read, failed):
        return None
    at = int(failed.argmax())
    fixes = "correct it, or list it under [missing_codes]"
    if table.decimal != "." and np.isfinite(next(iter(readings(answers[at : at + 1]).values()))).all():
        fixes = "the column mixes decimal points and decimal commas"
    elif at == 0 and failed.sum() == 1:
        fixes += "; if this is a row of units, delete it"
    elif not required:
        fixes += ", or list the column under `categorical`"
    raise table.error(name, at, f"{answers[at].as_py()!r} is not a number like the rest; {fixes}")


def _is_mostly_text(answers: pa.Array, read: Array, failed: Array) -> bool:
    """Numbers with a few words among them, however often those occur, are still numbers."""
    words, numbers = answers.filter(failed).unique(), answers.filter(read).unique()
    if pc.all(pc.match_substring_regex(words, _WITH_UNIT)).as_py():
        return False
    return read.sum() < failed.sum() and len(numbers) <= len(words)


def _settle_mark(table: Table, name: str, ways: dict[str, Array], mark: str | None) -> Array:
    """One reading of a column. Where it has two that differ, as 52.000 has, the mark must be known."""
    if len(ways) == 1:
        return next(iter(ways.values()))
    point, comma = ways["."], ways[","]
    differ = (point != comma) & ~(np.isnan(point) & np.isnan(comma))
    if not differ.any():
        return point
    at = int(differ.argmax())
    text = table[name][at].as_py().strip()
    # A program that writes 1.234 gives every cell three decimals, and seldom ends them in 0.
    like_decimals = "," not in text and differ.sum() == np.isfinite(point).sum()
    if mark is None and like_decimals and (comma[differ] % 10 == 0).mean() <= 0.5:
        mark = table.decimal
    if mark is None:
        raise table.error(
            name,
            at,
            f"{text!r} could be {point[at]:.12g} or {comma[at]:.12g}; give the decimal mark, as --decimal . "
            "or --decimal ,",
        )
    return ways[mark]


def _stored(table: Table, cells: pa.Array, column: ColumnType) -> pd.Series:
    """A column that the file has typed. A sheet has one type of number, as a text file has."""
    values = cells.to_pandas()
    if column.kind == "category":
        return values.convert_dtypes()
    return values if table.typed else values.astype(float)


def type_columns(table: Table, types: Mapping[str, ColumnType], notation: Notation) -> pd.DataFrame:
    """The named columns as numbers or categories, with NaN in the gaps.

    A column's own cells show its decimal mark. Where they do not, the notation does, or else the other
    columns if they agree.
    """
    typed: dict[str, Any] = {}
    numbers: dict[str, dict[str, Array]] = {}
    for name, column in types.items():
        cells = table[name]
        if not is_text(cells):
            typed[name] = _stored(table, cells, column)
            continue
        cells = _answers(table, cells, column, notation)
        if column.kind == "number" or (column.kind == "unknown" and not table.typed):
            ways = _as_numbers(table, name, cells, required=column.kind == "number")
            if ways is not None:
                numbers[name] = ways
                continue
        typed[name] = read_categories(table, name, unescape(cells), column.categories, column.declared)
    shown = {mark for ways in numbers.values() if len(ways) == 1 for mark in ways}
    mark = notation.decimal or (shown.pop() if len(shown) == 1 else None)
    typed |= {name: _settle_mark(table, name, ways, mark) for name, ways in numbers.items()}
    return pd.DataFrame({name: typed[name] for name in types}, index=pd.RangeIndex(len(table)))
