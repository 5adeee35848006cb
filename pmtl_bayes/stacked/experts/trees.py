"""Boosted trees, for the thresholds and interactions that smooth bases miss."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pmtl_bayes.arrays import Array, Record
from pmtl_bayes.assembly import Training
from pmtl_bayes.inference.boosting import Growth, boost
from pmtl_bayes.inference.laplace import link_loss
from pmtl_bayes.inference.sampling import folds
from pmtl_bayes.models.bases import filled
from pmtl_bayes.models.mutual_information import Pairs
from pmtl_bayes.models.trees import Forest
from pmtl_bayes.stacked.experts.additive import Additive
from pmtl_bayes.stacked.experts.base import Inputs, Scores, Stage
from pmtl_bayes.stacked.outputs import Scale

FOLDS = 4
DEEP = Growth(depth=6, sample=2000, prior=6.0)
AHEAD, CLEAR = 0.1, 20  # the least lead that calls for deep trees: a share of what trees explain, and nats
COPIES, COPY_ROWS = 8, 50_000  # the most further copies that each lack one view, and their rows in all


def table(inputs: Inputs) -> Array:
    """A gap is left at its column's mean: a guess past a threshold is not a measurement past it."""
    return np.hstack([filled(inputs.cells), inputs.flags, inputs.absence])


def further_copies(stage: Stage) -> list[Array]:
    """The trees' table without each of the most valuable views in turn."""
    first, copies = stage.inputs[0], []
    for v in np.argsort(-stage.worth)[: min(COPIES, COPY_ROWS // len(first.cells)) * (len(stage.inputs) > 1)]:
        cells, absence = first.cells.copy(), first.absence.copy()
        cells[:, stage.reader.graph.spans[v]], absence[:, v] = np.nan, 1
        copies.append(table(first._replace(cells=cells, absence=absence)))
    return copies


@dataclass(frozen=True)
class Trees(Record, tag="trees"):
    forest: Forest

    name, linked = "trees", True

    @classmethod
    def suits(cls, training: Training, pairs: Pairs) -> bool:
        return Additive.suits(training, pairs)

    @classmethod
    def fit(cls, stage: Stage) -> tuple[Self, list[Scores]]:
        """Boost on all copies of the rows at once, with a row's copies in one fold.

        Where trees are far ahead of the additive model, no other expert makes up for what they do badly
        without a view. They are then grown again, deeper, and on further copies too.
        """
        targets, rng, copies = stage.targets, stage.training.rng, list(map(table, stage.inputs))
        scale, y, fold = targets.scale, targets.linked, folds(len(copies[0]), FOLDS, targets.groups, rng)
        additive, progress = [copy.linked[0] for copy in stage.scores], stage.training.settings.progress

        def grown(more: list[Array], growth: Growth) -> tuple[Forest, list[Array]]:
            count, rival = len(copies) + len(more), np.vstack(additive + additive[-1:] * len(more))
            rows, by_row = (
                (np.vstack(copies + more), np.tile(y, (count, 1))),
                (np.tile(fold, count), np.tile(targets.mass, count)),
            )
            links = scale.log_odds, rival + scale.log_odds, scale.logistic
            forest, added = boost(
                *rows, *links, *by_row, growth._replace(fewest=growth.fewest * count, least_gain=growth.least_gain * count), rng, progress
            )
            return forest, np.split(added, count)[: len(copies)]

        def loss(scores: Array) -> Array:
            return targets.mass @ filled(link_loss(scores + scale.log_odds, y, scale.logistic)).astype(float)

        forest, held_out = grown([], Growth())
        lead, explained = (loss(scores) - loss(held_out[0]) for scores in (additive[0], 0 * y))
        if (lead > np.maximum(AHEAD * explained, CLEAR)).any() and (further := further_copies(stage)):
            forest, held_out = grown(further, DEEP)
        expert = cls(forest)
        return expert, [
            copy.plus(expert, scores) for copy, scores in zip(stage.scores, held_out, strict=True)
        ]

    def __call__(self, inputs: Inputs, scores: Scores, scale: Scale) -> Scores:
        return scores.plus(self, self.forest(table(inputs), len(scale.mean)))
