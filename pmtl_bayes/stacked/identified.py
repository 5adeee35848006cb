"""The default model's posterior and prior with named axes, as the published model's are."""

from functools import partial

import jax
import numpy as np
from numpyro import handlers

from pmtl_bayes.arrays import Head, Tensor
from pmtl_bayes.models.fusion import FusionSpec, delta_of, priors
from pmtl_bayes.models.likelihoods import Parameters, families
from pmtl_bayes.runtime.tracing import tracing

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


def prior_draws(spec: FusionSpec, draws: int, rng: np.random.Generator) -> Parameters:
    sites = {
        name: (scale * rng.standard_normal((draws, *shape))).astype("float32")
        for name, (shape, scale) in priors(spec).items()
    }
    return sites | _family_priors(spec.heads, draws, rng.integers(2**31)) | {"delta": delta_of(spec, sites)}


@partial(jax.jit, static_argnums=(0, 1))
def _family_priors(heads: tuple[Head, ...], draws: int, seed: Tensor) -> Parameters:
    def one(key: Tensor) -> Parameters:
        with tracing(), handlers.seed(rng_seed=key):
            return {name: value for family in families(heads) for name, value in family.parameters().items()}

    # This generator compiles in less than half the time of the default one.
    return jax.vmap(one)(jax.random.split(jax.random.key(seed, impl="unsafe_rbg"), draws))
