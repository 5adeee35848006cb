"""The library's sampler as a kernel for NumPyro's `MCMC`, so that it serves any model."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.hmc_util import IntegratorState
from numpyro.infer.mcmc import MCMCKernel

from pmtl_bayes.arrays import Parameters, Tensor
from pmtl_bayes.inference.density import Density, Model
from pmtl_bayes.inference.metric import Metric
from pmtl_bayes.inference.nuts import LEG, Sampling, run_chains, transition
from pmtl_bayes.inference.svi import fit_guide

type Arguments = tuple[object, ...]
type Keywords = dict[str, object] | None


class State(NamedTuple):
    z: Parameters  # unconstrained, by site
    diverging: Tensor
    num_steps: Tensor
    whitened: IntegratorState
    centre: Tensor
    metric: Metric
    step_size: Tensor
    rng_key: Tensor


class SplitNUTS(MCMCKernel):
    """NUTS whose steps follow the normal part of a posterior exactly, from a variational fit.

    On the published model it takes a fraction of the gradients that NumPyro's `NUTS` does for an effective
    sample; `benchmarks/samplers.py` measures that. It takes `num_warmup` transitions in `init`, outside
    compiled code, so it needs `chain_method="sequential"`. `MCMC` then discards as many again.
    """

    sample_field, default_fields = "z", ("z", "diverging")

    def __init__(self, model: Model, target_accept_prob: float = 0.9, max_tree_depth: int = 8) -> None:
        self.model, self.target_accept_prob, self.max_tree_depth = model, target_accept_prob, max_tree_depth

    def _density(self, args: Arguments, kwargs: Keywords) -> Density:
        return Density.of(lambda spec, data: self.model(*args, **kwargs or {}), None, ())

    def init(
        self,
        rng_key: Tensor,
        num_warmup: int,
        init_params: Parameters | None,
        model_args: Arguments,
        model_kwargs: Keywords,
    ) -> State:
        density, rng = (
            self._density(model_args, model_kwargs),
            np.random.default_rng(jax.random.bits(rng_key).item()),
        )
        start = fit_guide(density, [()], density.flatten(init_params), rng).loc
        options: Sampling = {"acceptance": self.target_accept_prob, "max_depth": self.max_tree_depth}
        options |= {"draws": LEG, "chains": 1, "warmup": num_warmup}
        record, centre, metric = run_chains(density, (), start, rng, **options)
        last = {name: jnp.asarray(values[0, -1]) for name, values in record.items()}
        white = metric.whiten(last["flat"] - centre)
        value, slope = jax.jit(
            jax.value_and_grad(lambda u: density.potential(centre + metric.colour(u), ()))
        )(white)
        whitened, sites = IntegratorState(white, 0 * white, value, slope), density.unflatten(last["flat"])
        return State(
            sites, last["diverging"], last["n_steps"], whitened, centre, metric, last["step_size"], rng_key
        )

    def sample(self, state: State, model_args: Arguments, model_kwargs: Keywords) -> State:
        density, (rng_key, key) = self._density(model_args, model_kwargs), jax.random.split(state.rng_key)
        whitened, record = transition(
            lambda white: density.potential(state.centre + state.metric.colour(white), ()),
            state.whitened,
            state.step_size,
            (self.max_tree_depth, self.max_tree_depth),
            key,
        )
        z = density.unflatten(state.centre + state.metric.colour(whitened.z))
        return state._replace(
            z=z,
            diverging=record["diverging"],
            num_steps=record["n_steps"],
            whitened=whitened,
            rng_key=rng_key,
        )

    def postprocess_fn(
        self, model_args: Arguments, model_kwargs: Keywords
    ) -> Callable[[Parameters], Parameters]:
        density = self._density(model_args, model_kwargs)
        return lambda z: density.values(jnp.concatenate([z[name].ravel() for name, _ in density.sites]), ())
