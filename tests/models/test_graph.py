"""The graph's two forms, against SciPy and numerical integration."""

import jax
import numpy as np
import pytest
from numpyro.infer.util import log_density
from scipy import stats

from pmtl_bayes.models.graph import combine, graph, log_completion, renormalised

rng = np.random.default_rng(0)
X, SEEN, PROPOSALS = (
    rng.normal(size=(4, 2)),
    np.array([[1, 1], [1, 0], [1, 1], [1, 1]]),
    rng.normal(size=(3, 4, 2)),
)
NOISE = np.array([0.5, 1.0, 1.5])[:, None, None]
WEIGHTS = renormalised(np.array([0.2, 0.3, 0.5]), np.array([[1, 1, 1], [1, 0, 1], [0, 1, 0], [0, 0, 0]]))
GRID, STEP = np.linspace(-15, 15, 3001, retstep=True)


def cell_density(x, form):
    """Of each cell of the rows that have a source; x leads with the axes (point, source)."""
    weights = WEIGHTS.T[:, :3, None]

    def raw(x):
        each = stats.norm(PROPOSALS[:, :3], NOISE).pdf(x)
        return (weights * each).sum(1) if form == "mixture" else (each**weights).prod(1)

    return raw(x) / (raw(GRID[:, None, None, None]).sum(0) * STEP)


def test_delta_is_renormalised_over_the_sources():
    np.testing.assert_allclose(WEIGHTS, [[0.2, 0.3, 0.5], [2 / 7, 0, 5 / 7], [0, 1, 0], [0, 0, 0]])


@pytest.mark.parametrize("form", ["mixture", "product"])
def test_the_density_of_the_observed_cells(form):
    if form == "mixture":  # one source proposes all of a row's cells
        expected = (WEIGHTS.T * (stats.norm(PROPOSALS, NOISE).pdf(X) ** SEEN).prod(-1)).sum(0)[:3]
    else:
        expected = (cell_density(X[None, None, :3], form)[0] ** SEEN[:3]).prod(-1)
    found = jax.jit(log_completion, static_argnums=5)(X, SEEN, PROPOSALS, NOISE, WEIGHTS, form)
    np.testing.assert_allclose(found, [*np.log(expected), 0], rtol=1e-5)

    def joint(weights):
        twice = [np.stack([part, part]) for part in (X, SEEN, PROPOSALS, NOISE)]
        return log_density(graph, (*twice, weights, form), {}, {})[0]

    value, slope = jax.jit(jax.value_and_grad(joint))(np.stack([WEIGHTS, WEIGHTS]))
    assert value == pytest.approx(2 * np.log(expected).sum(), rel=1e-5)
    assert np.isfinite(slope).all()


@pytest.mark.parametrize("form", ["mixture", "product"])
def test_the_moments_are_those_of_the_density(form):
    mass = cell_density(GRID[:, None, None, None], form) * STEP
    mean, variance = combine(PROPOSALS, NOISE**2, WEIGHTS.T[..., None], form)
    np.testing.assert_allclose(mean[:3], np.tensordot(GRID, mass, 1), atol=1e-6)
    np.testing.assert_allclose((variance + mean**2)[:3], np.tensordot(GRID**2, mass, 1), atol=1e-6)
