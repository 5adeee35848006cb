import numpy as np
import pandas as pd
import pytest

from pmtl_bayes.data.schema import Schema


@pytest.fixture
def clinic():
    """200 patients with three views, one of which a quarter of them lack: X, y, views and the schema."""
    rng, n = np.random.default_rng(0), 200
    X = pd.DataFrame(
        {
            "age": rng.integers(20, 80, n),
            "sex": rng.choice(["female", "male"], n),
            "region": rng.choice(["north", "south", "None"], n),
            "smoker": rng.random(n) < 0.3,
            "hdl": rng.normal(50, 10, n),
            "crp": rng.lognormal(0, 1.2, n),
            "waist": rng.normal(90, 12, n),
        },
        [f"P-{i}" for i in range(n)],
    )
    X.iloc[::4, 4:6] = np.nan
    y = pd.DataFrame({"ill": rng.choice(["no", "yes"], n), "cost": rng.normal(100, 20, n)}, X.index)
    views = {"person": ["age", "sex", "region", "smoker"], "labs": ["hdl", "crp"], "body": ["waist"]}
    return X, y, views, Schema.learn(X, y, views)
