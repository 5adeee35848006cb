"""Weights under which the training rows' gaps say nothing about their labels.

If a test is ordered on suspicion, any flexible expert learns that a row without it is safe. Each row is
therefore weighted by P(its gaps | its cells) / P(its gaps | its cells and labels): stabilised inverse
probability weighting (Robins, Hernán and Brumback, 2000). The weighted rows have the same distribution of
labels given features, and gaps that depend on the features alone. Both probabilities are chains of logistic
regressions, one for each distinct gap. Where the labels add nothing to one, it leaves the weights at 1.

If some label all but never comes with a gap, no weight can make up for it. The rows with that gap are then
weighted down, and the fit learns about it from copies of the other rows.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from pmtl_bayes.arrays import Array
from pmtl_bayes.assembly import Training
from pmtl_bayes.inference.sampling import effective
from pmtl_bayes.models.bases import filled
from pmtl_bayes.models.special import log_sigmoid
from pmtl_bayes.runtime.progress import Counted
from pmtl_bayes.stacked.completion import Graph

MOST_GAPS = 40
SIGNIFICANCE = 1e-3
HEAVIEST = 15.0


class Step(NamedTuple):
    """One gap's log odds, as weights on the design, without the labels and with them."""

    column: int
    without: Array
    given: Array
    by_labels: Array  # the labels' part of `given`
    ends: Array  # and its usual range


def _logistic(x: Array, y: Array, mass: Array) -> tuple[Array, float]:
    """The weights of a logistic regression on a few standardised columns, and its log likelihood."""
    weights, ridge = np.zeros(x.shape[1]), 0.1 * np.eye(x.shape[1])
    for _ in range(12):
        p = np.exp(log_sigmoid(x @ weights))
        weights += np.linalg.solve(
            x.T * (mass * p * (1 - p)) @ x + ridge, x.T @ (mass * (y - p)) - ridge @ weights
        )
    return weights, mass @ log_sigmoid((2 * y - 1) * (x @ weights))


@dataclass(frozen=True)
class Propensity:
    graph: Graph
    gaps: Array  # the leading codes whose absence is modelled
    sites: int  # how many sites may explain gaps, as features do
    steps: tuple[Step, ...] = ()

    def _design(self, training: Training) -> Array:
        """A constant, the gaps, the cells, the sites and the labels."""
        assert self.graph.label_codes is not None
        cells, site = self.graph.leading(self.graph.encode(training.rows)), training.rows.site
        sites = [site[:, None] == np.arange(self.sites)] if site is not None else []
        labels = filled(self.graph.label_codes(training.labels)).clip(-8, 8)
        return np.hstack(
            [
                np.ones((len(cells), 1), "float32"),
                np.isnan(cells[:, self.gaps]),
                filled(cells),
                *sites,
                labels,
            ]
        )

    @classmethod
    def learn(cls, graph: Graph, training: Training, sites: int = 0) -> Propensity:
        missing, mass = np.isnan(graph.leading(graph.encode(training.rows))), training.mass
        distinct = {column.tobytes(): j for j, column in enumerate(np.packbits(missing.T, axis=1))}
        variance = missing.var(0)
        gaps = sorted(
            (j for j in distinct.values() if variance[j] * len(missing) > 5), key=lambda j: -variance[j]
        )
        blank, steps = cls(graph, np.array(gaps[:MOST_GAPS], int), sites), []
        if not gaps or graph.label_codes is None or not (count := len(graph.label_codes.outputs)):
            return blank
        design, weighted = blank._design(training), missing.T * mass.astype("float32")
        gram = (design.T * mass.astype("float32") @ design).astype(float) + np.eye(design.shape[1])
        is_label, shared = np.arange(len(gram)) >= len(gram) - count, weighted[blank.gaps] @ missing
        for k, j in enumerate(blank.gaps):
            usable = np.ones(len(gram), bool)
            usable[1 + k : 1 + len(blank.gaps)] = False  # this gap and later ones
            usable[1 + len(blank.gaps) :][: missing.shape[1]] = (
                shared[k] < 0.9 * shared[k, j]
            )  # and its own cells
            linear = np.zeros((2, len(gram)))
            for fit, used in zip(linear, (usable & ~is_label, usable), strict=True):
                fit[used] = np.linalg.solve(gram[np.ix_(used, used)], gram[used, 1 + k])
            errors = gram[1 + k, 1 + k] - linear @ gram[1 + k]
            if mass.sum() * np.log(errors[0] / errors[1]) < (needed := chdtri(count, SIGNIFICANCE)) / 2:
                continue
            # The logistic regressions are on those fits' scores, which leaves them four weights at most.
            scores = np.stack(
                [np.eye(1, len(gram))[0], linear[0], linear[1] * ~is_label, linear[1] * is_label], 1
            )
            scores[0, 1:] -= gram[0] @ scores[:, 1:] / gram[0, 0]
            scores /= np.sqrt(np.einsum("dk,dk->k", scores, gram @ scores) / mass.sum() + 1e-9)
            x = design @ scores
            (without, before), (given, after) = (
                _logistic(part, missing[:, j], mass) for part in (x[:, :3], x)
            )
            if 2 * (after - before) > needed:
                ends = np.quantile(x[:, 3] * given[3], [0.02, 0.98])
                steps.append(
                    Step(1 + k, scores[:, :3] @ without, scores @ given, scores[:, 3] * given[3], ends)
                )
        return replace(blank, steps=tuple(steps))

    def _ratio(self, training: Training) -> Array:
        design, total = self._design(training), np.zeros(len(training))
        for column, without, given, by_labels, ends in self.steps:
            sign, odds = 2 * design[:, column] - 1, design @ given
            usual, others = log_sigmoid(sign * (design @ without)), odds - design @ by_labels + ends[:, None]
            needed = usual - log_sigmoid((sign * others).min(0))
            total += usual - log_sigmoid(sign * odds) - 2 * np.maximum(needed - np.log(HEAVIEST), 0)
        return np.exp(total.clip(-12, np.log(2 * HEAVIEST)))

    def weighted(self, training: Training) -> Training:
        """With these weights on top of the user's, in the further rows too."""
        if not self.steps:
            return training

        def raw(part: Training) -> Array:
            return self._ratio(part) * (1 if part.weights is None else part.weights)

        weights, rest = raw(training), training.further
        unit = effective(weights)[0] / weights[0]
        further = rest and Counted(
            lambda: (replace(part, weights=unit * raw(part)) for part in rest), len(rest)
        )
        return replace(training, weights=unit * weights, further=further)
