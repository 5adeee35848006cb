"""Risk intervals, effects, explanations and validation, where a logistic regression is the true model."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn import metrics

from pmtl_bayes import PartialMultiTask, plots, validate
from pmtl_bayes.prediction.explanation import shapley_design

VIEWS = {"intake": ["age", "sex"], "lab": ["hdl"], "scan": ["noise"]}


def truth(X):
    return expit(X.age - 0.7 * X.hdl + 0.8 * (X.sex == "m") - 0.5)


def cohort(n, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n, 3)), columns=["age", "hdl", "noise"]).assign(
        sex=rng.choice(["f", "m"], n)
    )
    return X, pd.DataFrame({"sick": 1 * (rng.random(n) < truth(X))})


@pytest.fixture(scope="module")
def fitted():
    return PartialMultiTask(VIEWS).fit(*cohort(1500))


def test_risk_and_effect_intervals_cover_about_as_often_as_they_say():
    X, risks, effects = cohort(300, 99)[0], [], []
    for seed in range(12):
        model = PartialMultiTask(VIEWS).fit(*cohort(600, seed))
        ends = model.predict_proba_interval(X)["sick"][1]
        risks.append(truth(X).between(ends.lower, ends.upper).mean())
        for (_, column), row in model.effects(X, ["age", "hdl", "sex"]).iterrows():
            change = truth(X.assign(**{column: row["to"]})) - truth(X.assign(**{column: row["from"]}))
            effects.append(row.lower < change.mean() < row.upper)
    assert 0.83 < np.mean(risks) < 0.97 and np.mean(effects) > 0.75


def test_explanations_are_shapley_values(fitted):
    X = cohort(4, 1)[0].assign(hdl=[1, np.nan, -1, 0])

    def worth(views):
        return fitted.predict_proba(
            X[[c for v in views for c in VIEWS[v]]] if views else X.map(lambda _: None)
        )["sick", 1]

    exact = pd.DataFrame(0.0, X.index, list(VIEWS))
    for order in permutations(VIEWS):
        for k, view in enumerate(order):
            exact[view] += (worth(order[: k + 1]) - worth(order[:k])) / 6
    pd.testing.assert_frame_equal(
        fitted.explain(X, "sick", "view"), exact.assign(base=worth(())), atol=1e-9, check_column_type=False
    )
    by_column = fitted.explain(X, "sick")
    np.testing.assert_allclose(by_column.sum(axis=1), worth(VIEWS))
    assert by_column.hdl[1] == 0


def test_sampled_orders_are_exact_for_interactions_of_pairs():
    rng, (members, weights) = np.random.default_rng(0), shapley_design(12)
    pairs = rng.normal(size=(12, 12))
    worths = np.einsum("ki,ij,kj->k", 1.0 * members, pairs, 1.0 * members)
    np.testing.assert_allclose(worths @ weights, (pairs + pairs.T).sum(1) / 2)


def test_validation_scores_held_out_predictions(fitted):
    X, y = cohort(400)
    who, weights = np.arange(400) // 2, np.random.default_rng(0).uniform(1, 3, 400)
    result = validate(fitted, X, y, 3, groups=who, sample_weight=weights)
    scores, risk = result.scores.loc["sick"], result.predictions.sick_p_1
    for name, score in {
        "auc": metrics.roc_auc_score,
        "average_precision": metrics.average_precision_score,
        "brier": metrics.brier_score_loss,
    }.items():
        assert scores.at[name, "estimate"] == pytest.approx(score(y.sick, risk, sample_weight=weights))
    assert (scores.lower < scores.estimate).all() and (scores.estimate < scores.upper).all()
    assert scores.at["calibration_slope", "lower"] < 1 < scores.at["calibration_slope", "upper"]
    assert (result.fold.groupby(who).nunique() == 1).all()
    by_site = validate(fitted, X.assign(site=X.index % 2), y, "site", by="sex")
    assert by_site.fold.equals(pd.Series(X.index % 2)) and set(by_site.scores.index.levels[0]) == {"f", "m"}


def test_the_plots_show_those_answers(fitted):
    X, y = cohort(200, 1)
    assert (np.diff(plots.effect(fitted, X, "age", "sick").axes[0].lines[-1].get_ydata()) > 0).all()
    assert plots.explanation(fitted, X, "sick").axes[0].get_yticklabels()[0].get_text() == "intake"
    forest, changes = plots.effects(fitted, X, "sick").axes[0], fitted.effects(X)["estimate"]
    assert [label.get_text() for label in forest.get_yticklabels()][::3] == ["age", "noise"]
    np.testing.assert_allclose(sorted(forest.lines[-1].get_xdata()), sorted(changes), atol=1e-6)
    lines = np.array(plots.risks(fitted, X[:20], "sick").axes[0].collections[0].get_segments())[..., 1]
    ends = fitted.predict_proba_interval(X[:20])["sick"][1]
    np.testing.assert_allclose(np.sort(lines, 0), np.sort(ends, 0), atol=1e-6)
    area = metrics.roc_auc_score(y.sick, fitted.predict_proba(X)["sick", 1])
    assert plots.discrimination(fitted, X, y).axes[0].lines[1].get_label() == f"sick ({area:.2f})"
