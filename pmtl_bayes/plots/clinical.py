"""ROC curves and decision curves."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from pmtl_bayes.analysis import scores
from pmtl_bayes.analysis.censoring import middle_time, outcome_by
from pmtl_bayes.analysis.sample import some_labelled
from pmtl_bayes.arrays import Array
from pmtl_bayes.data.tables import Tabular
from pmtl_bayes.errors import InputError
from pmtl_bayes.estimator import PartialMultiTask
from pmtl_bayes.inputs import Labels
from pmtl_bayes.plots.canvas import GREY, canvas, captions, chosen_targets, finished
from pmtl_bayes.prediction.margins import TimeMargin

ROWS, CURVES = 20_000, 6

type Outcome = tuple[Array, Array, Array]  # risks, whether each event happened, and the rows' weights


def outcomes(
    model: PartialMultiTask, X: Tabular, y: Labels, targets: object = None
) -> Iterator[tuple[str, Outcome]]:
    """Of the binary targets, and of each survival target at the middle of its events."""
    schema = model.schema_
    table, y = some_labelled(schema, X, y, ROWS)
    labels, margins = schema.labels(table, y), model.fitted_.margins(schema.rows(table))
    for t in chosen_targets(schema, targets, len(margins)):
        margin, known, name = margins[t], ~np.isnan(labels[:, t]), captions([schema.target_names[t]], 22)[0]
        if isinstance(margin, TimeMargin):
            time = middle_time(margin.head)
            risk, name = margin.incidence(np.array([time]))[known, 0].sum(1), f"{name} by {time:.3g}"
            happened, mass = outcome_by(margin.head, labels[known, t], np.ones(known.sum()), time)
        elif schema.heads[t].kind == "binary":
            risk, happened, mass = margin.masses[known, 1], labels[known, t] == 1, np.ones(known.sum())
        else:
            continue
        if mass @ happened and mass @ ~happened:
            yield name, (risk, happened, mass)


def discrimination(model: PartialMultiTask, X: Tabular, y: Labels, targets: object = None) -> Figure:
    """ROC curves, and decision curves beside those of treating everyone."""
    if not (curves := list(outcomes(model, X, y, targets))[:CURVES]):
        raise InputError("no binary or survival target has both outcomes among these labels")
    figure = canvas(9.4, 4.4)
    roc, decision = figure.subplots(1, 2)
    roc.plot([0, 1], [0, 1], color=GREY, linewidth=0.8, linestyle="--")
    rates, thresholds = (
        [np.average(h, weights=mass) for _, (_, h, mass) in curves],
        np.linspace(0.01, 0.8, 60),
    )
    for (name, outcome), rate in zip(curves, rates, strict=True):
        true, false = scores.ranked(*outcome)
        (line,) = roc.plot(false / false[-1], true / true[-1], label=f"{name} ({scores.area(*outcome):.2f})")
        decision.plot(
            thresholds, [scores.net_benefit(*outcome, cut) for cut in thresholds], color=line.get_color()
        )
        decision.plot(
            thresholds,
            1 - (1 - rate) / (1 - thresholds),
            color=line.get_color(),
            linewidth=0.7,
            linestyle=":",
        )
    roc.set(xlabel="false positives", ylabel="true positives")
    roc.legend(frameon=False, fontsize=8.5, loc="lower right", title="AUC")
    decision.axhline(0, color=GREY, linewidth=0.8)
    decision.set(
        xlabel="risk at which to act", ylabel="net benefit", ylim=(-0.1 * max(rates), 1.05 * max(rates))
    )
    for axis in (roc.xaxis, roc.yaxis, decision.xaxis):
        axis.set_major_formatter(PercentFormatter(1))
    return finished(figure, "ROC and decision curves")
