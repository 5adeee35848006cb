import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics

from pmtl_bayes import PartialMultiTask
from pmtl_bayes.evaluation import evaluate


@pytest.fixture(scope="module")
def case():
    """A model of two tables, its training labels, and held-out rows with some labels unknown."""
    rng, n = np.random.default_rng(0), 500
    x = rng.normal(size=n)
    X = {view: pd.DataFrame({"x": x + rng.normal(0, 0.3, n)}) for view in ("near", "far")}
    y = pd.DataFrame(
        {
            "sick": np.where(x + rng.normal(0, 0.5, n) > 0.5, "yes", "no"),
            "level": 100 + 20 * x + rng.normal(0, 10, n),
            "visits": rng.poisson(np.exp(x)),
        }
    ).mask(rng.random((n, 3)) < 0.2)
    model = PartialMultiTask(targets={"sick": "binary", "level": "real", "visits": "count"}, random_state=0)
    model.fit({view: table[:300] for view, table in X.items()}, y[:300])
    return model, y[:300], {view: table[300:] for view, table in X.items()}, y[300:]


@pytest.fixture(scope="module")
def scores(case):
    model, _, X, y = case
    return evaluate(model, X, y[::-1])


def test_scores_agree_with_scikit_learn(case, scores):
    model, _, X, y = case
    sick, level, best = y["sick"].dropna(), y["level"].dropna(), model.predict(X)
    chances = model.predict_proba(X)["sick", "yes"][sick.index]
    ends = model.predict_interval(X)["level"].loc[level.index]
    assert scores["labels"].tolist() == y.count().tolist()
    assert scores.at["sick", "log_loss"] == pytest.approx(metrics.log_loss(sick == "yes", chances), rel=1e-4)
    assert scores.at["sick", "error"] == pytest.approx(metrics.zero_one_loss(sick, best["sick"][sick.index]))
    rmse = metrics.root_mean_squared_error(level, best["level"][level.index])
    assert scores.at["level", "rmse"] == pytest.approx(rmse)
    assert scores.at["level", "coverage"] == level.between(ends["lower"], ends["upper"]).mean()


def test_log_losses_add_up_to_the_model_s_score(case, scores):
    model, _, X, y = case
    assert np.average(scores["log_loss"], weights=scores["labels"]) == pytest.approx(
        -model.score(X, y), rel=1e-4
    )


def test_the_base_is_the_training_distribution(case, scores):
    _, train, _, y = case
    rate = (train["sick"].dropna() == "yes").mean()
    expected = [
        -stats.bernoulli(rate).logpmf(y["sick"].dropna() == "yes").mean(),
        -stats.norm(*stats.norm.fit(train["level"].dropna())).logpdf(y["level"].dropna()).mean(),
    ]
    assert scores.at["sick", "base_log_loss"] == pytest.approx(expected[0], abs=0.002)
    assert scores.at["level", "base_log_loss"] == pytest.approx(expected[1], abs=0.06)  # it is recalibrated
    rmse = np.sqrt(((y["level"] - train["level"].mean()) ** 2).mean())
    assert scores.at["level", "base_rmse"] == pytest.approx(rmse, rel=0.005)
    assert (scores["log_loss"] < scores["base_log_loss"]).all()


def test_a_target_without_labels_has_no_scores(case):
    model, _, X, y = case
    scores = evaluate(model, X, y[["sick"]])
    assert scores["labels"].tolist() == [y["sick"].count(), 0, 0]
    assert scores["log_loss"].isna().tolist() == [False, True, True]
