"""Reading Parquet in batches, and drawing a sample from it."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from pmtl_bayes.errors import InputError
from pmtl_bayes.io import parquet
from pmtl_bayes.io.parquet import Batch, Parquet
from pmtl_bayes.io.sample import Sampler
from pmtl_bayes.io.write import write_table

N = 20_000


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(parquet, "BATCH_ROWS", 700)


@pytest.fixture
def file(tmp_path):
    """A sorted file, whose last rows hold what is rare."""
    row = np.arange(N)
    frame = pd.DataFrame({"x": row, "who": row % 5000, "class": row % 2 + 7 * (row == N - 3), "town": "Ayr"})
    frame.loc[N - 9, "town"] = "Wick"
    frame["scan"], frame["label"] = frame["x"].where(row >= N - 20), frame["x"].where(row % 100 == 0)
    frame.to_parquet(tmp_path / "rows.parquet", row_group_size=3000)
    return Parquet(tmp_path / "rows.parquet")


@pytest.mark.parametrize("span", [slice(None), slice(2999, 3001), slice(6000, 13_333), slice(N - 1, N)])
def test_a_span_is_read_exactly(file, span):
    batches = list(file.batches(span))
    whole = Batch.joined(batches)
    assert whole.stored["x"].to_pylist() == whole.positions.tolist() == list(range(N)[span])
    assert max(len(batch.stored) for batch in batches) <= 700


def test_a_folder_has_the_columns_of_its_subfolders_and_of_every_file(tmp_path):
    for site, columns in {"a": {"x": [1, 2], "note": None}, "b": {"x": [2.5], "note": "hi", "y": 1}}.items():
        (tmp_path / f"site={site}").mkdir()
        pd.DataFrame(columns).to_parquet(tmp_path / f"site={site}" / "part.parquet")
    folder = Parquet(tmp_path)
    assert Batch.joined(list(folder.batches())).stored.to_pydict() == {
        "x": [1, 2, 2.5],
        "note": [None, None, "hi"],
        "site": ["a", "a", "b"],
        "y": [None, None, 1],
    }


@pytest.mark.parametrize(
    "index", [pd.RangeIndex(5, 2005, 2, name="id"), pd.Index(np.arange(1000) ** 2, name="id")]
)
def test_a_saved_index_comes_back_in_every_batch(tmp_path, index):
    pd.DataFrame({"x": 1}, index).to_parquet(tmp_path / "rows.parquet")
    file = Parquet(tmp_path / "rows.parquet")
    assert pd.concat(map(file.frame, file.batches())).index.equals(index)
    assert [id for batch in file.batches() for id in file.cells(batch)["id"].to_pylist()] == index.tolist()


def test_a_truncated_file_is_refused(file):
    file.path.write_bytes(file.path.read_bytes()[:-100])
    with pytest.raises(InputError, match="damaged"):
        Parquet(file.path)


def test_a_sample_is_uniform_over_the_whole_file(file):
    batches = [Batch(batch.stored.select(["x"]), batch.positions) for batch in file.batches()]
    one, other = (Sampler(1000, seed, (), (), None).draw(batches).positions for seed in (12345, 2**62))
    assert len(one) == 1000 and stats.kstest(one / N, "uniform").pvalue > 0.01
    assert len(np.intersect1d(one, other)) < stats.binom.ppf(0.999, 1000, 1000 / N)


def test_a_sample_misses_nothing_rare(file):
    sample = file.frame(Sampler(1000, 0, ["label"], ["class"], None).draw(file.batches()))
    assert 8 in set(sample["class"]) and "Wick" in set(sample["town"])
    assert sample["scan"].count() == 20 and sample["label"].count() == N / 100
    assert len(sample) < 1250 and sample["x"].is_monotonic_increasing


def test_a_sample_keeps_groups_whole(file):
    batches = [Batch(batch.stored.select(["who"]), batch.positions) for batch in file.batches()]
    sizes = Sampler(1002, 0, (), (), "who").draw(batches).stored["who"].to_pandas().value_counts()
    assert sizes.tolist() == [4] * 250


@pytest.mark.parametrize(
    ("name", "read"), [("a.csv", pd.read_csv), ("a.parquet", pd.read_parquet), ("a.xlsx", pd.read_excel)]
)
def test_batches_are_written_as_one_table(tmp_path, name, read):
    batches = [pd.DataFrame({"n": [1], "best": [None]}), pd.DataFrame({"n": [2, 3], "best": ["a", "b"]})]
    write_table(iter(batches), tmp_path / name)
    assert read(tmp_path / name).fillna("").to_dict("list") == {"n": [1, 2, 3], "best": ["", "a", "b"]}
