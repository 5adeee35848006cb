"""One view: which of its columns are numbers and which categories, and its encoded block."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from pmtl_bayes.arrays import Array, Block, Record
from pmtl_bayes.data import counts
from pmtl_bayes.data.categories import Category
from pmtl_bayes.data.cells import (
    Codes,
    as_number,
    positions_in,
    read_dense,
    read_levels,
    read_numbers,
    refuse_infinity,
)
from pmtl_bayes.data.counts import Counts
from pmtl_bayes.data.dummies import exclusive_sets
from pmtl_bayes.data.limits import MAX_CELLS, check_limit
from pmtl_bayes.data.names import Label, Name, abridge, listing, natural, show, warn
from pmtl_bayes.data.scaling import Scaling
from pmtl_bayes.data.spellings import are_dates, bound
from pmtl_bayes.data.tables import Table
from pmtl_bayes.errors import InputError

ID_NAME = re.compile(r"(?i:(^|[\W_])(id|identifier)$)|[a-z](Id|ID)$")


@dataclass
class Remarks:
    """What encoding noticed, gathered over the views so that each kind of thing is said once."""

    unseen: dict[Name, list[Label]] = field(default_factory=dict)
    strays: dict[Name, str] = field(default_factory=dict)
    partial: list[Name] = field(default_factory=list)
    training: bool = False  # these rows set the ranges, and their own tails lie outside them

    def warn(self) -> None:
        if self.unseen:
            found = [f"{listing(values, 3)} in column {show(name)}" for name, values in self.unseen.items()]
            warn(f"categories unseen in training, or too rare there, are not used: {abridge(found)}")
        if self.strays:
            found = [f"{show(name)} ({ranges})" for name, ranges in self.strays.items()]
            warn(f"values are far outside the training range in column {abridge(found)}; have units changed?")
        if self.partial:
            warn(f"missing cells count as zero in rows that have the sparse view {listing(self.partial)}")


@dataclass(frozen=True)
class View(Record, tag="view"):
    """A view's columns, sorted by name. Its block holds the numeric ones first, then each category's."""

    name: Name
    columns: tuple[Name, ...]
    keys: tuple[Name, ...]  # the table of a dict that each column came from, or None
    places: Array  # of each column among those of all views, as the user listed them
    numbers: Scaling | Counts
    categories: dict[int, Category]  # by position among the columns
    dummies: tuple[Array, ...] = ()  # sets of numeric columns that code one category

    @classmethod
    def learn(
        cls, name: Name, table: Table, columns: Array, first: int, declared: Collection[Name], missing: Codes
    ) -> View:
        """Fit to some columns of a table, of which the `declared` ones are categories whatever they hold.

        `first` is the number of columns in the views that the user listed before this one.
        """
        order = np.array(sorted(range(len(columns)), key=lambda k: natural(table.names[columns[k]])))
        columns = columns[order]
        names = tuple(table.names[j] for j in columns)
        kinds = np.where(table.numeric[columns], table.kinds[columns], "f")
        categories = {}
        for k in np.flatnonzero(~table.numeric[columns] | [name in declared for name in names]).tolist():
            codes, values = read_levels(table, columns[k], missing)
            if values and (names[k] in declared or _is_category(table, columns[k], codes, values)):
                categories[k] = Category.learn(names[k], codes, values, table.people)
            elif values and all(isinstance(value, bool) for value in values):
                kinds[k] = "b"
        numeric, kinds = np.delete(columns, list(categories)), np.delete(kinds, list(categories))
        matrix = (read_dense if categories else read_numbers)(table, numeric, missing)
        numbers: Scaling | Counts
        dummies: tuple[Array, ...] = ()
        if not categories and counts.suits(matrix):
            numbers = Counts.learn(*counts.compress(matrix, table, numeric)[:2], kinds, table.people)
        else:
            cells = matrix if isinstance(matrix, np.ndarray) else read_dense(table, numeric, missing)
            refuse_infinity(table, numeric, cells)
            numbers = Scaling.learn(cells, kinds, table.shuffled, table.people)
            support = numbers.support
            dummies = exclusive_sets(cells, support.two_valued & (support.low == 0) & (support.high == 1))
            for k in np.flatnonzero(numbers.support.whole).tolist():
                if ID_NAME.search(str(table.names[numeric[k]])):
                    known = cells[~np.isnan(cells[:, k]), k]
                    _refuse_id(table.names[numeric[k]], len(np.unique(known)), len(known), share=0)
        keys = tuple(table.keys[j] for j in columns)
        return cls(name, names, keys, first + order, numbers, categories, dummies)

    @cached_property
    def listed(self) -> tuple[Name, ...]:
        """The columns in the user's order."""
        return tuple(self.columns[k] for k in self.places.argsort())

    @cached_property
    def numeric(self) -> Array:
        """The positions of the numeric columns."""
        return np.delete(np.arange(len(self.columns)), list(self.categories))

    @cached_property
    def spans(self) -> dict[int, slice]:
        """Where each category is in the block."""
        ends = len(self.numeric) + np.cumsum([category.width for category in self.categories.values()])
        return {
            k: slice(end - c.width, end) for (k, c), end in zip(self.categories.items(), ends, strict=True)
        }

    @cached_property
    def origins(self) -> Array:
        """For each column of the block, the position of the column that it encodes."""
        widths = [category.width for category in self.categories.values()]
        return np.concatenate([self.numeric, np.repeat(list(self.categories), widths)]).astype(int)

    def usable(self, columns: Array) -> Array:
        """The table's numeric columns for this view, with -1 for those that were empty in training."""
        return np.where(np.isnan(self.numbers.support.low), -1, columns[self.numeric])

    def encode(self, table: Table, columns: Array, missing: Codes, remarks: Remarks) -> tuple[Block, Array]:
        """The block, and the rows that have the view. `columns` are the table's, with -1 for absent ones."""
        shape = len(table), len(self.origins)
        if isinstance(self.numbers, Counts):
            if (columns < 0).all():
                return sparse.csr_array(shape, dtype=np.float32), np.zeros(len(table), bool)
            known, present, partial = counts.compress(read_numbers(table, columns, missing), table, columns)
            if partial.any():
                remarks.partial.append(self.name)
            return self.numbers.encode(known), present
        check_limit(shape[0] * shape[1], MAX_CELLS, f"cells in view {self.name!r}")
        block = np.empty(shape, np.float32)
        if len(self.numeric):
            numeric, support = self.usable(columns), self.numbers.support
            cells = read_dense(table, numeric, missing)
            refuse_infinity(table, numeric, cells)
            self.numbers.encode(cells, block[:, : len(numeric)])
            wild = self.numbers.wild(cells, block[:, : len(numeric)] * (not remarks.training)).any(0)
            for k in np.flatnonzero(wild | support.shifted(cells)):
                low, high = np.nanmin(cells[:, k]), np.nanmax(cells[:, k])
                ranges = f"{low:.4g} to {high:.4g}, against {support.low[k]:.4g} to {support.high[k]:.4g}"
                remarks.strays[self.columns[self.numeric[k]]] = ranges
        for k, category in self.categories.items():
            codes, values = read_levels(table, columns[k], missing)
            positions = positions_in(values, category.levels)
            unseen = [value for value, position in zip(values, positions, strict=False) if position < 0]
            if category.pooled:  # a rare value is then ordinary, unless it looks like a misspelt level
                positions[:-1][positions[:-1] < 0] = len(category.levels)
                spelt = {str(level).casefold().strip() for level in category.levels}
                unseen = [value for value in unseen if str(value).casefold().strip() in spelt]
            block[:, self.spans[k]] = category.encodings[positions[codes]]
            if unseen and category.levels:
                remarks.unseen[self.columns[k]] = unseen
        return block, ~np.isnan(block).all(1)


def _is_category(table: Table, j: int, codes: Array, values: list[Label]) -> bool:
    """Whether a column that is not typed as numbers holds categories. One of mostly numbers does not."""
    name = table.names[j]
    if table.kinds[j] == "c":
        raise InputError(f"Complex data not supported: column {show(name)} must hold real numbers")
    if table.kinds[j] in "Mm" or are_dates(values):
        raise InputError(f"column {show(name)} holds dates or times; turn it into a number, such as days")
    known = codes[codes >= 0]
    if not isinstance(table.dtype(j), pd.CategoricalDtype):
        is_number = np.array([as_number(value) is not None for value in values])
        if is_number.sum() >= 2:
            is_number |= [bound(value) is not None for value in values]
        if is_number.all() or (is_number.sum() >= 2 and is_number[known].mean() > 0.5):
            return False
    _refuse_id(name, len(values), len(known))
    return True


def _refuse_id(name: Name, distinct: int, cells: int, share: float = 0.5) -> None:
    """Refuse a column whose values all differ, or number over 20 and over a `share` of its cells."""
    if distinct == cells >= 10 or distinct > max(20, share * cells):
        raise InputError(
            f"column {show(name)} has {distinct:,} different values in {cells:,} rows, so it looks like "
            "an id or free text; leave it out of the views, use it as the row id, or declare it categorical"
        )
