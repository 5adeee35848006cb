"""The latent embedding (Eqs. 4 and 9), and the low-rank graph that shares its parameters.

    h_i = Z_iᵀ φ(x_i)      what view i alone makes of the row
    h   = Σ δ_i h_i        with δ renormalised over the views that the row has
    x   ≈ Z_Bᵀ h           the reconstruction

The graph is Φ_i = Z_i Z_B, so view i proposes the row Z_Bᵀ h_i, and Z_i = Φ_i K with K the pseudo-inverse
of Z_B. The Z_i are stacked in `forward`, (R, z), and Z_B is `backward`, (z, U): R counts the basis functions
of all the views, and U their cells.
"""

import jax
import jax.numpy as jnp
import numpy as np

from pmtl_bayes.arrays import Array, Tensor
from pmtl_bayes.models.graph import log_mixture, renormalised

SMALL_LATENT = 5  # up to this z, a view's error is cheaper by its moments than cell by cell
FEW_VIEWS = 4  # with more, recomputing each view's residuals is faster than storing them all
POOLING_COST = 300  # of one entry of an h_i on its way into the proposals, in steps of a matrix product


def view_of(sizes: tuple[int, ...]) -> Array:
    """The view of each position, when views of these sizes are laid end to end."""
    return np.repeat(np.arange(len(sizes)), sizes)


def membership(sizes: tuple[int, ...]) -> Array:
    """(m, positions): 1 where the position is that view's."""
    return (view_of(sizes) == np.arange(len(sizes))[:, None]).astype("float32")


def by_view(inputs: Tensor, forward: Tensor, ranks: tuple[int, ...]) -> Tensor:
    """Every h_i, (m, n, z), from φ of shape (m, n, largest rank), which is 0 where it is only padding."""
    first = np.cumsum(ranks) - ranks
    return inputs @ forward[np.minimum(first[:, None] + np.arange(max(ranks)), sum(ranks) - 1)]


def pooled(each: Tensor, weights: Tensor) -> Tensor:
    """h, (n, z), from the h_i and the (n, m) renormalised δ."""
    return (weights.T[..., None] * each).sum(0)


def misfit(h: Tensor, backward: Tensor, cells: Tensor, seen: Tensor) -> Tensor:
    """The squared error of Z_Bᵀ h in each observed cell, (n, U)."""
    return seen * (h @ backward - cells) ** 2


def reconstructing(
    cells: Array, present: Array, backward: Array, widths: tuple[int, ...], strength: float, covariance: Array
) -> Array:
    """The mode of h under the reconstruction of a row's views and a normal prior, as in factor analysis.

    Unlike Σ δ_i h_i, it gives a factor that only one view has the same scale whatever else the row has.
    """
    grams = np.array([part @ part.T for part in np.split(backward, np.cumsum(widths)[:-1], 1)])
    h, (patterns, which) = strength * cells @ backward.T, np.unique(present, axis=0, return_inverse=True)
    for k, pattern in enumerate(patterns):
        system = np.eye(len(backward)) + strength * np.tensordot(pattern, grams, 1) @ covariance
        h[which == k] = np.linalg.solve(system, h[which == k].T).T @ covariance
    return h


def _inverse(total: Tensor) -> Tensor:
    """1 / total, and 0 where that is 0."""
    return (total > 0) / (total + (total == 0))


def source_weights(delta: Tensor, present: Tensor) -> Tensor:
    """(source, view, n): δ renormalised over the views that a row has, other than the view proposed."""
    others = 1 - np.eye(present.shape[1], dtype="float32")
    weights = (delta * present).T
    return weights[:, None] * others[..., None] * _inverse(others @ weights)


@jax.custom_vjp
def _paired(left: Tensor, right: Tensor) -> Tensor:
    """`einsum("kin,kjn->ijn")`. Unrolled, both ways, it runs along the rows and is twice as fast."""
    return sum(a[:, None] * b for a, b in zip(left, right, strict=True))


def _paired_back(given: tuple[Tensor, Tensor], slope: Tensor) -> tuple[Tensor, Tensor]:
    left, right = given
    views = range(len(slope))
    return sum(slope[:, j] * right[:, j, None] for j in views), sum(
        slope[i] * left[:, i, None] for i in views
    )


_paired.defvjp(lambda left, right: (_paired(left, right), (left, right)), _paired_back)


def view_errors(each: Tensor, backward: Tensor, cells: Tensor, seen: Tensor, member: Array) -> Tensor:
    """The `misfit` of each source's h, summed in the views that the (m, U) `member` marks: (source, m, n)."""

    def squares(h: Tensor) -> Tensor:
        return (misfit(h, backward, cells, seen) @ member.T).mT

    def summed(weights: Tensor, values: Tensor) -> Tensor:
        edges = np.cumsum(member.sum(1, dtype=int))[:-1]
        parts = zip(jnp.split(weights, edges, 1), jnp.split(values, edges, 1), strict=True)
        return jnp.stack([part @ block.T for part, block in parts], 1)

    if len(backward) > SMALL_LATENT:
        return squares(each) if len(each) <= FEW_VIEWS else jax.lax.map(jax.checkpoint(squares), each)
    # The error is a quadratic in h whose coefficients all the sources share, so no proposal is formed.
    a, b = np.triu_indices(len(backward))
    h, pairs = each.transpose(2, 0, 1), np.float32(1 + (a != b))[:, None] * backward[a] * backward[b]
    terms = jnp.concatenate([*(h[k] * h[k:] for k in range(len(h))), h])
    coefficients = jnp.concatenate([summed(pairs, seen), summed(-2 * backward, seen * cells)])
    return _paired(terms, coefficients) + member @ (seen * cells**2).T


def proposals(
    inputs: Tensor,
    present: Tensor,
    forward: Tensor,
    backward: Tensor,
    delta: Tensor,
    ranks: tuple[int, ...],
    widths: tuple[int, ...],
) -> tuple[Tensor, Tensor]:
    """h, and the (n, U) means of the product: each view's cells as the row's other views propose them.

    For many narrow views it is up to ten times as fast to form Θ, which is then small, as to pool the h_i.
    """
    (n, m), (rank, z), cells = present.shape, forward.shape, sum(widths)
    others, source, view = 1 - np.eye(m, dtype="float32"), view_of(ranks), view_of(widths)
    share = _inverse((delta * present) @ others)
    if rank * cells * (n + z) < n * z * (rank + cells + POOLING_COST * m):
        joined = jnp.concatenate([x[:, :r] for x, r in zip(inputs, ranks, strict=True)], axis=1)
        weighted = delta[source, None] * forward
        theta = weighted @ backward * (source[:, None] != view)
        h = joined @ weighted * _inverse(present @ delta)[:, None]
        return h, joined @ theta * (share @ membership(widths))
    each = by_view(inputs, forward, ranks)
    means = jnp.tensordot(others * delta, each, 1) * share.T[..., None]
    parts = zip(means, jnp.split(backward, np.cumsum(widths)[:-1], axis=1), strict=True)
    proposed = jnp.concatenate([mean @ part for mean, part in parts], axis=1)
    return pooled(each, renormalised(delta, present)), proposed


def log_product_graph(
    proposed: Tensor, cells: Tensor, seen: Tensor, widths: tuple[int, ...], noise: Tensor, present: Tensor
) -> Tensor:
    """The sum of `graph.log_completion` over views and rows, from `proposals` and the views' (m,) `noise`."""
    scored, variance = seen * (present.sum(1, keepdims=True) > 1), noise[view_of(widths)] ** 2
    squares = (scored * (proposed - cells) ** 2).sum(0)
    return -0.5 * (squares / variance + scored.sum(0) * jnp.log(2 * jnp.pi * variance)).sum()


def log_mixture_graph(
    each: Tensor,
    backward: Tensor,
    cells: Tensor,
    seen: Tensor,
    widths: tuple[int, ...],
    noise: Tensor,
    delta: Tensor,
    present: Tensor,
    mass: Tensor | float = 1.0,
    tie: float = 0.0,
) -> Tensor:
    """The same sum for the mixture of the proposals Z_Bᵀ h_i, with `noise` by (source, view).

    Where a view has several sources, `tie` adds that multiple of the mean of their own log densities.
    The views are not padded to one width, and the proposals of many sources are never held at once.
    """
    member, same = membership(widths), np.eye(len(widths), dtype="float32")
    count, variance, weights = member @ seen.T, noise[..., None] ** 2, (delta * present).T
    squared, total = view_errors(each, backward, cells, seen, member), (1 - same) @ weights
    log_p = squared * (-0.5 / variance) - count * (0.5 * jnp.log(2 * jnp.pi * variance))
    sources = present.sum(1) - 1
    alone = (
        (1 - same)[..., None] * (present.T * (sources > 1) / jnp.maximum(sources, 1))[:, None] * log_p
    ).sum(0)
    # Renormalised afterwards, which takes m logarithms a row in place of m².
    log_p = log_mixture(log_p - 1e30 * same[..., None], weights[:, None]) - jnp.log(total + (total == 0))
    return jnp.where(total > 0, mass * (log_p + tie * alone), 0).sum()


def unrotated(backward: Tensor, anchor: Tensor) -> tuple[Tensor, Tensor]:
    """Z_B made upper triangular along the (U, z) orthonormal `anchor`, and the log Jacobian of doing so.

    Rotating the latent space changes no density. Keeping one rotation, with the Jacobian of the QR
    decomposition, leaves the posterior of all that is identified as it was, and spares a sampler the walk.
    """
    along = backward @ anchor
    powers = np.arange(len(along) - 1, 0, -1, dtype="float32")
    return backward - jnp.tril(along, -1) @ anchor.T, powers @ jnp.log(jnp.abs(jnp.diag(along)[:-1]))
