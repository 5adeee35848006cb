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
DEEP = Growth(depth=6, rate=0.18, prior=6.0)
DEEP_SAMPLE = 800, 2500  # an eighth of the rows and their copies, within these limits
FURTHER = Growth(depth=7, sample=30_000, prior=100.0, bins=128)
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
    """A prediction is the sum of these forests'."""

    forest: Forest
    further: Forest | None = None  # of the rows beyond the sample
    deep: Forest | None = None  # which goes on from that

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

        Where shallow trees are far ahead of the earlier experts, no other makes up for what they miss. Deep
        ones are then grown too, on further copies, and each output keeps those of less held-out loss. Where
        trees explain under half as much, they get next to no weight, and further rows would be wasted.
        """
        targets, rng, copies = stage.targets, stage.training.rng, list(map(table, stage.inputs))
        scale, y, fold = targets.scale, targets.linked, folds(len(copies[0]), FOLDS, targets.groups, rng)
        rivals = [copy.linked[0] if copy.linked else copy.pooled_views(scale) for copy in stage.scores]
        if y.shape[1] > MANY_OUTPUTS and not worth_growing(stage, fold):
            return cls(NO_TREES), [copy.plus(cls(NO_TREES), np.zeros_like(y)) for copy in stage.scores]

        def grown(
            growth: Growth, outputs: Array, first: Forest | None, more: list[Array]
        ) -> tuple[Forest, Array]:
            """Trees for some outputs, and the held-out scores of all, (copies, n, C)."""
            x, count = np.vstack(copies + more), len(copies) + len(more)
            before = first(x, y.shape[1]) if first else np.zeros((len(x), y.shape[1]))
            rival = np.vstack(rivals + rivals[-1:] * len(more))
            start, rival = ((scores + scale.log_odds)[:, outputs] for scores in (before, rival))
            by_row = np.tile(fold, count), np.tile(targets.mass, count)
            growth = growth._replace(fewest=growth.fewest * count, least_gain=growth.least_gain * count)
            labels, links = np.tile(y[:, outputs], (count, 1)), (start, rival, scale.logistic[outputs])
            forest, added = boost(x, labels, *links, *by_row, growth, rng, stage.training.settings.progress)
            before[:, outputs] += added
            held_out = np.float32(before).reshape(count, *y.shape)[: len(copies)]
            return replace(forest, output=outputs[forest.output]), held_out

        def loss(scores: Array) -> Array:
            return targets.mass @ filled(link_loss(scores + scale.log_odds, y, scale.logistic)).astype(float)

        shallow = np.arange(y.shape[1])
        forest, held_out = grown(SHALLOW, shallow, None, [])
        lead, explained = (loss(scores) - loss(held_out[0]) for scores in (rivals[0], 0 * y))
        ahead = shallow[(lead > np.maximum(AHEAD * explained, CLEAR)) & bool(stage.scores[0].linked)]
        if first := from_further_rows(stage, copies[0], shallow[-lead < np.maximum(explained, CLEAR)]):
            ahead = np.unique(first.output)
        more, parts = further_copies(stage) if len(ahead) and not first else [], list[Forest]()
        growth = DEEP._replace(sample=int(np.clip(len(y) * (len(copies) + len(more)) // 8, *DEEP_SAMPLE)))
        if more:  # the copies help every output to do without a view
            ahead = np.append(ahead, np.setdiff1d(shallow, ahead))
        for some in map(np.sort, filter(len, np.split(ahead, [TRIED]))):  # the rest if one of these gains
            deep, scores = grown(growth, some, first, more)
            better = some[np.less(sum(map(loss, scores)), sum(map(loss, held_out)))[some]]
            if not len(better):
                break
            held_out[..., better], shallow = scores[..., better], np.setdiff1d(shallow, better)
            parts.append(deep.of_outputs(better))
        first = first and first.of_outputs(np.setdiff1d(ahead, shallow))
        expert = cls(forest.of_outputs(shallow), first, Forest.joined(parts) if parts else None)
        return expert, [
            copy.plus(expert, scores) for copy, scores in zip(stage.scores, held_out, strict=True)
        ]

    def __call__(self, inputs: Inputs, scores: Scores, scale: Scale) -> Scores:
        x, forests = table(inputs), filter(None, (self.forest, self.further, self.deep))
        return scores.plus(self, sum(forest(x, len(scale.mean)) for forest in forests))
