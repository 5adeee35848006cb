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

    def shifted(self, cells: Array) -> Array:
        """The columns most of whose new cells lie outside the training range, as if in another unit."""
        cells, span = cells[:: max(1, len(cells) // 500)], self.high - self.low
        outside = (np.maximum(self.low - cells, cells - self.high) > span / 20).sum(0)
        return (outside > np.maximum((~np.isnan(cells)).sum(0) / 2, 8)) & (span > 0)
