"""What every family gives.

A family holds all the targets of one kind, so a thousand targets trace as fast as one. Its mathematics runs
on JAX arrays inside a model, and on NumPy arrays at prediction, where nothing is compiled.

η has the shape (..., n, C). `variance`, (..., n, T), is what a row's gaps leave unknown in η, relative to the
family's own noise. It flattens class probabilities (the probit approximation to the logistic-normal integral)
and widens the rest. Leading axes of the parameters broadcast against η's.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Literal, NamedTuple, Protocol

import numpy as np
import scipy

from pmtl_bayes.arrays import Array, Head, Kind, Parameters, Tensor

type Link = Literal["logit", "softmax", "hazard", "identity", "floored", "log", "capped", "log1p"]
IMPOSSIBLE = -1e4  # the logit of a class that only pads a target to its family's width


class Prior(NamedTuple):
    """A site's normal prior, which is on the logarithm if the site is `positive`."""

    loc: Array | float
    scale: float
    shape: tuple[int, ...]
    axes: tuple[str, ...]
    positive: bool = False

    def __str__(self) -> str:
        loc = f"{np.mean(self.loc):.3g}" if np.ptp(self.loc) == 0 else "by target"
        return f"{'Log' * self.positive}Normal({loc}, {self.scale:g})"


class Distribution(Protocol):
    """Of labels of the shape (..., n, targets). It is a named tuple of arrays."""

    def log_prob(self, y: Tensor) -> Tensor: ...

    def quantile(self, level: Array) -> Array: ...


class Numbers(Distribution, Protocol):
    def span(self, y: Array) -> tuple[Array, Array]:
        """The distribution function just below y, and at y."""

    def nodes(self) -> tuple[Array, Array]:
        """For quadrature, on a new first axis: F between cells, and a value in each."""


class Classes(NamedTuple):
    log_p: Tensor  # classes on the last axis

    def log_prob(self, y: Tensor) -> Tensor:
        xp, given = self.log_p.__array_namespace__(), y[..., None] == np.arange(self.log_p.shape[-1])
        return xp.where(given, self.log_p, 0).sum(-1)

    def quantile(self, level: Array) -> Array:
        below = np.exp(self.log_p).cumsum(-1)
        return (level[..., None] * below[..., -1:] > below).sum(-1)


@dataclass(frozen=True, eq=False)
class Family:
    """The targets of one kind. By default its summary is a probability for each class."""

    kind: ClassVar[Kind]
    heads: tuple[Head, ...]
    targets: Array  # positions among the T targets
    outputs: Array  # each one's first position among the C outputs
    columns: Array  # all their positions there

    @staticmethod
    def links(head: Head) -> tuple[Link, ...]:
        """For each of a target's outputs, how the mean of its `response` follows from η."""
        return ("logit",)

    def response(self, labels: Array) -> Array:
        """What experts regress on the features: (n, columns), from this family's (n, targets) labels."""
        return labels

    def priors(self) -> dict[str, Prior]:
        """Of the family's own parameters, by site."""
        return {}

    def noise(self, parameters: Parameters) -> Tensor | float:
        """The variance of the family's own noise, on the scale of η."""
        return 8 / np.pi  # of the normal that best stands in for logistic noise

    def log_probabilities(self, eta: Tensor, variance: Tensor, parameters: Parameters) -> Tensor:
        """Shape (..., n, targets, most classes)."""
        raise NotImplementedError

    def distribution(self, eta: Tensor, variance: Tensor, parameters: Parameters) -> Distribution:
        return Classes(self.log_probabilities(eta, variance, parameters))

    def summary(self, eta: Array, variance: Array, parameters: Parameters) -> Array:
        """(..., n, targets, ·): what a forecast keeps of the distribution."""
        return np.exp(self.log_probabilities(eta, variance, parameters))

    def base(self, labels: Array, mass: Array) -> Array:
        """(targets, ·): the summary of the labels alone, whose rows have these weights."""
        raise NotImplementedError

    def mix(self, parts: Array, weights: Array | None = None) -> Array:
        """The summary of a mixture over the first axis. `weights` broadcast, and have a mean of 1 there."""
        return (parts if weights is None else parts * weights).mean(0)

    def entropy(self, part: Array) -> Array:
        """In nats."""
        return -scipy.special.xlogy(part, part).sum(-1)

    def between(self, parts: Array) -> Array:
        """The variance of the mean label over the first axis. A class label is one-hot."""
        return parts.var(0).sum(-1)

    def within(self, parts: Array) -> Array:
        """The mean variance of the label."""
        return (parts * (1 - parts)).sum(-1).mean(0)

    def select(self, values: Tensor, columns: Array) -> Tensor:
        """`values[..., columns]`, as a slice where they are evenly spaced: a gather is slower to compile."""
        step = int(columns[1] - columns[0]) if len(columns) > 1 else 1
        even = len(columns) and step > 0 and (np.diff(columns) == step).all()
        return values[..., int(columns[0]) : int(columns[-1]) + 1 : step] if even else values[..., columns]

    def shrink(self, variance: Tensor) -> Tensor:
        return 1 / variance.__array_namespace__().sqrt(1 + self.select(variance, self.targets))


class Discrete(Family):
    """A family of class labels."""

    @cached_property
    def classes(self) -> Array:
        return np.array([head.classes for head in self.heads])

    def base(self, labels: Array, mass: Array) -> Array:
        level = np.arange(self.classes.max())
        counts = np.stack([mass @ (labels == k) for k in level], 1) + 0.5 * (level < self.classes[:, None])
        return counts / counts.sum(1, keepdims=True)


class Numeric(Family):
    """A family of numbers. Its summary is the mean and the variance, before any floor or cap."""

    def moments(self, eta: Tensor, variance: Tensor, parameters: Parameters) -> tuple[Tensor, Tensor]:
        """Each of the shape (..., n, targets)."""
        raise NotImplementedError

    def member(self, mean: Tensor, variance: Tensor, which: int | slice = slice(None)) -> Numbers:
        """The distribution with these moments, for some of the family's targets."""
        raise NotImplementedError

    def distribution(self, eta: Tensor, variance: Tensor, parameters: Parameters) -> Distribution:
        return self.member(*self.moments(eta, variance, parameters))

    def summary(self, eta: Array, variance: Array, parameters: Parameters) -> Array:
        return np.stack(np.broadcast_arrays(*self.moments(eta, variance, parameters)), axis=-1)

    def base(self, labels: Array, mass: Array) -> Array:
        moments = np.tile([1e-9, 1], (len(self.heads), 1))
        for i, (head, y) in enumerate(zip(self.heads, labels.T, strict=True)):
            if (known := ~np.isnan(y)).any():
                y, weights = y[known], mass[known]
                mean = np.average(y, weights=weights)
                moments[i] = mean + 1e-9, np.average((y - mean) ** 2, weights=weights) + 1e-9
                if ((y <= head.floor) | (y >= head.cap)).any():
                    moments[i] = self._uncensored(i, moments[i], y[:5000], weights[:5000])
        return moments

    def _uncensored(self, i: int, moments: Array, y: Array, weights: Array) -> Array:
        """The moments under which censored labels are likeliest."""
        values, which = np.unique(y, return_inverse=True)
        weights, least = np.bincount(which, weights) / weights.sum(), self.heads[i].cap < np.inf

        def moved(step: Array) -> Array:
            mean = moments[0] * np.exp(step[0]) if least else moments[0] + step[0]
            return np.array([mean, least * mean + moments[1] * np.exp(step[1])])

        def loss(step: Array) -> float:
            mean, variance = moved(step)[:, None]
            return -weights @ self.member(mean, variance, i).log_prob(values)

        return moved(scipy.optimize.minimize(loss, np.zeros(2), bounds=[(-8, 8)] * 2).x)

    def mix(self, parts: Array, weights: Array | None = None) -> Array:
        mixed = super().mix(parts, weights)
        mixed[..., 1:] += super().mix((parts[..., :1] - mixed[..., :1]) ** 2, weights)
        return mixed

    def entropy(self, part: Array) -> Array:
        """That of the normal with this variance, up to a constant."""
        return np.log(part[..., 1] + 1e-300) / 2

    def between(self, parts: Array) -> Array:
        return parts[..., 0].var(0)

    def within(self, parts: Array) -> Array:
        return parts[..., 1].mean(0)
