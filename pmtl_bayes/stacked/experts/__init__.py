"""The default model's experts: one for each view, and then those of `EXPERTS` that suit the data."""

from dataclasses import dataclass

import numpy as np

from pmtl_bayes.arrays import Array, Record, Rows
from pmtl_bayes.assembly import Training
from pmtl_bayes.data.privacy import FEWEST_PEOPLE
from pmtl_bayes.models.kernel import Regression
from pmtl_bayes.models.mutual_information import Pairs
from pmtl_bayes.stacked.completion import Graph
from pmtl_bayes.stacked.experts.additive import Additive
from pmtl_bayes.stacked.experts.base import Expert, Reader, Scores, Stage
from pmtl_bayes.stacked.experts.completed_row import CompletedRow
from pmtl_bayes.stacked.experts.other_targets import OtherTargets
from pmtl_bayes.stacked.experts.partners import Partners
from pmtl_bayes.stacked.experts.ridge import landmarks
from pmtl_bayes.stacked.experts.screening import screened
from pmtl_bayes.stacked.experts.trees import Trees
from pmtl_bayes.stacked.experts.views import fit_views, view_scores
from pmtl_bayes.stacked.masking import hidden_views
from pmtl_bayes.stacked.outputs import Scale, Targets
from pmtl_bayes.stacked.sharing import Sharing

EXPERTS: tuple[type[Expert], ...] = (Additive, Trees, CompletedRow, OtherTargets, Partners)  # in turn


def choose_experts(training: Training, pairs: Pairs) -> list[type[Expert]]:
    return [expert for expert in EXPERTS if expert.suits(training, pairs)]


@dataclass(frozen=True)
class Experts(Record, tag="experts"):
    reader: Reader
    scale: Scale
    sets: Array  # (T,): each target's set of labelled rows
    views: tuple[Regression, ...]
    others: tuple[Expert, ...]
    sharing: Sharing | None

    @property
    def names(self) -> list[str]:
        """Of the experts after the views' own, in the order of δ."""
        return [expert.name for expert in sorted(self.others, key=lambda expert: expert.linked)]

    def __call__(self, rows: Rows) -> Scores:
        inputs, scores = (
            self.reader(rows),
            Scores.of(rows, view_scores(self.views, rows, len(self.scale.mean))),
        )
        for expert in self.others:
            scores = expert(inputs, scores, self.scale)
        if self.sharing is None:
            return scores
        return scores._replace(
            features=self.sharing(self.scale, scores.consensus(self.scale), inputs.completed)
        )


def flagged_codes(graph: Graph, rows: Rows) -> Array:
    """One code for each distinct way of being missing that is neither rare nor universal."""
    missing = np.isnan(graph.leading(graph.encode(rows)))
    distinct = {column.tobytes(): j for j, column in enumerate(np.packbits(missing.T, axis=1))}
    least = max(0.01 * len(rows), FEWEST_PEOPLE - 1)
    return np.array(
        [j for j in distinct.values() if least < missing[:, j].sum() <= len(rows) - FEWEST_PEOPLE], int
    )


def first_stage(training: Training, graph: Graph, targets: Targets, pairs: Pairs, scores: Array) -> Stage:
    """From the views' held-out scores. Unless absence is informative, a copy of the rows has views hidden."""
    rows, informative = training.rows, training.settings.informative
    reader = Reader(graph, flagged_codes(graph, rows) if informative else np.zeros(0, int), informative)
    if Trees.suits(training, pairs):
        reader = screened(reader, training)
    worth = ((scores**2).sum(1) / (np.nansum(targets.deviations**2, 0) + 1e-9)).max(1).astype(float) + 1e-9
    inputs = reader(rows)
    inputs = inputs._replace(absence=-inputs.absence)
    stage = Stage(training, targets, pairs, reader, worth, [inputs], [Scores.of(rows, scores)])
    if not informative and len(rows.blocks) > 1:
        copy = rows.hide(hidden := hidden_views(rows.present, worth, training.rng))
        stage.inputs.append(reader(copy)._replace(absence=np.where(hidden, 1, inputs.absence)))
        stage.scores.append(Scores.of(copy, scores * copy.present.T[..., None]))
    return stage


def fit_experts(training: Training, graph: Graph, pairs: Pairs) -> tuple[Experts, list[Scores]]:
    """The experts, and their held-out scores of each copy of the rows."""
    targets, kinds = Targets.of(training), choose_experts(training, pairs)
    # The additive model and the trees find a view's detail, so beside them its kernel can be small.
    size = landmarks(training) // (4 if Additive in kinds else 1)
    (views, scores), others, sharing = fit_views(training, targets, size), [], None
    stage = first_stage(training, graph, targets, pairs, scores)
    for kind in kinds:
        expert, stage.scores = kind.fit(stage)
        others.append(expert)
    if pairs and stage.basis is not None:
        sharing = Sharing.learn(pairs, stage.basis, stage.inputs[0].completed, training.rng)
        stage.scores = [
            copy._replace(features=sharing(targets.scale, copy.consensus(targets.scale), inputs.completed))
            for copy, inputs in zip(stage.scores, stage.inputs, strict=True)
        ]
    return Experts(stage.reader, targets.scale, targets.sets, views, tuple(others), sharing), stage.scores
