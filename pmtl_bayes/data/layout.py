"""Which columns make up each view: chosen from the training table, and found again in new ones."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import permutations

import numpy as np

from pmtl_bayes.arrays import Array, Record
from pmtl_bayes.data.limits import MAX_COLUMNS, check_limit
from pmtl_bayes.data.names import Name, as_list, as_mapping, expand, hint, listing, nearest, show
from pmtl_bayes.data.tables import Table
from pmtl_bayes.data.views import View
from pmtl_bayes.errors import InputError

ONLY_VIEW = "features"
NONE_KNOWN = ", and every other column of the model; is it transposed, or another table?"


def choose_columns(table: Table, views: object, without: Collection[Name]) -> dict[Name, Array]:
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


def _expand_near(table: Table, view: Name, pattern: Name, everywhere: Collection[Name]) -> list[Name]:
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
            f"view {show(view)} names {show(name)}, which is in the tables {listing(holders)}; "
            "name the view after its table"
        )
    return table.find(name, [view, *holders])


@dataclass(frozen=True)
class Layout(Record, tag="layout"):
    """Every column of the training tables, used or not, and the tables that had no column names."""

    columns: dict[Name, tuple[Name, ...]]
    unnamed: tuple[Name, ...]

    @classmethod
    def of(cls, table: Table) -> Layout:
        columns = {key: tuple(source.names) for key, source in table.sources.items()}
        return cls(columns, tuple(key for key, source in table.sources.items() if not source.named))

    @cached_property
    def names(self) -> set[Name]:
        return {name for names in self.columns.values() for name in names}

    def adopt(self, table: Table, views: Sequence[View]) -> Table:
        """The table under the training names, which go by position where either side has none."""
        expected = {view.name: view.listed for view in views} | self.columns
        if not table.is_dict and None not in self.columns:
            self._require_distinct(table)
        renamed = {}
        for key, source in table.sources.items():
            if source.named and (key not in self.unnamed or self.names.issuperset(source.names)):
                continue
            if key not in expected:
                raise InputError(_unknown(key, expected))
            if len(source.names) != len(expected[key]):
                what = "X" if key is None else f"table {show(key)}"
                raise InputError(
                    f"{what} has {len(source.names)} features, but PartialMultiTask is expecting "
                    f"{len(expected[key])} features as input"
                )
            if tuple(source.names) != expected[key]:
                renamed[key] = expected[key]
        return table.renamed(renamed)

    def _require_distinct(self, table: Table) -> None:
        """One wide table can stand for a dict only if names tell the dict's tables apart."""
        nested = any(a <= b for a, b in permutations(map(set, self.columns.values()), 2))
        if nested or not table.sources[None].named:
            raise InputError(f"X must be a dict of the tables {listing(list(self.columns))}, as in training")

    def locate(self, table: Table, views: Sequence[View]) -> list[Array]:
        """Each view's columns in an adopted table, with -1 for those of an absent view.

        A view is absent if it has no column there, other than those that it shares with other views.
        """
        found = [self._find(table, view) for view in views]
        every = np.concatenate(found)
        if every.min() >= 0:
            return found
        uses = np.bincount(every[every >= 0])
        strangers = [name for name in table.names if name not in self.names]
        for view, columns in zip(views, found, strict=True):
            if lost := [view.columns[k] for k in np.flatnonzero(columns < 0)]:
                self._check_keys(table, view)
                partly = not len(uses) or (uses[columns[columns >= 0]] == 1).any()
                misspelt = (n for n in lost[:20] if isinstance(n, str) and nearest(n, strangers, 0.8))
                for name in lost if partly else misspelt:
                    advice = hint(name, strangers) or (hint(name, table.names) if len(uses) else NONE_KNOWN)
                    raise InputError(f"X lacks column {show(name)} of view {show(view.name)}{advice}")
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
            raise InputError(_unknown(unknown[0], self.columns))


def _unknown(key: Name, known: Collection[Name]) -> str:
    return f"X has the unknown table {show(key)}{hint(key, known)}"
