"""The values that numeric columns can take."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from pmtl_bayes.arrays import Array, Record


def threshold(rate: Array, variance: Array) -> Array:
    """The level that a centred Gaussian exceeds at a given rate."""
    return -np.sqrt(variance) * ndtri(np.clip(rate, 1e-12, 1 - 1e-12))


@dataclass(frozen=True)
class Support(Record, tag="support"):
    """An entry per column. `low` and `high` are NaN for a column that was empty."""

    low: Array
    high: Array
    whole: Array  # only whole numbers were seen
    rate: Array  # how often a two-valued column is `high`; NaN for any other
    kinds: Array  # "b", "i" or "f": the column was typed as booleans, integers or neither

    @property
    def two_valued(self) -> Array:
        return ~np.isnan(self.rate)

    def clip(self, values: Array) -> Array:
        return np.clip(values, self.low, self.high)

    def nearest(self, values: Array, whole: Array) -> Array:
        """The nearest possible values, rounded in the columns that `whole` marks."""
        values = self.clip(values)
        either = np.where(values > (self.low + self.high) / 2, self.high, self.low)
        return np.where(self.two_valued, either, np.where(whole, np.round(values), values))

    def drawn(self, values: Array, share: Array) -> Array:
        """Possible values for Gaussian draws. `share` is the same draws with `low` at 0 and `high` at 1.

        A two-valued column is cut where a Gaussian with its mean and variance gives its rate: a cut at one
        half would hardly ever draw a rare value.
        """
        above = share > self.rate + threshold(self.rate, self.rate * (1 - self.rate))
        return np.where(
            self.two_valued, np.where(above, self.high, self.low), self.nearest(values, self.whole)
        )

    def strays(self, cells: Array, low: Array, high: Array) -> list[int]:
        """The columns whose new cells, from `low` to `high`, look like another unit or a mistake."""
        span = self.high - self.low
        (suspects,) = ((np.maximum(self.low - low, high - self.high) > span / 1000) & (span > 0)).nonzero()
        if not len(suspects):
            return []
        cells = cells[:: max(1, len(cells) // 500)][:, suspects]
        floor, ceiling, span = self.low[suspects], self.high[suspects], span[suspects]
        excess = np.maximum(floor - cells, cells - ceiling) / span
        half = (~np.isnan(cells)).sum(0) / 2
        shifted = (excess > 1e-3).sum(0) > np.maximum(half, 8)
        far = (excess > 0.5).sum(0) > half
        wild = np.maximum(floor - low[suspects], high[suspects] - ceiling) > 20 * span
        return suspects[shifted | far | wild].tolist()
