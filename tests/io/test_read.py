import re

import numpy as np
import openpyxl
import pandas as pd
import pytest

from pmtl_bayes import DataWarning, InputError
from pmtl_bayes.io.joined import read_tables
from pmtl_bayes.io.read import read_table


def semicolons(text):
    return text.replace(",", ";").replace(".", ",")


def each_row(text, change):
    header, *rows = text.splitlines()
    return "\n".join([header, *(change(number, row) for number, row in enumerate(rows, 1))]) + "\n"


def table(read):
    return read.data.X.join(read.data.y)


def test_the_clean_file(train):
    found = table(train())
    assert found.index.tolist() == ["007", "008", "#2", "010", "011", "012"]
    assert found.loc["007"].tolist() == [34, "female", 22.5, "None", 52000, "no", "Good"]
    assert found.isna().sum().to_dict() == dict.fromkeys(found, 0) | {"bmi": 1, "income": 1, "diabetes": 1}


SAME = {
    "decimal commas": semicolons,
    "thousands points": lambda t: re.sub(r"(\d)(\d00;)", r"\1.\2", semicolons(t)),
    "thousands spaces": lambda t: re.sub(r"(\d)(\d00;)", "\\1\u00a0\\2", semicolons(t)),
    "thousands commas": lambda t: re.sub(r"(\d+)(\d00),", r'"\1,\2",', t),
    "tabs": lambda t: t.replace(",", "\t"),
    "bars": lambda t: t.replace(",", "|"),
    "BOM and CRLF": lambda t: "\ufeff" + t.replace("\n", "\r\n"),
    "CR": lambda t: t.replace("\n", "\r"),
    "NA spellings": lambda t: t.replace(",,café", ",-,café").replace(",,,", ",n/a,NA,"),
    "blank rows": lambda t: t.replace("\n010", "\n\n  \n,,,,,,,\n010") + "\n\n",
    "title": lambda t: "Clinic export, 2024\n\n" + t,
    "sep line": lambda t: "sep=;\n" + semicolons(t),
    "two header rows": lambda t: "Who,,,Body,,,Outcome,\n" + t,
    "header case": lambda t: t.replace("id,age,sex", "ID , Age,SEX"),
    "category case": lambda t: t.replace("34,female", "34, Female ").replace("yes,Fair", "yes,FAIR", 1),
    "decomposed accent": lambda t: t.replace("é", "e\u0301"),
    "quoted": lambda t: re.sub(r"[^,\n]+", r'"\g<0>"', t),
    "quoted after a space": lambda t: re.sub(r",([^,\n]+)", r', "\1"', t),
    "trailing separator": lambda t: t.replace("\n", ",\n"),
    "trailing separator below the header": lambda t: each_row(t, lambda _, row: row + ","),
    "trailing separator in the header": lambda t: t.replace("\n", ",\n", 1),
    "R write.csv": lambda t: '"",' + each_row(t, lambda number, row: f'"{number}",{row}'),
    "R write.table": lambda t: each_row(t, lambda number, row: f'"{number}",{row}'),
}


@pytest.mark.parametrize("change", SAME.values(), ids=SAME)
def test_a_file_saved_another_way_reads_the_same(train, clean, change):
    assert change(clean) != clean
    pd.testing.assert_frame_equal(table(train(change(clean))), table(train()))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_encodings(train, clean, save, encoding):
    assert train({None: save(clean, encoding=encoding)}).data.X.at["#2", "smoker"] == "café"


def test_an_accent_far_down_the_file(save):
    cells = read_table(save("a,b\n" + "1,plain\n" * 40_000 + "2,café\n"))["b"]
    assert cells[-1].as_py() == "café"


@pytest.mark.parametrize(
    "footer",
    ["Total,294,,132.55,,220700,,\n", ",294,,132.55,,220700,,\n", "Mean,49,,26.5,,,,\n", "Sum:,1,,,,,,\n"],
)
def test_a_totals_row_is_not_data(train, clean, footer):
    with pytest.warns(DataWarning, match="row 8 sums up"):
        assert len(train(clean + footer).data.X) == 6


def test_total_as_an_answer_is_data(save):
    assert len(read_table(save("surgery,age\nPartial,50\nPartial,61\nNone,44\nTotal,72\n"))) == 4


def test_row_names_are_no_feature_but_can_be_the_ids(train):
    text, spec = '"",a,y\n"p1",1.5,0\n"p2",2.5,1\n', '[views]\nall = "*"\n[targets]\ny = "binary"\n'
    assert list(train(text, spec).data.X) == ["a"]
    assert train(text, 'id = "row_names"\n' + spec).data.X.index.tolist() == ["p1", "p2"]


REFUSED = {
    "row 4: 9 cells where the table has 8": lambda t: t.replace("café", "café, au lait"),
    "row 7: 3 cells": lambda t: t[: t.index(",26.7")],
    "row 3.*quote": lambda t: t.replace("yes,Fair", 'yes,"Fair', 1),
    "row 6, column 'id': the id '007' is also in row 2": lambda t: t.replace("011", "007"),
    "row 2, column 'id': the id is empty": lambda t: t.replace("\n", "\n,years,,,,,,\n", 1),
    "no column 'bmi'; the nearest match is 'bmii'": lambda t: t.replace("bmi", "bmii"),
    "columns 2 and 4 are both called 'age'": lambda t: t.replace("bmi", "age"),
    "is empty": lambda t: "\n",
    "no rows": lambda t: t.splitlines()[0],
    "transposed": lambda t: "\n".join(
        map(",".join, zip(*(r.split(",") for r in t.splitlines()), strict=True))
    ),
}


@pytest.mark.parametrize(("message", "change"), REFUSED.items(), ids=range(len(REFUSED)))
def test_a_broken_file_is_refused_by_its_cause(train, clean, message, change):
    with pytest.raises(InputError, match=message):
        train(change(clean))


def test_rows_are_numbered_as_in_the_file(train, clean):
    with pytest.raises(InputError, match="row 10, column 'age': 'old'"):
        train("Title\n\n" + clean.replace("\n010", "\n \n010").replace("71", "old"))


def workbook(path, sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return str(path)


@pytest.fixture
def rows(train):
    frame = table(train()).reset_index().astype(object)
    return [list(frame), *frame.where(frame.notna(), None).to_numpy().tolist()]


def test_a_workbook_with_notes_a_title_and_a_margin(train, rows, tmp_path):
    sheets = {"notes": [["Read me"]], "data": [["Survey"], [], *([None, *row] for row in rows)]}
    path = workbook(tmp_path / "data.XLSX", sheets)
    pd.testing.assert_frame_equal(table(train({None: path})), table(train()))


def test_two_sheets_that_fit_need_a_name(train, rows, tmp_path):
    path = workbook(tmp_path / "data.xlsx", {"train": rows, "test": rows[:3]})
    with pytest.raises(InputError, match="'train' and 'test'"):
        train({None: path})
    assert len(train({None: f"{path}#test"}).data.X) == 2


def test_a_number_shown_with_leading_zeros_keeps_them(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["id", "x"])
    book.active.append([7, 1.5])
    book.active["A2"].number_format = "000"
    book.save(tmp_path / "data.xlsx")
    assert read_table(tmp_path / "data.xlsx")["id"].to_pylist() == ["007"]


def test_a_formula_without_a_result_is_not_a_gap(tmp_path):
    with pytest.raises(InputError, match="cell B2: a formula"):
        read_table(workbook(tmp_path / "data.xlsx", {"data": [["a", "b"], [1, "=A2*2"]]}))


def test_parquet_file_and_folder(train, tmp_path):
    expected = table(train())
    expected.to_parquet(tmp_path / "data.parquet")
    expected.reset_index().to_parquet(tmp_path / "parts", partition_cols=["sex"])
    for name in ("data.parquet", "parts"):
        found = table(train({None: str(tmp_path / name)})).loc[expected.index]
        pd.testing.assert_frame_equal(found, expected)


def test_parquet_keeps_counted_ids_and_the_order_of_categories(train, tmp_path):
    grade = pd.Categorical(["low", "high", "mid"], ["low", "mid", "high"], ordered=True)
    frame = pd.DataFrame({"x": [1, np.nan, 3], "grade": grade}, pd.RangeIndex(5, 8, name="id"))
    frame.to_parquet(tmp_path / "data.parquet")
    spec = 'id = "id"\n[views]\nv = "x"\n[targets]\ngrade = "ordinal"'
    y = train({None: str(tmp_path / "data.parquet")}, spec).data.y
    assert y.index.tolist() == [5, 6, 7]
    assert y["grade"].dtype == grade.dtype


@pytest.mark.parametrize("name", ["data.xlsx", "data.parquet", "data.sav"])
def test_a_file_that_is_not_what_its_name_says(save, clean, name):
    with pytest.raises(InputError, match=name):
        read_table(save(clean, name))


@pytest.mark.parametrize("corner", ["", "id"])
@pytest.mark.parametrize("wanted", [["id", "gene_*"], ["id", "gene_a", "gene_b", "gene_c"]])
def test_a_transposed_table_is_refused(save, corner, wanted):
    with pytest.raises(InputError, match="transposed"):
        read_tables({None: save(f"{corner},P1,P2\ngene_a,1,2\ngene_b,3,4\ngene_c,5,6\n")}, wanted)
    assert read_tables({None: save(f"{corner},gene_a,x\ngene_1,1,2\ngene_2,3,4\ngene_3,5,6\n")}, wanted)
