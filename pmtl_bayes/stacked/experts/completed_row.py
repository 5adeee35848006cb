"""A kernel regression on the whole row, as the graph completes it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from pmtl_bayes.arrays import Array, Record
from pmtl_bayes.assembly import Training
from pmtl_bayes.models.kernel import Basis, Regression
from pmtl_bayes.models.mutual_information import Pairs
from pmtl_bayes.stacked.experts.base import Inputs, Scores, Stage
from pmtl_bayes.stacked.experts.ridge import fit_ridge, landmarks, leverage_of, streamed_sums
from pmtl_bayes.stacked.outputs import Scale

MANY_ROWS, MOST_LANDMARKS = 50_000, 1600


def basis_size(stage: Stage) -> int:
    """Fewer landmarks beside the additive model, and more as the cube root of many rows grows."""
    size = landmarks(stage.training) * (1 if stage.relevance is None else 5 / 8)
    return int(min(size * max(stage.training.total / MANY_ROWS, 1) ** (1 / 3), MOST_LANDMARKS))


def code_scales(stage: Stage) -> Array:
    """Each code's weight in the kernel. A sparse view counts as if it were standardised."""
    scales, graph = [], stage.reader.graph
    for v, (node, block) in enumerate(zip(graph.nodes, stage.training.rows.blocks, strict=True)):
        total = node.variance.sum() + node.leftover.sum() + 1e-9
        scales.append(np.full(node.codes, np.sqrt(block.shape[1] / total) if sparse.issparse(block) else 1.0))
        if stage.relevance is not None and node.projection is None:
            scales[-1] *= (stage.relevance[stage.reader.views == v] + 0.05) ** 0.3
    return np.concatenate([*scales, np.full(len(stage.reader.flagged), 0.5)]).astype("float32")


@dataclass(frozen=True)
class CompletedRow(Record, tag="completed_row"):
    regression: Regression  # the outputs, and then the probes of its leverage

    name, linked = "completed row", False

    @classmethod
    def suits(cls, training: Training, pairs: Pairs) -> bool:
        return True

    @classmethod
    def fit(cls, stage: Stage) -> tuple[Self, list[Scores]]:
        training, targets, copies = stage.training, stage.targets, [x.completed for x in stage.inputs]
        stage.basis = Basis.learn(
            copies[0], code_scales(stage), basis_size(stage), targets.groups, training.rng
        )
        (more,) = streamed_sums(
            training,
            targets,
            [stage.basis],
            lambda part: [(stage.reader(part).completed, np.ones(len(part), bool))],
        )
        learned = fit_ridge(stage.basis, copies, targets, more, training.rng)
        expert, parts = (
            cls(learned.regression),
            zip(stage.scores, learned.scores, learned.leverage, strict=True),
        )
        return expert, [
            copy.plus(expert, scores)._replace(leverage=leverage) for copy, scores, leverage in parts
        ]

    def __call__(self, inputs: Inputs, scores: Scores, scale: Scale) -> Scores:
        outputs, probes = np.hsplit(self.regression(inputs.completed), [len(scale.mean)])
        return scores.plus(self, outputs)._replace(leverage=leverage_of(probes))
