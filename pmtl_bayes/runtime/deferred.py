"""JAX and NumPyro, imported on first use: predictions run in NumPy, and need not wait for them.

Python 3.15's `lazy import` replaces this once 3.14 is no longer supported.
"""

import gc
import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

__all__ = ["dist", "imported", "jax", "jnp", "multihost", "numpyro"]


def imported(name: str) -> ModuleType:
    """Import without collecting garbage, which would take a fifth of the time and find none."""
    if name in sys.modules:
        return import_module(name)  # which waits, if another thread is still at it
    collecting = gc.isenabled()
    gc.disable()
    try:
        return import_module(name)
    finally:
        if not gc.get_freeze_count():  # age the new objects, or the next collections would visit them all
            gc.freeze()
            gc.unfreeze()
        if collecting:
            gc.enable()


class Deferred(ModuleType):
    def __getattr__(self, name: str) -> object:
        return getattr(imported(self.__name__), name)


if TYPE_CHECKING:
    import jax
    import jax.numpy as jnp
    import numpyro
    import numpyro.distributions as dist
    from jax.experimental import multihost_utils as multihost
else:
    jax, jnp, numpyro, dist = map(Deferred, ("jax", "jax.numpy", "numpyro", "numpyro.distributions"))
    multihost = Deferred("jax.experimental.multihost_utils")
