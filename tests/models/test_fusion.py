import numpy as np
import pytest

from pmtl_bayes.arrays import Head
from pmtl_bayes.inference.density import Density
from pmtl_bayes.inference.map import fit_map
from pmtl_bayes.models.fusion import FusionData, FusionSpec, delta_of, fuse, fusion, priors
from pmtl_bayes.stacked.batching import blank_batch
from pmtl_bayes.stacked.density import FusionDensity

HEADS = Head("binary", 2), Head("categorical", 3), Head("ordinal", 4), Head("real"), Head("count")


def simulate(spec, outputs, n, rng):
    present = (rng.random((n, spec.views)) < 0.6).astype("float32")
    scores = rng.normal(0, 2, (outputs, 2, spec.experts, n)).astype("float32")
    scores[:, :, : spec.views] *= present.T
    return FusionData(scores, present, np.zeros((n, len(spec.heads)), "f"), np.zeros(outputs, "f"))


def test_the_predictor_is_the_stated_formula():
    rng, spec = np.random.default_rng(0), FusionSpec(HEADS[:2], 3, 5)
    sites = {name: rng.normal(0, 0.5, prior.shape) for name, prior in priors(spec).items()}
    data = simulate(spec, 4, 20, rng)
    eta, delta = fuse(spec, sites, data)[0], delta_of(spec, sites)
    for n in np.flatnonzero(data.present.any(1)):
        k = (data.present[n].sum() / 1.5) ** (sites["sharpening"] + [0.3, 0])
        for c, t in enumerate([0, 1, 1, 1]):
            views = (
                np.average(data.scores[c, :, :3, n], 1, delta[t, :3] * data.present[n]) * delta[t, :3].sum()
            )
            channels = k[0] * views + k[1] * data.scores[c, :, 3:, n] @ delta[t, 3:]
            slope = np.exp(sites["log_slope"] + sites["log_slope_by_target"][t]) / 2
            assert eta[n, c] == pytest.approx(sites["intercept"][c] + slope @ channels, abs=1e-4)


def test_delta_the_slopes_and_the_noise_are_recovered():
    rng, spec = np.random.default_rng(0), FusionSpec((Head("real"),), 2, 3)
    truth = {name: np.zeros(prior.shape, "float32") for name, prior in priors(spec).items()}
    truth |= {"delta_logit": np.log([0.5, 0.2, 0.3]), "log_slope": np.array([0.5, -0.5])}
    data = simulate(spec, 1, 4000, rng)
    eta, variance = fuse(spec, truth, data)
    data = data._replace(labels=rng.normal(eta, 0.6 * np.sqrt(1 + variance)).astype("float32"))
    density = Density.of(fusion, spec, data)
    found = fit_map(density, [data], density.flatten()).thinned()
    np.testing.assert_allclose(found["delta"][0, 0], [0.5, 0.2, 0.3], atol=0.02)
    np.testing.assert_allclose(found["log_slope"][0], [0.5, -0.5], atol=0.05)
    assert found["real_noise"][0, 0] == pytest.approx(0.6, abs=0.04)


def test_constraining_in_numpy_agrees_with_the_numpyro_model():
    spec = FusionSpec(HEADS, 2, 4)
    data = blank_batch(spec, 8)
    plain, quick = (kind.of(fusion, spec, data) for kind in (Density, FusionDensity))
    flat = np.random.default_rng(0).standard_normal((2, 3, plain.size), "float32")
    expected, found = plain.constrained(flat, data), quick.constrained(flat, data)
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, rtol=1e-4)
