"""Independent pieces of NumPy work, on all cores."""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from threadpoolctl import ThreadpoolController

_state = threading.local()


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def each[A, R](function: Callable[[A], R], items: Iterable[A]) -> list[R]:
    """Map in threads, as many as BLAS may use, which then share them.

    Factorisations and elementwise work gain little from a threaded BLAS, and much from running side by side.
    """
    items = list(items)
    if len(items) < 2 or getattr(_state, "inside", False):
        return [function(item) for item in items]
    cores = min((library["num_threads"] for library in _libraries().info()), default=os.cpu_count() or 1)
    workers = min(cores, len(items))
    pool = ThreadPoolExecutor(workers, initializer=setattr, initargs=(_state, "inside", True))
    with _libraries().limit(limits=cores // workers):
        try:
            return list(pool.map(function, items))
        finally:
            pool.shutdown(cancel_futures=True)
