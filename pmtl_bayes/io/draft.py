"""A first draft of the TOML file, from the data alone."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from pmtl_bayes.arrays import Array
from pmtl_bayes.data.follow_up import NO_EVENT
from pmtl_bayes.data.spellings import bound
from pmtl_bayes.data.views import ID_NAME
from pmtl_bayes.errors import InputError
from pmtl_bayes.io.cells import ColumnType, Notation, type_columns
from pmtl_bayes.io.forms import forms
from pmtl_bayes.io.header import ROW_NAMES, fold, matches
from pmtl_bayes.io.joined import File, Joined, Paths, open_tables, read_tables, unused_name
from pmtl_bayes.io.layouts import MAIN, Layout, guessed_layout, layout_line
from pmtl_bayes.io.roles import group_column, is_date, names_people, odd_cell, survival_pair
from pmtl_bayes.io.table import Table

TOGETHER = 0.8  # columns are one view if this share of their gaps coincide
MOST_VIEWS = 30
MEND = "To mend before fitting: "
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


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _toml(name)


def _read_columns(table: Table, notation: Notation, faults: list[str]) -> dict[str, pd.Series]:
    """Each column as far as it can be typed. A cell that cannot be is noted, and counts as a gap."""
    names = [name for name in table.names if name and name != ROW_NAMES]
    try:
        return dict(type_columns(table, dict.fromkeys(names, ColumnType()), notation).items())
    except InputError:
        columns = {}
        for name in names:
            try:
                columns[name] = type_columns(table, {name: ColumnType()}, notation)[name]
            except InputError as error:
                faults.append(str(error))
                text = table[name].to_pandas().astype("str").str.strip().replace("", None)
                numbers = pd.to_numeric(text.str.replace(",", ".").str.lstrip("<>≤≥="), errors="coerce")
                numbers = numbers.where(np.isfinite(numbers))
                columns[name] = (
                    numbers if numbers.count() >= 2 else text.mask(text.isin(notation.missing_text))
                )
        return columns


def _is_unique(table: Table, name: str) -> bool:
    return len(table[name].drop_null().unique()) == len(table)


def _guess_id(tables: Sequence[Table], joined: bool) -> str | None:
    """A column with a different value in every row, that is named like an id or is the first."""
    first = tables[0]
    for at, name in enumerate(first.names):
        if name and all(name in table and _is_unique(table, name) for table in tables):
            cells = first[name].to_pandas().astype("str")
            is_label = at == 0 and pd.to_numeric(cells.str.replace(",", "."), errors="coerce").isna().all()
            if ID_NAME.search(name) or is_label or (at == 0 and joined):
                return name
    return None


def _target_line(name: str, cells: pd.Series) -> str:
    if (
        cells.dtype == object
        and any(map(bound, cells.dropna().unique()))
        and any(isinstance(v, float) for v in cells.dropna())
    ):
        return f'{_key(name)} = "real"'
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


def _survival_line(time: str, event: str, cells: pd.Series) -> str:
    """R codes an event as 2 and its absence as 1, and a column of censoring is 1 where there was none."""
    ones = "cens" in event.lower() or not {str(value).casefold() for value in cells.dropna().unique()} & {
        *NO_EVENT
    }
    options = f"time = {_toml(time)}, event = {_toml(event)}{', censored = 1' * ones}"
    return f'survival = {{ kind = "survival", {options} }}  # a guess: check what the event column means'


def _views(table: Table, features: dict[str, pd.Series]) -> dict[str, list[str]]:
    """A view for each of REDCap's forms, and the rest by their names or their gaps."""
    views = {
        form.name: [table.names[k] for k in form.fields if table.names[k] in features]
        for form in forms(table)
    }
    taken = {name for names in views.values() for name in names}
    rest = {name: cells for name, cells in features.items() if name not in taken}
    others = _by_prefix(list(rest)) or _by_gaps(rest)
    return {unused_name(name, views): names for name, names in others.items()} | views


def _layouts(
    paths: Paths, wanted: list[str], id_name: str | None
) -> tuple[dict[File, Table], dict[str, Layout], str | None]:
    """The tables with a row for each sample, the layouts that took, and the id."""
    tables, layouts = open_tables(paths, wanted, {}), {}
    for file, table in tables.items():
        others = [other for other in tables.values() if other is not table]
        if layout := guessed_layout(table, wanted, others, id_name):
            layouts[file or MAIN] = layout
            if layout != "transposed":
                id_name = id_name or next(filter(ID_NAME.search, table.names), table.names[0])
    plain = [table for file, table in tables.items() if (file or MAIN) not in layouts]
    id_name = id_name or (_guess_id(plain, len(tables) > 1) if plain else "sample")
    return (
        read_tables(
            {f: paths[f] if (f or MAIN) in layouts else t for f, t in tables.items()},
            wanted,
            layouts,
            id_name,
        ),
        layouts,
        id_name,
    )


def _chosen(files: Joined, usable: dict[str, pd.Series], targets: Sequence[str]) -> list[str]:
    chosen = []
    for pattern in targets:
        if not (names := [n for n in usable if fold(n) == fold(pattern) or matches(n, pattern)]):
            files.require(pattern)
            raise InputError(f"{pattern!r} looks like an id, a date or free text, so it cannot be a target")
        chosen += names
    return list(dict.fromkeys(chosen))


def draft_spec(paths: Paths, targets: Sequence[str], id_name: str | None, decimal: str | None) -> str:
    """The text of a TOML file for these files. With no target named, the last column is taken for one."""
    tables, layouts, id_name = _layouts(paths, [*targets, *filter(None, [id_name])], id_name)
    notation, groups = Notation(decimal), None
    if (
        id_name
        and len(tables) == 1
        and id_name in (only := next(iter(tables.values())))
        and not _is_unique(only, id_name)
    ):
        id_name, groups = None, id_name
    files = Joined.of(tables, id_name, notation)
    faults: list[str] = []
    notes: list[str] = []
    usable: dict[File, dict[str, pd.Series]] = {}
    for file, table in tables.items():
        skipped = {fold(id_name or ""), *(fold(table.names[form.status]) for form in forms(table))}
        columns = {
            n: cells for n, cells in _read_columns(table, notation, faults).items() if fold(n) not in skipped
        }
        personal = {
            name: cells for name, cells in columns.items() if names_people(name, cells) or is_date(cells)
        }
        groups = groups or group_column(personal)
        usable[file] = {
            name: cells for name, cells in columns.items() if name not in personal and name != groups
        }
        if unused := [name for name in personal if name != groups]:
            notes.append(f"Left out of {table.source}, as ids, names, dates or free text: {_toml(unused)}")
    every = {name: cells for columns in usable.values() for name, cells in columns.items()}
    if not targets:
        targets = list(next(iter(usable.values())))[-1:]
        notes.append("The target is a guess: the last column. Move every outcome from [views] to [targets].")
    chosen = _chosen(files, every, targets)
    pair = survival_pair(every, chosen) or ()
    target_lines = [_survival_line(*pair, every[pair[1]])] if pair else []
    for name in (name for name in chosen if name not in pair):
        if (at := odd_cell(cells := every[name])) is not None:
            problem = f"{str(cells.iloc[at])!r} is unlike the target's other values; "
            problem += "correct it, or list it under [missing_codes]"
            faults.append(str(tables[files.holders(name)[0]].error(name, at, problem)))
        target_lines.append(_target_line(name, cells if at is None else cells.drop(cells.index[at])))

    notes = [*(f"{MEND}{fault}" for fault in faults), *notes]
    lines = [f"# {line}" for note in notes for line in note.splitlines()]  # unwrapped, to keep paths whole
    lines.append(
        f"id = {_toml(id_name)}" if id_name else '# id = "record"       # a column that names each row'
    )
    lines += [f"decimal = {_toml(decimal)}"] if decimal else []
    lines += [
        f"groups = {_toml(groups)}  # it repeats, so its rows are held out together"
        if groups
        else '# groups = "patient"  # if several rows belong to one person'
    ]
    lines += ["# categorical = []    # columns whose numbers are codes", ""]
    lines += ["[views]  # a view is the columns that are measured together"]
    for file, columns in usable.items():
        features = {name: cells for name, cells in columns.items() if name not in (*chosen, *pair)}
        others = [
            name
            for name in tables[file].names
            if name not in (*chosen, *pair, id_name, groups, ROW_NAMES, "")
        ]
        for view, names in ({file: list(features)} if file else _views(tables[file], features)).items():
            lines += _view_lines(view, names, others) if names and (file or view not in tables) else []
    lines += ["", "[layout]", *(layout_line(*entry) for entry in layouts.items())] if layouts else []
    return "\n".join([*lines, "", "[targets]", *target_lines, FOOTER])
