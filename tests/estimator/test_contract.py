"""What every call promises, whatever the data."""

import copy
import pickle
import subprocess
import sys
import zipfile

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.exceptions import NotFittedError

import pmtl_bayes
from pmtl_bayes import DataWarning, InputError, PartialMultiTask
from pmtl_bayes.data.ordering import row_hashes
from pmtl_bayes.io import model_file
from pmtl_bayes.models.kernel import Kernel
from pmtl_bayes.runtime import progress

CALLS = ["predict", "predict_proba", "predict_interval", "predict_table", "impute", "impute_interval"]
CALLS += ["transform", "next_view", "uncertainty"]


@pytest.mark.parametrize("call", CALLS)
def test_a_row_gets_the_same_answer_alone_and_in_a_batch(model, clinic, call):
    batch = getattr(model, call)(clinic.new[:12])
    assert batch.index.equals(clinic.new.index[:12])
    alone = pd.concat([getattr(model, call)(clinic.new.iloc[[i]]) for i in range(12)])
    pd.testing.assert_frame_equal(alone, batch, rtol=1e-6, atol=1e-8)


def test_results_keep_the_users_order_of_views_and_columns(model, clinic):
    assert list(model.next_view(clinic.new[:2])) == list(model.view_worth(clinic.new[:9]).index)
    assert list(model.next_view(clinic.new[:2])) == list(clinic.views)
    assert list(model.impute(clinic.new[clinic.views["person"]])) == list(clinic.X)
    assert model.impute_interval(clinic.new).columns.unique(0).tolist() == list(
        clinic.X.select_dtypes("number")
    )


def test_the_flat_table_holds_the_three_kinds_of_prediction(model, clinic):
    table = model.predict_table(clinic.new, 0.8)
    pd.testing.assert_frame_equal(table[list(clinic.targets)], model.predict(clinic.new))
    np.testing.assert_array_equal(table.filter(like="_p_"), model.predict_proba(clinic.new))
    np.testing.assert_array_equal(
        table[["cost_lower", "cost_upper"]], model.predict_interval(clinic.new, 0.8)
    )


def test_a_row_with_no_view_gets_the_base_rates(model, clinic):
    blank = clinic.new[:1].map(lambda _: None)
    chances = model.predict_proba(blank).iloc[0]
    for target in ("sick", "health"):
        rates = clinic.y[target].value_counts(normalize=True)
        np.testing.assert_allclose(chances[target][rates.index], rates, atol=0.005)
    assert model.predict(blank)["cost"].item() == pytest.approx(clinic.y["cost"].mean(), rel=0.005)
    assert (
        model.score(clinic.new, clinic.truth)
        > model.score(clinic.new.map(lambda _: None), clinic.truth) + 0.1
    )


def test_the_seed_fixes_the_fit_and_the_draws(model, clinic, answers):
    np.testing.assert_array_equal(answers(clinic.fit(), clinic.new), answers(model, clinic.new))
    assert not np.array_equal(answers(clinic.fit(random_state=1), clinic.new), answers(model, clinic.new))
    first, again, other = (model.sample(clinic.new, 20, seed) for seed in (3, 3, 4))
    assert first.identical(again) and not first.identical(other)


def test_groups_stop_repeated_visits_from_passing_for_signal(clinic):
    rng, who = np.random.default_rng(0), np.arange(320) // 4
    X = pd.DataFrame(rng.normal(size=(80, 12))[who] + rng.normal(0, 0.05, (320, 12)))
    y = clinic.patients(80, seed=3)[1].iloc[who].reset_index(drop=True)
    views = {"a": range(4), "b": range(4, 8), "c": range(8, 12)}
    with pytest.warns(DataWarning, match="near-duplicates"):
        leaky = clinic.fit(X, y, views=views)
    grouped = clinic.fit(X.assign(who=who), y, "who", views=views)
    new = pd.DataFrame(rng.normal(size=(150, 12)), clinic.truth.index)
    assert grouped.score(new, clinic.truth) > grouped.score(new * np.nan, clinic.truth) - 0.05
    assert grouped.score(new, clinic.truth) > leaky.score(new, clinic.truth) + 0.05


def test_neither_a_like_fit_nor_a_new_batch_size_compiles(model, clinic, caplog):
    X, y = clinic.patients(215, seed=5)
    with jax.log_compiles():
        second = clinic.fit(X, y)
        for size in (1, 7, 150):
            for call in CALLS[:-2] if size > 7 else CALLS:
                getattr(second, call)(clinic.new[:size])
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(1.0)
        assert "Compiling" in caplog.text


def test_saved_pickled_and_copied_models_answer_alike(model, clinic, answers, tmp_path):
    model.save(tmp_path / "model.pmtl")
    loaded = PartialMultiTask.load(tmp_path / "model.pmtl")
    assert loaded.get_params() == model.get_params()
    for twin in (loaded, pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        np.testing.assert_array_equal(answers(twin, clinic.new), answers(model, clinic.new))
        pd.testing.assert_frame_equal(twin.impute(clinic.new), model.impute(clinic.new))


def test_a_file_with_a_newer_option_or_no_model_is_refused(model, tmp_path):
    model.save(path := tmp_path / "model.pmtl")
    saved = model_file.load(path)
    for change, message in [
        ({"options": {"novel": 1}}, "'novel'.*upgrade"),
        ({"state": {}}, "no fitted model"),
    ]:
        model_file.save(path, saved | change)
        with pytest.raises(InputError, match=message):
            PartialMultiTask.load(path)


def test_options_of_any_container_type_are_saved(clinic, tmp_path):
    views = {"person": clinic.X.columns[:3], "labs": np.array(clinic.views["labs"]), "body": ("waist", "fat")}
    fitted = clinic.fit(views=views, missing_codes={"age": range(998, 1000)}, random_state=np.int64(1))
    fitted.save(tmp_path / "model.pmtl")
    assert PartialMultiTask.load(tmp_path / "model.pmtl").views["person"] == clinic.views["person"]


def parts(record):
    """Everything in a tree of records."""
    yield record
    if isinstance(record, dict | list | tuple) or hasattr(record, "__dataclass_fields__"):
        held = record if isinstance(record, dict | list | tuple) else vars(record)
        for part in held.values() if isinstance(held, dict) else held:
            yield from parts(part)


def test_a_saved_model_holds_no_training_row_id_or_label(clinic, tmp_path):
    X, y = clinic.X[:239], clinic.y[:239]  # a prime, so that no count of landmarks equals it by chance
    model = clinic.fit(X, y)
    model.save(tmp_path / "model.pmtl")
    with zipfile.ZipFile(tmp_path / "model.pmtl") as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    assert not any("P-0-".encode(encoding) in content for encoding in ("utf-8", "utf-32-le"))
    cells = pd.concat([X.select_dtypes("float"), y["cost"]], axis=1).stack().dropna()
    found = cells[[np.float64(cell).tobytes() in content or repr(cell).encode() in content for cell in cells]]
    assert found.index.get_level_values(1).tolist() in ([], ["crp"])  # a skewed column's lowest percentile
    loaded = PartialMultiTask.load(tmp_path / "model.pmtl")
    assert loaded._held_out is None and loaded._training_rows is None
    arrays = [part for part in parts([loaded.schema_, loaded.fitted_]) if isinstance(part, np.ndarray)]
    assert not any(len(X) in array.shape for array in arrays)
    kernels = [part for part in parts(loaded.fitted_) if isinstance(part, Kernel)]
    rows = model.schema_.rows(X)
    for block in (*rows.blocks, loaded.fitted_.assembly.experts.reader(rows)[0]):
        own = [kernel for kernel in kernels if kernel.landmarks.shape[1] == block.shape[1]]
        assert own and all(cdist(k.landmarks, np.nan_to_num(block) * k.scale).min() > 1e-4 for k in own)


def test_held_out_predictions_can_be_traced_to_the_users_rows(model, clinic):
    shuffled = clinic.fit(clinic.X[::-1], clinic.y)
    np.testing.assert_array_equal(shuffled._training_rows, row_hashes(model.schema_.rows(clinic.X))[::-1])
    own, other = (
        fit._held_out.predictor(fit.fitted_.assembly, slice(None), 2).eta for fit in (model, shuffled)
    )
    np.testing.assert_allclose(other, own, atol=1e-5)
    cost = model.schema_.labels(clinic.X, clinic.y)[model._training_order[model._held_out.positions], 2]
    assert pd.Series(own[0, :, -1]).corr(pd.Series(cost)) > 0.5


@pytest.mark.parametrize("failure", [KeyboardInterrupt, MemoryError])
def test_a_failed_fit_leaves_the_earlier_one_whole(model, clinic, answers, monkeypatch, failure):
    def fail(*_):
        raise failure

    twin = copy.deepcopy(model)
    monkeypatch.setattr("pmtl_bayes.prediction.fit.fit_rows", fail)
    with pytest.raises(failure):
        twin.fit(clinic.new, clinic.truth)
    np.testing.assert_array_equal(answers(twin, clinic.new), answers(model, clinic.new))


def test_an_unfitted_model_says_so(clinic):
    with pytest.raises(NotFittedError):
        clinic.make().predict(clinic.new)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inference": "mcmc"}, "inference must be one of"),
        ({"inference": "bgd"}, "preset"),
        ({"lambda1": 1.0}, "preset"),
        ({"mi_weight": -1}, "mi_weight"),
        ({"mi_pairs": [("sick", "cost")]}, "'cost' has no classes"),
        ({"draws": 10**9}, "limit"),
        ({"inference": "nuts", "chains": 10**6}, "chains are more than the limit"),
        ({"groups": np.ones(240, int)}, "every row is in the group 1"),
        ({"random_state": "a"}, "random_state"),
    ],
)
def test_a_wrong_option_is_named(clinic, options, message):
    with pytest.raises(InputError, match=message):
        clinic.fit(**options)


def test_the_bar_shows_only_where_someone_watches(monkeypatch):
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    steps = []
    assert progress.track(steps, "work") is steps
    monkeypatch.setitem(sys.modules, "ipykernel", None)
    assert progress.track(steps, "work").desc == "work" and progress.track(steps, "work", False) is steps


def test_importing_changes_no_setting_and_computes_nothing():
    script = """
import os, sys, jax, numpyro
def settings():
    return dict(jax.config.values), dict(os.environ), numpyro.distributions.Distribution._validate_args
before = settings()
from pmtl_bayes import PartialMultiTask
assert all(new[key] == value for old, new in zip(before[:2], settings()) for key, value in old.items())
assert settings()[2] == before[2] and "XLA_FLAGS" not in settings()[1].keys() - before[1].keys()
assert not {"arviz", "matplotlib", "xarray"} & set(sys.modules)
jax.config.update("jax_num_cpu_devices", 2)  # this raises once anything has been computed
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("prepare", ["", "gc.disable(); gc.freeze()"])
def test_importing_leaves_the_garbage_collector_as_it_was(prepare):
    script = f"""
import gc
{prepare}
before = gc.isenabled(), gc.get_freeze_count() > 0
from pmtl_bayes import PartialMultiTask
assert (gc.isenabled(), gc.get_freeze_count() > 0) == before
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_every_public_name_can_be_reached_from_the_package():
    for name in dir(pmtl_bayes):
        assert getattr(pmtl_bayes, name).__name__.endswith(name)
    assert {"grid_search", "metrics"} < set(dir(pmtl_bayes)) and not hasattr(pmtl_bayes, "fit")
