"""Bases φ: principal directions, and piecewise-linear functions of each column. See also `kernel`."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.linalg import eigh, get_blas_funcs

from pmtl_bayes.arrays import Array, Block, Record
from pmtl_bayes.data import privacy

KNOTS = (0.1, 0.3, 0.5, 0.7, 0.9, 0.97)
CACHE = 1 << 18  # cells that are worked on at once


def dense(block: Block) -> Array:
    return block if isinstance(block, np.ndarray) else block.toarray()


def filled(block: Block) -> Block:
    """A block with its missing cells at the column's mean, which is 0."""
    return block if sparse.issparse(block) else np.where(np.isnan(block), 0, block)


def cached_rows(x: Block) -> list[slice]:
    """Slices of the rows, small enough for what is made of one to stay in the processor's cache."""
    step = max(CACHE // max(x.shape[1], 1), 256)
    return [slice(start, start + step) for start in range(0, max(x.shape[0], 1), step)]


def times_triangular(x: Array, upper: Array) -> Array:
    """x @ upper in half the multiplications. It may overwrite `x`."""
    return get_blas_funcs("trmm", (x,))(1, upper.T, x.T, lower=True, overwrite_b=True).T if x.size else x


def symmetric_eigen(matrix: Array) -> tuple[Array, Array]:
    """Ascending eigenvalues and their vectors, in the matrix's own precision."""
    return eigh(matrix, driver="evd", check_finite=False)


def squared_lengths(x: Block) -> Array:
    return np.einsum("nd,nd->n", x, x) if isinstance(x, np.ndarray) else x.multiply(x).sum(1)


@dataclass(frozen=True)
class Projection(Record, tag="projection"):
    """A wide view's leading principal directions. A sparse block is never centred in memory."""

    mean: Array  # (d,)
    directions: Array  # (d, r), orthonormal

    @classmethod
    def learn(cls, x: Block, rank: int, rng: np.random.Generator) -> Projection:
        """By one pass of randomised subspace iteration, or exactly where the rows or the columns are few."""
        (n, d), mean = x.shape, x.mean(0).astype("float32")

        def times(right: Array) -> Array:
            return x @ right - mean @ right

        def transposed_times(left: Array) -> Array:
            return x.T @ left - np.outer(mean, left.sum(0))

        def orthonormal(columns: Array) -> Array:
            columns = columns.astype(float)
            spectrum, rotation = np.linalg.eigh(columns.T @ columns)
            keep = spectrum > 1e-11 * spectrum[-1] + 1e-12
            return (columns @ (rotation[:, keep] / np.sqrt(spectrum[keep]))).astype("float32")

        if d <= rank:
            span = np.eye(d, dtype="float32")
        else:
            start = (
                np.eye(n, dtype="float32")
                if n <= 2 * rank
                else times(rng.standard_normal((d, rank), "float32"))
            )
            span = orthonormal(transposed_times(start))
        if not span.size:
            return cls(mean, np.zeros((d, 1), "float32"))
        codes = times(span)
        return cls(mean, span @ symmetric_eigen(codes.T @ codes)[1][:, ::-1][:, :rank])

    def encode(self, x: Block) -> Array:
        return x @ self.directions - self.mean @ self.directions

    def decode(self, codes: Array) -> Array:
        return self.mean + codes @ self.directions.T


@dataclass(frozen=True)
class Hinges(Record, tag="hinges"):
    """The bends of a piecewise-linear function of each column, with the straight line taken out.

    A missing cell has no bend, so its straight part alone follows the completed value.
    """

    column: Array  # (p,)
    knot: Array
    slope: Array
    level: Array
    scale: Array

    @classmethod
    def learn(cls, x: Array, quantiles: tuple[float, ...] = KNOTS) -> Hinges:
        """Knots at quantiles of the observed cells of `x`, which has NaN for the others."""
        parts = [np.zeros((0, 5))]
        for j, values in enumerate(x.T):
            values = values[~np.isnan(values)]
            if len(values) < 20:
                continue
            knots = privacy.quantiles(values, quantiles)
            knots = knots[(knots > values.min()) & (knots < values.max())]
            bends = np.abs(values[:, None] - knots) / 2
            centred = values - values.mean()
            slope = centred @ bends / (centred @ centred + 1e-9)
            level = bends.mean(0) - slope * values.mean()
            spread = (bends - level - slope * values[:, None]).std(0) * np.sqrt(len(knots))
            parts.append(np.column_stack([np.full(len(knots), j), knots, slope, level, 1 / (spread + 0.02)]))
        column, *rest = np.vstack(parts).T
        return cls(column.astype(int), *(part.astype("float32") for part in rest))

    def __call__(self, x: Array) -> Array:
        bends = np.empty((len(x), len(self.column)), np.result_type(x, self.knot))
        for rows in cached_rows(bends):
            part, bend = x[rows].take(self.column, 1), bends[rows]
            np.abs(np.subtract(part, self.knot, out=bend), out=bend)
            bend -= 2 * self.slope * part
            bend -= 2 * self.level
            bend *= self.scale / 2
            bend[np.isnan(bend)] = 0
        return bends
