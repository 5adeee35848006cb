"""Rare outcomes, weighted samples, large groups and several sites."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from pmtl_bayes import InputError, PartialMultiTask, assembly

VIEWS = {"intake": ["x0", "x1"], "lab": ["x2", "x3"]}
PRESETS = pytest.mark.parametrize("preset", [None, "gpmt"])


def population(n, intercept, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n, 4))).add_prefix("x")
    return X, pd.Series(1 * (X.x0 + intercept > rng.logistic(size=n)), name="sick")


def risk(model, X):
    return model.predict_proba(X)["sick", 1]


@pytest.mark.parametrize("way", ["memory", "parquet", "gpmt"])
def test_a_rare_outcome_in_many_rows_is_fitted_as_logistic_regression_fits_it(way, monkeypatch, tmp_path):
    monkeypatch.setattr(assembly, "CORE_ROWS", 4000)
    (X, y), new = population(40_000, -7), population(3000, 0, 1)[0]
    model = PartialMultiTask(VIEWS, {"sick": "binary"}, preset="gpmt" if way == "gpmt" else None)
    X.join(y).to_parquet(tmp_path / "rows.parquet")
    model.fit_parquet(tmp_path / "rows.parquet") if way == "parquet" else model.fit(X, y)
    ours, theirs = risk(model, new), LogisticRegression(alpha=0.01).fit(X, y).predict_proba(new)[:, 1]
    for rows in (new.x0 > 2, new.x0 < 9):
        assert ours[rows].mean() == pytest.approx(theirs[rows].mean(), rel=0.35)


@pytest.mark.parametrize("size", [8, 100])
def test_groups_stay_out_of_their_own_predictions_past_the_sample(size, monkeypatch):
    monkeypatch.setattr(assembly, "CORE_ROWS", 2000)
    rng, who = np.random.default_rng(0), np.arange(6000) // size
    X = pd.DataFrame(rng.normal(size=(750, 40))[who] + 0.05 * rng.normal(size=(6000, 40)))
    model = PartialMultiTask().fit(X, rng.integers(2, size=750)[who], who)
    assert model.score(pd.DataFrame(rng.normal(size=(1000, 40))), rng.integers(2, size=1000)) > -0.78


@PRESETS
def test_a_weighted_case_control_sample_predicts_the_population(preset):
    X, y = population(30_000, -3.5)
    weights = pd.Series(np.where(y, 1.0, 25.0))[(y == 1) | (X.index % 25 == 0)]
    model = PartialMultiTask(VIEWS, preset=preset).fit(
        X.loc[weights.index], y[weights.index], sample_weight=weights
    )
    assert risk(model, X[:5000]).mean() == pytest.approx(y.mean(), abs=0.01)
    assert model.score(X.loc[weights.index], y[weights.index], weights) == pytest.approx(
        model.score(X, y), abs=0.01
    )


def test_weights_are_relative_and_zero_leaves_a_row_out():
    X, y = population(400, 0)
    weights = np.random.default_rng(0).lognormal(0, 1.2, 400) * (X.index % 4 > 0)
    model = PartialMultiTask(VIEWS).fit(X, y, sample_weight=weights)
    scaled = PartialMultiTask(VIEWS).fit(
        X[weights > 0], y[weights > 0], sample_weight=1000 * weights[weights > 0]
    )
    np.testing.assert_allclose(risk(model, X), risk(scaled, X), atol=1e-4)
    even = PartialMultiTask(VIEWS).fit(X[weights > 0], y[weights > 0])
    widths = [np.diff(fit.predict_proba_interval(X)["sick"][1]).mean() for fit in (even, model)]
    assert widths[0] < widths[1]
    for bad in (-1, np.nan):
        with pytest.raises(InputError, match="sample_weight.*row 3"):
            model.fit(X, y, sample_weight=np.where(X.index == 3, bad, 1))


@PRESETS
def test_sites_get_intercepts_that_a_missing_view_is_not_mistaken_for(preset):
    effects, site = np.array([1.5, -0.5, 0, -1, 0.5, -0.5]), np.arange(3000) % 6
    X, y = population(3000, effects[site])
    X["hospital"] = np.array([*"abcdef"])[site]
    X.loc[site == 0, VIEWS["lab"]] = np.nan
    model = PartialMultiTask(VIEWS, preset=preset, site="hospital").fit(X, y)
    new = population(500, 0, 1)[0]
    for name, effect in ("a", 1.5), ("d", -1):
        for rows in (new, new.assign(x2=np.nan, x3=np.nan)):
            assert risk(model, rows.assign(hospital=name)).mean() == pytest.approx(
                expit(new.x0 + effect).mean(), abs=0.08
            )
    unseen = risk(model, new.assign(hospital="new"))
    assert (
        unseen.mean() == pytest.approx(0.5, abs=0.08)
        and unseen.std() < risk(model, new.assign(hospital="c")).std()
    )
    widths = [
        np.diff(model.predict_proba_interval(new.assign(hospital=name))["sick"][1]).mean()
        for name in ("c", "new")
    ]
    assert 1.5 * widths[0] < widths[1]


def test_recalibration_mends_a_shift_and_otherwise_does_no_harm(tmp_path):
    PartialMultiTask(VIEWS).fit(*population(1000, -1)).save(tmp_path / "model.pmtl")
    model = PartialMultiTask.load(tmp_path / "model.pmtl")
    for intercept, least in (-1, -0.01), (1, 0.25):
        new = population(3000, intercept, 99)
        gains = [
            model.recalibrate(*population(50, intercept, seed)).score(*new) - model.score(*new)
            for seed in range(1, 9)
        ]
        assert np.mean(gains) > least
    assert model.fitted_.shift is None
