"""Sums over rows that are split between devices, and between the processes of `jax.distributed`."""

import threading
from collections.abc import Hashable, Iterable

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.multihost_utils import process_allgather
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from pmtl_bayes.arrays import Array, Tensor
from pmtl_bayes.errors import FitError
from pmtl_bayes.inference.conjugate import Sums

ROWS = 1024  # per device and call: one shape, so one compilation for each width
_DEVICES = threading.Lock()  # two threads could reach the devices in different orders, and wait for ever


@jax.jit
def _products(features: Tensor, other: Tensor) -> Tensor:
    return jnp.matmul(features.T, other, precision="highest")


def products(features: Array, other: Array) -> Array:
    """featuresᵀ other, with the rows sharded over this process's devices."""
    devices = jax.local_devices()
    if len(devices) == 1 and devices[0].platform == "cpu":
        return (features.T @ other).astype(float)  # the same product, with nothing to copy or compile
    sharding, step = NamedSharding(Mesh(devices, ("rows",)), PartitionSpec("rows")), ROWS * len(devices)
    total = np.zeros((features.shape[1], other.shape[1]))
    for start in range(0, len(features), step):
        parts = [x[start : start + step] for x in (features, other)]
        padded = [np.pad(x, ((0, step - len(x)), (0, 0))) for x in parts]
        with _DEVICES:
            total += np.asarray(_products(*jax.device_put(padded, sharding)))
    return total


def own_share(n: int) -> slice:
    """This process's part of n rows."""
    rank, count = jax.process_index(), jax.process_count()
    return slice(n * rank // count, n * (rank + 1) // count)


def gathered(own: Array) -> Array:
    """Every process's array, along a new first axis."""
    if jax.process_count() == 1:
        return own[None]
    try:
        with jax.enable_x64(True):
            return np.asarray(process_allgather(own))
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        raise FitError("another process of the fit has stopped or cannot be reached; see its log") from error


def require_agreement(own: Array, advice: str) -> None:
    """Sums can be added only if every process has built the same bases, so compare what shows that."""
    every = gathered(own.astype(float))
    if not np.allclose(every, every[0], rtol=0, atol=0.01, equal_nan=True):
        raise FitError(f"the processes of the fit disagree; {advice}")


def sums_of(features: Array, outputs: Array) -> Array:
    """The two parts of some rows' `Sums`, side by side."""
    features = np.hstack([features, np.ones((len(features), 1), features.dtype)])
    return np.hstack([products(features, features), products(features, outputs)])


def accumulate[K: Hashable](pieces: Iterable[tuple[K, Array]]) -> dict[K, Sums]:
    """Add up `sums_of` by key, here and then over all processes, which must share the keys."""
    totals: dict[K, Array] = {}
    for key, piece in pieces:
        totals[key] = totals.get(key, 0) + piece
    return {key: Sums(*np.hsplit(gathered(total).sum(0), [len(total)])) for key, total in totals.items()}
