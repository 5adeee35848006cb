"""The generative graph (Eqs. 1-3): each view that a row has proposes the views that it lacks.

    mixture:  p(x_j | the others) = Σ_i δ_i N(x_j; proposal_ij, σ_ij²)
    product:  p(x_j | the others) ∝ Π_i N(x_j; proposal_ij, σ_ij²)^δ_i

δ is renormalised over the sources i that the row has. A view is never its own source, or it would only
copy itself. With one σ for all sources both forms have the mean Σ δ_i proposal_ij, and only the mixture
widens where the sources disagree.
"""

from typing import Literal

from pmtl_bayes.arrays import Tensor
from pmtl_bayes.runtime.deferred import jax, jnp, numpyro

type Completion = Literal["mixture", "product"]


def renormalised(delta: Tensor, available: Tensor) -> Tensor:
    """δ over the available sources, along the last axis; all 0 where there is none."""
    weights = delta * available
    total = weights.sum(-1, keepdims=True)
    return weights / (total + (total == 0))


def combine(proposals: Tensor, variance: Tensor, weights: Tensor, form: Completion) -> tuple[Tensor, Tensor]:
    """The mean and variance of the completion. Sources lie on the first axis, and weights sum to 1 there."""
    if form == "product":
        precision = (weights / variance).sum(0)
        precision = precision + (precision == 0)
        return (weights * proposals / variance).sum(0) / precision, 1 / precision
    mean = (weights * proposals).sum(0)
    return mean, (weights * (variance + (proposals - mean) ** 2)).sum(0)


def log_mixture(log_p: Tensor, weights: Tensor) -> Tensor:
    """log Σ weights exp(log_p) over the first axis, with finite gradients where a weight is 0."""
    used = weights > 0
    return jax.nn.logsumexp(jnp.where(used, jnp.log(jnp.where(used, weights, 1)), -1e30) + log_p, axis=0)


def log_completion(
    x: Tensor, seen: Tensor, proposals: Tensor, noise: Tensor, weights: Tensor, form: Completion
) -> Tensor:
    """The log density of each row's observed cells of one view, or 0 for a row with no source.

    `x` and the mask `seen` are (n, d), `proposals` is (sources, n, d), the standard deviations `noise`
    broadcast against it, and `weights` is (n, sources), from `renormalised`.
    """

    def log_normal(mean: Tensor, variance: Tensor) -> Tensor:
        return -0.5 * (seen * ((x - mean) ** 2 / variance + jnp.log(2 * jnp.pi * variance))).sum(-1)

    if form == "product":
        log_p = log_normal(*combine(proposals, noise**2, weights.T[..., None], form))
    else:
        log_p = log_mixture(log_normal(proposals, noise**2), weights.T)
    return jnp.where(weights.sum(-1) > 0, log_p, 0)


def graph(
    x: Tensor, seen: Tensor, proposals: Tensor, noise: Tensor, weights: Tensor, form: Completion = "mixture"
) -> None:
    """Add the graph's pseudo-likelihood to a model, as the site `graph`.

    The arguments are those of `log_completion`, stacked over the destination views and padded to one width.
    """
    log_p = jax.vmap(log_completion, (0, 0, 0, 0, 0, None))(x, seen, proposals, noise, weights, form)
    numpyro.factor("graph", log_p.sum())
