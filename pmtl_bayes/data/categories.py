"""Columns of categories: one 0/1 column for two levels, and one-hot for more."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pmtl_bayes.arrays import Array, Record
from pmtl_bayes.data.cells import as_number
from pmtl_bayes.data.limits import MAX_CLASSES, check_limit
from pmtl_bayes.data.names import Name, show
from pmtl_bayes.data.support import threshold


def in_order(labels: Iterable[Any]) -> tuple[Any, ...]:
    """Numbers by size, even if they are spelt as text, then text by the alphabet whatever its case."""

    def key(label: Any) -> tuple[Any, ...]:
        number, text = as_number(label), str(label)
        return (1, text.casefold(), text) if number is None or number != number else (0, number, text)

    return tuple(sorted(labels, key=key))


@dataclass(frozen=True)
class Category(Record, tag="category"):
    """The levels of a column, and how often each was seen."""

    levels: tuple[Any, ...]
    rates: Array

    @classmethod
    def learn(cls, name: Name, codes: Array, values: list[Any]) -> Category:
        check_limit(
            len(values), MAX_CLASSES, f"categories in column {show(name)}", "is it an id or free text?"
        )
        counts = dict(zip(values, np.bincount(codes[codes >= 0], minlength=len(values)), strict=True))
        levels = in_order(values)
        return cls(levels, np.array([counts[level] for level in levels]) / (codes >= 0).sum())

    @property
    def width(self) -> int:
        return len(self.levels) if len(self.levels) > 2 else 1

    @property
    def _scale(self) -> float:
        return 0.7 if len(self.levels) > 2 else 0.5

    @cached_property
    def encodings(self) -> Array:
        """A row for each level, and a last one of NaN for the code -1."""
        centred = (np.eye(len(self.levels)) - self.rates)[:, -self.width :] / self._scale
        return np.vstack([centred, np.full(self.width, np.nan)]).astype(np.float32)

    def _centred(self, z: Array) -> Array:
        """Encoded values as one-hot ones less their rates, with a column for every level."""
        return np.hstack([-z, z]) * self._scale if len(self.levels) == 2 else z * self._scale

    def likeliest(self, mean: Array) -> Array:
        """The code of each row's most probable level."""
        return (self._centred(mean) + self.rates).argmax(1)

    def drawn(self, z: Array) -> Array:
        """Codes for Gaussian draws, which keep the levels' rates if the draws have the one-hot covariance.

        From the rarest level on, each is taken if it stands out enough among those left. These contrasts are
        uncorrelated, so each threshold follows from the level's rate among those left.
        """
        order = np.argsort(self.rates, kind="stable")
        centred, rates = self._centred(z)[:, order], self.rates[order]
        among_left = rates / np.cumsum(rates[::-1])[::-1]
        contrasts = centred - among_left * np.cumsum(centred[:, ::-1], axis=1)[:, ::-1]
        taken = contrasts > threshold(among_left, rates * (1 - among_left))
        taken[:, -1] = True
        return order[taken.argmax(1)]
