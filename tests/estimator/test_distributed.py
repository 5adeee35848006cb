"""Real processes on the loopback interface, and virtual devices."""

import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

PATIENCE = 240  # seconds, after which a process counts as hanging


@pytest.fixture(scope="module")
def folder(clinic, tmp_path_factory):
    folder = tmp_path_factory.mktemp("distributed")
    pd.concat(clinic.patients(3001), axis=1).to_parquet(folder / "train.parquet", row_group_size=1000)
    pd.concat(clinic.patients(2000, seed=1), axis=1).to_parquet(folder / "new.parquet")
    return folder


def launch(folder, scenario, *devices):
    """A process for each count of devices. Returns each one's exit status and output."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    logs, workers = [folder / f"{rank}.log" for rank in range(len(devices))], []
    try:
        for rank, log in enumerate(logs):
            arguments = Path(__file__).with_name("worker.py"), folder, port, rank, len(devices), devices[rank]
            with log.open("w") as output:
                command = [sys.executable, *map(str, arguments), scenario]
                workers.append(subprocess.Popen(command, stdout=output, stderr=output))
        return [(worker.wait(PATIENCE), log.read_text()) for worker, log in zip(workers, logs, strict=True)]
    finally:
        for worker in workers:
            worker.kill()
            worker.wait()


def results(folder, name):
    with np.load(folder / f"{name}.npz") as stored:
        return dict(stored)


def assert_alike(found, expected):
    """Sums in another order differ by rounding."""
    np.testing.assert_allclose(found["experts"], expected["experts"], atol=1e-4)
    np.testing.assert_allclose(found["proba"], expected["proba"], atol=1e-3)
    assert found["score"] == pytest.approx(expected["score"], rel=1e-3)


@pytest.fixture(scope="module")
def alone(folder):
    ((status, log),) = launch(folder, "fit", 1)
    assert status == 0, log
    return results(folder, "1-0-1")


def test_several_devices_match_one(folder, alone):
    ((status, log),) = launch(folder, "fit", 3)
    assert status == 0, log
    assert_alike(results(folder, "1-0-3"), alone)


def test_two_processes_split_the_rows_and_match_one(folder, alone):
    for (status, log), share in zip(launch(folder, "fit", 1, 1), ("0 1500", "1500 3001"), strict=True):
        assert status == 0 and f"reads {share}" in log, log
    np.testing.assert_equal(results(folder, "2-0-1"), results(folder, "2-1-1"))
    assert_alike(results(folder, "2-0-1"), alone)


@pytest.mark.parametrize("rank", [0, 1], ids=["coordinator", "other"])
def test_a_process_that_dies_ends_the_fit_with_an_error(folder, rank):
    ends = launch(folder, f"kill {rank}", 1, 1)
    status, log = ends[1 - rank]
    assert ends[rank][0] == 9 and status != 0
    assert "another process of the fit has stopped" in log or "JAX distributed service" in log, log


def test_processes_with_different_seeds_are_refused(folder):
    for status, log in launch(folder, "disagree", 1, 1):
        assert status != 0 and "same whole number as random_state" in log, log
