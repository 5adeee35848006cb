"""Label sets on disjoint rows, on the digits that ship with scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits

from pmtl_bayes import InputError, PartialMultiTask
from pmtl_bayes.inference import cccp
from pmtl_bayes.inference.map import negative_log_joint
from pmtl_bayes.stacked.experts.partners import soft_labels

pytestmark = pytest.mark.filterwarnings("ignore::pmtl_bayes.DataWarning")
VIEWS = {"top": range(32), "bottom": range(32, 64)}
GROUPINGS = {"a": "AABBCCDDEE", "b": "pqrstuvvps", "c": "xxxxxyyyzz"}


@pytest.fixture(scope="module")
def digits():
    """40 labels of a, 500 of b, 100 of c and 160 unlabelled rows, a fifth of all lacking a view."""
    rng, data = np.random.default_rng(0), load_digits()
    order = rng.permutation(len(data.data))
    X = pd.DataFrame(data.data[order])
    X.loc[rng.random(len(X)) < 0.2, 32:] = np.nan
    truth = pd.DataFrame({t: np.array(list(names))[data.target[order]] for t, names in GROUPINGS.items()})
    y = pd.DataFrame({"a": truth["a"][:40], "b": truth["b"][40:540], "c": truth["c"][540:640]}, range(800))
    return X[:800], y, X[800:], truth[800:]


def fit(digits, y=None, **options):
    return PartialMultiTask(VIEWS, **options).fit(digits[0], digits[1][["a", "b"]] if y is None else y)


def error(model, digits, target="a"):
    return (model.predict(digits[2])[target] != digits[3][target]).mean()


def loss(model, digits):
    return -model.score(digits[2], digits[3][["a"]])


def weight(model):
    return model.fitted_.assembly.posterior.stats.get("mi_weight")


@pytest.fixture(scope="module")
def alone(digits):
    return fit(digits, mi_weight=0)


@pytest.fixture(scope="module")
def coupled(digits):
    return fit(digits)


def test_by_default_the_scarce_set_gains_and_the_other_does_not_lose(digits, alone, coupled):
    assert error(coupled, digits) < 0.7 * error(alone, digits)
    assert loss(coupled, digits) < loss(alone, digits)
    assert error(coupled, digits, "b") < error(alone, digits, "b") + 0.01


def test_a_shuffled_partner_does_no_harm(digits, alone):
    y, losses = digits[1][["a", "b"]].copy(), []
    for seed in range(3):  # with 40 labels, chance moves one fit's loss by 8% either way
        y.loc[40:539, "b"] = np.random.default_rng(seed).permutation(digits[1]["b"][40:540])
        model = fit(digits, y, random_state=seed)
        assert weight(model) == 0
        losses.append(loss(model, digits))
    assert np.mean(losses) < 1.1 * loss(alone, digits)


def test_the_true_mapping_is_recovered_with_intervals(digits, coupled):
    truth, found = (
        pd.crosstab(digits[3]["b"], digits[3]["a"], normalize="index"),
        coupled.correspondence("b", "a"),
    )
    np.testing.assert_allclose(found.sum(axis=1), 1)
    clear = truth.max(axis=1) == 1
    assert (found.idxmax(axis=1) == truth.idxmax(axis=1))[clear].all()
    assert (found - truth).abs().sum(axis=1).mean() / 2 < 0.25
    ends = coupled.correspondence_interval("b", "a")
    assert ((ends.xs("lower", axis=1, level=1) <= found) & (found <= ends.xs("upper", axis=1, level=1))).all(
        axis=None
    )


def test_sets_labelled_together_are_counted_and_not_coupled(digits):
    model = PartialMultiTask(VIEWS).fit(digits[2], digits[3][["a", "b"]])
    assert weight(model) is None and model.fitted_.assembly.experts.sharing is None
    truth = pd.crosstab(digits[3]["a"], digits[3]["b"], normalize="index")
    np.testing.assert_allclose(model.correspondence("a", "b"), truth, atol=0.01)


def test_three_sets_are_coupled_and_a_user_can_name_the_pairs(digits, alone):
    every, named = (fit(digits, digits[1], mi_weight=0.05, mi_pairs=pairs) for pairs in (None, [("b", "a")]))
    assert every.fitted_.assembly.experts.sharing.pairs == ((0, 1), (0, 2), (1, 2))
    assert named.fitted_.assembly.experts.sharing.pairs == ((0, 1),)
    assert max(error(every, digits), error(named, digits)) < 0.85 * error(alone, digits)


@pytest.mark.filterwarnings("ignore::pmtl_bayes.FitWarning")  # the chain is short
@pytest.mark.parametrize("engine", ["svi", "map", "nuts"])
def test_the_factor_raises_the_information_under_every_engine(digits, alone, engine):
    def information(model):
        proba = model.predict_proba(digits[0])
        joint = proba["a"].to_numpy().T @ proba["b"].to_numpy() / len(proba)
        return (joint * np.log(joint / joint.sum(0) / joint.sum(1, keepdims=True))).sum()

    options = {"inference": engine, "chains": 1, "draws": 50}
    weak, strong = (fit(digits, mi_weight=value, **options) for value in (1e-4, 0.05))
    assert information(strong) > information(weak) + 0.01
    assert error(strong, digits) < 0.85 * error(alone, digits)


def test_cccp_never_lowers_the_log_joint_and_agrees_with_map(digits, monkeypatch):
    search, first, path = cccp.find_mode, {}, []

    def watched(density, batches, start, **options):
        """The true objective, before and after each block."""
        found = search(density, batches, start, **options)
        for flat in (start, found[0]):
            path.append(negative_log_joint(density, flat, first["refresh"](flat, first["batches"]))[0])
        return found

    def started(density, batches, baseline, refresh, *rest, **options):
        first.update(batches=batches, refresh=refresh)
        return cccp.fit_cccp(density, batches, baseline, refresh, *rest, **options)

    monkeypatch.setattr(cccp, "find_mode", watched)
    monkeypatch.setattr("pmtl_bayes.stacked.fit.fit_cccp", started)
    turns, joint = (fit(digits, inference=engine, mi_weight=0.05) for engine in ("cccp", "map"))
    assert len(path) >= 12 and (np.diff(path) < 1e-3).all() and path[-1] < path[0] - 1
    assert path[-1] == pytest.approx(joint.fitted_.assembly.posterior.stats["objective"][-1], rel=0.01)
    assert np.abs(turns.predict_proba(digits[2]) - joint.predict_proba(digits[2])).mean(axis=None) < 0.01


def test_a_saved_coupled_model_answers_alike(digits, coupled, tmp_path):
    coupled.save(tmp_path / "model.pmtl")
    loaded = PartialMultiTask.load(tmp_path / "model.pmtl")
    pd.testing.assert_frame_equal(loaded.predict_proba(digits[2]), coupled.predict_proba(digits[2]))
    pd.testing.assert_frame_equal(loaded.correspondence("a", "b"), coupled.correspondence("a", "b"))


def test_soft_labels_follow_an_informative_partner_and_ignore_another():
    rng = np.random.default_rng(0)
    prior = rng.dirichlet(np.ones(3), 3000)
    truth = (prior.cumsum(1) < rng.random((3000, 1))).sum(1)
    assert (soft_labels(prior, [np.eye(3)[(truth + 1) % 3]]).argmax(1) == truth).mean() > 0.99
    assert np.abs(soft_labels(prior, [np.eye(3)[rng.permutation(truth)]]) - prior).mean() < 0.03


def test_coupling_needs_two_label_sets(digits):
    with pytest.raises(InputError, match="two are needed"):
        fit(digits, digits[1][["a"]], inference="cccp")
