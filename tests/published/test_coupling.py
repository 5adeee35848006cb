import numpy as np
import pandas as pd
import pytest

from pmtl_bayes import PartialMultiTask


@pytest.mark.parametrize("related", [True, False])
def test_only_a_related_label_set_is_coupled(related):
    """The columns are far from independent, so classifiers on them take many steps to converge."""
    rng = np.random.default_rng(0)
    traits = rng.normal(size=(700, 30))
    X = (traits * np.geomspace(1, 0.05, 30)) @ np.linalg.qr(rng.normal(size=(30, 30)))[0]
    a, other = traits[:, 8:11].argmax(1), traits[:, 12:16].argmax(1)
    b = np.where(a == 2, 2 + other % 2, a) if related else other
    y = pd.DataFrame({"a": pd.Series(a)[:40], "b": pd.Series(b)[40:]})
    model = PartialMultiTask(targets="categorical", preset="gpmt", inference="map").fit(X, y)
    assert (model.fitted_.assembly.posterior.stats["mi_weight"] > 0) == related
