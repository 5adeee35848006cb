"""JAX and NumPyro, imported on first use: predictions run in NumPy, and need not wait for them.

Python 3.15's `lazy import` replaces this once 3.14 is no longer supported.
"""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

__all__ = ["dist", "jax", "jnp", "multihost", "numpyro"]


class Deferred(ModuleType):
    def __getattr__(self, name: str) -> object:
        return getattr(import_module(self.__name__), name)


if TYPE_CHECKING:
    import jax
    import jax.numpy as jnp
    import numpyro
    import numpyro.distributions as dist
    from jax.experimental import multihost_utils as multihost
else:
    jax, jnp, numpyro, dist = map(Deferred, ("jax", "jax.numpy", "numpyro", "numpyro.distributions"))
    multihost = Deferred("jax.experimental.multihost_utils")
