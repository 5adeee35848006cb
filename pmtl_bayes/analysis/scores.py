"""Scores of a risk against a 0/1 outcome, under weights on the rows."""

import numpy as np
from scipy.special import expit, logit

from pmtl_bayes.arrays import Array


def ranked(risk: Array, happened: Array, mass: Array) -> tuple[Array, Array]:
    """The weight of events, and of the other rows, at or above each distinct risk, from none to all."""
    level = np.unique(-risk, return_inverse=True)[1]
    return np.append(0, np.bincount(level, mass * happened).cumsum()), np.append(
        0, np.bincount(level, mass * ~happened).cumsum()
    )


def area(risk: Array, happened: Array, mass: Array) -> float:
    """Under the ROC curve."""
    true, false = ranked(risk, happened, mass)
    return float(np.trapezoid(true, false) / (true[-1] * false[-1]))


def average_precision(risk: Array, happened: Array, mass: Array) -> float:
    true, false = ranked(risk, happened, mass)
    return float(np.diff(true) @ (true / np.maximum(true + false, 1e-300))[1:] / true[-1])


def net_benefit(risk: Array, happened: Array, mass: Array, threshold: float) -> float:
    """Of treating the rows at or above the threshold, in events per row (Vickers and Elkin, 2006)."""
    return float(
        np.average((risk >= threshold) * np.where(happened, 1, -threshold / (1 - threshold)), weights=mass)
    )


def calibration(risk: Array, happened: Array, mass: Array) -> tuple[float, float]:
    """The slope of a logistic regression on the log odds, and the intercept with that slope held at 1."""
    logits, fits = logit(risk.clip(1e-9, 1 - 1e-9)), []
    for x in (np.column_stack([np.ones_like(logits), logits]), np.ones((len(logits), 1))):
        weights = np.zeros(x.shape[1])
        for _ in range(30):
            p = expit(logits + x @ weights)
            step = np.linalg.solve(
                x.T * (mass * p * (1 - p)) @ x + 1e-9 * np.eye(len(weights)), x.T @ (mass * (happened - p))
            )
            weights += step / max(np.abs(step).max(), 1)
            if np.abs(step).max() < 1e-6:
                break
        fits.append(weights[-1])
    return 1 + fits[0], fits[1]
