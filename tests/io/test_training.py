import pandas as pd
import pytest

from pmtl_bayes import DataWarning, InputError

TWO_FILES = 'id = "id"\n[views]\nlabs = "*"\nscan = "*"\n[targets]\ny = "binary"\n'


def test_patterns_are_spelt_out_and_never_take_a_reserved_column(train):
    read = train(
        "id,person,lab_a,Lab_b,site,y_1,y_2\na,p,1,2,1,0,1\nb,p,3,refused,2,1,0\nc,,4,5,1,1,1\n",
        'id = "id"\ngroups = "person"\ncategorical = "Site"\n[views]\nlabs = "lab_*"\nall = "*"\n'
        '[targets]\n"y_*" = "binary"\n[missing_codes]\n"lab_*" = ["refused", 99]\n[costs]\nlabs = 2\n'
        '[applies]\nlabs = { SITE = [1] }\n[model]\ninference = "map"\n',
    )
    assert read.options == {
        "views": {"labs": ["lab_a", "Lab_b"], "all": ["lab_a", "Lab_b", "site"]},
        "targets": {"y_1": "binary", "y_2": "binary"},
        "categorical": ["site"],
        "missing_codes": {"lab_a": ["refused", 99], "Lab_b": ["refused", 99]},
        "applies": {"labs": {"site": [1]}},
        "site": None,
        "inference": "map",
    }
    assert read.groups.fillna("").tolist() == ["p", "p", ""]
    assert read.metadata["costs"] == {"labs": 2}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('id = "id"', 'grups = "id"', "'grups' is not a key.*nearest match is 'groups'"),
        ("[targets]", '[model]\ninferense = "map"\n[targets]', "nearest match is 'inference'"),
        ('id = "id"', 'inference = "map"', r"belongs under \[model\]"),
        ("[targets]", "[costs]\nbodi = 1\n[targets]", "nearest match is 'body'"),
        ("[targets]", "[costs]\nbody = 0\n[targets]", "above 0"),
        ("[targets]", '[targets]\ngroups = "id"', "must come before the first"),
        ("[targets]", "[targets", "not valid TOML.*line 5"),
        ('"bmi"', "3", "names in quotes"),
        ('"bmi"', '"lab_*"', "no column that matches 'lab_"),
        ('"bmi"', '"Diabetes"', "'Diabetes' is a target, and cannot also be a feature"),
        ('"bmi"', '"id"', "'id' is the id"),
        ('id = "id"', 'categorical = ["smokr"]', "nearest match is 'smoker'"),
    ],
)
def test_a_mistake_in_the_toml_file_is_named(train, spec, old, new, message):
    with pytest.raises(InputError, match=message):
        train(spec=spec.replace(old, new))


def test_a_toml_file_from_notepad(train, spec):
    assert train(spec="\ufeff" + spec.replace("\n", "\r\n")).options == train().options


def test_view_files_are_joined_on_their_ids_and_pool_their_labels(train, save):
    labs, scan = (
        save("id,hdl,y\n01,1.5,0\n02,2.5,1\n", "l.csv"),
        save("ID;fat;y\n03;30,5;1\n02;20,5;\n", "s.csv"),
    )
    data = train({"labs": labs, "scan": scan}, TWO_FILES).data
    assert data.X.fillna(0).to_dict("index") == {
        "01": {"hdl": 1.5, "fat": 0},
        "02": {"hdl": 2.5, "fat": 20.5},
        "03": {"hdl": 0, "fat": 30.5},
    }
    assert data.y["y"].tolist() == [0, 1, 1]


def test_one_name_in_two_view_files_is_two_features(train, save):
    paths = {"labs": save("id,age,y\na,30,0\n", "l.csv"), "scan": save("id,age\na,31\n", "s.csv")}
    X = train(paths, TWO_FILES).data.X
    assert (X["labs"].at["a", "age"], X["scan"].at["a", "age"]) == (30, 31)


def test_ids_that_are_numbers_in_one_file_and_text_in_another(train, save, tmp_path):
    pd.DataFrame({"id": [2, 1], "fat": [20.0, 10.0]}).to_parquet(tmp_path / "s.parquet")
    paths = {"labs": save("id,hdl,y\n1,1.5,0\n2,2.5,1\n"), "scan": str(tmp_path / "s.parquet")}
    assert train(paths, TWO_FILES).data.X["fat"].to_dict() == {"1": 10, "2": 20}


@pytest.mark.parametrize(
    ("scan", "message"),
    [
        ("id,fat\nA.1,1\nA.2,2\n", "hardly overlap"),
        ("id,fat,y\nA-1,1,1\n", "row 2, column 'y': another file"),
    ],
)
def test_view_files_that_disagree(train, save, scan, message):
    with pytest.raises(InputError, match=message):
        train({"labs": save("id,hdl,y\nA-1,1,0\nA-2,2,1\n", "l.csv"), "scan": save(scan)}, TWO_FILES)


def test_without_ids_a_skipped_row_is_pointed_out(train, clean, spec):
    with pytest.warns(DataWarning, match="row 5 is empty"):
        read = train(clean.replace("\n010", "\n,,,,,,,\n010"), spec.replace('id = "id"', ""))
    assert read.data.X.index.tolist() == [1, 2, 3, 4, 5, 6]
