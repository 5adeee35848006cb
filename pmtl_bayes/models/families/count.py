"""y ~ NegativeBinomial with mean μ = exp(η) and variance μ + d (1 + variance) μ², censored at any cap."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy

from pmtl_bayes.arrays import Array, Head, Parameters, Tensor
from pmtl_bayes.models.families.base import Distribution, Link, Numeric, Prior
from pmtl_bayes.models.special import log_choose, log_incomplete_beta

STEPS = 32  # counts whose masses are added up one by one
SCORES = np.linspace(-4, 6, 41)[:, None]  # where cells of counts end, under a log-normal of like moments


class NegativeBinomial(NamedTuple):
    """NumPyro's own density takes longer to compile than all the rest of a fit."""

    mean: Tensor
    size: Tensor
    cap: Array | None

    def log_prob(self, y: Tensor) -> Tensor:
        xp, odds = self.size.__array_namespace__(), self.mean / self.size
        mass = log_choose(y, self.size) - self.size * xp.log1p(odds) - y * xp.log1p(1 / odds)
        if self.cap is None:
            return mass
        capped = np.flatnonzero(np.isfinite(self.cap)) if self.cap.ndim else np.s_[:]
        cap, size, odds = (part[..., capped] for part in xp.broadcast_arrays(self.cap, self.size, odds))
        tail = log_incomplete_beta(cap, size, xp.log(odds))
        place = np.isfinite(self.cap).cumsum() - 1 if self.cap.ndim else np.s_[:]
        return xp.where(y < self.cap, mass, tail[..., place])

    def _cdf(self, y: Array) -> Array:
        below = scipy.special.betainc(self.size, np.maximum(y, 0) + 1, self.size / (self.size + self.mean))
        return np.where(y < 0, 0, below if self.cap is None else np.where(y < self.cap, below, 1))

    def span(self, y: Array) -> tuple[Array, Array]:
        return self._cdf(y - 1), self._cdf(y)

    def _first_cdfs(self) -> Iterator[Array]:
        """F at the first `STEPS` counts, as if there were no cap. Each mass follows from the last."""
        odds = np.divide(self.mean, self.size, dtype=float)
        below = mass = np.exp(-self.size * np.log1p(odds))
        for count in range(STEPS):
            yield below
            mass = mass * (count + self.size) * (odds / (1 + odds) / (count + 1))
            below = below + mass

    def quantile(self, level: Array) -> Array:
        counts = np.zeros(np.broadcast(level, self.size, self.mean).shape)
        for below in self._first_cdfs():
            counts += level > below
        rest, (level, size, mean) = counts == STEPS, np.broadcast_arrays(level, self.size, self.mean)
        counts[rest] = np.ceil(scipy.special.nbdtrik(level[rest], size[rest], (size / (size + mean))[rest]))
        return counts.clip(0, self.cap)

    def nodes(self) -> tuple[Array, Array]:
        """Small counts get a cell each."""
        spread = np.log1p((self.mean + self.mean**2 / self.size) / (1 + self.mean) ** 2)
        ends = np.floor((1 + self.mean) * np.exp(np.sqrt(spread) * SCORES - spread / 2))
        rank = np.arange(len(SCORES))[:, None]
        ends[0] = 0
        ends = np.maximum.accumulate(ends - rank) + rank
        ends = ends.clip(0, None if self.cap is None else self.cap - 1)
        first = np.vstack([np.zeros_like(ends[:1]), ends + 1])
        last = np.vstack([ends, first[-1:]])
        below = np.take_along_axis(np.stack([*self._first_cdfs()]), ends.clip(0, STEPS - 1).astype(int), 0)
        rest, (_, size, mean) = ends >= STEPS, np.broadcast_arrays(ends, self.size, self.mean)
        below[rest] = NegativeBinomial(mean[rest], size[rest], None)._cdf(ends[rest])
        below = np.vstack([np.zeros_like(ends[:1]), below.clip(max=1), np.ones_like(ends[:1])])
        return below, np.sqrt((first + 0.5) * (last + 0.5)) - 0.5


class Count(Numeric):
    kind = "count"

    @staticmethod
    def links(head: Head) -> tuple[Link, ...]:
        return ("capped" if head.cap < np.inf else "log1p" if head.log_scale else "log",)

    def response(self, labels: Array) -> Array:
        return np.where([self.links(head) == ("log1p",) for head in self.heads], np.log1p(labels), labels)

    def priors(self) -> dict[str, Prior]:
        return {"count_dispersion": Prior(-1.0, 1.5, self.targets.shape, ("count_target",), positive=True)}

    def noise(self, parameters: Parameters) -> Tensor:
        return parameters["count_dispersion"]

    def _caps(self, which: int | slice) -> Array | None:
        cap = np.array([head.cap for head in self.heads], "float32")[which]
        return np.asarray(cap) if np.isfinite(cap).any() else None

    def _shape(self, eta: Tensor, variance: Tensor, parameters: Parameters) -> tuple[Tensor, Tensor]:
        xp, dispersion = (
            eta.__array_namespace__(),
            self.noise(parameters) * (1 + self.select(variance, self.targets)),
        )
        return xp.exp(xp.clip(self.select(eta, self.outputs), -20, 30)), dispersion

    def distribution(self, eta: Tensor, variance: Tensor, parameters: Parameters) -> Distribution:
        mean, dispersion = self._shape(eta, variance, parameters)
        return NegativeBinomial(mean, 1 / dispersion, self._caps(slice(None)))

    def moments(self, eta: Tensor, variance: Tensor, parameters: Parameters) -> tuple[Tensor, Tensor]:
        mean, dispersion = self._shape(eta, variance, parameters)
        return mean, mean + dispersion * mean**2

    def member(self, mean: Array, variance: Array, which: int | slice = slice(None)) -> NegativeBinomial:
        return NegativeBinomial(mean, mean / np.maximum(variance / mean - 1, 1e-7), self._caps(which))
