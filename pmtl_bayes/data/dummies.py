"""Columns of 0 and 1 that code one category between them, and so must be filled as one."""

import numpy as np

from pmtl_bayes.arrays import Array
from pmtl_bayes.data.categories import draw_levels

MOST_COLUMNS, MOST_ROWS = 1_000, 20_000  # that are searched
EXPECTED_CLASHES = 10  # rows that would have two ones by chance; none at all is then no accident


def exclusive_sets(cells: Array, flags: Array) -> tuple[Array, ...]:
    """Among the columns that `flags` marks, the sets in which no row has two ones."""
    columns = np.flatnonzero(flags)[:MOST_COLUMNS]
    cells = cells[:: -(-len(cells) // MOST_ROWS), columns]
    ones, seen = (cells == 1).astype("float32"), (~np.isnan(cells)).astype("float32")
    rates = ones.sum(0) / np.maximum(seen.sum(0), 1)
    together = seen.T @ seen
    apart = (ones.T @ ones == 0) & (together > 0.8 * together.diagonal())
    sets, free = [], np.ones(len(columns), bool)
    for first in np.flatnonzero(apart.any(1)):
        members, fitting = [first], free & apart[first] & free[first]
        while fitting.any():
            members.append(fitting.argmax())
            fitting &= apart[members[-1]]
        share = rates[members]
        if together[first, first] * (share.sum() ** 2 - share @ share) / 2 > EXPECTED_CLASHES:
            free[members] = False
            sets.append(columns[members])
    return tuple(sets)


def fill_set(shares: Array, observed: Array, rates: Array, drawn: bool) -> Array:
    """One set's 0s and 1s, from Gaussian means or draws of them. `observed` has NaN in the gaps.

    A last level stands for a row of zeros, as where the reference level has no column.
    """
    rates = np.append(rates, max(1 - rates.sum(), 0))
    shares = np.column_stack([shares, 1 - shares.sum(1)])
    allowed = np.column_stack([observed != 0, np.full(len(shares), rates[-1] > 0.01)])
    level = np.where(allowed, shares, -np.inf).argmax(1)
    if drawn:
        draw = draw_levels(shares - rates, rates + 1e-12)
        level = np.where(allowed[np.arange(len(draw)), draw], draw, level)
    level = np.where((observed == 1).any(1), (observed == 1).argmax(1), level)
    return level[:, None] == np.arange(observed.shape[1])
