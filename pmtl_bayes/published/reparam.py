"""NUTS on GPMT, in coordinates where its posterior is nearly normal.

The data pin down products: Z Z_B, Z W, and each view's δ_i Z_i. Only the priors say how a product is shared
between its factors, so the posterior lies along bent ridges, and a sampler must take short steps to follow
them. Here one coordinate moves both factors of a product, and the ridges are straight.
"""

from dataclasses import dataclass
from typing import NamedTuple, Unpack, cast

import jax
import jax.numpy as jnp
import numpy as np

from pmtl_bayes.arrays import Array, Tensor
from pmtl_bayes.inference.density import Density, Trace
from pmtl_bayes.inference.nuts import Sampling, fit_nuts, gradient
from pmtl_bayes.inference.posterior import Posterior
from pmtl_bayes.inference.standardised import Framed
from pmtl_bayes.models.embedding import membership
from pmtl_bayes.models.gpmt import GpmtSpec

KNEE = 8.0  # the sharpness of the softplus that keeps a latent axis from being stretched by 0
CLEAR = 4.0  # the least signal, over its variance, of a latent axis that the data decide
NUDGE = 0.02  # the step of the finite differences, in the logarithm of a view's Z_i


class Following(NamedTuple):
    """How far each factor follows. What the priors alone decide stays put, or it would make a funnel."""

    framed: Framed  # with an anchor, along which Z_B is diagonal at the origin
    rows: Tensor  # (R,) from 0 to 1, for the rows of Z
    axes: Tensor  # (z,) 0 or 1, for the latent axes
    tilt: Tensor  # (m, m - 1): the change in the logarithm of each Z_i with the coordinates of δ


@dataclass(frozen=True)
class Multiplicative(Density):
    """The density of `models.gpmt` on `Following`. The model and its sites are untouched.

    Z_B's triangle along the anchor says how the latent space is stretched. The rest of Z_B and W are
    stretched with it, and Z against it. At the origin these are the coordinates of `Standardised`.
    """

    def run(self, flat: Tensor, data: Following) -> tuple[Tensor, Tensor, Trace]:
        (origin, unit, batch), spec = data.framed, cast(GpmtSpec, self.spec)
        first, sites = self.unflatten(origin), self.unflatten(origin + unit * flat)
        along, eye = sites["backward_free"] @ batch.anchor, np.eye(spec.latent_size, dtype=flat.dtype)
        ratio = along / (first["backward_free"] * batch.anchor.T).sum(1)
        change = jnp.triu(ratio - eye) * data.axes * data.axes[:, None]
        lengths = jax.nn.softplus(KNEE * (1 + jnp.diag(change))) / KNEE
        stretch = change * (1 - eye) + lengths * eye

        inside, followers = along @ batch.anchor.T, sum(spec.widths) - spec.latent_size
        sites["backward_free"] = inside + stretch @ (sites["backward_free"] - inside)
        if not spec.universal:
            sites["heads"], followers = stretch @ sites["heads"], followers + sites["heads"].shape[1]
        forward, rows = sites["forward"], data.rows[:, None]
        forward += rows * (forward @ jax.scipy.linalg.solve_triangular(stretch, eye) - forward)
        volume = followers * jnp.log(lengths).sum() + jnp.log1p(rows * (1 / lengths - 1)).sum()
        if "delta" in sites:
            growth = data.tilt @ (sites["delta"] - first["delta"]) @ membership(spec.ranks) * data.rows
            forward, volume = forward * jnp.exp(growth)[:, None], volume + spec.latent_size * growth.sum()
        moved = jnp.concatenate([site.ravel() for site in (sites | {"forward": forward}).values()])
        joint, jacobian, trace = super().run(moved, batch)
        return joint, jacobian + volume, trace


def _tilt(density: Multiplicative, following: Following) -> Array:
    """The growth of each Z_i that best makes up for a change in δ, by the curvature at the origin."""
    origin, unit = np.asarray(following.framed.origin), np.asarray(following.framed.unit)
    moving = membership(cast(GpmtSpec, density.spec).ranks) * following.rows
    ways = np.array([density.flatten({"forward": rows[:, None]}) for rows in moving]) * origin / unit
    slopes = np.array([[gradient(density, s * way, following)[1] for way in ways] for s in (NUDGE, -NUDGE)])
    curvature = (slopes[0] - slopes[1]) / (2 * NUDGE)
    by_delta = density.unflatten(curvature / unit)["delta"]
    growth = -np.linalg.solve(curvature @ ways.T + 4 * np.eye(len(ways)), by_delta)
    return np.nan_to_num(growth).clip(-1, 1).astype(origin.dtype)


def sample_gpmt(
    plain: Density,
    framed: Framed,
    spreads: dict[str, Array],
    rng: np.random.Generator,
    **options: Unpack[Sampling],
) -> Posterior:
    """`fit_nuts` from the origin, which is a variational mean with these `spreads` by site."""
    density, spec = Multiplicative(plain.model, plain.spec, plain.sites), cast(GpmtSpec, plain.spec)
    real, m = framed.origin.dtype, len(spec.ranks)
    rows = np.clip(1 - np.repeat(spec.ranks, spec.ranks) * (spreads["forward"] ** 2).mean(1), 0, 1)
    signal = (density.unflatten(np.asarray(framed.origin))["backward_free"] ** 2).sum(1)
    axes = signal > CLEAR * (spreads["backward_free"] ** 2).sum(1)
    following = Following(framed, rows.astype(real), axes.astype(real), np.zeros((m, m - 1), real))
    if m > 1:
        following = following._replace(tilt=_tilt(density, following))
    return fit_nuts(density, following, density.flatten(), rng, **options)
