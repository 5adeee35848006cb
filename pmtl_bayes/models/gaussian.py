"""A joint Gaussian over the narrow codes of all views: the graph's proposal from all of a row at once."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from pmtl_bayes.arrays import Array, Record

PRIOR_ROWS = 0.1  # the weight of the independence prior, in rows per column


def patterns(mask: Array) -> Iterator[tuple[Array, Array]]:
    """The rows of each distinct pattern that marks any column, and those columns."""
    if not len(mask):
        return
    packed = np.ascontiguousarray(np.packbits(mask, axis=1))
    keys = packed.view(f"V{packed.shape[1]}").ravel()
    order = np.argsort(keys, kind="stable")
    edges = [0, *(np.flatnonzero(keys[order[1:]] != keys[order[:-1]]) + 1).tolist(), len(mask)]
    for start, stop in zip(edges[:-1], edges[1:], strict=True):
        columns = mask[order[start]].nonzero()[0]
        if len(columns):
            yield order[start:stop], columns


@dataclass(frozen=True)
class Gaussian(Record, tag="gaussian"):
    """Conditioning takes one Cholesky factor per pattern of missing cells."""

    mean: Array
    precision: Array

    @classmethod
    def learn(cls, x: Array, steps: int, start: Gaussian | None = None) -> Gaussian:
        """EM on rows with NaN for missing, from `start` or else from the pairwise covariances."""
        n, d = x.shape
        seen = (~np.isnan(x)).astype(float)
        mean = np.nansum(x, 0) / np.maximum(seen.sum(0), 1)
        centred = np.nan_to_num(x - mean)
        pairwise = centred.T @ centred / (seen.T @ seen + PRIOR_ROWS * d)
        variance = (centred**2).sum(0) / np.maximum(seen.sum(0), 1)
        prior = np.diag(PRIOR_ROWS * d * variance + 1e-6 * n)
        if start is None:
            scale = np.sqrt(variance + 1e-6)
            spectrum, rotation = np.linalg.eigh(pairwise / np.outer(scale, scale))
            rotation /= scale[:, None]
            start = cls(mean, rotation / np.maximum(spectrum, max(0.02, -spectrum[0] / 2)) @ rotation.T)
        for _ in range(steps):
            complete, scatter = x.astype(float), prior.copy()
            for rows, columns, root, expected in start.conditionals(x):
                complete[rows[:, None], columns] = expected
                inverse = lapack.dtrtri(root, lower=True)[0]
                scatter[columns[:, None], columns] += len(rows) * (inverse.T @ inverse)
            mean = complete.mean(0)
            complete -= mean
            start = cls(mean, np.linalg.inv((scatter + complete.T @ complete) / (n + PRIOR_ROWS * d)))
        return start

    def conditionals(self, x: Array) -> Iterator[tuple[Array, Array, Array, Array]]:
        """For each pattern: its rows, its missing columns, their precision's lower root, and their mean."""
        missing = np.isnan(x)
        pull = np.where(missing, 0, self.mean - x) @ self.precision
        for rows, columns in patterns(missing):
            root = lapack.dpotrf(self.precision.take(columns, 0).take(columns, 1).T, lower=True)[0]
            shift = lapack.dpotrs(root, pull.take(rows, 0).take(columns, 1).T, lower=True)[0]
            yield rows, columns, root, self.mean[columns] + shift.T

    def expect(self, x: Array) -> Array:
        """`x` with each missing cell at its conditional mean."""
        mean = x.copy()
        for rows, columns, _, expected in self.conditionals(x):
            mean[rows[:, None], columns] = expected
        return mean

    def spread(self, x: Array, noise: Array | None = None) -> tuple[Array, Array, Array]:
        """The conditional mean and variance, and normal `noise` with the conditional correlations."""
        mean, variance, correlated = x.copy(), np.zeros_like(x), np.zeros_like(x if noise is None else noise)
        for rows, columns, root, expected in self.conditionals(x):
            cells, inverse = (rows[:, None], columns), lapack.dtrtri(root, lower=True)[0]
            mean[cells], variance[cells] = expected, (own := (inverse**2).sum(0))
            if noise is not None:
                correlated[..., *cells] = noise[..., *cells] @ (inverse / np.sqrt(own))
        return mean, variance, correlated
