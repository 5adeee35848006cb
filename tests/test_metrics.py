"""Exam-Acc and one-error, by hand and against scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import hamming_loss, recall_score

from pmtl_bayes import InputError
from pmtl_bayes.metrics import exam_accuracy, one_error


def frame(chances, classes=(0, 1)):
    both = np.stack([1 - np.array(chances), chances], -1).reshape(len(chances), -1)
    return pd.DataFrame(both, 10 + np.arange(len(both)), pd.MultiIndex.from_product([list("abc"), classes]))


PROBA = frame([[0.9, 0.6, 0.1], [0.2, 0.3, 0.4], [0.8, 0.1, 0.7], [0.5, 0.5, 0.5]], ("no", "yes"))
CELLS = [["yes", "no", "yes"], ["no", "no", "no"], [None, "no", "yes"], [None, None, None]]
Y = pd.DataFrame(CELLS, PROBA.index, list("abc"))


@pytest.mark.parametrize("y", [Y, Y.iloc[::-1, ::-1], Y.astype("category"), Y.to_numpy()])
def test_by_hand_with_unknown_labels(y):
    assert exam_accuracy(y, PROBA) == pytest.approx((1 / 3 + 1 + 1) / 3)
    assert exam_accuracy(y, PROBA, "recall") == pytest.approx((1 / 2 + 1) / 2)
    assert one_error(y, PROBA) == pytest.approx(1 / 3)


def test_both_readings_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    chances, y = (
        rng.random((50, 3)),
        rng.integers(2, size=(50, 3)) | np.eye(3, dtype=int)[rng.integers(3, size=50)],
    )
    assert exam_accuracy(y, frame(chances)) == pytest.approx(1 - hamming_loss(y, chances > 0.5))
    assert exam_accuracy(y, frame(chances), "recall") == pytest.approx(
        recall_score(y, chances > 0.5, average="samples")
    )


def test_other_targets_and_those_that_do_not_apply_are_left_out():
    proba = PROBA.copy()
    proba[[("grade", level) for level in "xyz"]] = 1 / 3
    proba.loc[11] = np.nan
    assert one_error(Y, proba) == 0


@pytest.mark.parametrize(
    ("y", "proba", "reading", "message"),
    [
        (Y, Y, "labels", "as predict_proba returns"),
        (Y, PROBA, "all", "reading must be"),
        (Y[["a", "b"]], PROBA, "labels", "lacks the target"),
        (Y.reset_index(drop=True), PROBA, "labels", "same id"),
        (np.zeros((3, 3)), PROBA, "labels", "shape"),
        (Y.replace("yes", "Y"), PROBA, "labels", "has the classes"),
        (Y.replace("yes", "no"), PROBA, "recall", "no positive label"),
        (Y, PROBA.iloc[3:], "labels", "no known label"),
        (Y, PROBA.iloc[:, :1], "labels", "two classes"),
    ],
)
def test_bad_input_is_named(y, proba, reading, message):
    with pytest.raises(InputError, match=message):
        exam_accuracy(y, proba, reading)
