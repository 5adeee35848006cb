"""One row's predictions as its views arrive."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from sklearn.utils.validation import check_is_fitted

from pmtl_bayes.analysis.sample import some_rows
from pmtl_bayes.analysis.summary import short
from pmtl_bayes.arrays import Array
from pmtl_bayes.data.names import Name, as_list, hint, show
from pmtl_bayes.data.schema import Schema
from pmtl_bayes.data.tables import Table, Tabular, as_table
from pmtl_bayes.data.targets import Target
from pmtl_bayes.errors import InputError
from pmtl_bayes.estimator import PartialMultiTask
from pmtl_bayes.plots.canvas import (
    BLUE,
    MOST_NAMES,
    canvas,
    captions,
    chosen_targets,
    finished,
    part_of,
    room,
)
from pmtl_bayes.prediction.forecast import intervals

PANELS, ACROSS = 8, 4
CANDIDATES = 500
STEPS = (1, 2, 5, 10)  # between ticks


def _one_row(table: Table, row: Name) -> Table:
    if row not in table.index:
        raise InputError(f"X has no row {show(row)}")
    return table.take(table.index.get_indexer_for([row])[:1])


def _steps(schema: Schema, present: Array, usual: Array, order: object) -> tuple[list[str], Array]:
    """A name for each step, and the (steps, m) views that have arrived by then."""
    views = [v for v in np.argsort(-usual, kind="stable") if present[v]]
    if order is not None:
        for name in as_list(order):
            if name not in schema.view_names:
                raise InputError(
                    f"order names {show(name)}, which is not a view{hint(name, schema.view_names)}"
                )
            if not present[schema.view_names.index(name)]:
                raise InputError(f"order names the view {show(name)}, which this row lacks")
        views = [schema.view_names.index(name) for name in as_list(order)]
    names = ["no view", *(f"+ {name}" for name in captions(schema.view_names[v] for v in views))]
    arrived = np.zeros((len(names), len(present)), bool)
    for step, v in enumerate(views, 1):
        arrived[step:, v] = True
    if len(views) > MOST_NAMES:
        rest = f"+ {len(views) - MOST_NAMES + 1} more"
        return [*names[:MOST_NAMES], rest], arrived[[*range(MOST_NAMES), -1]]
    return names, arrived


def _chance(axes: Axes, target: Target, chances: Array) -> None:
    k = len(target.classes) - 1 if target.kind == "binary" else chances[-1, : len(target.classes)].argmax()
    axes.plot(chances[:, k], range(len(chances)), color=BLUE, marker="o", markersize=3.5)
    axes.set(xlabel=f"chance of {short(target.classes[k], 16)!r}")
    axes.set_xlim(0, min(1.03, max(0.1, 1.15 * chances[:, k].max())))
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.xaxis.set_major_locator(MaxNLocator(4, steps=STEPS))


def _number(axes: Axes, target: Target, *values: Array) -> None:
    mean, lower, upper = map(target.decode, values)
    axes.fill_betweenx(range(len(mean)), lower, upper, color=BLUE, alpha=0.18, linewidth=0)
    axes.plot(mean, range(len(mean)), color=BLUE, marker="o", markersize=3.5)
    axes.set(xlabel="mean, 90% interval")
    axes.xaxis.set_major_formatter("{x:,.10g}")
    axes.xaxis.set_major_locator(MaxNLocator(3 if np.abs(upper).max() < 1e6 else 2, steps=STEPS))


def arrivals(
    model: PartialMultiTask, X: Tabular, row: Name = None, order: object = None, targets: object = None
) -> Figure:
    """The forecast for the row with the id `row`, from no view to all of its own, which come in `order`.

    By default the row is one with many views, and the commonest come first. Its id is not shown.
    """
    check_is_fitted(model)
    schema: Schema = model.schema_
    some = some_rows(schema, table := as_table(X), CANDIDATES)
    had = schema.rows(some).present
    table = some.take(had.sum(1).argmax(keepdims=True)) if row is None else _one_row(table, row)
    rows, applies = schema.rows(table), schema.applicable(table)[1][0]
    chosen = [t for t in chosen_targets(schema, targets, len(applies)) if applies[t]]
    chosen = chosen[: PANELS if targets is None else None]
    names, arrived = _steps(schema, rows.present[0], had.mean(0), order)
    forecast = model.fitted_.forecast(rows.take(np.zeros(len(names), int)).hide(~arrived))
    values, ends = forecast.values(), intervals(forecast.margins(), 0.9)
    down, across = max(-(-len(chosen) // ACROSS), 1), int(np.clip(len(chosen), 1, ACROSS))
    figure = canvas(max(2.05 * across, 4) + room(names) + 0.4, down * (0.17 * max(len(names), 6) + 0.9) + 0.4)
    panels = figure.subplots(down, across, squeeze=False, sharey=True).ravel()
    figure.set_layout_engine("constrained", hspace=0.08)
    panels[0].set_yticks(range(len(names)), names)
    panels[0].invert_yaxis()
    titles = captions(schema.target_names, 24)
    for axes, t in zip(panels, chosen, strict=False):
        target = schema.targets[t]
        if target.classes:
            _chance(axes, target, values[t])
        elif target.follow_up:
            _number(axes, target, values[t][:, 1], *ends[t].clip(max=target.follow_up.knots[-1]))
            axes.set(xlabel="restricted mean, 90% interval")
        else:
            _number(axes, target, values[t], *ends[t])
        axes.set_title(titles[t], size=9.5)
        axes.grid(axis="y", color="#eeeeee")
        axes.set_axisbelow(True)
    for axes in panels[len(chosen) :]:
        axes.remove()
    return finished(figure, f"One row, as its views arrive{part_of(len(chosen), len(applies), 'targets')}")
