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
    return np.bincount(np.unique(people[known] * size + codes[known]) % size, minlength=size)


def enough(marked: Array, people: Array | None) -> bool:
    """Whether the rows that a mask marks are those of enough people."""
    return bool(headcounts(marked.astype(int) - 1, 1, people)[0] >= FEWEST_PEOPLE)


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


def range_end(tail: Array) -> tuple[Array, Array]:
    """Where each column's range ends, given one of its `tails`, and whether enough people have that value.

    It is the value of the fifth person if five share it, and otherwise the mean of the first five.
    """
    shared = (tail[:FEWEST_PEOPLE] == tail[FEWEST_PEOPLE - 1 :]).any(0)
    return np.where(shared, tail[FEWEST_PEOPLE - 1], tail[:FEWEST_PEOPLE].mean(0)), shared
