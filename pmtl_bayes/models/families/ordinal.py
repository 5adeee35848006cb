"""P(y > k) = sigmoid(η - c_k). The cutpoints c are centred on 0, and `ordinal_gap` apart."""

import numpy as np

from pmtl_bayes.arrays import Array, Parameters, Tensor
from pmtl_bayes.models.families.base import IMPOSSIBLE, Discrete, Prior
from pmtl_bayes.models.special import log_sigmoid


class Ordinal(Discrete):
    kind = "ordinal"

    def response(self, labels: Array) -> Array:
        return labels / (self.classes - 1)

    def priors(self) -> dict[str, Prior]:
        shape = (len(self.targets), max(int(self.classes.max()) - 2, 1))
        typical = np.log(4 / self.classes, dtype="float32")[:, None]
        return {"ordinal_gap": Prior(typical, 1.0, shape, ("ordinal_target", "gap"), positive=True)}

    def log_probabilities(self, eta: Tensor, variance: Tensor, parameters: Parameters) -> Tensor:
        """In log space throughout: differences of probabilities vanish in the tails in float32."""
        xp, gap = eta.__array_namespace__(), parameters["ordinal_gap"]
        level, top = np.arange(self.classes.max()), self.classes[:, None] - 1
        steps = np.arange(gap.shape[-1])[:, None, None]
        crossed = ((steps < level) & (level < top)).astype("float32")  # gap, target, cutpoint
        crossed -= crossed.sum(-1, keepdims=True) / np.maximum(top, 1).astype("float32")
        cutpoints = xp.einsum("...tg,gtk->...tk", gap, crossed)
        margin = (cutpoints - self.select(eta, self.outputs)[..., None]) * self.shrink(variance)[..., None]
        below = xp.roll(margin, 1, axis=-1)
        width = xp.where((level > 0) & (level < top), margin - below, -IMPOSSIBLE)
        log_p = (
            xp.where(level < top, log_sigmoid(margin), 0)
            + xp.where(level > 0, log_sigmoid(-below), 0)
            + xp.log(-xp.expm1(-xp.maximum(width, 1e-12)))
        )
        return xp.where(level <= top, log_p, IMPOSSIBLE)
