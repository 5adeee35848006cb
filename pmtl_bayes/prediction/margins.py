"""The distribution of one target in some rows. Every answer about that target comes from it.

For the joint distribution, each margin is cut into classes: its own, or a number's quantiles, or the cells of
a follow-up. `masses` are their probabilities, and `evidence` the share of each that a label leaves possible.
"""

from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np
from scipy.special import logsumexp, ndtri

from pmtl_bayes.arrays import Array, Head
from pmtl_bayes.models.families import survival
from pmtl_bayes.models.families.base import Numbers
from pmtl_bayes.models.families.real import normal_cells

HALVINGS = 6
GRID = np.linspace(0, 1, 2**HALVINGS + 1)  # where a number's distribution function is recalibrated
LEVELS, SCORES = normal_cells(np.linspace(-3, 3, 31))  # where it is cut into classes


class Margin(Protocol):
    @property
    def masses(self) -> Array:
        """(n, classes)."""

    @property
    def scores(self) -> Array:
        """(classes, F): what other targets can depend on, and be depended on through."""

    def evidence(self, y: Array) -> Array:
        """(n, classes), all 1 where y is NaN."""

    def given(self, masses: Array, y: Array) -> Self:
        """With other masses, and certain of its own label where that is known."""

    def value(self) -> Array:
        """Class probabilities, a mean, or a median and a restricted mean."""

    def log_density(self, y: Array) -> Array: ...

    def draw(self, level: Array, classes: Array | None = None) -> Array:
        """Labels for uniform (draws, n) levels; within these classes, if they are given."""


def _classes_at(masses: Array, level: Array) -> Array:
    return sum((level > edge for edge in masses[:, :-1].cumsum(1).T), np.zeros(level.shape, int))


def _ordered_scores(shares: Array, degree: int) -> Array:
    """Orthonormal polynomials in the normal scores of ordered classes of these sizes."""
    z, root = ndtri(shares.cumsum() - shares / 2), np.sqrt(shares)[:, None]
    basis, sizes = np.linalg.qr(root * np.vander(z, min(degree + 1, len(z)), increasing=True))
    return (basis * np.sign(sizes.diagonal()) / root)[:, 1:]


@dataclass(frozen=True)
class ClassMargin:
    head: Head
    masses: Array

    @property
    def scores(self) -> Array:
        count = self.head.classes
        if self.head.kind == "ordinal" and count > 2:
            return _ordered_scores(np.full(count, 1 / count), min(count - 1, 6))
        return np.array([[-1.0], [1.0]]) if count == 2 else 2 * np.eye(count)

    def evidence(self, y: Array) -> Array:
        return ((y[:, None] == np.arange(self.head.classes)) | np.isnan(y)[:, None]).astype(float)

    def given(self, masses: Array, y: Array) -> Self:
        return replace(self, masses=np.where(np.isnan(y)[:, None], masses, self.evidence(y)))

    def value(self) -> Array:
        return self.masses

    def log_density(self, y: Array) -> Array:
        """Near certainty only the other classes keep their digits."""
        given = y[:, None] == np.arange(self.head.classes)
        mass, rest = (np.einsum("nc,nc->n", self.masses, part) for part in (given, ~given))
        return np.where(rest < 0.5, np.log1p(-rest.clip(max=0.5)), np.log(mass + 1e-300))

    def draw(self, level: Array, classes: Array | None = None) -> Array:
        return _classes_at(self.masses, level) if classes is None else classes


@dataclass(frozen=True)
class NumberMargin:
    """The family's distribution function F, passed through `warp` and then, given other labels, `tilt`.

    The warp is the distribution of F(y) on held-out rows. It takes in skew, heavy tails and heaped values.
    """

    head: Head
    member: Numbers
    rows: int
    warp: Array  # on `GRID`
    tilt: Array | None = None  # (n, ·) on `LEVELS`
    known: Array | None = None
    mean: Array | None = None  # in place of the distribution's own

    scores = np.column_stack([SCORES, (SCORES**2 - 1) / 2])

    @property
    def masses(self) -> Array:
        return np.broadcast_to(np.diff(LEVELS if self.tilt is None else self.tilt), (self.rows, len(SCORES)))

    def _recalibrated(self, level: Array) -> Array:
        level = np.interp(level, GRID, self.warp)
        if self.tilt is None:
            return level
        cell, row = LEVELS[1:-1].searchsorted(level), np.arange(self.rows)
        return self.tilt[row, cell] + self.masses[row, cell] * (level - LEVELS[cell]) / np.diff(LEVELS)[cell]

    def _kept(self, values: Array) -> Array:
        return values if self.known is None else np.where(np.isnan(self.known), values, self.known)

    def evidence(self, y: Array) -> Array:
        lower, upper = (
            np.interp(end, GRID, self.warp)[:, None] for end in self.member.span(np.nan_to_num(y))
        )
        lower = np.minimum(lower, upper - 1e-9).clip(0)
        shares = np.diff(LEVELS.clip(lower, np.maximum(upper, 1e-9))) / np.diff(LEVELS)
        return np.where(np.isnan(y)[:, None], 1, shares / shares.max(1, keepdims=True))

    def given(self, masses: Array, y: Array) -> Self:
        return replace(self, tilt=np.pad(masses.cumsum(1), ((0, 0), (1, 0))), known=y, mean=None)

    def value(self) -> Array:
        """For a real target on a log scale, the point that decodes to the mean."""
        if self.mean is not None:
            return self.mean
        below, values = self.member.nodes()
        weights = np.diff(self._recalibrated(below), axis=0).clip(0)
        if self.head.kind == "real" and (scale := self.head.log_scale):
            return self._kept(logsumexp(scale * values, 0, weights) / scale)
        return self._kept((weights * values).sum(0))

    def log_density(self, y: Array) -> Array:
        lower, upper = self.member.span(y)
        lower = np.minimum(lower, upper - 1e-9).clip(0)  # a point gets the slope there
        upper = np.maximum(upper, 1e-9)
        slope = (self._recalibrated(upper) - self._recalibrated(lower)) / (upper - lower)
        return self.member.log_prob(y) + np.log(np.maximum(slope, 1e-9))

    def draw(self, level: Array, classes: Array | None = None) -> Array:
        if classes is None and self.tilt is not None:
            classes, row = _classes_at(self.masses, level), np.arange(self.rows)
            level = ((level - self.tilt[row, classes]) / (self.masses[row, classes] + 1e-300)).clip(0, 1)
        if classes is not None:
            level = LEVELS[classes] + level * np.diff(LEVELS)[classes]
        return self._kept(self.member.quantile(np.interp(level, self.warp, GRID).clip(1e-12, 1 - 1e-12)))

    def interval(self, prob: float) -> Array:
        """(2, n): central for a real target, and the shortest of a few for a count."""
        shares = np.array([0.5, 0, 0.2, 0.35, 1] if self.head.kind == "count" else [0.5])
        tails = np.broadcast_to((1 - prob) * shares[:, None], (len(shares), self.rows))
        ends = self.draw(np.stack([tails, tails + prob]))
        return np.take_along_axis(ends, (ends[1] - ends[0]).argmin(0)[None, None], 1)[:, 0]


@dataclass(frozen=True)
class TimeMargin:
    """Its times are in the user's units. An event lies between the steps `after` and `until`."""

    head: Head
    masses: Array
    after: Array | float = 0.0
    until: Array | float = np.inf

    @property
    def scores(self) -> Array:
        (interval, cause), prior = (
            survival.cells(self.head),
            np.exp(survival.log_cells(np.array(self.head.hazards))),
        )
        order = _ordered_scores(np.bincount(interval, prior), 2)[interval]
        return np.hstack([order, 2 * (cause[:, None] == 1 + np.arange(cause.max()))])

    def evidence(self, y: Array) -> Array:
        return np.where(
            np.isnan(y)[:, None], 1, survival.evidence(*survival.cells(self.head), np.nan_to_num(y))[0]
        )

    def given(self, masses: Array, y: Array) -> Self:
        end, cause, _ = survival.unpack(np.nan_to_num(y)[:, None])
        return replace(self, masses=masses, after=end - (cause > 0), until=np.where(cause > 0, end, np.inf))

    @property
    def _ends(self) -> Array:
        """(2, n, cells): the steps at which each cell begins and ends."""
        interval = survival.cells(self.head)[0]
        steps = survival.STEPS * np.stack([interval, interval + 1.0])[:, None]
        return np.broadcast_to(steps.clip(self.after, self.until), (2, *self.masses.shape))

    def incidence(self, times: Array) -> Array:
        """(n, times, causes): the probability of each cause by each time."""
        (begin, end), cause = self._ends, survival.cells(self.head)[1]
        by_cause = cause[:, None] == 1 + np.arange(cause.max())
        passed = (
            ((step - begin) / (end - begin + 1e-12)).clip(0, 1)
            for step in survival.steps_of(self.head.knots, times)
        )
        return np.stack([share * self.masses @ by_cause for share in passed], 1)

    def _within(self, level: Array, cell: Array) -> Array:
        begin, end = self._ends[:, np.arange(len(self.masses)), cell]
        return begin + level * (end - begin)

    def quantile(self, level: float) -> Array:
        """Infinite where it lies past the follow-up."""
        count, causes = np.shape(self.head.hazards)
        masses = self.masses[:, :-1].reshape(-1, count, causes).sum(2)
        interval, row = (level > masses.cumsum(1)).sum(1), np.arange(len(masses))
        last = interval.clip(max=count - 1)
        share = 1 - (masses.cumsum(1)[row, last] - level) / (masses[row, last] + 1e-300)
        steps = self._within(share.clip(0, 1), last * causes)
        return np.where(interval < count, survival.time_of(self.head.knots, steps), np.inf)

    def value(self) -> Array:
        median, middles = self.quantile(0.5), survival.time_of(self.head.knots, self._ends.mean(0))
        return np.column_stack([np.where(np.isinf(median), np.nan, median), (self.masses * middles).sum(1)])

    def interval(self, prob: float) -> Array:
        """A lower end that lies past the follow-up is given as the end of the follow-up."""
        return np.stack(
            [self.quantile((1 - prob) / 2).clip(max=self.head.knots[-1]), self.quantile((1 + prob) / 2)]
        )

    def log_density(self, y: Array) -> Array:
        return survival.EventTimes(np.log(self.masses + 1e-300), *survival.cells(self.head)).log_prob(y)

    def draw(self, level: Array, classes: Array | None = None) -> Array:
        if classes is None:
            classes, level = _classes_at(self.masses, level), level * 2**20 % 1
        interval, cause = (part[classes] for part in survival.cells(self.head))
        steps = np.where(cause > 0, np.floor(self._within(level, classes)) + 1, survival.STEPS * interval)
        return steps + survival.TIMES * cause
