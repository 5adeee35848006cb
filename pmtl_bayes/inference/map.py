"""The posterior mode, by L-BFGS."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypedDict, Unpack

import jax
import numpy as np
import scipy
from jax.stages import Lowered

from pmtl_bayes.arrays import Array, Tensor
from pmtl_bayes.errors import FitError
from pmtl_bayes.inference.density import Data, Density, Refresh
from pmtl_bayes.inference.posterior import Posterior, Stats
from pmtl_bayes.runtime.progress import track

NEGLIGIBLE = 0.5  # in the log density: one posterior standard deviation from the mode
PROBE = 0.01  # the step that measures the curvature


class Search(TypedDict, total=False):
    tolerance: float
    max_steps: int
    refresh: Refresh | None
    progress: bool


@partial(jax.jit, static_argnums=0)
def _slope(density: Density, flat: Tensor, data: Data) -> tuple[Tensor, Tensor]:
    return jax.value_and_grad(density.potential)(flat, data, jacobian=False)


def lowered(density: Density, batch: Data) -> Lowered:
    """The gradient, traced, for a caller that has it compiled ahead of time."""
    return _slope.lower(density, density.flatten(), batch)


def negative_log_joint(density: Density, flat: Array, batches: Sequence[Data]) -> tuple[float, Array]:
    """The value and the gradient, averaged over batches that are each scaled to stand for all the data."""
    flat = flat.astype(jax.dtypes.canonicalize_dtype(float))
    values, gradients = zip(*jax.device_get([_slope(density, flat, batch) for batch in batches]), strict=True)
    return float(np.mean(values, dtype=float)), np.mean(gradients, axis=0, dtype=float)


def find_mode(
    density: Density,
    batches: Sequence[Data],
    start: Array,
    *,
    tolerance: float = 1e-7,
    max_steps: int = 1000,
    refresh: Refresh | None = None,
    free: Array | slice = slice(None),
    progress: bool = False,
) -> tuple[Array, Stats]:
    """The unconstrained vector at the mode of its `free` part, and the statistics of the search."""
    flat, placed = start.copy(), jax.device_put(list(batches))

    def at(part: Array) -> tuple[float, Array]:
        flat[free] = part
        value, gradient = negative_log_joint(density, flat, refresh(flat, batches) if refresh else placed)
        return value, gradient[free]

    value, gradient = at(start[free])
    if not np.isfinite(value + gradient.sum()):
        raise FitError(f"The search for the mode cannot start: {density.blame(start, batches[0])}.")
    objective, ticks = [value], iter(track(range(max_steps), "map", progress))

    def evaluate(part: Array) -> tuple[float, Array]:
        with np.errstate(all="ignore"):
            value, gradient = at(part)
        if np.isfinite(value + gradient.sum()):
            return value, gradient
        return objective[0] + abs(objective[0]) + 1, np.zeros_like(gradient)  # the line search steps back

    def record(intermediate_result: scipy.optimize.OptimizeResult) -> None:
        objective.append(intermediate_result.fun)
        next(ticks, None)

    options = {"maxiter": max_steps, "ftol": tolerance}
    result = scipy.optimize.minimize(
        evaluate, start[free], jac=True, method="L-BFGS-B", callback=record, options=options
    )
    allowed = max(NEGLIGIBLE, 10 * tolerance * abs(objective[-1]))
    converged = result.status != 1 and _gain_left(at, result.x) < allowed
    flat[free] = result.x
    return flat, {"converged": converged, "objective": np.array(objective)}


def _gain_left(at: Callable[[Array], tuple[float, Array]], point: Array) -> float:
    """What a Newton step along the gradient would gain, or NaN at the edge of the density's support.

    A line search also stops where the density is too coarse or not finite, so its word is not enough.
    """
    with np.errstate(all="ignore"):
        slope = at(point)[1]
        length = np.linalg.norm(slope) + 1e-30
        value, further = at(point - PROBE * slope / length)
        curvature = (slope - further) @ slope / (PROBE * length)
        return float(length**2 / (2 * np.maximum(curvature, 1))) if np.isfinite(value) else np.nan


def fit_map(density: Density, batches: Sequence[Data], start: Array, **options: Unpack[Search]) -> Posterior:
    """The mode as a posterior of one draw; `options` are those of `find_mode`."""
    mode, stats = find_mode(density, batches, start, **options)
    return density.posterior("map", mode[None, None], batches[0], stats)
