"""What is learned about the user's columns in training, and used to encode every later table."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import TypeGuard, cast

import numpy as np
import pandas as pd

from pmtl_bayes.arrays import Array, Head, Record, Rows
from pmtl_bayes.data import completion
from pmtl_bayes.data.categories import Category
from pmtl_bayes.data.cells import Codes, positions_in, read_dense, read_levels
from pmtl_bayes.data.conditions import Condition, read_conditions
from pmtl_bayes.data.follow_up import declared_columns, is_survival
from pmtl_bayes.data.ids import require_unique
from pmtl_bayes.data.layout import Layout, choose_columns
from pmtl_bayes.data.limits import MAX_TARGETS, check_limit
from pmtl_bayes.data.names import (
    Label,
    Name,
    as_list,
    as_mapping,
    expand,
    hint,
    listing,
    natural,
    plain,
    show,
    warn,
)
from pmtl_bayes.data.privacy import as_people
from pmtl_bayes.data.tables import Table, Tabular, as_table
from pmtl_bayes.data.targets import Target
from pmtl_bayes.data.views import Remarks, View
from pmtl_bayes.errors import InputError
from pmtl_bayes.inputs import Column, Features, Labels, Seed
from pmtl_bayes.models.families import survival


@dataclass(frozen=True)
class Schema(Record, tag="schema"):
    """The views and targets of a fit. Each `X` is a `Table`, or anything that `as_table` reads.

    Views and their columns are sorted by name, so that the order in which they come changes no fit.
    """

    layout: Layout
    views: tuple[View, ...]
    targets: tuple[Target, ...]
    missing_codes: dict[Name, tuple[Label, ...]]
    conditions: dict[Name, tuple[Condition, ...]]
    site: Name = None  # the column that names each row's site
    sites: tuple[Label, ...] = ()

    @classmethod
    def learn(
        cls,
        X: Tabular,
        y: Labels,
        views: object = None,
        targets: object = None,
        *,
        categorical: object = None,
        missing_codes: object = None,
        applies: object = None,
        groups: Column = None,
        site: Name = None,
        weight: Column = None,
    ) -> Schema:
        """Learn from training data. Patterns leave out the columns `groups`, `site` and `weight`."""
        table = as_table(X)
        require_unique(table.index, "X")
        table = replace(table, people=as_people(cls.groups(table, groups)))
        labels, specs = (table, {}) if y is None and targets == () else _choose_targets(table, y, targets)
        columns = choose_columns(table, views, [name for name in (groups, site, weight) if _is_name(name)])
        features = dict.fromkeys(table.names[j] for chosen in columns.values() for j in chosen)
        for name in label_columns(specs):
            if isinstance(name, str) and name in features:
                view = next(v for v, chosen in columns.items() if name in [table.names[j] for j in chosen])
                raise InputError(f"target {show(name)} is also a feature, in view {show(view)}; leave it out")
        declared = (
            set()
            if categorical is None
            else set(expand(categorical, dict.fromkeys(table.names), "categorical"))
        )
        missing = _read_codes(missing_codes, [*table.names, *labels.names])
        conditions = read_conditions(applies, [*columns, *specs], table)
        applicable = _applicable(table, list(specs), conditions, missing)
        firsts = dict(zip(columns, accumulate(map(len, columns.values()), initial=0), strict=False))
        return cls(
            Layout.of(table),
            tuple(
                View.learn(name, table, columns[name], firsts[name], declared, missing)
                for name in sorted(columns, key=natural)
            ),
            tuple(
                Target.learn(name, spec, labels, applicable[:, t], missing)
                for t, (name, spec) in enumerate(specs.items())
            ),
            missing,
            conditions,
            site,
            () if site is None else _sites(table, site, missing),
        )

    @cached_property
    def view_names(self) -> tuple[Name, ...]:
        return tuple(view.name for view in self.views)

    @cached_property
    def listed(self) -> list[int]:
        """The positions of the views, in the order in which the user listed them."""
        return sorted(range(len(self.views)), key=lambda v: self.views[v].places[0])

    @cached_property
    def target_names(self) -> tuple[Name, ...]:
        return tuple(target.name for target in self.targets)

    @cached_property
    def heads(self) -> tuple[Head, ...]:
        return tuple(target.head for target in self.targets)

    @cached_property
    def label_columns(self) -> tuple[Name, ...]:
        """The columns of y that the targets are read from."""
        return tuple(dict.fromkeys(column for target in self.targets for column in target.columns))

    def log_jacobian(self, labels: Array) -> Array:
        """(n, T): what turns the log densities of encoded labels into those of the user's."""
        return np.column_stack(
            [target.log_jacobian(y) for target, y in zip(self.targets, labels.T, strict=True)]
        )

    @cached_property
    def target_columns(self) -> pd.Index:
        return pd.Index(self.target_names)

    @cached_property
    def class_columns(self) -> pd.MultiIndex:
        """(target, class) for the discrete targets."""
        discrete = [target for target in self.targets if target.classes]
        classes = [label for target in discrete for label in target.classes]
        codes, labels = pd.factorize(np.array(classes, object))
        names = pd.Index([target.name for target in discrete], tupleize_cols=False)
        owners = np.repeat(np.arange(len(discrete)), [len(target.classes) for target in discrete])
        return pd.MultiIndex([names, pd.Index(labels.tolist())], [owners, codes])

    def target(self, name: Name) -> Target:
        if name not in self.target_names:
            raise InputError(f"there is no target {show(name)}{hint(name, self.target_names)}")
        return self.targets[self.target_names.index(name)]

    def classes(self, target: Name) -> tuple[Label, ...]:
        """A target's classes in the order of their codes: none for a real or count target."""
        return self.target(target).classes

    def blank(self, rows: int) -> Features:
        """Rows that have no view: the columns of the narrowest one, all empty."""
        view = min(self.views, key=lambda view: len(view.columns))
        names = defaultdict(list)
        for key, name in zip(view.keys, view.columns, strict=True):
            names[key].append(name)
        tables = {key: pd.DataFrame(np.nan, range(rows), columns) for key, columns in names.items()}
        return tables.get(None, tables)

    def match(self, X: Tabular) -> tuple[Table, list[Array]]:
        """The table under the training names, and each view's columns in it, with -1 for absent ones."""
        table = self.layout.adopt(as_table(X), self.views)
        return table, self.layout.locate(table, self.views)

    def rows(self, X: Tabular, training: bool = False) -> Rows:
        """Encode the features. A row's encoding does not depend on the other rows."""
        table, columns = self.match(X)
        remarks = Remarks(training=training)
        pairs = zip(self.views, columns, strict=True)
        encoded = [view.encode(table, positions, self.missing_codes, remarks) for view, positions in pairs]
        remarks.warn()
        blocks, present = zip(*encoded, strict=True)
        if self.site is None:
            return Rows(blocks, np.stack(present, 1))
        codes, values = read_levels(table, table.find(self.site), self.missing_codes)
        return Rows(blocks, np.stack(present, 1), positions_in(values, self.sites)[codes])

    def labels(self, X: Tabular, y: Labels) -> Array:
        """(n, T) labels on X's rows, NaN where unknown or not applicable, or where y lacks a target.

        With a warning, a class unseen in training counts as unknown, and an impossible number as its limit.
        """
        table = as_table(X)
        if y is None and not self.targets:
            return np.zeros((len(table), 0))
        given = _label_table(table, y, self.label_columns)
        applies = self.applicable(table)[1]
        labels = np.full((len(self.targets), len(table)), np.nan)
        impossible = []
        for t, target in enumerate(self.targets):
            absent = [name for name in target.columns[:2] if given.find(name) < 0]
            if not absent:
                labels[t], odd = target.encode(given, self.missing_codes)
                if (odd := odd & applies[:, t]).any():
                    impossible.append(given.cell(odd.argmax(), given.find(target.name)))
            elif (strangers := [name for name in given.names if name not in self.label_columns]) or len(
                absent
            ) < len(target.columns[:2]):
                raise InputError(f"y lacks the target {show(absent[0])}{hint(absent[0], strangers)}")
        if impossible:
            warn(
                "classes unseen in training count as unknown, and numbers past a cap or below 0 "
                "as that limit: "
                f"see {'; '.join(impossible[:5])}"
            )
        labels[~applies.T] = np.nan
        return labels.T

    def given_numbers(self, X: Tabular, y: Labels, labels: Array) -> dict[Name, Array]:
        """The real targets' and the events' own values in y, wherever the encoded `labels` have them."""
        given, numbers = (
            _label_table(as_table(X), pd.DataFrame(y) if isinstance(y, dict) else y, self.label_columns),
            {},
        )
        for target, encoded in zip(self.targets, labels.T, strict=True):
            exact = (
                survival.unpack(encoded)[1] > 0
                if target.follow_up
                else ~np.isnan(encoded) & (target.kind == "real")
            )
            if exact.any():
                values = read_dense(given, np.array([given.find(target.columns[0])]), self.missing_codes)[
                    :, 0
                ]
                numbers[target.name] = np.where(exact, values, np.nan)
        return numbers

    @staticmethod
    def groups(X: Tabular, groups: Column) -> Array | None:
        """A code from 0 for each row's group. A row whose group is missing is a group of its own."""
        if groups is None:
            return None
        table = as_table(X)
        if _is_name(groups):
            columns = [j for key in table.sources if (j := table.find(groups, [key])) >= 0]
            if not columns:
                raise InputError(f"groups names {show(groups)}, which is not in X{hint(groups, table.names)}")
        else:
            table, columns = table.beside(groups, "groups"), [0]
            if len(table.names) > 1:
                raise InputError(f"groups must be one column, not {len(table.names)}")
        members = np.full(len(table), None)
        for j in columns:
            codes, values = read_levels(table, j, {})
            members[codes >= 0] = np.array(values, object)[codes[codes >= 0]]
        codes = pd.factorize(members)[0]
        codes[codes < 0] = codes.max() + 1 + np.arange((codes < 0).sum())
        if len(codes) > 1 and not codes.any():
            raise InputError(f"every row is in the group {show(members[0])}, so none can be held out")
        return codes

    def applicable(self, X: Tabular) -> tuple[Array, Array]:
        """(n, m) and (n, T): whether each view and each target applies to each row, as far as is known."""
        table = self.layout.adopt(as_table(X), self.views) if self.conditions else as_table(X)
        return (
            _applicable(table, self.view_names, self.conditions, self.missing_codes),
            _applicable(table, self.target_names, self.conditions, self.missing_codes),
        )

    def fill(self, X: Tabular, mean: Sequence[Array], sd: Sequence[Array]) -> Features:
        """X with its gaps filled, from an (n, d) Gaussian for each view's block."""
        return completion.fill(self._gaps(X), mean, sd)

    def interval(self, X: Tabular, mean: Sequence[Array], sd: Sequence[Array], prob: float) -> pd.DataFrame:
        """Central intervals for the numeric columns, as columns (name, "lower") and (name, "upper")."""
        return completion.interval(self._gaps(X), mean, sd, prob)

    def decode(self, X: Tabular, blocks: Sequence[Array], rng: Seed = None) -> Features:
        """X with its gaps filled by possible values, from one joint draw of every view's block."""
        return completion.decode(self._gaps(X), blocks, np.random.default_rng(rng))

    def _gaps(self, X: Tabular) -> list[completion.Gaps]:
        table, columns = self.match(X)
        applies = self.applicable(table)[0].T
        parts = zip(self.views, columns, applies, strict=True)
        return [
            completion.Gaps(table, view, positions, rows, self.missing_codes)
            for view, positions, rows in parts
        ]


def _sites(table: Table, site: Name, missing: Codes) -> tuple[Label, ...]:
    if not _is_name(site) or table.find(site) < 0:
        raise InputError(f"site must name a column of X, not {show(site)}{hint(site, table.names)}")
    return Category.learn(site, *read_levels(table, table.find(site), missing), table.people).levels


def label_columns(specs: Mapping) -> list:
    return [
        column
        for name, spec in specs.items()
        for column in (declared_columns(name, cast(Mapping, spec)) if is_survival(spec) else [name])
    ]


def _is_name(groups: Column) -> TypeGuard[Name]:
    return isinstance(groups, str | int | np.integer)


def _applicable(
    table: Table, names: Sequence[Name], conditions: Mapping[Name, Sequence[Condition]], missing: Codes
) -> Array:
    applies = np.ones((len(names), len(table)), bool)
    for i, name in enumerate(names):
        for condition in conditions.get(name, ()):
            applies[i] &= ~condition.fails(table, missing)
    return applies.T


def _read_codes(option: object, names: Sequence[Name]) -> dict[Name, tuple[Label, ...]]:
    missing: dict[Name, tuple[Label, ...]] = {}
    known = dict.fromkeys(names)
    for pattern, codes in as_mapping(option, "missing_codes", '{"income": [77, 99]}').items():
        for name in expand([pattern], known, "missing_codes", "X or y"):
            missing[name] = (*missing.get(name, ()), *map(plain, as_list(codes)))
    return missing


def _label_table(table: Table, y: Labels, names: Sequence[Name] | None) -> Table:
    """y on X's rows. Columns without names take the targets', by position."""
    if y is None:
        raise InputError("PartialMultiTask requires y to be passed, but the target y is None")
    labels = table.beside(y, "y")
    if labels.sources[None].named or names is None or set(names) == set(labels.names):
        return labels
    if len(names) != len(labels.names):
        raise InputError(f"y has {len(labels.names)} columns without names, for the targets {listing(names)}")
    return labels.renamed({None: names})


def implied_targets(y: Labels, targets: object) -> object:
    """scikit-survival's structured array of an event and a time is one survival target."""
    fields = y.dtype.names if isinstance(y, np.ndarray) else None
    if (
        fields
        and (targets is None or targets == "survival")
        and [np.asarray(y)[name].dtype.kind for name in fields] == ["b", "f"]
    ):
        return {"survival": {"event": fields[0], "time": fields[1]}}
    return targets


def _choose_targets(table: Table, y: Labels, targets: object) -> tuple[Table, dict[Name, object]]:
    """The labels, and what is declared for each target. One kind alone stands for every column of y."""
    if targets is None or isinstance(targets, str):
        labels = _label_table(table, y, None)
        specs: dict[Name, object] = dict.fromkeys(labels.names, targets)
    else:
        targets = as_mapping(targets, "targets", '{"diabetes": "binary"}')
        if not targets:
            raise InputError("targets is empty: name at least one, or pass None to use every column of y")
        labels = _label_table(table, y, None if list(targets) == ["*"] else label_columns(targets))
        known = labels.sources[None].positions
        specs = {
            name: targets.get(name, spec)
            for pattern, spec in targets.items()
            for name in ([pattern] if is_survival(spec) else expand([pattern], known, "targets", "y"))
        }
    check_limit(len(specs), MAX_TARGETS, "targets")
    return labels, specs
