"""A model saved in format 1 still loads, and answers as it did. `python tests/test_format.py` wrote it."""

from pathlib import Path

import numpy as np
import pandas as pd

from pmtl_bayes import PartialMultiTask

SAVED = Path(__file__).parent / "fixtures" / "format_1.pmtl"
NEW = pd.DataFrame(
    {"sex": ["male", "female", None], "age": [30, 65, None], "hdl": [None, 38.5, 61], "crp": [None, 2.5, 0.4]}
)


def answers(model):
    return {
        "predictions": model.predict_table(NEW).to_dict("list"),
        "filled": model.impute(NEW).to_dict("list"),
    }


def test_a_model_of_format_1_gives_the_answers_that_it_gave_when_saved():
    model = PartialMultiTask.load(SAVED)
    for name, table in answers(model).items():
        pd.testing.assert_frame_equal(pd.DataFrame(table), pd.DataFrame(model.metadata_[name]), rtol=1e-4)


def write(n=90):
    rng = np.random.default_rng(0)
    risk = rng.normal(size=(n, 1)) + rng.normal(0, 0.7, (n, 7))
    X = pd.DataFrame({"sex": rng.choice(["female", "male"], n), "age": (50 + 10 * risk[:, 0]).round()})
    X = X.join(
        pd.DataFrame({"hdl": 50 - 8 * risk[:, 1], "crp": np.exp(risk[:, 2])}).sample(60, random_state=0)
    )
    y = pd.DataFrame({"sick": np.where(risk[:, 3] > 0, "yes", "no"), "cost": 100 + 10 * risk[:, 4]})
    y = y.assign(health=np.digitize(risk[:, 5], [-1, 1]), visits=rng.poisson(np.exp(risk[:, 6] / 2)))
    targets = {"sick": "binary", "cost": "real", "health": "ordinal", "visits": "count"}
    model = PartialMultiTask({"person": ["sex", "age"], "labs": ["hdl", "crp"]}, targets, draws=16).fit(X, y)
    model.metadata_ = answers(model)
    model.save(SAVED)


if __name__ == "__main__":
    write()
