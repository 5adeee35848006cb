import os
from pathlib import Path

import pytest

if "PYTEST_XDIST_WORKER" in os.environ:  # each core has a worker already; this must precede NumPy's import
    os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "agg")


@pytest.hookimpl(tryfirst=True)
def pytest_xdist_auto_num_workers(config):
    """A file's tests share one worker, so a run of one file needs none."""
    paths = {Path(argument.split("::")[0]) for argument in config.args}
    return 0 if len(paths) == 1 and paths.pop().is_file() else None
