"""The estimator among scikit-learn's tools."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

from pmtl_bayes import PartialMultiTask

A_COLUMN = "it wants a flat array for one target, and predict gives a table with a column per target"
EXCEPTIONS = {"check_estimator_sparse_array": A_COLUMN, "check_estimator_sparse_matrix": A_COLUMN}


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
