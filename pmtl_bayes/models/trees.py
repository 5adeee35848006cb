"""A sum of small decision trees, for the thresholds and interactions that smooth bases miss."""

from dataclasses import dataclass

import numpy as np

from pmtl_bayes.arrays import Array, Record

CELLS = 1 << 17  # rows times trees at once, to stay in the cache


def descend(x: Array, column: Array, threshold: Array) -> Array:
    """The leaf of each row in each tree, (trees, n), as a position among all the trees' nodes.

    `x` is (columns, n). Trees are complete, with node i's children at 2i + 1 and 2i + 2.
    """
    (trees, splits), n = column.shape, x.shape[1]
    first = np.arange(trees)[:, None] * splits
    node = 1 + (x[column[:, 0]] > threshold[:, :1]).astype(np.intp)
    for _ in range(splits.bit_length() - 1):
        at = first + node
        node = 2 * node + 1 + (x.take((column * n).take(at) + np.arange(n)) > threshold.take(at))
    return node + (np.arange(trees)[:, None] - splits + first)


@dataclass(frozen=True)
class Forest(Record, tag="forest"):
    """Trees sorted by the output that they add to."""

    column: Array  # (trees, splits)
    threshold: Array  # (trees, splits)
    value: Array  # (trees, splits + 1)
    output: Array  # (trees,)

    def __call__(self, x: Array, outputs: int) -> Array:
        total = np.zeros((len(x), outputs))
        if len(self.output):
            used, first = np.unique(self.output, return_index=True)
            step, column = max(CELLS // len(self.output), 1), self.column.astype(np.intp)
            for start in range(0, len(x), step):
                leaves = descend(np.ascontiguousarray(x[start : start + step].T), column, self.threshold)
                total[start : start + step, used] = np.add.reduceat(
                    self.value.take(leaves), first, dtype=float
                ).T
        return total
