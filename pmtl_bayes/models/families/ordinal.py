"""P(y > k) = sigmoid(η - c_k). The cutpoints c are centred on 0, and `ordinal_gap` apart.

Where the odds are not proportional, a target has further outputs η_j, each for a contrast u_j of its classes.
They tilt those probabilities p towards the row's own mean of the contrast, as a Newton step would:

    log p_k += Σ_j u_jk (g_j1 η_j - g_j2 h(E_p u_j)) / (h'(E_p u_j) var_p u_j + 0.3)

A contrast runs from 0 to 1, and its link h is the logit, so a class can come to be nearly certain. In models
of format 3 a contrast is centred, and h is the identity.
"""

import numpy as np

from pmtl_bayes.arrays import Array, Head, Parameters, Tensor
from pmtl_bayes.models.families.base import IMPOSSIBLE, Discrete, Link, Prior
from pmtl_bayes.models.special import log_sigmoid, log_softmax


class Ordinal(Discrete):
    kind = "ordinal"

    @staticmethod
    def links(head: Head) -> tuple[Link, ...]:
        return ("logit", *("identity" if min(u) < 0 else "logit" for u in head.contrasts))

    def response(self, labels: Array) -> Array:
        scores = (np.vstack([np.linspace(0, 1, head.classes), *head.contrasts]).T for head in self.heads)
        return np.hstack([table[y] for table, y in zip(scores, labels.T.astype(int), strict=True)])

    @property
    def _contrasts(self) -> Array:
        """(targets, most contrasts, most classes), padded with 0."""
        table = np.zeros(
            (len(self.heads), max(len(h.contrasts) for h in self.heads), self.classes.max()), "float32"
        )
        for part, head in zip(table, self.heads, strict=True):
            part[: len(head.contrasts), : head.classes] = np.reshape(head.contrasts, (-1, head.classes))
        return table

    def priors(self) -> dict[str, Prior]:
        shape, most = (len(self.targets), max(int(self.classes.max()) - 2, 1)), self._contrasts.shape[1]
        typical = np.log(4 / self.classes, dtype="float32")[:, None]
        tilt = Prior(
            0.0, 0.5, (len(self.targets), most, 2), ("ordinal_target", "contrast", "term"), positive=True
        )
        gap = Prior(typical, 1.0, shape, ("ordinal_target", "gap"), positive=True)
        return {"ordinal_gap": gap} | ({"ordinal_tilt": tilt} if most else {})

    def log_probabilities(self, eta: Tensor, variance: Tensor, parameters: Parameters) -> Tensor:
        log_p, contrasts = self._proportional(eta, variance, parameters), self._contrasts
        if not contrasts.size:
            return log_p
        columns = np.minimum(self.outputs[:, None] + 1 + np.arange(contrasts.shape[1]), eta.shape[-1] - 1)
        xp, gain = eta.__array_namespace__(), parameters["ordinal_tilt"]
        p = xp.exp(log_p)[..., None, :]
        mean = (p * contrasts).sum(-1)
        spread = (p * contrasts**2).sum(-1) - mean**2
        if contrasts.min() >= 0:
            mean = 0.001 + 0.998 * mean
            mean, spread = xp.log(mean / (1 - mean)), spread / (mean * (1 - mean))
        step = (gain[..., 0] * eta[..., columns] - gain[..., 1] * mean) / (spread + 0.3)
        return log_softmax(log_p + (step[..., None] * contrasts).sum(-2))

    def _proportional(self, eta: Tensor, variance: Tensor, parameters: Parameters) -> Tensor:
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
