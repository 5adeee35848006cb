"""An order of the training rows that follows from their content, so that shuffling them changes no fit."""

import numpy as np
from scipy import sparse

from pmtl_bayes.arrays import Array, Block, Rows

SORTED_CELLS = 500_000
SHUFFLE_SEED = 0x9E3779B97F4A7C15F39C  # nobody's random_state: a fit with this seed would undo the shuffle


def _hashes(block: Block, seed: int) -> Array:
    keys = np.random.default_rng(seed).integers(2**63, size=block.shape[1], dtype=np.uint64) * 2 + 1
    if not isinstance(block, np.ndarray):
        bits = block.data.astype("float32").view(np.uint32).astype(np.uint64)
        return sparse.csr_array((bits, block.indices, block.indptr), block.shape) @ keys
    cells = np.add(block, 0, dtype="float32")  # a copy, in which -0 is 0
    np.fmin(cells, np.inf, out=cells)  # and every NaN has the same bits
    return np.einsum("nd,d->n", cells.view(np.uint32), keys)


def row_hashes(rows: Rows) -> Array:
    """A uint64 for each row, from its encoded cells alone."""
    return sum((_hashes(block, v) for v, block in enumerate(rows.blocks)), np.zeros(len(rows), np.uint64))


def canonical_order(rows: Rows, labels: Array, groups: Array | None) -> Array:
    """The rows' positions, in an order that looks random and is the same however they were given.

    Rows are compared by labels, then by some cells, and only then by hash. A hash alone would reshuffle
    them, as a new seed does, when a change of units moves the last digit of a column.
    """
    hashes, label_hashes = row_hashes(rows), _hashes(labels, 0)
    dense = [block for block in rows.blocks if isinstance(block, np.ndarray)]
    width = max(SORTED_CELLS // (len(rows) * len(rows.blocks)), 1)
    keys = [label_hashes, *(column for block in dense for column in block.T[:width]), hashes]
    if groups is not None:  # equal rows differ by the company they keep
        company = np.zeros(groups.max() + 1, np.uint64)
        np.add.at(company, groups, hashes ^ label_hashes)
        keys.append(company[groups])
    return np.lexsort(keys[::-1])[np.random.default_rng(SHUFFLE_SEED).permutation(len(rows))]


def renumbered(groups: Array) -> Array:
    """Codes from 0, in order of first appearance."""
    _, first, codes = np.unique(groups, return_index=True, return_inverse=True)
    return first.argsort().argsort()[codes]
