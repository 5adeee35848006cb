"""Whatever the user holds, as one table whose columns are numbered across its parts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from pmtl_bayes.arrays import Array, Block
from pmtl_bayes.data.ids import align, join
from pmtl_bayes.data.limits import MAX_CELLS, check_limit
from pmtl_bayes.data.names import Label, Name, show
from pmtl_bayes.data.sources import Dtype, Source, as_source
from pmtl_bayes.errors import InputError
from pmtl_bayes.inputs import Column, Features, Labels

type Tabular = Features | Table


@dataclass(frozen=True)
class Table:
    """Sources on common rows. A single table is the source with the key None.

    `orders` holds, for a source in another order, its row for each row of the table, or -1.
    """

    sources: dict[Name, Source]
    orders: dict[Name, Array | None]
    index: pd.Index
    has_ids: bool
    people: Array | None = None  # in training, a code for each row's person, if some have several rows

    def __len__(self) -> int:
        return len(self.index)

    @property
    def is_dict(self) -> bool:
        return None not in self.sources

    @cached_property
    def names(self) -> list[Name]:
        return [name for source in self.sources.values() for name in source.names]

    @cached_property
    def keys(self) -> list[Name]:
        """The source of each column."""
        return [key for key, source in self.sources.items() for _ in source.names]

    @cached_property
    def starts(self) -> dict[Name, int]:
        """The number of each source's first column."""
        widths = [len(source.names) for source in self.sources.values()]
        return {key: sum(widths[:i]) for i, key in enumerate(self.sources)}

    @cached_property
    def kinds(self) -> Array:
        return np.concatenate([source.kinds for source in self.sources.values()])

    @cached_property
    def numeric(self) -> Array:
        return np.concatenate([source.numeric for source in self.sources.values()])

    @cached_property
    def shuffled(self) -> Array:
        """The rows in an arbitrary order that depends on their ids alone, to take samples from."""
        return np.argsort(pd.util.hash_pandas_object(self.index).to_numpy(), kind="stable")

    def find(self, name: Name, keys: Sequence[Name] | None = None) -> int:
        """The number of a column in the first of some sources that has it, or -1."""
        for key in self.sources if keys is None else keys:
            if key in self.sources and (j := self.sources[key].positions.get(name)) is not None:
                return self.starts[key] + j
        return -1

    def dtype(self, j: int) -> Dtype:
        key = self.keys[j]
        return self.sources[key].dtypes[j - self.starts[key]]

    def cell(self, row: int | np.integer, j: int) -> str:
        """Where a cell is, for a message."""
        within = f" of table {show(self.keys[j])}" if self.is_dict else ""
        return f"column {show(self.names[j])}{within}, row {show(self.index[row])}"

    def levels(self, j: int) -> tuple[Array, list[Label]]:
        """One column as codes, with -1 for missing, and the values that they stand for."""
        key = self.keys[j]
        codes, values = self.sources[key].levels(j - self.starts[key])
        order = self.orders[key]
        return (codes if order is None else np.append(codes, -1)[order]), values

    def numbers(self, columns: Array) -> Block:
        """Numeric columns of one source, to be read only. Rows it lacks are NaN, or empty if sparse."""
        key = self.keys[columns[0]]
        matrix, order = self.sources[key].numbers(columns - self.starts[key]), self.orders[key]
        if order is None:
            return matrix
        if sparse.issparse(matrix):
            return sparse.vstack([matrix, sparse.csr_array((1, len(columns)))], format="csr")[order]
        moved = np.full((len(self), len(columns)), np.nan, matrix.dtype)
        moved[order >= 0] = matrix[order[order >= 0]]
        return moved

    def dense(self, columns: Array) -> Array:
        """The same as `numbers`, but never sparse."""
        matrix = self.numbers(columns)
        if isinstance(matrix, np.ndarray):
            return matrix
        check_limit(len(self) * len(columns), MAX_CELLS, "cells of a dense view", "use fewer rows at a time")
        cells = matrix.toarray()
        cells[self.lacks(columns[0])] = np.nan
        return cells

    def lacks(self, j: int) -> Array:
        """The rows that the source of a column does not have."""
        order = self.orders[self.keys[j]]
        return np.zeros(len(self), bool) if order is None else order < 0

    def take(self, positions: Array) -> Table:
        """A copy of some rows."""
        sources, orders = {}, {}
        for key, source in self.sources.items():
            rows = positions if (order := self.orders[key]) is None else order[positions]
            data = (source.data.iloc if source.is_frame else source.data)[rows[rows >= 0]]
            sources[key] = replace(source, original=data, data=data, ids=None)
            orders[key] = None if (rows >= 0).all() else np.where(rows >= 0, (rows >= 0).cumsum() - 1, -1)
        return Table(sources, orders, self.index[positions], has_ids=True)

    def renamed(self, names: Mapping[Name, Sequence[Name]]) -> Table:
        """The same table, with new column names for some sources."""
        changed = {key: replace(self.sources[key], names=list(new)) for key, new in names.items()}
        return replace(self, sources=self.sources | changed) if changed else self

    def beside(self, other: Labels | Column, what: str) -> Table:
        """Labels or groups on this table's rows: by index if both have one, and otherwise by position."""
        if isinstance(other, Table):  # it has been put beside these rows before
            return replace(other, people=self.people)
        source = as_source(other, what, column=True)
        if source.ids is None and any(order is not None for order in self.orders.values()):
            raise InputError(f"the tables of X have different rows, so {what} needs an index of ids too")
        order = align(source, self.index if self.has_ids else None, len(self), what)
        return Table({None: source}, {None: order}, self.index, self.has_ids, self.people)


def as_table(X: Tabular) -> Table:
    """Read a table, an array, a sparse matrix, a MuData, or a dict of tables to be joined on their ids.

    Columns are converted only when a schema asks for them.
    """
    if isinstance(X, Table):
        return X
    listed = None
    if hasattr(X, "obs_names") and hasattr(X, "mod"):  # MuData
        listed, X = X.obs_names, dict(X.mod)
    sources: dict[Name, Source]
    if isinstance(X, Mapping):
        given = {key: part for key, part in X.items() if part is not None}
        sources = {key: as_source(part, f"table {show(key)}", column=True) for key, part in given.items()}
        if None in sources or not any(len(source) for source in sources.values()):
            raise InputError("a dict X needs at least one table with rows, and a name for each table")
        ids = join(sources)
        ids = ids if listed is None else listed
    else:
        sources = {None: as_source(X, "X")}
        ids = sources[None].ids
    index = pd.RangeIndex(len(next(iter(sources.values())))) if ids is None else ids
    orders = {
        key: None if source.ids is None or source.ids.equals(index) else source.ids.get_indexer(index)
        for key, source in sources.items()
    }
    return Table(sources, orders, index, ids is not None)
