import io
from contextlib import chdir, redirect_stdout
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from pmtl_bayes.cli import main

SPEC = """\
id = "id"
[views]
intake = ["age", "sex"]
labs = "lab_*"
scan = "fat"
[targets]
sick = "binary"
health = ["Poor", "Fair", "Good"]
pressure = "real"
[costs]
intake = 1
labs = 2
scan = 5
[model]
random_state = 0
"""


def clinic(n):
    """Patients whose laboratory results tell most about their health."""
    rng = np.random.default_rng(0)
    risk = rng.normal(size=n)

    def noisy(sd):
        return (risk + rng.normal(0, sd, n)).round(2)

    frame = pd.DataFrame(
        {
            "id": [f"{number:03}" for number in range(n)],
            "age": rng.integers(20, 80, n),
            "sex": rng.choice(["female", "male"], n),
            "lab_a": noisy(0.3),
            "lab_b": noisy(0.3),
            "fat": noisy(1.5),
            "sick": np.where(noisy(0.5) > 0, "yes", "no"),
            "health": np.array(["Good", "Fair", "Poor"])[np.digitize(noisy(0.5), [-0.5, 0.5])],
            "pressure": (120 + 10 * noisy(0.5)).round(1),
        }
    )
    frame.loc[rng.random(n) < 0.3, ["lab_a", "lab_b"]] = np.nan
    frame.loc[rng.random(n) < 0.4, "fat"] = np.nan
    return frame


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """train.csv, new.csv and pmtl.toml."""
    folder, frame = tmp_path_factory.mktemp("clinic"), clinic(260)
    frame[60:].to_csv(folder / "train.csv", index=False)
    frame[:60].to_csv(folder / "new.csv", index=False)
    (folder / "pmtl.toml").write_text(SPEC)
    return folder


@pytest.fixture(scope="session")
def fitted(folder):
    """What `fit` printed, once it has put model.pmtl in the folder."""
    with chdir(folder), redirect_stdout(io.StringIO()) as printed:
        assert main(["fit", "train.csv"]) == 0
    return printed.getvalue()


@pytest.fixture
def run(folder, capsys, monkeypatch):
    """Run a command in the folder."""
    monkeypatch.chdir(folder)

    def run(*argv):
        try:
            status = main(list(map(str, argv)))
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return run
