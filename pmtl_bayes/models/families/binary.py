"""y ~ Bernoulli(sigmoid(η))."""

from typing import NamedTuple

import numpy as np

from pmtl_bayes.arrays import Array, Parameters, Tensor
from pmtl_bayes.models.families.base import Discrete
from pmtl_bayes.models.special import log_sigmoid


class Bernoulli(NamedTuple):
    logits: Tensor

    def log_prob(self, y: Tensor) -> Tensor:
        return log_sigmoid((2 * y - 1) * self.logits)

    def quantile(self, level: Array) -> Array:
        return (level > np.exp(log_sigmoid(-self.logits))).astype(int)


class Binary(Discrete):
    kind = "binary"

    def distribution(self, eta: Tensor, variance: Tensor, parameters: Parameters) -> Bernoulli:
        return Bernoulli(self.select(eta, self.outputs) * self.shrink(variance))

    def log_probabilities(self, eta: Tensor, variance: Tensor, parameters: Parameters) -> Tensor:
        logits = self.distribution(eta, variance, parameters).logits
        positive = log_sigmoid(logits)
        return eta.__array_namespace__().stack([positive - logits, positive], axis=-1)
