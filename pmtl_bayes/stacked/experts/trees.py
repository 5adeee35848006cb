"""Boosted trees, for the thresholds and interactions that smooth bases miss."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from pmtl_bayes.arrays import Array, Record
from pmtl_bayes.assembly import Training
from pmtl_bayes.inference.boosting import Growth, boost, boost_once
from pmtl_bayes.inference.laplace import link_loss
from pmtl_bayes.inference.sampling import folds
from pmtl_bayes.inference.sharded import local_share
from pmtl_bayes.models.bases import filled
from pmtl_bayes.models.mutual_information import Pairs
from pmtl_bayes.models.trees import Forest
from pmtl_bayes.runtime.progress import track
from pmtl_bayes.stacked.experts.base import Inputs, Scores, Stage
from pmtl_bayes.stacked.experts.screening import widths
from pmtl_bayes.stacked.masking import hidden_views
from pmtl_bayes.stacked.outputs import Scale

FOLDS, FEWEST_ROWS = 4, 60
MANY_OUTPUTS, TRIED = 32, 6  # past so many, trees are first tried on a few
SHALLOW = Growth(rate=0.15, prior=8.0)
DEEP = Growth(depth=6, sample=2000, prior=6.0)
FURTHER = Growth(depth=7, sample=8000, prior=30.0)
AHEAD, CLEAR = 0.1, 20  # the least lead that calls for deep trees: a share of what trees explain, and nats
COPIES, COPY_ROWS = 8, 50_000  # the most further copies that each lack one view, and their rows in all
FURTHER_ROWS, FURTHER_CELLS = 2_000_000, 100_000_000  # the most that are held beyond the sample, a byte each
NO_TREES = Forest(np.zeros((0, 1), "int16"), np.zeros((0, 1)), np.zeros((0, 2)), np.zeros(0, int))


def table(inputs: Inputs) -> Array:
    """A gap is left at its column's mean: a guess past a threshold is not a measurement past it."""
    return np.hstack([filled(inputs.cells), inputs.flags, inputs.absence])


def further_copies(stage: Stage) -> list[Array]:
    """The trees' table without each of the most valuable views in turn."""
    first, copies = stage.inputs[0], []
    for v in np.argsort(-stage.worth)[: min(COPIES, COPY_ROWS // len(first.cells)) * (len(stage.inputs) > 1)]:
        cells, absence = first.cells.copy(), first.absence.copy()
        cells[:, stage.reader.views == v], absence[:, v] = np.nan, 1
        copies.append(table(first._replace(cells=cells, absence=absence)))
    return copies


def from_further_rows(stage: Stage, sample: Array, outputs: Array) -> Forest | None:
    """Some outputs' trees of the rows beyond the sample, which are held out from it as they are.

    Not with groups, which may have rows on both sides, nor over several processes, which must agree.
    """
    training, targets, (rng,) = stage.training, stage.targets, stage.training.rng.spawn(1)
    if training.further is None or not len(outputs):
        return None
    if training.groups is not None or local_share(2) != slice(0, 2):
        return None
    most = min(FURTHER_ROWS, FURTHER_CELLS // (sample.shape[1] + 4 * len(outputs)))
    share = -(-most // len(training.further))

    def read(batch: Training) -> tuple[Array, Array, Array]:
        batch = batch.take(np.sort(rng.permutation(len(batch))[:share]))
        hidden = hidden_views(batch.rows.present, stage.worth, rng) & (rng.random((len(batch), 1)) < 0.4)
        hidden &= len(stage.inputs) > 1
        inputs, seen = stage.reader.narrow(batch.rows.hide(hidden)), targets.for_rows(batch)
        sign = np.where(hidden, 1, -1)[:, : inputs.absence.shape[1]].astype("float32")
        return table(inputs._replace(absence=sign * inputs.absence)), seen.linked[:, outputs], seen.mass

    batches = map(read, track(training.further, "rows", training.settings.progress))
    forest = boost_once(sample, batches, targets.scale.logistic[outputs], FURTHER, rng)
    return forest and replace(forest, output=outputs[forest.output])


def worth_growing(stage: Stage, fold: Array) -> bool:
    """Whether, on a few outputs, trees are well ahead of the views' experts, however those are sharpened."""
    targets, rng = stage.targets, stage.training.rng.spawn(1)[0]
    some = rng.permutation(len(targets.owner))[:TRIED]
    y, start, logistic = targets.linked[:, some], targets.scale.log_odds[some], targets.scale.logistic[some]

    def loss(scores: Array) -> float:
        return targets.mass @ filled(link_loss(scores + start, y, logistic)).sum(1, dtype=float)

    pooled = stage.scores[0].pooled_views(targets.scale)[:, some]
    rival = min((factor * pooled for factor in (1, 1.5, 2.5, 4)), key=loss)
    added = boost(
        table(stage.inputs[0]), y, start, rival + start, logistic, fold, targets.mass, SHALLOW, rng
    )[1]
    return loss(rival) - loss(added) > max(AHEAD * (loss(0 * y) - loss(added)), CLEAR)


@dataclass(frozen=True)
class Trees(Record, tag="trees"):
    forest: Forest
    further: Forest | None = None  # which `forest` goes on from

    name, linked = "trees", True

    @classmethod
    def suits(cls, training: Training, pairs: Pairs) -> bool:
        """Thresholds lie in columns, so a fair part of the table must be those, and not directions."""
        if len(training) < FEWEST_ROWS:
            return False
        (codes, columns), blocks = widths(training), training.rows.blocks
        narrow = sum(
            d for d, x in zip(codes, blocks, strict=True) if d == x.shape[1] and not sparse.issparse(x)
        )
        return bool(4 * (narrow + columns.sum()) >= codes.sum()) and training.settings.basis != "linear"

    @classmethod
    def fit(cls, stage: Stage) -> tuple[Self, list[Scores]]:
        """Boost on all copies of the rows at once, with a row's copies in one fold.

        Where trees are far ahead of the earlier experts, no other makes up for what they do badly without a
        view. They are then grown again, deeper, and on further copies too. Where they explain under
        half as much, they get next to no weight, so the rows beyond the sample are not worth their time.
        """
        targets, rng, copies = stage.targets, stage.training.rng, list(map(table, stage.inputs))
        scale, y, fold = targets.scale, targets.linked, folds(len(copies[0]), FOLDS, targets.groups, rng)
        rivals = [copy.linked[0] if copy.linked else copy.pooled_views(scale) for copy in stage.scores]
        if y.shape[1] > MANY_OUTPUTS and not worth_growing(stage, fold):
            return cls(NO_TREES), [copy.plus(cls(NO_TREES), np.zeros_like(y)) for copy in stage.scores]

        def grown(
            more: list[Array], growth: Growth, first: Forest | None = None
        ) -> tuple[Forest, list[Array]]:
            x, count = np.vstack(copies + more), len(copies) + len(more)
            rival, before = np.vstack(rivals + rivals[-1:] * len(more)), first(x, y.shape[1]) if first else 0
            links = scale.log_odds + before, rival + scale.log_odds, scale.logistic
            by_row = np.tile(fold, count), np.tile(targets.mass, count)
            growth = growth._replace(fewest=growth.fewest * count, least_gain=growth.least_gain * count)
            forest, added = boost(
                x, np.tile(y, (count, 1)), *links, *by_row, growth, rng, stage.training.settings.progress
            )
            return forest, np.split(np.float32(added + before), count)[: len(copies)]

        def loss(scores: Array) -> Array:
            return targets.mass @ filled(link_loss(scores + scale.log_odds, y, scale.logistic)).astype(float)

        forest, held_out = grown([], SHALLOW)
        lead, explained = (loss(scores) - loss(held_out[0]) for scores in (rivals[0], 0 * y))
        close = np.flatnonzero(-lead < np.maximum(explained, CLEAR))
        ahead = (lead > np.maximum(AHEAD * explained, CLEAR)).any() and stage.scores[0].linked
        if first := from_further_rows(stage, copies[0], close):
            forest, held_out = grown([], SHALLOW, first)
        elif ahead and (further := further_copies(stage)):
            forest, held_out = grown(further, DEEP)
        expert = cls(forest, first)
        return expert, [
            copy.plus(expert, scores) for copy, scores in zip(stage.scores, held_out, strict=True)
        ]

    def __call__(self, inputs: Inputs, scores: Scores, scale: Scale) -> Scores:
        x, outputs = table(inputs), len(scale.mean)
        return scores.plus(self, self.forest(x, outputs) + (self.further(x, outputs) if self.further else 0))
