"""The estimator among scikit-learn's tools."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import clone
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_predict, cross_val_score
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

from pmtl_bayes import PartialMultiTask

A_COLUMN = "it wants a flat array for one target, and predict gives a table with a column per target"
EXCEPTIONS = {"check_estimator_sparse_array": A_COLUMN, "check_estimator_sparse_matrix": A_COLUMN}
RELATIVE = "weights are relative, so a weight of 2 is not two independent rows"
EXCEPTIONS |= {f"check_sample_weight_equivalence_on_{kind}_data": RELATIVE for kind in ("dense", "sparse")}


def test_a_clone_has_the_options_and_not_the_fit(model):
    twin = clone(model)
    assert twin.get_params() == model.get_params() and not hasattr(twin, "fitted_")


def test_a_pipeline_answers_as_its_last_step_would(model, clinic):
    steps = [("lower", FunctionTransformer(lambda X: X.rename(columns=str.lower))), ("model", clinic.make())]
    pipeline = Pipeline(steps).fit(clinic.X.rename(columns=str.upper), clinic.y)
    new = clinic.new.rename(columns=str.upper)
    np.testing.assert_array_equal(pipeline.predict_proba(new), model.predict_proba(clinic.new))
    embedded = pipeline[1:].set_output(transform="polars").transform(clinic.new)
    assert embedded.columns == list(model.transform(clinic.new)) == list(model.get_feature_names_out())
    assert pipeline.score(new, clinic.truth) == model.score(clinic.new, clinic.truth)


def test_cross_validation_and_a_search_work_with_missing_labels(clinic):
    X, y = clinic.X, clinic.y
    scores = cross_val_score(clinic.make(), X, y, cv=KFold(2), error_score="raise")
    assert scores[0] == clinic.fit(X[120:], y[120:]).score(X[:120], y[:120])
    blind = {"person": ["sex"], "labs": ["region"], "body": ["fat"]}
    search = GridSearchCV(clinic.make(), {"views": [blind, clinic.views]}, cv=2, error_score="raise").fit(
        X, y
    )
    assert search.best_params_ == {"views": clinic.views}
    assert search.best_score_ == pytest.approx(scores.mean())
    assert search.predict(clinic.new).shape == clinic.truth.shape


@pytest.mark.filterwarnings("ignore::pmtl_bayes.DataWarning", "ignore::pmtl_bayes.FitWarning")
@parametrize_with_checks([PartialMultiTask(targets="real")], expected_failed_checks=lambda _: EXCEPTIONS)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("order", [["poor", "fair", "good"], ["well", "ill"]])
def test_scorers_pair_each_probability_with_its_class(order):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": rng.normal(size=200)})
    y = pd.Series(
        np.array(order)[np.digitize(3 * X.a + rng.logistic(size=200), [-1, 2][: len(order) - 1])], name="y"
    )
    model = PartialMultiTask(targets={"y": order}).fit(X, y)
    by_name = model.predict_proba(X)["y"][sorted(order)].to_numpy()
    assert model.classes_.tolist() == sorted(order)
    assert sklearn.metrics.get_scorer("neg_log_loss")(model, X, y) == pytest.approx(-log_loss(y, by_name))
    if len(order) == 2:
        assert sklearn.metrics.get_scorer("roc_auc")(model, X, y) == roc_auc_score(y, by_name[:, 1]) > 0.8
        assert (
            roc_auc_score(y, cross_val_predict(PartialMultiTask(), X, y, cv=2, method="predict_proba")[:, 1])
            > 0.8
        )


def test_routing_passes_groups_and_requested_weights_to_fit(clinic, monkeypatch):
    given = []
    monkeypatch.setattr(PartialMultiTask, "_fit", lambda self, X, y, *rest: given.append(rest[:2]))
    monkeypatch.setattr(PartialMultiTask, "_warn_if_untrusted", lambda self: None)
    columns = {"groups": np.arange(240) // 4, "sample_weight": np.ones(240)}
    with sklearn.config_context(enable_metadata_routing=True):
        model = clinic.make().set_fit_request(sample_weight=True)
        cross_val_score(model, clinic.X, clinic.y, cv=GroupKFold(2), params=columns, scoring=lambda *_: 0)
    assert [[len(column) for column in fit] for fit in given] == [[120, 120]] * 2
