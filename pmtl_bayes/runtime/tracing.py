"""NumPyro keeps its stack of handlers and its validation flag in globals, so threads must take turns."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from pmtl_bayes.runtime.deferred import numpyro

_lock = threading.RLock()


@contextmanager
def tracing() -> Iterator[None]:
    """Run a model with no other thread's handlers around it, and without checking its arguments.

    Compiled code takes no turn, so fits still run side by side.
    """
    with _lock, numpyro.validation_enabled(False):
        yield
