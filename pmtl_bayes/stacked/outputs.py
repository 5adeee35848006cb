"""Labels as the numbers that experts predict, and experts' predictions on the scale of η."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import expit, logit

from pmtl_bayes.arrays import Array, Head, Record
from pmtl_bayes.assembly import Training
from pmtl_bayes.models.bases import filled
from pmtl_bayes.models.likelihoods import log_sigmoid, owners

SOFTNESS = 0.03  # the link is softened within this of a probability of 0 or 1
LABEL_SETS = 10  # the most sets of labelled rows that get a posterior of their own


def as_outputs(labels: Array, heads: tuple[Head, ...]) -> Array:
    """(n, C) with NaN for unknown: 0/1 per class, an ordinal's level as a fraction, a number as it is."""
    owner = owners(heads)
    outputs = labels[:, owner].astype("float32")
    for t, head in enumerate(heads):
        if head.kind == "categorical":
            outputs[:, owner == t] = (labels[:, [t]] == np.arange(head.classes)) + 0 * labels[:, [t]]
        elif head.kind == "ordinal":
            outputs[:, owner == t] /= max(head.classes - 1, 1)
    return outputs


def label_sets(known: Array) -> Array:
    """Number the targets by the rows that label them. Nearly equal sets merge, as do any past the limit."""
    unions: list[Array] = []
    member = np.zeros(known.shape[1], int)
    for t in np.argsort(-known.sum(0), kind="stable"):
        own = known[:, t]
        overlap = [(union & own).sum() / (union | own).sum() for union in unions]
        if max(overlap, default=0) < 0.97 and len(unions) < LABEL_SETS:
            member[t] = len(unions)
            unions.append(own.copy())
        else:
            member[t] = np.argmax(overlap)
            unions[member[t]] |= own
    return member


@dataclass(frozen=True)
class Scale(Record, tag="scale"):
    """How each output is centred and scaled for the experts, and how their scores reach η."""

    heads: tuple[Head, ...]
    mean: Array  # (C,)
    spread: Array  # (C,): the sd of a number, 1 for a probability
    floor: Array  # (C,): half a label, as a mean

    @cached_property
    def kinds(self) -> Array:
        return np.array([head.kind for head in self.heads])[owners(self.heads)]

    @cached_property
    def logistic(self) -> Array:
        """Which outputs are probabilities."""
        return ~np.isin(self.kinds, ("real", "count"))

    @cached_property
    def log_odds(self) -> Array:
        """Where the experts under a logistic link start: 0 for a number."""
        return np.where(self.logistic, logit(self.mean.clip(self.floor, 1 - self.floor)), 0).astype("float32")

    @cached_property
    def base(self) -> Array:
        """η for a row of which nothing is known."""
        logarithmic = np.isin(self.kinds, ("categorical", "count"))
        return np.where(logarithmic, np.log(np.maximum(self.mean, self.floor)), self.log_odds)

    def channels(self, scores: Array) -> tuple[Array, Array]:
        """A square-loss score as a change in η, in two ways that fusion weighs.

        The first takes the score for the mean, and applies the link, softened where the mean leaves its
        range. For classes the second is linear, as the log odds are when their scores are Gaussian.
        """
        count, number = self.kinds == "count", self.kinds == "real"
        unit = np.where(count, 0.3 * np.maximum(self.mean, self.floor), SOFTNESS).astype("float32")
        mean, change = self.mean / unit, scores * (self.spread / unit)
        curved = np.arcsinh(mean + change) - np.arcsinh(mean)
        if (bounded := np.isin(self.kinds, ("binary", "ordinal"))).any():
            curved -= bounded * (np.arcsinh(1 / unit - mean - change) - np.arcsinh(1 / unit - mean))
        curved = np.where(number, scores, curved)
        return curved, np.where(self.logistic, 6 * scores, curved)

    def unlinked(self, scores: Array) -> Array:
        """The score of an expert under its own link, as a square-loss score."""
        return np.where(self.logistic, expit(self.log_odds + scores) - self.mean, scores)

    def linked(self, scores: Array) -> Array:
        """The score of an expert under its own link, as a change in η."""
        change = np.where(self.logistic, scores, self.channels(scores)[0])
        one_class = log_sigmoid(self.log_odds + scores) - log_sigmoid(self.log_odds)
        return np.where(self.kinds == "categorical", one_class, change)


@dataclass(frozen=True)
class Targets:
    """Training labels, as every expert takes them."""

    scale: Scale
    outputs: Array  # (n, C), NaN for unknown
    sets: Array  # (T,)
    coverage: Array  # (C,): the share of its label set's rows that label each output
    groups: Array | None
    mass: Array  # (n,); see `Training`

    @classmethod
    def of(cls, training: Training) -> Targets:
        labels, heads, groups = training.labels, training.heads, training.groups
        outputs, owner, known = as_outputs(labels, heads), owners(heads), ~np.isnan(labels)
        counts, sets = np.maximum(known.sum(0), 1), label_sets(known)
        mean = (np.nansum(outputs, 0, dtype=float) / counts[owner]).astype("float32")
        spread = np.sqrt(np.nansum((outputs - mean) ** 2, 0) / counts[owner])
        discrete = np.array([head.classes > 0 for head in heads])[owner]
        spread = np.where(discrete | (spread == 0), 1, spread).astype("float32")
        sizes = np.array([max(known[:, sets == s].any(1).sum(), 1) for s in range(sets.max() + 1)])
        scale = Scale(heads, mean, spread, (0.5 / (counts + 1))[owner].astype("float32"))
        return cls(
            scale, outputs, sets, (counts / sizes[sets])[owner].astype("float32"), groups, training.mass
        )

    @property
    def owner(self) -> Array:
        return owners(self.scale.heads)

    @property
    def deviations(self) -> Array:
        return (self.outputs - self.scale.mean) / self.scale.spread

    def take(self, rows: Array) -> Targets:
        groups = None if self.groups is None else self.groups[rows]
        return replace(self, outputs=self.outputs[rows], groups=groups, mass=self.mass[rows])

    def label_set(self, s: int) -> tuple[Array, Array, Array]:
        """A set's rows, its outputs, and their deviations there.

        A label that is missing within its set counts as 0, and the others count for more to make up for it.
        """
        columns = np.flatnonzero(self.sets[self.owner] == s)
        y = (self.outputs[:, columns] - self.scale.mean[columns]) / (self.scale.spread * self.coverage)[
            columns
        ]
        labelled = ~np.isnan(y).all(1)
        return labelled, columns, filled(y[labelled])
