import jax
import numpy as np
import pytest
from numpyro.infer.util import log_density
from sklearn.linear_model import LogisticRegression, Ridge

from pmtl_bayes.inference.conjugate import Exact, Sums
from pmtl_bayes.inference.laplace import fit_mode, weighted_gram
from pmtl_bayes.models.experts import ExpertData, expert

RIDGE = np.array([2.0, 6.0])


def regression(n, p, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(1, 1, (n, p))
    return x, x @ rng.normal(size=(p, 2)) + rng.normal(3, 1, (n, 2))


@pytest.mark.parametrize("shape", [(40, 5), (12, 30)])
def test_the_exact_guide_is_centred_on_the_mode_of_the_numpyro_model(shape):
    x, y = regression(*shape)
    weights, intercept = Exact.of(x, y).weights(RIDGE)
    data = ExpertData(x, y, RIDGE, np.array([1.0, 2.0]))
    slope = jax.grad(lambda sites: log_density(expert, (None, data), {}, sites)[0])
    for gradient in slope({"weights": weights, "intercept": intercept}).values():
        np.testing.assert_allclose(gradient, 0, atol=2e-3)


def test_draws_of_the_weights_have_the_inverse_curvature_of_that_model_as_covariance():
    x, y = regression(6, 8)
    data = ExpertData(x, y[:, :1], RIDGE[:1], np.ones(1))

    def joint(flat):
        return log_density(expert, (None, data), {}, {"weights": flat[:8, None], "intercept": flat[8:]})[0]

    covariance = np.linalg.inv(-jax.hessian(joint)(np.zeros(9)))[:8, :8]
    draws = Exact.of(x, y).weight_noise(RIDGE[0], 40_000, np.random.default_rng(0))
    np.testing.assert_allclose(np.cov(draws), covariance, atol=0.05)


@pytest.mark.parametrize("shape", [(30, 4), (14, 25)])
@pytest.mark.parametrize("size", [1, 3, 8])
def test_held_out_predictions_are_those_of_refits(shape, size):
    (x, y), elsewhere = regression(*shape), regression(*shape, seed=1)[0]
    groups = np.arange(len(x)) // size
    exact = Exact.of(x, y, groups if size > 1 else None)
    for at, probe in ((x, None), (elsewhere, exact.probe(elsewhere))):
        expected = np.empty_like(y)
        for group in np.unique(groups):
            out = groups == group
            refit = Ridge(RIDGE).fit(x[~out], y[~out])
            expected[out] = refit.predict(at[out]) + y.mean(0) - y[~out].mean(0)  # the mean's shift is undone
        np.testing.assert_allclose(exact.held_out(RIDGE, probe), expected, atol=0.03)


def test_sums_stand_for_their_rows():
    x, y = regression(60, 5)
    ones = np.c_[x[20:], np.ones(40)]
    found = Exact.of(x[:20], y[:20], more=Sums(ones.T @ ones, ones.T @ y[20:])).weights(RIDGE)
    whole = Ridge(RIDGE).fit(x, y)
    np.testing.assert_allclose(found[0], whole.coef_.T, atol=1e-6)
    np.testing.assert_allclose(found[1], whole.intercept_, atol=1e-6)


def test_the_ridge_is_heavy_for_noise_and_light_for_signal():
    x, y = regression(200, 20)
    noise = np.random.default_rng(1).normal(size=y.shape)
    signal, nothing = (Exact.of(x, outputs).choose_ridge(np.arange(2)) for outputs in (y, noise))
    assert (nothing > 100 * signal).all()


def test_classes_that_are_well_apart_get_a_heavier_ridge_whose_shrinking_is_undone():
    rng, owners = np.random.default_rng(0), np.zeros(3, int)
    y, centres = np.eye(3)[rng.integers(3, size=2100)], 0.3 * rng.normal(size=(3, 400))
    x = y @ centres + rng.normal(size=(2100, 400))
    exact = Exact.of(x[:100], y[:100])
    ridge, factor = exact.choose_for_classes(owners)
    assert (ridge > 5 * exact.choose_ridge(owners)).all()
    scores = factor * ((x[100:] - exact.centre) @ exact.weights(ridge)[0])
    assert (scores * (y[100:] - exact.mean)).sum() / (scores**2).sum() == pytest.approx(1, abs=0.1)
    assert (scores.argmax(1) == y[100:].argmax(1)).mean() > 0.97


@pytest.mark.parametrize("size", [1, 3])
def test_undoing_the_shrinking_never_blows_rounding_up_into_the_label(size):
    for n in range(30, 90, 3):
        y = np.eye(3, dtype="float32")[np.random.default_rng(n).integers(3, size=n // size).repeat(size)]
        exact = Exact.of(np.ones((n, 4), "float32"), y, np.arange(n) // size if size > 1 else None)
        ridge, factor = exact.choose_for_classes(np.zeros(3, int))
        np.testing.assert_allclose(factor * (exact.held_out(ridge) - exact.mean), 0, atol=1e-4)


def near_mode(features, y, logistic):
    mass, columns = np.ones(len(y), "float32"), np.arange(features.shape[1] - 1)
    return fit_mode(features, y, logistic, columns, 0 * columns, mass, weighted_gram(features, mass))


def test_the_logistic_mode_finds_the_columns_that_matter_and_is_honest_held_out():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1500, 12)).astype("float32")
    y = (1.5 * x[:, 0] - x[:, 1] - 1 > rng.logistic(size=1500)).astype("float32")
    features = np.c_[x, np.ones(1500, "float32")]
    mode = near_mode(features, y, True).last_step(features, y, np.ones(1500, "float32"))
    oracle = LogisticRegression().fit(x[:, :2], y)
    np.testing.assert_allclose(mode.weights[[0, 1, -1]], [*oracle.coef_[0], *oracle.intercept_], atol=0.08)
    assert np.abs(mode.weights[2:-1]).mean() < 0.05
    assert ((mode.held_out(features, None) - features @ mode.weights) * (2 * y - 1) < 1e-3).all()


def test_one_step_from_a_sample_reaches_the_fit_to_all_the_rows():
    rng = np.random.default_rng(0)
    x = np.float32(np.c_[rng.normal(size=(40_000, 8)), rng.random(40_000) < 0.01])
    y = np.float32(x @ np.linspace(0.4, 1, 9) - 1 > rng.logistic(size=len(x)))
    features, ones = np.c_[x, np.ones(len(x), "float32")], np.ones(len(x), "float32")
    sample, mode = (features[:2000], y[:2000], ones[:2000]), near_mode(features[:2000], y[:2000], True)
    sums = mode.sums(features[2000:], features[2000:] ** 2, y[2000:], ones[2000:])
    oracle = LogisticRegression().fit(x, y).decision_function(x)
    alone, stepped = mode.last_step(*sample), mode.last_step(*sample, (sums, ones[:2000]))
    assert np.std(features @ stepped.weights - oracle) < 0.25 * np.std(features @ alone.weights - oracle)
