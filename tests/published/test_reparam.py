"""The coordinates in which NUTS samples the published model."""

import jax
import numpy as np
import pytest

from pmtl_bayes.arrays import Head, Rows
from pmtl_bayes.assembly import Settings
from pmtl_bayes.inference.density import Density
from pmtl_bayes.inference.standardised import Framed
from pmtl_bayes.models.gpmt import gpmt
from pmtl_bayes.published.problem import Problem
from pmtl_bayes.published.reparam import Following, Multiplicative


def model(views, variant):
    """The plain density, its data, and an origin where Z_B is diagonal along the anchor."""
    rng = np.random.default_rng(0)
    rows = Rows(tuple(rng.normal(size=(views, 20, 3)).astype("float32")), np.ones((20, views), bool))
    labels, heads = 1.0 * rng.integers(2, size=(20, 2)), (Head("binary", 2),) * 2
    problem = Problem.of(rows, labels, heads, None, Settings(latent_size=2, lambda2=0), rng, variant)
    anchor = np.linalg.qr(rng.normal(size=(3 * views, 2))).Q.astype("float32")
    batch = problem.batches[0]._replace(anchor=anchor)
    plain = Density.of(gpmt, problem.spec, batch)
    values = plain.unflatten(0.5 * rng.normal(size=plain.size))
    return plain, batch, plain.flatten(values | {"backward_free": [[2.0], [1.0]] * anchor.T})


def sites_at(plain, following):
    """From the sampler's coordinates to the plain density's. Sites with constraints stay as they are."""
    density = Multiplicative(plain.model, plain.spec, plain.sites)

    def back(flat):
        trace, sites = density.run(flat, following)[2], plain.unflatten(following.framed.origin + flat)
        sites |= {name: trace[name]["value"] for name in ("forward", "backward_free", "heads")}
        return jax.numpy.concatenate([site.ravel() for site in sites.values()])

    return density, jax.jit(back)


@pytest.mark.parametrize(("views", "variant"), [(3, "gpmt-i"), (1, "gpmt-u")])
def test_unbending_is_a_change_of_variables(views, variant):
    (plain, batch, origin), rng = model(views, variant), np.random.default_rng(2)
    follows = rng.random(3 * views), np.ones(2), rng.normal(size=(views, views - 1))
    following = Following(Framed(origin, np.ones_like(origin), batch), *follows)
    (density, back), point = sites_at(plain, following), 0.4 * rng.standard_normal(plain.size, "float32")
    np.testing.assert_allclose(back(0 * point), origin, atol=1e-3)
    volume = np.linalg.slogdet(np.asarray(jax.jit(jax.jacfwd(back))(point)))[1]
    expected = float(jax.jit(plain.potential)(back(point), batch)) - volume
    assert abs(volume) > 0.02
    assert jax.jit(density.potential)(point, following) == pytest.approx(expected, abs=2e-3)


def test_stretching_the_latent_space_leaves_the_products_as_they_were():
    plain, batch, origin = model(2, "gpmt-i")
    following = Following(
        Framed(origin, np.ones_like(origin), batch), np.ones(6), np.ones(2), np.zeros((2, 1))
    )
    step = plain.flatten({"backward_free": [[0.6, 0.5], [0, -0.2]] @ batch.anchor.T})
    before, after = plain.unflatten(origin), plain.unflatten(np.asarray(sites_at(plain, following)[1](step)))
    assert np.abs(after["forward"] - before["forward"]).max() > 0.1
    for name in ("backward_free", "heads"):
        np.testing.assert_allclose(
            after["forward"] @ after[name], before["forward"] @ before[name], atol=2e-3
        )
