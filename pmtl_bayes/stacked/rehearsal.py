"""Copies of the training rows with views hidden, so that a fit meets the gaps of later rows.

No choice looks at the row, so a hidden view says nothing. The trees may tell a view that was never recorded
(-1) from one that was hidden (1), and every gap in a new row is of the second kind. So what absence says in
the training rows is not passed on. Where absence is informative nothing is hidden, and `worth` is None.
"""

from collections.abc import Iterator

import numpy as np

from pmtl_bayes.arrays import Array, Rows
from pmtl_bayes.stacked.experts import tree_inputs
from pmtl_bayes.stacked.outputs import Targets
from pmtl_bayes.stacked.table_experts import Flat

DRILLS, DRILL_ROWS = 8, 50_000  # the most copies that each lack one view, and their rows in all


def view_worth(scores: Array, targets: Targets) -> Array:
    """The most that each view's expert explains of any output, from their (m, n, C) scores."""
    return ((scores**2).sum(1) / (np.nansum(targets.deviations**2, 0) + 1e-9)).max(1).astype(float) + 1e-9


def rehearsed(rows: Rows, worth: Array | None, rng: np.random.Generator) -> tuple[list[Rows], list[Array]]:
    """The rows and a copy with views hidden, and what the trees see of absence in each.

    Each row of the copy loses one view, a valuable one more often. A quarter also lose a random share of
    their views, and a quarter those that another row lacks.
    """
    (n, m), absence = rows.present.shape, -(~rows.present).astype("float32")
    if worth is None:
        return [rows], [absence[:, :0]]
    if m == 1:
        return [rows], [absence]
    chance = worth + worth.mean() / 2
    one = rng.choice(m, (n, 1), p=chance / chance.sum()) == np.arange(m)
    more, share = rng.integers(4, size=(n, 1)), rng.random((n, m)) < rng.random((n, 1))
    hidden = one | (more == 0) & share | (more == 1) & ~rows.present[rng.permutation(n)]
    return [rows, rows.hide(hidden)], [absence, np.where(hidden, 1, absence)]


def drills(table: Flat, spans: list[slice], absence: Array, worth: Array | None) -> Iterator[Array]:
    """The trees' inputs without each of the most valuable views in turn. `spans` are their columns."""
    if worth is None or len(worth) == 1:
        return
    for v in np.argsort(-worth)[: min(DRILLS, DRILL_ROWS // len(absence))]:
        codes = table.codes.copy()
        codes[:, spans[v]] = np.nan
        yield tree_inputs(table._replace(codes=codes), np.where(np.arange(len(worth)) == v, 1, absence))
