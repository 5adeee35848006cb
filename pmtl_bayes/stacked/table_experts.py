"""Experts for tall tables, under each target's own link: an additive model, and boosted trees."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pmtl_bayes.arrays import Array, Record
from pmtl_bayes.inference.boosting import Growth, boost
from pmtl_bayes.inference.conjugate import mean_shift
from pmtl_bayes.inference.laplace import fit_mode, link_loss
from pmtl_bayes.models.bases import KNOTS, Hinges
from pmtl_bayes.models.trees import Forest
from pmtl_bayes.runtime.parallel import each
from pmtl_bayes.stacked.outputs import Targets
from pmtl_bayes.stacked.sampling import folds

FOLDS = 4
DEEP = Growth(depth=6, sample=2000, prior=6.0)
AHEAD, CLEAR = 0.1, 20  # the least lead that calls for deep trees: a share of what trees explain, and nats
MOST_OUTPUTS = 24
WORK = 4e10  # rows times outputs times the square of the additive model's features


class Flat(NamedTuple):
    """Rows as one narrow table."""

    codes: Array  # NaN for missing
    completed: Array
    flags: Array  # which cells are missing, where that is informative


@dataclass(frozen=True)
class Additive(Record, tag="additive"):
    """A piecewise-linear function of each column. Predicts the deviation of each output's link."""

    hinges: Hinges
    weights: Array  # (p, C)

    def __call__(self, table: Flat) -> Array:
        return features(self.hinges, table) @ self.weights

    def relevance(self, table: Flat) -> Array:
        """Each column's share of the variance that it explains, averaged over the outputs; the mean is 1."""
        width = table.codes.shape[1]
        explained = self.weights[:width] ** 2 * table.completed.var(0)[:, None]
        np.add.at(
            explained, self.hinges.column, 0.2 * self.weights[width : width + len(self.hinges.column)] ** 2
        )
        return width * (explained / (explained.sum(0) + 1e-9)).mean(1)


def features(hinges: Hinges, table: Flat) -> Array:
    ones = np.ones((len(table.codes), 1), table.codes.dtype)
    return np.hstack([table.completed, hinges(table.codes), table.flags, ones])


def affordable_hinges(table: Flat, targets: Targets) -> Hinges:
    """The finest additive basis that the work allows."""
    (n, width), labelled = table.codes.shape, (~np.isnan(targets.outputs)).sum()
    for knots in (KNOTS, (0.2, 0.5, 0.8), (0.5,), ()):
        hinges = Hinges.learn(table.codes[:: -(-n // 3000)], knots)
        if labelled * (width + len(hinges.column)) ** 2 < WORK:
            break
    return hinges


def link_outputs(targets: Targets) -> Array:
    return np.where(targets.scale.logistic, targets.outputs, targets.deviations)


def fit_additive(hinges: Hinges, copies: list[Flat], targets: Targets) -> tuple[Additive, list[Array]]:
    """Fit on the first copy of the rows, and predict each copy held out."""
    phis, y, scale = [features(hinges, copy) for copy in copies], link_outputs(targets), targets.scale
    width, flags = copies[0].codes.shape[1], copies[0].flags.shape[1]
    bent, bends = np.unique(hinges.column, return_inverse=True)
    block = np.concatenate([np.arange(width), width + bends, width + len(bent) + np.arange(flags)])
    kind = np.unique(np.repeat([0, 1, 2], [width, len(bent), flags]), return_inverse=True)[1]
    weights = np.zeros((phis[0].shape[1], y.shape[1]), "float32")
    scores = [np.zeros_like(y) for _ in copies]

    def fit_output(c: int) -> None:
        known = ~np.isnan(y[:, c])
        own, groups = y[known, c], None if targets.groups is None else targets.groups[known]
        if len(own) < 20 or np.count_nonzero(own != np.median(own)) < 5:
            return
        mode = fit_mode(phis[0][known], own, scale.logistic[c], block, kind)
        weights[:, c] = mode.weights
        weights[-1, c] -= scale.log_odds[c]
        shift = mean_shift((own - own.mean())[:, None], groups, len(own))[:, 0]
        shift /= own.var() if scale.logistic[c] else 1
        for score, phi in zip(scores, phis, strict=True):
            score[:, c] = phi @ weights[:, c]
            score[known, c] = mode.held_out(phi[known], groups, phi is phis[0]) - scale.log_odds[c] + shift

    each(fit_output, range(y.shape[1]))
    return Additive(hinges, weights), scores


def fit_trees(
    copies: list[Array],
    additive: list[Array],
    drills: Iterable[Array],
    targets: Targets,
    rng: np.random.Generator,
    progress: bool,
) -> tuple[Forest, list[Array]]:
    """Boost on all copies of the rows at once, a row's copies in one fold, and predict each held out.

    Where trees are far ahead of the additive model, no other expert makes up for what they do badly without
    a view. They are then grown again, deeper, and also on the further copies in `drills`.
    """
    scale, y, fold = targets.scale, link_outputs(targets), folds(len(copies[0]), FOLDS, targets.groups, rng)

    def grown(more: list[Array], growth: Growth) -> tuple[Forest, list[Array]]:
        count, rival = len(copies) + len(more), np.vstack(additive + additive[-1:] * len(more))
        rows = np.vstack(copies + more), np.tile(y, (count, 1))
        links = scale.log_odds, rival + scale.log_odds, scale.logistic
        forest, added = boost(*rows, *links, np.tile(fold, count), growth, rng, progress)
        return forest, np.split(added, count)[: len(copies)]

    def loss(scores: Array) -> Array:
        return np.nansum(link_loss(scores + scale.log_odds, y, scale.logistic), 0, dtype=float)

    forest, held_out = grown([], Growth())
    lead, explained = (loss(scores) - loss(held_out[0]) for scores in (additive[0], 0 * y))
    if (lead > np.maximum(AHEAD * explained, CLEAR)).any() and (further := list(drills)):
        return grown(further, DEEP)
    return forest, held_out
