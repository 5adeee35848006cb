"""The defaults, beside scikit-learn's models."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from pmtl_bayes import PartialMultiTask, assembly, datasets

pytestmark = pytest.mark.filterwarnings("ignore::pmtl_bayes.DataWarning")


def test_on_the_survey_it_beats_boosting_and_logistic_regression():
    survey = datasets.nhanes()
    targets = [name for name, kind in survey.targets.items() if kind == "binary"][:3]
    X, y, train = survey.X, survey.y[targets], np.arange(len(survey.X)) % 3 == 0
    chances = (
        PartialMultiTask(survey.views, missingness="informative").fit(X[train], y[train]).predict_proba(X)
    )
    peers = (
        make_pipeline(
            SimpleImputer(add_indicator=True, keep_empty_features=True),
            StandardScaler(),
            LogisticRegression(alpha=100),
        ),
        HistGradientBoostingClassifier(learning_rate=0.08, max_depth=3, max_iter=70),
    )
    coded, ratios = pd.get_dummies(X, dtype=float), []
    for name in targets:
        fit, test = train & y[name].notna(), ~train & y[name].notna()
        best = min(
            log_loss(y[name][test], p.fit(coded[fit], y[name][fit]).predict_proba(coded[test])) for p in peers
        )
        ratios.append(log_loss(y[name][test], chances[name][test]) / best)
    assert np.mean(ratios) < 1


def thresholds(n, columns, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n, columns)))
    risk = expit(2.5 * (X[0] > 0.5) - 2 * (X[1] > 0) * (X[2] > 0) + np.sign(np.sin(3 * X[3]) * X[4]) - 0.5)
    return X, 1 * (rng.random(n) < risk)


def test_a_view_may_grow_past_the_width_at_which_it_is_projected():
    (X, y), (new, truth) = thresholds(2000, 70, 0), thresholds(3000, 70, 1)
    narrow, wide = (PartialMultiTask().fit(X.iloc[:, :d], y).score(new.iloc[:, :d], truth) for d in (60, 70))
    assert wide > narrow - 0.015


def test_the_trees_learn_from_rows_beyond_the_sample(monkeypatch):
    monkeypatch.setattr(assembly, "CORE_ROWS", 2000)
    (X, y), new = thresholds(60_000, 6, 0), thresholds(5000, 6, 1)
    assert (
        PartialMultiTask().fit(X, y).score(*new)
        > PartialMultiTask().fit(X[:2000], y[:2000]).score(*new) + 0.02
    )
