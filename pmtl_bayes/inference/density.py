"""What every engine shares: a NumPyro model as a function of one flat vector, and the result type.

A model is a function `model(spec, data)`. `spec` is hashable and fixes the structure; `data` is a tree of
arrays. Compiled code is cached on the model, the spec and the data's shapes.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import lru_cache, partial
from math import prod
from typing import Any

import jax
import numpy as np
from numpyro import handlers
from numpyro.distributions import biject_to
from numpyro.infer.util import log_density
from numpyro.primitives import Message

from pmtl_bayes.arrays import Array, Tensor
from pmtl_bayes.inference.posterior import Posterior, Stats
from pmtl_bayes.runtime.tracing import tracing

type Data = Any  # a pytree of arrays, for which JAX has no narrower type
type Trace = dict[str, Message]
type Model = Callable[..., object]
type Refresh = Callable[[Array, Sequence[Data]], Sequence[Data]]  # updates what batches hold of all the rows
CHUNK = 8  # draws constrained in one call, so that their number changes no compiled code


def full_precision() -> AbstractContextManager[object]:
    """Recent GPUs would multiply matrices to three digits, too few for a line search or for NUTS.

    A CPU has all the digits anyway, and asking for them takes a slower path.
    """
    return nullcontext() if jax.default_backend() == "cpu" else jax.default_matmul_precision("highest")


@dataclass(frozen=True)
class Density:
    """A model's log joint over its latent sites, unconstrained and laid end to end."""

    model: Model
    spec: Hashable
    sites: tuple[tuple[str, tuple[int, ...]], ...]  # names and unconstrained shapes

    @classmethod
    def of(cls, model: Model, spec: Hashable, data: Data) -> Density:
        """Find the latent sites by tracing alone: nothing is computed or compiled."""
        leaves, structure = jax.tree.flatten(data)
        return cls._traced(model, spec, structure, tuple(map(jax.typeof, leaves)))

    @classmethod
    @lru_cache(64)
    def _traced(
        cls,
        model: Model,
        spec: Hashable,
        structure: jax.tree_util.PyTreeDef,
        leaves: tuple[jax.core.AbstractValue, ...],
    ) -> Density:
        data, sites = structure.unflatten(leaves), []

        def placeholder(site: Message) -> Tensor:
            if site["type"] != "sample" or site["is_observed"]:
                return None
            transform = biject_to(site["fn"].support)
            sites.append((site["name"], transform.inverse_shape(site["fn"].shape())))
            return transform(jax.numpy.zeros(sites[-1][1]))

        with tracing():
            jax.eval_shape(partial(handlers.substitute(model, substitute_fn=placeholder), spec), data)
        return cls(model, spec, tuple(sites))

    @property
    def size(self) -> int:
        return sum(prod(shape) for _, shape in self.sites)

    def flatten(self, values: Mapping[str, Tensor] | None = None) -> Array:
        """One vector from unconstrained values by site; a site that is not given is 0."""
        parts = [np.broadcast_to((values or {}).get(name, 0.0), shape).ravel() for name, shape in self.sites]
        return np.concatenate(parts).astype(jax.dtypes.canonicalize_dtype(float))

    def unflatten(self, flat: Tensor) -> dict[str, Tensor]:
        edges = np.cumsum([prod(shape) for _, shape in self.sites])[:-1]
        parts = flat.__array_namespace__().split(flat, edges, axis=-1)
        sites = zip(self.sites, parts, strict=True)
        return {name: part.reshape(flat.shape[:-1] + shape) for (name, shape), part in sites}

    def run(self, flat: Tensor, data: Data) -> tuple[Tensor, Tensor, Trace]:
        """The log joint, the log Jacobian of the constraints, and the trace."""
        free, jacobians = self.unflatten(flat), []

        def constrained(site: Message) -> Tensor:
            if site["type"] != "sample" or site["name"] not in free:
                return None
            transform = biject_to(site["fn"].support)
            value = transform(free[site["name"]])
            jacobians.append(transform.log_abs_det_jacobian(free[site["name"]], value).sum())
            return value

        with tracing(), full_precision():
            model = handlers.substitute(self.model, substitute_fn=constrained)
            joint, trace = log_density(model, (self.spec, data), {}, {})
        return joint, sum(jacobians), trace

    def potential(self, flat: Tensor, data: Data, jacobian: bool = True) -> Tensor:
        """The negative log density of `flat`; without the Jacobian, its minimum is the constrained mode."""
        joint, correction, _ = self.run(flat, data)
        return -(joint + correction) if jacobian else -joint

    def values(self, flat: Tensor, data: Data) -> dict[str, Tensor]:
        """The latent and deterministic sites at one vector."""
        trace, kept = self.run(flat, data)[2], ("sample", "deterministic")
        return {n: s["value"] for n, s in trace.items() if s["type"] in kept and not s.get("is_observed")}

    def constrained(self, flat: Array, data: Data) -> dict[str, Array]:
        """The latent and deterministic sites, for vectors on the last axis of `flat`."""
        vectors = flat.reshape(-1, self.size).astype(jax.dtypes.canonicalize_dtype(float))
        padded = np.pad(vectors, ((0, -len(vectors) % CHUNK), (0, 0))).reshape(-1, CHUNK, self.size)
        data = jax.device_put(data)
        parts = jax.device_get([_constrain(self, chunk, data) for chunk in padded])
        joined = {name: np.concatenate([part[name] for part in parts])[: len(vectors)] for name in parts[0]}
        return {name: value.reshape(flat.shape[:-1] + value.shape[1:]) for name, value in joined.items()}

    def posterior(self, engine: str, flat: Array, data: Data, stats: Stats) -> Posterior:
        """From unconstrained draws of shape (chain, draw, size)."""
        return Posterior(engine, self.constrained(flat, data), stats)

    def blame(self, flat: Array, data: Data) -> str:
        """Which sites make the density infinite or NaN at `flat`, for an error message."""
        _, _, trace = self.run(jax.numpy.asarray(flat), data)
        sampled = {name: site for name, site in trace.items() if site["type"] == "sample"}
        bad = [name for name, s in sampled.items() if not np.isfinite(s["fn"].log_prob(s["value"]).sum())]
        return f"the density of {', '.join(bad)} is not finite" if bad else "its gradient is not finite"


@partial(jax.jit, static_argnums=0)
def _constrain(density: Density, flat: Tensor, data: Data) -> dict[str, Tensor]:
    return jax.vmap(lambda one: density.values(one, data))(flat)
