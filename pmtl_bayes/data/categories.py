"""Columns of categories: one 0/1 column for two levels, and one-hot for more."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import numpy as np

from pmtl_bayes.arrays import Array, Record
from pmtl_bayes.data.cells import as_number
from pmtl_bayes.data.limits import MAX_CLASSES, check_limit
from pmtl_bayes.data.names import Label, Name, show
from pmtl_bayes.data.privacy import FEWEST_PEOPLE, headcounts
from pmtl_bayes.data.support import threshold


def in_order(labels: Iterable[Label]) -> tuple[Label, ...]:
    """Numbers by size, even if they are spelt as text, then text by the alphabet whatever its case."""

    def key(label: Label) -> tuple[int, float | str, str]:
        number, text = as_number(label), str(label)
        return (1, text.casefold(), text) if number is None or number != number else (0, number, text)

    return tuple(sorted(labels, key=key))


def draw_levels(centred: Array, rates: Array) -> Array:
    """Levels for Gaussian draws of one-hot columns less their rates. They keep the rates.

    From the rarest level on, each is taken if it stands out enough among those left. These contrasts are
    uncorrelated, so each threshold follows from the level's rate among those left.
    """
    order = np.argsort(rates, kind="stable")
    centred, rates = centred[:, order], rates[order]
    among_left = rates / np.cumsum(rates[::-1])[::-1]
    contrasts = centred - among_left * np.cumsum(centred[:, ::-1], axis=1)[:, ::-1]
    taken = contrasts > threshold(among_left, rates * (1 - among_left))
    taken[:, -1] = True
    return order[taken.argmax(1)]


@dataclass(frozen=True)
class Category(Record, tag="category"):
    """The levels of a column that enough people have, and how often each was seen.

    If there is one more rate than levels, it is that of all the rarer values, pooled and unnamed.
    """

    levels: tuple[Label, ...]
    rates: Array

    @classmethod
    def learn(cls, name: Name, codes: Array, values: list[Label], people: Array | None) -> Category:
        check_limit(
            len(values), MAX_CLASSES, f"categories in column {show(name)}", "is it an id or free text?"
        )
        common = headcounts(codes, len(values), people) >= FEWEST_PEOPLE
        counts = dict(zip(values, np.bincount(codes[codes >= 0], minlength=len(values)), strict=True))
        levels = in_order(compress(values, common))
        sizes, rare = [counts[level] for level in levels], np.append(~common, False)[codes]
        if levels and headcounts(rare - 1, 1, people)[0] >= FEWEST_PEOPLE:
            sizes.append(rare.sum())
        return cls(levels, np.array(sizes) / sum(sizes) if levels else np.ones(1))

    @property
    def pooled(self) -> bool:
        return 0 < len(self.levels) < len(self.rates)

    @property
    def width(self) -> int:
        return len(self.rates) if len(self.rates) > 2 else 1

    @property
    def column_labels(self) -> tuple[Label, ...]:
        """The level that each encoded column marks."""
        return (*self.levels, "(rare)")[: len(self.rates)][-self.width :]

    @property
    def _scale(self) -> float:
        return 0.7 if len(self.rates) > 2 else 0.5

    @cached_property
    def encodings(self) -> Array:
        """A row for each rate, and a last one of NaN for the code -1."""
        centred = (np.eye(len(self.rates)) - self.rates)[:, -self.width :] / self._scale
        return np.vstack([centred, np.full(self.width, np.nan)]).astype(np.float32)

    def _centred(self, z: Array) -> Array:
        """Encoded values as one-hot ones less their rates, with a column for every named level."""
        return (np.hstack([-z, z]) if len(self.rates) == 2 else z)[:, : len(self.levels)] * self._scale

    def likeliest(self, mean: Array) -> Array:
        """The code of each row's most probable level."""
        return (self._centred(mean) + self.rates[: len(self.levels)]).argmax(1)

    def drawn(self, z: Array) -> Array:
        """The codes that Gaussian draws stand for."""
        rates = self.rates[: len(self.levels)]
        return draw_levels(self._centred(z) / np.sqrt(rates.sum()), rates / rates.sum())
