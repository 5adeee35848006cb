"""Scores for each target on labelled rows, beside those of the base rate."""

from typing import Any

import numpy as np
import pandas as pd

from pmtl_bayes.arrays import Array
from pmtl_bayes.data.names import Name
from pmtl_bayes.data.schema import Schema
from pmtl_bayes.data.tables import as_table
from pmtl_bayes.data.targets import Target

COVERAGE = 0.9
SCORES = ("log_loss", "error", "rmse", "coverage")


def _class_scores(chances: Array, codes: Array) -> dict[str, float]:
    given = chances[np.arange(len(codes)), codes.astype(int)]
    return {
        "log_loss": -np.log(given.clip(np.finfo(float).tiny)).mean(),
        "error": (chances.argmax(1) != codes).mean(),
    }


def _number_scores(means: Array, ends: Array, values: Array) -> dict[str, float]:
    return {
        "rmse": np.sqrt(np.mean((means - values) ** 2)),
        "coverage": ((ends[:, 0] <= values) & (values <= ends[:, 1])).mean(),
    }


def _scores(model: Any, X: Any, labels: Array) -> pd.DataFrame:
    """A row of scores for each target, given the (n, T) encoded labels."""
    targets: tuple[Target, ...] = model.schema_.targets
    if any(target.classes for target in targets):
        chances = model.predict_proba(X)
    if not all(target.classes for target in targets):
        means = np.asarray(model.predict(X)).reshape(labels.shape)
        ends = model.predict_interval(X, COVERAGE)
    scores: list[dict[str, float]] = []
    for t, target in enumerate(targets):
        known = ~np.isnan(labels[:, t])
        if not known.any():
            scores.append({})
        elif target.classes:
            scores.append(_class_scores(chances[target.name].to_numpy(float)[known], labels[known, t]))
        else:
            values = target.centre + target.scale * labels[:, t]
            density = model.score(X, pd.DataFrame({target.name: values}, as_table(X).index))
            bounds = ends[target.name].to_numpy(float)[known]
            found = _number_scores(means[known, t].astype(float), bounds, values[known])
            scores.append(found | {"log_loss": -density})
    return pd.DataFrame(scores, columns=SCORES, dtype=float)


def evaluate(model: Any, X: Any, y: Any) -> pd.DataFrame:
    """Score a fitted `PartialMultiTask` on the known labels, with a row for each target.

    The columns are `kind`, `labels` (how many are known), `log_loss`, then `error` (the share of wrong
    classes) for discrete targets, and `rmse` and `coverage` (of the 90% interval) for real and count ones.
    Each score has a `base_` twin: that of the model's prediction for a row with no views.
    """
    schema: Schema = model.schema_
    labels = schema.labels(X, y)
    own, base = _scores(model, X, labels), _scores(model, schema.blank(len(labels)), labels)
    columns: dict[Name, Any] = {
        "kind": [target.kind for target in schema.targets],
        "labels": (~np.isnan(labels)).sum(0),
    }
    for score in SCORES:
        columns |= {score: own[score], f"base_{score}": base[score]}
    return pd.DataFrame(columns).set_axis(pd.Index(schema.target_names, name="target", tupleize_cols=False))
