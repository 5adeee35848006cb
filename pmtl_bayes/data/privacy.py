"""Disclosure control: nothing that is learned about a column may rest on fewer than `FEWEST_PEOPLE`."""

import numpy as np

from pmtl_bayes.arrays import Array

FEWEST_PEOPLE = 5
FEWEST_IN_WEIGHTS = 3  # for what is mixed with much else: a class's weights, a word's, or a kernel's landmark
FEWEST_GROUPS = 20  # fewer groups than this are sites or batches, and not people
WILD = 3.0  # how far beyond the other values a wild one is, in units of their range
DEPTH = 2 * FEWEST_PEOPLE - 1  # how many of the most extreme people decide where a range ends


def as_people(groups: Array | None) -> Array | None:
    """Each row's person, or None where every row counts as one."""
    return groups if groups is not None and FEWEST_GROUPS <= groups.max() + 1 < len(groups) else None


def headcounts(codes: Array, size: int, people: Array | None) -> Array:
    """How many people have each of the codes from 0 to `size` - 1. The code -1 is not counted."""
    known = codes >= 0
    if people is None:
        return np.bincount(codes[known], minlength=size)
    return np.bincount(np.unique(people[known].astype(np.int64) * size + codes[known]) % size, minlength=size)


def tails(cells: Array, people: Array | None) -> Array:
    """(2, DEPTH, d): the least and the greatest values of different people, from the extreme inwards.

    NaN pads a column that fewer people have.
    """
    least = greatest = cells
    if people is not None:
        order = np.argsort(people, kind="stable")
        starts = np.flatnonzero(np.diff(people[order], prepend=-1))
        least, greatest = (end.reduceat(cells[order], starts) for end in (np.fmin, np.fmax))
    ends = np.full((2, DEPTH, cells.shape[1]), np.nan)
    for end, sign, values in zip(ends, (1, -1), (least, greatest), strict=True):
        values = np.multiply(values.T, sign, order="C")
        values.sort()
        end[: values.shape[1]] = sign * values[:, :DEPTH].T
    return ends


def range_ends(ends: Array) -> Array:
    """(2, d): where each column's range is estimated to end, from its `tails`. NaN if too few people have it.

    An end that five people share is kept. Any other is extrapolated from the mean of the outermost five and
    the mean of the next five, if that stays inside the data. A wild value counts as the fifth.
    """
    fifth = ends[:, FEWEST_PEOPLE - 1]
    outer, inner = ends[:, :FEWEST_PEOPLE], ends[:, FEWEST_PEOPLE - 1 :]
    wild = np.abs(outer - fifth[:, None]) > WILD * np.abs(fifth[1] - fifth[0])
    mean = np.where(wild & ~np.isnan(inner[:, -1:]), fifth[:, None], outer).mean(1)
    beyond = mean + 0.75 * np.nan_to_num(mean - inner.mean(1))
    beyond = np.where(np.abs(beyond - mean) < 0.9 * np.abs(ends[:, 0] - mean), beyond, mean)
    return np.where((outer == inner).any(1), fifth, beyond)


def order_means(ordered: Array, at: Array, count: Array | int) -> Array:
    """For each sorted row of `count` values, the mean of the few around position `at`."""
    first = np.clip(at - FEWEST_PEOPLE // 2, 0, np.maximum(count - FEWEST_PEOPLE, 0))
    window = np.minimum(first[..., None] + np.arange(FEWEST_PEOPLE), np.asarray(count)[..., None] - 1)
    values = np.take_along_axis(ordered, window, -1)
    return np.where(values[..., 0] == values[..., -1], values[..., 0], values.mean(-1, dtype=float))


def quantiles(values: Array, levels: Array | tuple[float, ...]) -> Array:
    """Distinct quantiles of some values, none of which is one person's."""
    at = (np.asarray(levels) * (len(values) - 1)).astype(int)
    return np.unique(order_means(np.sort(values)[None], at, len(values)))


def standing_out(outputs: Array, groups: Array | None) -> Array:
    """Whether enough people differ from the rest in each column. If not, its weights would draw those few."""
    ends = [tails(outputs[:, k : k + 64], as_people(groups)) for k in range(0, outputs.shape[1] or 1, 64)]
    low, high = np.concatenate(ends, -1)[:, FEWEST_IN_WEIGHTS - 1]
    return low < high
