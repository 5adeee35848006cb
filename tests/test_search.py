"""The grid search."""

import numpy as np
import pandas as pd
import pytest

from pmtl_bayes import InputError, PartialMultiTask
from pmtl_bayes.search import _grid, grid_search

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(200, 4)), 1000 + np.arange(200), list("abcd"))
Y = pd.DataFrame(1 * (4 * X[["a", "b", "c"]].to_numpy() > rng.logistic(size=(200, 3))), X.index).add_prefix(
    "y"
)
GROUPS = pd.Series(np.arange(200) // 5, X.index)
MODEL = PartialMultiTask(preset="gpmt-i", inference="map")


def test_the_best_setting_on_held_out_groups_is_refitted_on_all_rows():
    model, scores, held_out = grid_search(MODEL, X, Y, GROUPS, lambda1=[0.1, 0.5], latent_size=[1, 4])
    assert list(scores["latent_size"]) == [4, 4, 1, 1]  # one direction cannot carry three labels
    assert scores["one_error"].is_monotonic_increasing
    assert scores["log_loss"].is_unique
    assert (model.latent_size, model.lambda1, model.fitted_.rows) == (4, scores["lambda1"][0], 200)
    assert list(GROUPS[held_out].value_counts()) == [5] * 10
    assert MODEL.latent_size is None


@pytest.mark.parametrize(
    ("options", "columns", "settings"),
    [({}, 900, 72), ({}, 80, 36), ({"lambda2": 0.2}, 80, 6), ({"preset": "gpmt-u"}, 80, 6)],
)
def test_the_papers_grid_is_searched_where_it_matters(options, columns, settings):
    given = dict.fromkeys(["lambda1", "lambda2", "latent_size"])
    assert len(_grid(PartialMultiTask(preset="gpmt").get_params() | options, given, columns)) == settings


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": PartialMultiTask()}, "set preset"),
        ({"lambda1": []}, "empty"),
        ({"lambda2": [0.1, -1]}, "lambda2 must be"),
        ({"criterion": "auc"}, "criterion must be"),
        ({"criterion": "one_error", "y": Y[["y0"]]}, "two or more"),
        ({"groups": 0 * GROUPS}, "none can be held out"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(InputError, match=message):
        grid_search(**{"model": MODEL, "X": X, "y": Y} | change)
