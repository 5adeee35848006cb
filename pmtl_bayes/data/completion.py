"""From the models' encoded beliefs about missing cells to values in the user's units."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import ndtri

from pmtl_bayes.arrays import Array
from pmtl_bayes.data import counts
from pmtl_bayes.data.categories import Category
from pmtl_bayes.data.cells import Codes, read_bounds, read_dense, read_levels, read_numbers
from pmtl_bayes.data.dummies import fill_set
from pmtl_bayes.data.names import Name
from pmtl_bayes.data.patching import Patch, patched
from pmtl_bayes.data.tables import Table
from pmtl_bayes.data.views import View
from pmtl_bayes.errors import InputError
from pmtl_bayes.inputs import Features


def check_prob(prob: object) -> None:
    """Refuse a probability that no interval can have."""
    if not isinstance(prob, Real) or not 0 < float(prob) < 1:
        raise InputError(f"prob must be between 0 and 1, such as 0.9, not {prob!r}")


@dataclass(frozen=True)
class Gaps:
    """One view in a table: its columns there, with -1 for absent ones, and the rows that it applies to."""

    table: Table
    view: View
    columns: Array
    applies: Array
    missing: Codes

    @cached_property
    def observed(self) -> Array:
        """The numeric columns, with NaN in the gaps."""
        columns = self.view.usable(self.columns)
        cells = read_dense(self.table, columns, self.missing)
        if isinstance(self.view.numbers, counts.Counts):
            matrix = read_numbers(self.table, columns, self.missing)
            if sparse.issparse(matrix):
                cells[~counts.compress(matrix, self.table, columns)[1]] = np.nan
        return cells

    @cached_property
    def bounds(self) -> Array:
        """(2, n, d): see `read_bounds`."""
        return read_bounds(self.table, self.view.usable(self.columns), self.missing)

    def exclusive(self, numbers: Array, z: Array, drawn: bool) -> Array:
        """The numbers, with at most one 1 in each set of dummy columns."""
        view = self.view
        for columns in view.dummies:
            shares, rates = view.numbers.share(z)[:, columns], view.numbers.support.rate[columns]
            numbers[:, columns] = fill_set(shares, self.observed[:, columns], rates, drawn)
        return numbers

    @property
    def categories(self) -> dict[int, Category]:
        """Those that have a level to fill a gap with."""
        return {k: category for k, category in self.view.categories.items() if category.levels}

    def numeric(self, block: Array) -> Array:
        return np.asarray(block[:, : len(self.view.numeric)], float)

    def key(self, k: int) -> Name:
        """The table of a dict that a column is in or, if it is absent, belongs in."""
        if self.columns[k] >= 0:
            return self.table.keys[self.columns[k]]
        if not self.table.is_dict:
            return None
        return self.view.name if self.view.keys[k] is None else self.view.keys[k]

    def patches(self, numbers: Array, codes: dict[int, Array], share: Array | float) -> Iterator[Patch]:
        """What to write into the gaps, given a number or a category's code for every cell.

        A bound gives way to the value that lies that `share` of the way through its range.
        """
        view = self.view
        gaps = np.isnan(self.observed) & self.applies[:, None] & ~np.isnan(numbers)
        if (bounded := ~np.isnan(self.bounds[0])).any():
            numbers = np.where(bounded, self.bounds[0] + share * (self.bounds[1] - self.bounds[0]), numbers)
            gaps |= bounded
        places = {k: i for i, k in enumerate(view.numeric.tolist())}
        for k, name in enumerate(view.columns):
            if k in codes:
                rows = (read_levels(self.table, self.columns[k], self.missing)[0] < 0) & self.applies
                levels = view.categories[k].levels
                values = np.array(levels, object if isinstance(levels[-1], str) else None)[codes[k][rows]]
            elif k not in places:
                rows, values = np.zeros(len(gaps), bool), np.zeros(0)
            else:
                rows = gaps[:, places[k]]
                values = numbers[rows, places[k]]
                if view.numbers.support.kinds[places[k]] == "b":
                    values = values.astype(bool)
            yield Patch(self.key(k), name, rows, values, view.places[k])


def fill(views: Sequence[Gaps], mean: Sequence[Array], sd: Sequence[Array]) -> Features:
    """The table with each gap at its mean, or at its most probable value where no mean is possible."""
    patches: list[Patch] = []
    for gaps, centre, spread in zip(views, mean, sd, strict=True):
        view, support = gaps.view, gaps.view.numbers.support
        numbers = view.numbers.mean(gaps.numeric(centre), gaps.numeric(spread))
        codes = {k: c.likeliest(np.asarray(centre[:, view.spans[k]])) for k, c in gaps.categories.items()}
        numbers = gaps.exclusive(support.nearest(numbers, support.kinds != "f"), gaps.numeric(centre), False)
        patches += gaps.patches(numbers, codes, 0.5)
    return patched(views[0].table, patches)


def decode(views: Sequence[Gaps], blocks: Sequence[Array], rng: np.random.Generator) -> Features:
    """The table with each gap at the possible value that a draw stands for."""
    patches: list[Patch] = []
    for gaps, block in zip(views, blocks, strict=True):
        view, z = gaps.view, gaps.numeric(block)
        numbers = view.numbers.support.drawn(view.numbers.invert(z), view.numbers.share(z))
        codes = {k: c.drawn(np.asarray(block[:, view.spans[k]])) for k, c in gaps.categories.items()}
        patches += gaps.patches(gaps.exclusive(numbers, z, True), codes, rng.random(z.shape))
    return patched(views[0].table, patches)


def interval(views: Sequence[Gaps], mean: Sequence[Array], sd: Sequence[Array], prob: float) -> pd.DataFrame:
    """The ends of each numeric cell's central interval, which are possible values.

    A name that several tables of a dict share is given as "table:name".
    """
    check_prob(prob)
    ends: dict[tuple[Name, Name], Array] = {}
    places: dict[tuple[Name, Name], int] = {}
    for gaps, centre, spread in zip(views, mean, sd, strict=True):
        view, support = gaps.view, gaps.view.numbers.support
        middle, reach = gaps.numeric(centre), ndtri((1 + prob) / 2) * gaps.numeric(spread)
        both = np.stack(
            [support.nearest(view.numbers.invert(middle + r), support.whole) for r in (-reach, reach)]
        )
        both[:, ~gaps.applies] = np.nan
        both = np.where(np.isnan(gaps.observed), both, gaps.observed)
        both = np.where(np.isnan(gaps.bounds), both, gaps.bounds)
        for i in np.flatnonzero(support.kinds != "b"):
            column = gaps.key(view.numeric[i]), view.columns[view.numeric[i]]
            earlier, place = ends.get(column), view.places[view.numeric[i]]
            places[column] = min(place, places.get(column, place))
            ends[column] = (
                both[..., i] if earlier is None else np.where(np.isnan(earlier), both[..., i], earlier)
            )
    ends = {column: ends[column] for column in sorted(ends, key=places.__getitem__)}
    shared = pd.Index([name for _, name in ends], dtype=object, tupleize_cols=False).duplicated(keep=False)
    names = [f"{key}:{name}" if clash else name for (key, name), clash in zip(ends, shared, strict=True)]
    return bounds_frame(names, list(ends.values()), views[0].table.index)


def bounds_frame(names: Sequence[Name], ends: Sequence[Array], index: pd.Index) -> pd.DataFrame:
    """Columns (name, "lower") and (name, "upper"), from a (2, n) array for each name."""
    codes = np.divmod(np.arange(2 * len(names)), 2)
    columns = pd.MultiIndex([pd.Index(names, tupleize_cols=False), ["lower", "upper"]], codes)
    return pd.DataFrame(np.reshape(ends, (len(columns), len(index))).T, index, columns)
