"""Simulated data for the published model."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse


@pytest.fixture(scope="session")
def clinic():
    """A view with missing cells, a plain one, a wide sparse one and targets of all kinds."""

    def rows(n, seed):
        rng, fixed = np.random.default_rng(seed), np.random.default_rng(0)
        traits, ids = rng.normal(size=(n, 2)), pd.Index([f"patient-{seed}-{j}" for j in range(n)])

        def view(name, width):
            cells = traits @ fixed.normal(size=(2, width)) + 0.5 * rng.normal(size=(n, width))
            return pd.DataFrame(cells, ids).add_prefix(name)

        labs, scan, words = view("lab", 4), view("scan", 5), 1.0 * (view("word", 300) > 2.5)
        labs = labs.mask(rng.random(labs.shape) < 0.1).assign(smoker=np.where(traits[:, 0] > 0, "yes", "no"))
        words = pd.DataFrame.sparse.from_spmatrix(sparse.csr_array(words), ids, words.columns)
        X = {"labs": labs, "scan": scan[rng.random(n) < 0.6], "notes": words[rng.random(n) < 0.6]}
        a, b = traits.T
        y = {
            "ill": 1 * (3 * a > rng.logistic(size=n)),
            "kind": np.array(list("pqr"))[(2 * np.c_[a, b, -a - b] + rng.gumbel(size=(n, 3))).argmax(1)],
            "grade": np.digitize(3 * b + rng.logistic(size=n), [-2, 0, 2]),
            "weight": 70 + 10 * (a + b) + 4 * rng.normal(size=n),
            "visits": rng.poisson(np.exp(0.5 + 0.8 * a)),
        }
        return X, pd.DataFrame(y, ids).mask(rng.random((n, 5)) < 0.1), scan

    kinds = {"ill": "binary", "kind": "categorical", "grade": "ordinal", "weight": "real", "visits": "count"}
    return rows(331, 1), rows(300, 2), kinds
