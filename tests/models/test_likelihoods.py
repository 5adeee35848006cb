"""The heads, against SciPy."""

import jax
import numpy as np
import pytest
from numpyro.infer.util import log_density
from scipy import special, stats

from pmtl_bayes.arrays import Head
from pmtl_bayes.models.likelihoods import families, observe, owners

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
    found = family.member(*(part[:, 0] for part in family.moments(ETA, VARIANCE, OWN)))
    np.testing.assert_allclose(found.cdf(2), number(family.targets[0]).cdf(2), rtol=1e-6)


def test_the_ordinal_keeps_its_tails_in_single_precision():
    eta, own = np.full((1, 12), -40, "float32"), {"ordinal_gap": np.float32(OWN["ordinal_gap"])}
    found = FAMILY["ordinal"].log_probabilities(eta, np.zeros((1, 7), "float32"), own)[0, 0]
    above = stats.logistic(-40).sf(CUTPOINTS[2])
    np.testing.assert_allclose(found[1:], np.log(-np.diff(above, append=0)), rtol=1e-4)
