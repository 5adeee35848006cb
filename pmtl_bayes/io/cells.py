"""Typing columns strictly: a cell is read as what it says, or refused by row and column."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from string import ascii_letters
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pmtl_bayes.arrays import Array
from pmtl_bayes.data.names import Label
from pmtl_bayes.data.spellings import BOUND
from pmtl_bayes.io.categories import read_categories, unescape
from pmtl_bayes.io.numbers import plain_numbers, readings
from pmtl_bayes.io.table import Table, is_text

MISSING_TEXT = ("NA", "na", "N/A", "n/a", "N/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N", ".")
NO_NUMBER = ("-", "--", "–", "—")  # gaps among numbers, but possible answers among text
MISSING_MARKS = (
    "?",
    "#NULL!",
    *(f".{letter}" for letter in f"_{ascii_letters}"),
)  # gaps, whatever the options
_WITH_UNIT = r"^[-+]?[$€£¥]\s?[\d.,]+$|^[-+]?[\d.,]+\s?[%$€£¥]$"


@dataclass(frozen=True)
class ColumnType:
    """What is known of a column before it is read."""

    kind: Literal["number", "category", "unknown"] = "unknown"
    categories: Sequence[Label] = ()
    missing_codes: Sequence[Label] = ()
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
    gaps = [text for text in (*usual, *MISSING_MARKS) if text not in column.categories]
    cells = _without(pc.utf8_trim_whitespace(cells), ["", *gaps, *map(str, column.missing_codes)])
    if column.kind == "category" and not column.declared and not set(NO_NUMBER) & set(column.categories):
        coded = _without(cells, NO_NUMBER)
        return coded if coded.null_count > cells.null_count and plain_numbers(coded) is not None else cells
    return cells


def _as_numbers(table: Table, name: str, cells: pa.Array, required: bool) -> dict[str, Array] | None:
    """The column under each decimal mark that fits it, or None if it is a column of text."""
    answers = _without(cells, NO_NUMBER)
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


def _unbounded(cells: pa.Array, numeric: bool) -> tuple[pa.Array, pa.Array | None]:
    """The cells without the signs of bounds such as "<0.5", and those signs. Among words they stay words."""
    bounded = (
        pc.match_substring_regex(cells, f"^{BOUND}[-+]?[\\d.,]+$") if plain_numbers(cells) is None else None
    )
    if bounded is None or not pc.any(bounded).as_py():
        return cells, None
    others = cells.filter(pc.invert(bounded)).unique()
    if not numeric and np.isfinite(next(iter(readings(others).values()))).sum() < 2:
        return cells, None
    signs = pc.if_else(bounded, pc.utf8_slice_codeunits(cells, 0, 1), None)
    return pc.if_else(bounded, pc.replace_substring_regex(cells, f"^{BOUND}", ""), cells), signs


def _bounded(values: Array, signs: pa.Array | None) -> Array | pd.Series:
    """Numbers, with each bound in the plain spelling that the estimator reads."""
    if signs is None:
        return values
    cells, marked = pd.Series(values, dtype=object), np.asarray(signs.is_valid())
    cells[marked] = [
        f"{sign}{value:.15g}"
        for sign, value in zip(signs.drop_null().to_pylist(), values[marked], strict=True)
    ]
    return cells


def _ticked(cells: pa.Array, parts: int, ascending: bool = False) -> bool:
    """Whether these are answers to "tick all that apply", such as 2 and 1,3, some with so many `parts`."""
    if not pc.any(pc.match_substring(cells, ",")).as_py():
        return False
    answers = cells.drop_null().unique()
    if not pc.all(pc.match_substring_regex(answers, r"^\d\d?(, ?\d\d?)*$")).as_py():
        return False
    lists = [[int(part) for part in answer.split(",")] for answer in answers.to_pylist()]
    orderly = all(
        boxes == sorted(set(boxes)) if ascending else len(set(boxes)) == len(boxes) for boxes in lists
    )
    return (
        orderly
        and max(map(len, lists), default=0) >= parts
        and len({box for boxes in lists for box in boxes}) <= 20
    )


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
    typed: dict[str, Array | pd.Series] = {}
    numbers: dict[str, dict[str, Array]] = {}
    signs: dict[str, pa.Array | None] = {}
    texts: dict[str, pa.Array] = {}
    for name, column in types.items():
        cells = table[name]
        if not is_text(cells):
            typed[name] = _stored(table, cells, column)
            continue
        cells = _answers(table, cells, column, notation)
        if column.kind == "number" or (column.kind == "unknown" and not table.typed):
            plain, signs[name] = _unbounded(cells, column.kind == "number")
            ways = (
                _as_numbers(table, name, plain, required=column.kind == "number")
                if column.kind == "number" or not _ticked(cells, 3)
                else None
            )
            if ways is not None:
                numbers[name], texts[name] = ways, cells
                continue
        typed[name] = read_categories(table, name, unescape(cells), column.categories, column.declared)
    shown = {mark for ways in numbers.values() if len(ways) == 1 for mark in ways}
    if notation.decimal != "," and (table.decimal == "." or "." in shown or notation.decimal):
        for name in [
            name
            for name, ways in numbers.items()
            if list(ways) == [","] and _ticked(texts[name], 2, "." not in shown)
        ]:
            if types[name].kind == "number":
                raise table.error(
                    name,
                    pc.index(pc.match_substring(texts[name], ","), True).as_py(),
                    "this may be a list of answers or a decimal comma; if it is a number, pass --decimal ,",
                )
            typed[name] = read_categories(table, name, texts[name], (), True)
            del numbers[name]
        shown = {mark for ways in numbers.values() if len(ways) == 1 for mark in ways}
    mark = notation.decimal or (shown.pop() if len(shown) == 1 else None)
    typed |= {
        name: _bounded(_settle_mark(table, name, ways, mark), signs[name]) for name, ways in numbers.items()
    }
    return pd.DataFrame({name: typed[name] for name in types}, index=pd.RangeIndex(len(table)))
