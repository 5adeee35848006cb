"""Saved models of every format still load, and answer as they did.

`python tests/test_format.py NAME [PRESET]` writes another, with its own answers. Never write over one.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from pmtl_bayes import PartialMultiTask

FIXTURES = Path(__file__).parent / "fixtures"
NEW = pd.DataFrame(
    {"sex": ["male", "female", None], "age": [30, 65, None], "hdl": [None, 38.5, 61], "crp": [None, 2.5, 0.4]}
)


def scan(trait):
    return pd.DataFrame(np.sin(np.outer(trait, np.linspace(0.1, 1, 16)))).add_prefix("scan")


def answers(model):
    new = NEW.join(scan([1.5, -0.5])) if "scan" in model.views else NEW
    return {
        "predictions": model.predict_table(new).to_dict("list"),
        "filled": model.impute(new).to_dict("list"),
    }


@pytest.mark.parametrize("name", ["format_1", "format_1_gpmt", "format_2"])
def test_a_saved_model_gives_the_answers_that_it_gave_when_saved(name):
    model = PartialMultiTask.load(FIXTURES / f"{name}.pmtl")
    for part, table in answers(model).items():
        pd.testing.assert_frame_equal(pd.DataFrame(table), pd.DataFrame(model.metadata_[part]), rtol=1e-4)


def write(name, preset=None, n=120):
    rng = np.random.default_rng(0)
    risk = rng.normal(size=(n, 1)) + rng.normal(0, 0.7, (n, 7))
    X = pd.DataFrame({"sex": rng.choice(["female", "male"], n), "age": (50 + 10 * risk[:, 0]).round()})
    X = X.join(
        pd.DataFrame({"hdl": 50 - 8 * risk[:, 1] ** 2, "crp": np.exp(risk[:, 2])}).sample(80, random_state=0)
    ).join(scan(risk[:, 1]))
    y = pd.DataFrame({"sick": np.where(risk[:, 3] > 0, "yes", "no"), "cost": 100 + 10 * risk[:, 4]})
    y = y.assign(health=np.digitize(risk[:, 5], [-1, 1]), visits=rng.poisson(np.exp(risk[:, 6] / 2)))
    views = {"person": ["sex", "age"], "labs": ["hdl", "crp"], "scan": ["scan*"]}
    targets = {"sick": "binary", "cost": "real", "health": "ordinal", "visits": "count"}
    model = PartialMultiTask(views, targets, preset=preset, latent_size=2, draws=16).fit(X, y)
    model.metadata_ = answers(model)
    model.save(FIXTURES / f"{name}.pmtl")


if __name__ == "__main__":
    write(*sys.argv[1:])
