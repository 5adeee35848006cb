"""Reading a table's cells strictly, as numbers or as labels, without the codes that mean "missing"."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import sparse

from pmtl_bayes.arrays import Array, Block
from pmtl_bayes.data.limits import MAX_CELLS, check_limit
from pmtl_bayes.data.names import Label, Name, show
from pmtl_bayes.data.spellings import bound, is_gap
from pmtl_bayes.data.tables import Table
from pmtl_bayes.errors import InputError

type Codes = Mapping[Name, tuple[Label, ...]]  # the values that mean "missing", by column

NO_INFINITY = "infinity cannot be used; a missing value is NaN"


def as_number(value: Label) -> float | None:
    """The number that a value is or spells, if any."""
    try:
        return None if isinstance(value, str) and "_" in value else float(value)
    except ValueError, OverflowError:
        return None


def label_key(value: Label) -> Label:
    """What labels are matched by: 1, 1.0, "1" and True are alike, and so are False and "False"."""
    number = {"True": 1.0, "False": 0.0}.get(str(value), as_number(value))
    return value if number is None or number != number else number


def positions_in(values: Sequence[Label], known: Sequence[Label]) -> Array:
    """Each value's position among the known ones, or -1, and a last -1 for the code of missing cells."""
    exact = {value: k for k, value in enumerate(known)}
    alike = {} if all(v in exact for v in values) else {label_key(v): k for k, v in enumerate(known)}
    return np.array([exact[v] if v in exact else alike.get(label_key(v), -1) for v in values] + [-1])


def read_levels(table: Table, j: int, missing: Codes) -> tuple[Array, list[Label]]:
    """A column as codes and values. Gaps and missing codes are -1, as is all of an absent column."""
    if j < 0:
        return np.full(len(table), -1), []
    codes, values = table.levels(j)
    declared = positions_in(values, missing[table.names[j]]) if table.names[j] in missing else None
    kept = [
        k for k, value in enumerate(values) if not is_gap(value) and (declared is None or declared[k] < 0)
    ]
    if len(kept) == len(values):
        return codes, values
    renumbered = np.full(len(values) + 1, -1)
    renumbered[kept] = np.arange(len(kept))
    return renumbered[codes], [values[k] for k in kept]


def read_numbers(table: Table, columns: Array, missing: Codes) -> Block:
    """Columns as floats, not to be written to. They stay sparse if they are all of one sparse matrix."""
    first, last = columns.min(), columns.max()
    if first >= 0 and table.keys[first] == table.keys[last] and table.numeric[columns].all():
        return _without_codes(table.numbers(columns), table, columns, missing)
    return read_dense(table, columns, missing)


def read_dense(table: Table, columns: Array, missing: Codes) -> Array:
    """Columns as dense floats, not to be written to. An absent column, numbered -1, is NaN."""
    typed = (columns >= 0) & table.numeric[columns]
    if len(columns) and typed.all() and table.keys[columns.min()] == table.keys[columns.max()]:
        return _without_codes(table.dense(columns), table, columns, missing)
    check_limit(len(table) * len(columns), MAX_CELLS, "cells of a dense view", "use fewer rows at a time")
    cells = np.full((len(table), len(columns)), np.nan)
    for key, start in table.starts.items():
        own = typed & (columns >= start) & (columns < start + len(table.sources[key].names))
        if own.any():
            cells[:, own] = read_dense(table, columns[own], missing)
    for k in np.flatnonzero(~typed & (columns >= 0)):
        cells[:, k] = _parse(table, columns[k], missing)
    return cells


def read_bounds(table: Table, columns: Array, missing: Codes) -> Array:
    """(2, n, d): the ends of the range of each cell such as "<0.5", and NaN for any other cell."""
    ends = np.broadcast_to(np.nan, (2, len(table), len(columns)))
    for k in np.flatnonzero((columns >= 0) & ~table.numeric[columns]):
        codes, values = read_levels(table, columns[k], missing)
        if any(ranges := list(map(bound, values))):
            ends = ends if ends.flags.writeable else ends.copy()
            ends[..., k] = np.array([pair or (np.nan, np.nan) for pair in [*ranges, None]])[codes].T
    return ends


def refuse_cells(table: Table, j: int, cells: Array, bad: Array, reason: str) -> None:
    """Raise an error that names the first bad cell of a column, if there is one."""
    if bad.any():
        row = bad.argmax()
        raise InputError(f"{table.cell(row, j)} holds {cells[row]:g}: {reason}")


def refuse_infinity(table: Table, columns: Array, cells: Array) -> None:
    for k in np.flatnonzero(np.isinf(cells).any(0)):
        refuse_cells(table, columns[k], cells[:, k], np.isinf(cells[:, k]), NO_INFINITY)


def _parse(table: Table, j: int, missing: Codes) -> Array:
    codes, values = read_levels(table, j, missing)
    numbers = [sum(ends) / 2 if (ends := bound(value)) else as_number(value) for value in values]
    if None in numbers:
        text = numbers.index(None)
        place = table.cell((codes == text).argmax(), j)
        raise InputError(
            f"{place} holds the text {show(values[text])} where a number is expected; "
            "correct it, list it in missing_codes, or declare the column categorical"
        )
    return np.array([*numbers, np.nan])[codes]


def _without_codes(matrix: Block, table: Table, columns: Array, missing: Codes) -> Block:
    coded: dict[tuple[Label, ...], list[int]] = {}
    for k, j in enumerate(columns if missing else ()):
        if table.names[j] in missing:
            coded.setdefault(missing[table.names[j]], []).append(k)
    if coded:
        matrix = matrix.copy()
    for codes, places in coded.items():
        numbers = np.array([n for n in map(as_number, codes) if n is not None], matrix.dtype)
        if sparse.issparse(matrix):
            matrix.data[np.isin(matrix.data, numbers) & np.isin(matrix.indices, places)] = np.nan
        else:
            matrix[:, places] = np.where(np.isin(matrix[:, places], numbers), np.nan, matrix[:, places])
    return matrix
