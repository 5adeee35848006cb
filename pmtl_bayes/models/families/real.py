"""y ~ Normal(η, σ² (1 + variance) exp(2 s tanh(η / 2))): the noise may grow or shrink with the mean.

A target that is never negative is censored at its floor, as in a Tobit model.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from pmtl_bayes.arrays import Array, Head, Parameters, Tensor
from pmtl_bayes.models.families.base import Link, Numeric, Prior
from pmtl_bayes.models.special import log_ndtr


def normal_cells(edges: Array) -> tuple[Array, Array]:
    """The standard normal cut at some edges: its distribution function, from 0 to 1, and each cell's mean."""
    edges = np.concatenate([[-np.inf], edges, [np.inf]])
    return ndtr(edges), -np.diff(np.exp(-(edges**2) / 2)) / np.sqrt(2 * np.pi) / np.diff(ndtr(edges))


LEVELS, SCORES = normal_cells(np.linspace(-4.5, 5.5, 51))


class Normal(NamedTuple):
    mean: Tensor
    sd: Tensor
    floor: Array | None

    def log_prob(self, y: Tensor) -> Tensor:
        xp, z = self.sd.__array_namespace__(), (y - self.mean) / self.sd
        density = -(z**2) / 2 - xp.log(self.sd) - np.log(2 * np.pi).item() / 2
        return density if self.floor is None else xp.where(y > self.floor, density, log_ndtr(z))

    def span(self, y: Array) -> tuple[Array, Array]:
        below = ndtr((y - self.mean) / self.sd)
        return below if self.floor is None else np.where(y > self.floor, below, 0), below

    def _at(self, z: Array) -> Array:
        return np.clip(self.mean + self.sd * z, self.floor, np.inf)

    def quantile(self, level: Array) -> Array:
        return self._at(ndtri(level))

    def nodes(self) -> tuple[Array, Array]:
        return LEVELS[:, None], self._at(SCORES[:, None])


class Real(Numeric):
    kind = "real"

    @staticmethod
    def links(head: Head) -> tuple[Link, ...]:
        return ("floored" if head.floor > -2 else "identity",)

    def priors(self) -> dict[str, Prior]:
        shape, axes = self.targets.shape, ("real_target",)
        return {
            "real_noise": Prior(-0.5, 1.0, shape, axes, positive=True),
            "real_noise_slope": Prior(0.0, 1.0, shape, axes),
        }

    def noise(self, parameters: Parameters) -> Tensor:
        return parameters["real_noise"] ** 2

    def moments(self, eta: Tensor, variance: Tensor, parameters: Parameters) -> tuple[Tensor, Tensor]:
        xp, mean = eta.__array_namespace__(), self.select(eta, self.outputs)
        growth = xp.exp(2 * parameters["real_noise_slope"] * xp.tanh(mean / 2))
        return mean, self.noise(parameters) * growth * (1 + self.select(variance, self.targets))

    def member(self, mean: Tensor, variance: Tensor, which: int | slice = slice(None)) -> Normal:
        floor = np.array([head.floor for head in self.heads], "float32")[which]
        return Normal(mean, variance**0.5, floor if np.isfinite(floor).any() else None)
