"""The expert that lets a coupled target learn from the rows that only its partners label.

Such a row gets the soft label p(a | row, b) ∝ p(a | row) P(b | a), with the table P(b | a) found by EM. Soft
labels are made once for each fold, without that fold's labels, so no held-out label returns through them.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy
from scipy.special import log_softmax, softmax

from pmtl_bayes.arrays import Array, Record
from pmtl_bayes.assembly import Training
from pmtl_bayes.inference.conjugate import Exact
from pmtl_bayes.inference.sampling import folds
from pmtl_bayes.models.families import owners, responses
from pmtl_bayes.models.kernel import Basis, Regression
from pmtl_bayes.models.mutual_information import Pairs, coupled, one_hot
from pmtl_bayes.runtime.parallel import each
from pmtl_bayes.stacked.experts.base import Inputs, Scores, Stage
from pmtl_bayes.stacked.outputs import Scale, Targets

FOLDS = 4
EM_STEPS = 30
FEWEST = 8  # labels that a classifier is fitted on


def soft_labels(prior: Array, partners: list[Array]) -> Array:
    """p(a | row, partners' labels), from p(a | row) and each partner's one-hot labels (0 if unknown)."""
    posterior = prior
    for _ in range(EM_STEPS):
        tables = (posterior.T @ marked + 0.05 for marked in partners)
        evidence = (m @ np.log(t / t.sum(1, keepdims=True)).T for m, t in zip(partners, tables, strict=True))
        posterior = softmax(np.log(prior + 1e-9) + sum(evidence), 1)
    return posterior


def classify(phi: Array, marked: Array, groups: Array | None, new: Array) -> Array:
    """Class probabilities for `new` features: a softmax of square-loss scores, tempered on held-out rows."""
    if len(phi) < FEWEST:
        return np.full((len(new), marked.shape[1]), 1 / marked.shape[1], "float32")
    exact = Exact.of(phi, marked, groups)
    ridge = exact.choose_ridge(np.zeros(marked.shape[1], int))
    held, (weights, intercept) = exact.held_out(ridge), exact.weights(ridge)
    heat = scipy.optimize.minimize_scalar(
        lambda h: -(log_softmax(h * held, 1) * marked).sum(), bounds=(0, 20)
    ).x
    return softmax(float(heat) * (new @ weights + intercept), 1)


def borrow(
    basis: Basis, copies: list[Array], labels: Array, pairs: Pairs, targets: Targets, rng: np.random.Generator
) -> tuple[Regression, list[Array]]:
    """The expert, and its held-out scores for each copy of the rows. They are 0 for an uncoupled target."""
    phis, heads, known = [basis(x, training=True) for x in copies], targets.scale.heads, ~np.isnan(labels)
    phi, fold, outputs = phis[0], folds(len(labels), FOLDS, targets.groups, rng), len(targets.owner)
    weights, intercept = np.zeros((phi.shape[1], outputs), "float32"), np.zeros(outputs, "float32")
    scores = [np.zeros((len(labels), outputs), "float32") for _ in copies]
    marked = {t: one_hot(heads, [t], labels).astype("float32") for t in coupled(pairs)}

    def fit_target(t: int) -> None:
        partners = [a + b - t for a, b in pairs if t in (a, b)]
        used, columns = known[:, [t, *partners]].any(1), np.flatnonzero(targets.owner == t)
        lent, filled = used & ~known[:, t], np.tile(marked[t], (FOLDS, 1, 1))
        if known[:, t].sum() < FEWEST:
            return
        for k in range(FOLDS):
            taught = known[:, t] & (fold != k)
            prior = classify(phi[taught], marked[t][taught], targets.take(taught).groups, phi[lent])
            filled[k, lent] = soft_labels(prior, [marked[partner][lent] for partner in partners])
        by_class = (
            responses(heads[t : t + 1], np.arange(heads[t].classes)[:, None]) * targets.learned[columns]
        )
        seen = targets.take(used)
        exact = Exact.of(phi[used], np.hstack(filled[:, used] @ by_class), seen.groups, None, seen.mass)
        ridge = exact.choose_ridge(np.zeros(FOLDS * len(columns), int))
        weights[:, columns] = exact.weights(ridge)[0].reshape(-1, FOLDS, len(columns)).mean(1)
        intercept[columns] = -exact.centre @ weights[:, columns]
        for score, features in zip(scores, phis, strict=True):
            held = exact.held_out(ridge, exact.probe(features[used])) - exact.mean
            score[:, columns] = features @ weights[:, columns] + intercept[columns]
            in_fold = held.reshape(len(held), FOLDS, -1)[np.arange(len(held)), fold[used]]
            score[np.flatnonzero(used)[:, None], columns] = in_fold

    each(fit_target, coupled(pairs))
    return basis.regression(weights, intercept), scores


@dataclass(frozen=True)
class Partners(Record, tag="partners"):
    regression: Regression
    pairs: Pairs

    name, linked = "partners' rows", False

    @classmethod
    def suits(cls, training: Training, pairs: Pairs) -> bool:
        return bool(pairs) and training.settings.mi_weight != 0

    @classmethod
    def fit(cls, stage: Stage) -> tuple[Self, list[Scores]]:
        assert stage.basis is not None
        copies, training, targets = (
            [inputs.completed for inputs in stage.inputs],
            stage.training,
            stage.targets,
        )
        regression, held_out = borrow(
            stage.basis, copies, training.labels, stage.pairs, targets, training.rng
        )
        expert = cls(regression, stage.pairs)
        return expert, [
            expert._added(*pair, targets.scale) for pair in zip(stage.scores, held_out, strict=True)
        ]

    def _added(self, scores: Scores, borrowed: Array, scale: Scale) -> Scores:
        """For an uncoupled target it repeats the completed row's scores."""
        return scores.plus(
            self, np.where(np.isin(owners(scale.heads), coupled(self.pairs)), borrowed, scores.squared[0])
        )

    def __call__(self, inputs: Inputs, scores: Scores, scale: Scale) -> Scores:
        return self._added(scores, self.regression(inputs.completed), scale)
