"""New rows: files read as a fitted model's schema expects them."""

from collections.abc import Collection, Iterator, Mapping
from itertools import compress
from typing import Literal

import numpy as np

from pmtl_bayes.data.names import Name, hint, listing, nearest, warn
from pmtl_bayes.data.schema import Schema
from pmtl_bayes.data.views import View
from pmtl_bayes.errors import InputError
from pmtl_bayes.io.cells import MISSING_TEXT, ColumnType, Notation
from pmtl_bayes.io.dataset import Column, Dataset
from pmtl_bayes.io.joined import File, Joined, Paths, read_tables
from pmtl_bayes.io.table import Table

MISSPELT = 0.8  # how alike an unknown column's name must be to an absent one's


def _view_types(schema: Schema, view: View) -> Iterator[ColumnType]:
    support = view.numbers.support
    places = {k: at for at, k in enumerate(view.numeric.tolist())}
    for k, name in enumerate(view.columns):
        codes = schema.missing_codes.get(name, ())
        if k in view.categories:
            yield ColumnType("category", view.categories[k].levels, codes)
        elif support.kinds[places[k]] == "b":
            yield ColumnType("category", (False, True), codes)
        else:
            yield ColumnType("unknown" if np.isnan(support.low[places[k]]) else "number", (), codes)


def _found(table: Table | None, view: View, claimed: Collection[str]) -> set[str]:
    """The view's columns that a file has. CD4 does not pass for Cd4 if the model has a use for both."""
    if table is None:
        return set()
    written = {name: table.names[table.position(name)] for name in map(str, view.columns) if name in table}
    return {name for name, own in written.items() if own == name or own not in claimed}


def _holders(files: Joined, schema: Schema, others: Collection[str]) -> list[list[File]]:
    """For each view the file that has it, or none. Part of a view, or a misspelt one, is refused."""
    claimed = {*map(str, schema.layout.names), *map(str, schema.label_columns), *others}
    strangers = files.other_names(claimed)
    own = [files.file_for(str(name)) for name in schema.view_names]
    found = [
        _found(files.tables.get(file), view, claimed) for file, view in zip(own, schema.views, strict=True)
    ]
    whole = [len(names) == len(view.columns) for names, view in zip(found, schema.views, strict=True)]
    shared = {name for names in compress(found, whole) for name in names}
    for view, file, names in zip(schema.views, own, found, strict=True):
        lost = [name for name in map(str, view.columns) if name not in names]
        misspelt = [name for name in lost[:20] if nearest(name, strangers, MISSPELT)]
        if lost and file in files.tables and (misspelt or names - shared or file is not None):
            name, source = (misspelt or lost)[0], files.tables[file].source
            raise InputError(
                f"{source} has no column {name!r}, of the view {view.name!r}{hint(name, strangers)}"
            )
    if not any(whole):
        examples = listing(schema.views[schema.listed[0]].listed, 3)
        raise InputError(f"{files.tables[None].source} has none of the model's columns, such as {examples}")
    return [[file] if complete else [] for file, complete in zip(own, whole, strict=True)]


def _condition_columns(files: Joined, schema: Schema, features: Collection[Name]) -> Iterator[Column]:
    """The columns that say where a view or a target applies, or name the site, and are in no view."""
    needed = [(one.column, one.values) for conditions in schema.conditions.values() for one in conditions]
    for name, values in needed + [(schema.site, schema.sites)] * (schema.site is not None):
        if name not in features:
            key = next(key for key, names in schema.layout.columns.items() if name in names)
            codes = schema.missing_codes.get(name, ())
            known = ColumnType("number" if values is None else "category", values or (), codes)
            yield Column(name, known, files.holders(str(name)), key)


def _label_columns(files: Joined, schema: Schema, required: bool) -> list[Column]:
    labels = []
    for target in schema.targets:
        for k, name in enumerate(target.columns):
            classes = (
                (*target.follow_up.censored, *target.follow_up.causes)
                if target.follow_up and k == 1
                else target.classes
            )
            known = ColumnType(
                "category" if classes else "number", classes, schema.missing_codes.get(name, ())
            )
            labels.append(Column(name, known, files.holders(str(name))))
    absent = [str(column.name) for column in labels if not column.files]
    if required and len(absent) == len(labels):
        files.require(absent[0])
    if required and absent:
        warn(f"the data has no column for the target {listing(absent)}")
    return labels


def _id_name(tables: Mapping[File, Table], name: str | None, required: bool) -> str | None:
    """One file can do without the ids that the training file had."""
    table, *others = tables.values()
    if name and not required and not others and name not in table:
        warn(f"{table.source} has no id column {name!r}, so its rows are numbered from 1")
        return None
    return name


def read_new_rows(
    paths: Paths,
    schema: Schema,
    metadata: Mapping,
    *,
    labelled: bool | Literal["if any"] = False,
    id_name: str | None = None,
    decimal: str | None = None,
) -> Dataset:
    """Read the model's columns and, if `labelled`, its targets. An absent view is missing in every row."""
    view_names = [str(name) for name in schema.view_names]
    for name in filter(None, paths):
        if name not in view_names:
            raise InputError(f"--view names {name!r}, which is no view of the model{hint(name, view_names)}")
    in_views = dict.fromkeys(name for view in schema.views for name in view.columns)
    wanted = [*map(str, [*in_views, *schema.label_columns]), *filter(None, [id_name or metadata.get("id")])]
    tables = read_tables(paths, wanted, metadata.get("layout", {}), id_name or metadata.get("id"))
    notation = Notation(decimal or metadata.get("decimal"), metadata.get("missing_text", MISSING_TEXT))
    files = Joined.of(tables, _id_name(tables, id_name or metadata.get("id"), bool(id_name)), notation)
    holders = _holders(files, schema, [str(files.index.name), *metadata.get("other_columns", ())])
    placed = {
        place: Column(name, kind, own, key)
        for view, own in zip(schema.views, holders, strict=True)
        for place, name, kind, key in zip(
            view.places, view.columns, _view_types(schema, view), view.keys, strict=True
        )
    }
    features = [placed[place] for place in sorted(placed)]
    features += _condition_columns(files, schema, in_views)
    features.sort(key=lambda column: bool(column.files))  # a column of two views is read if either is there
    return Dataset.gather(
        files, features, _label_columns(files, schema, labelled is True) if labelled else []
    )
