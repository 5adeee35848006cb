"""The label dictionary (Eqs. 5-7): a row's prediction and embedding should be a blend of its neighbours'.

    λ2 / 2 · ( |ŷ_j - Σ_i M_ij y_i|² + |h_j - Σ_i M_ij h_i|² ),      M_ij ~ Normal(1 / k, variance 1 / k)

The sums run over the k rows nearest to row j in label space, so M is stored as (n, k). Given the rest of
the model a row of it is Gaussian, and can be integrated or maximised out exactly.
"""

from functools import partial
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from pmtl_bayes.arrays import Array, Head, Tensor
from pmtl_bayes.models.families import owners, responses

type Treatment = Literal["sampled", "integrated", "maximised"]
NEIGHBOURS = 5


def label_codes(heads: tuple[Head, ...], labels: Array) -> Array:
    """The y of Eq. 5, (n, C): ±1 for each class, other labels standardised, all centred and 0 if unknown."""
    owner = owners(heads)
    kinds = np.array([head.kind for head in heads])[owner]
    level = np.arange(len(owner)) - np.searchsorted(owner, owner) + (kinds == "binary")
    values, classes = labels[:, owner].astype("float32"), np.isin(kinds, ("binary", "categorical"))
    known = ~np.isnan(values)
    values[:, kinds == "survival"] = responses(heads, labels)[:, kinds == "survival"]
    values[:, kinds == "count"] = np.log1p(values[:, kinds == "count"])
    values[:, classes] = np.where(values[:, classes] == level[classes], 1, -1)
    count = np.maximum(known.sum(0), 1).astype("float32")
    codes = np.where(known, values - np.where(known, values, 0).sum(0) / count, 0)
    return codes / np.where(classes, 1, np.sqrt((codes**2).sum(0) / count) + 1e-6)


def nearest(codes: Array, labelled: Array, groups: Array) -> tuple[Array, Array]:
    """Each row's neighbours among labelled rows of other groups, (n, k), and which of those exist."""
    distance = (codes**2).sum(1) - 2 * codes @ codes.T
    distance[~(labelled & labelled[:, None]) | (groups == groups[:, None])] = np.inf
    distance = np.pad(distance, ((0, 0), (0, NEIGHBOURS)), constant_values=np.inf)
    # Ties are many. They go to the rows that follow, so that no few rows are everyone's neighbours.
    order = (np.arange(len(codes))[:, None] + np.arange(distance.shape[1])) % distance.shape[1]
    ranked = np.argsort(np.take_along_axis(distance, order, 1), axis=1, kind="stable")[:, :NEIGHBOURS]
    chosen = np.take_along_axis(order, ranked, 1)
    exists = np.isfinite(np.take_along_axis(distance, chosen, 1))
    return np.where(exists, chosen, 0).astype("int32"), exists


def dictionary(target: Tensor, atoms: Tensor, strength: Tensor, treatment: Treatment) -> None:
    """Add the factor `dictionary`: `target`, (n, d), is to be a blend of `atoms`, (n, k, d), by λ2.

    Where M is sampled it is the site `blend`; otherwise the factor includes M's prior.
    """
    n, k, _ = atoms.shape
    if treatment == "sampled":
        blend = numpyro.sample("blend", dist.Normal(1 / k, k**-0.5).expand((n, k)).to_event())
        residual = target - (blend[..., None] * atoms).sum(1)
        numpyro.factor("dictionary", -strength / 2 * (residual**2).sum())
        return
    stacked = jnp.concatenate([atoms, (target - atoms.mean(1))[:, None]], axis=1)
    numpyro.factor("dictionary", -_without_blend(jnp.sqrt(strength) * stacked, treatment == "integrated"))


def _swept(stacked: Tensor, integrated: bool) -> tuple[Tensor, Tensor]:
    """`_without_blend`, and its gradient.

    Sweeping the atoms out of the Gram matrix leaves the best blend, its covariance and its penalised error,
    and the pivots multiply to the determinant. With the rows on the last axis, that is several times as
    fast as a Cholesky factor for each.
    """
    k = stacked.shape[1] - 1
    atom = np.arange(k + 1)[:, None] < k

    def sweep(gram: Tensor, i: Tensor) -> tuple[Tensor, Tensor]:
        mine, pivot = np.arange(k + 1)[:, None] == i, gram[i, i]
        line = jnp.where(mine, -1, gram[i])
        return jnp.where(mine | mine[:, None], 0, gram) - line[:, None] * (line / pivot), pivot

    gram = (stacked @ stacked.mT).T + np.diag(np.float32([k] * k + [0]))[..., None]
    gram, pivots = jax.lax.scan(sweep, gram, np.arange(k))
    blend = jnp.where(atom, gram[k], -1)
    slope = blend[:, None] * blend - (integrated & atom & atom[:, None]) * gram
    return (gram[k, k].sum() + integrated * jnp.log(pivots / k).sum()) / 2, slope.T @ stacked


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def _without_blend(stacked: Tensor, integrated: bool) -> Tensor:
    """The energy with M integrated or maximised out, from each row's atoms and residual, (n, k + 1, d)."""
    return _swept(stacked, integrated)[0]


@_without_blend.defjvp
def _change(integrated: bool, given: tuple[Tensor], moved: tuple[Tensor]) -> tuple[Tensor, Tensor]:
    energy, slope = _swept(*given, integrated)
    return energy, (slope * moved[0]).sum()
