"""Independent pieces of NumPy work, on all cores, with BLAS on one thread in each.

NumPy and SciPy each bring a pool of BLAS threads that spin while they wait. Work that alternates between the
two, as a fit does, takes twice as long on two cores as on one.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace

import joblib
from threadpoolctl import OpenBLASController, ThreadpoolController

_state = threading.local()
_shared = SimpleNamespace(lock=threading.Lock(), users=0, cores=1, limit=None)


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@cache
def _cores() -> int:
    """BLAS counts the machine's cores, and joblib also heeds a container's quota."""
    return joblib.cpu_count()


@contextmanager
def _in_control() -> Iterator[None]:
    """threadpoolctl heeds only the first thread that limits OpenBLAS, and here another may lift the limit."""
    OpenBLASController.clear_controlling_thread(force=True)
    yield
    OpenBLASController.clear_controlling_thread()


@contextmanager
def serial_blas() -> Iterator[int]:
    """Hold BLAS to one thread, and give the number that it had. The last caller to leave restores that."""
    with _shared.lock:
        if not _shared.users:
            threads = (library["num_threads"] for library in _libraries().info())
            _shared.cores = min([*threads, _cores()])
            with _in_control():
                _shared.limit = _libraries().limit(limits=1)
        _shared.users += 1
    try:
        yield _shared.cores
    finally:
        with _shared.lock:
            _shared.users -= 1
            if not _shared.users:
                with _in_control():
                    _shared.limit.restore_original_limits()


def each[A, R](function: Callable[[A], R], items: Iterable[A]) -> list[R]:
    """Map in as many threads as BLAS was allowed."""
    items = list(items)
    with serial_blas() as cores:
        if min(cores, len(items)) < 2 or getattr(_state, "inside", False):
            return [function(item) for item in items]
        pool = ThreadPoolExecutor(cores, initializer=setattr, initargs=(_state, "inside", True))
        try:
            return list(pool.map(function, items))
        finally:
            pool.shutdown(cancel_futures=True)
