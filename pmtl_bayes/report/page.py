"""One self-contained page: scores beside the base rate, the diagnosis and the plots."""

import base64
import io
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.typing import RcKeyType

from pmtl_bayes import plots
from pmtl_bayes.analysis.pointwise import training_positions
from pmtl_bayes.analysis.sample import some_labelled, some_rows
from pmtl_bayes.data.tables import Table, Tabular, as_table
from pmtl_bayes.errors import DataWarning, InputError, require_targets
from pmtl_bayes.estimator import PartialMultiTask
from pmtl_bayes.evaluation import SURVIVAL_SCORES, evaluate
from pmtl_bayes.inputs import Labels
from pmtl_bayes.io.atomic import atomic_path
from pmtl_bayes.plots.clinical import outcomes
from pmtl_bayes.prediction.effects import Feature
from pmtl_bayes.report.card import model_card
from pmtl_bayes.report.markup import render

ROWS, CELLS = 20_000, 400_000  # the most rows that are scored, and rows times targets
SVG: dict[RcKeyType, object] = {"svg.fonttype": "none", "svg.hashsalt": "pmtl", "svg.image_inline": True}


class Picture(NamedTuple):
    key: str  # of its caption in the template
    title: str
    source: str


def picture(key: str, figure: Figure) -> Picture:
    """As SVG whose text stays text, so that the browser finds a font for every script."""
    with matplotlib.rc_context(SVG), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        figure.savefig(image := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    return Picture(key, figure.get_suptitle(), base64.b64encode(image.getvalue()).decode())


def pictures(model: PartialMultiTask, X: Table, y: Table) -> Iterator[Picture]:
    yield picture("calibration", plots.calibration(model, X, y))
    if any(outcomes(model, X, y)):
        yield picture("discrimination", plots.discrimination(model, X, y))
    yield picture("missing", plots.missing_views(model, X))
    yield picture("weights", plots.view_weights(model))
    yield picture("worth", plots.view_worth(model, X))
    if len(model.schema_.views) > 1:
        yield picture("graph", plots.view_graph(model, X))
    if model.fitted_.dependence is not None and len(model.fitted_.dependence.correlated):
        yield picture("residuals", plots.residual_correlations(model))
    yield picture("embedding", plots.embedding(model, X, y))
    with suppress(InputError):  # of a model that has no factors
        yield picture("factors", plots.variance_explained(model, X))
    yield picture("arrivals", plots.arrivals(model, X))
    first = model.schema_.targets[0]
    if first.classes:
        yield picture("risks", plots.risks(model, X, first.name))
    if Feature.all(model.schema_):
        yield picture("effects", plots.effects(model, X, first.name))
    yield picture("explanation", plots.explanation(model, some_rows(model.schema_, X, 20), first.name))


def score_table(scores: pd.DataFrame) -> pd.DataFrame:
    """As text, with the base rate's score in brackets, and without the columns that no target has."""

    def paired(name: str, written: Callable[[float], str]) -> list[str]:
        pairs = zip(scores[name], scores[f"base_{name}"], strict=True)
        return ["" if np.isnan(own) else f"{written(own)} ({written(base)})" for own, base in pairs]

    gains = scores["base_log_loss"] - scores["log_loss"]
    table = pd.DataFrame(
        {
            "target": list(map(str, scores.index)),
            "kind": list(scores["kind"]),
            "labels": [f"{count:,}" for count in scores["labels"]],
            "log loss": paired("log_loss", "{:.3f}".format),
            "gain": ["" if np.isnan(gain) else f"{gain:+.3f}" for gain in gains],
            "error": paired("error", "{:.1%}".format),
            "RMSE": paired("rmse", lambda value: f"{value:,.0f}" if 100 <= value < 1e9 else f"{value:.3g}"),
            "90% coverage": paired("coverage", "{:.0%}".format),
        }
        | {name.capitalize(): paired(name, "{:.3f}".format) for name in SURVIVAL_SCORES if name in scores}
    )
    return table.loc[:, (table != "").any()]


def write_report(model: PartialMultiTask, X: Tabular, y: Labels, path: str | os.PathLike[str]) -> None:
    """See `PartialMultiTask.report`. The page holds no row's id."""
    schema, whole = model.schema_, as_table(X)
    require_targets(schema.targets)
    with atomic_path(path) as draft:
        X, y = some_labelled(schema, whole, y, int(np.clip(CELLS // len(schema.targets), 500, ROWS)))
        if np.isnan(schema.labels(X, y)).all():
            raise InputError("y has no known label to score")
        rows = schema.rows(whole).take(slice(ROWS))  # any warning about the data comes here, once
        seen = training_positions(model, rows)[rows.present.any(1)] >= 0
        with warnings.catch_warnings(action="ignore", category=DataWarning):
            scores = evaluate(model, X, y)
            page = render(
                "page.html",
                model,
                scores=score_table(scores),
                better=int((scores["log_loss"] < scores["base_log_loss"]).sum()),
                scored=int(scores["log_loss"].count()),
                card=model_card(model, rows),
                rows=len(X),
                all_rows=len(whole),
                seen=None if model._training_rows is None else seen.sum() / max(len(seen), 1),
                pictures=list(pictures(model, X, y)),
            )
        draft.write_text(page, "utf-8")
