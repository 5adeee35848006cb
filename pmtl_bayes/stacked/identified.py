"""The default model's posterior and prior with named axes, as the published model's are."""

from dataclasses import replace
from functools import partial

import jax
import numpy as np
from numpyro import handlers

from pmtl_bayes.arrays import Array, Head, Tensor
from pmtl_bayes.inference.density import Posterior
from pmtl_bayes.models.fusion import delta_of, priors
from pmtl_bayes.models.likelihoods import Parameters, families, owners
from pmtl_bayes.stacked.fitted import Stack, fusion_spec

SHARED = {
    "delta_logit": ("expert",),
    "log_slope": ("channel",),
    "log_doubt": ("view",),
}
AXES = {
    "delta": ("target", "expert"),
    "sharpening": ("pool",),
    "intercept": ("output",),
    "ordinal_gap": ("ordinal_target", "gap"),
    "real_noise": ("real_target",),
    "real_noise_slope": ("real_target",),
    "count_dispersion": ("count_target",),
    **SHARED,
    **{f"{name}_by_target": ("target", *axes) for name, axes in SHARED.items()},
}
COORDINATES = {"channel": ["link", "linear"], "pool": ["views", "others"]}


def identified(stack: Stack) -> dict[str, tuple[Array, tuple[str, ...]]]:
    """Every site's draws, (chain, draw, ...), and the names of its axes if it has any. δ comes first."""
    draws = stack.posterior.samples
    return {name: (value, AXES.get(name, ())) for name, value in ({"delta": draws["delta"]} | draws).items()}


def label_counts(stack: Stack) -> Array:
    """(T,) how many labels fusion had, from the half label that floors each output's mean."""
    scale = stack.experts.scale
    first = np.unique(owners(scale.heads), return_index=True)[1]
    return np.round(0.5 / scale.floor[first] - 1)


def prior(stack: Stack, draws: int, rng: np.random.Generator) -> Stack:
    """The same experts, with fusion drawn from its priors."""
    spec = fusion_spec(stack.experts)
    sites = {
        name: (scale * rng.standard_normal((draws, *shape))).astype("float32")
        for name, (shape, scale) in priors(spec).items()
    }
    sites |= _family_priors(spec.heads, draws, rng.integers(2**31)) | {"delta": delta_of(spec, sites)}
    return replace(stack, posterior=Posterior("prior", {n: np.asarray(v)[None] for n, v in sites.items()}))


@partial(jax.jit, static_argnums=(0, 1))
def _family_priors(heads: tuple[Head, ...], draws: int, seed: Tensor) -> Parameters:
    def one(key: Tensor) -> Parameters:
        with handlers.seed(rng_seed=key):
            return {name: value for family in families(heads) for name, value in family.parameters().items()}

    # This generator compiles in less than half the time of the default one.
    return jax.vmap(one)(jax.random.split(jax.random.key(seed, impl="unsafe_rbg"), draws))
