"""Heads: how the linear predictor η becomes the distribution of each kind of target.

A family holds all the targets of one kind, so a thousand targets trace as fast as one. Its mathematics
runs on JAX arrays inside a model, and on NumPy arrays at prediction, where nothing is compiled.

`variance` is what a row's missing views leave in η, relative to the head's own noise. It flattens
the class probabilities (the probit approximation to the logistic-normal integral) and widens the rest.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import scipy
from scipy import special

from pmtl_bayes.arrays import Array, Head, Kind, Tensor

type Parameters = dict[str, Tensor]  # by site name; leading axes, if any, broadcast against η's
POSITIVE = ("ordinal_gap", "real_noise", "count_dispersion")  # the sites with log-normal priors
IMPOSSIBLE = -1e4  # the logit of a class that only pads a target to its family's width


def log_sigmoid(x: Tensor) -> Tensor:
    xp = x.__array_namespace__()
    size = xp.abs(x)
    return (x - size) / 2 - xp.log1p(xp.exp(-size))


def log_softmax(x: Tensor) -> Tensor:
    return special.log_softmax(x, -1) if isinstance(x, np.ndarray) else jax.nn.log_softmax(x)


@dataclass(frozen=True, eq=False)
class Family:
    """The targets of one kind. η has shape (..., n, C), and `variance` has shape (..., n, T)."""

    kind: Kind
    targets: Array  # positions among the T targets
    outputs: Array  # each one's first position among the C outputs
    classes: Array

    def parameters(self) -> Parameters:
        """Sample the family's own parameters from their priors."""
        return {}

    def distribution(self, eta: Tensor, variance: Tensor, own: Parameters) -> dist.Distribution:
        """The labels' distribution, of batch shape (n, targets)."""
        raise NotImplementedError

    def select(self, values: Tensor, columns: Array) -> Tensor:
        """`values[..., columns]`, without a gather where that is all of them."""
        return values if np.array_equal(columns, np.arange(values.shape[-1])) else values[..., columns]


class Classes(dist.CategoricalLogits):
    """For logits that are log probabilities already. NumPyro's own density takes longer to compile."""

    def log_prob(self, value: Tensor, intermediates: Any = None) -> Tensor:
        return jnp.where(value[..., None] == np.arange(self.logits.shape[-1]), self.logits, 0).sum(-1)


class Discrete(Family):
    """A family of class labels."""

    def log_probabilities(self, eta: Tensor, variance: Tensor, own: Parameters) -> Tensor:
        """Shape (..., n, targets, most classes)."""
        raise NotImplementedError

    def distribution(self, eta: Tensor, variance: Tensor, own: Parameters) -> dist.Distribution:
        return Classes(self.log_probabilities(eta, variance, own))

    def shrink(self, variance: Tensor) -> Tensor:
        return 1 / variance.__array_namespace__().sqrt(1 + self.select(variance, self.targets))


class Binary(Discrete):
    """y ~ Bernoulli(sigmoid(η))."""

    def logits(self, eta: Tensor, variance: Tensor) -> Tensor:
        return self.select(eta, self.outputs) * self.shrink(variance)

    def log_probabilities(self, eta: Tensor, variance: Tensor, own: Parameters) -> Tensor:
        logits = self.logits(eta, variance)
        positive = log_sigmoid(logits)
        return eta.__array_namespace__().stack([positive - logits, positive], axis=-1)

    def distribution(self, eta: Tensor, variance: Tensor, own: Parameters) -> dist.Distribution:
        return dist.BernoulliLogits(self.logits(eta, variance))


class Categorical(Discrete):
    """y ~ Categorical(softmax(η)), with an output per class."""

    def log_probabilities(self, eta: Tensor, variance: Tensor, own: Parameters) -> Tensor:
        level = np.arange(self.classes.max())
        real = level < self.classes[:, None]
        logits = self.select(eta, (self.outputs[:, None] + level * real).ravel())
        logits = logits.reshape(*eta.shape[:-1], *real.shape) * self.shrink(variance)[..., None]
        return log_softmax(eta.__array_namespace__().where(real, logits, IMPOSSIBLE))


class Ordinal(Discrete):
    """P(y > k) = sigmoid(η - c_k). The cutpoints c are centred on 0 and `ordinal_gap` apart."""

    def parameters(self) -> Parameters:
        shape = (len(self.targets), max(self.classes.max() - 2, 1))
        typical = np.log(4 / self.classes, dtype="float32")[:, None]
        return {
            "ordinal_gap": numpyro.sample("ordinal_gap", dist.LogNormal(typical, 1).expand(shape).to_event())
        }

    def log_probabilities(self, eta: Tensor, variance: Tensor, own: Parameters) -> Tensor:
        """In log space throughout: differences of probabilities vanish in the tails in float32."""
        xp, gap = eta.__array_namespace__(), own["ordinal_gap"]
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


class Numeric(Family):
    """A family of numbers, which a mean and a variance pick a member of."""

    def moments(self, eta: Tensor, variance: Tensor, own: Parameters) -> tuple[Tensor, Tensor]:
        """The mean and the variance, each of shape (..., n, targets)."""
        raise NotImplementedError

    def member(self, mean: Array, variance: Array) -> Any:
        """The frozen SciPy distribution with these moments."""
        raise NotImplementedError

    def site(self, name: str, prior: dist.Distribution) -> Tensor:
        return numpyro.sample(name, prior.expand(self.targets.shape).to_event())


class Real(Numeric):
    """y ~ Normal(η, σ² (1 + variance) exp(2 s tanh(η / 2))): the noise may grow or shrink with the mean."""

    def parameters(self) -> Parameters:
        priors = {"real_noise": dist.LogNormal(-0.5, 1.0), "real_noise_slope": dist.Normal(0.0, 1.0)}
        return {name: self.site(name, prior) for name, prior in priors.items()}

    def moments(self, eta: Tensor, variance: Tensor, own: Parameters) -> tuple[Tensor, Tensor]:
        xp, mean = eta.__array_namespace__(), self.select(eta, self.outputs)
        noise = own["real_noise"] * xp.exp(own["real_noise_slope"] * xp.tanh(mean / 2))
        return mean, noise**2 * (1 + self.select(variance, self.targets))

    def distribution(self, eta: Tensor, variance: Tensor, own: Parameters) -> dist.Distribution:
        mean, variance = self.moments(eta, variance, own)
        return dist.Normal(mean, jnp.sqrt(variance))

    def member(self, mean: Array, variance: Array) -> Any:
        return scipy.stats.norm(mean, np.sqrt(variance))


def log_rising(x: Tensor, steps: Tensor) -> Tensor:
    """log Γ(x + steps) - log Γ(x) for x > 0, by Stirling's series three places further on."""

    def rest(z: Tensor) -> Tensor:
        return 1 / (12 * (z + 3)) - 1 / (360 * (z + 3) ** 3) - jnp.log(z * (1 + z / 2)) - jnp.log1p(z)

    return (
        (x + 2.5) * jnp.log1p(steps / (x + 3))
        + steps * (jnp.log(x + 3 + steps) - 1)
        + rest(x + steps)
        - rest(x)
    )


class NegativeBinomial(dist.NegativeBinomial2):
    """NumPyro's own density takes longer to compile than all the rest of a fit."""

    def log_prob(self, value: Tensor, intermediates: Any = None) -> Tensor:
        size, rate = self.concentration, self.rate
        ways = log_rising(size, value) - log_rising(1.0, value)
        return ways - size * jnp.log1p(1 / rate) - value * jnp.log1p(rate)


class Count(Numeric):
    """y ~ NegativeBinomial with mean μ = exp(η) and variance μ + d (1 + variance) μ²."""

    def parameters(self) -> Parameters:
        return {"count_dispersion": self.site("count_dispersion", dist.LogNormal(-1.0, 1.5))}

    def shape(self, eta: Tensor, variance: Tensor, own: Parameters) -> tuple[Tensor, Tensor]:
        xp = eta.__array_namespace__()
        dispersion = own["count_dispersion"] * (1 + self.select(variance, self.targets))
        return xp.exp(xp.clip(self.select(eta, self.outputs), -20, 30)), dispersion

    def moments(self, eta: Tensor, variance: Tensor, own: Parameters) -> tuple[Tensor, Tensor]:
        mean, dispersion = self.shape(eta, variance, own)
        return mean, mean + dispersion * mean**2

    def distribution(self, eta: Tensor, variance: Tensor, own: Parameters) -> dist.Distribution:
        mean, dispersion = self.shape(eta, variance, own)
        return NegativeBinomial(mean, 1 / dispersion)

    def member(self, mean: Array, variance: Array) -> Any:
        success = np.minimum(mean / variance, 1 - 1e-7)
        return scipy.stats.nbinom(mean * success / (1 - success), success)


FAMILIES: dict[Kind, type[Family]] = {
    "binary": Binary,
    "categorical": Categorical,
    "ordinal": Ordinal,
    "real": Real,
    "count": Count,
}


@lru_cache(64)
def owners(heads: tuple[Head, ...]) -> Array:
    """The target of each of the C outputs."""
    return np.repeat(np.arange(len(heads)), [h.classes if h.kind == "categorical" else 1 for h in heads])


@lru_cache(64)
def families(heads: tuple[Head, ...]) -> tuple[Family, ...]:
    """The targets, gathered by kind."""
    first = np.searchsorted(owners(heads), np.arange(len(heads)))
    classes = np.array([head.classes for head in heads])
    members = {kind: np.flatnonzero([head.kind == kind for head in heads]) for kind in FAMILIES}
    return tuple(FAMILIES[kind](kind, t, first[t], classes[t]) for kind, t in members.items() if len(t))


def observe(
    heads: tuple[Head, ...], eta: Tensor, variance: Tensor, labels: Tensor, weight: Tensor = 1.0
) -> Parameters:
    """Score the known labels, in a site `y_<kind>` per family, and return the families' parameters.

    `labels` is (n, T) with NaN for unknown. `weight` scales the likelihood of a minibatch.
    """
    own: Parameters = {}
    for family in families(heads):
        own |= family.parameters()
        values = family.select(labels, family.targets)
        known = ~jnp.isnan(values)
        values = jnp.where(known, values, 0).astype(int if isinstance(family, Discrete) else eta.dtype)
        with numpyro.handlers.scale(scale=weight):
            numpyro.sample(
                f"y_{family.kind}", family.distribution(eta, variance, own).mask(known), obs=values
            )
    return own
