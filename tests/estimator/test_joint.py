"""One distribution over the row: targets that depend on each other, known labels, and honest intervals."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from pmtl_bayes import PartialMultiTask

VIEWS = {"intake": ["x0", "x1"], "scan": ["x2", "x3"]}


def table(n, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(rng.normal(size=(n, 4))).add_prefix("x"), rng


def cohort(n, seed):
    X, rng = table(n, seed)
    frailty, shared = X.x0 + rng.logistic(size=n), rng.normal(size=n)
    y = pd.DataFrame({"early": 1 * (frailty > 1.5), "late": 1 * (frailty + rng.exponential(size=n) > 1.5)})
    return X, y.assign(u=X.x1 + shared, v=X.x2 + 0.8 * shared + 0.6 * rng.normal(size=n))


@pytest.fixture(scope="module", params=[None, "gpmt"])
def joint(request):
    X, y = cohort(2000, 0)
    return PartialMultiTask(VIEWS, preset=request.param).fit(
        X, y.mask(np.random.default_rng(0).random(y.shape) < 0.25)
    )


def test_draws_keep_the_margins_and_the_dependence(joint):
    X = cohort(300, 1)[0]
    draws = joint.sample(X, 400, 0)
    assert ((draws.early == 1) & (draws.late == 0)).mean() < 0.006
    assert np.abs(draws.late.mean("draw") - joint.predict_proba(X)["late", 1]).mean() < 0.015
    assert np.abs(draws.v.mean("draw") - joint.predict(X).v).mean() < 0.04
    u, v = ((d - d.mean("draw")).to_numpy().ravel() for d in (draws.u, draws.v))
    assert np.corrcoef(u, v)[0, 1] == pytest.approx(0.8, abs=0.05)
    assert joint.residual_correlations().at["u", "v"] == pytest.approx(0.8, abs=0.05)


def test_known_labels_are_returned_and_inform_the_others(joint):
    X, y = cohort(1500, 1)
    answer = joint.predict_table(X, known=y[["u", "early"]])
    assert answer.u.equals(y.u) and (answer.early == y.early).all()
    assert answer["late_p_1.0"][y.early == 1].mean() > 0.97
    assert (answer.v - y.v).std() == pytest.approx(0.6, abs=0.04)
    assert y.v.between(answer.v_lower, answer.v_upper).mean() == pytest.approx(0.9, abs=0.03)
    draws = joint.sample(X[:100], 300, 0, known=y[:100][["u"]])
    assert np.abs(draws.v.mean("draw") - joint.predict(X[:100], y[:100][["u"]]).v).mean() < 0.07
    pd.testing.assert_frame_equal(joint.predict(X, known=y * np.nan), joint.predict(X))


def test_conditionals_obey_the_law_of_total_probability(joint):
    X = cohort(200, 1)[0]
    p = joint.predict_proba(X)
    total = sum(
        p["late", k] * joint.predict_proba(X, pd.DataFrame({"late": k}, X.index))["early", 1] for k in (0, 1)
    )
    assert np.abs(total - p["early", 1]).mean() < 0.01


def test_advice_counts_known_labels_and_can_offer_one(joint):
    X, y = cohort(20, 1)
    X[VIEWS["scan"]] = np.nan
    advice = joint.next_view(X, {"scan": 1, "u": 1, "early": 1}, ["v"])
    assert advice.u.mean() > 0.1 > 0.02 > advice.early.mean()
    given = joint.next_view(X, {"scan": 1, "u": 1}, ["v"], y[["v"]])
    assert advice.scan.min() > 0.1 and (given.scan == 0).all()
    assert joint.next_view(X, {"u": 1}, known=y[["u"]]).u.isna().all()


def test_hundreds_of_targets_keep_their_pairs():
    X, rng = table(400, 0)
    first = pd.DataFrame(1 * (rng.random((400, 60)) < 0.3))
    model = PartialMultiTask(targets="binary").fit(X, first.join(first.add_prefix("copy")))
    draws = model.sample(X[:20], 50, 0)
    assert np.mean([(draws[k] != draws[f"copy{k}"]).mean() for k in range(60)]) < 0.03


def test_a_cell_that_training_often_lacks_adds_its_whole_variance():
    (X, rng), (new, _) = table(2500, 0), table(200, 1)
    y = (2 * X.x0 + X.x2 + rng.normal(size=len(X))).rename("y")
    model = PartialMultiTask(VIEWS).fit(X.assign(x0=X.x0.mask(rng.random(len(X)) < 0.3)), y)
    for rows, variance in (new, 1), (new.assign(x0=np.nan), 5):
        width = np.diff(model.predict_interval(rows)).mean()
        assert width == pytest.approx(2 * 1.645 * variance**0.5, rel=0.08)


@pytest.mark.parametrize("preset", [None, "gpmt"])
def test_intervals_hold_in_a_noisy_group_and_without_a_cell_or_a_view(preset):
    def sample(n, seed):
        X, rng = table(n, seed)
        X["x1"] = 1.0 * (X.x1 > 0.7)
        return X, (1.5 * X.x0 + X.x2 + np.where(X.x1, 2.5, 0.7) * rng.normal(size=n)).rename("y")

    model, (X, y) = PartialMultiTask(VIEWS, preset=preset).fit(*sample(2500, 0)), sample(6000, 1)
    for gone in ([], ["x0"], VIEWS["scan"]):
        ends = model.predict_interval(X.assign(**dict.fromkeys(gone, np.nan)))["y"]
        covered = y.between(ends.lower, ends.upper)
        np.testing.assert_allclose(covered.mean() if gone else covered.groupby(X.x1).mean(), 0.9, atol=0.045)


def test_answers_are_possible_and_right_at_both_ends():
    X, rng = table(2500, 0)
    y = pd.DataFrame(
        {"cost": np.exp(8 + X.x0 + rng.normal(size=2500)), "reads": rng.poisson(np.exp(3 + 2 * X.x1))}
    )
    y["days"] = np.minimum(rng.poisson(np.exp(2 + X.x2) * rng.gamma(2, 0.5, 2500)), 14)
    model = PartialMultiTask(targets={"cost": "real", "reads": "count", "days": {"cap": 14}}).fit(X, y)
    z = np.array([-1.5, 0, 1.5])
    answer = model.predict_table(new := pd.DataFrame({"x0": z, "x1": z, "x2": z, "x3": 0.0}))
    assert (model.predict_table(table(2000, 1)[0]).filter(like="cost") > 0).all(axis=None)
    np.testing.assert_allclose(answer.cost, np.exp(8.5 + z), rtol=0.3)
    np.testing.assert_allclose(answer.reads, np.exp(3 + 2 * z), rtol=0.25)
    truth = np.minimum(rng.poisson(np.exp(2 + z) * rng.gamma(2, 0.5, (50_000, 3))), 14).mean(0)
    np.testing.assert_allclose(answer.days, truth, atol=0.6)
    np.testing.assert_allclose(answer.days, model.sample(new, 4000, 0).days.mean("draw"), atol=0.2)


@pytest.mark.parametrize("gone", [["x2", "x3"], ["x1"]], ids=["view", "cell"])
def test_a_test_that_is_ordered_on_suspicion_says_nothing_by_its_absence(gone):
    (X, rng), new = table(3000, 0), table(1000, 1)[0]
    y = pd.DataFrame(
        {"sick": 1 * (rng.random(3000) < expit(X.x0 - 1)), "level": X.x0 + rng.normal(size=3000)}
    )
    X.loc[rng.random(3000) > expit(3 * y.sick + y.level - 1.5), gone] = np.nan
    model = PartialMultiTask(VIEWS).fit(X, y)
    for rows in (new, new.assign(**dict.fromkeys(gone, np.nan))):
        answer = model.predict_table(rows)
        assert answer.sick_p_1.mean() == pytest.approx(expit(new.x0 - 1).mean(), abs=0.06)
        assert (answer.level - new.x0).mean() == pytest.approx(0, abs=0.15)


def test_odds_that_are_not_proportional_are_learned():
    X, rng = table(3000, 0)
    y = np.digitize(X.x0 + np.exp(X.x1) * rng.logistic(size=3000), [-1, 1])
    model = PartialMultiTask(targets="ordinal").fit(X, y)
    middle = model.predict_proba(pd.DataFrame({"x0": 0.0, "x1": [-1.0, 1.0], "x2": 0.0, "x3": 0.0}))[0, 1]
    np.testing.assert_allclose(middle, 2 * expit(np.exp([1, -1])) - 1, atol=0.12)


def test_advice_for_each_row_beats_any_one_ranking():
    def sample(n, seed):
        X, rng = table(n, seed)
        X["x0"] = 1.0 * (X.x0 > 0)
        return X, pd.Series(1 * (3 * np.where(X.x0, X.x1, X.x2) > rng.logistic(size=n)), name="sick")

    model = PartialMultiTask({"intake": ["x0"], "lab": ["x1"], "scan": ["x2"]}).fit(*sample(2000, 0))
    X, y = sample(1000, 1)
    lab = model.next_view(X[["x0"]]).idxmax(axis=1) == "lab"
    advised = model.score(X.assign(x1=X.x1.where(lab), x2=X.x2.mask(lab)), y)
    assert (lab == X.x0).all() and advised > max(model.score(X[["x0", c]], y) for c in ("x1", "x2")) + 0.1
