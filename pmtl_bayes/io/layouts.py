"""Tables that do not have a row for each sample: transposed ones, and long ones of id, variable and value."""

import json
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pmtl_bayes.data.limits import MAX_CELLS, check_limit
from pmtl_bayes.data.views import ID_NAME
from pmtl_bayes.errors import InputError
from pmtl_bayes.io.header import ROW_NAMES, header_score
from pmtl_bayes.io.table import Table, is_text

type Layout = str | Mapping[str, str]  # "transposed", or the names of the `variable` and `value` columns

MAIN = "data"  # stands for the main file among the views' files
_VALUE = re.compile(
    r"(?i)(\w+_)?(value|val|result|aval|lbstresn|measurement|expression|abundance)(num|_\w+)?"
)
_ANNOTATION = re.compile(r"(?i).*(entrez|ensembl|symbol|description|gene[\W_]?(name|id)|chromosome).*")


def _text(cells: pa.Array) -> pd.Series:
    return pc.utf8_trim_whitespace(cells.cast(pa.large_string())).to_pandas().replace("", None)


def looks_transposed(table: Table, wanted: Collection[str], others: Iterable[Table]) -> bool:
    """Whether the wanted names run down its first column, or its header holds another table's ids.

    Ids may happen to fit a pattern, so patterns count only if no column fits any.
    """
    if not is_text(table.columns[0]):
        return False
    down = header_score([table.names[0], *table.columns[0][:1000].drop_null().to_pylist()], wanted)
    across, names = header_score(table.names[1:], wanted), pa.array(table.names[1:], pa.large_string())
    if (
        down[0] > max(2, across[0] + 1)
        or (sum(down) > 1 and not sum(across))
        or (down[0] and not sum(across) and len(names) > 20)
    ):
        return True
    ids = (
        cells
        for other in others
        for cells in other.columns[:5]
        if is_text(cells) or pa.types.is_integer(cells.type)
    )
    shared = (pc.sum(pc.is_in(names, cells.cast(pa.large_string()))).as_py() or 0 for cells in ids)
    return any(count >= max(5, 0.5 * len(names)) for count in shared)


def long_columns(table: Table, id_name: str | None) -> dict[str, str] | None:
    """The variable and the value, if each id has a row for each of several variables."""
    if not 3 <= len(table.names) <= 12:
        return None
    id_name = id_name or next(filter(ID_NAME.search, table.names), table.names[0])
    rest = [
        name
        for name in dict.fromkeys(table.names)
        if name and name != ROW_NAMES and table.names.count(name) == 1
    ]
    if id_name not in table or len(table[id_name].unique()) > len(table) / 1.5:
        return None
    rest = [name for name in rest if table.position(name) != table.position(id_name)]
    value = next(filter(_VALUE.fullmatch, rest), None)
    for name in rest if value else ():
        if name != value and is_text(table[name]):
            keys = pd.DataFrame({0: _text(table[id_name]), 1: _text(table[name])})
            worded = pd.to_numeric(keys[1].drop_duplicates(), errors="coerce").isna().all()
            if worded and 1 < keys[1].nunique() <= len(keys) / 3 and keys.duplicated().mean() < 0.1:
                return {"variable": name, "value": str(value)}
    return None


def transposed(table: Table, id_name: str) -> Table:
    """The first column names the variables. Others about those, such as a gene's symbol, are left out."""
    samples = [k for k, name in enumerate(table.names) if k and name and not _ANNOTATION.fullmatch(name)]
    if not samples:
        raise InputError(f"{table.source} has no column of a sample, so it cannot be transposed")
    cells = pa.concat_arrays([table.columns[k].cast(pa.large_string()) for k in samples])
    cells = cells.take(np.arange(len(cells)).reshape(len(samples), -1).T.ravel())
    columns = [cells.slice(start, len(samples)) for start in range(0, len(cells), len(samples))]
    ids, names = (
        pa.array([table.names[k] for k in samples], pa.large_string()),
        _text(table.columns[0]).fillna(""),
    )
    rows = np.array(samples) + 1
    return Table(
        f"{table.source} (transposed)",
        [id_name, *names],
        [ids, *columns],
        rows,
        "." if table.typed else table.decimal,
    )


def widened(table: Table, id_name: str, variable: str, value: str) -> Table:
    """A column for each variable. Any other column is kept if it is the same in all of an id's rows."""
    (person, ids), (measure, names) = (pd.factorize(_text(table[name])) for name in (id_name, variable))
    for name, codes in ((id_name, person), (variable, measure)):
        if (codes < 0).any():
            raise table.error(
                name, int((codes < 0).argmax()), "a row of a long table needs an id and a variable"
            )
    check_limit(len(ids) * len(names), MAX_CELLS // 10, f"cells in the wide form of {table.source}")
    place = np.full((len(names), len(ids)), -1)
    place[measure, person] = np.arange(len(table))
    values = pd.factorize(_text(table[value]))[0]
    if (twice := values != values[place[measure, person]]).any():
        at = int(twice.argmax())
        raise table.error(
            value,
            at,
            f"the id {ids[person[at]]!r} has two different values of {names[measure[at]]!r}; "
            "keep one, or give each visit its own id",
        )
    first, used = np.unique(person, return_index=True)[1], {table.position(variable), table.position(value)}
    kept = [
        k
        for k, cells in enumerate(table.columns)
        if k not in used and cells.take(first[person]).equals(cells)
    ]
    columns = [table.columns[k].take(first) for k in kept] + [
        table[value].take(pa.array(at, mask=at < 0)) for at in place
    ]
    return replace(
        table,
        names=[*(table.names[k] for k in kept), *names],
        columns=columns,
        rows=table.rows[first],
        stored=None,
        typed=table.typed and not is_text(table[value]),
    )


def reshaped(table: Table, layout: Layout, id_name: str | None, wanted: Collection[str]) -> Table:
    """With a row for each sample. A table that already has one is left as it is."""
    if isinstance(layout, str):
        return (
            table
            if id_name
            and id_name in table
            and table.position(id_name) == 0
            and not looks_transposed(table, wanted, ())
            else transposed(table, id_name or "sample")
        )
    if layout["variable"] not in table:
        return table
    if id_name is None:
        raise InputError(f'{table.source} is a long table, so its id column must be named, as id = "..."')
    return widened(table, id_name, layout["variable"], layout["value"])


def layout_line(file: str | None, layout: Layout) -> str:
    """As the TOML file has it."""
    key = json.dumps(file or MAIN, ensure_ascii=False)
    parts = (
        ()
        if isinstance(layout, str)
        else (f"{k} = {json.dumps(v, ensure_ascii=False)}" for k, v in layout.items())
    )
    return f'{key} = "{layout}"' if isinstance(layout, str) else f"{key} = {{ {', '.join(parts)} }}"


def guessed_layout(
    table: Table, wanted: Collection[str], others: Iterable[Table], id_name: str | None
) -> Layout | None:
    columns = long_columns(table, id_name)
    if columns and not header_score(list(columns.values()), wanted)[0]:
        return columns
    return "transposed" if looks_transposed(table, wanted, others) else None
