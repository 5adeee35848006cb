"""The heads, against SciPy."""

import jax
import numpy as np
import pytest
from numpyro.infer import Predictive
from numpyro.infer.util import log_density
from scipy import special, stats

from pmtl_bayes.arrays import Head
from pmtl_bayes.models.families import families, owners
from pmtl_bayes.models.likelihoods import observe

HEADS = (
    *(Head("real"), Head("categorical", 3), Head("ordinal", 4), Head("binary", 2)),
    *(Head("count"), Head("categorical", 4), Head("ordinal", 3)),
)
FAMILY = {family.kind: family for family in families(HEADS)}
OWN = {
    "ordinal_gap": np.array([[0.5, 1.5], [2.0, 9.0]]),
    "real_noise": np.array([0.7]),
    "real_noise_slope": np.array([0.3]),
    "count_dispersion": np.array([0.4]),
}
CUTPOINTS = {2: np.array([0, 0.5, 2]) - 2.5 / 3, 6: np.array([-1.0, 1.0])}
rng = np.random.default_rng(0)
ETA, VARIANCE = rng.normal(size=(20, 12)), rng.random((20, 7))
LABELS = np.column_stack([rng.normal(size=20), *(rng.integers(h.classes or 9, size=20) for h in HEADS[1:])])
LABELS[rng.random(LABELS.shape) < 0.2] = np.nan


def chances(t):
    eta, spread = ETA[:, owners(HEADS) == t], np.sqrt(1 + VARIANCE[:, [t]])
    if HEADS[t].kind == "categorical":
        return special.softmax(eta / spread, axis=1)
    below = stats.logistic(eta, spread).cdf(CUTPOINTS.get(t, 0))
    return np.diff(below, prepend=0, append=1)


def number(t):
    eta, wider = ETA[:, owners(HEADS) == t][:, 0], 1 + VARIANCE[:, t]
    if HEADS[t].kind == "real":
        return stats.norm(eta, 0.7 * np.exp(0.3 * np.tanh(eta / 2)) * np.sqrt(wider))
    size = 1 / (0.4 * wider)
    return stats.nbinom(size, size / (size + np.exp(eta)))


def test_the_density_is_scipys_over_the_known_labels_with_only_the_likelihood_weighted():
    y, log_p = np.nan_to_num(LABELS), np.zeros(LABELS.shape)
    for t in (1, 2, 3, 5, 6):
        log_p[:, t] = np.log(chances(t)[np.arange(20), y[:, t].astype(int)])
    log_p[:, 0], log_p[:, 4] = number(0).logpdf(y[:, 0]), number(4).logpmf(y[:, 4])
    prior = (
        stats.lognorm(1, scale=[[1], [4 / 3]]).logpdf(OWN["ordinal_gap"]).sum()
        + stats.lognorm(1, scale=np.exp(-0.5)).logpdf(0.7)
        + stats.norm.logpdf(0.3)
        + stats.lognorm(1.5, scale=np.exp(-1)).logpdf(0.4)
    )

    def joint(eta, own):
        return log_density(observe, (HEADS, eta, VARIANCE, LABELS, 3.0), {}, own)[0]

    value, slope = jax.jit(jax.value_and_grad(joint))(ETA, OWN)
    assert value == pytest.approx(prior + 3 * log_p[~np.isnan(LABELS)].sum(), rel=1e-5)
    np.testing.assert_array_equal(np.asarray(slope) == 0, np.isnan(LABELS)[:, owners(HEADS)])


@pytest.mark.parametrize("kind", ["binary", "categorical", "ordinal"])
def test_class_probabilities_in_numpy(kind):
    found = np.exp(FAMILY[kind].log_probabilities(ETA, VARIANCE, OWN))
    for i, t in enumerate(FAMILY[kind].targets):
        np.testing.assert_allclose(found[:, i, : HEADS[t].classes], chances(t), atol=1e-6)
        assert not found[:, i, HEADS[t].classes :].any()


@pytest.mark.parametrize("kind", ["real", "count"])
def test_numeric_distributions_in_numpy(kind):
    family = FAMILY[kind]
    found = family.member(*(part[:, 0] for part in family.moments(ETA, VARIANCE, OWN)), 0)
    np.testing.assert_allclose(found.span(np.array(2))[1], number(family.targets[0]).cdf(2), rtol=1e-6)


def test_the_ordinal_keeps_its_tails_in_single_precision():
    eta, own = np.full((1, 12), -40, "float32"), {"ordinal_gap": np.float32(OWN["ordinal_gap"])}
    found = FAMILY["ordinal"].log_probabilities(eta, np.zeros((1, 7), "float32"), own)[0, 0]
    above = stats.logistic(-40).sf(CUTPOINTS[2])
    np.testing.assert_allclose(found[1:], np.log(-np.diff(above, append=0)), rtol=1e-4)


@pytest.mark.parametrize("cap", [1, 7, 400])
def test_a_cap_has_the_mass_of_every_count_from_it_on(cap):
    (family,), rng = families((Head("count", cap=cap),)), np.random.default_rng(cap)
    mean, size = cap * rng.lognormal(0, 1.5, 200), rng.lognormal(0.5, 1.5, 200)
    log_p = family.member(mean, mean + mean**2 / size, 0).log_prob(np.full(200, cap))
    np.testing.assert_allclose(log_p, stats.nbinom(size, size / (size + mean)).logsf(cap - 1), 2e-3, 2e-3)


def test_a_floor_has_the_mass_of_everything_below_it():
    heads, eta = (Head("real", floor=-0.5),), np.linspace(-3, 12, 20)[:, None]
    sites = {"real_noise": np.ones(1), "real_noise_slope": np.zeros(1)}
    trace = log_density(observe, (heads, eta, 0 * eta, 0 * eta - 0.5), {}, sites)[1]["y_real"]
    np.testing.assert_allclose(trace["fn"].log_prob(trace["value"]), stats.norm(eta).logcdf(-0.5), 1e-3, 1e-6)


def test_numpyro_draws_every_kind_of_label():
    given = {name: np.broadcast_to(value, (4000, *value.shape)) for name, value in OWN.items()}
    drawn = Predictive(lambda: observe(HEADS, ETA, VARIANCE, None), given)(jax.random.key(0))
    for kind, t in ("binary", 3), ("categorical", 1), ("ordinal", 2):
        shares = (np.asarray(drawn[f"y_{kind}"])[..., :1] == np.arange(HEADS[t].classes)).mean(0)
        np.testing.assert_allclose(shares, chances(t), atol=0.04)
    for kind, t in ("real", 0), ("count", 4):
        np.testing.assert_allclose((drawn[f"y_{kind}"][..., 0] <= 1).mean(0), number(t).cdf(1), atol=0.04)
