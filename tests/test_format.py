"""Saved models of every format still load, and answer as they did.

`python tests/test_format.py FORMAT [CASE ...]` writes the cases that FORMAT lacks, each with its own answers.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from pmtl_bayes import PartialMultiTask
from pmtl_bayes.inference.posterior import Posterior

FIXTURES = Path(__file__).parent / "fixtures"
NEW = pd.DataFrame(
    {"sex": ["male", "female", None], "age": [30, 65, None], "hdl": [None, 38.5, 61], "crp": [None, 2.5, 0.4]}
)
VIEWS = {"person": ["sex", "age"], "labs": ["hdl", "crp"], "scan": ["scan*"]}
KINDS = {
    "sick": "binary",
    "cost": "real",
    "health": "ordinal",
    "visits": "count",
    "ward": "categorical",
    "days": {"kind": "count", "cap": 7},
}
NARROW = {"views": {"person": ["sex", "age"], "labs": ["hdl", "crp"]}}
COUPLED = NARROW | {"targets": {"ward": "categorical", "code": "categorical"}}
CASES = {
    "kinds": NARROW,
    "informative": NARROW | {"missingness": "informative", "completion": "product", "inference": "map"},
    "linear_nuts": NARROW | {"basis": "linear", "inference": "nuts", "chains": 2},
    "coupled": COUPLED | {"mi_weight": 0.5},
    "coupled_cccp": COUPLED | {"inference": "cccp"},
    "sparse": {
        "views": {"words": ["word*"], "person": ["age"]},
        "targets": {"sick": "binary"},
        "preset": "gpmt",
    },
    "gpmt": {"preset": "gpmt"},
    "gpmt_mixture_nuts": NARROW
    | {"preset": "gpmt", "completion": "mixture", "inference": "nuts", "chains": 2},
    "gpmt_u_map": {"preset": "gpmt-u", "inference": "map", "missingness": "informative"},
    "study": NARROW | {"targets": {"life": {"time": "days", "event": "died"}, "cost": "real"}, "site": "sex"},
    "tilted": NARROW | {"targets": {"mood": "ordinal", "both": "binary"}},
    "gpmt_coupled": COUPLED | {"preset": "gpmt", "mi_weight": 0.5},
    "gpmt_i_bgd": NARROW | {"preset": "gpmt-i", "inference": "bgd", "basis": "kernel"},
}


def scan(trait):
    return pd.DataFrame(np.sin(np.outer(trait, np.linspace(0.1, 1, 16)))).add_prefix("scan")


def words(n):
    return pd.DataFrame(np.add.outer(np.arange(n) ** 2, np.arange(101)) % 11 == 0, dtype=float).add_prefix(
        "word"
    )


def answers(model):
    new = NEW.join(scan([1.5, -0.5])) if "scan" in model.views else NEW
    new = new.join(words(2)) if "words" in model.views else new
    found = {
        "predictions": model.predict_table(new),
        "filled": model.impute(new),
        "embedding": model.transform(new),
        "filled_ends": model.impute_interval(new).iloc[:, :8],
    }
    if model.fitted_.dependence is not None:
        known = pd.DataFrame({"cost": [120, None, 90]} if "cost" in model.targets else {}, new.index)
        found |= {"given": model.predict_table(new, known=known), "filled_given": model.impute(new, known)}
    if "code" in model.targets:
        found["mapping"] = model.correspondence("ward", "code")
    return {part: table.to_dict("list") for part, table in found.items()}


def neighbouring_pairs(posterior, most=None):
    """The draws that the answers in samplers' files of format 2 were averaged over."""
    merged = {name: value.reshape(-1, *value.shape[2:]) for name, value in posterior.samples.items()}
    total = len(merged["delta"])
    index = np.arange(min(most or total, total))
    index = index // 2 * 2 * (total // len(index)) + index % 2
    return {name: value[index] for name, value in merged.items()}


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*.pmtl")), ids=lambda path: path.stem)
def test_a_saved_model_gives_the_answers_that_it_gave_when_saved(path, monkeypatch):
    model = PartialMultiTask.load(path)
    if path.stem.startswith("format_2") and path.stem.endswith("nuts"):
        monkeypatch.setattr(Posterior, "thinned", neighbouring_pairs)
        monkeypatch.setattr(Posterior, "few", 2)
    now = answers(model)
    for part, table in model.metadata_.items():
        pd.testing.assert_frame_equal(pd.DataFrame(now[part]), pd.DataFrame(table), rtol=1e-4)


def training(n=160):
    rng = np.random.default_rng(0)
    risk = rng.normal(size=(n, 1)) + rng.normal(0, 0.7, (n, 9))
    X = pd.DataFrame({"sex": rng.choice(["female", "male"], n), "age": (50 + 10 * risk[:, 0]).round()})
    labs = pd.DataFrame({"hdl": 50 - 8 * risk[:, 1] ** 2, "crp": np.exp(risk[:, 2])})
    X = X.join([labs.sample(frac=0.7, random_state=0), scan(risk[:, 1]), words(n)])
    y = pd.DataFrame({"sick": np.where(risk[:, 3] > 0, "yes", "no"), "cost": 100 + 10 * risk[:, 4]})
    y = y.assign(health=np.digitize(risk[:, 5], [-1, 1]), visits=rng.poisson(np.exp(risk[:, 6] / 2)))
    y["days"] = np.minimum(rng.poisson(np.exp(1 + risk[:, 7] / 2)), 7)
    y["ward"] = pd.Series(np.array(["a", "b", "c"])[np.digitize(risk[:, 8], [-0.5, 0.5])])[: n // 2]
    y["code"] = pd.Series(np.array(["p", "q", "r"])[np.digitize(risk[:, 8], [-1, 0.5])])[n // 2 :]
    y["mood"] = np.digitize(risk[:, 5] * np.where(X["sex"] == "male", 5, 0.5), [-1, 1])
    y["both"] = (X["sex"] == "male") ^ (X["age"] > 50)
    return X, y.assign(died=y["days"] < 7)


def write(version, *cases):
    for case in cases or CASES:
        if not (path := FIXTURES / f"format_{version}_{case}.pmtl").exists():
            options = {"views": VIEWS, "targets": KINDS, "latent_size": 2, "draws": 16} | CASES[case]
            model = PartialMultiTask(**options).fit(*training())
            model.metadata_ = answers(model)
            model.save(path)


if __name__ == "__main__":
    write(*sys.argv[1:])
