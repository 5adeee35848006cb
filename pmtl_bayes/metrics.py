"""The multi-label scores of He et al.: Exam-Acc (Eq. 17) and one-error (Eq. 18).

Each takes the labels `y` and the frame that `predict_proba` returns. The labels are the targets with two
classes, and the second class, such as 1 or True, is the positive one. Unknown labels are left out.
"""

from typing import Literal

import numpy as np
import pandas as pd

from pmtl_bayes.arrays import Array
from pmtl_bayes.data.names import Name, hint, show
from pmtl_bayes.data.tables import as_table
from pmtl_bayes.data.weights import read_weights
from pmtl_bayes.errors import InputError
from pmtl_bayes.inputs import Column, Labels


def exam_accuracy(
    y: Labels,
    proba: pd.DataFrame,
    reading: Literal["labels", "recall"] = "labels",
    sample_weight: Column = None,
) -> float:
    """The mean over rows of the share of labels that are predicted rightly, at a threshold of 1/2.

    `"labels"` counts all of a row's labels, as the paper's text says. `"recall"` counts its positive ones,
    as Eq. 17 is written, and leaves out rows that have none.
    """
    if reading not in ("labels", "recall"):
        raise InputError(f"reading must be 'labels' or 'recall', not {reading!r}")
    truth, chances = _label_sets(y, proba)
    counted = truth == 1 if reading == "recall" else ~np.isnan(truth)
    right, total = (counted & ((chances > 0.5) == truth)).sum(1), counted.sum(1)
    if not total.any():
        raise InputError("y has no positive label to recall")
    return float(
        np.average(
            right / np.maximum(total, 1), weights=(total > 0) * read_weights(as_table(proba), sample_weight)
        )
    )


def one_error(y: Labels, proba: pd.DataFrame, sample_weight: Column = None) -> float:
    """The share of rows whose most probable label is not positive. A row with no positive label counts."""
    return top_misses(*_label_sets(y, proba), read_weights(as_table(proba), sample_weight))


def top_misses(truth: Array, chances: Array, weights: Array | float = 1.0) -> float:
    """One-error from (n, T) arrays: 0, 1 or NaN for unknown, and the probabilities of 1."""
    known = ~np.isnan(truth)
    top = np.where(known, chances, -np.inf).argmax(1)
    return float(np.average(truth[np.arange(len(top)), top] == 0, weights=known.any(1) * weights))


def _label_sets(y: Labels, proba: pd.DataFrame) -> tuple[Array, Array]:
    """The two arrays that `top_misses` takes."""
    if not isinstance(proba, pd.DataFrame) or proba.columns.nlevels != 2:
        raise InputError("proba must have the columns (target, class), as predict_proba returns them")
    classes: dict[Name, list[Name]] = {}
    for target, label in proba.columns:
        classes.setdefault(target, []).append(label)
    y = _on_rows(y, proba.index, list(classes))
    pairs = {target: labels for target, labels in classes.items() if len(labels) == 2}
    truth = np.full((len(y), len(pairs)), np.nan)
    for t, (target, labels) in enumerate(pairs.items()):
        if target not in y:
            raise InputError(f"y lacks the target {show(target)}{hint(target, list(y.columns))}")
        known = y[target].notna().to_numpy()
        values = y[target].to_numpy(object)[known]
        if (strange := (values != labels[0]) & (values != labels[1])).any():
            raise InputError(
                f"target {show(target)} has the classes {labels}, not {show(values[strange][0])}"
            )
        truth[known, t] = values == labels[1]
    chances = proba.to_numpy(float)[:, proba.columns.get_indexer([(t, c[1]) for t, c in pairs.items()] or [])]
    truth[np.isnan(chances)] = np.nan  # the target does not apply
    if np.isnan(truth).all():
        raise InputError("y has no known label of a target with two classes")
    return truth, chances


def _on_rows(y: Labels, index: pd.Index, targets: list[Name]) -> pd.DataFrame:
    """y in the order of the predictions: by id if it has an index, and otherwise by position."""
    if not isinstance(y, pd.DataFrame | pd.Series):
        cells = np.asarray(y)
        if (
            cells.ndim not in (1, 2)
            or cells.shape[0] != len(index)
            or cells.size != len(index) * len(targets)
        ):
            raise InputError(
                f"y has the shape {cells.shape}, for {len(index)} rows and {len(targets)} targets"
            )
        return pd.DataFrame(cells, index, targets)
    y = pd.DataFrame(y)
    if y.index.equals(index):
        return y
    if y.index.has_duplicates or not index.isin(y.index).all():
        raise InputError("y must have each row of proba once, under the same id")
    return y.loc[index]
