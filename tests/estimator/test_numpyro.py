"""A fit as a plain NumPyro model, under NumPyro's own tools."""

import arviz as az
import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import handlers, optim
from numpyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO, autoguide, log_likelihood
from numpyro.infer.inspect import get_model_relations

from pmtl_bayes import InputError, PartialMultiTask

VIEWS = {"u": ["a", "b"], "v": ["c"]}
KEY = jax.random.key(0)


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(150, 3)), columns=[*"abc"])
    y = pd.DataFrame({"sick": 1 * (X.a + X.c > rng.logistic(size=150))})
    return X.assign(c=X.c.mask(X.index % 3 == 0)), y.mask(y.index.to_numpy()[:, None] % 7 == 0)


@pytest.fixture(scope="module", params=[None, "gpmt"])
def fitted(request, data):
    return PartialMultiTask(VIEWS, preset=request.param, latent_size=2, draws=200).fit(*data)


def test_the_model_that_is_fitted_is_the_model_that_predicts(fitted, data):
    (X, y), draws = data, fitted.posterior_samples()
    known, p = y.sick.notna(), fitted.predict_proba(X)["sick", 1]
    log_p = np.asarray(log_likelihood(fitted.numpyro_model(X, y), draws)["y_binary"])[..., 0]
    np.testing.assert_allclose(
        np.exp(log_p).mean(0)[known], np.where(y.sick == 1, p, 1 - p)[known], atol=0.02
    )
    assert not log_p[:, ~known].any()
    assert (
        np.abs(
            Predictive(fitted.numpyro_model(X), draws)(KEY)["y_binary"].mean(0)[:, 0] - p.to_numpy()
        ).mean()
        < 0.04
    )
    assert get_model_relations(fitted.numpyro_model(X, y))["plate_sample"]["rows"] == ["y_binary"]


def test_numpyros_sampler_and_guides_run_on_it(fitted, data):
    model = fitted.numpyro_model(*data)
    mcmc = MCMC(
        NUTS(handlers.condition(model, {"intercept": np.zeros(1)}), max_tree_depth=5),
        num_warmup=60,
        num_samples=60,
        progress_bar=False,
    )
    mcmc.run(KEY)
    tree = az.from_numpyro(mcmc, log_likelihood=True)
    assert "intercept" not in tree["posterior"] and np.isfinite(tree["log_likelihood"]["y_binary"]).all()
    losses = (
        SVI(model, autoguide.AutoNormal(model), optim.Adam(0.05), Trace_ELBO())
        .run(KEY, 200, progress_bar=False)
        .losses
    )
    assert losses[-20:].mean() < losses[:5].mean()


def test_a_prior_of_ones_own_holds_and_is_saved(fitted, data, tmp_path):
    model = PartialMultiTask(**fitted.get_params() | {"priors": {"intercept": dist.Laplace(1.5, 0.01)}}).fit(
        *data
    )
    model.save(tmp_path / "model.pmtl")
    loaded = PartialMultiTask.load(tmp_path / "model.pmtl")
    assert loaded.posterior_samples()["intercept"].mean() == pytest.approx(1.5, abs=0.1)
    assert "intercept ~ Laplace(loc=1.5, scale=0.01)" in str(loaded)
    assert (
        loaded.fitted_.assembly.prior(50, np.random.default_rng(0)).posterior.samples["intercept"].std()
        < 0.05
    )
    for priors, message in (
        ({"slope": dist.Normal()}, "choices are .*intercept"),
        ({"intercept": dist.Gamma(2)}, "real"),
    ):
        with pytest.raises(InputError, match=message):
            model.set_params(priors=priors).fit(*data)


@pytest.mark.filterwarnings("ignore:Estimated shape parameter", "ignore::FutureWarning")
def test_models_with_different_views_are_compared_on_the_same_labels(fitted, data):
    other = PartialMultiTask({"v": ["c"]}).fit(*data)
    table = az.compare({"both": fitted.to_datatree(*data), "one": other.to_datatree(*data)})
    assert table.index[0] == "both"


@pytest.mark.filterwarnings("ignore::pmtl_bayes.FitWarning")
@pytest.mark.parametrize("inference", ["svi", "map", "bgd", "cccp"])
def test_a_preset_couples_label_sets(inference):
    rng = np.random.default_rng(0)
    kind = rng.integers(3, size=900)
    X = pd.DataFrame(1.3 * rng.normal(size=(3, 20))[kind] / 3 + rng.normal(size=(900, 20)))
    y = pd.DataFrame(
        {"a": pd.Series(np.array([*"xyz"])[kind])[:15], "b": pd.Series(np.array([*"qrp"])[kind])[15:500]}
    )
    views = {"left": list(range(10)), "right": list(range(10, 20))}
    model = PartialMultiTask(views, preset="gpmt", inference=inference, mi_weight=0.1).fit(X[:500], y)
    assert (model.predict(X[500:]).a == np.array([*"xyz"])[kind[500:]]).mean() > 0.75
    sites = handlers.trace(handlers.seed(model.numpyro_model(X[:500], y), 0)).get_trace()
    assert {"graph", "reconstruction", "dictionary", "mutual_information", "delta"} <= sites.keys()
