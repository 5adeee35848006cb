"""A joint Gaussian over the narrow codes of all views: the graph's proposal from all of a row at once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack

from pmtl_bayes.arrays import Array, Record

PRIOR_ROWS = 0.1  # the weight of the independence prior, in rows per column
EM_WORK = 30_000  # for steps beyond the least; a unit is the time of about 5,000 multiplications
CG_STEPS = 10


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
    counts: Array | None = None  # of the training rows that had each column
    centres: Array | None = None  # (d, d): for each column, how those rows' mean differs from all rows'
    rows: int = 0

    @classmethod
    def learn(
        cls, x: Array, steps: int, start: Gaussian | None = None, weights: Array | None = None
    ) -> Gaussian:
        """EM on rows with NaN for missing, from `start` or else from the pairwise covariances.

        It takes at least `steps`, and goes on towards convergence for as long as steps are cheap.
        """
        (n, d), seen = x.shape, (~np.isnan(x)).astype(float)
        weights = np.ones(n) if weights is None else weights * n / weights.sum()
        counts, root = weights @ seen, np.sqrt(weights)[:, None]
        mean = weights @ np.nan_to_num(x) / np.maximum(counts, 1e-9)
        centred = root * np.nan_to_num(x - mean)
        variance = (centred**2).sum(0) / np.maximum(counts, 1)
        prior = np.diag(PRIOR_ROWS * d * variance + 1e-6 * n)
        if start is None:
            pairwise = centred.T @ centred / ((weights[:, None] * seen).T @ seen + PRIOR_ROWS * d)
            scale = np.sqrt(variance + 1e-6)
            spectrum, rotation = np.linalg.eigh(pairwise / np.outer(scale, scale))
            rotation /= scale[:, None]
            start = cls(mean, rotation / np.maximum(spectrum, max(0.02, -spectrum[0] / 2)) @ rotation.T)
        gaps = list(patterns(np.isnan(x)))
        work = 40 * len(gaps) + n * d / 100 + (n + 2 * d) * d**2 / 5000 + 300
        for step in range(int(np.clip(EM_WORK / work, steps, 60))):
            complete, scatter = x.astype(float), prior.copy()
            for rows, columns, lower, expected in start.conditionals(x, gaps):
                complete[rows[:, None], columns] = expected
                inverse = lapack.dtrtri(lower, lower=True)[0]
                scatter[columns[:, None], columns] += weights[rows].sum() * (inverse.T @ inverse)
            mean = weights @ complete / n
            complete = root * (complete - mean)
            before, start = (
                start,
                cls(mean, np.linalg.inv((scatter + complete.T @ complete) / (n + PRIOR_ROWS * d))),
            )
            scale = np.sqrt(start.precision.diagonal())
            if (
                step + 1 >= steps
                and np.abs((start.precision - before.precision) / scale / scale[:, None]).max() < 1e-3
            ):
                break
        centres = (root * seen).T @ complete / np.maximum(counts, 1e-9)[:, None]
        return replace(
            start, counts=counts**2 / (weights**2 @ seen + 1e-9), centres=np.float32(centres), rows=n
        )

    def margins(self, spans: Sequence[slice]) -> list[Gaussian]:
        covariance, counts, centres = np.linalg.inv(self.precision), self.counts, self.centres
        plain = [Gaussian(self.mean[s], np.linalg.inv(covariance[s, s])) for s in spans]
        if counts is None or centres is None:
            return plain
        return [
            replace(one, counts=counts[s], centres=centres[s, s], rows=self.rows)
            for one, s in zip(plain, spans, strict=True)
        ]

    def posterior_draw(self, rng: np.random.Generator) -> Gaussian:
        """Other parameters that the training rows allow.

        Each column is a regression on those that more rows have, with weights and a variance that are as
        uncertain as its own rows leave them. Those rows may lie off centre, and are then less spread out.
        """
        if self.counts is None or self.centres is None:
            return self
        order, d = np.argsort(-self.counts.round(6), kind="stable"), len(self.mean)
        rows = self.counts[order] + PRIOR_ROWS * d + 2
        freedom = np.maximum(rows - np.arange(d) - 1, rows / 2)
        whiten = np.linalg.inv(np.linalg.cholesky(np.linalg.inv(self.precision)[np.ix_(order, order)]))
        slopes, level = np.split(rng.standard_normal((d, d + 1)) / np.sqrt(freedom)[:, None], [d], 1)
        slopes, centres = np.tril(slopes, -1), np.tril(self.centres[np.ix_(order, order)] @ whiten.T, -1)
        length = (centres**2).sum(1, keepdims=True) + 1e-12
        odds = self.counts[order, None] / np.maximum(self.rows - self.counts[order, None], 1)
        stretch = np.maximum(1 - odds * length, 0.05) ** -0.5
        slopes += (stretch - 1) * centres * (centres * slopes).sum(1, keepdims=True) / length
        root, back = (np.eye(d) * np.sqrt(rng.chisquare(freedom) / rows) - slopes) @ whiten, order.argsort()
        shift = np.linalg.solve(root, level[:, 0] - (slopes * centres).sum(1))
        return Gaussian(self.mean + shift[back], (root.T @ root)[np.ix_(back, back)])

    def conditionals(
        self, x: Array, gaps: list[tuple[Array, Array]] | None = None
    ) -> Iterator[tuple[Array, Array, Array, Array]]:
        """For each pattern: its rows, its missing columns, their precision's lower root, and their mean."""
        missing = np.isnan(x)
        pull = np.where(missing, 0, self.mean - x) @ self.precision
        for rows, columns in patterns(missing) if gaps is None else gaps:
            root = lapack.dpotrf(self.precision.take(columns, 0).take(columns, 1).T, lower=True)[0]
            shift = lapack.dpotrs(root, pull.take(rows, 0).take(columns, 1).T, lower=True)[0]
            yield rows, columns, root, self.mean[columns] + shift.T

    def expect(self, x: Array) -> Array:
        """`x` with each missing cell at its conditional mean."""
        mean = x.copy()
        for rows, columns, _, expected in self.conditionals(x):
            mean[rows[:, None], columns] = expected
        return mean

    def spread(
        self, x: Array, noise: Array | None = None, others: Sequence[Gaussian] = ()
    ) -> tuple[Array, Array, Array]:
        """The conditional mean and variance, and (draws, n, d) `noise` given the conditional correlations.

        With `others`, a Gaussian for each draw, the noise is moved to where that one would have put it, to
        first order, so that the draws still share each pattern's factor.
        """
        mean, variance, drawn = x.copy(), np.zeros_like(x), np.zeros_like(x if noise is None else noise)
        for rows, columns, root, expected in self.conditionals(x):
            cells, inverse = (rows[:, None], columns), lapack.dtrtri(root, lower=True)[0]
            mean[cells], variance[cells] = expected, (inverse**2).sum(0)
            if noise is not None:
                drawn[..., *cells] = noise[..., *cells] @ inverse
        if others:
            pull = np.stack(
                [
                    (other.mean - mean) @ other.precision - part @ (other.precision - self.precision) / 2
                    for other, part in zip(others, drawn, strict=True)
                ]
            )
            for rows, columns, root, _ in self.conditionals(x):
                drawn[:, rows[:, None], columns] += pull[:, rows[:, None], columns] @ _inverse(root)
        return mean, variance, drawn / np.sqrt(variance + (variance == 0))


def _inverse(root: Array) -> Array:
    inverse = lapack.dtrtri(root, lower=True)[0]
    return inverse.T @ inverse


@dataclass(frozen=True)
class LowRankGaussian:
    """A wide view's columns: some principal directions, and equal noise along all the others."""

    mean: Array
    directions: Array  # (d, r), orthonormal
    variances: Array  # (r,), none below the noise
    noise: float

    def _pull(self, centred: Array) -> Array:
        """Rows times the precision, in units of the noise."""
        return centred - (centred @ self.directions * (1 - self.noise / self.variances)) @ self.directions.T

    def expect(self, x: Array) -> Array:
        """`x` with each missing cell at its conditional mean, by conjugate gradients for all rows at once."""
        gaps = np.isnan(x)
        centred = np.where(gaps, 0, x - self.mean)
        step = residual = gaps * -self._pull(centred)
        size = (residual**2).sum(1, keepdims=True)
        for _ in range(CG_STEPS):
            pulled = gaps * self._pull(step)
            length = size / ((step * pulled).sum(1, keepdims=True) + 1e-20)
            centred, residual = centred + length * step, residual - length * pulled
            before, size = size, (residual**2).sum(1, keepdims=True)
            step = residual + size / (before + 1e-20) * step
        return self.mean + centred

    def variance(self, seen: Array) -> Array:
        """Of each cell, in rows that have these (n, 1) shares of theirs: between the two exact extremes."""
        squares = self.directions**2
        alone = self.noise + squares @ (self.variances - self.noise)
        return 1 / (
            seen * (1 - squares @ (1 - self.noise / self.variances)) / self.noise + (1 - seen) / alone
        )
