"""y ~ Categorical(softmax(η)), with an output for each class."""

import numpy as np

from pmtl_bayes.arrays import Array, Head, Parameters, Tensor
from pmtl_bayes.models.families.base import IMPOSSIBLE, Discrete, Link
from pmtl_bayes.models.special import log_softmax


class Categorical(Discrete):
    kind = "categorical"

    @staticmethod
    def links(head: Head) -> tuple[Link, ...]:
        return tuple("softmax" for _ in range(head.classes))

    def response(self, labels: Array) -> Array:
        return labels.repeat(self.classes, 1) == self.columns - self.outputs.repeat(self.classes)

    def log_probabilities(self, eta: Tensor, variance: Tensor, parameters: Parameters) -> Tensor:
        level = np.arange(self.classes.max())
        real = level < self.classes[:, None]
        logits = self.select(eta, (self.outputs[:, None] + level * real).ravel())
        logits = logits.reshape(*eta.shape[:-1], *real.shape) * self.shrink(variance)[..., None]
        return log_softmax(eta.__array_namespace__().where(real, logits, IMPOSSIBLE))
