"""NUTS on the fusion stage, in coordinates where its posterior is nearly normal.

The labels pin down sums of the experts' weights, slope times δ. In the model's own logarithms such a
constraint is a bent ridge that ends in a steep wall, and the sampler crawls along one and diverges at the
other. Here the weights are the coordinates, through a softplus: linear where large, logarithmic where small.
"""

from dataclasses import dataclass
from typing import Unpack, cast

import jax
import jax.numpy as jnp
import numpy as np

from pmtl_bayes.arrays import Array, Tensor
from pmtl_bayes.inference.density import Data, Density, Trace
from pmtl_bayes.inference.nuts import Sampling, fit_nuts
from pmtl_bayes.inference.posterior import Posterior
from pmtl_bayes.models.fusion import FusionSpec, delta_of

KNEE = 3.0  # over the number of experts, the weight at which the softplus turns; a priori they sum to 2


@dataclass(frozen=True)
class SoftplusWeights(Density):
    """The density of `models.fusion`. The model and its sites are untouched.

    The place of `delta_logit` holds the weights. That of `log_slope` holds the level of the logits, which
    only the prior sees, and the log ratio of the two slopes.
    """

    @property
    def _lean(self) -> Array:
        """log δ at logits of 0."""
        spec = cast(FusionSpec, self.spec)
        return np.log(delta_of(spec, {"delta_logit": np.zeros(spec.experts, "float32")})[0])

    def run(self, flat: Tensor, data: Data) -> tuple[Tensor, Tensor, Trace]:
        sites = self.unflatten(flat)
        free, (level, ratio) = sites["delta_logit"], sites["log_slope"]
        soft = jax.nn.softplus(free)
        weights = KNEE / len(free) * soft
        sites["delta_logit"] = jnp.log(weights) - self._lean + level
        sites["log_slope"] = jnp.log(weights.sum()) + jax.nn.log_sigmoid(jnp.stack([ratio, -ratio]))
        joint, jacobian, trace = super().run(jnp.concatenate([v.ravel() for v in sites.values()]), data)
        return joint, jacobian + (jax.nn.log_sigmoid(free) - jnp.log(soft)).sum(), trace

    def place(self, flat: Array) -> Array:
        """These coordinates, from the plain density's."""
        sites = self.unflatten(flat.astype(float))
        logits, (first, second) = sites["delta_logit"] + self._lean, sites["log_slope"]
        level = np.logaddexp.reduce(logits) - np.logaddexp(first, second)
        soft = np.exp(logits - level) * len(logits) / KNEE
        free = soft + np.log(-np.expm1(-soft))
        return self.flatten(sites | {"delta_logit": free, "log_slope": np.array([level, first - second])})


def sample_fusion(
    density: Density, data: Data, start: Array, rng: np.random.Generator, **options: Unpack[Sampling]
) -> Posterior:
    """`fit_nuts`, given the plain density of fusion and a point of it."""
    straight = SoftplusWeights(density.model, density.spec, density.sites)
    options.setdefault("acceptance", 0.93)
    return fit_nuts(straight, data, straight.place(start), rng, **options)
