"""A piecewise-linear function of each column, under each output's own link, with a sparse prior."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pmtl_bayes.arrays import Array, Record
from pmtl_bayes.assembly import Training
from pmtl_bayes.inference.conjugate import mean_shift
from pmtl_bayes.inference.laplace import ROUGH_ROWS, Mode, fit_mode, weighted_gram
from pmtl_bayes.inference.sampling import design_effect
from pmtl_bayes.models.bases import KNOTS, Hinges
from pmtl_bayes.models.families import owners
from pmtl_bayes.models.mutual_information import Pairs
from pmtl_bayes.runtime.parallel import each
from pmtl_bayes.stacked.experts.base import Inputs, Scores, Stage
from pmtl_bayes.stacked.experts.ridge import PROBES
from pmtl_bayes.stacked.experts.screening import widths
from pmtl_bayes.stacked.experts.trees import MANY_OUTPUTS, Trees
from pmtl_bayes.stacked.outputs import Scale
from pmtl_bayes.stacked.subsample import further_totals

LABELS = 0.5  # the fewest for each column and output
WORK = 4e10  # rows times outputs times the square of the number of features


def features(hinges: Hinges, inputs: Inputs) -> Array:
    return np.hstack([inputs.filled, hinges(inputs.cells), inputs.flags, np.ones_like(inputs.filled[:, :1])])


def affordable_hinges(cells: Array, labelled: int) -> Hinges:
    """The finest basis that the work allows."""
    for knots in (KNOTS, (0.2, 0.5, 0.8), (0.5,), ()):
        hinges = Hinges.learn(cells[:: -(-len(cells) // 3000)], knots)
        if labelled * (size := cells.shape[1] + len(hinges.column)) ** 2 < WORK and size < len(cells):
            break
    return hinges


def further_sums(stage: Stage, hinges: Hinges, modes: dict[int, Mode]) -> dict[int, Array]:
    """Each output's `Mode.sums` over any rows beyond the sample. A group must not lie on both sides."""

    def add_up(part: Training) -> list[tuple[int, Array]]:
        phi, y = features(hinges, stage.reader(part.rows)), stage.targets.for_rows(part).linked
        squares, weights = phi**2, np.float32(np.ones(len(y)) if part.weights is None else part.weights)
        return [(c, mode.sums(phi, squares, y[:, c], weights)) for c, mode in modes.items()]

    return further_totals(stage.training, add_up)


@dataclass(frozen=True)
class Additive(Record, tag="additive"):
    hinges: Hinges
    weights: Array  # (p, C)
    probes: Array | None = None  # (p, PROBES, C): posterior draws about the weights, for a noise of 1

    name, linked = "additive", True

    @classmethod
    def suits(cls, training: Training, pairs: Pairs) -> bool:
        """It needs enough labels for its columns, or choosing those would flatter its held-out scores."""
        if len(owners(training.heads)) > MANY_OUTPUTS or not Trees.suits(training, pairs):
            return False
        width, owner = int(np.sum(widths(training))), owners(training.heads)
        labelled = (~np.isnan(training.labels)).sum(0)[owner].sum()
        return bool(LABELS * width * len(owner) <= labelled and labelled * width**2 < WORK)

    @classmethod
    def fit(cls, stage: Stage) -> tuple[Self, list[Scores]]:
        targets, first, y, mass = stage.targets, stage.inputs[0], stage.targets.linked, stage.targets.mass
        hinges, scale = affordable_hinges(first.cells, int((~np.isnan(y)).sum())), targets.scale
        phis, width, flags = (
            [features(hinges, x) for x in stage.inputs],
            first.cells.shape[1],
            first.flags.shape[1],
        )
        bent, bends = np.unique(hinges.column, return_inverse=True)
        block = np.concatenate([np.arange(width), width + bends, width + len(bent) + np.arange(flags)])
        kind = np.unique(np.repeat([0, 1, 2], [width, len(bent), flags]), return_inverse=True)[1]
        weights = np.zeros((phis[0].shape[1], y.shape[1]), "float32")
        scores, rough = [np.zeros_like(y) for _ in phis], stage.scores[0].views.sum(0)

        probes = stage.training.rng.spawn(1)[0].standard_normal((len(weights), PROBES, y.shape[1]), "float32")
        gram = weighted_gram(phis[0], mass, ROUGH_ROWS)

        known = ~np.isnan(y.T)
        learned = np.flatnonzero((known.sum(1) >= 20) & targets.learned).tolist()
        own = np.ones_like(mass) if targets.weights is None else np.float32(targets.weights)

        def labelled(c: int) -> tuple[Array | slice, Array, Array | None, float]:
            """An output's rows, their centred labels, their groups, and its design effect."""
            rows = slice(None) if known[c].all() else known[c]  # a slice makes no copy
            centred = y[rows, c] - np.average(y[rows, c], weights=mass[rows])
            groups = None if targets.groups is None else targets.groups[rows]
            return rows, centred, groups, design_effect(centred * rough[rows, c], groups)

        by_output = {c: labelled(c) for c in learned}

        def near_mode(c: int) -> Mode:
            rows, _, _, alike = by_output[c]
            return fit_mode(
                phis[0][rows], y[rows, c], scale.logistic[c], block, kind, mass[rows] / alike, gram
            )

        modes = dict(zip(learned, each(near_mode, learned), strict=True))
        more = further_sums(stage, hinges, modes) if targets.groups is None else {}

        def finish(c: int) -> None:
            rows, centred, groups, alike = by_output[c]
            seen = [phi[rows] for phi in phis]
            further = (more[c], own[rows]) if more else None
            step = modes[c].last_step(seen[0], y[rows, c], mass[rows] / alike, further)
            weights[:, c], probes[..., c] = step.weights, step.root @ probes[..., c]
            weights[-1, c] -= scale.log_odds[c]
            shift = mean_shift(centred[:, None], groups, mass[rows].sum(), mass[rows, None])[:, 0]
            shift /= np.average(centred**2, weights=mass[rows]) if scale.logistic[c] else 1
            shift *= not more  # among all the rows, one hardly moves the mean
            for score, phi, part in zip(scores, phis, seen, strict=True):
                score[:, c] = phi @ weights[:, c]
                score[rows, c] = step.held_out(part, groups) - scale.log_odds[c] + shift

        each(finish, learned)
        probes *= np.isin(np.arange(y.shape[1]), learned)
        expert = cls(hinges, weights, probes)
        stage.relevance = expert.relevance(first)
        return expert, [copy.plus(expert, score) for copy, score in zip(stage.scores, scores, strict=True)]

    def __call__(self, inputs: Inputs, scores: Scores, scale: Scale) -> Scores:
        return scores.plus(self, features(self.hinges, inputs) @ self.weights)

    def weight_noise(self, inputs: Inputs, scale: Scale) -> Array:
        """See `Assembly.weight_noise`. A target's outputs count alike."""
        assert self.probes is not None
        phi, owner = features(self.hinges, inputs), owners(scale.heads)
        chance, noise = scale.mean + scale.unlinked(phi @ self.weights), np.tensordot(phi, self.probes, 1)
        information = np.where(scale.logistic, (chance * (1 - chance) + scale.mean * (1 - scale.mean)) / 2, 1)
        by_target = (owner[:, None] == np.arange(len(scale.heads))) / np.sqrt(np.bincount(owner))
        return noise.transpose(1, 0, 2) * np.sqrt(information) @ by_target

    def relevance(self, inputs: Inputs) -> Array:
        """Each column's share of the variance that it explains, averaged over the outputs; the mean is 1."""
        width = inputs.cells.shape[1]
        explained = self.weights[:width] ** 2 * inputs.filled.var(0)[:, None]
        np.add.at(
            explained, self.hinges.column, 0.2 * self.weights[width : width + len(self.hinges.column)] ** 2
        )
        return width * (explained / (explained.sum(0) + 1e-9)).mean(1)
