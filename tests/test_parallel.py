import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import scipy.linalg  # noqa: F401  (it loads both libraries)
from threadpoolctl import threadpool_info, threadpool_limits

from pmtl_bayes.runtime.parallel import each, serial_blas


def blas_threads(_=None):
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


@pytest.fixture(autouse=True)
def two_threads():
    with threadpool_limits(2, "blas"):
        yield


def test_pieces_run_side_by_side_with_a_serial_blas_and_keep_their_order():
    meeting = threading.Barrier(2, timeout=60)

    def piece(i):
        meeting.wait()
        return i, blas_threads()

    with serial_blas():
        assert each(piece, range(4)) == [(i, {1}) for i in range(4)]
    assert blas_threads() == {2}


def test_the_threads_come_back_after_an_error():
    with pytest.raises(ZeroDivisionError):
        each(lambda i: 1 / i, range(3))
    assert blas_threads() == {2}


def test_the_threads_come_back_when_callers_leave_in_the_order_that_they_came():
    first, second = serial_blas(), serial_blas()
    assert first.__enter__() == second.__enter__() == 2
    first.__exit__(None, None, None)
    assert blas_threads() == {1}
    second.__exit__(None, None, None)
    assert blas_threads() == {2}


def test_one_thread_may_set_the_limit_and_another_lift_it():
    first, second = serial_blas(), serial_blas()
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        one.submit(first.__enter__).result()
        other.submit(second.__enter__).result()
        one.submit(first.__exit__, None, None, None).result()
        assert blas_threads() == {1}
        other.submit(second.__exit__, None, None, None).result()
        assert blas_threads() == {2}
