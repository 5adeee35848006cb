"""The No-U-Turn sampler, on NumPyro's trees, with a warm-up that all the chains share.

Under the metric a posterior is nearly a standard normal, whose trajectories are circles. A step follows the
circle exactly and is kicked only by the rest of the gradient, so it can be longer than a leapfrog's (the
splitting of Shahbaba, Lan, Johnson and Neal, 2014).
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple, TypedDict, Unpack, cast

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.hmc_util import IntegratorState, build_tree, euclidean_kinetic_energy

from pmtl_bayes.arrays import Array, Tensor
from pmtl_bayes.errors import FitError
from pmtl_bayes.inference.density import Data, Density, full_precision
from pmtl_bayes.inference.metric import Metric, from_curvature, refined
from pmtl_bayes.inference.posterior import Posterior, Stats
from pmtl_bayes.runtime.parallel import serial_blas
from pmtl_bayes.runtime.progress import track

LEG = 25  # transitions per compiled call
WARMUP = 300  # transitions by default, or as few as half of that where the draws are fewer
EARLY_DEPTH = 4  # of the trees, and one more with each refinement: long ones are wasted on a poor metric
LONGEST_STEP = 1.1  # three of them pass half of the circle; a whole turn would be accepted, and go nowhere
STATS = ("diverging", "energy", "lp", "n_steps", "tree_depth", "acceptance_rate", "step_size")


type Carry = tuple[IntegratorState, Tensor]


class Sampling(TypedDict, total=False):
    draws: int
    chains: int
    warmup: int | None
    acceptance: float
    max_depth: int
    progress: bool


@partial(jax.jit, static_argnums=0)
def gradient(density: Density, flat: Tensor, data: Data) -> tuple[Tensor, Tensor]:
    """The potential, and its gradient."""
    return jax.value_and_grad(density.potential)(flat, data)


def transition(
    potential: Callable[[Tensor], Tensor],
    state: IntegratorState,
    step: Tensor,
    depth: tuple[Tensor, int],
    key: Tensor,
) -> tuple[IntegratorState, dict[str, Tensor]]:
    """One tree, in whitened coordinates. `depth` is where it stops, and the most that this can be."""

    def circle(step: Tensor, _: Tensor, state: IntegratorState) -> IntegratorState:
        z, r, _, slope = state
        r = r - step / 2 * (slope - z)
        z, r = jnp.cos(step) * z + jnp.sin(step) * r, jnp.cos(step) * r - jnp.sin(step) * z
        value, slope = jax.value_and_grad(potential)(z)
        return IntegratorState(z, r - step / 2 * (slope - z), value, slope)

    kick, turn = jax.random.split(key)
    state = state._replace(r=jax.random.normal(kick, state.z.shape, state.z.dtype))
    tree = build_tree(
        circle, euclidean_kinetic_energy, state, jnp.ones_like(state.z), step, turn, 1000.0, depth
    )
    return IntegratorState(tree.z_proposal, state.r, tree.z_proposal_pe, tree.z_proposal_grad), {
        "diverging": tree.diverging,
        "energy": tree.z_proposal_energy,
        "lp": -tree.z_proposal_pe,
        "n_steps": tree.num_proposals,
        "tree_depth": tree.depth,
        "acceptance_rate": tree.sum_accept_probs / tree.num_proposals,
        "step_size": step,
    }


@partial(jax.jit, static_argnums=(0, 1))
def _leg(
    density: Density,
    depth: int,
    data: Data,
    metric: Metric,
    chain: tuple[Tensor, ...],
    tuning: Tensor,
    seed: Tensor,
) -> dict[str, Tensor]:
    """`LEG` transitions from `chain`: the circles' centre, a whitened position, its potential and gradient.

    `tuning` is the log step size, the gain with which it follows the acceptance rate, that rate's aim, and
    the depth, up to `depth`, at which a tree stops.
    """
    centre, white, value, slope = chain
    log_step, gain, aim, stop = tuning

    def potential(white: Tensor) -> Tensor:
        return density.potential(centre + metric.colour(white), data)

    def adapting(carry: Carry, key: Tensor) -> tuple[Carry, dict[str, Tensor]]:
        state, record = transition(potential, carry[0], jnp.exp(carry[1]), (stop, depth), key)
        log_step = jnp.minimum(carry[1] + gain * (record["acceptance_rate"] - aim), np.log(LONGEST_STEP))
        return (state, log_step), record | {"white": state.z, "slope": state.z_grad}

    rest = jnp.zeros_like(centre)
    (slope,) = jax.linear_transpose(metric.colour, rest)(slope)
    keys = jax.random.split(jax.random.key(seed), LEG)
    _, record = jax.lax.scan(adapting, (IntegratorState(white, rest, value, slope), log_step), keys)
    return record | {"flat": centre + metric.colour(record["white"])}


class Chains(NamedTuple):
    """Unconstrained draws and their statistics, each (chain, draw, ...), and what the warm-up found."""

    record: dict[str, Array]
    centre: Array
    metric: Metric


def run_chains(
    density: Density,
    data: Data,
    start: Array,
    rng: np.random.Generator,
    *,
    draws: int = 500,
    chains: int = 4,
    warmup: int | None = None,
    acceptance: float = 0.9,
    max_depth: int = 8,
    progress: bool = False,
) -> Chains:
    """Sample `draws` per chain, from around `start`, which should be in the bulk: a variational mean.

    The metric is refined after a third and after two thirds of the warm-up. The chains run in threads, and
    the result does not depend on how many cores there are.
    """
    data, real = jax.device_put(data), start.dtype

    def evaluate(flat: Array) -> tuple[Array, Array]:
        return jax.device_get(gradient(density, flat.astype(real), data))

    def placed(metric: Metric) -> Metric:
        return jax.device_put(Metric(*(part.astype(real) for part in metric)))

    if not all(np.isfinite(part).all() for part in evaluate(start)):
        raise FitError(f"The sampler cannot start: {density.blame(start, data)}.")
    metric = from_curvature(lambda flat: evaluate(flat)[1], start)
    scattered = start + np.minimum(metric.scale, 1) * rng.standard_normal((chains, density.size))
    points = [flat.astype(real) if np.isfinite(evaluate(flat)[0]) else start for flat in scattered]

    third = max(round((min(draws, WARMUP) if warmup is None else warmup) / 3 / LEG), 2)
    log_step, on_device, centre, legs = np.log(0.5 * density.size**-0.25), placed(metric), start, []
    # Traced here, once: NumPyro's handlers are not safe in threads.
    example = (centre, start, *evaluate(start)), np.zeros(4, real), np.uint32(0)
    with full_precision():
        advance = _leg.lower(density, max_depth, data, on_device, *example).compile()
    precise = jax.config.jax_enable_x64

    def run(chain: tuple[Tensor, ...], tuning: Array, seed: np.uint32) -> dict[str, Array]:
        with jax.enable_x64(precise):
            return jax.device_get(advance(data, on_device, chain, tuning, seed))

    with serial_blas() as cores, ThreadPoolExecutor(min(chains, cores)) as pool:
        for leg in track(range(3 * third + -(-draws // LEG)), "nuts", progress):
            gain = 0.0 if leg >= 3 * third else 0.6 / (1 + 2 * (leg % third))
            stop = min(EARLY_DEPTH + leg // third, max_depth) if gain else max_depth
            tuning = np.array([log_step, gain, acceptance, stop], real)
            states = [(centre, metric.whiten(flat - centre).astype(real), *evaluate(flat)) for flat in points]
            seeds = rng.integers(2**32, size=chains, dtype=np.uint32)
            record = jax.tree.map(
                lambda *each: np.stack(each), *pool.map(run, states, [tuning] * chains, seeds)
            )
            points = list(record["flat"][:, -1])
            if gain:
                log_step = np.log(record["step_size"][:, LEG // 2 :]).mean()
            legs.append(record if gain else {name: record[name] for name in ("flat", *STATS)})
            if leg + 1 in (third, 2 * third):
                settled = legs[1:] if leg < third else legs
                flat, slopes = (
                    _joined(settled, name).reshape(-1, density.size) for name in ("flat", "slope")
                )
                centre = flat.mean(0)
                metric = refined(metric, metric.whiten(flat - start), slopes)
                on_device = placed(metric)
            if leg + 1 in (third, 2 * third, 3 * third):
                legs.clear()
    return Chains({name: _joined(legs, name)[:, :draws] for name in ("flat", *STATS)}, centre, on_device)


def fit_nuts(
    density: Density, data: Data, start: Array, rng: np.random.Generator, **options: Unpack[Sampling]
) -> Posterior:
    """`options` are those of `run_chains`."""
    record = run_chains(density, data, start, rng, **options).record
    return density.posterior("nuts", record.pop("flat"), data, cast(Stats, record))


def _joined(legs: list[dict[str, Array]], name: str) -> Array:
    return np.concatenate([leg[name] for leg in legs], axis=1)
