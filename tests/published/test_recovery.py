"""Known parameters, from data that the model's own predictor generated."""

import numpy as np
import pandas as pd
import pytest

from pmtl_bayes import PartialMultiTask

DELTA, NOISE = np.array([0.75, 0.25]), 0.4
SLOPES = np.array([[1.0, -0.5, 0.0], [0.0, 1.0, 0.8]])


def fit(**options):
    rng, n = np.random.default_rng(0), 1500
    x = 0.6 * rng.normal(size=(n, 1, 1)) + 0.8 * rng.normal(size=(n, 2, 3))
    has = np.array([[1, 1], [1, 0], [0, 1]])[rng.integers(3, size=n)]
    mean = ((x * SLOPES).sum(-1) * has * DELTA).sum(1) / (has @ DELTA)
    X = pd.DataFrame(np.where(has[..., None], x, np.nan).reshape(n, 6), columns=list("abcdef"))
    views, y = (
        {"one": list("abc"), "two": list("def")},
        pd.DataFrame({"y": mean + NOISE * rng.normal(size=n)}),
    )
    return PartialMultiTask(views, preset="gpmt", latent_size=3, lambda1=0, lambda2=0, **options).fit(X, y)


@pytest.fixture(scope="module")
def model():
    return fit()


def test_delta_the_coefficients_and_the_noises_are_recovered(model):
    mean = {name: draws.mean((0, 1)) for name, (draws, _) in model.fitted_.assembly.identified().items()}
    unit = model.schema_.targets[0].scale
    np.testing.assert_allclose(mean["delta"], DELTA, atol=0.04)
    np.testing.assert_allclose(
        mean["coefficients"][:, 0] * unit, (DELTA[:, None] * SLOPES).ravel(), atol=0.06
    )
    assert mean["real_noise"].item() * unit == pytest.approx(NOISE, rel=0.08)
    left = np.sqrt(1 - 3 * 0.36**2 / (3 * 0.36 + 0.64))  # in a cell, given the other view
    np.testing.assert_allclose(mean["graph_noise"][[0, 1], [1, 0]], left, rtol=0.06)


def test_the_prior_is_the_stated_one(model):
    prior = model.fitted_.assembly.prior(2000, np.random.default_rng(0))
    draws = prior.posterior.samples
    assert draws["forward"].var() == pytest.approx(1 / 3, rel=0.05)
    assert draws["delta"].var() == pytest.approx(1 / 20, rel=0.1)
    assert prior.identified().keys() == model.fitted_.assembly.identified().keys()


@pytest.mark.parametrize("preset", ["gpmt", "gpmt-u"])
def test_the_coefficients_and_the_intercept_give_the_predictions_in_the_users_units(preset):
    rng, n = np.random.default_rng(0), 300
    X = pd.DataFrame({"age": rng.normal(50, 12, n), "dose": rng.normal(0.2, 0.01, n)})
    X = X.assign(sex=rng.choice(["f", "m"], n), ward=rng.choice(list("abc"), n))
    y = 100 + 2 * X["age"] + 900 * X["dose"] + 15 * (X["sex"] == "m") + 9 * (X["ward"] == "b")
    X.loc[200:, ["dose", "ward"]] = np.nan
    options = {"preset": preset, "inference": "map", "missingness": "informative"}
    model = PartialMultiTask({"u": ["age", "sex"], "v": ["dose", "ward"]}, **options)
    model.fit(X, pd.DataFrame({"y": y + rng.normal(0, 5, n)}))
    posterior = model.to_datatree()["posterior"].dataset.squeeze()
    slopes = posterior["coefficients"].to_series().rename(lambda name: name[3:])
    design = pd.get_dummies(X[:200], prefix_sep="=", dtype=float)[slopes.index]
    predicted = model.predict(X[:200])["y"]
    np.testing.assert_allclose(design @ slopes + float(posterior["intercept"]), predicted, rtol=1e-3)
    np.testing.assert_allclose(slopes[["age", "dose", "sex=m"]], [2, 900, 15], rtol=0.25)
    assert 4 < posterior["real_noise"] < 15


def test_bgd_recovers_the_same_delta():
    np.testing.assert_allclose(fit(inference="bgd").posterior_samples()["delta"][0], DELTA, atol=0.04)
