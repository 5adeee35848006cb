"""Scores for each target on labelled rows, beside those of the base rate."""

import numpy as np
import pandas as pd

from pmtl_bayes.analysis.censoring import concordance, outcome_by
from pmtl_bayes.arrays import Array
from pmtl_bayes.data.tables import Tabular
from pmtl_bayes.data.targets import Target
from pmtl_bayes.data.weights import read_weights
from pmtl_bayes.inputs import Column, Labels
from pmtl_bayes.methods.state import State
from pmtl_bayes.prediction.margins import Margin, NumberMargin, TimeMargin

COVERAGE = 0.9
SCORES = ("log_loss", "error", "rmse", "coverage")
SURVIVAL_SCORES = ("brier", "concordance")


def survival_scores(margin: TimeMargin, labels: Array, mass: Array) -> dict[str, float]:
    """The Brier score is the mean over the inner knots, which are quantiles of the event times."""
    times = np.array(margin.head.knots[1:-1] or [margin.head.knots[-1] / 2])
    risks, brier = margin.incidence(times).sum(2), []
    for time, risk in zip(times, risks.T, strict=True):
        happened, weights = outcome_by(margin.head, labels, mass, time)
        brier += [weights @ (happened - risk) ** 2 / weights.sum()] if weights.any() else []
    return {
        "brier": float(np.mean(brier)) if brier else np.nan,
        "concordance": concordance(labels, risks.mean(1), mass),
    }


def target_scores(target: Target, margin: Margin, labels: Array, mass: Array) -> dict[str, float]:
    """Of one target, whose encoded labels are NaN where unknown."""
    mass, y = mass * ~np.isnan(labels), np.nan_to_num(labels)
    if not mass.any():
        return {}
    losses = {"log_loss": -margin.log_density(y) - target.log_jacobian(y)}
    if isinstance(margin, NumberMargin):
        lower, upper = margin.interval(COVERAGE)
        losses |= {
            "rmse": (target.decode(margin.value()) - target.decode(y)) ** 2,
            "coverage": (lower <= y) & (y <= upper),
        }
    elif target.classes:
        losses["error"] = margin.value()[:, : len(target.classes)].argmax(1) != y
    scores = {
        name: np.average(loss, weights=mass) ** (0.5 if name == "rmse" else 1)
        for name, loss in losses.items()
    }
    return scores | (survival_scores(margin, y, mass) if isinstance(margin, TimeMargin) else {})


def evaluate(model: State, X: Tabular, y: Labels, sample_weight: Column = None) -> pd.DataFrame:
    """Score a fitted `PartialMultiTask` on the known labels, with a row for each target.

    The columns are `kind`, `labels` (how many are known), `log_loss`, then `error` (the share of wrong
    classes) for discrete targets, `rmse` and `coverage` (of the 90% interval) for real and count ones, and
    `brier` and `concordance` where there is a survival target. Each score has a `base_` twin: that of the
    model's prediction for a row with no views.
    """
    table, rows = model._read(X)
    schema, fitted = model.schema_, model.fitted_
    labels, mass = schema.labels(table, y), read_weights(table, sample_weight)
    names = SCORES + SURVIVAL_SCORES * any(target.follow_up is not None for target in schema.targets)
    scored, base = (
        pd.DataFrame(
            [target_scores(*each, mass) for each in zip(schema.targets, f.margins(), labels.T, strict=True)],
            columns=names,
            dtype=float,
        )
        for f in (fitted.forecast(rows), fitted.base.take(np.zeros(len(rows), int)))
    )
    columns = {"kind": [target.kind for target in schema.targets], "labels": (~np.isnan(labels)).sum(0)}
    for name in names:
        columns |= {name: scored[name], f"base_{name}": base[name]}
    return pd.DataFrame(columns).set_axis(pd.Index(schema.target_names, name="target", tupleize_cols=False))
