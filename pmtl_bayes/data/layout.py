"""Which columns make up each view: chosen from the training table, and found again in new ones."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pmtl_bayes.arrays import Array, Record
from pmtl_bayes.data.limits import MAX_COLUMNS, check_limit
from pmtl_bayes.data.names import Name, as_list, as_mapping, expand, hint, nearest, show
from pmtl_bayes.data.tables import Table
from pmtl_bayes.data.views import View
from pmtl_bayes.errors import InputError

ONLY_VIEW = "features"


def choose_columns(table: Table, views: Any, without: Collection[Name]) -> dict[Name, Array]:
    """The table's columns for each view. Those in `without` are taken only where they are named exactly."""
    chosen: dict[Name, list[int]] = {}
    if views is None:
        for key, source in table.sources.items():
            own = [table.starts[key] + j for j, name in enumerate(source.names) if name not in without]
            if own:
                chosen[ONLY_VIEW if key is None else key] = own
    everywhere = dict.fromkeys(table.names)
    for view, patterns in as_mapping(views, "views", '{"labs": ["hdl", "hba1c"]}').items():
        chosen[view] = []
        for pattern in as_list(patterns):
            for name in _expand_near(table, view, pattern, everywhere):
                if name == pattern or name not in without:
                    chosen[view].append(_only_column(table, view, name))
        if not chosen[view]:
            raise InputError(f"view {show(view)} has no columns")
    if not chosen:
        raise InputError("there is no view: at least one feature column is needed")
    check_limit(sum(map(len, chosen.values())), MAX_COLUMNS, "feature columns")
    return {view: np.array(list(dict.fromkeys(columns))) for view, columns in chosen.items()}


def _expand_near(table: Table, view: Name, pattern: Any, everywhere: Collection[Name]) -> list[Name]:
    """What a pattern matches in the table that is named like the view, or failing that anywhere."""
    names = expand([pattern], everywhere, f"view {show(view)}")
    own = table.sources[view].positions if view in table.sources else ()
    return [name for name in names if name in own] or names


def _only_column(table: Table, view: Name, name: Name) -> int:
    if not table.is_dict:
        return table.find(name)
    holders = [key for key, source in table.sources.items() if name in source.positions]
    if view not in holders and len(holders) > 1:
        raise InputError(
            f"view {show(view)} names {show(name)}, which is in both {show(holders[0])} and {show(holders[1])}; "
            "name the view after its table"
        )
    return table.find(name, [view, *holders])


@dataclass(frozen=True)
class Layout(Record):
    """Every column of the training tables, used or not, and the tables that had no column names."""

    columns: dict[Name, tuple[Name, ...]]
    unnamed: tuple[Name, ...]

    @classmethod
    def of(cls, table: Table) -> "Layout":
        columns = {key: tuple(source.names) for key, source in table.sources.items()}
        return cls(columns, tuple(key for key, source in table.sources.items() if not source.named))

    @cached_property
    def known(self) -> set[Name]:
        return {name for names in self.columns.values() for name in names}

    def adopt(self, table: Table, views: Sequence[View]) -> Table:
        """The table under the training names, which go by position where either side has none."""
        expected: Mapping[Name, Sequence[Name]] = {view.name: view.columns for view in views} | self.columns
        if not table.is_dict and None not in self.columns:
            self._require_distinct(table)
        renamed = {}
        for key, source in table.sources.items():
            by_position = not source.named or (
                key in self.unnamed and not self.known.issuperset(source.names)
            )
            if by_position and key in expected:
                if len(source.names) != len(expected[key]):
                    raise InputError(
                        f"{'X' if key is None else f'table {show(key)}'} has {len(source.names)} features, but "
                        f"PartialMultiTask is expecting {len(expected[key])} features as input"
                    )
                if source.names != list(expected[key]):
                    renamed[key] = expected[key]
        return table.renamed(renamed)

    def _require_distinct(self, table: Table) -> None:
        """One wide table can stand for a dict only if names tell the dict's tables apart."""
        sets = [set(names) for names in self.columns.values()]
        nested = any(a <= b for i, a in enumerate(sets) for j, b in enumerate(sets) if i != j)
        if nested or not table.sources[None].named:
            raise InputError(
                f"X must be a dict of tables, as in training: {', '.join(map(show, self.columns))}"
            )

    def locate(self, table: Table, views: Sequence[View]) -> list[Array]:
        """Each view's columns in an adopted table. A view is there in full, or absent and numbered -1."""
        found = [self._find(table, view) for view in views]
        absent = [i for i, columns in enumerate(found) if columns.min() < 0]
        if not absent:
            return found
        shared = {j for i, columns in enumerate(found) if i not in absent for j in columns.tolist()}
        strangers = [name for name in table.names if name not in self.known]
        for i in absent:
            view, columns = views[i], found[i]
            lost = [name for name, j in zip(view.columns, columns, strict=True) if j < 0]
            if (
                len(absent) == len(views)
                and not shared
                or not shared.issuperset(columns[columns >= 0].tolist())
            ):
                self._check_keys(table, view)
                if (columns >= 0).any() or all(c.max() < 0 for c in found):
                    raise InputError(_lacks(view, lost[0]) + hint(lost[0], strangers or table.names))
            self._check_keys(table, view)
            for name in lost[:20]:  # a misspelt view must not pass for an absent one
                if isinstance(name, str) and nearest(name, strangers, 0.8) is not None:
                    raise InputError(_lacks(view, name) + hint(name, strangers))
        return found

    def _find(self, table: Table, view: View) -> Array:
        if not table.is_dict:
            positions = table.sources[None].positions
            return np.array([positions.get(name, -1) for name in view.columns])
        anywhere = [view.name, *table.sources]
        pairs = zip(view.columns, view.keys, strict=True)
        return np.array(
            [table.find(name, anywhere if key is None else [key, view.name]) for name, key in pairs]
        )

    def _check_keys(self, table: Table, view: View) -> None:
        """Refuse a table of unknown name while one that a view needs is absent."""
        lost = [key for key in view.keys if key is not None and key not in table.sources]
        unknown = [key for key in table.sources if key is not None and key not in self.columns]
        if lost and unknown:
            raise InputError(f"X has the unknown table {show(unknown[0])}{hint(unknown[0], self.columns)}")


def _lacks(view: View, name: Name) -> str:
    return f"X lacks column {show(name)} of view {show(view.name)}"
