"""Scores for a censored time. Labels are those of `models.families.survival`, and all are known."""

import numpy as np

from pmtl_bayes.arrays import Array, Head
from pmtl_bayes.models.families import survival


def middle_time(head: Head) -> float:
    """About the median time of the training rows' events."""
    return float(survival.time_of(head.knots, np.array(survival.STEPS * len(head.hazards) / 2)))


def _product_limit(end: Array, happened: Array, start: Array, mass: Array) -> Array:
    """Kaplan and Meier's curve at each step, with delayed entry."""

    def tally(steps: Array, weights: Array) -> Array:
        return np.bincount(steps, mass * weights, survival.TIMES)

    at_risk = (tally(start, 1.0) - tally(end, 1.0)).cumsum() + tally(end, 1.0) - tally(start, 1.0)
    return np.cumprod(1 - tally(end, happened) / np.maximum(at_risk, 1e-12))


def outcome_by(head: Head, labels: Array, mass: Array, time: float) -> tuple[Array, Array]:
    """Whether each row had an event by `time`, and its censoring weight (Graf et al., 1999).

    Under delayed entry the weight also undoes the truncation, and a row that enters after `time` gets none.
    """
    (end, cause, start), step = (
        survival.unpack(labels.astype(int)),
        round(float(survival.steps_of(head.knots, time))),
    )
    event, happened = cause > 0, (cause > 0) & (end <= step)
    alive = np.append(1, _product_limit(end, event, start, mass))
    # Those at risk in a step, over the curve there, are those who would have been seen in it.
    at_risk = np.append(
        0, (np.bincount(start, mass, survival.TIMES) - np.bincount(end, mass, survival.TIMES)).cumsum()
    )
    at, later = np.where(happened, end, step), (start < step) & (end >= step) & ~happened
    observed = np.where(
        happened, at_risk[at] / np.maximum(alive[at], 1e-12), mass @ later / max(alive[step + 1], 1e-12)
    )
    return happened, (happened | later) * mass * mass.sum() / np.maximum(observed, 1e-12)


def concordance(labels: Array, risk: Array, mass: Array) -> float:
    """Harrell's C: how often the earlier of two comparable rows has the higher risk."""
    end, cause, start = survival.unpack(labels.astype(int))
    order, agreed, pairs = np.argsort(risk), 0.0, 0.0
    end, cause, start, risk, mass = (part[order] for part in (end, cause, start, risk, mass))
    for step in np.unique(end[cause > 0]):
        failed = (end == step) & (cause > 0)
        below = np.append(0, (mass * ((end >= step) & ~failed & (start < step))).cumsum())
        agreed += (
            mass[failed] @ sum(below[risk.searchsorted(risk[failed], side)] for side in ("left", "right")) / 2
        )
        pairs += mass[failed].sum() * below[-1]
    return float(agreed / pairs) if pairs else np.nan
