"""Whatever can be fitted can be saved, over nothing but a model, and without giving a person away."""

import os
import zipfile
from concurrent.futures import ThreadPoolExecutor

import mudata
import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from pmtl_bayes import DataWarning, InputError, PartialMultiTask

pytestmark = pytest.mark.filterwarnings("ignore::pmtl_bayes.DataWarning")
COLUMNS = {
    "numbers": lambda rng, n: pd.DataFrame(rng.lognormal(size=(n, 3))).mask(rng.random((n, 3)) < 0.2),
    "wide": lambda rng, n: pd.DataFrame(rng.normal(size=(n, 70))).mask(rng.random((n, 70)) < 0.05),
    "words": lambda rng, n: pd.DataFrame(rng.poisson(0.05, (n, 120))),
    "levels": lambda rng, n: pd.DataFrame({"a": rng.choice([*"pqrstuvw"], n), "b": rng.random(n) < 0.3}),
}


@settings(max_examples=8, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.sampled_from(sorted(COLUMNS)), min_size=2, max_size=2),
    st.sampled_from([25, 90]),
    st.integers(0, 99),
)
def test_whatever_is_fitted_answers_the_same_once_loaded(tmp_path_factory, kinds, n, seed):
    rng, path = np.random.default_rng(seed), tmp_path_factory.mktemp("models") / "model.pmtl"
    X = {f"view {v}": COLUMNS[kind](rng, n) for v, kind in enumerate(kinds)}
    y = pd.DataFrame({"sick": rng.integers(2, size=n), "level": rng.normal(size=n)})
    model = PartialMultiTask(inference="map").fit(X, y)
    model.save(path)
    loaded = PartialMultiTask.load(path)
    pd.testing.assert_frame_equal(
        loaded.predict_table(X, known=y[["level"]]), model.predict_table(X, known=y[["level"]])
    )
    pd.testing.assert_frame_equal(loaded.impute(X)["view 0"], model.impute(X)["view 0"])


@pytest.mark.parametrize("preset", [None, "gpmt"])
def test_planted_people_cannot_be_recovered(preset, tmp_path):
    rng, who = np.random.default_rng(0), np.arange(900) // 6
    X = pd.DataFrame(rng.normal(size=(900, 3)), columns=[*"abc"]).assign(
        income=rng.lognormal(10, 0.5, 900).round()
    )
    X = X.assign(country=rng.choice(["UK", "FR"], 900), flag=0, rare_test=np.nan)
    y = pd.DataFrame({"sick": rng.integers(2, size=900), "orphan": 1 * (who == 3)})
    X.loc[who == 3, [*"abc", "country", "flag", "rare_test"]] = [2.0, -2.0, 2.0, "Tuvalu", 1, 123.456]
    PartialMultiTask(preset=preset).fit(X, y, who).save(tmp_path / "model.pmtl")
    with np.load(tmp_path / "model.pmtl") as file, zipfile.ZipFile(tmp_path / "model.pmtl") as archive:
        assert b"Tuvalu" not in archive.read("manifest.json")
        numbers = np.concatenate(
            [file[n].ravel() for n in file if n != "manifest.json" and file[n].dtype.kind == "f"]
        )
    assert not np.isin([X.income.min(), X.income.max(), 123.456], numbers).any()
    model = PartialMultiTask.load(tmp_path / "model.pmtl")
    asked = pd.DataFrame(np.nan, [0], X.columns).assign(country="Tuvalu", flag=1, income=X.income.median())
    assert model.impute(asked, known=pd.DataFrame({"orphan": [1]}))[[*"abc"]].abs().max(axis=None) < 0.5
    chances = model.predict_proba(X)["orphan", 1]
    assert chances[who == 3].mean() < 1.5 * chances.mean()


def test_a_model_replaces_only_a_model(model, tmp_path):
    (tmp_path / "data.csv").write_text("a,b\n1,2\n")
    os.mkfifo(tmp_path / "pipe")
    for name, message in ("data.csv", "not a pmtl-bayes model"), ("pipe", "pipe"):
        with pytest.raises(InputError, match=message):
            model.save(tmp_path / name)
    assert (tmp_path / "data.csv").read_text() == "a,b\n1,2\n" and (tmp_path / "pipe").is_fifo()


def test_fits_in_threads_are_those_made_in_turn(clinic):
    def run(rows):
        return clinic.fit(clinic.X[:rows], clinic.y[:rows]).predict_table(clinic.new)

    with ThreadPoolExecutor(3) as threads:
        for rows, together in zip((150, 180, 210), list(threads.map(run, (150, 180, 210))), strict=True):
            pd.testing.assert_frame_equal(together, run(rows))


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_results_follow_the_rows_of_a_mudata():
    rng, ids = np.random.default_rng(0), pd.Index([f"s{i}" for i in range(80)])
    parts = {
        name: AnnData(pd.DataFrame(rng.normal(size=(80, 2)), ids).add_prefix(name)[k:])
        for name, k in (("a", 30), ("b", 0))
    }
    data = mudata.MuData(parts)[ids[rng.permutation(80)]]
    model = PartialMultiTask().fit(data, pd.Series(rng.normal(size=80), ids))
    assert model.predict(data).index.equals(data.obs_names) and model.impute(data)["a"].index.equals(
        data.obs_names
    )


def test_codes_and_wild_cells_are_reported_whatever_the_batch(model, clinic):
    with pytest.warns(DataWarning, match="999 in target 'cost'"):
        clinic.fit(y=clinic.y.assign(cost=(clinic.y.cost / 50).mask(np.arange(240) < 4, 999)))
    new = clinic.new.assign(hdl=clinic.new.hdl.mask(np.arange(len(clinic.new)) == 0, 999))
    for rows in (new[:1], new):
        with pytest.warns(DataWarning, match="'hdl'"):
            model.predict(rows)


def test_too_many_columns_are_refused_before_they_are_listed():
    with pytest.raises(InputError, match="limit of 1,000,000"):
        PartialMultiTask().fit(sparse.csr_array((4, 2**40)), [0, 1, 0, 1])
