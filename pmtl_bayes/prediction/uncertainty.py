"""The law of total variance, applied to a forecast: how much is noise, the weights, and the missing views."""

import numpy as np

from pmtl_bayes.arrays import Array, Rows
from pmtl_bayes.models.families import families
from pmtl_bayes.prediction.acquisition import DRAWS, drawn_views, forecasts
from pmtl_bayes.prediction.fitted import Fitted, draws_for

SOURCES = ("noise", "weights", "missing views")


def shares(fitted: Fitted, rows: Rows, missing: Array, progress: bool = False) -> Array:
    """(n, T, 3) shares of the predictive variance. `missing` marks the views that each row could still get.

    The missing views' part is the variance of the forecast over draws of them. The weights' part is its
    variance over the posterior's draws, and the experts' leverage. Noise is the rest.
    """
    parts = np.zeros((len(rows), len(fitted.heads), 3))
    for positions, views in drawn_views(fitted, rows, DRAWS, "uncertainty", progress):
        batch, draws = rows.take(positions), max(draws_for(fitted.heads, fitted.rows), 8)
        unrecorded = ~(batch.present | missing[positions])
        results = forecasts(fitted, batch, dict(enumerate(views)), unrecorded)
        predictor, leverage = (
            fitted.predictor(batch, draws),
            (fitted.assembly.weight_noise(batch) ** 2).mean(0),
        )
        leverage /= 1 + leverage
        for family, part in zip(families(fitted.heads), results, strict=True):
            weights, remaining = family.between(family.summary(*predictor)), family.within(part)
            weights = np.minimum(weights + leverage[:, family.targets] * remaining, remaining)
            views_part = family.between(part) * missing[positions].any(1)[:, None]
            parts[positions[:, None], family.targets] = np.stack(
                [remaining - weights, weights, views_part], -1
            )
    return parts / np.maximum(parts.sum(-1, keepdims=True), 1e-300)
