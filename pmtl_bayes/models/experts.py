"""An expert of the default model: Bayesian regression of every output on a basis φ.

    W_pc ~ Normal(0, σ_c² / λ_c),    y_nc ~ Normal(b_c + φ(x_n)ᵀ W_c, σ_c²),    b flat

The square loss is the paper's own, and makes the model conjugate: `inference.conjugate` is its exact guide.
"""

from typing import NamedTuple

from pmtl_bayes.arrays import Tensor
from pmtl_bayes.runtime.deferred import dist, jnp, numpyro


class ExpertData(NamedTuple):
    features: Tensor  # φ, (n, p)
    outputs: Tensor  # y, (n, C)
    ridge: Tensor  # λ, (C,)
    noise: Tensor  # σ, (C,)


def expert(spec: None, data: ExpertData) -> None:
    """The density of one expert, given its ridge and noise."""
    prior = dist.Normal(0, data.noise / jnp.sqrt(data.ridge))
    weights = numpyro.sample("weights", prior.expand((data.features.shape[1], len(data.ridge))).to_event())
    intercept = numpyro.sample("intercept", dist.Normal(0, 1e4).expand(data.ridge.shape).to_event())
    numpyro.sample("outputs", dist.Normal(intercept + data.features @ weights, data.noise), obs=data.outputs)
