"""Moving a fitted model's intercepts to a new site's few labels."""

from dataclasses import replace

import numpy as np
from scipy.special import logsumexp, softmax

from pmtl_bayes.arrays import Array, Rows
from pmtl_bayes.models.families import families, owners
from pmtl_bayes.prediction.fitted import Fitted
from pmtl_bayes.prediction.forecast import Forecast

SHIFTS = np.sinh(np.linspace(-4, 4, 41)) / 5  # of η
# A priori a site is as likely as not to need no shift. If it does, the shift has Student's t with 4 degrees.
SLAB = (1 + SHIFTS**2 / 4) ** -2.5 * np.gradient(SHIFTS)
PRIOR = np.log(SLAB / SLAB.sum() + (np.abs(SHIFTS) < 1e-9))
MOST_CELLS = 100_000  # rows times outputs
BASE_ROWS = 50  # that the old base rates count for, in a row with no view


def recalibrated(fitted: Fitted, rows: Rows, labels: Array) -> Fitted:
    """With each output moved by its posterior mean shift, one output of a target at a time."""
    owner, here = owners(fitted.heads), Forecast.base_rates(fitted.heads, labels, np.ones(len(labels)))
    counts = (~np.isnan(labels)).sum(0)
    share, parts = counts / (counts + BASE_ROWS), []
    for family, old, new in zip(families(fitted.heads), fitted.base.parts, here.parts, strict=True):
        weights = 2 * np.stack([1 - share, share])[:, None, family.targets, None]
        parts.append(family.mix(np.stack([old, new]), weights))
    used = np.flatnonzero(rows.present.any(1) & ~np.isnan(labels).all(1))[
        : max(MOST_CELLS // len(owner), 200)
    ]
    eta, variance, parameters = fitted.predictor(rows.take(used), 2)
    shift, place = np.zeros(len(owner)), np.arange(len(owner)) - owner.searchsorted(owner)
    for j in range(place.max() + 1):
        fit = np.zeros((len(SHIFTS), len(fitted.heads)))
        for family in families(fitted.heads):
            y = labels[np.ix_(used, family.targets)]
            for k, step in enumerate(SHIFTS if (place[family.columns] == j).any() else ()):
                log_p = family.distribution(eta + shift + step * (place == j), variance, parameters).log_prob(
                    np.nan_to_num(y)
                )
                fit[k, family.targets] = np.where(np.isnan(y), 0, logsumexp(log_p, 0)).sum(0)
        shift[place == j] = (SHIFTS @ softmax(fit + PRIOR[:, None], 0))[owner[place == j]]
    shift += 0 if fitted.shift is None else fitted.shift
    return replace(fitted, base=replace(fitted.base, parts=tuple(parts)), shift=shift)
