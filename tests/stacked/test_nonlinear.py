"""Populations that no line describes: views that are curved functions of each other, and sharp thresholds."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

from pmtl_bayes import PartialMultiTask

NOISE = 0.2


def curved(n, seed):
    """The lab depends on the scan's two traits through functions that are uncorrelated with them."""
    rng, mixing = np.random.default_rng(seed), np.random.default_rng(0).normal(size=(2, 16))
    a, b = rng.uniform(-2, 2, (2, n))
    X = pd.DataFrame(np.c_[a, b] @ mixing + 0.05 * rng.normal(size=(n, 16))).add_prefix("scan")
    X[["lab0", "lab1"]] = np.c_[np.cos(1.5 * a), a * b / 2] + NOISE * rng.normal(size=(n, 2))
    return X, pd.DataFrame({"sick": a > rng.logistic(size=n)})


@pytest.mark.parametrize(("basis", "least", "most"), [(None, NOISE, 1.25 * NOISE), ("linear", 0.6, 0.8)])
def test_a_curved_link_between_views_is_imputed_down_to_its_noise(basis, least, most):
    model = PartialMultiTask({"scan": ["scan*"], "lab": ["lab*"]}, basis=basis).fit(*curved(800, 1))
    new = curved(1000, 2)[0]
    scan, lab = new.filter(like="scan"), new.filter(like="lab")
    assert 0.95 * least < (model.impute(scan)[lab.columns] - lab).pow(2).mean(axis=None) ** 0.5 < most
    ends = model.impute_interval(scan)
    assert np.mean([lab[c].between(*ends[c].T.to_numpy()) for c in lab]) == pytest.approx(0.9, abs=0.05)


def thresholds(n, seed):
    """A diagnosis that is read off four independent assays."""
    X = pd.DataFrame(np.random.default_rng(seed).random((n, 4)), columns=list("abcd"))
    return X, X.eval("(a > 0.6) & (b < 0.5) | (a < 0.3) & (c > 0.5) & (d > 0.3)").to_frame("sick")


def test_without_an_assay_the_model_is_as_good_as_a_refit_without_it():
    (X, y), (new, truth) = thresholds(3000, 0), thresholds(4000, 1)
    model = PartialMultiTask({c: [c] for c in X}).fit(X, y)
    assert model.score(new, truth) > -0.03
    for view in X:
        rest = new.drop(columns=view)
        refit = PartialMultiTask({c: [c] for c in rest}).fit(X, y)
        assert model.score(rest, truth) > 1.02 * refit.score(rest, truth)


def test_a_middle_class_can_be_nearly_certain_where_the_odds_are_not_proportional():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(5000, 4))
    logits = np.column_stack([-x[:, 0], 3 * x[:, 1], x[:, 0]])
    truth, y = special.softmax(logits, 1), (logits + rng.gumbel(size=logits.shape)).argmax(1)
    model = PartialMultiTask(targets="ordinal").fit(x[:3000], y[:3000])
    assert special.rel_entr(truth[3000:], np.asarray(model.predict_proba(x[3000:]))).sum(1).mean() < 0.012


def test_trees_grow_deep_only_for_the_output_that_needs_it():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(6000, 8))
    y = pd.DataFrame({"plane": x.sum(1), "nested": 6 * (x[:, :6] > -0.7).all(1)}) + rng.normal(size=(6000, 2))
    experts = PartialMultiTask().fit(x, y).fitted_.assembly.experts.others
    (trees,) = (expert for expert in experts if expert.name == "trees")
    assert set(trees.deep.output) == {1} and 1 not in trees.forest.output
