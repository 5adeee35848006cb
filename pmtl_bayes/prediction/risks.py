"""Credible intervals for probabilities.

On the scale of log odds a probability is taken to be normal. Its variance is that over the
posterior's draws, or what the weights that are integrated out leave unknown, whichever is greater. Both rest
on the same labels, so their sum would count those twice.
"""

import numpy as np
from scipy.special import expit, logit, ndtri

from pmtl_bayes.arrays import Array, Rows
from pmtl_bayes.models.families import owners
from pmtl_bayes.prediction.fitted import Fitted, batches

DRAWS = 64
EDGE = 1e-9


def _ends(fitted: Fitted, rows: Rows, prob: float) -> dict[int, Array]:
    blank, ends = ~rows.present.any(1), {}
    drawn, leverage = (
        fitted.by_draw(fitted.predictor(rows, DRAWS), blank),
        (fitted.assembly.weight_noise(rows) ** 2).mean(0),
    )
    between = np.zeros(leverage.shape)
    if rows.site is not None:  # a new site's own intercept is unknown too
        scale, owner = fitted.assembly.posterior.thinned(DRAWS)["site_scale"], owners(fitted.heads)
        between += np.outer(rows.site < 0, np.bincount(owner, (scale**2).mean(0)) / np.bincount(owner))
    labelled = np.full(len(drawn), fitted.rows) if fitted.labelled is None else fitted.labelled
    for t, (margin, base) in enumerate(zip(fitted.margins(rows), fitted.base.margins(), strict=True)):
        if classes := fitted.heads[t].classes:
            logits = logit(drawn[t].masses.reshape(-1, len(rows), classes).clip(EDGE, 1 - EDGE))
            p, share = (
                margin.masses.clip(EDGE, 1 - EDGE),
                np.where(blank, 1 / max(labelled[t], 1), leverage[:, t]),
            )
            # A label says most about its log odds where they are even, and neighbours lend each other some.
            information = np.where(
                blank[:, None], p * (1 - p), (p * (1 - p) + base.masses * (1 - base.masses)) / 2
            )
            half = ndtri((1 + prob) / 2) * np.sqrt(
                np.maximum(logits.var(0), share[:, None] / information) + between[:, [t]]
            )
            ends[t] = expit(logit(p)[..., None] + half[..., None] * [-1, 1])
    return ends


def probability_ends(fitted: Fitted, rows: Rows, prob: float) -> dict[int, Array]:
    """By discrete target, (n, classes, 2)."""
    parts = [
        _ends(fitted, rows.take(part), prob)
        for part in batches(len(rows), DRAWS * 4 * len(owners(fitted.heads)))
    ]
    return {t: np.concatenate([part[t] for part in parts]) for t in parts[0]}
