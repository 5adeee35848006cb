"""The fusion stage, in coordinates where its posterior is nearly normal.

The labels pin down sums of the experts' weights, slope times δ. In the model's own logarithms such a
constraint is a bent ridge that ends in a steep wall. A sampler crawls on one and diverges at the other, and
a mean-field guide, which cannot follow it, would rather ignore a few labels. Here the weights are the
coordinates, through a softplus: linear where large, logarithmic where small.
"""

from dataclasses import dataclass
from typing import cast

import numpy as np

from pmtl_bayes.arrays import Array, Tensor
from pmtl_bayes.inference.density import Data, Density, Trace
from pmtl_bayes.models.fusion import FusionSpec, delta_of
from pmtl_bayes.models.special import log_sigmoid
from pmtl_bayes.stacked.density import FusionDensity

KNEE = 3.0  # over the number of experts, the weight at which the softplus turns; a priori they sum to 2


@dataclass(frozen=True)
class SoftplusWeights(FusionDensity):
    """The density of `models.fusion`. The model and its sites are untouched.

    The place of `delta_logit` holds the weights. That of `log_slope` holds the level of the logits, which
    only the prior sees, and the log ratio of the two slopes.
    """

    @classmethod
    def over(cls, plain: Density) -> SoftplusWeights:
        return cls(plain.model, plain.spec, plain.sites)

    @property
    def _lean(self) -> Array:
        """log δ at logits of 0."""
        spec = cast(FusionSpec, self.spec)
        return np.log(delta_of(spec, {"delta_logit": np.zeros(spec.experts, "float32")})[0])

    def _plain(self, flat: Tensor) -> tuple[Tensor, Tensor]:
        """The plain density's coordinates, and the log Jacobian."""
        xp, sites = flat.__array_namespace__(), self.unflatten(flat)
        free, level, ratio = sites["delta_logit"], sites["log_slope"][..., :1], sites["log_slope"][..., 1:]
        soft = xp.logaddexp(free, 0)
        weights = KNEE / free.shape[-1] * soft
        sites["delta_logit"] = xp.log(weights) - self._lean + level
        sites["log_slope"] = xp.log(weights.sum(-1, keepdims=True)) + log_sigmoid(ratio * np.float32([1, -1]))
        plain = xp.concatenate([site.reshape(*flat.shape[:-1], -1) for site in sites.values()], -1)
        return plain, (log_sigmoid(free) - xp.log(soft)).sum()

    def run(self, flat: Tensor, data: Data) -> tuple[Tensor, Tensor, Trace]:
        plain, volume = self._plain(flat)
        joint, jacobian, trace = super().run(plain, data)
        return joint, jacobian + volume, trace

    def constrained(self, flat: Array, data: Data) -> dict[str, Array]:
        return super().constrained(self._plain(flat)[0], data)

    def place(self, flat: Array) -> Array:
        """These coordinates, from the plain density's."""
        sites = self.unflatten(flat.astype(float))
        logits, (first, second) = sites["delta_logit"] + self._lean, sites["log_slope"]
        level = np.logaddexp.reduce(logits) - np.logaddexp(first, second)
        soft = np.exp(logits - level) * len(logits) / KNEE
        free = soft + np.log(-np.expm1(-soft))
        return self.flatten(sites | {"delta_logit": free, "log_slope": np.array([level, first - second])})
