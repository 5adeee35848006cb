"""Fitting and predicting from Parquet in batches, with a core far smaller than the file."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

from pmtl_bayes import DataWarning, InputError, PartialMultiTask, assembly
from pmtl_bayes.cli import main
from pmtl_bayes.inference import boosting
from pmtl_bayes.io import parquet
from pmtl_bayes.stacked import subsample
from pmtl_bayes.stacked.subsample import split

SPEC = """\
id = "patient"
[views]
person = ["sex", "age", "region"]
labs = ["hdl", "crp", "sugar"]
body = ["waist", "fat"]
[targets]
sick = "binary"
health = ["poor", "fair", "good"]
cost = "real"
"""


@pytest.fixture(scope="module", autouse=True)
def small_limits():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(assembly, "CORE_ROWS", 300)
        patch.setattr(parquet, "BATCH_ROWS", 1000)
        yield


@pytest.fixture(scope="module")
def table(clinic):
    """Sorted by a target, so that no head of it would do as a sample."""
    return pd.concat(clinic.patients(4000, seed=8), axis=1).sort_values("cost")


@pytest.fixture(scope="module")
def path(table, tmp_path_factory):
    path = tmp_path_factory.mktemp("streaming") / "train.parquet"
    table.to_parquet(path, row_group_size=1500)
    return path


@pytest.fixture(scope="module")
def streamed(clinic, path):
    return clinic.make().fit_parquet(path)


def test_a_small_file_gives_the_same_fit_as_its_table(model, clinic, answers, tmp_path):
    pd.concat([clinic.X, clinic.y], axis=1).to_parquet(tmp_path / "small.parquet")
    fitted = clinic.make().fit_parquet(tmp_path / "small.parquet")
    np.testing.assert_array_equal(answers(fitted, clinic.new), answers(model, clinic.new))


def test_a_large_file_scores_as_it_does_in_memory(streamed, clinic, table):
    X, y = clinic.patients(3000, seed=9)
    in_memory = clinic.fit(table[X.columns], table[y.columns])
    assert streamed.fitted_.rows == in_memory.fitted_.rows == 4000
    assert streamed.score(X, y) == pytest.approx(in_memory.score(X, y), abs=0.02)
    assert streamed.predict(X)["cost"].mean() == pytest.approx(y["cost"].mean(), abs=15)


def test_the_core_of_a_table_in_memory_is_a_random_sample(clinic, monkeypatch):
    def recording(training):
        assert split(training)[0].labels.mean() == pytest.approx(y.mean(), abs=0.04)
        raise KeyboardInterrupt

    X, y = clinic.patients(12_000)
    y = y["sick"] == "yes"
    monkeypatch.setattr(assembly, "CORE_ROWS", 2000)
    monkeypatch.setattr("pmtl_bayes.prediction.fit.fit_stack", recording)
    with pytest.raises(KeyboardInterrupt):
        clinic.fit(X, y, targets=None, random_state=0)


@pytest.mark.parametrize("groups", [None, "family", "site"])
def test_every_label_is_used_exactly_once(clinic, table, tmp_path, monkeypatch, groups):
    def recording(training):
        core, _ = split(training)
        seen.extend([core.labels, *(further.labels for further in core.further)])
        raise KeyboardInterrupt

    seen = []
    table.assign(family=np.arange(4000) % 1000, site=np.arange(4000) // 2000).to_parquet(
        tmp_path / "a.parquet"
    )
    monkeypatch.setattr("pmtl_bayes.prediction.fit.fit_stack", recording)
    with pytest.raises(KeyboardInterrupt):
        clinic.make().fit_parquet(tmp_path / "a.parquet", groups)
    costs = np.vstack(seen)[:, 2]
    assert 250 < len(seen[0]) < 700
    assert np.corrcoef(np.sort(costs[~np.isnan(costs)]), table["cost"].dropna())[0, 1] > 1 - 1e-12


def test_the_further_rows_reach_the_experts(streamed, clinic, path, answers, monkeypatch):
    accumulate = subsample.accumulate
    monkeypatch.setattr(subsample, "accumulate", lambda rows: accumulate((k, 0 * sums) for k, sums in rows))
    core_alone = clinic.make().fit_parquet(path)
    X, y = clinic.patients(3000, seed=9)
    assert streamed.score(X, y) > core_alone.score(X, y)


def test_trees_go_on_to_the_further_rows_for_the_outputs_that_suit_them(monkeypatch):
    monkeypatch.setattr(assembly, "CORE_ROWS", 1000)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(21_000, 50))
    steps = (X[:, 0] > 0) * np.where(X[:, 1] > 0.5, 3, -1) + 2 * (X[:, 2] > 0) * (X[:, 3] > 0) * (
        X[:, 4] > -0.5
    )
    truth = pd.DataFrame({"plane": X.sum(1) / 3, "steps": steps})
    y, errors = truth + rng.normal(size=truth.shape), []
    for chunk in (10**6, 3000):
        monkeypatch.setattr(boosting, "FEWEST_FURTHER", chunk)
        monkeypatch.setattr(boosting, "ROWS_PER_ROUND", 200)
        model = PartialMultiTask().fit(X[:20_000], y[:20_000])
        errors.append(np.mean((model.predict(X[20_000:])["steps"].to_numpy() - steps[20_000:]) ** 2))
    (trees,) = (expert for expert in model.fitted_.assembly.experts.others if expert.name == "trees")
    assert set(trees.further.output) == {1} and errors[1] < 0.9 * errors[0]


def test_a_class_of_one_row_is_known_and_a_bad_cell_is_named(clinic, table, tmp_path):
    rare = table.assign(health=table["health"].mask(np.arange(4000) == 3210, "dire"))
    rare.to_parquet(tmp_path / "rare.parquet")
    fitted = clinic.make(targets=clinic.targets | {"health": "categorical"}).fit_parquet(
        tmp_path / "rare.parquet"
    )
    assert "dire" in fitted.schema_.classes("health")
    table.assign(hdl=table["hdl"].mask(np.arange(4000) == 3210, np.inf)).to_parquet(tmp_path / "bad.parquet")
    with pytest.raises(InputError, match=f"'hdl', row '{table.index[3210]}'"):
        clinic.make().fit_parquet(tmp_path / "bad.parquet")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"targets": None}, "must name"),
        ({"targets": {"sik": "binary"}}, "'sick'"),
        ({"preset": "gpmt"}, "memory"),
    ],
)
def test_what_cannot_be_streamed_is_refused(clinic, path, options, message):
    with pytest.raises(InputError, match=message):
        clinic.make(**options).fit_parquet(path)


def test_predictions_from_a_file_are_those_in_memory(streamed, table, path, tmp_path):
    streamed.predict_parquet(path, tmp_path / "out.parquet", prob=0.8)
    found = pd.read_parquet(tmp_path / "out.parquet").set_index("patient")
    pd.testing.assert_frame_equal(found, streamed.predict_table(table, 0.8))
    with pytest.raises(InputError, match="is an input"):
        streamed.predict_parquet(path, path)


def test_a_warning_comes_once_and_a_late_error_leaves_the_earlier_output(streamed, table, tmp_path):
    source, output = tmp_path / "new.parquet", tmp_path / "out.csv"
    table.reset_index().assign(region="east").to_parquet(source)
    with pytest.warns(DataWarning, match="unseen") as caught:
        streamed.predict_parquet(source, output, id="patient")
    assert sum("unseen" in str(warning.message) for warning in caught) == 1
    earlier = output.read_text()
    assert pd.read_csv(output)["patient"].tolist() == table.index.tolist()
    table.reset_index().assign(fat=np.where(np.arange(4000) == 3999, np.inf, 30)).to_parquet(source)
    with pytest.raises(InputError, match="row 4000"):
        streamed.predict_parquet(source, output)
    assert output.read_text() == earlier


def test_memory_does_not_grow_with_the_rows(streamed, clinic, table, path, tmp_path):
    def peak(source):
        tracemalloc.start()
        clinic.make().fit_parquet(source).predict_parquet(source, tmp_path / "out.parquet")
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    pd.concat(clinic.patients(24_000, seed=8), axis=1).to_parquet(tmp_path / "longer.parquet")
    assert peak(tmp_path / "longer.parquet") < 1.25 * peak(path)


def test_the_command_line_streams_a_file_and_a_folder(streamed, table, path, answers, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pmtl.toml").write_text(SPEC)
    assert main(["fit", str(path)]) == 0
    loaded = PartialMultiTask.load("model.pmtl")
    assert loaded.fitted_.rows == 4000
    np.testing.assert_allclose(answers(loaded, table[:200]), answers(streamed, table[:200]), atol=1e-6)
    table.reset_index().to_parquet("folder", partition_cols=["sex"], index=False)
    assert main(["predict", "model.pmtl", "folder", "-o", "out.csv"]) == 0
    found = pd.read_csv("out.csv", index_col="patient").loc[table.index]
    pd.testing.assert_frame_equal(found, loaded.predict_table(table), check_dtype=False)


def test_the_additive_expert_goes_on_to_the_further_rows(monkeypatch):
    monkeypatch.setattr(assembly, "CORE_ROWS", 1000)
    rng = np.random.default_rng(0)
    X, errors = rng.uniform(-2, 2, (14_000, 12)), []
    truth = np.abs(X).sum(1) / 2
    y = truth + rng.normal(size=len(X))
    for _ in range(2):
        model = PartialMultiTask().fit(X[:12_000], y[:12_000])
        errors.append(np.mean((np.ravel(model.predict(X[12_000:])) - truth[12_000:]) ** 2))
        monkeypatch.setattr("pmtl_bayes.stacked.experts.additive.further_sums", lambda *_: {})
    assert errors[0] < 0.5 * errors[1]


def test_the_kernel_grows_with_all_the_rows_from_memory_and_from_a_file(tmp_path, monkeypatch):
    monkeypatch.setattr(assembly, "CORE_ROWS", 1000)
    monkeypatch.setattr("pmtl_bayes.stacked.experts.completed_row.MANY_ROWS", 1000)
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(8000, 4)), columns=list("abcy"))
    table.to_parquet(tmp_path / "rows.parquet")
    model = PartialMultiTask({"all": list("abc")}, {"y": "real"})

    def landmarks(fitted):
        (expert,) = (e for e in fitted.fitted_.assembly.experts.others if e.name == "completed row")
        return len(expert.regression.kernel.landmarks)

    twice = pytest.approx(2 * landmarks(model.fit(table[:1000], table[:1000][["y"]])), rel=0.03)
    assert landmarks(model.fit(table, table[["y"]])) == twice
    assert landmarks(model.fit_parquet(tmp_path / "rows.parquet")) == twice
