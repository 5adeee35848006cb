"""The law of total variance, applied to a forecast: how much is noise, the weights, and the missing views."""

import numpy as np

from pmtl_bayes.arrays import Array, Rows
from pmtl_bayes.models.likelihoods import Discrete, Family, families
from pmtl_bayes.prediction.acquisition import DRAWS, drawn_views, forecasts
from pmtl_bayes.prediction.fitted import Fitted, draws_for
from pmtl_bayes.prediction.forecast import summaries

SOURCES = ("noise", "weights", "missing views")


def between(family: Family, parts: Array) -> Array:
    """The variance of the mean label over the first axis. A class label is one-hot."""
    return parts.var(0).sum(-1) if isinstance(family, Discrete) else parts[..., 0].var(0)


def within(family: Family, parts: Array) -> Array:
    """The mean variance of the label."""
    return ((parts * (1 - parts)).sum(-1) if isinstance(family, Discrete) else parts[..., 1]).mean(0)


def shares(fitted: Fitted, rows: Rows, missing: Array, progress: bool = False) -> Array:
    """(n, T, 3) shares of the predictive variance. `missing` marks the views that each row could still get.

    The missing views' part is the variance of the forecast over draws of them. The weights' part is its
    variance over the posterior's draws, and the experts' leverage. Noise is the rest.
    """
    found = np.zeros((len(rows), len(fitted.heads), 3))
    for positions, views in drawn_views(fitted, rows, DRAWS, "uncertainty", progress):
        batch, draws = rows.take(positions), max(draws_for(fitted.heads, fitted.rows), 8)
        unrecorded = ~(batch.present | missing[positions])
        results = forecasts(fitted, batch, dict(enumerate(views)), unrecorded)
        predictor, leverage = fitted.assembly.predictor(batch, draws), fitted.assembly.leverage(batch)
        for family, part in zip(families(fitted.heads), results, strict=True):
            weights, remaining = between(family, summaries(family, predictor)), within(family, part)
            weights = np.minimum(weights + leverage[:, family.targets] * remaining, remaining)
            views_part = between(family, part) * missing[positions].any(1)[:, None]
            found[positions[:, None], family.targets] = np.stack(
                [remaining - weights, weights, views_part], -1
            )
    return found / np.maximum(found.sum(-1, keepdims=True), 1e-300)
