"""Calibration, apart for rows with few views and with many."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from sklearn.utils.validation import check_is_fitted

from pmtl_bayes.analysis.censoring import middle_time, outcome_by
from pmtl_bayes.analysis.sample import some_labelled
from pmtl_bayes.arrays import Array
from pmtl_bayes.data.tables import Tabular
from pmtl_bayes.errors import InputError
from pmtl_bayes.estimator import PartialMultiTask
from pmtl_bayes.inputs import Labels
from pmtl_bayes.plots.canvas import BLUE, GREY, ORANGE, canvas, chosen_targets, finished
from pmtl_bayes.prediction.forecast import Forecast, intervals
from pmtl_bayes.prediction.margins import TimeMargin

ROWS, CELLS = 20_000, 400_000  # the most rows, and rows times targets
EDGES = np.array([0.03, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.97])
LEVELS = np.array([0.5, 0.6, 0.7, 0.8, 0.9, 0.95])
FEWEST = 15  # labels behind a point
STYLES = ((ORANGE, "o"), ("#1b9e77", "s"), (BLUE, "^"))

type Curve = tuple[Array, Array, Array]  # what was predicted, what was observed, and among how many


def by_views(counts: Array) -> Iterator[tuple[str, Array]]:
    """Up to three groups of about equal size, by the number of views."""
    values, times = np.unique(counts, return_counts=True)
    third = (3 * (times.cumsum() - times / 2) / len(counts)).astype(int)
    for own in (values[third == k] for k in np.unique(third)):
        span = f"{own[0]}" if len(own) == 1 else f"{own[0]} to {own[-1]}"
        members = np.isin(counts, own)
        yield f"{span} view{'' if span == '1' else 's'} ({members.sum():,} rows)", members


def class_curve(forecast: Forecast, labels: Array, members: Array) -> Curve:
    """Every class's probability against its frequency, in bins. A binary target counts once."""
    sums = np.zeros((3, len(EDGES) + 1))
    for t, chances in enumerate(forecast.values()):
        if classes := forecast.heads[t].classes:
            known, levels = members & ~np.isnan(labels[:, t]), np.arange(classes == 2, classes)
            said, seen = chances[known][:, levels].ravel(), (labels[known, t, None] == levels).ravel()
            sums += [np.bincount(np.digitize(said, EDGES), w, len(EDGES) + 1) for w in (said, seen, None)]
    for t, margin in enumerate(forecast.margins()):
        if isinstance(margin, TimeMargin):  # an event by the middle knot, weighted against censoring
            known, time = members & ~np.isnan(labels[:, t]), middle_time(margin.head)
            seen, weights = outcome_by(margin.head, labels[known, t], np.ones(known.sum()), time)
            said = margin.incidence(np.array([time]))[known, 0].sum(1)
            sums += [
                np.bincount(np.digitize(said, EDGES), w * weights, len(EDGES) + 1) for w in (said, seen, 1)
            ]
    said, seen, count = sums[:, sums[2] >= FEWEST]
    return said / count, seen / count, count


def covered(forecast: Forecast, labels: Array) -> Array:
    """(levels, n): how many of a row's numeric labels lie in their intervals."""
    inside = np.zeros((len(LEVELS), len(labels)))
    for own, level in zip(inside, LEVELS, strict=True):
        for t, (lower, upper) in intervals(forecast.margins(), level).items():
            own += (lower <= labels[:, t]) & (labels[:, t] <= upper) & (forecast.heads[t].kind != "survival")
    return inside


def _draw(axes: Axes, curves: dict[str, Curve], least: float) -> None:
    """With Wilson's 90% intervals."""
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.8, linestyle="--")
    for (name, (said, seen, count)), (colour, marker) in zip(curves.items(), STYLES, strict=False):
        shrink = 1.645**2 / count
        middle, half = seen + shrink / 2, np.sqrt(shrink * seen * (1 - seen) + shrink**2 / 4)
        axes.vlines(said, *((middle + s * half) / (1 + shrink) for s in (-1, 1)), color=colour, alpha=0.45)
        axes.plot(said, seen, color=colour, marker=marker, markersize=4, linewidth=1.2, label=name)
    if not any(len(said) for said, _, _ in curves.values()):
        axes.text(0.5, 0.6, "too few labels", ha="center", transform=axes.transAxes)
    axes.set(xlim=(least - 0.02, 1.02), ylim=(least - 0.02, 1.02))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    axes.legend(frameon=False, fontsize=8.5, loc="lower right")


def calibration(model: PartialMultiTask, X: Tabular, y: Labels, targets: object = None) -> Figure:
    """Probabilities against frequencies, and intervals against their coverage, pooled over the targets."""
    check_is_fitted(model)
    schema = model.schema_
    chosen = np.isin(np.arange(len(schema.targets)), chosen_targets(schema, targets, len(schema.targets)))
    table, y = some_labelled(schema, X, y, int(np.clip(CELLS // len(chosen), 500, ROWS)))
    labels = np.where(chosen, schema.labels(table, y), np.nan)
    if not (used := ~np.isnan(labels).all(1)).any():
        raise InputError("y has no known label to judge calibration by")
    rows, labels = schema.rows(table).take(used), labels[used]
    forecast, groups = model.fitted_.forecast(rows), dict(by_views(rows.present.sum(1)))
    discrete = np.array([head.classes > 0 for head in schema.heads])
    timed = np.array([head.kind == "survival" for head in schema.heads])
    classes, numbers = (
        (~np.isnan(labels[:, kind])).sum(1) for kind in (discrete | timed, ~discrete & ~timed)
    )
    count = int(classes.any()) + int(numbers.any())
    figure = canvas(4.4 * count + 0.6, 4.4)
    panels = iter(figure.subplots(1, count, squeeze=False)[0])
    if classes.any():
        _draw(axes := next(panels), {n: class_curve(forecast, labels, m) for n, m in groups.items()}, 0)
        axes.set(xlabel="predicted probability of a class", ylabel="how often it was the label")
    if numbers.any():
        inside, curves = covered(forecast, labels), {}
        for name, members in groups.items():
            total = np.full(len(LEVELS), numbers[members].sum())
            enough = total >= FEWEST
            curves[name] = LEVELS[enough], inside[enough][:, members].sum(1) / total[enough], total[enough]
        least = min(0.3, *(seen.min(initial=1) for _, seen, _ in curves.values()))
        _draw(axes := next(panels), curves, least)
        axes.set(xlabel="probability of the interval", ylabel="how often it held the label")
    return finished(figure, "Calibration, by number of views")
