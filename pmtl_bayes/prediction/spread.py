"""How much noisier or quieter a number is in this row than in most.

    factor on the variance = level · (trees^power + Σ loss) / (1 + Σ allowance)

The trees predict the size of held-out residuals from the row's cells. The sums run over its gaps. A gap's
loss is the mean squared change that hiding it makes in the prediction, so it widens an interval even if no
training row had it. Its allowance is what the model's own variance grows by, which the loss replaces.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import expit, logit, ndtri

from pmtl_bayes.arrays import Array, Record, Rows
from pmtl_bayes.assembly import Training
from pmtl_bayes.inference.boosting import Growth, boost
from pmtl_bayes.inference.sampling import folds
from pmtl_bayes.models.bases import filled
from pmtl_bayes.models.families import Numeric, families
from pmtl_bayes.models.trees import Forest
from pmtl_bayes.prediction.forecast import Forecast
from pmtl_bayes.prediction.margins import NumberMargin
from pmtl_bayes.stacked.completion import Graph
from pmtl_bayes.stacked.masking import hidden_views, without_cells

COPIES, FOLDS, FEWEST = 3000, 3, 30
POWERS = (1, 1.05, 1.1, 1.2, 1.35)  # early stopping leaves the trees too flat, which a power undoes
GROWTH = Growth(depth=3, rate=0.3, sample=1500, prior=40.0, least_gain=6.0)
# The trees predict z² / (1 + z²), which no outlier can sway. This is its mean for normals of each variance.
VARIANCES, (_NODES, _WEIGHTS) = np.geomspace(1e-3, 1e3, 49), hermegauss(120)
SIZES = (1 - 1 / (1 + VARIANCES[:, None] * _NODES**2)) @ _WEIGHTS / _WEIGHTS.sum()


def _normal_scores(forecast: Forecast, labels: Array, rng: np.random.Generator) -> Array:
    """(n, numeric targets): randomised quantile residuals, NaN where the label is unknown."""
    scores = []
    for margin, y in zip(forecast.margins(), labels.T, strict=True):
        if isinstance(margin, NumberMargin):
            lower, upper = margin.member.span(np.nan_to_num(y))
            level = lower + rng.random(len(y)) * (upper - lower)
            scores.append(ndtri(level.clip(1e-15, 1 - 1e-15)) + 0 * y)
    return np.column_stack(scores)


def _read(graph: Graph, rows: Rows) -> tuple[Array, Array]:
    """The trees' table, and the gaps: missing cells of the views that a row has, then missing views."""
    cells = graph.leading(graph.encode(rows))
    stray = np.isnan(cells) & rows.present.repeat([node.joint for node in graph.nodes], 1)
    return np.hstack([filled(cells), ~rows.present], dtype="float32"), np.hstack([stray, ~rows.present])


def _changes(before: Forecast, after: Forecast, by_view: Array) -> Array:
    """(2, n, T): the squared change in each mean, and the change in its variance, over the variance before.

    A count's variance moves with its mean, so its missing views are left to the model.
    """
    changes = np.zeros((2, len(before), len(before.heads)))
    for family, old, new in zip(families(before.heads), before.parts, after.parts, strict=True):
        if family.kind == "real":
            changes[..., family.targets] = (
                np.stack([(new - old)[..., 0] ** 2, (new - old)[..., 1]]) / old[..., 1]
            )
        elif isinstance(family, Numeric):
            changes[0][:, family.targets] = ~by_view * (new - old)[..., 0] ** 2 / new[..., 1]
    return changes.clip(max=200)


def _without_gaps(squares: Array, sums: Array, mass: Array) -> Array:
    """The variance of a row with no gap, over the model's, which also holds what the usual gaps add.

    A loss is measured against the model's variance, and must be put in units of this one.
    """
    weights, level = mass[:, None] * ~np.isnan(squares), np.ones(squares.shape[1])
    for _ in range(5):
        each = filled(squares) * (1 + sums[1]) / (1 + sums[0] / level)
        level = (((weights * each).sum(0) + 1) / (weights.sum(0) + 1)).clip(0.05, 1)
    return level


def _calibration(squares: Array, trees: Array, sums: Array, mass: Array) -> Array:
    """The likeliest power, the trees' mean under it, and the level that keeps the mean squared residual."""
    weights, squares = mass[:, None] * ~np.isnan(squares), filled(squares)

    def mean(values: Array) -> Array:
        return ((weights * values).sum(0) + 1e-9) / (weights.sum(0) + 1e-9)

    squares, candidates, losses = squares / mean(squares), [], []
    for power in POWERS:
        unit = mean(trees**power)
        level = mean(squares / (factor := (trees**power / unit + sums[0]) / (1 + sums[1])))
        loss = weights * (np.log(level * factor) + np.minimum(squares / (level * factor), 12))
        losses.append(loss.sum(0) + 4 * power)
        candidates.append(np.broadcast_arrays(power, unit, level))
    return np.take_along_axis(np.array(candidates), np.argmin(losses, 0)[None, None], 0)[0]


@dataclass(frozen=True)
class Spread(Record, tag="spread"):
    targets: Array
    by_gap: Array  # (2, gaps, targets): the loss and the allowance
    forest: Forest
    start: Array  # (targets,) the trees' constant
    calibration: Array  # (3, targets): see `_calibration`

    @classmethod
    def learn(
        cls, training: Training, graph: Graph, held_out: Forecast, forecast: Callable[[Rows], Forecast]
    ) -> Spread | None:
        """`held_out` is the forecast of the training rows. With too few labels there is nothing to learn."""
        rng, rows, n = training.rng, training.rows, len(training)
        targets = np.flatnonzero([head.kind in ("real", "count") for head in training.heads])
        labelled = np.flatnonzero(~np.isnan(training.labels[:, targets]).all(1) & rows.present.any(1))
        if len(labelled) < FEWEST:
            return None
        (table, gaps), source = _read(graph, rows), np.arange(n)
        by_gap = np.zeros((2, gaps.shape[1], len(targets)), "float32")
        if not training.settings.informative:
            chosen = np.resize(labelled, min(COPIES, 3 * len(labelled)))
            some, views = rows.take(chosen), len(rows.blocks)
            by_view = (rng.random((len(chosen), 1)) < 0.33) & (views > 1)
            copy = some.hide(hidden_views(some.present, np.ones(views), rng) & by_view)
            copy = without_cells(copy, ~by_view * rng.uniform(0, 0.5, by_view.shape), rng)
            more, lost = _read(graph, copy)
            by_view |= (copy.present != some.present).any(1, keepdims=True)
            lost = np.float32(lost & ~gaps[chosen]) * copy.present.any(1, keepdims=True)
            changes = _changes(forecast(some), forecast(copy), by_view)[..., targets]
            by_gap[:] = np.linalg.solve(lost.T @ lost + 3 * np.eye(lost.shape[1]), lost.T @ changes).clip(0)
            table, source = (
                np.vstack([table, more[::3]]),
                np.append(source, chosen[::3]),
            )  # so the trees meet the gaps

        squares = _normal_scores(held_out, training.labels, rng) ** 2
        squares[~rows.present.any(1)] = np.nan
        by_gap[0] /= _without_gaps(squares, np.float32(gaps) @ by_gap, training.mass)
        sums = np.float32(gaps) @ by_gap
        sizes, mass = np.float32(1 - 1 / (1 + squares * (1 + sums[1]) / (1 + sums[0]))), training.mass
        start = np.float32(logit((mass @ filled(sizes) + 0.3) / (mass @ ~np.isnan(sizes) + 1)))
        links = start, np.broadcast_to(start, sizes[source].shape), np.ones(len(targets), bool)
        fold, share = folds(n, FOLDS, training.groups, rng), mass / np.bincount(source)
        forest, added = boost(table, sizes[source], *links, fold[source], share[source], GROWTH, rng)
        trees = np.interp(expit(start + added[:n]), SIZES, VARIANCES)
        return cls(targets, by_gap, forest, start, _calibration(squares, trees, sums, mass))

    def __call__(self, graph: Graph, rows: Rows, count: int) -> Array:
        """(n, count): the factor on the variance of each of the targets."""
        (table, gaps), factors = _read(graph, rows.precise()), np.ones((len(rows), count))
        trees = np.interp(expit(self.start + self.forest(table, len(self.targets))), SIZES, VARIANCES)
        (power, unit, level), (loss, allowance) = self.calibration, gaps.astype(float) @ self.by_gap
        factors[:, self.targets] = level * (trees**power / unit + loss) / (1 + allowance)
        return factors
