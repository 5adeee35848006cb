"""A first draft of the TOML file, from the data alone."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from pmtl_bayes.arrays import Array
from pmtl_bayes.data.views import ID_NAME
from pmtl_bayes.errors import InputError
from pmtl_bayes.io.cells import ColumnType, Notation, type_columns
from pmtl_bayes.io.header import ROW_NAMES, fold, matches
from pmtl_bayes.io.joined import File, Joined, Paths, read_tables
from pmtl_bayes.io.table import Table

TOGETHER = 0.8  # columns are one view if this share of their gaps coincide
MOST_VIEWS = 30
FOOTER = """
# [costs]           # of acquiring a view, for next-view
# labs = 25

# [missing_codes]   # values that mean "no answer"
# income = [77, 99]

# [applies]         # views and targets that only some rows can have
# pregnancy = { sex = ["female"], age = { min = 12 } }

[model]
random_state = 0
"""


def _toml(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _toml(name)


def _read_columns(table: Table, notation: Notation, notes: list[str]) -> dict[str, pd.Series]:
    """Each column as far as it can be typed. What cannot be is noted, and read as it stands."""
    names = [name for name in table.names if name and name != ROW_NAMES]
    try:
        return dict(type_columns(table, dict.fromkeys(names, ColumnType()), notation).items())
    except InputError:
        columns = {}
        for name in names:
            try:
                columns[name] = type_columns(table, {name: ColumnType()}, notation)[name]
            except InputError as error:
                notes.append(f"To mend before fitting: {error}")
                columns[name] = pd.Series(np.zeros(len(table)))
        return columns


def _is_unique(table: Table, name: str) -> bool:
    return len(table[name].drop_null().unique()) == len(table)


def _guess_id(tables: Sequence[Table]) -> str | None:
    """A column with a different value in every row, that is named like an id or is the first."""
    first = tables[0]
    for at, name in enumerate(first.names):
        if name and all(name in table and _is_unique(table, name) for table in tables):
            cells = first[name].to_pandas().astype("str")
            is_label = at == 0 and pd.to_numeric(cells.str.replace(",", "."), errors="coerce").isna().all()
            if ID_NAME.search(name) or is_label or (at == 0 and len(tables) > 1):
                return name
    return None


def _is_feature(name: str, cells: pd.Series) -> bool:
    if ID_NAME.search(name) or cells.dtype.kind in "Mm":
        return False
    return cells.dtype.kind in "biuf" or cells.astype("str").nunique() <= max(20, cells.count() / 2)


def _target_line(name: str, cells: pd.Series) -> str:
    values = cells.dropna().unique().tolist()
    if len(values) <= 2:
        kind, remark = "binary", ""
    elif isinstance(cells.dtype, pd.CategoricalDtype):
        kind, remark = "ordinal", ""
    elif cells.dtype.kind not in "iuf":
        kind, remark = (
            "categorical",
            f"  # if ordered, list from low to high: {_toml(sorted(map(str, values))[:12])}",
        )
    elif any(value % 1 for value in values) or min(values) < 0:
        kind, remark = "real", ""
    else:
        kind = "ordinal" if len(values) <= 7 else "count" if min(values) <= 1 else "real"
        remark = '  # a guess: whole numbers may be "count", "ordinal", "categorical" or "real"'
    return f"{_key(name)} = {_toml(kind)}{remark}"


def _by_prefix(names: Sequence[str]) -> dict[str, list[str]] | None:
    """Views from names such as lab_hdl and scan.fat, if most columns are named so."""
    views = defaultdict(list)
    for name in names:
        prefix = re.match(r"([^\W_]+)[_.:]", name)
        views[prefix[1] if prefix else ""].append(name)
    shared = {prefix: own for prefix, own in views.items() if prefix and len(own) > 1}
    rest = [name for prefix, own in views.items() if prefix not in shared for name in own]
    if not 1 < len(shared) <= MOST_VIEWS or len(rest) > len(names) / 2:
        return None
    return shared | ({"other": [*shared.get("other", []), *rest]} if rest else {})


def _by_gaps(columns: dict[str, pd.Series]) -> dict[str, list[str]]:
    """Views of the columns that are missing in the same rows."""
    views: list[tuple[Array, list[str]]] = []
    for name, cells in columns.items():
        gaps = cells.isna().to_numpy()
        floor = 0.1 * len(gaps)  # so that a few stray gaps do not make a view of their own
        overlap = [1 - (gaps ^ seen).sum() / max((gaps | seen).sum(), 2 * floor) for seen, _ in views]
        if overlap and (max(overlap) >= TOGETHER or len(views) == MOST_VIEWS):
            views[int(np.argmax(overlap))][1].append(name)
        else:
            views.append((gaps, [name]))
    return {f"view_{number}": names for number, (_, names) in enumerate(views, 1)}


def _view_lines(view: str, names: list[str], others: Sequence[str]) -> list[str]:
    """A view's columns, as a pattern if they are many and one pattern stands for exactly them."""
    if len(names) > 10:
        for pattern in (f"{names[0][: len(view) + 1]}*", "*"):
            if [name for name in others if matches(name, pattern)] == names:
                return [f"{_key(view)} = {_toml([pattern])}"]
    line = f"{_key(view)} = {_toml(names)}"
    return [line] if len(line) <= 110 else [f"{_key(view)} = [", *(f"    {_toml(n)}," for n in names), "]"]


def draft_spec(paths: Paths, targets: Sequence[str], id_name: str | None, decimal: str | None) -> str:
    """The text of a TOML file for these files. With no target named, the last column is taken for one."""
    tables, notation = read_tables(paths, [*targets, *filter(None, [id_name])]), Notation(decimal)
    id_name = id_name or _guess_id(list(tables.values()))
    files = Joined.of(tables, id_name, notation)
    notes: list[str] = []
    usable: dict[File, dict[str, pd.Series]] = {}
    for file, table in tables.items():
        columns = _read_columns(table, notation, notes)
        columns = {name: cells for name, cells in columns.items() if fold(name) != fold(id_name or "")}
        usable[file] = {name: cells for name, cells in columns.items() if _is_feature(name, cells)}
        if unused := [name for name in columns if name not in usable[file]]:
            notes.append(f"Left out of {table.source}, as ids, dates or free text: {_toml(unused)}")
    if not targets:
        targets = list(next(iter(usable.values())))[-1:]
        notes.append("The target is a guess: the last column. Move every outcome from [views] to [targets].")
    chosen: dict[str, pd.Series] = {}
    for pattern in targets:
        found = {
            n: cells
            for own in usable.values()
            for n, cells in own.items()
            if fold(n) == fold(pattern) or matches(n, pattern)
        }
        if not found:
            files.require(pattern)
            raise InputError(f"{pattern!r} looks like an id, a date or free text, so it cannot be a target")
        chosen |= found

    lines = [f"# {line}" for note in notes for line in note.splitlines()]  # unwrapped, to keep paths whole
    lines.append(
        f"id = {_toml(id_name)}" if id_name else '# id = "record"       # a column that names each row'
    )
    lines += [f"decimal = {_toml(decimal)}"] if decimal else []
    lines += ['# groups = "patient"  # if several rows belong to one person']
    lines += ["# categorical = []    # columns whose numbers are codes", ""]
    lines += ["[views]  # a view is the columns that are measured together"]
    for file, columns in usable.items():
        features = {name: cells for name, cells in columns.items() if name not in chosen}
        views = {file: list(features)} if file else _by_prefix(list(features)) or _by_gaps(features)
        others = [name for name in tables[file].names if name not in (*chosen, id_name, ROW_NAMES, "")]
        for view, names in views.items():
            lines += _view_lines(view, names, others) if names and (file or view not in tables) else []
    lines += ["", "[targets]", *(_target_line(name, cells) for name, cells in chosen.items())]
    return "\n".join([*lines, FOOTER])
