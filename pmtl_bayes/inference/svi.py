"""Stochastic variational inference with a mean-field Gaussian guide."""

from collections.abc import Sequence
from functools import cache
from itertools import count
from typing import NamedTuple, TypedDict, Unpack

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.stages import Lowered, Wrapped
from numpyro import handlers, optim
from numpyro.infer import Trace_ELBO

from pmtl_bayes.arrays import Array, Tensor
from pmtl_bayes.errors import FitError
from pmtl_bayes.inference.density import Data, Density, Refresh
from pmtl_bayes.inference.posterior import Posterior, Stats
from pmtl_bayes.runtime.compiling import compiler_options
from pmtl_bayes.runtime.progress import track
from pmtl_bayes.runtime.tracing import tracing

WINDOW = 40  # steps between checks for convergence, at least
WINDOW_SIZE = 2400  # parameters times steps: a small model's steps are cheap, so it takes more
CUTS = 3  # plateaus, each of which cuts the step size, before the end

type State = tuple[Data, Tensor]  # the optimiser's, and the sum of the guide's parameters over the steps


class Tuning(TypedDict, total=False):
    rate: float
    scale: Array | float
    tolerance: float
    max_steps: int
    refresh: Refresh | None
    short: bool


class Guide(NamedTuple):
    """Independent normals over the unconstrained vector, and the run that found them."""

    loc: Array
    scale: Array
    stats: Stats


def mean_field(noise: Tensor) -> None:
    """The guide, as a function of standard normal `noise`.

    The noise is made in NumPy, since JAX's generator takes as long to compile as a small model does.
    """
    loc, log_scale = numpyro.param("guide")
    log_density = -log_scale.sum() - (noise**2).sum() / 2
    numpyro.sample("flat", dist.Delta(loc + jnp.exp(log_scale) * noise, log_density, event_dim=1))


def _step(density: Density, state: State, noise: Tensor, rate: Tensor, data: Data) -> tuple[State, Tensor]:
    """One step of NumPyro's Adam on its ELBO. `SVI.update` is the same but for the generator."""

    def model(noise: Tensor) -> None:
        flat = numpyro.sample("flat", dist.ImproperUniform(dist.constraints.real, (), noise.shape))
        numpyro.factor("log_joint", -handlers.block(density.potential)(flat, data))

    def loss(guide: Tensor) -> tuple[Tensor, None]:
        with tracing():
            return Trace_ELBO().loss(jax.random.key(0), {"guide": guide}, model, mean_field, noise), None

    optimiser = _adam(rate)
    (value, _), moments = optimiser.eval_and_update(loss, state[0])
    return (moments, state[1] + optimiser.get_params(moments)), value


@cache
def _jitted(short: bool) -> Wrapped:
    return jax.jit(_step, static_argnums=0, donate_argnums=1, compiler_options=compiler_options(short))


def _adam(rate: Tensor | float) -> optim.Adam:
    return optim.Adam(rate, b2=0.99)


def _initial(guide: Array) -> State:
    """As `init` gives it, but with nothing compiled."""
    shapes = jax.eval_shape(_adam(0.0).init, guide)
    step, moments = jax.tree.map(lambda part: np.zeros(part.shape, part.dtype), shapes)
    (_, *others), structure = jax.tree.flatten(moments)
    return (step, jax.tree.unflatten(structure, [guide, *others])), np.zeros_like(guide)


def lowered(density: Density, batch: Data, short: bool) -> Lowered:
    """The step, traced, for a caller that has it compiled ahead of time."""
    flat = density.flatten()
    return _jitted(short).lower(density, _initial(np.stack([flat, flat])), flat, flat[0], batch)


def fit_guide(
    density: Density,
    batches: Sequence[Data],
    start: Array,
    rng: np.random.Generator,
    *,
    rate: float = 0.08,
    scale: Array | float = 0.05,
    tolerance: float = 3e-4,
    max_steps: int = 6000,
    refresh: Refresh | None = None,
    short: bool = False,
    progress: bool = False,
) -> Guide:
    """Maximise the ELBO over `batches`, which are alike in shape and each scaled to stand for all the data.

    One step is compiled, so the number of batches can change for free. The step size is cut whenever a
    window of whole passes gains less than `tolerance` of the objective.
    """
    placed, best, cuts = jax.device_put(list(batches)), np.inf, 0
    initial = np.stack([start, np.broadcast_to(np.log(scale), start.shape)], dtype=start.dtype)
    state, steps, objective = jax.device_put(_initial(initial)), count(1), []
    noise = start
    window = -(-int(np.clip(WINDOW_SIZE // density.size, WINDOW, 4 * WINDOW)) // len(batches)) * len(batches)
    for _ in track(range(max(max_steps // window, 1)), "svi", progress):
        before, earlier, losses = np.array(_adam(0.0).get_params(state[0]))[0], np.array(state[1]), []
        if refresh is not None:
            placed = jax.device_put(refresh(before, batches))
        for i in range(window):
            t = next(steps)
            size = start.dtype.type(rate * 0.3**cuts)
            noise = rng.standard_normal(density.size, start.dtype) if t % 2 else -noise  # antithetic
            state, loss = _jitted(short)(density, state, noise, size, placed[i % len(batches)])
            losses.append(loss)
        objective.append(np.mean(jax.device_get(losses), dtype=float))
        if not np.isfinite(objective[-1]):
            raise FitError(f"The variational fit broke down: {density.blame(before, batches[0])}.")
        cuts += best - objective[-1] < tolerance * abs(objective[-1])
        best = min(best, objective[-1])
        if cuts == CUTS:
            break
    loc, log_scale = (np.asarray(state[1]) - earlier) / window  # Polyak's average
    return Guide(loc, np.exp(log_scale), {"converged": bool(cuts == CUTS), "objective": np.array(objective)})


def fit_svi(
    density: Density,
    batches: Sequence[Data],
    start: Array,
    rng: np.random.Generator,
    *,
    draws: int = 200,
    progress: bool = False,
    **options: Unpack[Tuning],
) -> Posterior:
    """Fit the guide (`options` are those of `fit_guide`), and draw from it in antithetic pairs."""
    guide = fit_guide(density, batches, start, rng, progress=progress, **options)
    noise = rng.standard_normal((-(-draws // 2), density.size), start.dtype)
    paired = np.stack([noise, -noise], axis=1).reshape(1, -1, density.size)[:, :draws]
    return density.posterior("svi", guide.loc + guide.scale * paired, batches[0], guide.stats)
