"""Sums over rows that are split between devices, and between the processes of `jax.distributed`."""

import threading
from collections.abc import Hashable, Iterable

import numpy as np

from pmtl_bayes.arrays import Array
from pmtl_bayes.errors import FitError
from pmtl_bayes.runtime.deferred import jax, jnp, multihost

ROWS = 1024  # per device and call: one shape, so one compilation for each width
_DEVICES = threading.Lock()  # two threads could reach the devices in different orders, and wait for ever


def products(features: Array, other: Array) -> Array:
    """featuresᵀ other, with the rows sharded over this process's devices."""
    devices = jax.local_devices()
    if len(devices) == 1 and devices[0].platform == "cpu":
        return (features.T @ other).astype(float)  # the same product, with nothing to copy or compile
    sharding, step = (
        jax.NamedSharding(jax.sharding.Mesh(devices, ("rows",)), jax.P("rows")),
        ROWS * len(devices),
    )
    total = np.zeros((features.shape[1], other.shape[1]))
    for start in range(0, len(features), step):
        parts = [x[start : start + step] for x in (features, other)]
        padded = [np.pad(x, ((0, step - len(x)), (0, 0))) for x in parts]
        with _DEVICES:
            total += np.asarray(
                jnp.einsum("np,nq->pq", *jax.device_put(padded, sharding), precision="highest")
            )
    return total


def local_share(n: int) -> slice:
    """This process's part of n rows."""
    rank, count = jax.process_index(), jax.process_count()
    return slice(n * rank // count, n * (rank + 1) // count)


def gathered(local: Array) -> Array:
    """Every process's array, along a new first axis."""
    if jax.process_count() == 1:
        return local[None]
    try:
        with jax.enable_x64(True):
            return np.asarray(multihost.process_allgather(local))
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        raise FitError("another process of the fit has stopped or cannot be reached; see its log") from error


def require_agreement(local: Array, advice: str) -> None:
    """Sums can be added only if every process has built the same bases, so compare what shows that."""
    every = gathered(local.astype(float))
    if not np.allclose(every, every[0], rtol=0, atol=0.01, equal_nan=True):
        raise FitError(f"the processes of the fit disagree; {advice}")


def sums_of(features: Array, outputs: Array, weights: Array | None = None) -> Array:
    """The two parts of some rows' `Sums`, side by side."""
    features = np.hstack([features, np.ones((len(features), 1), features.dtype)])
    weighted = features if weights is None else features * weights[:, None].astype(features.dtype)
    return np.hstack([products(weighted, features), products(weighted, outputs)])


def accumulate[K: Hashable](pieces: Iterable[tuple[K, Array]]) -> dict[K, Array]:
    """Add up arrays by key, here and then over all processes, which must share the keys."""
    totals: dict[K, Array] = {}
    for key, piece in pieces:
        totals[key] = totals.get(key, 0) + piece
    return {key: gathered(total).sum(0) for key, total in totals.items()}
