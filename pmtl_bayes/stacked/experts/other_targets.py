"""A kernel regression on the earlier experts' held-out predictions of all the targets."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pmtl_bayes.arrays import Record
from pmtl_bayes.assembly import Training
from pmtl_bayes.models.kernel import Basis, Regression
from pmtl_bayes.models.mutual_information import Pairs
from pmtl_bayes.stacked.experts.base import Inputs, Scores, Stage
from pmtl_bayes.stacked.experts.ridge import fit_ridge
from pmtl_bayes.stacked.outputs import Scale
from pmtl_bayes.stacked.sharing import choose_pairs

LANDMARKS = 160


@dataclass(frozen=True)
class OtherTargets(Record, tag="other_targets"):
    regression: Regression

    name, linked = "other targets", False

    @classmethod
    def suits(cls, training: Training, pairs: Pairs) -> bool:
        """Where all the targets are paired, they share what they know through the coupling or not at all."""
        count, paired = len(training.heads), choose_pairs(training.labels, training.heads, training.settings)
        return training.settings.basis != "linear" and 2 * len(paired) < count * (count - 1)

    @classmethod
    def fit(cls, stage: Stage) -> tuple[Self, list[Scores]]:
        targets, copies = stage.targets, [copy.consensus(stage.targets.scale) for copy in stage.scores]
        basis = Basis.learn(
            copies[0], 1 / np.sqrt(copies[0].std(0) + 1e-3), LANDMARKS, targets.groups, stage.training.rng
        )
        # However many the targets, their predictions span few directions, so no row is too near its landmark.
        learned = fit_ridge(replace(basis, members=basis.members[:0]), copies, targets)
        expert = cls(learned.regression)
        return expert, [
            copy.plus(expert, scores) for copy, scores in zip(stage.scores, learned.scores, strict=True)
        ]

    def __call__(self, inputs: Inputs, scores: Scores, scale: Scale) -> Scores:
        return scores.plus(self, self.regression(scores.consensus(scale)))
