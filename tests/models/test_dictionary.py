"""The label dictionary: its codes, its neighbours, and M integrated or maximised out."""

import jax
import numpy as np
import pytest
from numpyro.infer.util import log_density
from scipy import stats

from pmtl_bayes.arrays import Head
from pmtl_bayes.models.dictionary import NEIGHBOURS, dictionary, label_codes, nearest

rng = np.random.default_rng(0)
TARGET, ATOMS, STRENGTH = rng.normal(size=(3, 4)), rng.normal(size=(3, 5, 4)), 0.7


def log_p(treatment, **sites):
    arguments = TARGET, ATOMS, STRENGTH, treatment
    return float(jax.jit(lambda: log_density(dictionary, arguments, {}, sites)[0])())


def test_integrating_m_out_gives_the_gaussian_marginal():
    marginals = [stats.multivariate_normal(a.mean(0), a.T @ a / 5 + np.eye(4) / STRENGTH) for a in ATOMS]
    expected = sum(marginal.logpdf(target) for marginal, target in zip(marginals, TARGET, strict=True))
    constant = TARGET.size / 2 * np.log(2 * np.pi / STRENGTH)
    assert log_p("integrated") == pytest.approx(expected + constant, rel=1e-5)


def test_maximising_m_out_gives_the_sampled_density_at_the_ridge_solution():
    best = np.linalg.solve(
        STRENGTH * ATOMS @ ATOMS.mT + 5 * np.eye(5), STRENGTH * ATOMS @ TARGET[..., None] + 1
    )
    constant = best.size * stats.norm(0, 5**-0.5).logpdf(0)
    assert log_p("maximised") == pytest.approx(log_p("sampled", blend=best[..., 0]) - constant, rel=1e-5)


@pytest.mark.parametrize("treatment", ["integrated", "maximised"])
def test_the_gradient_is_that_of_the_marginal_written_directly(treatment):
    def ours(target, atoms):
        return log_density(dictionary, (target, atoms, STRENGTH, treatment), {}, {})[0]

    def direct(target, atoms):
        covariance, residual = (
            atoms.mT @ atoms / 5 + np.eye(4) / STRENGTH,
            (target - atoms.mean(1))[..., None],
        )
        volume = jax.numpy.linalg.slogdet(covariance)[1].sum() * (treatment == "integrated")
        return -((residual * jax.numpy.linalg.solve(covariance, residual)).sum() + volume) / 2

    for pair in zip(*(jax.jit(jax.grad(f, (0, 1)))(TARGET, ATOMS) for f in (ours, direct)), strict=True):
        np.testing.assert_allclose(*pair, atol=1e-5)


def test_codes_are_centred_and_zero_where_unknown():
    heads = Head("binary", 2), Head("categorical", 3), Head("count")
    codes = label_codes(heads, np.array([[1, 0, 0], [0, 2, np.nan], [np.nan, np.nan, 7]]))
    np.testing.assert_allclose(codes, [[1, 1, 0, -1, -1], [-1, -1, 0, 1, 0], [0, 0, 0, 0, 1]], atol=1e-5)


def test_neighbours_are_the_nearest_labelled_rows_of_other_groups():
    codes, labelled, groups = rng.normal(size=(30, 3)), np.arange(30) % 5 > 0, np.arange(30) // 3
    neighbours, exists = nearest(codes, labelled, groups)
    assert (exists == labelled[:, None]).all()
    for j in np.flatnonzero(labelled):
        allowed = np.flatnonzero(labelled & (groups != groups[j]))
        distance = np.linalg.norm(codes[allowed] - codes[j], axis=1)
        assert list(neighbours[j]) == list(allowed[distance.argsort()[:NEIGHBOURS]])


def test_too_few_rows_leave_neighbours_unlinked():
    assert list(nearest(np.eye(3), np.ones(3, bool), np.arange(3))[1].sum(1)) == [2, 2, 2]
