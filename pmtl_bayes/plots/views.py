"""Plots about the views: their weights, their worth, and how well each predicts the others."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from sklearn.utils.validation import check_is_fitted

from pmtl_bayes.analysis.quantities import weights
from pmtl_bayes.analysis.sample import some_rows
from pmtl_bayes.arrays import Array, Rows
from pmtl_bayes.data.tables import Tabular
from pmtl_bayes.estimator import PartialMultiTask
from pmtl_bayes.models.bases import dense
from pmtl_bayes.plots.canvas import (
    BLUE,
    MOST_NAMES,
    canvas,
    captions,
    chosen_targets,
    finished,
    heat_map,
    largest,
    part_of,
    percent,
    room,
)
from pmtl_bayes.prediction.fitted import Fitted

MOST_VIEWS, MOST_FACTORS = 24, 15
WORTH_VIEWS = 3000  # rows times views
GRAPH_ROWS, FEWEST_SHARED = 500, 10


def _by_target(table: pd.DataFrame, chosen: list[int]) -> tuple[pd.DataFrame, str]:
    """The chosen rows and the largest columns, and words for what is left out."""
    shown = table.iloc[chosen]
    shown = shown.iloc[:, largest(shown.mean(), MOST_VIEWS)]
    sizes = zip(shown.shape, table.shape, ("targets", "views"), strict=True)
    return shown, "".join(part_of(*size) for size in sizes).replace(") (", ", ")


def view_weights(model: PartialMultiTask, targets: object = None) -> Figure:
    """The posterior of δ: a heat map if it differs by target, and otherwise bars with 90% intervals."""
    check_is_fitted(model)
    schema, draws = model.schema_, model.fitted_.assembly.posterior.thinned(1000)["delta"]
    order = [*schema.listed, *range(len(schema.views), draws.shape[-1])]
    table, draws = weights(model).iloc[:, order], draws[..., order]
    chosen = chosen_targets(schema, targets, MOST_NAMES)
    if model.preset is None and len(chosen) > 1:
        shown, left_out = _by_target(table, chosen)
        return finished(heat_map(shown, "δ", percent)[0], f"Weight of each view and expert{left_out}")
    mean = table.iloc[chosen[0]]
    kept = largest(mean)
    ends = np.quantile(draws if model.preset else draws[:, chosen[0]], [0.05, 0.95], axis=0)[:, kept]
    figure = canvas(5 + room(list(mean.index[kept])), 1.2 + 0.26 * len(kept))
    axes = figure.add_subplot(xlabel="δ, with its 90% interval" if len(draws) > 1 else "δ")
    axes.barh(range(len(kept)), mean.iloc[kept], color=BLUE, alpha=0.7)
    axes.hlines(range(len(kept)), *ends, color="black", linewidth=1.2)
    axes.set_yticks(range(len(kept)), captions(mean.index[kept]))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.invert_yaxis()
    what = "view" if model.preset else "view and expert"
    return finished(figure, f"Weight of each {what}{part_of(len(kept), len(mean), 'shown')}")


def view_worth(model: PartialMultiTask, X: Tabular, targets: object = None) -> Figure:
    """`model.view_worth` on a sample of the rows: what each view adds to the others that a row has."""
    check_is_fitted(model)
    chosen = chosen_targets(model.schema_, targets, MOST_NAMES)
    rows = some_rows(model.schema_, X, int(np.clip(WORTH_VIEWS // len(model.schema_.views), 40, 300)))
    shown, left_out = _by_target(1000 * model.view_worth(rows).T, chosen)
    figure = heat_map(shown, "millinats", lambda value: f"{value:.0f}" if value >= 9.5 else f"{value:.1f}")[0]
    return finished(figure, f"Information that each view adds{left_out}")


def explained(fitted: Fitted, rows: Rows, views: Array) -> Array:
    """The R² of each of some views, imputed from each other one alone. NaN where few rows have both."""
    found = np.full((len(views), len(views)), np.nan)
    for i, source in enumerate(views):
        having = rows.take(rows.present[:, source])
        if len(having) < FEWEST_SHARED:
            continue
        others = np.broadcast_to(np.arange(len(rows.blocks)) != source, having.present.shape)
        means = fitted.complete(having.hide(others)).mean
        for j, view in enumerate(views):
            if view != source and (both := having.present[:, view]).sum() >= FEWEST_SHARED:
                truth = np.ma.masked_invalid(dense(having.blocks[view][both]))
                if (total := ((truth - truth.mean(0)) ** 2).sum()) > 1e-9:
                    found[i, j] = 1 - ((truth - means[view][both]) ** 2).sum() / total
    return found


def view_graph(model: PartialMultiTask, X: Tabular) -> Figure:
    """The graph as a matrix: how much of each view's variance is explained by each other view alone."""
    check_is_fitted(model)
    schema = model.schema_
    rows = schema.rows(some_rows(schema, X, GRAPH_ROWS))
    views = np.array(schema.listed)[largest(rows.present.sum(0)[schema.listed], MOST_VIEWS)]
    names = [str(schema.view_names[v]) for v in views]
    table = pd.DataFrame(explained(model.fitted_, rows, views).clip(0), names, names)
    figure, axes = heat_map(table, "R²", percent, top=1)
    axes.set(xlabel="imputed view", ylabel="from this view alone")
    return finished(figure, f"The view-to-view graph{part_of(len(views), len(schema.views), 'views')}")


def variance_explained(model: PartialMultiTask, X: Tabular) -> Figure:
    """The share of each view that each of a preset's leading factors explains."""
    shares = model.variance_explained(some_rows(model.schema_, X, 2000))
    shown = shares.iloc[largest(shares.sum(axis=1).to_numpy(), MOST_VIEWS), :MOST_FACTORS]
    figure, _ = heat_map(shown, "variance explained", percent)
    return finished(figure, "The factors of the views" + part_of(shown.shape[1], shares.shape[1], "factors"))
