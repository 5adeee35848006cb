"""The learned mapping between two label sets."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from pmtl_bayes.plots.canvas import captions, finished, heat_map, largest, percent

MOST_CLASSES = 100


def correspondence(model: Any, a: Any, b: Any) -> Figure:
    """P(class of `b` | class of `a`). Unordered classes of `a` are sorted by their likeliest class of `b`."""
    table = model.correspondence(a, b)
    shown = table.iloc[largest(table.max(axis=1), MOST_CLASSES)]
    shown = shown.iloc[:, largest(shown.max(), MOST_CLASSES)]
    if model.schema_.target(a).kind == "categorical":
        shown = shown.iloc[np.argsort(shown.to_numpy().argmax(1), kind="stable")]
    figure, axes = heat_map(shown, "probability", percent, top=1, power=1)
    given, other = captions([a, b], 26)
    axes.set(xlabel=other, ylabel=given)
    clearest = "\n(the classes that map most clearly)" if shown.shape != table.shape else ""
    return finished(figure, f"{other}, given {given}{clearest}")
