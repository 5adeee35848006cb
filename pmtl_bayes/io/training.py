"""Training data: the files as a TOML file describes them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from pmtl_bayes.data.names import hint
from pmtl_bayes.errors import InputError
from pmtl_bayes.io.cells import ColumnType, Notation
from pmtl_bayes.io.dataset import Column, Dataset
from pmtl_bayes.io.header import among, is_glob
from pmtl_bayes.io.joined import Joined, Paths, read_tables, unused_name
from pmtl_bayes.io.spec import Spec


@dataclass(frozen=True)
class Training:
    """Everything that a fit needs."""

    data: Dataset
    groups: pd.Series | None
    options: dict[str, Any]  # for the estimator, with every pattern spelt out
    metadata: dict[str, Any]  # what later commands need in place of the TOML file


def _chosen(files: Joined, pattern: str, names: Collection[str], key: str) -> list[str]:
    """The used columns that a pattern stands for. It must match some column, if only an unused one."""
    found = among(pattern, names)
    if not found and not among(pattern, every := files.other_names(())):
        raise InputError(f"`{key}` lists {pattern!r}, which is no column of the data{hint(pattern, every)}")
    return found


def _choose_targets(files: Joined, spec: Spec, reserved: Sequence[str]) -> dict[str, Any]:
    targets = {}
    for pattern, kind in spec.targets.items():
        if files.holders(pattern) or not is_glob(pattern):
            files.require(pattern)
            targets[pattern] = kind
        else:
            for name in _chosen(files, pattern, files.other_names([*reserved, *spec.targets]), "targets"):
                targets.setdefault(name, kind)
    return targets


def _choose_views(files: Joined, spec: Spec, reserved: dict[str, str]) -> dict[str, list[str]]:
    views = {}
    for view, patterns in spec.views.items():
        if files.file_for(view) not in files.tables:
            raise InputError(f"no file holds the view {view!r}; give a main file, or --view {view}=FILE")
        table = files.tables[files.file_for(view)]
        views[view] = table.select(patterns, reserved)
        roles = {table.position(name): role for name, role in reserved.items() if name in table}
        for name in views[view]:
            if role := roles.get(table.position(name)):
                raise InputError(f"{name!r} is {role}, and cannot also be a feature of the view {view!r}")
    return views


def _target_type(declared: Any) -> ColumnType:
    options = (
        declared
        if isinstance(declared, dict)
        else {"kind" if isinstance(declared, str) else "order": declared}
    )
    if isinstance(options.get("order"), list):
        return ColumnType("category", options["order"])
    if options.get("kind") in ("real", "count") or "cap" in options:
        return ColumnType("number")
    return ColumnType("category" if options.get("kind") in ("binary", "categorical") else "unknown")


def _features(files: Joined, views: dict[str, list[str]], conditions: Sequence[str]) -> list[Column]:
    """Every view's columns, and those that only a condition needs."""
    columns = [
        Column(name, ColumnType(), [files.file_for(v)], v) for v, names in views.items() for name in names
    ]
    names = {column.name for column in columns}
    clash = len({(column.name, *column.files) for column in columns}) > len(names)
    key = unused_name("conditions", views)
    columns += [
        Column(name, ColumnType(), files.require(name), key) for name in conditions if name not in names
    ]
    return columns if clash else [replace(column, key=None) for column in columns]


def read_training(paths: Paths, spec: Spec) -> Training:
    """Read the files, and turn the TOML file's names and patterns into the estimator's options."""
    for view in filter(None, paths):
        if view not in spec.views:
            raise InputError(f"--view names {view!r}, which is not under [views]{hint(view, spec.views)}")
    reserved = {name: role for name, role in [(spec.groups, "the group"), (spec.id, "the id")] if name}
    patterns = [pattern for patterns in spec.views.values() for pattern in patterns]
    tables = read_tables(paths, [*patterns, *spec.targets, *reserved])
    files = Joined.of(tables, spec.id, Notation(spec.decimal, spec.missing_text))
    targets = _choose_targets(files, spec, list(reserved))
    views = _choose_views(files, spec, reserved | dict.fromkeys(targets, "a target"))

    in_views = dict.fromkeys(name for names in views.values() for name in names)
    applies = {
        name: {(among(column, in_views) or [column])[0]: rule for column, rule in rules.items()}
        for name, rules in spec.applies.items()
    }
    features = _features(files, views, [column for rules in applies.values() for column in rules])
    labels = [Column(name, _target_type(kind), files.holders(name)) for name, kind in targets.items()]
    names = dict.fromkeys(str(column.name) for column in [*features, *labels])
    categorical = {
        name for pattern in spec.categorical for name in _chosen(files, pattern, names, "categorical")
    }
    codes: dict[str, list[Any]] = {}
    for pattern, listed in spec.missing_codes.items():
        for name in _chosen(files, pattern, names, "missing_codes"):
            codes[name] = codes.get(name, []) + listed

    def declare(column: Column) -> Column:
        known = replace(column.type, missing_codes=codes.get(str(column.name), ()))
        if column.name in categorical and known.kind != "number":
            known = replace(known, kind="category", declared=True)
        return replace(column, type=known)

    data = Dataset.gather(files, [*map(declare, features)], [*map(declare, labels)])
    for column in labels:  # the classes of an ordinal target are 1 and 2, not 1.0 and 2.0
        if column.type.kind == "unknown":
            data.y[column.name] = data.y[column.name].convert_dtypes()
    options = {
        "views": views,
        "targets": targets,
        "categorical": [name for name in names if name in categorical and name not in targets] or None,
        "missing_codes": codes or None,
        "applies": applies or None,
    }
    metadata = {
        "id": spec.id,
        "costs": spec.costs,
        "decimal": spec.decimal,
        "missing_text": spec.missing_text,
        "other_columns": files.other_names(names),
    }
    return Training(data, files.groups(spec.groups) if spec.groups else None, options | spec.model, metadata)
