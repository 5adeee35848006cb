"""Which label sets are coupled, and the features that their free weights act on."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from pmtl_bayes.arrays import Array, Head, Record
from pmtl_bayes.assembly import Settings, Training
from pmtl_bayes.errors import InputError
from pmtl_bayes.models.bases import Projection
from pmtl_bayes.models.families import owners
from pmtl_bayes.models.fusion import DIRECTIONS, coupled_outputs
from pmtl_bayes.models.kernel import Basis, Regression
from pmtl_bayes.models.mutual_information import Pairs
from pmtl_bayes.stacked.outputs import Scale

SELDOM = 0.2  # of the scarcer target's labels, the share on rows that also have the other's
MOST_PAIRS = 28
PARTNER_SCALE = 2.0  # the prior sd of a weight on a partner's prediction
BASIS_SCALE = 0.5  # and that of the basis's whole contribution to η
SLOPE = 9.0  # from a square-loss score to log odds, roughly


def seldom_together(labels: Array, targets: list[int]) -> Pairs:
    """The pairs of some targets that are seldom labelled on one row, those with most labels first."""
    known = (~np.isnan(labels[:, targets])).astype("float32")
    both = known.T @ known
    fewer = np.minimum.outer(both.diagonal(), both.diagonal())
    first, second = np.nonzero(np.triu(both < SELDOM * fewer))
    order = np.argsort(-fewer[first, second], kind="stable")[:MOST_PAIRS]
    return tuple(sorted((targets[first[i]], targets[second[i]]) for i in order))


def choose_pairs(labels: Array, heads: tuple[Head, ...], settings: Settings) -> Pairs:
    """The user's pairs, or categorical targets seldom labelled together; more if coupling is asked for."""
    if settings.mi_pairs is not None:
        pairs = settings.mi_pairs
    else:
        pairs = seldom_together(labels, [t for t, head in enumerate(heads) if head.kind == "categorical"])
    asked = settings.inference == "cccp" or settings.mi_weight not in ("auto", 0)
    if asked and not pairs:
        discrete = [t for t, head in enumerate(heads) if head.classes]
        pairs = seldom_together(labels, discrete) or tuple(combinations(discrete[: MOST_PAIRS + 1], 2))
        if not 0 < len(pairs) <= MOST_PAIRS:
            raise InputError(
                'a numeric mi_weight and inference="cccp" couple targets that have classes, and there are '
                f"{len(discrete)} of those; " + ("name the pairs in mi_pairs" if pairs else "two are needed")
            )
    return pairs


def coupled_pairs(training: Training) -> Pairs:
    """Those pairs, unless the factor is off."""
    settings = training.settings
    pairs = choose_pairs(training.labels, training.heads, settings)
    return pairs if settings.mi_weight != 0 or settings.inference == "cccp" else ()


def reach(heads: tuple[Head, ...], pairs: Pairs) -> Array:
    """(features, coupled outputs): 1 where a weight is free. A target reads its partners, and the basis."""
    linked, owner = (
        np.zeros((len(heads), len(heads)), "float32"),
        owners(heads)[coupled_outputs(heads, pairs)],
    )
    linked[tuple(np.transpose(pairs))] = 1
    partners = np.maximum(linked, linked.T)[np.ix_(owner, owner)]
    return np.vstack([partners, partners, np.ones((DIRECTIONS, len(owner)), "float32")])


@dataclass(frozen=True)
class Sharing(Record, tag="sharing"):
    """The features: each coupled output as a probability and as a score, then the basis's directions."""

    pairs: Pairs
    directions: Regression

    @classmethod
    def learn(cls, pairs: Pairs, basis: Basis, completed: Array, rng: np.random.Generator) -> Sharing:
        phi = basis(completed[:: -(-len(completed) // 2000)])
        projection = Projection.learn(phi, DIRECTIONS, rng)
        weights = BASIS_SCALE * projection.directions / np.sqrt(projection.encode(phi).var(0).sum() + 1e-9)
        weights = np.pad(weights, ((0, 0), (0, DIRECTIONS - weights.shape[1])))
        return cls(pairs, basis.regression(weights, -projection.mean @ weights))

    def __call__(self, scale: Scale, consensus: Array, completed: Array) -> Array:
        columns = coupled_outputs(scale.heads, self.pairs)
        scores, mean, owner = consensus[:, columns], scale.mean[columns], owners(scale.heads)[columns]
        odds = (mean.clip(0) + 1e-6) * np.exp(SLOPE * scores.clip(-2, 2))
        total = odds @ (owner[:, None] == owner) + ~scale.having("softmax")[columns] * (1 - mean)
        partners = PARTNER_SCALE * np.hstack([odds / total - mean, scores])
        return np.hstack([partners, self.directions(completed)])
