"""Training data: the files as a TOML file describes them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from pmtl_bayes.data.follow_up import is_survival
from pmtl_bayes.data.names import Label, Name, hint
from pmtl_bayes.data.schema import label_columns
from pmtl_bayes.errors import InputError
from pmtl_bayes.io.cells import ColumnType, Notation
from pmtl_bayes.io.dataset import Column, Dataset
from pmtl_bayes.io.header import among, is_glob
from pmtl_bayes.io.joined import Joined, Paths, read_tables, unused_name
from pmtl_bayes.io.spec import Declared, Metadata, Spec


@dataclass(frozen=True)
class Training:
    """Everything that a fit needs."""

    data: Dataset
    groups: pd.Series | None
    weights: pd.Series | None
    options: dict[str, object]  # for the estimator, with every pattern spelt out
    metadata: Metadata  # what later commands need in place of the TOML file


def _chosen(files: Joined, pattern: str, names: Collection[str], key: str) -> list[str]:
    """The used columns that a pattern stands for. It must match some column, if only an unused one."""
    found = among(pattern, names)
    if not found and not among(pattern, every := files.other_names(())):
        raise InputError(f"`{key}` lists {pattern!r}, which is no column of the data{hint(pattern, every)}")
    return found


def _choose_targets(files: Joined, spec: Spec, reserved: Sequence[str]) -> dict[str, Declared]:
    targets = {}
    for pattern, kind in spec.targets.items():
        if is_survival(kind):
            targets[pattern] = kind
        elif files.holders(pattern) or not is_glob(pattern):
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


def _target_type(declared: Declared) -> ColumnType:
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


def _label_types(target: str, declared: Declared) -> list[tuple[Name, ColumnType]]:
    """A target's columns: its own, or a survival target's time, event and entry."""
    if not is_survival(declared):
        return [(target, _target_type(declared))]
    return [
        (name, ColumnType("category" if k == 1 else "number"))
        for k, name in enumerate(label_columns({target: declared}))
    ]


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
    roles = (
        (spec.groups, "the group"),
        (spec.id, "the id"),
        (spec.weight, "the weight"),
        (spec.site, "the site"),
    )
    reserved = {name: role for name, role in roles if name}
    patterns = [pattern for patterns in spec.views.values() for pattern in patterns]
    tables = read_tables(paths, [*patterns, *label_columns(spec.targets), *reserved], spec.layout, spec.id)
    files = Joined.of(tables, spec.id, Notation(spec.decimal, spec.missing_text))
    targets = _choose_targets(files, spec, list(reserved))
    views = _choose_views(files, spec, reserved | dict.fromkeys(map(str, label_columns(targets)), "a target"))

    in_views = dict.fromkeys(name for names in views.values() for name in names)
    applies = {
        name: {(among(column, in_views) or [column])[0]: rule for column, rule in rules.items()}
        for name, rules in spec.applies.items()
    }
    features = _features(
        files,
        views,
        [*(column for rules in applies.values() for column in rules), *filter(None, [spec.site])],
    )
    labels = [
        Column(name, known, files.require(str(name)))
        for target, kind in targets.items()
        for name, known in _label_types(target, kind)
    ]
    names = dict.fromkeys(str(column.name) for column in [*features, *labels])
    categorical = {
        name for pattern in spec.categorical for name in _chosen(files, pattern, names, "categorical")
    }
    codes: dict[str, list[Label]] = {}
    for pattern, listed in spec.missing_codes.items():
        for name in _chosen(files, pattern, names, "missing_codes"):
            codes[name] = codes.get(name, []) + listed

    def declare(column: Column) -> Column:
        known = replace(column.type, missing_codes=codes.get(str(column.name), ()))
        if (column.name in categorical or column.name == spec.site) and known.kind != "number":
            known = replace(known, kind="category", declared=True)
        return replace(column, type=known)

    data = Dataset.gather(files, [*map(declare, features)], [*map(declare, labels)])
    for column in labels:  # the classes of an ordinal target are 1 and 2, not 1.0 and 2.0
        if column.type.kind == "unknown":
            data.y[column.name] = data.y[column.name].convert_dtypes()
    options: dict[str, object] = {
        "views": views,
        "targets": targets or None,
        "categorical": [name for name in names if name in categorical and name not in targets] or None,
        "missing_codes": codes or None,
        "applies": applies or None,
        "site": spec.site,
    }
    metadata: Metadata = {
        "id": spec.id,
        "layout": spec.layout,
        "weight": spec.weight,
        "groups": spec.groups,
        "costs": spec.costs,
        "decimal": spec.decimal,
        "missing_text": spec.missing_text,
        "other_columns": files.other_names(names),
    }
    groups, weights = (
        files.groups(spec.groups) if spec.groups else None,
        files.numbers(spec.weight) if spec.weight else None,
    )
    return Training(data, groups, weights, options | spec.model, metadata)
