"""A small table with every kind of target and awkward names, and models of it that the tests share."""

import warnings
from functools import cache

import numpy as np
import pandas as pd

from pmtl_bayes import FitWarning, PartialMultiTask

LONG = "self-reported health over the twelve months before the interview, on three levels"
MARKUP = "<b>$\\oops$ & co</b>"
VIEWS = {"labs/blood": ["a", "b"], "影像": ["c", "d"], MARKUP: ["age", "sex"]}
TARGETS = {
    "draw": "binary",
    "mg/dl": "real",
    "диагноз": "categorical",
    LONG: ["low", "mid", "high"],
    "$visits^$": {"cap": 6},
}
TRAINING = 240


@cache
def table():
    """X and y. The labs tell most, and one column of the scan repeats them; the third view is noise."""
    rng, n = np.random.default_rng(0), 840
    risk, other = rng.normal(size=(2, n))

    def noisy(sd):
        return risk + rng.normal(0, sd, n)

    ids = pd.Index([f"patient-{k:04}" for k in range(n)])
    cells = {"a": noisy(0.3), "b": noisy(0.3), "c": noisy(0.8), "d": other, "age": rng.normal(50, 10, n)}
    X = pd.DataFrame(cells | {"sex": rng.choice(["f", "m"], n)}, ids)
    for columns in VIEWS.values():
        X.loc[rng.random(n) < 0.25, columns] = np.nan
    labels = [
        np.where(noisy(0.7) > 0.3, "yes", "no"),
        100 + 20 * noisy(0.5),
        np.array(["_one", "<i>two", "三"])[np.digitize(other + rng.normal(0, 0.5, n), [-0.5, 0.5])],
        np.array(["low", "mid", "high"])[np.digitize(noisy(0.6), [-0.5, 0.5])],
        np.minimum(rng.poisson(np.exp(0.5 + 0.4 * risk)), 6),
    ]
    y = pd.DataFrame(dict(zip(TARGETS, labels, strict=True)), ids)
    return X, y.mask(rng.random(y.shape) < [0, 0.2, 0.2, 0.2, 0.2])


def training():
    return tuple(part[:TRAINING] for part in table())


def new():
    return tuple(part[TRAINING:] for part in table())


@cache
def fitted(**options):
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        return PartialMultiTask(VIEWS, TARGETS, progress=False, **options).fit(*training())


def sampled():
    """The preset under NUTS, on one target."""
    return _one_target(preset="gpmt", inference="nuts", latent_size=1, draws=100, chains=2)


@cache
def _one_target(**options):
    X, y = training()
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        return PartialMultiTask(VIEWS, progress=False, **options).fit(X[:120], y[["draw"]][:120])
