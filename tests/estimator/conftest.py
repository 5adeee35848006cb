"""One clinic for most tests: each new number of views or kinds of targets costs a compilation."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from pmtl_bayes import PartialMultiTask

VIEWS = {"person": ["sex", "age", "region"], "labs": ["hdl", "crp", "sugar"], "body": ["waist", "fat"]}
TARGETS = {"sick": "binary", "health": ["poor", "fair", "good"], "cost": "real"}


def patients(n, seed=0):
    """X and y, with gaps in views, cells and labels."""
    rng = np.random.default_rng(seed)
    risk, size = rng.normal(size=(2, n))

    def noisy(signal, sd):
        return signal + rng.normal(0, sd, n)

    X = pd.DataFrame(
        {
            "sex": rng.choice(["female", "male"], n),
            "age": (50 + 8 * noisy(risk, 1)).round().astype(int),
            "region": rng.choice(["north", "south", "None"], n),
            "hdl": 50 - 8 * noisy(risk, 0.5),
            "crp": np.exp(noisy(risk, 0.7)),
            "sugar": 5 + noisy(risk, 0.6) / 2,
            "waist": 90 + 10 * noisy(size + risk / 2, 0.5),
            "fat": 30 + 5 * noisy(size, 0.6),
        },
        pd.Index([f"P-{seed}-{i:05}" for i in range(n)], name="patient"),
    )
    y = pd.DataFrame(
        {
            "sick": np.where(noisy(risk, 0.6) > 0.4, "yes", "no"),
            "health": np.array(["good", "fair", "poor"])[np.digitize(noisy(risk, 0.7), [-0.5, 0.6])],
            "cost": 1000 + 100 * noisy(risk + size, 0.7),
        },
        X.index,
    )
    for columns, share in [(VIEWS["labs"], 0.3), (VIEWS["body"], 0.3), (["crp"], 0.05)]:
        X.loc[rng.random(n) < share, columns] = np.nan
    return X, y.mask(rng.random(y.shape) < 0.1)


@pytest.fixture(scope="session")
def clinic():
    """Training rows, new rows, and `fit`, which fits on the training rows unless it is given others."""
    (X, y), (new, truth) = patients(240), patients(150, seed=1)

    def make(**options):
        return PartialMultiTask(**{"views": VIEWS, "targets": TARGETS} | options)

    def fit(X=X, y=y, groups=None, **options):
        return make(**options).fit(X, y, groups)

    return SimpleNamespace(
        X=X, y=y, new=new, truth=truth, views=VIEWS, targets=TARGETS, make=make, fit=fit, patients=patients
    )


@pytest.fixture(scope="session")
def model(clinic):
    return clinic.fit()


@pytest.fixture(scope="session")
def answers():
    """A model's probabilities, and the ends of its intervals in units of the cost's spread, as one array."""

    def answers(model, X):
        return np.hstack([model.predict_proba(X), model.predict_interval(X) / 200])

    return answers
