"""Stochastic variational inference with a mean-field Gaussian guide."""

from collections.abc import Sequence
from functools import partial
from itertools import count
from typing import NamedTuple, TypedDict, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax.stages import Lowered

from pmtl_bayes.arrays import Array, Tensor
from pmtl_bayes.errors import FitError
from pmtl_bayes.inference.density import Data, Density, Refresh
from pmtl_bayes.inference.posterior import Posterior, Stats
from pmtl_bayes.runtime.progress import track

WINDOW = 40  # steps between checks for convergence, at least
WINDOW_SIZE = 2400  # parameters times steps: a small model's steps are cheap, so it takes more
CUTS = 3  # plateaus, each of which cuts the step size, before the end


class Tuning(TypedDict, total=False):
    rate: float
    scale: Array | float
    tolerance: float
    max_steps: int
    refresh: Refresh | None


class Guide(NamedTuple):
    """Independent normals over the unconstrained vector, and the run that found them."""

    loc: Array
    scale: Array
    stats: Stats


@partial(jax.jit, static_argnums=0, donate_argnums=1)
def _step(density: Density, state: Tensor, noise: Tensor, rate: Tensor, data: Data) -> tuple[Tensor, Tensor]:
    """One Adam step on the negative ELBO. `state` stacks (loc, log scale) their moments and their sum."""
    guide, first, second, total = state
    offset = jnp.exp(guide[1]) * noise
    potential, slope = jax.value_and_grad(density.potential)(guide[0] + offset, data)
    gradient = jnp.stack([slope, slope * offset - 1])
    first, second = 0.9 * first + 0.1 * gradient, 0.99 * second + 0.01 * gradient**2
    guide -= rate * first / (jnp.sqrt(second) + 1e-8)
    # The noise term has a fixed mean, and cancels most of the variance that sampling adds to the potential.
    return jnp.stack([guide, first, second, total + guide]), potential - guide[1].sum() - (noise**2).sum() / 2


def lowered(density: Density, batch: Data) -> Lowered:
    """The step, traced, for a caller that has it compiled ahead of time."""
    flat = density.flatten()
    return _step.lower(density, np.tile(flat, (4, 2, 1)), flat, flat[0], batch)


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
    progress: bool = False,
) -> Guide:
    """Maximise the ELBO over `batches`, which are alike in shape and each scaled to stand for all the data.

    One step is compiled, so the number of batches can change for free. The step size is cut whenever a
    window of whole passes gains less than `tolerance` of the objective.
    """
    placed, best, cuts = jax.device_put(list(batches)), np.inf, 0
    initial = np.zeros((4, 2, density.size), start.dtype)
    initial[0, 0], initial[0, 1] = start, np.log(scale)
    state, steps, objective = jax.device_put(initial), count(1), []
    noise = start
    window = -(-int(np.clip(WINDOW_SIZE // density.size, WINDOW, 4 * WINDOW)) // len(batches)) * len(batches)
    for _ in track(range(max(max_steps // window, 1)), "svi", progress):
        earlier, losses = np.array(state), []
        before = earlier[0, 0]
        if refresh is not None:
            placed = jax.device_put(refresh(before, batches))
        for i in range(window):
            t = next(steps)
            size = start.dtype.type(rate * 0.3**cuts * np.sqrt(1 - 0.99**t) / (1 - 0.9**t))
            noise = rng.standard_normal(density.size, start.dtype) if t % 2 else -noise  # antithetic
            state, loss = _step(density, state, noise, size, placed[i % len(batches)])
            losses.append(loss)
        objective.append(np.mean(jax.device_get(losses), dtype=float))
        if not np.isfinite(objective[-1]):
            raise FitError(f"The variational fit broke down: {density.blame(before, batches[0])}.")
        cuts += best - objective[-1] < tolerance * abs(objective[-1])
        best = min(best, objective[-1])
        if cuts == CUTS:
            break
    loc, log_scale = (np.asarray(state) - earlier)[3] / window  # Polyak's average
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
