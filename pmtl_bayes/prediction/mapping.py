"""The posterior of the joint distribution of two label sets.

Rows that have both labels are counted. Where they are few, each row of the scarcer set a has its label b
imputed, from p(b | a, row) ∝ p(b | row) P(a | b), in a Gibbs sampler over P(a | b). Multiplying the two
classifiers' predictions would instead smear the table by the errors of both.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pmtl_bayes.arrays import Array, Head, Record
from pmtl_bayes.assembly import Predictor
from pmtl_bayes.data.privacy import FEWEST_PEOPLE
from pmtl_bayes.models.mutual_information import Pairs, chances, class_owners, one_hot
from pmtl_bayes.stacked.sharing import seldom_together

DRAWS, WARMUP = 200, 50
ROWS = 1000  # that the sampler imputes
CLASSES = 512  # past this many in all, binary targets are tabulated only if they are coupled


def dirichlet(counts: Array, rng: np.random.Generator) -> Array:
    """A draw over the last axis, with a prior that is worth one row."""
    draw = rng.standard_gamma(counts + 1 / counts.shape[-1]) + 1e-30
    return draw / draw.sum(-1, keepdims=True)


def impute(
    a: Array, classes: int, predicted: Array, both: Array, margin: Array, rng: np.random.Generator
) -> Array:
    """Draws of the joint table (a, b), given b's `predicted` probabilities on rows that have only `a`.

    `both` counts the rows that have both labels, and `margin` all of b's labels.
    """
    given, tables = np.ones((len(margin), classes)), []
    for _ in range(WARMUP + DRAWS):
        edges = (predicted * given.T[a] + 1e-300).cumsum(1)
        b = (edges < edges[:, -1:] * rng.random((len(a), 1))).sum(1)
        counts = np.bincount(b * classes + a, minlength=given.size).reshape(given.shape)
        given = dirichlet(counts + both.T, rng)
        tables.append(given.T * dirichlet(margin + counts.sum(1), rng))
    return np.array(tables[WARMUP:], "float32")


@dataclass(frozen=True)
class Mappings(Record, tag="mappings"):
    owner: Array  # (K,): the target of each tabulated class
    counts: Array  # (K, K): the rows that have both classes
    sampled: dict[tuple[int, int], Array]  # (draws, classes, classes), for the pairs that need imputing

    @classmethod
    def none(cls) -> Mappings:
        return cls(np.zeros(0, int), np.zeros((0, 0)), {})

    @classmethod
    def learn(
        cls,
        heads: tuple[Head, ...],
        labels: Array,
        pairs: Pairs,
        predictor: Callable[[Array], Predictor],
        rng: np.random.Generator,
    ) -> Mappings:
        """`predictor` is that of some training rows. `pairs` are always tabulated."""
        targets = [t for t, head in enumerate(heads) if head.classes]
        if sum(head.classes for head in heads) > CLASSES:
            targets = [t for t in targets if heads[t].kind != "binary" or any(t in pair for pair in pairs)]
        if len(targets) < 2:
            return cls.none()
        marked, owner = one_hot(heads, targets, labels).astype("float32"), class_owners(heads, targets)
        counts, known, sampled = marked.T @ marked, ~np.isnan(labels), {}
        if (few := (counts > 0) & (counts < FEWEST_PEOPLE)).any():  # each would point to those people
            counts[few] = counts[few].mean()
        for pair in sorted({*pairs, *seldom_together(labels, targets)}):
            a, b = sorted(pair, key=lambda t: known[:, t].sum())
            if len(rows := rng.permutation(np.flatnonzero(known[:, a] & ~known[:, b]))[:ROWS]):
                predicted = chances(heads, [b], *predictor(rows)).mean(0)
                seen = counts[np.ix_(owner == a, owner == b)], counts.diagonal()[owner == b]
                sampled[a, b] = impute(labels[rows, a].astype(int), heads[a].classes, predicted, *seen, rng)
        return cls(owner, counts, sampled)

    def conditional(self, a: int, b: int) -> Array:
        """Draws of P(class of b | class of a), as (draws, classes of a, classes of b)."""
        if (a, b) in self.sampled or (b, a) in self.sampled:
            joint = (self.sampled[a, b] if (a, b) in self.sampled else self.sampled[b, a].mT).astype(
                float
            ) + 1e-30
            return joint / joint.sum(-1, keepdims=True)
        counts = self.counts[np.ix_(self.owner == a, self.owner == b)].astype(float)
        return dirichlet(np.broadcast_to(counts, (5 * DRAWS, *counts.shape)), np.random.default_rng(0))
