"""Copies of rows with views or cells hidden, so that a fit meets the gaps of later rows.

No choice looks at the row, so what is hidden says nothing about it.
"""

from dataclasses import replace

import numpy as np

from pmtl_bayes.arrays import Array, Rows


def hidden_views(present: Array, worth: Array, rng: np.random.Generator) -> Array:
    """(n, m): each row loses one view, and more often one of more `worth`.

    A quarter also lose a random share of their views, and a quarter those that another row lacks.
    """
    (n, m), chance = present.shape, worth + worth.mean() / 2
    one = rng.choice(m, (n, 1), p=chance / chance.sum()) == np.arange(m)
    more, share = rng.integers(4, size=(n, 1)), rng.random((n, m)) < rng.random((n, 1))
    return one | (more == 0) & share | (more == 1) & ~present[rng.permutation(n)]


def without_cells(rows: Rows, share: Array | float, rng: np.random.Generator) -> Rows:
    """The rows with a random share of their dense cells hidden."""
    blocks, present = list(rows.blocks), rows.present.copy()
    for v, block in enumerate(blocks):
        if isinstance(block, np.ndarray):
            blocks[v] = np.where(rng.random(block.shape, "float32") < share, np.float32("nan"), block)
            present[:, v] = ~np.isnan(blocks[v]).all(1)
    return replace(rows, blocks=tuple(blocks), present=present)
