"""Every generic engine, against answers known in closed form."""

import time
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats

from pmtl_bayes.arrays import Head
from pmtl_bayes.errors import FitError
from pmtl_bayes.inference import metric
from pmtl_bayes.inference.density import Density
from pmtl_bayes.inference.kernel import SplitNUTS
from pmtl_bayes.inference.map import fit_map
from pmtl_bayes.inference.nuts import STATS, fit_nuts
from pmtl_bayes.inference.posterior import Posterior
from pmtl_bayes.inference.svi import fit_svi
from pmtl_bayes.models.fusion import FusionData, FusionSpec, fusion
from pmtl_bayes.stacked.reparam import SoftplusWeights

TRACES = []


def conjugate(spec, data):
    """A regression with known noise, and a Poisson rate."""
    TRACES.append(spec)
    weights = numpyro.sample("weights", dist.Normal(0, 1).expand([4]).to_event())
    rate = numpyro.sample("rate", dist.Gamma(2.0, 1.0))
    numpyro.deterministic("total", weights.sum())
    numpyro.sample("y", dist.Normal(data["x"] @ weights, 1), obs=data["y"])
    numpyro.sample("counts", dist.Poisson(rate), obs=data["counts"])


rng = np.random.default_rng(0)
X = (rng.normal(size=(40, 4)) + rng.normal(size=(40, 1))) * [0.3, 1, 1, 5]
DATA = {"x": X, "y": X @ [1, -1, 0.5, 0] + rng.normal(size=40), "counts": rng.poisson(3, 10)}
PRECISION = X.T @ X + np.eye(4)
COVARIANCE = np.linalg.inv(PRECISION)
MEAN, SD = COVARIANCE @ X.T @ DATA["y"], np.sqrt(np.diag(COVARIANCE))
RATE = stats.gamma(2 + DATA["counts"].sum(), scale=1 / 11)

ENGINES = {
    "map": lambda density, data, rng: fit_map(density, [data], density.flatten()),
    "svi": lambda density, data, rng: fit_svi(density, [data], density.flatten(), rng, draws=2000),
    "nuts": lambda density, data, rng: fit_nuts(density, data, density.flatten(), rng, draws=990),
}


def fit(engine, data=DATA, seed=0):
    return ENGINES[engine](Density.of(conjugate, None, data), data, np.random.default_rng(seed))


def test_the_potential_is_the_log_joint_with_its_jacobian():
    density = Density.of(conjugate, None, DATA)
    flat = density.flatten({"weights": MEAN, "rate": np.log(2.5)})
    joint = (
        stats.norm.logpdf(MEAN).sum()
        + stats.gamma(2).logpdf(2.5)
        + stats.norm(X @ MEAN).logpdf(DATA["y"]).sum()
        + stats.poisson(2.5).logpmf(DATA["counts"]).sum()
    )
    assert density.potential(flat, DATA, jacobian=False) == pytest.approx(-joint, rel=1e-5)
    assert density.potential(flat, DATA) == pytest.approx(-joint - np.log(2.5), rel=1e-5)


def test_map_finds_the_constrained_mode():
    found = fit("map")
    np.testing.assert_allclose(found.samples["weights"][0, 0], MEAN, atol=5e-3)
    assert found.samples["rate"].item() == pytest.approx(RATE.mean() - 1 / 11, abs=5e-3)
    assert found.stats["converged"]


def test_svi_finds_the_mean_field_optimum():
    found = fit("svi")
    weights = found.samples["weights"][0]
    assert (np.abs(weights.mean(0) - MEAN) < 0.5 * SD).all()
    np.testing.assert_allclose(weights.std(0), np.diag(PRECISION) ** -0.5, rtol=0.3)
    assert found.samples["rate"].mean() == pytest.approx(RATE.mean(), abs=0.4 * RATE.std())
    assert found.stats["converged"]


def test_nuts_draws_the_exact_posterior():
    found = fit("nuts")
    weights = found.samples["weights"].reshape(-1, 4)
    error = 4 / np.sqrt(len(weights) / 2)  # four standard errors, if half of the draws are effective
    assert (np.abs(weights.mean(0) - MEAN) < error * SD).all()
    np.testing.assert_allclose(np.cov(weights.T / SD[:, None]), COVARIANCE / np.outer(SD, SD), atol=2 * error)
    assert stats.kstest(found.samples["rate"][:, ::5].ravel(), RATE.cdf).pvalue > 0.001
    np.testing.assert_allclose(found.samples["total"], found.samples["weights"].sum(-1), atol=1e-5)
    assert {name: value.shape for name, value in found.stats.items()} == dict.fromkeys(STATS, (4, 990))
    assert not found.stats["diverging"].any()
    assert found.stats["acceptance_rate"].mean() > 0.9  # the steps are nearly exact for a normal
    assert found.stats["n_steps"].mean() < 5  # the metric has undone the scales and the correlations


def skewed(spec, data):
    numpyro.sample("heavy", dist.StudentT(3.0).expand([3]).to_event())
    numpyro.sample("lopsided", dist.Gamma(0.7, 1.0).expand([3]).to_event())


def test_nuts_is_exact_far_from_a_normal_too():
    density = Density.of(skewed, None, None)
    found = fit_nuts(density, None, density.flatten(), np.random.default_rng(0), draws=2000)
    for name, truth in {"heavy": stats.t(3), "lopsided": stats.gamma(0.7)}.items():
        assert stats.kstest(found.samples[name][:, ::5].ravel(), truth.cdf).pvalue > 0.001
    assert found.stats["acceptance_rate"].mean() == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize("engine", ["svi", "nuts"])
def test_a_seed_fixes_the_draws_and_a_second_fit_compiles_nothing(engine):
    first = fit(engine).samples["weights"]
    TRACES.clear()
    np.testing.assert_array_equal(fit(engine).samples["weights"], first)
    assert not TRACES
    assert not np.array_equal(fit(engine, seed=1).samples["weights"], first)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_density_that_is_not_finite_names_its_site(engine):
    with pytest.raises(FitError, match="density of y is not finite"):
        fit(engine, DATA | {"y": np.full(40, 1e30)})


@pytest.mark.parametrize("most", [2, 4, 7, 50, 250, 399])
def test_thinning_spreads_over_the_chains_and_along_them(most):
    kept = Posterior("nuts", {"a": np.arange(400).reshape(4, 100)}).thinned(most)["a"]
    chain, draw = np.divmod(kept, 100)
    assert len(set(kept)) == most
    assert np.ptp(np.bincount(chain, minlength=4)) <= 1
    assert np.diff([*np.sort(draw), 100]).max() <= -(-100 // most)


def test_thinning_keeps_antithetic_pairs_together():
    kept = Posterior("svi", {"a": np.arange(100)[None]}).thinned(6)["a"]
    assert list(kept) == [0, 1, 32, 33, 66, 67]


def walled(spec, wall):
    x = numpyro.sample("x", dist.Normal(0, 1))
    numpyro.factor("wall", jax.numpy.where(x > wall, np.nan, 30 * x))


@pytest.mark.parametrize(("wall", "converged"), [(0.0, False), (3.0, False), (100.0, True)])
def test_a_search_that_stops_on_a_slope_has_not_converged(wall, converged):
    density = Density.of(walled, None, wall)
    assert fit_map(density, [wall], density.flatten()).stats["converged"] == converged


def test_fits_in_threads_give_what_they_give_in_turn():
    def slow(size, data):
        x = numpyro.sample("x", dist.Normal(0, 1).expand([size]).to_event())
        time.sleep(0.02)  # so that the traces would overlap
        numpyro.sample("y", dist.Normal(x, 1), obs=data)

    def mode(size):
        density = Density.of(slow, size, 2.0 * size)
        return fit_map(density, [2.0 * size], density.flatten()).samples["x"]

    with ThreadPoolExecutor(3) as pool:
        for size, x in enumerate(pool.map(mode, (1, 2, 3)), 1):
            np.testing.assert_allclose(x, np.full((1, 1, size), size), atol=1e-3)


def test_the_metric_recovers_a_normal_from_curvature_or_from_draws():
    rng = np.random.default_rng(1)
    draws = rng.multivariate_normal(np.zeros(4), COVARIANCE, 3000)
    rough = metric.Metric.diagonal(SD)
    exact = metric.from_curvature(lambda point: PRECISION @ point, MEAN)
    for found in exact, metric.refined(rough, draws / SD, draws @ PRECISION * SD):
        factor = found.colour(np.eye(4))
        np.testing.assert_allclose(factor @ PRECISION @ factor.T, np.eye(4), atol=0.02)
        np.testing.assert_allclose(found.whiten(factor), np.eye(4), atol=1e-9)


def test_few_draws_mend_the_worst_direction_of_a_metric_and_keep_what_it_had():
    rng = np.random.default_rng(3)
    directions = np.linalg.qr(rng.normal(size=(300, 2))).Q
    true = metric.Metric(rng.uniform(1, 2, 300), directions, np.array([0.2, 4.0]))
    rough = metric.Metric(true.scale, directions[:, :1], true.stretch[:1])
    normal = rng.normal(size=(200, 300))
    change = rough.whiten(true.colour(np.eye(300)))
    found = metric.refined(rough, normal @ change, normal @ np.linalg.inv(change).T)
    spreads = np.linalg.svd(found.whiten(true.colour(np.eye(300))), compute_uv=False)
    np.testing.assert_allclose(spreads, 1, atol=0.25)


def test_straightening_fusion_is_a_change_of_variables():
    spec, rng = FusionSpec((Head("binary", 2),), views=3, experts=4), np.random.default_rng(2)
    scores, labels = rng.normal(size=(1, 2, 4, 20)), 1.0 * rng.integers(2, size=(20, 1))
    data = FusionData(scores, np.ones((20, 3)), np.zeros((20, 1)), np.zeros(1), labels)
    plain = Density.of(fusion, spec, data)
    straight = SoftplusWeights(plain.model, plain.spec, plain.sites)

    @jax.jit
    def back(flat):
        trace = straight.run(flat, data)[2]
        return jax.numpy.concatenate([trace[name]["value"] for name, _ in plain.sites])

    point = rng.normal(size=plain.size)
    placed = straight.place(point)
    np.testing.assert_allclose(back(placed), point, atol=1e-5)
    volume = np.linalg.slogdet(np.asarray(jax.jacobian(back)(placed)))[1]
    expected = float(jax.jit(plain.potential)(point, data) - volume)
    assert jax.jit(straight.potential)(placed, data) == pytest.approx(expected, abs=1e-4)


def test_the_sampler_is_a_kernel_for_any_model():
    def model(counts, exposure=1.0):
        rate = numpyro.sample("rate", dist.Gamma(2, 1).expand([2]).to_event())
        numpyro.deterministic("total", rate.sum())
        numpyro.sample("counts", dist.Poisson(exposure * rate), obs=counts)

    options = {"num_chains": 2, "chain_method": "sequential", "progress_bar": False}
    mcmc = numpyro.infer.MCMC(SplitNUTS(model), num_warmup=150, num_samples=1000, **options)
    mcmc.run(jax.random.key(0), np.array([0, 20]), exposure=3.0)
    draws = mcmc.get_samples()
    assert stats.kstest(draws["rate"][::4, 0], stats.gamma(2, scale=1 / 4).cdf).pvalue > 0.01
    assert draws["total"].mean() == pytest.approx(24 / 4, abs=0.15)
