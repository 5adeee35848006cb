import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro.infer.util import log_density
from scipy.optimize import minimize
from scipy.special import entr, softmax
from scipy.stats import entropy

from pmtl_bayes.arrays import Head
from pmtl_bayes.models.likelihoods import observe
from pmtl_bayes.models.mutual_information import Coupling, chances, couple, joint_table, pointwise

HEADS, PAIRS = (Head("categorical", 3), Head("binary", 2), Head("categorical", 4)), ((0, 1), (0, 2))
N, RNG = 48, np.random.default_rng(0)
ETA = RNG.normal(size=(N, 2)) @ RNG.normal(size=(2, 8))
LABELS = np.where(RNG.random((N, 3)) < 0.25, RNG.integers([3, 2, 4], size=(N, 3)), np.nan)


def predicted(eta):
    return chances(HEADS, [0, 1, 2], eta, jnp.zeros((len(eta), 3)), {})


def factor(eta, rows=slice(None), reference=None, labels=LABELS):
    """With λ = 0.5, on some rows that stand for all."""
    eta = jnp.asarray(eta)[rows]
    data = Coupling(0.5, jnp.full(len(eta), N / len(eta)), reference)
    return log_density(couple, (HEADS, PAIRS, predicted(eta), labels[rows], data), {}, {})[0]


def reference_at(eta):
    return pointwise(HEADS, PAIRS, joint_table(HEADS, PAIRS, predicted(jnp.asarray(eta)), LABELS, np.ones(N)))


def test_the_factor_is_lambda_n_times_the_information_of_each_pair():
    beliefs = [softmax(logits, 1) for logits in (ETA[:, :3], np.c_[np.zeros(N), ETA[:, 3]], ETA[:, 4:])]
    for p, y in zip(beliefs, LABELS.T, strict=True):
        p[~np.isnan(y)] = np.eye(p.shape[1])[y[~np.isnan(y)].astype(int)]
    tables = [beliefs[a].T @ beliefs[b] / N for a, b in PAIRS]
    nats = sum(entropy(t.sum(0)) + entropy(t.sum(1)) - entropy(t.ravel()) for t in tables)
    assert factor(ETA) == pytest.approx(0.5 * N * nats, rel=1e-4)


def test_predictions_that_collapse_to_one_class_gain_nothing():
    collapsed = np.tile([30.0, 0, 0, 30, 30, 0, 0, 0], (N, 1))
    assert abs(factor(collapsed, labels=LABELS * np.nan)) < 1e-4


def test_minibatches_average_to_the_value_and_the_gradient_of_the_full_batch():
    def batched(eta, reference):
        return sum(factor(eta, slice(b, None, 6), reference) for b in range(6)) / 6

    value, gradient = jax.value_and_grad(factor)(ETA)
    found = jax.value_and_grad(batched)(ETA, reference_at(ETA))
    assert found[0] == pytest.approx(float(value), rel=1e-4)
    np.testing.assert_allclose(found[1], gradient, atol=1e-5)
    assert batched(ETA, None) > 1.3 * value  # each batch's own table would be biased


@pytest.mark.parametrize("seed", range(5))
def test_the_linearised_factor_is_a_lower_bound_while_one_label_set_moves(seed):
    moved = ETA + np.random.default_rng(seed).normal(size=ETA.shape) * (np.arange(8) < 3)
    assert factor(moved, reference=reference_at(ETA)) <= factor(moved) + 1e-4


def test_maximum_entropy_is_dual_to_the_penalised_softmax():
    """Q1a: max Σ H(p) with ‖E_p φ - μ‖ ≤ ε. Q1b: max m⟨θ, μ⟩ - Σ log Z - m ε ‖θ‖, to minus that value."""
    rng, m, slack = np.random.default_rng(1), 12, 0.1
    x = np.c_[rng.normal(size=m), np.ones(m)]
    y = np.digitize(x[:, 0] + rng.normal(0, 0.5, m), [-0.4, 0.4])

    def near(p):
        return slack**2 - ((x.T @ (p.reshape(m, 3) - np.eye(3)[y]) / m) ** 2).sum()

    constraints = [{"type": "ineq", "fun": near}, {"type": "eq", "fun": lambda p: p.reshape(m, 3).sum(1) - 1}]
    options = {"constraints": constraints, "bounds": [(1e-9, 1)] * (3 * m), "tol": 1e-10}
    primal = minimize(lambda p: -entr(p).sum(), np.full(3 * m, 1 / 3), method="SLSQP", **options)

    def penalised(theta):
        arguments = (Head("categorical", 3),), x @ theta.reshape(2, 3), jnp.zeros((m, 1)), 1.0 * y[:, None]
        return m * slack * jnp.linalg.norm(theta) - log_density(observe, arguments, {}, {})[0]

    dual = minimize(jax.jit(jax.value_and_grad(penalised)), rng.normal(size=6), jac=True)
    assert dual.fun == pytest.approx(-primal.fun, rel=1e-3)
    np.testing.assert_allclose(softmax(x @ dual.x.reshape(2, 3), 1).ravel(), primal.x, atol=5e-3)
