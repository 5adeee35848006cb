"""The monotone map from dense numeric columns to the models' scale, and back."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from pmtl_bayes.arrays import Array, Record
from pmtl_bayes.data.privacy import FEWEST_PEOPLE, order_means, range_ends, tails
from pmtl_bayes.data.support import Support

CLIP = 6.0
SKEWED = 1.5
TAIL = 0.005  # the share of each tail, and at least one value, that has no say in what is skewed or wild
WILD = 1.5  # how far beyond the other values a wild one is, in units of their range
STRAY = 2.5  # how far beyond the training range a new value draws a warning, in units of that range
SAMPLE_ROWS, SAMPLE_CELLS = 2_000, 400_000  # statistics come from the larger of these
CHUNK_CELLS = 65_536  # worked on at a time, to stay in the processor's cache


@dataclass(frozen=True)
class Scaling(Record, tag="scaling"):
    """z = (g(x) - centre) / scale, where g is arcsinh((x - origin) / bend) if `bend` > 0, and else x.

    A constant column has an infinite scale, and an empty one a NaN centre.
    """

    support: Support
    origin: Array
    bend: Array
    centre: Array
    scale: Array

    @classmethod
    def learn(cls, cells: Array, kinds: Array, shuffled: Array, people: Array | None) -> Scaling:
        """Fit to (n, d) cells, from the first rows in the order `shuffled`.

        A column that too few people have is empty, and one in which too few stand out is constant.
        """
        low, high = np.empty((2, cells.shape[1]))
        for part in chunks(cells.shape[1], len(cells), least=8):
            low[part], high[part] = range_ends(tails(cells[:, part], people))
        size = max(SAMPLE_ROWS, SAMPLE_CELLS // max(1, cells.shape[1]))
        rows = shuffled[~np.isnan(cells).all(1)[shuffled]]
        sampled = np.sort(rows[:size]) if len(rows) else shuffled[:1]
        found = np.empty((8, cells.shape[1]))
        for part in chunks(cells.shape[1], len(sampled)):
            sample = np.sort(np.ascontiguousarray(cells[sampled, part].T), axis=1)
            found[:, part] = _statistics(sample, low[part], high[part])
            if len(rows) > size:  # a column that the sample hardly shows gets all of its own cells
                flat = sample[:, 0] == np.fmax.reduce(sample, axis=1)
                scarce = (np.isnan(sample[:, size // 4]) | flat) & (low[part] < high[part])
                for j in part.start + np.flatnonzero(scarce):
                    found[:, [j]] = _statistics(np.sort(cells[:, j])[None], low[[j]], high[[j]])
        low, high, whole, rate, origin, bend, centre, scale = found
        return cls(Support(low, high, whole > 0, rate, kinds), origin, bend, centre, scale)

    def encode(self, cells: Array, out: Array) -> None:
        """Write the encoded cells into `out`."""
        (bent,) = self.bend.nonzero()
        for part in chunks(len(cells), cells.shape[1], least=64):
            z = cells[part].astype(float)
            if len(bent):
                z[:, bent] = np.arcsinh((z[:, bent] - self.origin[bent]) / self.bend[bent])
            z -= self.centre
            z /= self.scale
            out[part] = z.clip(-CLIP, CLIP, out=z)

    def invert(self, z: Array) -> Array:
        """Encoded values in original units, not yet held to the possible ones."""
        x = z * np.where(np.isinf(self.scale), 0, self.scale) + self.centre
        bent = np.flatnonzero(self.bend)
        x[:, bent] = self.origin[bent] + self.bend[bent] * np.sinh(x[:, bent].clip(-300, 300))
        return x

    def wild(self, cells: Array, encoded: Array) -> Array:
        """Which cells lie far outside the training range, by less if they are far in its tails."""
        low, high = self.support.low, self.support.high
        beyond = np.maximum(low - cells, cells - high) / np.where(low < high, high - low, np.inf)
        return beyond > np.where(np.abs(encoded) >= CLIP, STRAY, 8 * STRAY)

    def mean(self, mean: Array, sd: Array) -> Array:
        """The mean in original units of a Gaussian in encoded ones, by quadrature where the map bends."""
        x = self.invert(mean)
        bent = np.flatnonzero(self.bend)
        origin, bend, scale = self.origin[bent], self.bend[bent], self.scale[bent]
        ends = (np.arcsinh((end[bent] - origin) / bend) for end in (self.support.low, self.support.high))
        floor, ceiling = ends
        middle, spread = mean[:, bent] * scale + self.centre[bent], sd[:, bent] * scale
        nodes, weights = hermegauss(15)
        terms = (
            w * np.sinh((middle + t * spread).clip(floor, ceiling))
            for t, w in zip(nodes, weights, strict=True)
        )
        x[:, bent] = origin + bend * sum(terms) / weights.sum()
        return x

    def share(self, z: Array) -> Array:
        """Encoded two-valued columns, with their values at 0 and 1."""
        return z / 2 + self.support.rate


def chunks(count: int, cells_each: int, least: int = 1) -> Iterator[slice]:
    """Slices over `count` rows or columns, small enough to work on quickly."""
    step = max(least, CHUNK_CELLS // max(1, cells_each))
    return (slice(start, start + step) for start in range(0, count, step))


def _statistics(sample: Array, low: Array, high: Array) -> Array:
    """The parameters of some columns, from a sorted sample of each in a row, with NaN last."""
    x, low, high = sample.astype(float), low.copy(), high.copy()
    gaps = np.isnan(x)
    count = np.maximum(x.shape[1] - gaps.sum(1), 1)
    weights = ~gaps / count[:, None]
    np.copyto(x, x[:, :1].copy(), where=gaps)

    def average(values: Array) -> Array:
        return np.einsum("ij,ij->i", values, weights)

    inset = np.maximum(1, (TAIL * count).astype(int)) + FEWEST_PEOPLE // 2
    floor, ceiling = (order_means(x, at, count) for at in (inset, count - 1 - inset))
    rare = floor >= ceiling  # the tails are all that varies, so none of it is wild
    floor, ceiling = np.where(rare, low, floor), np.where(rare, high, ceiling)
    span = np.where(ceiling > floor, ceiling - floor, 1.0)
    under, over = floor - WILD * span, ceiling + WILD * span
    for j in np.flatnonzero((x.min(1) < under) | (x.max(1) > over)):
        x[j, x[j] < under[j]], x[j, x[j] > over[j]] = floor[j], ceiling[j]
        if low[j] < under[j] or high[j] > over[j]:  # enough wild values to have set an end
            low[j], high[j] = range_ends(tails(x[j, ~gaps[j], None], None))[:, 0]
    two = ((x == low[:, None]) | (x == high[:, None])).all(1) & (low < high)
    whole = ((sample == np.round(sample)) | gaps).all(1) & ~np.isnan(low)

    unit = (x - floor[:, None]) / span[:, None]  # free of the column's offset and scale
    inner = unit.clip(0, 1)
    inner -= average(inner)[:, None]
    squares = inner * inner
    skewed = average(squares * inner) > SKEWED * average(squares) ** 1.5
    bent = skewed & (low >= 0) & (low < high) & ~two
    bend = np.zeros(len(x))
    if bent.any():  # the map turns logarithmic at the lower quartile of the values above the floor
        at_floor = ((sample[bent] <= floor[bent, None]) & ~gaps[bent]).sum(1)
        quartile = order_means(sample[bent], at_floor + (count[bent] - at_floor) // 4, count[bent])
        bend[bent] = np.maximum(quartile - floor[bent], 1e-9 * span[bent])
        unit[bent] = np.arcsinh(unit[bent] * (span[bent] / bend[bent])[:, None])
    mean = average(unit)
    unit -= mean[:, None]
    sd = np.sqrt(average(unit * unit))
    centre = np.where(low < high, np.where(bent, mean, floor + span * mean), low)
    scale = np.where(two, (high - low) / 2, np.where(bent, sd, span * sd))
    scale = np.where((low < high) & (scale > 0), scale, np.inf)
    rate = np.where(two, (centre - low) / (2 * scale), np.nan)
    low, high = np.where(whole, np.round(low), low), np.where(whole, np.round(high), high)
    return np.array([low, high, whole, rate, np.where(bent, floor, 0), bend, centre, scale])
