"""Rows of a sheet that are not data: blank ones, further headers, and totals."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pmtl_bayes.arrays import Array
from pmtl_bayes.data.names import warn
from pmtl_bayes.io.cells import MISSING_MARKS, MISSING_TEXT, NO_NUMBER
from pmtl_bayes.io.header import fold
from pmtl_bayes.io.numbers import readings
from pmtl_bayes.io.table import Table, is_text

_GAPS = {fold(text) for text in (*MISSING_TEXT, *MISSING_MARKS, *NO_NUMBER)}
_SUMMARY = re.compile(
    r"(grand |sub-?)?(totals?|totale|totaal|sum|summe|somme|suma|gesamt|mean|average|median|итого|合计|合計)"
    r"\s*(\(.*\))?\s*:?"
)


def _is_blank(cells: pa.Array) -> Array:
    blank = pc.match_substring_regex(cells, r"^[\s\x{a0}]*$") if is_text(cells) else cells.is_null()
    return blank.to_numpy(zero_copy_only=False)


def drop_blank_rows(table: Table) -> Table:
    """The table without the rows in which every cell is empty."""
    blank = np.arange(len(table))
    for cells in table.columns:
        if len(blank):
            blank = blank[_is_blank(cells.take(blank))]
    return table.keep(~np.isin(np.arange(len(table)), blank))


def _numbers(cells: pa.Array) -> list[Array]:
    """The column as numbers, in each way that it can be read."""
    if not is_text(cells):
        return [cells.to_numpy(zero_copy_only=False).astype(float)]
    cells = pc.utf8_trim_whitespace(cells)
    return list(readings(pc.if_else(pc.equal(cells, ""), None, cells)).values())


def _sums(table: Table) -> Iterator[bool]:
    """For each column whose last cell could be a sum of several cells above, whether it is."""
    for cells in table.columns:
        if np.isnan(_numbers(cells[-1:])[0][0]):
            continue
        ways = _numbers(cells)
        if not any(np.isclose(np.nansum(values[:-1]), values[-1], rtol=1e-3, atol=0) for values in ways):
            yield False
        elif np.count_nonzero(np.nan_to_num(ways[0][:-1])) > 1:
            yield True


def _has_summary_label(table: Table) -> bool:
    """Whether the last row begins with a word such as "Total" that cannot be one of its column's answers."""
    cells = next(cells for cells in table.columns if not _is_blank(cells[-1:])[0])
    if not is_text(cells) or not _SUMMARY.fullmatch(fold(cells[-1].as_py())):
        return False
    above = cells[:-1]
    if cells[-1] in above.unique():
        return False
    has_ids = len(above.unique()) == len(above) and (len(above) > 9 or re.search(r"\d", above[0].as_py()))
    return bool(has_ids or np.isfinite(_numbers(above)[0]).mean() > 0.5 or any(_sums(table)))


def _only_sums(table: Table) -> bool:
    """Whether the last row has no numbers but the sums of their columns, and at least two of those."""
    count = 0
    for is_sum in _sums(table):
        if not is_sum:
            return False
        count += 1
    return count > 1 and len(table) > 3


def _is_heading(table: Table) -> bool:
    """Whether the first row has words above numbers, or above a few answers that it is not among."""
    judged = foreign = 0
    for cells in table.columns[:200]:
        if is_text(cells) and (word := fold(cells[0].as_py() or "")) and word not in _GAPS:
            below = cells[3:500].filter(~_is_blank(cells[3:500]))
            numeric = len(below) > 2 and np.isfinite(_numbers(below)[0]).mean() > 0.8
            if numeric or len(below) >= 5 * len(below.unique()) > 0:
                judged += 1
                stray = (
                    not re.match(r"[<>≤≥=\s]*[-+.]?\d", word)
                    if numeric
                    else cells[0] not in cells[1:].unique()
                )
                foreign += stray
    return foreign >= max(0.9 * judged, 2)


def drop_further_headers(table: Table) -> Table:
    """The table without the rows of questions, units or import ids that surveys put under the header."""
    marked = [
        k
        for cells in table.columns[:3]
        if is_text(cells)
        for k, cell in enumerate(cells[:3].to_pylist())
        if '"ImportId"' in (cell or "")
    ]
    for k in range(3):
        if len(table) < 2 or not (k <= max(marked, default=-1) or (len(table) > 6 and _is_heading(table))):
            break
        warn(f"{table.source}, row {table.rows[0]} is a further header, and is left out")
        table = table.keep(np.arange(len(table)) > 0)
    return table


def drop_totals(table: Table) -> Table:
    """The table without the rows of totals or means at its foot."""
    while len(table) > 1 and (_has_summary_label(table) or _only_sums(table)):
        warn(f"{table.source}, row {table.rows[-1]} sums up the rows above it, and is left out")
        table = table.keep(np.arange(len(table)) < len(table) - 1)
    return table
