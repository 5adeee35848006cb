"""Labels as the numbers that experts predict, and experts' predictions on the scale of η."""

from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np
from scipy.special import expit, logit

from pmtl_bayes.arrays import Array, Head, Record
from pmtl_bayes.assembly import Training
from pmtl_bayes.data.privacy import standing_out
from pmtl_bayes.models.bases import filled
from pmtl_bayes.models.families import links, owners, responses
from pmtl_bayes.models.special import log_sigmoid

SOFTNESS = 0.03  # the link is softened within this of a probability of 0 or 1
LABEL_SETS = 10  # the most sets of labelled rows that get a posterior of their own
PROBABILITIES = ("logit", "softmax", "hazard")


def label_sets(known: Array) -> Array:
    """Number the targets by the rows that label them. Nearly equal sets merge, as do any past the limit."""
    unions: list[Array] = []
    member = np.zeros(known.shape[1], int)
    for t in np.argsort(-known.sum(0), kind="stable"):
        rows = known[:, t]
        overlap = [(union & rows).sum() / (union | rows).sum() for union in unions]
        if max(overlap, default=0) < 0.97 and len(unions) < LABEL_SETS:
            member[t] = len(unions)
            unions.append(rows.copy())
        else:
            member[t] = np.argmax(overlap)
            unions[member[t]] |= rows
    return member


@dataclass(frozen=True)
class Scale(Record, tag="scale"):
    """How each output is centred and scaled for the experts, and how their scores reach η."""

    heads: tuple[Head, ...]
    mean: Array  # (C,)
    spread: Array  # (C,): the sd of a number, 1 for a probability
    floor: Array  # (C,): half a label, as a mean
    links: Array  # (C,): see `Family.links`

    def having(self, *names: str) -> Array:
        """Which outputs have one of these links."""
        return np.isin(self.links, names)

    @cached_property
    def logistic(self) -> Array:
        """Which outputs are probabilities."""
        return self.having(*PROBABILITIES)

    @cached_property
    def log_odds(self) -> Array:
        """Where the experts under a logistic link start: 0 for a number."""
        return np.where(self.logistic, logit(self.mean.clip(self.floor, 1 - self.floor)), 0).astype("float32")

    @cached_property
    def base(self) -> Array:
        """η for a row of which nothing is known."""
        level = np.where(self.having("log1p"), np.expm1(self.mean.clip(max=50)), self.mean)
        others = np.where(self.having("identity", "floored"), self.mean, self.log_odds * self.having("logit"))
        return np.where(
            self.having("softmax", "log", "capped", "log1p"), np.log(np.maximum(level, self.floor)), others
        )

    def channels(self, scores: Array) -> tuple[Array, Array]:
        """A square-loss score as a change in η, in two ways that fusion weighs.

        The first takes the score for the mean, and applies the link, softened where the mean leaves its
        range. For classes the second is linear, as the log odds are when their scores are Gaussian. For a
        number with a floor or a cap, the second bends at that limit.
        """
        low, high = np.float32([(head.floor, head.cap) for head in self.heads])[owners(self.heads)].T
        low, high = np.where(self.having("floored"), low, 0), np.where(self.having("capped"), high, 1)
        above, change = self.mean - low, scores * self.spread
        unit = np.where(self.logistic, SOFTNESS, 0.3 * np.maximum(above, self.floor)).astype("float32")

        def log_ratio(start: Array, change: Array) -> Array:
            return np.arcsinh((start + change) / unit) - np.arcsinh(start / unit)

        first = second = log_ratio(above, change)
        if self.having("logit", "hazard", "capped").any():
            second = first - log_ratio(high - self.mean, -change)
            first = np.where(self.having("logit", "hazard"), second, first)
        if (wide := self.having("log1p")).any():
            ends = (
                np.arcsinh(5 * np.expm1((wide * (self.mean + step)).clip(max=50))) for step in (change, 0)
            )
            first = np.where(wide, np.subtract(*ends), first)
        number = self.having("identity", "floored")
        second = np.where(
            self.having("capped"), second, np.where(self.having("floored"), first * above, first)
        )
        first = np.where(number, scores, first)
        return first, np.where(self.logistic, 6 * scores, np.where(self.having("identity"), scores, second))

    def unlinked(self, scores: Array) -> Array:
        """The score of an expert under its own link, as a square-loss score."""
        return np.where(self.logistic, expit(self.log_odds + scores) - self.mean, scores)

    def linked(self, scores: Array) -> list[Array]:
        """The same two channels, for the score of an expert under its own link."""
        one_class = log_sigmoid(self.log_odds + scores) - log_sigmoid(self.log_odds)
        change = np.where(self.having("softmax"), one_class, scores)
        return [np.where(self.logistic, change, channel) for channel in self.channels(scores)]


@dataclass(frozen=True)
class Targets:
    """Training labels, as every expert takes them."""

    scale: Scale
    outputs: Array  # (n, C), NaN for unknown
    sets: Array  # (T,)
    coverage: Array  # (C,): the share of its label set's rows that label each output
    learned: Array  # (C,): whether enough people stand out in it; if not, experts see only its mean
    groups: Array | None
    weights: Array | None  # see `Training`, for this and the next
    multiplicity: Array | None

    @classmethod
    def of(cls, training: Training) -> Targets:
        labels, heads, mass = training.labels, training.heads, training.mass
        outputs, owner, known = responses(heads, labels), owners(heads), ~np.isnan(labels)
        counts, sets, link = np.maximum(mass @ known, 1e-9), label_sets(known), np.array(links(heads))
        mean = (mass @ filled(outputs) / counts[owner]).astype("float32")
        spread = np.sqrt(mass @ filled(outputs - mean) ** 2 / counts[owner])
        spread = np.where(np.isin(link, PROBABILITIES) | (spread == 0), 1, spread).astype("float32")
        sizes = np.array([max(mass @ known[:, sets == s].any(1), 1e-9) for s in range(sets.max() + 1)])
        scale = Scale(heads, mean, spread, (0.5 / (counts + 1))[owner].astype("float32"), link)
        coverage, learned = (
            (counts / sizes[sets])[owner].astype("float32"),
            standing_out(outputs, training.groups),
        )
        return cls(scale, outputs, sets, coverage, learned, None, None, None).for_rows(training)

    def for_rows(self, training: Training) -> Targets:
        """On the same scale, for other rows."""
        outputs = responses(self.scale.heads, training.labels)
        outputs[:, ~self.learned] = 0 * outputs[:, ~self.learned] + self.scale.mean[~self.learned]
        return replace(
            self,
            outputs=outputs,
            groups=training.groups,
            weights=training.weights,
            multiplicity=training.multiplicity,
        )

    @property
    def mass(self) -> Array:
        """(n,) see `Training`."""
        ones = np.ones(len(self.outputs), "float32")
        return reduce(
            np.multiply, (f for f in (self.weights, self.multiplicity) if f is not None), ones
        ).astype("float32")

    @property
    def owner(self) -> Array:
        return owners(self.scale.heads)

    @property
    def deviations(self) -> Array:
        return (self.outputs - self.scale.mean) / self.scale.spread

    @property
    def linked(self) -> Array:
        """For an expert under each output's own link."""
        return np.where(self.scale.logistic, self.outputs, self.deviations)

    def take(self, rows: Array) -> Targets:
        by_row = {name: getattr(self, name) for name in ("outputs", "groups", "weights", "multiplicity")}
        return replace(self, **{name: value[rows] for name, value in by_row.items() if value is not None})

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
