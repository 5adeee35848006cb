"""Disclosure control: nothing that is learned about a column may rest on fewer than `FEWEST_PEOPLE`."""

import numpy as np

from pmtl_bayes.arrays import Array

FEWEST_PEOPLE = 5
FEWEST_GROUPS = 20  # fewer groups than this are sites or batches, and not people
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


def range_end(tail: Array) -> Array:
    """Where each column's range ends, given one of its `tails`. It is NaN if too few people have the column.

    It is the value of the fifth person if five share it, and otherwise the mean of the first five.
    """
    shared = (tail[:FEWEST_PEOPLE] == tail[FEWEST_PEOPLE - 1 :]).any(0)
    return np.where(shared, tail[FEWEST_PEOPLE - 1], tail[:FEWEST_PEOPLE].mean(0))


def order_means(ordered: Array, at: Array, count: Array | int) -> Array:
    """For each sorted row of `count` values, the mean of those nearest to position `at`: a private quantile."""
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
    ends = [tails(outputs[:, k : k + 64], as_people(groups)) for k in range(0, outputs.shape[1], 64)]
    low, high = np.concatenate(ends, -1)[:, FEWEST_PEOPLE - 1]
    return low < high
