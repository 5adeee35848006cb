"""Uncertainty, imputation and the next view, on a Gaussian population whose answers are known."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from pmtl_bayes import InputError, PartialMultiTask
from pmtl_bayes.prediction.acquisition import outcomes

VIEWS = {"intake": ["age"], "scan": ["mass", "echo"], "lab": ["sugar"], "quiz": ["mood"]}
COLUMNS = sum(VIEWS.values(), [])
ROOT = np.array(
    [[1, 0.5, 0.4, 0.3, 0], [0, 0.87, 0.7, 0.2, 0], [0, 0, 0.6, 0, 0], [0, 0, 0, 0.93, 0], [0] * 4 + [1]]
)
COVARIANCE, EFFECT, NOISE = ROOT.T @ ROOT, np.array([0.4, 1.0, 0, 0.5, 0]), 0.6


def population(n, seed, missing=0.3):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n, 5)) @ ROOT, columns=COLUMNS)
    risk = X @ EFFECT
    y = pd.DataFrame({"level": risk + rng.normal(0, NOISE, n), "sick": 1.5 * risk > rng.logistic(size=n)})
    y["days"] = np.minimum(rng.poisson(np.exp(1.5 + risk / 2) * rng.gamma(3, 1 / 3, n)), 14)
    for columns in list(VIEWS.values())[1:]:
        X.loc[rng.random(n) < missing, columns] = np.nan
    return X, y


def given(columns):
    """The covariance of all the columns, given some."""
    known = np.isin(COLUMNS, columns)
    return COVARIANCE - COVARIANCE[:, known] @ np.linalg.solve(COVARIANCE[known][:, known], COVARIANCE[known])


def variance(columns):
    return EFFECT @ given(columns) @ EFFECT + NOISE**2


def fit(X, y, views=VIEWS, **options):
    return PartialMultiTask(views, {"level": "real", "sick": "binary", "days": "count"}, **options).fit(X, y)


@pytest.fixture(scope="module")
def model():
    return fit(*population(3000, 0))


@pytest.fixture(scope="module")
def intake():
    return population(40, 2)[0][["age"]]


def test_every_kind_of_row_is_calibrated(model):
    X, y = population(9000, 1, missing=0.5)
    ends, p = model.predict_interval(X), model.predict_proba(X)["sick", True]
    assert ends["days"].min(axis=None) >= 0 and ends["days"].max(axis=None) == 14
    for rows in X.groupby([X["mass"].isna(), X["sugar"].isna()]).groups.values():
        covered = {t: y[t].between(*ends[t].T.to_numpy())[rows].mean() for t in ("level", "days")}
        assert covered["level"] == pytest.approx(0.9, abs=0.03)
        assert 0.88 < covered["days"] < 0.97
        for half in (rows[p[rows] < 0.5], rows[p[rows] >= 0.5]):
            assert y["sick"][half].mean() == pytest.approx(p[half].mean(), abs=0.045)


def test_intervals_have_the_true_width_with_and_without_a_view(model):
    X = population(300, 1, missing=0)[0]
    for columns in (COLUMNS, ["age", "sugar"], ["age"]):
        width = np.diff(model.predict_interval(X[columns])["level"]).mean()
        assert width == pytest.approx(2 * stats.norm.ppf(0.95) * variance(columns) ** 0.5, rel=0.1)


def test_a_view_that_no_training_row_lacked_can_be_hidden():
    (X, y), (new, truth) = population(3000, 0, missing=0), population(3000, 1, missing=0)
    whole, rest = fit(X, y), new.drop(columns=VIEWS["scan"])
    refit = fit(
        X.assign(mass=X["mood"][::-1].to_numpy(), echo=X["age"][::-1].to_numpy()), y
    )  # a useless scan
    for target in truth:
        assert whole.score(rest, truth[[target]]) > 1.03 * refit.score(rest, truth[[target]])


def test_absence_counts_only_where_it_is_declared_informative():
    (X, y), new = population(2000, 0, missing=0), population(1000, 1, missing=0)[0][["age", "sugar", "mood"]]
    X.loc[~y["sick"] & (X.index % 4 > 0), VIEWS["scan"]] = np.nan  # only the well go unscanned
    modes = (fit(X, y, missingness=mode) for mode in ("ignorable", "informative"))
    ignorable, informative = (model.predict_proba(new)["sick", True].mean() for model in modes)
    assert ignorable == pytest.approx(0.5, abs=0.12) and informative < 0.1


def test_imputation_is_the_conditional_normal(model, intake):
    np.testing.assert_allclose(model.impute(intake)[COLUMNS], intake.to_numpy() * COVARIANCE[0], atol=0.2)
    width = np.diff(model.impute_interval(intake)["mass"]).mean()
    assert width == pytest.approx(2 * stats.norm.ppf(0.95) * given(["age"])[1, 1] ** 0.5, rel=0.12)
    rows = pd.DataFrame({"age": np.zeros(1000)})
    draws = pd.concat(model.impute_draws(rows, 8, random_state=0))[COLUMNS[1:]]
    spread = np.sqrt(given(["age"]).diagonal()[1:])
    np.testing.assert_allclose(draws.corr(), given(["age"])[1:, 1:] / np.outer(spread, spread), atol=0.07)


def test_the_information_is_that_of_the_true_model(model, intake):
    found = model.next_view(intake, targets=["level"]).mean()
    for view in ("scan", "lab", "quiz"):
        nats = np.log(variance(["age"]) / variance(["age", *VIEWS[view]])) / 2
        assert found[view] == pytest.approx(nats, rel=0.2, abs=0.02)
    assert np.isnan(found["intake"])


@pytest.mark.parametrize("view", ["scan", "lab"])
def test_the_information_agrees_with_brute_force_and_the_risk_is_kept(model, intake, view):
    rows, count = intake[:5], 3000
    many = rows.loc[rows.index.repeat(count)].reset_index(drop=True)
    results = model.impute_draws(many, 1, random_state=0)[0][["age", *VIEWS[view]]]
    p = model.predict_proba(results)["sick"].to_numpy().reshape(5, count, 2)
    nats = special.entr(p.mean(1)).sum(1) - special.entr(p).sum(2).mean(1)
    np.testing.assert_allclose(model.next_view(rows, targets=["sick"])[view], nats, rtol=0.2, atol=0.005)
    np.testing.assert_allclose(p.mean(1), model.predict_proba(rows)["sick"], atol=0.04)


def test_the_outcomes_of_a_view_average_to_the_risk_before_it(model):
    X = population(200, 3, missing=0.5)[0]
    rows, before = model.schema_.rows(X), model.predict_proba(X)["sick"].to_numpy()
    for _, positions, parts in outcomes(model.fitted_, rows, ~rows.present):
        assert np.abs(parts[0].mean(0)[:, 0] - before[positions]).mean() < 0.025


def test_advice_is_never_negative_and_is_per_unit_of_cost(model):
    X = population(100, 3)[0]
    plain, priced = model.next_view(X), model.next_view(X, {"scan": 4, "lab": 0.5})
    assert (plain.isna() == X[["age", "mass", "sugar", "mood"]].notna().to_numpy()).all(axis=None)
    assert plain.min(axis=None) >= 0 and priced["quiz"].isna().all()
    np.testing.assert_allclose(priced[["scan", "lab"]] * [4, 0.5], plain[["scan", "lab"]], rtol=1e-4)
    assert list(model.view_worth(X)["level"].nlargest(2).index) == ["scan", "lab"]


@pytest.mark.parametrize("costs", [{"scna": 1}, {"scan": 0}, {"scan": "dear"}, [1, 2]])
def test_wrong_costs_are_refused(model, intake, costs):
    with pytest.raises(InputError, match="cost"):
        model.next_view(intake, costs)


def test_a_view_that_does_not_apply_is_neither_offered_nor_filled(intake):
    X, y = population(600, 0)
    X.loc[X["age"] < 0, VIEWS["scan"]] = np.nan
    model = fit(X, y, applies={"scan": {"age": {"min": 0}}})
    for found in (model.next_view(intake)["scan"], model.impute(intake)["mass"]):
        assert (found.isna() == (intake["age"] < 0)).all()


def test_the_variance_splits_as_in_the_true_model(model, intake):
    partial, whole = (model.uncertainty(X)["level"].mean() for X in (intake, population(40, 2, 0)[0]))
    assert partial["missing views"] == pytest.approx(1 - NOISE**2 / variance(["age"]), abs=0.06)
    assert whole["missing views"] == 0 and whole.sum() == pytest.approx(1)
    few = fit(*population(60, 0)).uncertainty(intake)["level"].mean()
    assert few["weights"] > 2 * partial["weights"]
