"""Cross-validation of the whole fit, with intervals on every score."""

import warnings
from collections.abc import Iterable, Iterator
from numbers import Integral
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone

from pmtl_bayes.analysis import scores
from pmtl_bayes.analysis.censoring import concordance, middle_time, outcome_by
from pmtl_bayes.arrays import Array
from pmtl_bayes.data.cells import read_levels
from pmtl_bayes.data.completion import check_prob
from pmtl_bayes.data.names import Name, hint, show
from pmtl_bayes.data.tables import Table, as_table
from pmtl_bayes.data.targets import Target
from pmtl_bayes.data.training import Encoded, encode_training
from pmtl_bayes.errors import DataWarning, InputError
from pmtl_bayes.estimator import PartialMultiTask
from pmtl_bayes.evaluation import COVERAGE
from pmtl_bayes.inference.sampling import folds
from pmtl_bayes.inputs import Column, Features, Labels
from pmtl_bayes.options import check_options, generator
from pmtl_bayes.prediction.margins import Margin, NumberMargin, TimeMargin
from pmtl_bayes.runtime.progress import track

RESAMPLES, RESAMPLED_CELLS = 300, 3e7  # of the bootstrap: the most, and their rows times targets in all
MOST_SUBGROUPS = 100


class Validation(NamedTuple):
    """The outcome of `validate`."""

    scores: pd.DataFrame  # rows (target, metric), after any subgroup; columns estimate, lower and upper
    predictions: pd.DataFrame  # `predict_table` of each row, by the fit that left it out
    fold: pd.Series


def _times(target: Target) -> Array:
    """Where a survival target is scored: its knots, and last their middle."""
    return np.array([*target.head.knots[1:-1], middle_time(target.head)])


def _per_row(whole: Target, target: Target, margin: Margin, labels: Array) -> Array:
    """(n, ·): the log loss, then what that kind's scores need. `whole` was learned from all the rows."""
    y = np.nan_to_num(labels)
    loss = -margin.log_density(y) - target.log_jacobian(y)
    if isinstance(margin, NumberMargin):
        lower, upper = margin.interval(COVERAGE)
        return np.column_stack([loss, target.decode(margin.value()), (lower <= y) & (y <= upper)])
    return np.column_stack(
        [loss, margin.incidence(_times(whole)).sum(2) if isinstance(margin, TimeMargin) else margin.masses]
    )


def _metrics(target: Target, held: Array, y: Array, mass: Array, threshold: float) -> dict[str, float]:
    def mean(values: Array) -> float:
        return mass @ values / mass.sum()

    loss, rest = mean(held[:, 0]), held[:, 1:]
    if target.follow_up:
        outcomes = [outcome_by(target.head, y, mass, time) for time in _times(target)]
        brier = [
            w @ (happened - risk) ** 2 / w.sum() for (happened, w), risk in zip(outcomes, rest.T, strict=True)
        ]
        slope, intercept = scores.calibration(rest[:, -1], *outcomes[-1])
        ranks = {
            "concordance": concordance(y, rest.mean(1), mass),
            "auc": scores.area(rest[:, -1], *outcomes[-1]),
        }
        return ranks | {
            "brier": float(np.nanmean(brier)),
            "calibration_slope": slope,
            "calibration_intercept": intercept,
        }
    if not target.classes:
        return {
            "rmse": mean((rest[:, 0] - target.decode(y)) ** 2) ** 0.5,
            "coverage": mean(rest[:, 1]),
            "log_loss": loss,
        }
    marked = y[:, None] == np.arange(rest.shape[1])
    if rest.shape[1] > 2:
        areas = [
            scores.area(p, is_class, mass)
            for p, is_class in zip(rest.T, marked.T, strict=True)
            if is_class.any()
        ]
        return {
            "auc": float(np.mean(areas)),
            "brier": mean(((rest - marked) ** 2).sum(1)),
            "error": mean(rest.argmax(1) != y),
            "log_loss": loss,
        }
    outcome = rest[:, 1], marked[:, 1], mass
    slope, intercept = scores.calibration(*outcome)
    return {
        "auc": scores.area(*outcome),
        "average_precision": scores.average_precision(*outcome),
        "brier": mean((rest - marked)[:, 1] ** 2),
        "calibration_slope": slope,
        "calibration_intercept": intercept,
        "net_benefit": scores.net_benefit(*outcome, threshold),
        "log_loss": loss,
    }


def _fixed(target: Target) -> object:
    """A declaration under which every fold has the target's classes, causes or cap."""
    if follow_up := target.follow_up:
        return dict(
            zip(("time", "event", "entry"), follow_up.columns, strict=False),
            censored=follow_up.censored,
            causes=follow_up.causes,
        )
    options = (
        {"order": target.classes}
        if len(target.classes) > 1
        else {"cap": target.cap}
        if target.kind == "count"
        else {}
    )
    return {"kind": target.kind, **options}


def _levels(table: Table, column: Column, what: str) -> pd.Series:
    if isinstance(column, str) and (j := table.find(column)) < 0:
        raise InputError(f"{what} names {show(column)}, which is not in X{hint(column, table.names)}")
    codes, values = (
        read_levels(table, j, {})
        if isinstance(column, str)
        else read_levels(table.beside(column, what), 0, {})
    )
    return pd.Series(np.array([*values, None], object)[codes])


def _folds(data: Encoded, cv: int | str, rng: np.random.Generator) -> Array:
    if isinstance(cv, str):
        fold = pd.factorize(_levels(data.table, cv, "cv"), use_na_sentinel=False)[0]
        if data.groups is not None and pd.Series(fold).groupby(data.groups).nunique().max() > 1:
            raise InputError(
                f"a group has rows in several levels of {show(cv)}, so those cannot be held out in turn"
            )
    elif isinstance(cv, Integral) and cv > 1:
        fold = folds(len(data.labels), int(cv), data.groups, rng)
    else:
        raise InputError(
            f"cv must be a number of folds from 2, or a column whose levels are held out in turn, not {cv!r}"
        )
    if not 0 < fold.max() < MOST_SUBGROUPS:
        raise InputError(f"cv gives {fold.max() + 1} folds, and there must be from 2 to {MOST_SUBGROUPS}")
    return fold


def _subgroups(data: Encoded, X: Features, by: Column) -> Iterable[tuple[tuple[Name, ...], Array]]:
    if by is None:
        return [((), np.arange(len(data.labels)))]
    if isinstance(by, str) and by == "views" and data.table.find(by) < 0:
        names = np.array(list(map(str, data.schema.view_names)))
        levels = pd.Series([" + ".join(names[has]) or "none" for has in data.rows.present])
        levels = levels.where(levels.isin(levels.value_counts().index[:20]), "other")
    else:
        levels = _levels(as_table(X), by, "by").iloc[data.kept].reset_index(drop=True)
    if levels.nunique() > MOST_SUBGROUPS:
        raise InputError(
            f"by has {levels.nunique():,} levels, and the limit is {MOST_SUBGROUPS}; group its values"
        )
    return [((level,), rows) for level, rows in levels.groupby(levels, sort=False).indices.items()]


def _scored(
    data: Encoded, held: list[Array], rows: Array, threshold: float | None, prob: float
) -> Iterator[tuple[object, ...]]:
    """The intervals are those of a Bayesian bootstrap over groups, with the fits held fixed."""
    groups, rng = (
        np.arange(len(data.labels)) if data.groups is None else data.groups,
        np.random.default_rng(0),
    )
    for target, values, y in zip(data.schema.targets, held, data.labels.T, strict=True):
        if len(used := rows[~np.isnan(y[rows] + values[rows, 0])]):
            known, mass, member = (
                ~np.isnan(y),
                data.weights[used],
                np.unique(groups[used], return_inverse=True)[1],
            )
            cut = threshold or float(np.average(y[known] == 1, weights=data.weights[known]).clip(0.01, 0.99))
            count = int(np.clip(RESAMPLED_CELLS / len(used) / len(held), 50, RESAMPLES))
            masses = [mass, *(mass * rng.exponential(size=member.max() + 1)[member] for _ in range(count))]
            with np.errstate(all="ignore"):
                draws = pd.DataFrame(
                    [_metrics(target, values[used], y[used], weights, cut) for weights in masses]
                )
            ends = draws[1:].quantile([(1 - prob) / 2, (1 + prob) / 2])
            yield from ((target.name, metric, draws[metric][0], *ends[metric]) for metric in draws)


def validate(
    model: PartialMultiTask,
    X: Features,
    y: Labels,
    cv: int | str = 5,
    groups: Column = None,
    by: Column = None,
    sample_weight: Column = None,
    threshold: float | None = None,
    prob: float = 0.95,
) -> Validation:
    """Refit a copy of `model` on each fold's other rows, and score the held-out predictions together.

    `cv` is a number of folds, or a column such as the hospital whose levels are held out in turn. `by` splits
    the scores by a column, by a value for each row, or by the `"views"` that rows have. `threshold` is the
    risk at which net benefit is measured, by default the base rate. `prob` is that of the intervals.
    """
    for probability in (prob, threshold or prob):
        check_prob(probability)
    check_options(options := model.get_params())
    data = encode_training(X, y, groups, sample_weight, options)
    targets, table, subgroups = data.schema.targets, data.table, _subgroups(data, X, by)
    fold, labels = _folds(data, cv, generator(model.random_state)), as_table(X).beside(y, "y").take(data.kept)
    views = {view.name: list(view.listed) for view in map(data.schema.views.__getitem__, data.schema.listed)}
    twin = clone(model).set_params(views=views, targets={target.name: _fixed(target) for target in targets})
    parts, frames = [], []
    with warnings.catch_warnings(action="ignore", category=DataWarning):  # they have been given once
        for k in track(np.unique(fold), "folds", model.progress):
            train, test = np.flatnonzero(fold != k), np.flatnonzero(fold == k)
            members = None if data.groups is None else data.groups[train]
            twin.fit(table.take(train), labels.take(train), members, data.weights[train])
            new = table.take(test)
            margins, encoded = (
                twin.fitted_.margins(twin.schema_.rows(new)),
                twin.schema_.labels(new, labels.take(test)),
            )
            parts.append(list(map(_per_row, targets, twin.schema_.targets, margins, encoded.T, strict=True)))
            frames.append(twin.predict_table(new))
    back = np.argsort(np.argsort(fold, kind="stable"))
    held = [np.vstack(part)[back] for part in zip(*parts, strict=True)]
    records = [
        (*name, *record) for name, rows in subgroups for record in _scored(data, held, rows, threshold, prob)
    ]
    index = ["subgroup"] * (by is not None) + ["target", "metric"]
    frame = pd.DataFrame(records, columns=[*index, "estimate", "lower", "upper"]).set_index(index)
    return Validation(frame, pd.concat(frames).iloc[back], pd.Series(fold, table.index, name="fold"))
