"""Wide views that are mostly zero, such as word counts, which are kept sparse."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pmtl_bayes.arrays import Array, Block, Record
from pmtl_bayes.data.cells import NO_INFINITY
from pmtl_bayes.data.privacy import FEWEST_IN_WEIGHTS, headcounts, quantiles
from pmtl_bayes.data.scaling import chunks
from pmtl_bayes.data.support import Support
from pmtl_bayes.data.tables import Table
from pmtl_bayes.errors import InputError

WIDE = 100  # columns
MOSTLY_ZERO = 0.75
CLIP = 12.0


@dataclass(frozen=True)
class Counts(Record, tag="counts"):
    """z = log1p(x / typical) / scale for every column alike, and the mirror image of that below zero."""

    support: Support
    typical: float
    scale: float
    used: Array | None = None  # the columns that enough people have a value in; the others count as 0

    @classmethod
    def learn(cls, matrix: sparse.csr_array, present: Array, kinds: Array, people: Array | None) -> Counts:
        """Fit to a matrix from `compress`."""
        values, columns, width = matrix.data, matrix.indices, matrix.shape[1]
        used = (
            headcounts(columns, width, None if people is None else people[_rows(matrix)]) >= FEWEST_IN_WEIGHTS
        )
        values, columns = values[used[columns]].astype(float), columns[used[columns]]
        sizes = np.sort(np.abs(values))
        typical = float(quantiles(sizes, (0.5,))[0]) if len(sizes) else 1.0
        logs = np.log1p(sizes / typical).clip(max=CLIP)
        scale = float(np.sqrt(np.mean(logs**2))) if len(sizes) else 1.0

        def tally(marked: Array) -> Array:
            return np.bincount(columns, marked, width)

        counts, order = np.bincount(columns, minlength=width), np.lexsort([values, columns])
        ends, inwards = counts.cumsum()[used], np.arange(FEWEST_IN_WEIGHTS)[:, None]
        low, high = np.zeros((2, width))
        low[used] = values[order[ends - counts[used] + inwards]].mean(0).clip(max=0)
        high[used] = values[order[ends - 1 - inwards]].mean(0).clip(min=0)
        whole = tally(values != np.round(values)) == 0
        low, high = np.where(whole, low.round(), low), np.where(whole, high.round(), high)
        two = (tally(~np.isclose(values, high[columns])) == 0) & (high > 0)
        rate = np.where(two, counts / max(1, present.sum()), np.nan)
        return cls(Support(low, high, whole, rate, kinds), typical, scale, used)

    def _forward(self, x: Array) -> Array:
        z = np.log1p(np.abs(x, dtype=float) / self.typical) / self.scale
        return np.copysign(z.clip(max=CLIP), x)

    def encode(self, matrix: sparse.csr_array) -> sparse.csr_array:
        if self.used is not None:
            matrix = sparse.csr_array(matrix.multiply(self.used))
            matrix.eliminate_zeros()
        data = self._forward(matrix.data).astype(np.float32)
        return sparse.csr_array((data, matrix.indices, matrix.indptr), matrix.shape)

    def invert(self, z: Array) -> Array:
        """Encoded values in original units, not yet held to the possible ones."""
        return np.copysign(self.typical * np.expm1(self.scale * np.abs(z).clip(max=CLIP)), z)

    def mean(self, mean: Array, sd: Array) -> Array:
        """The mean in original units of a Gaussian in encoded ones, which is that of a lognormal."""
        shifted = self.invert(mean + self.scale * sd**2 / 2)
        return np.where(self.support.low < 0, self.invert(mean), shifted)

    def share(self, z: Array) -> Array:
        """Encoded two-valued columns, with their values at 0 and 1."""
        return z / np.where(self.support.two_valued, self._forward(self.support.high), np.nan)


def suits(matrix: Block) -> bool:
    """Whether a view is wide and mostly zero and, if it came dense, non-negative and without partial rows."""
    n, width = matrix.shape
    if width <= WIDE:
        return False
    if not isinstance(matrix, np.ndarray):
        known = ~np.isnan(matrix.data)
        used = len(np.unique(_rows(matrix)[known]))
        return bool(known.sum() <= (1 - MOSTLY_ZERO) * width * used or n * width > 20 * matrix.nnz)
    present = ~np.isnan(matrix[:, 0])
    zeros = np.count_nonzero(matrix == 0)
    if zeros <= MOSTLY_ZERO * width * present.sum():
        return False
    return bool((np.isnan(matrix) != present[:, None]).all() and not (matrix < 0).any())


def compress(matrix: Block, table: Table, columns: Array) -> tuple[sparse.csr_array, Array, Array]:
    """The known nonzero cells, the rows that have the view, and those among them with a NaN cell.

    A row of a sparse matrix lacks the view if it stores NaN and no number other than zero.
    """
    if isinstance(matrix, np.ndarray):
        gaps = np.isnan(matrix).sum(1)
        present = gaps < matrix.shape[1]
        parts = [_nonzero(matrix[part]) for part in chunks(len(matrix), matrix.shape[1], least=256)]
        known = sparse.vstack(parts, format="csr")
    else:
        unknown = np.isnan(matrix.data)
        gaps = np.bincount(_rows(matrix)[unknown], minlength=len(table))
        known = matrix.copy()
        known.data[unknown] = 0
        known.eliminate_zeros()
        known.sort_indices()
        present = ~table.lacks(columns[0]) & ((gaps == 0) | (np.diff(known.indptr) > 0))
    if (infinite := np.isinf(known.data)).any():
        k = infinite.argmax()
        place = table.cell(_rows(known)[k], columns[known.indices[k]])
        raise InputError(f"{place} holds {known.data[k]}: {NO_INFINITY}")
    return known, present, present & (gaps > 0)


def _rows(matrix: sparse.csr_array) -> Array:
    """The row of each stored cell."""
    return np.repeat(np.arange(matrix.shape[0], dtype=np.int32), np.diff(matrix.indptr))


def _nonzero(cells: Array) -> sparse.csr_array:
    rows, columns = np.divmod(np.flatnonzero(np.abs(cells) > 0), cells.shape[1])
    starts = np.searchsorted(rows, np.arange(len(cells) + 1))
    return sparse.csr_array((cells[rows, columns], columns.astype("i4"), starts.astype("i4")), cells.shape)
