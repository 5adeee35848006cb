import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

from pmtl_bayes.models.bases import Hinges, Projection, dense
from pmtl_bayes.models.gaussian import Gaussian
from pmtl_bayes.models.kernel import Basis, Kernel


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def learn(x, rng, groups=None):
    return Basis.learn(x, np.ones(x.shape[1], "float32"), 64, groups, rng)


def test_the_basis_gives_the_kernel_between_rows(rng):
    x = rng.normal(size=(400, 2)).astype("float32")
    basis = learn(x, rng)
    phi = basis(x)[:, : len(basis.whitener)]
    exact = (1 + cdist(x, x, "sqeuclidean") / basis.kernel.bandwidth) ** -0.5
    assert np.abs(phi @ phi.T - exact).mean() < 0.01


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_regression_is_its_weights_on_the_basis(rng, form):
    x = form(rng.poisson(0.3, (90, 150)).astype("float32"))
    basis = learn(x, rng)
    weights = rng.normal(size=(basis(x).shape[1], 2))
    np.testing.assert_allclose(basis.regression(weights, np.ones(2))(x), basis(x) @ weights + 1, atol=1e-3)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("copies", [1, 5])
def test_no_landmark_is_a_row_even_where_rows_repeat(rng, form, copies):
    x = form(np.repeat(rng.exponential(size=(60, 8)).astype("float32"), copies, axis=0))
    kernel = learn(x, rng).kernel
    assert cdist(dense(kernel.landmarks), dense(kernel.place(x, kernel.scale))).min() > 1e-3


def test_a_landmark_mixes_several_people(rng):
    who = np.arange(300) // 5
    x = (rng.normal(size=(60, 8))[who] + rng.normal(0, 0.01, (300, 8))).astype("float32")
    members = Kernel.learn(x, np.ones(8, "float32"), 64, who, rng)[1]
    assert len(members) == 20 and len(np.unique(who[members])) == members.size


def test_in_many_dimensions_a_training_row_is_no_nearer_its_landmark_than_a_new_row(rng):
    x, new = rng.normal(size=(2, 120, 2000)).astype("float32")
    basis = learn(x, rng)

    def nearest(phi):
        return (phi[:, : len(basis.whitener)] @ np.linalg.inv(basis.whitener)).max(1).mean()

    assert nearest(basis(x)) > 1.2 * nearest(basis(new))
    assert nearest(basis(x, training=True)) == pytest.approx(nearest(basis(new)), rel=0.03)


def test_a_projection_finds_the_leading_directions(rng):
    x = (rng.normal(size=(200, 3)) @ rng.normal(size=(3, 50)) + rng.normal(5, 0.01, (200, 50))).astype("f")
    projection = Projection.learn(x, 6, rng)
    variances = np.linalg.svd(x - x.mean(0), compute_uv=False) ** 2 / 200
    np.testing.assert_allclose(projection.encode(x).var(0)[:3], variances[:3], rtol=1e-3)
    np.testing.assert_allclose(projection.decode(projection.encode(x)), x, atol=0.06)


def test_hinges_add_only_what_a_line_lacks(rng):
    x = rng.normal(size=(500, 1))
    hinges = Hinges.learn(x)
    np.testing.assert_allclose(np.c_[x, np.ones(500)].T @ hinges(x) / 500, 0, atol=1e-4)
    assert not hinges(np.full((1, 1), np.nan)).any()


def test_conditioning_the_gaussian_is_the_schur_complement(rng):
    root, mean, gone = rng.normal(size=(5, 5)), rng.normal(size=5), np.array([1, 0, 1, 0, 0], bool)
    covariance = root @ root.T + np.eye(5)
    x = np.tile(np.where(gone, np.nan, rng.normal(size=5)), (20_000, 1))
    slope = covariance[gone][:, ~gone] @ np.linalg.inv(covariance[~gone][:, ~gone])
    left = covariance[gone][:, gone] - slope @ covariance[~gone][:, gone]
    found, variance, noise = Gaussian(mean, np.linalg.inv(covariance)).spread(x, rng.normal(size=x.shape))
    np.testing.assert_allclose(found[0, gone], mean[gone] + slope @ (x[0] - mean)[~gone])
    np.testing.assert_allclose(variance[0, gone], left.diagonal())
    np.testing.assert_allclose(np.cov((noise * np.sqrt(variance))[:, gone].T), left, atol=0.04 * left.max())


def test_em_recovers_a_covariance_from_cells_missing_at_random(rng):
    covariance = np.array([[1, 0.7, 0.2], [0.7, 1, -0.3], [0.2, -0.3, 1]])
    x = rng.multivariate_normal(np.zeros(3), covariance, 6000)
    x[x[:, 0] > 0.3, 1] = np.nan  # the observed cells alone are biased
    gaussian = Gaussian.learn(x, steps=30)
    np.testing.assert_allclose(gaussian.mean, 0, atol=0.05)
    np.testing.assert_allclose(np.linalg.inv(gaussian.precision), covariance, atol=0.06)
