"""How much noisier or quieter a number is in this row than in most: trees on the size of its residuals.

They read the row's cells and gaps. Besides the training rows they learn from copies with views and cells
hidden, so that a gap widens an interval even if no training row had it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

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

COPIES, FOLDS, FEWEST = 1500, 3, 30
GROWTH = Growth(depth=3, sample=1500, prior=3.0, least_gain=6.0)
# The trees predict z² / (1 + z²), which no outlier can sway. This is its mean for a normal z of each variance.
VARIANCES, (_NODES, _WEIGHTS) = np.geomspace(1e-3, 1e3, 49), hermegauss(120)
SIZES = (1 - 1 / (1 + VARIANCES[:, None] * _NODES**2)) @ _WEIGHTS / _WEIGHTS.sum()


def _normal_scores(forecast: Forecast, labels: Array, rng: np.random.Generator) -> Array:
    """(n, numeric targets): randomised quantile residuals, NaN where the label is unknown."""
    scores = []
    for margin, y in zip(forecast.margins(), labels.T, strict=True):
        if isinstance(margin, NumberMargin):
            lower, upper = margin.member.span(np.nan_to_num(y))
            scores.append(
                ndtri((lower + rng.random(len(y)) * (upper - lower)).clip(1e-15, 1 - 1e-15)) + 0 * y
            )
    return np.column_stack(scores)


def _moved(held_out: Forecast, before: Forecast, after: Forecast) -> tuple[Forecast, Array]:
    """The held-out forecast, changed as hiding changed the fitted one, and that change in squared sds."""
    parts, changes = list(held_out.parts), np.zeros((len(held_out), len(held_out.heads)))
    for i, family in enumerate(families(held_out.heads)):
        if isinstance(family, Numeric):
            old, new = before.parts[i], after.parts[i]
            parts[i] = parts[i] * (new / (old + 1e-30))
            if family.kind == "real":
                parts[i][..., 0] = held_out.parts[i][..., 0] + new[..., 0] - old[..., 0]
            changes[:, family.targets] = (new - old)[..., 0] ** 2 / new[..., 1]
    return replace(held_out, parts=tuple(parts)), changes


def _table(cells: Array, present: Array, loss: Array) -> Array:
    gaps = np.isnan(cells)
    return np.hstack([filled(cells), ~present, gaps.mean(1, keepdims=True), gaps @ loss], dtype="float32")


@dataclass(frozen=True)
class Spread(Record, tag="spread"):
    targets: Array
    loss: Array  # (cells, targets): about how much variance each gap adds
    forest: Forest
    start: Array  # (targets,) the trees' constant
    level: Array  # (targets,) keeps the mean squared residual as it was

    @classmethod
    def learn(
        cls, training: Training, graph: Graph, held_out: Forecast, forecast: Callable[[Rows], Forecast]
    ) -> Spread | None:
        """`held_out` is the forecast of the training rows. None means that nothing was found."""
        rng, rows, n = training.rng, training.rows, len(training)
        targets = np.sort(
            np.concatenate([[], *(f.targets for f in families(training.heads) if isinstance(f, Numeric))])
        ).astype(int)
        labelled = np.flatnonzero(~np.isnan(training.labels[:, targets]).all(1) & rows.present.any(1))
        if len(labelled) < FEWEST:
            return None
        z, cells, present = (
            _normal_scores(held_out, training.labels, rng),
            graph.leading(graph.encode(rows)),
            rows.present,
        )
        source, loss = np.arange(n), np.zeros((cells.shape[1], len(targets)), "float32")
        if not training.settings.informative:
            chosen = np.resize(labelled, min(COPIES, 3 * len(labelled), n))
            some, hidden = rows.take(chosen), hidden_views(present[chosen], np.ones(present.shape[1]), rng)
            by_view = (rng.random((len(chosen), 1)) < 0.3) & (present.shape[1] > 1)
            copy = without_cells(
                some.hide(hidden & by_view), ~by_view * rng.uniform(0, 0.4, by_view.shape), rng
            )
            moved, changes = _moved(held_out.take(chosen), forecast(some), forecast(copy))
            z = np.vstack([z, _normal_scores(moved, training.labels[chosen], rng)])
            cells, present = (
                np.vstack([cells, graph.leading(graph.encode(copy))]),
                np.vstack([present, copy.present]),
            )
            lost = (np.isnan(cells[n:]) & ~np.isnan(cells[chosen]) & ~by_view).astype("float32")
            loss = np.linalg.solve(
                lost.T @ lost + 3 * np.eye(len(loss)), lost.T @ changes[:, targets].clip(max=200)
            ).clip(0)
            source = np.append(source, chosen)
        z[~present.any(1)] = np.nan
        sizes, mass = (z**2 / (1 + z**2)).astype("float32"), training.mass[source]
        start = logit((mass[:n] @ filled(sizes[:n]) + 0.3) / (mass[:n] @ ~np.isnan(sizes[:n]) + 1)).astype(
            "float32"
        )
        links = start, np.broadcast_to(start, sizes.shape), np.ones(len(targets), bool)
        fold = folds(n, FOLDS, training.groups, rng)[source]
        forest, added = boost(_table(cells, present, loss), sizes, *links, fold, mass, GROWTH, rng)
        if not len(forest.output):
            return None
        squares = filled(z[:n] ** 2) * mass[:n, None]
        level = (squares / np.interp(expit(start + added[:n]), SIZES, VARIANCES)).sum(0) / (
            squares.sum(0) + 1e-9
        )
        return cls(targets, loss.astype("float32"), forest, start, np.where(level > 0, level, 1))

    def __call__(self, graph: Graph, rows: Rows, count: int) -> Array:
        """(n, count): the factor on the variance of each of the targets."""
        table = _table(graph.leading(graph.encode(rows.precise())), rows.present, self.loss.astype(float))
        factors, sizes = (
            np.ones((len(rows), count)),
            expit(self.start + self.forest(table, len(self.targets))),
        )
        factors[:, self.targets] = self.level * np.interp(sizes, SIZES, VARIANCES)
        return factors
