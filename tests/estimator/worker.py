"""One process of a distributed fit: `worker.py FOLDER PORT RANK PROCESSES DEVICES SCENARIO`."""

import os
import sys
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from jaxlib import _jax

from pmtl_bayes import PartialMultiTask, assembly
from pmtl_bayes.io.parquet import Parquet

folder, (port, rank, processes, devices), scenario = Path(sys.argv[1]), map(int, sys.argv[2:6]), sys.argv[6]
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", devices)
if processes > 1:
    # Gloo would listen on the host's own address, and `initialize` has no option for that.
    _jax.make_gloo_tcp_collectives = partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address,
        processes,
        rank,
        cluster_detection_method="deactivate",
        coordinator_bind_address=address,
        heartbeat_timeout_seconds=20,
        shutdown_timeout_seconds=60 if scenario == "fit" else 3,
    )

assembly.CORE_ROWS = 200
read = Parquet.batches


def batches(file, span=slice(None)):  # noqa: B008
    if span.start is not None:
        print("reads", span.start, span.stop, flush=True)
        if scenario == f"kill {rank}":
            os._exit(9)
    yield from read(file, span)


Parquet.batches = batches
seed = rank if scenario == "disagree" else 0
model = PartialMultiTask({"a": ["hdl", "crp"], "b": ["waist"]}, {"sick": "binary"}, random_state=seed)
table, new = (pd.read_parquet(folder / f"{name}.parquet") for name in ("train", "new"))
model.fit_parquet(folder / "train.parquet")
opinions = model.fitted_.assembly.experts(model.schema_.rows(new))
found = {"experts": [*opinions.views, *opinions.squared], "score": model.score(new, new["sick"])}
model.fit(table.drop(columns="sick"), table["sick"])
np.savez(folder / f"{processes}-{rank}-{devices}.npz", proba=model.predict_proba(new), **found)
