"""Plots of why a model predicts what it does, and how surely."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from pmtl_bayes.analysis.sample import some_rows
from pmtl_bayes.data.names import Name, expand, show
from pmtl_bayes.data.tables import Table, Tabular
from pmtl_bayes.errors import InputError
from pmtl_bayes.estimator import PartialMultiTask
from pmtl_bayes.options import target_position
from pmtl_bayes.plots.canvas import BLUE, GREY, ORANGE, canvas, captions, finished, room
from pmtl_bayes.prediction.effects import Feature
from pmtl_bayes.prediction.explanation import in_units

ROWS, RISKS, BARS, CONTRASTS = 20_000, 100, 15, 6


def risks(model: PartialMultiTask, X: Tabular, target: Name, prob: float = 0.9) -> Figure:
    """The probability of a target's last class and its interval, for a sample of rows in order of risk."""
    chosen = model.schema_.targets[target_position(model.schema_, target)]
    if not chosen.classes:
        raise InputError(f"target {show(target)} has no classes, and so no risk")
    table, key = some_rows(model.schema_, X, RISKS), (chosen.name, chosen.classes[-1])
    risk, ends = model.predict_proba(table), model.predict_proba_interval(table, prob)
    values = np.column_stack([risk[key], ends[*key, "lower"], ends[*key, "upper"]])
    risk, lower, upper = values[values[:, 0].argsort()].T
    figure = canvas(6.5, 3.6)
    axes = figure.add_subplot(
        xlabel="rows, in order of risk", ylabel=f"chance of {captions([key[1]])[0]}", xticks=[]
    )
    axes.vlines(range(len(risk)), lower, upper, color=BLUE, alpha=0.35)
    axes.plot(risk, ".", color=BLUE, markersize=4)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return finished(figure, f"The risks of {captions([target])[0]}, with {prob:.0%} intervals")


def _changes(
    model: PartialMultiTask, table: Table, columns: object, t: int, prob: float
) -> tuple[pd.DataFrame, str]:
    """The effects on one target's mean or last class, and the label of their axis."""
    target, every = model.schema_.targets[t], model.effects(table, columns, prob)
    name = f"{target.name}={target.classes[-1]}" if len(target.classes) > 2 else target.name
    changes = every[every.index.isin([name], "target")].droplevel("target")
    return changes, f"change in {'the chance of ' * bool(target.classes)}{captions([name])[0]}"


def _most_correlated(model: PartialMultiTask, table: Table, t: int) -> list[Name]:
    """The columns whose cells go most closely with a target's predictions."""
    schema, rows = model.schema_, model.schema_.rows(table)
    predicted = in_units(schema.targets[t], model.fitted_.margins(rows)[t])[:, -1]
    sizes = {}
    for name, feature in Feature.all(schema).items():
        v, k = feature.places[0]
        cells = np.nan_to_num(rows.blocks[v][:, schema.views[v].origins == k]) * rows.present[:, [v]]
        sizes[name] = abs((predicted - predicted.mean()) @ cells).max(initial=0)
    return sorted(sizes, key=sizes.__getitem__, reverse=True)[:CONTRASTS]


def effects(
    model: PartialMultiTask, X: Tabular, target: Name, columns: object = None, prob: float = 0.9
) -> Figure:
    """A forest plot of `model.effects`: by default, of the columns most correlated with the prediction."""
    table, t = some_rows(model.schema_, X, 200), target_position(model.schema_, target)
    changes, meaning = _changes(
        model, table, _most_correlated(model, table, t) if columns is None else columns, t, prob
    )
    changes = changes.iloc[np.argsort(-changes["estimate"].abs().to_numpy(float), kind="stable")[:BARS]]
    features = Feature.all(model.schema_)
    names = [
        f"{name}: {row['to']} against {row['from']}" if features[name].levels else name
        for name, row in changes.iterrows()
    ]
    figure = canvas(4.5 + room(names or [""]), 1.2 + 0.24 * max(len(names), 3))
    axes = figure.add_subplot(xlabel=meaning)
    axes.axvline(0, color=GREY, linewidth=0.8)
    axes.hlines(range(len(names)), changes["lower"], changes["upper"], color=BLUE)
    axes.plot(changes["estimate"].to_numpy(float), range(len(names)), "o", color=BLUE)
    axes.set_yticks(range(len(names)), captions(names))
    axes.set_ylim(max(len(names), 1) - 0.5, -0.5)
    return finished(figure, f"Effects on {captions([target])[0]}, with {prob:.0%} intervals")


def effect(model: PartialMultiTask, X: Tabular, column: Name, target: Name, prob: float = 0.9) -> Figure:
    """The mean change in a prediction over a column's range, from its median or its first level."""
    features, table = Feature.all(model.schema_), some_rows(model.schema_, X, ROWS)
    feature = features[expand([column], features, "column", "the dense views")[0]]
    t = target_position(model.schema_, target)
    values = feature.levels or sorted(set(feature.quantiles(table, np.linspace(0.02, 0.98, 15).tolist())))
    if len(values) < 2:
        raise InputError(f"column {column!r} does not vary in X")
    reference = values[0 if feature.levels else len(values) // 2]
    curve, meaning = _changes(model, table, {feature.name: [reference, *values]}, t, prob)
    figure = canvas(5.5, 3.8)
    axes = figure.add_subplot(xlabel=captions([column])[0], ylabel=meaning)
    axes.axhline(0, color=GREY, linewidth=0.8)
    if feature.levels:
        axes.errorbar(
            captions(values, 14), curve["estimate"], curve["upper"] - curve["estimate"], fmt="o", color=BLUE
        )
    else:
        axes.fill_between(values, curve["lower"], curve["upper"], color=BLUE, alpha=0.18, linewidth=0)
        axes.plot(values, curve["estimate"], color=BLUE)
    return finished(figure, f"The effect of {captions([column])[0]}, with {prob:.0%} intervals")


def explanation(model: PartialMultiTask, X: Tabular, target: Name, by: str = "view") -> Figure:
    """The largest Shapley values of a single row, or their mean size over a sample of several."""
    values = model.explain(some_rows(model.schema_, X, 50), target, by).drop(columns="base")
    sizes = values.iloc[0] if len(values) == 1 else values.abs().mean()
    sizes = sizes.iloc[np.argsort(-sizes.abs().to_numpy(), kind="stable")[:BARS]]
    figure = canvas(4.5 + room(list(sizes.index)), 1.2 + 0.24 * max(len(sizes), 3))
    axes = figure.add_subplot(xlabel="contribution" if len(values) == 1 else "mean size of the contribution")
    axes.barh(range(len(sizes)), sizes, color=np.where(sizes < 0, ORANGE, BLUE))
    axes.set_yticks(range(len(sizes)), captions(sizes.index))
    axes.invert_yaxis()
    return finished(figure, f"What moves the prediction of {captions([target])[0]}")
