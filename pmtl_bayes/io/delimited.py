"""Reading CSV and TSV files as text cells."""

import csv
import io
from collections import Counter
from collections.abc import Collection
from itertools import islice
from pathlib import Path
from typing import Any

import clevercsv
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from clevercsv.encoding import get_encoding
from pyarrow import csv as arrow_csv

from pmtl_bayes.errors import InputError
from pmtl_bayes.io.header import HEAD_ROWS, column_names, find_header
from pmtl_bayes.io.table import Table

SAMPLE_CHARACTERS = 30_000  # detection is slow, and the first rows settle it
SAMPLE_LINES = 5  # at least, however wide the file


def _read_text(path: Path) -> str:
    encoding = get_encoding(path)  # from the start of the file, so "ascii" may go on as UTF-8
    try:
        return path.read_text("utf-8" if encoding in ("ascii", None) else encoding).replace("\0", "")
    except (UnicodeError, LookupError) as error:
        raise InputError(f"{path} is not text in one encoding; save it as CSV in UTF-8") from error


def _dialect(text: str) -> tuple[str, str | None]:
    """The separator and the escape character."""
    end = 0
    for _ in range(SAMPLE_LINES):
        end = text.find("\n", end) + 1 or len(text)
    end = max(end, text.find("\n", SAMPLE_CHARACTERS) + 1 or len(text))
    found = clevercsv.Detector().detect(text[:end], delimiters=",;\t|")
    if found is None:
        return ",", None
    return found.delimiter or ",", "\\" if found.escapechar == "\\" and found.quotechar == '"' else None


def _read_body(path: Path, body: str, first: int, width: int, separator: str, escape: str | None) -> Table:
    """The rows below the header, which start at row `first` and must all have `width` cells."""
    blank: list[int] = []
    ragged: list[Any] = []

    def on_other_width(row: Any) -> str:
        if row.text.strip(f' \t"{separator}'):
            ragged.append(row)
            return "error"
        blank.append(row.number - 1)
        return "skip"

    names = [str(at) for at in range(width)]
    try:
        cells = arrow_csv.read_csv(
            pa.py_buffer(body.encode()),
            # Rows are numbered only when one thread reads them.
            arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=1 << 26),
            arrow_csv.ParseOptions(
                delimiter=separator,
                escape_char=escape or False,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_other_width,
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid as error:
        if not ragged:
            raise InputError(f"{path} cannot be read as CSV: {error}") from error
        row = ragged[0]
        raise InputError(
            f"{path}, row {first + row.number - 1}: {row.actual_columns} cells where the table has {width} "
            f"({row.text[:40]!r}); look for a stray {separator!r} or quote, a note, or a row cut short"
        ) from error
    rows = first + np.delete(np.arange(cells.num_rows + len(blank)), blank)
    return Table(str(path), names, [column.combine_chunks() for column in cells.columns], rows)


def _align(header: list[str], body: Table) -> list[str]:
    """The header with a name for each column. R leaves out the first, that of its row names."""
    spare = len(body.columns) - len(header)
    last = pc.utf8_trim_whitespace(body.columns[-1])
    if spare == 0 or not pc.any(pc.not_equal(last, "")).as_py():
        return header + [""] * spare
    if spare == 1 and len(body.columns[0].unique()) == len(body):
        return ["", *header]
    raise InputError(
        f"{body.source}: the header has {len(header)} cells but the rows have {len(body.columns)}; "
        "look for a missing name, or for numbers with commas that are not in quotes"
    )


def _refuse_open_quote(table: Table, separator: str) -> None:
    """A quote that is never closed turns the rows after it into one cell."""
    last = table.columns[-1][-1].as_py()
    if any(line.count(separator) == len(table.columns) - 1 for line in last.split("\n")[1:]):
        raise table.error(table.names[-1], -1, "a quote is opened here and takes in the rows below")


def read_delimited(path: Path, wanted: Collection[str]) -> Table:
    """The table in a text file, whose header is the row that holds the wanted names."""
    text = _read_text(path)
    if not text.strip():
        raise InputError(f"{path} is empty")
    separator, escape = _dialect(text)
    stream = io.StringIO(text[: 1 << 24])
    reader = csv.reader(stream, delimiter=separator, escapechar=escape, skipinitialspace=True)
    try:
        head, ends = zip(*((row, stream.tell()) for row in islice(reader, HEAD_ROWS)), strict=True)
    except csv.Error as error:
        raise InputError(f"{path} cannot be read as CSV; look for a quote that is never closed") from error
    at = find_header(head, wanted)
    header, rest = list(head[at]), text[ends[at] :]
    if not rest.strip():
        raise InputError(f"{path} has no rows below its header")

    widths = Counter(len(row) for row in head[at + 1 :] if "".join(row).strip())
    width = max(widths, key=lambda width: (widths[width], width == len(header)), default=len(header))
    while len(header) > width and not header[-1].strip():
        header.pop()
    body = _read_body(path, rest, at + 2, max(width, len(header)), separator, escape)
    columns = body.columns
    if f'{separator} "' in rest:  # a quote after a space is not one to the parser
        columns = [pc.replace_substring_regex(cells, '^ +"(.*)" *$', r"\1") for cells in columns]
    names = column_names(_align(header, body))
    table = Table(body.source, names, columns, body.rows, decimal="." if separator == "," else None)
    if len(table):
        _refuse_open_quote(table, separator)
    return table
