"""Times to an event, against Kaplan-Meier, Aalen-Johansen and known hazards."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from pmtl_bayes import DataWarning, InputError, PartialMultiTask, evaluate
from pmtl_bayes.analysis.censoring import concordance, outcome_by

TARGETS = {"survival": {"kind": "survival", "time": "days", "event": "died"}}
TIMES = np.array([30, 100, 200.0])


def cohort(n, seed=0):
    """Two causes with constant hazards, of which the first depends on x."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"x": rng.normal(size=n), "noise": rng.normal(size=n)})
    times = np.column_stack(
        [rng.uniform(0, 500, n), rng.exponential(200 * np.exp(-X.x)), rng.exponential(600, n)]
    )
    return X, pd.DataFrame({"days": times.min(1), "died": times.argmin(1)})


def hazard(X):
    return np.exp(X[["x"]].to_numpy()) / 200 + 1 / 600


@pytest.fixture(scope="module", params=[None, "gpmt"])
def competing(request):
    return PartialMultiTask(targets=TARGETS, preset=request.param).fit(*cohort(2500))


def test_known_hazards_are_recovered_and_incidences_add_up(competing):
    X = cohort(500, 1)[0]
    alive, incidence = (
        competing.predict_survival(X, TIMES)["survival"],
        competing.predict_incidence(X, TIMES)["survival"],
    )
    assert np.abs(alive - np.exp(-hazard(X) * TIMES)).to_numpy().mean() < 0.025
    assert np.abs(incidence[2] - (1 - np.exp(-hazard(X) * TIMES)) / 600 / hazard(X)).to_numpy().mean() < 0.025
    np.testing.assert_allclose(alive + incidence[1] + incidence[2], 1)
    median, truth = competing.predict(X)["survival"], np.log(2) / hazard(X)[:, 0]
    assert np.abs(np.log(median / truth)).median() < 0.12
    draws = competing.sample(X[:50], 1000, 0)
    np.testing.assert_allclose((draws.survival > 100).mean("draw"), alive[100.0][:50], atol=0.06)
    assert set(np.unique(draws.survival_event)) == {0, 1, 2}


def test_a_row_with_no_view_gets_kaplan_meier_and_aalen_johansen(competing):
    y, blank = cohort(2500)[1].sort_values("days"), pd.DataFrame({"x": [np.nan], "noise": np.nan})
    curve = stats.ecdf(stats.CensoredData.right_censored(y.days, y.died == 0)).sf
    first = (curve.evaluate(y.days - 1e-9) * (y.died == 1) / np.arange(2500, 0, -1)).cumsum()
    np.testing.assert_allclose(
        competing.predict_survival(blank, TIMES).iloc[0], curve.evaluate(TIMES), atol=0.012
    )
    np.testing.assert_allclose(
        competing.predict_incidence(blank, TIMES)["survival"][1].iloc[0],
        np.interp(TIMES, y.days, first),
        atol=0.012,
    )


def test_being_alive_is_a_known_label_and_nothing_is_extrapolated(competing):
    X = cohort(20, 1)[0]
    alive = competing.predict_survival(X, TIMES).to_numpy()
    given = competing.predict_survival(X, TIMES, known=pd.DataFrame({"days": 100.0, "died": 0}, X.index))
    np.testing.assert_allclose(given, np.minimum(alive / alive[:, [1]], 1), atol=0.01)
    assert (competing.predict(X, pd.DataFrame({"days": 77.7, "died": 1}, X.index))["survival"] == 77.7).all()
    with pytest.warns(DataWarning, match="follow-up"):
        assert competing.predict_survival(X, [900]).isna().all(axis=None)


def test_it_is_scored_reported_and_saved(competing, tmp_path):
    X, y = cohort(600, 1)
    scores = evaluate(competing, X, y).iloc[0]
    assert scores.brier < scores.base_brier and scores.concordance > 0.62 and scores.base_concordance == 0.5
    competing.save(tmp_path / "model.pmtl")
    pd.testing.assert_frame_equal(
        PartialMultiTask.load(tmp_path / "model.pmtl").predict_table(X), competing.predict_table(X)
    )
    assert competing.to_datatree(X[:30], y[:30])["log_likelihood"]["y"].sizes["label"] == 30
    competing.report(X[:200], y[:200], tmp_path / "report.html")
    assert "Concordance" in (tmp_path / "report.html").read_text("utf-8")


def test_the_scores_agree_with_their_definitions(competing):
    X, y = cohort(400, 1)
    labels, head = competing.schema_.labels(X, y)[:, 0], competing.schema_.heads[0]
    happened, weights = outcome_by(head, labels, np.ones(400), 100)
    curve = stats.ecdf(stats.CensoredData.right_censored(y.days, y.died == 0)).sf
    assert weights.mean() == pytest.approx(1) and weights @ happened / 400 == pytest.approx(
        1 - curve.evaluate(100), abs=0.005
    )
    earlier = np.less.outer(y.days.to_numpy(), y.days.to_numpy()) & (y.died > 0).to_numpy()[:, None]
    harrell = np.greater.outer(X.x.to_numpy(), X.x.to_numpy())[earlier].mean()
    assert concordance(labels, X.x.to_numpy(), np.ones(400)) == pytest.approx(harrell, abs=0.003)


def test_delayed_entry_undoes_the_bias_of_survivors():
    X, y = cohort(4000)
    y = y.assign(died=y.died > 0, entered=np.random.default_rng(1).uniform(-50, 150, 4000).clip(0))
    seen = y.days > y.entered
    model = PartialMultiTask(targets={"survival": TARGETS["survival"] | {"entry": "entered"}}).fit(
        X[seen], y[seen]
    )
    assert np.abs((model.predict_survival(X, TIMES) - np.exp(-hazard(X) * TIMES)).mean()).max() < 0.035


def test_scikit_survivals_arrays_are_read():
    X, y = cohort(200)
    records = np.array(list(zip(y.died > 0, y.days, strict=True)), [("event", "?"), ("time", "f8")])
    model = PartialMultiTask().fit(X, records)
    assert model.predict_survival(X, [50]).columns.tolist() == [("survival", 50)] and np.isfinite(
        model.score(X, records)
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda y: y.assign(days=y.days - 20), "'days'.*negative"),
        (lambda y: y.assign(died=0), "no event"),
        (lambda y: y.assign(died=y.died.clip(upper=1) + 1), "'died'.*which means no event"),
        (lambda y: y.assign(died=y.days.round(-1)), "'died'.*swapped"),
        (lambda y: y.rename(columns={"days": "day"}), "'days'.*'day'"),
    ],
)
def test_a_wrong_column_is_named(change, message):
    X, y = cohort(200)
    with pytest.raises(InputError, match=message):
        PartialMultiTask(targets=TARGETS).fit(X, change(y))
