"""The low-rank graph against the general one, and the fixing of the latent space's rotation."""

import jax
import numpy as np
import pytest

from pmtl_bayes.models import embedding
from pmtl_bayes.models.graph import log_completion, renormalised


def test_each_view_is_embedded_by_its_own_rows_of_z():
    rng = np.random.default_rng(0)
    inputs, forward = rng.normal(size=(2, 5, 3)), rng.normal(size=(4, 2))
    inputs[1, :, 1:] = 0
    expected = [inputs[0] @ forward[:3], inputs[1, :, :1] @ forward[3:]]
    np.testing.assert_allclose(embedding.by_view(inputs, forward, (3, 1)), expected)


@pytest.mark.parametrize(
    ("widths", "z", "form", "pooling_cost"),
    [
        ((2, 3, 1), 3, "mixture", 0),
        ((2, 3, 1), 7, "mixture", 0),
        ((2, 1, 1, 3, 2), 7, "mixture", 0),
        ((2, 1, 1, 3, 2), 3, "product", 10**6),
        ((2, 1, 1, 3, 2), 3, "product", -(10**6)),
    ],
)
def test_every_route_to_the_low_rank_graph_gives_the_general_density(
    widths, z, form, pooling_cost, monkeypatch
):
    monkeypatch.setattr(embedding, "POOLING_COST", pooling_cost)
    rng, m, view, ranks = np.random.default_rng(1), len(widths), embedding.view_of(widths), widths[::-1]
    present = 1.0 * (rng.random((12, m)) < 0.5)
    present[:2] = np.zeros(m), np.eye(m)[1]
    seen = present[:, view] * (rng.random((12, len(view))) < 0.8)
    inputs = rng.normal(size=(m, 12, 3)) * present.T[..., None] * (np.arange(3) < np.c_[list(ranks)])[:, None]
    cells, forward, backward = (rng.normal(size=s) for s in (seen.shape, (len(view), z), (z, len(view))))
    delta, noise = rng.dirichlet(np.ones(m)), 0.5 + rng.random((m, m))
    if form == "product":
        noise[:] = noise[0]
    each = embedding.by_view(inputs, forward, ranks)

    def general():
        for j in range(m):
            own = cells[:, view == j], seen[:, view == j], each @ backward[:, view == j]
            others = renormalised(delta, present * (np.arange(m) != j))
            yield log_completion(*own, noise[:, j, None, None], others, form).sum()

    def low_rank():
        if form == "mixture":
            return embedding.log_mixture_graph(each, backward, cells, seen, widths, noise, delta, present)
        return embedding.log_product_graph(proposed, cells, seen, widths, noise[0], present)

    h, proposed = embedding.proposals(inputs, present, forward, backward, delta, ranks, widths)
    np.testing.assert_allclose(h, embedding.pooled(each, renormalised(delta, present)), atol=1e-5)
    np.testing.assert_allclose(*jax.jit(lambda: (low_rank(), sum(general())))(), rtol=1e-5)


def test_the_error_by_moments_has_the_gradient_of_the_error_by_cells():
    rng, member = np.random.default_rng(3), np.float32(embedding.view_of((2, 3, 1)) == np.arange(3)[:, None])
    each, backward, cells, mix = (rng.normal(size=s) for s in ((3, 9, 2), (2, 6), (9, 6), (3, 3, 9)))
    seen = 1.0 * (rng.random(cells.shape) < 0.7)

    def by_moments(given):
        return (mix * embedding.view_errors(*given, cells, seen, member)).sum()

    def by_cells(given):
        return (mix * (embedding.misfit(*given, cells, seen) @ member.T).mT).sum()

    for pair in zip(*(jax.jit(jax.grad(f))((each, backward)) for f in (by_moments, by_cells)), strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-4, atol=1e-4)


def test_fixing_the_rotation_leaves_what_is_identified_distributed_as_it_was():
    rng = np.random.default_rng(2)
    anchor, free = np.linalg.qr(rng.normal(size=(4, 3))).Q, rng.normal(size=(40_000, 3, 4))
    fixed, log_jacobian = jax.device_get(jax.jit(jax.vmap(embedding.unrotated, (0, None)))(free, anchor))
    np.testing.assert_allclose(np.tril(fixed @ anchor, -1), 0, atol=1e-5)
    gram = np.average(fixed.mT @ fixed, axis=0, weights=np.exp(log_jacobian))
    np.testing.assert_allclose(gram, 3 * np.eye(4), atol=0.15)  # the mean of a Wishart
