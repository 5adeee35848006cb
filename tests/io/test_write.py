import errno

import openpyxl
import pandas as pd
import pytest

from pmtl_bayes import InputError
from pmtl_bayes.io.cells import ColumnType, Notation, type_columns
from pmtl_bayes.io.read import read_table
from pmtl_bayes.io.results import completed, with_ids
from pmtl_bayes.io.write import TABLE_SUFFIXES, check_output, write_table

TEXT = ["=1+1", "@x", "-a", "+", "-1.5", "007", 'a,"b"\nc', "été"]
FRAME = pd.DataFrame({"=name": TEXT, "x": [-0.1, 1e-300, 1 / 3, 52.0, 1.2, 3.0, 4.0, 1e12]})


@pytest.mark.parametrize("suffix", TABLE_SUFFIXES)
def test_what_is_written_reads_back(tmp_path, suffix):
    write_table(FRAME, tmp_path / f"out{suffix}")
    types = {"=name": ColumnType("category"), "x": ColumnType("number")}
    found = type_columns(read_table(tmp_path / f"out{suffix}"), types, Notation())
    assert found.to_dict("list") == FRAME.to_dict("list")


def test_text_is_never_a_formula(tmp_path):
    write_table(FRAME, tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv")["'=name"].tolist() == ["'=1+1", "'@x", "'-a", *TEXT[3:]]
    write_table(FRAME, tmp_path / "out.xlsx")
    cells = openpyxl.load_workbook(tmp_path / "out.xlsx").active["A"]
    assert [(cell.value, cell.data_type) for cell in cells] == [(text, "s") for text in ["=name", *TEXT]]


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_earlier_file(tmp_path, monkeypatch, failure):
    def fail_halfway(self, stream, **options):
        stream.write("half")
        raise failure

    (tmp_path / "out.csv").write_text("earlier")
    monkeypatch.setattr(pd.DataFrame, "to_csv", fail_halfway)
    with pytest.raises(type(failure)):
        write_table(FRAME, tmp_path / "out.csv")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_an_output_is_never_an_input(tmp_path):
    (tmp_path / "in.xlsx").touch()
    (tmp_path / "link.xlsx").symlink_to(tmp_path / "in.xlsx")
    for output, source in [("link.xlsx", "in.xlsx"), ("in.xlsx", "in.xlsx#labs"), ("new.parquet", ".")]:
        with pytest.raises(InputError, match="input"):
            check_output(tmp_path / output, [tmp_path / source])


def fill(X):
    return X.fillna({"bmi": 25.5, "income": 700.0})


def test_a_completed_table_keeps_every_observed_cell_as_written(train, clean, tmp_path):
    text = clean.replace("34,female", "34,Female")
    data = train(text).data
    write_table(with_ids(completed(data, fill(data.X), as_text=True)), tmp_path / "out.csv")
    expected = text.replace(",,café", ",25.5,café").replace("None,,", "None,700,")
    assert (tmp_path / "out.csv").read_text("utf-8") == expected


@pytest.mark.parametrize("as_text", [True, False])
def test_a_completed_table_has_one_decimal_mark(train, clean, as_text):
    data = train(clean.replace(",", ";").replace(".", ",").replace("000;", ".000;")).data
    table = completed(data, fill(data.X), as_text)
    assert table["bmi"].tolist()[:3] == [22.5, 31.25, 25.5]
    assert table["income"].tolist()[:4] == [52_000, 1_200, 34_500, 700]
