"""How targets go together: the mapping between two label sets, and residual correlations."""

import numpy as np
from matplotlib.figure import Figure

from pmtl_bayes.data.names import Name
from pmtl_bayes.estimator import PartialMultiTask
from pmtl_bayes.plots.canvas import captions, finished, heat_map, largest, percent

MOST_CLASSES = 100


def correspondence(model: PartialMultiTask, a: Name, b: Name) -> Figure:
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


def residual_correlations(model: PartialMultiTask) -> Figure:
    """How the targets go together once the features are allowed for: those that do so most."""
    table = model.residual_correlations()
    table = table.mask(np.eye(len(table), dtype=bool))
    kept = largest(table.abs().max().fillna(0))
    figure, _ = heat_map(table.iloc[kept, kept], "correlation", "{:.2f}".format, top=1, power=1, signed=True)
    return finished(figure, "Residual correlations between the targets")
