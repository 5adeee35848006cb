"""Plots with a mark for each row or kind of row: the pattern of missing views, and the embedding."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from matplotlib.typing import ColorType
from sklearn.utils.validation import check_is_fitted

from pmtl_bayes.analysis.sample import some_labelled, some_rows
from pmtl_bayes.arrays import Array
from pmtl_bayes.data.names import Name
from pmtl_bayes.data.tables import Tabular
from pmtl_bayes.data.targets import Target
from pmtl_bayes.estimator import PartialMultiTask
from pmtl_bayes.inputs import Labels
from pmtl_bayes.options import target_position
from pmtl_bayes.plots.canvas import BLUE, ORANGE, canvas, captions, finished, largest, part_of, room


class Style(TypedDict):
    s: float
    linewidths: float
    alpha: float


PATTERN_ROWS, EMBEDDED_ROWS = 20_000, 1500
STRIPES = 600
MOST_COLOURS = 10
DOT: Style = {"s": 9, "linewidths": 0, "alpha": 0.75}


def missing_views(model: PartialMultiTask, X: Tabular) -> Figure:
    """Which rows have which views, with like rows side by side, and the share that has each view."""
    check_is_fitted(model)
    schema = model.schema_
    present = schema.rows(some_rows(schema, X, PATTERN_ROWS)).present
    views = largest(present.var(0))
    views = views[np.argsort(-present[:, views].mean(0), kind="stable")]
    shown, names = present[:, views], [schema.view_names[v] for v in views]
    stripes = shown[np.lexsort(~shown.T[::-1])][np.arange(STRIPES) * len(shown) // STRIPES]
    figure = canvas(7.5 + room(names), 1.3 + 0.24 * max(len(views), 3))
    axes = figure.add_subplot(xlabel="rows, sorted by their views: blue where a row has the view")
    colours, extent = ListedColormap(["#ececec", BLUE]), (0, 1, len(views) - 0.5, -0.5)
    axes.imshow(stripes.T, colours, vmin=0, vmax=1, extent=extent, aspect="auto", interpolation="none")
    axes.hlines(np.arange(1, len(views)) - 0.5, 0, 1, color="white", linewidth=2)
    axes.set_yticks(range(len(views)), captions(names))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    for v, share in enumerate(shown.mean(0)):
        axes.text(1.01, v, f"{share:.0%}", va="center", size=8.5)
    return finished(figure, f"Which rows have which views{part_of(len(views), len(schema.views), 'views')}")


def _plane(embedded: Array) -> tuple[Array, str]:
    """The two leading principal components. One alone is spread out at random."""
    centred = embedded - embedded.mean(0)
    left, lengths, _ = np.linalg.svd(centred, full_matrices=False)
    points = (left * lengths)[:, :2]
    if points.shape[1] == 2 and lengths[1] > 1e-6 * lengths[0]:
        return points, "second direction"
    return np.c_[points[:, 0], np.random.default_rng(0).random(len(points))], "random spread"


def _clearest(points: Array, labels: Array) -> int:
    """The target whose labels the plane explains best. An unknown label counts against it."""
    known = np.ma.masked_invalid(labels)
    centred = (known - known.mean(0)).filled(0)
    explained = (np.linalg.qr(points - points.mean(0))[0].T @ centred) ** 2
    return int((explained.sum(0) / (known.var(0).filled(0) + 1e-12)).argmax())


def _colour_by(figure: Figure, axes: Axes, points: Array, target: Target, labels: Array) -> None:
    known = ~np.isnan(labels)
    axes.scatter(*points[~known].T, color="#dddddd", **DOT)
    if not target.classes:
        values = (
            target.follow_up.decode(labels[known])[0] if target.follow_up else target.decode(labels[known])
        )
        low, high = np.quantile(values, [0.02, 0.98]) if known.any() else (0, 1)
        dots = axes.scatter(points[known, 0], points[known, 1], c=values, vmin=low, vmax=high, **DOT)
        figure.colorbar(dots, aspect=30)
        return
    counts = np.bincount(labels[known].astype(int), minlength=len(target.classes))
    kept = largest(counts, MOST_COLOURS)
    axes.scatter(*points[known & ~np.isin(labels, kept)].T, color="#dddddd", **DOT)
    if target.kind == "ordinal":
        colours: Sequence[ColorType] = colormaps["viridis"](np.linspace(0, 0.95, len(kept)))
    else:
        colours = (BLUE, ORANGE) if len(kept) == 2 else colormaps["tab10"](range(len(kept)))
    marks = [
        axes.scatter(*points[labels == k].T, color=colour, zorder=2 - counts[k] / len(labels), **DOT)
        for k, colour in zip(kept, colours, strict=True)
    ]
    names = captions((target.classes[k] for k in kept), 16)
    axes.legend(marks, names, frameon=False, fontsize=8, markerscale=2, loc=(1, 0.1), handletextpad=0)


def embedding(model: PartialMultiTask, X: Tabular, y: Labels | None = None, target: Name = None) -> Figure:
    """The embedding, coloured by the number of views and, given `y`, by `target` or the clearest one."""
    check_is_fitted(model)
    schema, t = model.schema_, None if target is None else target_position(model.schema_, target)
    if y is None:
        table = some_rows(schema, X, EMBEDDED_ROWS)
    else:
        table, y = some_labelled(schema, X, y, EMBEDDED_ROWS)
    rows = schema.rows(table)
    shown = rows.present.any(1) | ~rows.present.any()  # a row with no view has no place of its own
    rows = rows.take(shown)
    (points, second), count = _plane(model.fitted_.embed(rows)), 1 + (y is not None)
    figure = canvas(4.9 * count + 0.4, 4.3)
    panels = figure.subplots(1, count, squeeze=False, sharex=True, sharey=True)[0]
    dots = panels[0].scatter(*points.T, c=rows.present.sum(1), cmap="cividis_r", **DOT)
    figure.colorbar(dots, ticks=MaxNLocator(integer=True, min_n_ticks=1), aspect=30)
    panels[0].set_title("by number of views", size=9.5)
    panels[0].set_ylabel(second)
    if y is not None:
        labels = schema.labels(table, y)[shown]
        t = _clearest(points, labels) if t is None else t
        panels[1].set_title(f"by {captions(schema.target_names)[t]}", size=9.5)
        _colour_by(figure, panels[1], points, schema.targets[t], labels[:, t])
    for axes in panels:
        axes.set_xlabel("first direction")
    return finished(figure, "The embedding")
