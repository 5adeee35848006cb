import io
import json
import pickle
import zipfile
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from pmtl_bayes.arrays import Head, Record
from pmtl_bayes.data.schema import Schema
from pmtl_bayes.errors import InputError
from pmtl_bayes.io import model_file
from pmtl_bayes.io.atomic import atomic_path

TREE = {
    "scalars": [1, 2.0, True, None, "血圧", float("inf"), -float("inf"), 2**70, 0.1],
    3: (1, (2, [3])),
    None: {False: {"tuple": [1]}, 1.5: Head("count", cap=30.0), ("a", 1): Head("real")},
    "numpy": [np.float32(0.1), np.int8(3), np.bool(True), np.float64(2), np.str_("é")],
    "arrays": [np.arange(6, dtype="f4").reshape(2, 3).T, np.array(3), np.array(["a"]), np.zeros((0, 2))],
    "nan": float("nan"),
}


@pytest.fixture
def path(tmp_path):
    model_file.save(tmp_path / "model.pmtl", TREE)
    return tmp_path / "model.pmtl"


def forge(path, payload, members=(), **fields):
    with zipfile.ZipFile(path, "w") as archive:
        manifest = {"magic": model_file.MAGIC, "format": model_file.FORMAT, "payload": payload} | fields
        archive.writestr("manifest.json", json.dumps(manifest))
        for name, content in members:
            archive.writestr(name, content)


def test_a_tree_comes_back_with_its_types_and_saves_to_the_same_bytes(path, tmp_path):
    loaded = model_file.load(path)
    assert repr(loaded) == repr(TREE)
    model_file.save(tmp_path / "again", loaded)
    assert (tmp_path / "again").read_bytes() == path.read_bytes()


def test_a_record_is_stored_under_its_tag_and_not_its_name(path):
    @dataclass
    class Before(Record, tag="example"):
        value: int

    model_file.save(path, Before(3))

    @dataclass
    class After(Record, tag="example"):
        value: int
        added: int = 7

    assert b"Before" not in path.read_bytes()
    assert model_file.load(path) == After(3, 7)


@dataclass
class Stranger:
    value: int


@pytest.mark.parametrize("value", [np.array([{}]), Stranger(1), {1}, pd.Timestamp(0)])
def test_what_cannot_be_stored_is_refused_and_the_earlier_file_stays(path, value):
    with pytest.raises(InputError, match="cannot hold"):
        model_file.save(path, [value])
    assert repr(model_file.load(path)) == repr(TREE)


def test_a_truncated_file_is_refused(path):
    whole = path.read_bytes()
    for size in range(2, len(whole), 37):
        path.write_bytes(whole[:size])
        with pytest.raises(InputError, match="truncated"):
            model_file.load(path)


def test_a_changed_byte_is_refused_or_harmless(path):
    whole = path.read_bytes()
    for place in range(0, len(whole), 3):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x0C]) + whole[place + 1 :])
        try:
            loaded = model_file.load(path)
        except InputError:
            continue
        assert repr(loaded) == repr(TREE)


def test_foreign_files_are_refused(path):
    arrays = io.BytesIO()
    np.savez(arrays, a=np.ones(2))
    for content in (b"", b"a,b\n1,2\n", pickle.dumps({}), arrays.getvalue()):
        path.write_bytes(content)
        with pytest.raises(InputError, match="not a pmtl-bayes model"):
            model_file.load(path)


def test_newer_files_are_refused(path):
    forge(path, None, format=model_file.FORMAT + 1)
    with pytest.raises(InputError, match=f"format {model_file.FORMAT + 1}.*upgrade"):
        model_file.load(path)
    forge(path, {"record": ["Stranger", {"value": 1}]})
    with pytest.raises(InputError, match="'Stranger'.*upgrade"):
        model_file.load(path)


def test_a_pickled_array_is_not_loaded(path):
    member = io.BytesIO()
    np.save(member, np.array([{}]), allow_pickle=True)
    forge(path, {"array": 0}, [("0.npy", member.getvalue())])
    with pytest.raises(InputError, match="damaged"):
        model_file.load(path)


def test_a_schema_keeps_its_names_and_labels_and_holds_no_row(path):
    rng = np.random.default_rng(0)
    index = [f"patient-{i}" for i in range(60)]
    X = pd.DataFrame({7: rng.normal(size=60), 2.5: rng.lognormal(size=60), "性別": ["女", "男"] * 30}, index)
    y = pd.DataFrame({0: [True, False] * 30, "a/b": [1, 2, 5] * 20, "r": rng.normal(size=60)}, index)
    targets = {0: "binary", "a/b": "ordinal", "r": "real"}
    schema = Schema.learn(X, y, {1: [7, 2.5], "人": ["性別"]}, targets, applies={"r": {"性別": "女"}})
    model_file.save(path, schema)
    loaded = model_file.load(path)
    assert repr(loaded) == repr(schema)
    np.testing.assert_equal(loaded.rows(X).blocks, schema.rows(X).blocks)
    np.testing.assert_equal(loaded.labels(X, y), schema.labels(X, y))
    stored = path.read_bytes()
    assert b"patient" not in stored
    assert not any(value.tobytes() in stored for value in X[7].to_numpy())


@pytest.mark.parametrize("failure", [KeyboardInterrupt, OSError])
def test_a_failed_write_leaves_the_earlier_file_and_no_other(tmp_path, failure):
    final = tmp_path / "out.csv"
    final.write_text("old")
    with pytest.raises(failure), atomic_path(final) as draft:
        draft.write_text("half")
        raise failure
    assert final.read_text() == "old" and list(tmp_path.iterdir()) == [final]


def test_a_replaced_file_keeps_its_permissions(tmp_path):
    final = tmp_path / "out.csv"
    final.touch(0o600)
    with atomic_path(final) as draft:
        assert draft.suffix == ".csv"
        draft.write_text("new")
    assert final.read_text() == "new" and final.stat().st_mode & 0o777 == 0o600


def test_a_missing_folder_is_reported_by_the_users_path(tmp_path):
    with pytest.raises(FileNotFoundError, match="model.pmtl"):
        model_file.save(tmp_path / "nowhere" / "model.pmtl", 1)
