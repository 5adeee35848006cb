"""Draws from a model's priors."""

from collections.abc import Callable, Hashable
from functools import lru_cache

import numpy as np

from pmtl_bayes.arrays import Parameters, Tensor
from pmtl_bayes.inference.posterior import Posterior
from pmtl_bayes.runtime.compiling import compiler_options
from pmtl_bayes.runtime.deferred import jax, numpyro
from pmtl_bayes.runtime.tracing import tracing


@lru_cache(16)
def _sampler(model: Callable[..., object], spec: Hashable, draws: int) -> Callable[..., Parameters]:
    def sample(seed: Tensor, *arguments: Tensor) -> Parameters:
        with tracing():  # This generator compiles in less than half the time of the default one.
            predictive = numpyro.infer.Predictive(model, num_samples=draws, parallel=True)
            return predictive(jax.random.key(seed, impl="unsafe_rbg"), spec, *arguments)

    return jax.jit(sample, compiler_options=compiler_options(short=True))


def draw_prior[S: Hashable](
    model: Callable[..., object], spec: S, draws: int, rng: np.random.Generator, *arguments: float
) -> Posterior:
    """Of `model(spec, *arguments)`, as one chain."""
    sites = _sampler(model, spec, draws)(rng.integers(2**31), *arguments)
    return Posterior("prior", {name: np.asarray(value)[None] for name, value in sites.items()})
