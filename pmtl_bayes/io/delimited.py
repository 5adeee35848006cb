"""Reading CSV, TSV and other text files as text cells."""

import csv
import gzip
import io
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import chardet
import clevercsv
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from pmtl_bayes.data.limits import check_limit
from pmtl_bayes.data.views import ID_NAME
from pmtl_bayes.errors import InputError
from pmtl_bayes.io.header import (
    HEAD_ROWS,
    MOST_NOTES,
    column_names,
    find_header,
    is_note,
    is_prose,
    refuse_headless,
)
from pmtl_bayes.io.numbers import plain_numbers
from pmtl_bayes.io.table import Table

SAMPLE_CHARACTERS, SAMPLE_LINES = 30_000, 40  # detection is slow, and a few rows settle it
HEAD_CHARACTERS = 1 << 24  # in which the header must lie
MOST_BYTES = 1 << 31
ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "cp1252", "cp1251", "cp932", "gb18030")


def _read_text(path: Path) -> str:
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            raw = file.read(MOST_BYTES + 1) if path.suffix.lower() == ".gz" else file.read()
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is damaged, or not gzip") from error
    check_limit(
        len(raw), MOST_BYTES, f"bytes of text in {path}", "save it as Parquet, which is read in batches"
    )
    encoding = chardet.detect(
        raw, include_encodings=ENCODINGS, max_bytes=len(raw) + 1, no_match_encoding="cp1252"
    )["encoding"]
    try:
        return io.TextIOWrapper(io.BytesIO(raw), encoding or "utf-8").read().replace("\0", "")
    except (UnicodeError, LookupError) as error:
        raise InputError(f"{path} is not text in one encoding; save it as CSV in UTF-8") from error


def _sample(text: str) -> list[str]:
    """Some lines from well below any notes at the top."""
    lines = text[:HEAD_CHARACTERS].rstrip().rsplit("\n", SAMPLE_LINES + 1)[-SAMPLE_LINES:]
    lines = lines[:-1] if len(text) > HEAD_CHARACTERS and len(lines) > 1 else lines
    return lines[-max(SAMPLE_CHARACTERS * len(lines) // sum(map(len, lines)), 3) :]


def _dialect(text: str) -> tuple[str, str | None]:
    """The separator and the escape character."""
    lines = _sample(text)
    dialect = clevercsv.Detector().detect("\n".join(lines), delimiters=",;\t|")
    if (
        dialect is not None
        and dialect.delimiter
        and sum(dialect.delimiter in line for line in lines) >= min(len(lines) / 2, 3)
    ):
        return dialect.delimiter, "\\" if dialect.escapechar == "\\" and dialect.quotechar == '"' else None
    widths = Counter(map(len, _words(lines)))
    width, times = widths.most_common(1)[0]
    return " " if width > 1 and times >= 0.6 * len(lines) else ",", None


def _words(lines: Iterable[str]) -> Iterator[list[str]]:
    return csv.reader((line.strip() for line in lines), delimiter=" ", skipinitialspace=True)


def _head(text: str, separator: str, escape: str | None) -> tuple[list[list[str]], list[int]]:
    """The first rows, through any notes and some way into the table, and where each ends."""
    width = Counter(map(len, csv.reader(_sample(text), delimiter=separator))).most_common(1)[0][0]
    stream, rows, ends, full = io.StringIO(text[:HEAD_CHARACTERS]), [], [], 0
    for row in csv.reader(stream, delimiter=separator, escapechar=escape, skipinitialspace=True):
        rows.append(row)
        ends.append(stream.tell())
        full += len(row) >= width - 1 and not is_note(row) and not is_prose(row)
        if full == HEAD_ROWS or (len(rows) > MOST_NOTES and not is_note(row)):
            break
    return rows, ends


def _read_body(path: Path, body: str, first: int, width: int, separator: str, escape: str | None) -> Table:
    """The rows below the header, which start at row `first` and must all have `width` cells."""
    blank: list[int] = []
    ragged: list[arrow_csv.InvalidRow] = []

    def on_other_width(row: arrow_csv.InvalidRow) -> str:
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


def _are_ids(cells: pa.Array) -> bool:
    """Whether they all differ, and are words or whole numbers."""
    numbers = plain_numbers(cells)
    return len(cells.unique()) == len(cells) and (numbers is None or not (numbers % 1).any())


def _counts_up(cells: pa.Array) -> bool:
    """As R's own row names do."""
    numbers = plain_numbers(cells)
    return numbers is not None and bool((np.diff(numbers) > 0).all())


def _align(header: list[str], body: Table) -> list[str]:
    """The header with a name for each column. R leaves out the first, that of its row names.

    If the last column is blank too, the rows may instead just end in a separator.
    """
    spare, first = len(body.columns) - len(header), body.columns[0]
    blank = not pc.any(pc.not_equal(pc.utf8_trim_whitespace(body.columns[-1]), "")).as_py()
    row_names: bool | None = spare == 1 and _are_ids(first)
    if spare and blank and row_names:
        if ID_NAME.search(header[0].strip()):
            row_names = None if _are_ids(body.columns[1]) and _counts_up(first) else False
        elif not _counts_up(first):
            row_names = None
    if row_names is None:
        raise InputError(
            f"{body.source}: the header is one name short and the last column is blank, so either the first "
            "column holds R's row names or each row ends in a spare separator; add the missing name, or in R "
            "write with row.names = FALSE"
        )
    if row_names:
        return ["", *header]
    if not spare or blank:
        return header + [""] * spare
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
    try:
        separator, escape = _dialect(text)
        if separator == " ":  # runs of spaces count as one, which Arrow cannot be told
            csv.writer(tabbed := io.StringIO(), delimiter="\t", lineterminator="\n").writerows(
                _words(text.splitlines())
            )
            text, separator = tabbed.getvalue(), "\t"
        head, ends = _head(text, separator, escape)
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
    refuse_headless(str(path), head[at:], wanted)
    return table
