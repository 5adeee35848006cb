"""A sum of small decision trees, for the thresholds and interactions that smooth bases miss."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
from scipy import sparse

from pmtl_bayes.arrays import Array, Record

ROWS, CELLS = 2048, 1 << 18  # rows at once, and rows times trees, to stay in the cache


def descend(right: Array, n: int) -> Array:
    """The leaf of each row in each tree, (trees, n), as a position among all the trees' leaves.

    Trees are complete, with node i's children at 2i + 1 and 2i + 2. `right` is (splits, trees, bytes): for
    each node, packed bits that say which rows would go right there. The turns that a row has taken pick its
    bit among those of the next level.
    """
    (splits, trees, _), turns = right.shape, list[Array]()
    leaf = np.zeros((trees, n), np.min_scalar_type(splits))
    for depth in range(splits.bit_length()):
        level = right[2**depth - 1 : 2 ** (depth + 1) - 1]
        for turn in turns:
            left, other = level[: len(level) // 2], level[len(level) // 2 :]
            level = left ^ (left ^ other) & turn
        turns.append(level[0])
        leaf += leaf + np.unpackbits(level[0], axis=1, count=n)
    return leaf + np.arange(trees)[:, None] * (splits + 1)


@dataclass(frozen=True)
class Forest(Record, tag="forest"):
    """Trees sorted by the output that they add to."""

    column: Array  # (trees, splits)
    threshold: Array  # (trees, splits)
    value: Array  # (trees, splits + 1)
    output: Array  # (trees,)

    @classmethod
    def joined(cls, parts: list[Forest]) -> Forest:
        """Of forests of one depth."""
        order = np.argsort(np.concatenate([part.output for part in parts]), kind="stable")
        return cls(*(np.concatenate([getattr(part, f.name) for part in parts])[order] for f in fields(cls)))

    def of_outputs(self, outputs: Array) -> Forest:
        kept = np.isin(self.output, outputs)
        return Forest(self.column[kept], self.threshold[kept], self.value[kept], self.output[kept])

    @cached_property
    def _tests(self) -> tuple[Array, Array, Array]:
        """The distinct columns and thresholds, and which of them each of the (splits, trees) has."""
        thresholds, rank = np.unique(self.threshold.T, return_inverse=True)
        tests, which = np.unique(self.column.T.astype(int) * len(thresholds) + rank, return_inverse=True)
        return tests // len(thresholds), thresholds[tests % len(thresholds), None], which

    def __call__(self, x: Array, outputs: int) -> Array:
        total, (column, threshold, which) = np.zeros((outputs, len(x))), self._tests
        for start in range(0, len(x) * bool(len(self.output)), ROWS):
            rows = np.ascontiguousarray(x[start : start + ROWS].T)
            right, step = np.packbits(rows[column] > threshold, axis=1), CELLS // rows.shape[1]
            for first in range(0, len(self.output), step):
                trees = slice(first, first + step)
                leaf = descend(right.take(which[:, trees], 0), rows.shape[1])
                used, firsts = np.unique(self.output[trees], return_index=True)
                adding = sparse.csr_array((np.ones(len(leaf)), np.arange(len(leaf)), [*firsts, len(leaf)]))
                total[used, start : start + ROWS] += adding @ self.value[trees].astype(float).take(leaf)
        return total.T
