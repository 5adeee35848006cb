import numpy as np
import pyarrow as pa
import pytest

from pmtl_bayes import InputError
from pmtl_bayes.io.cells import ColumnType, Notation, type_columns
from pmtl_bayes.io.table import Table

UNKNOWN, USUAL = ColumnType(), Notation()


def read(cells, column=UNKNOWN, notation=USUAL, commas=False):
    """One column of text cells, from a file separated by semicolons or by commas."""
    rows = np.arange(len(cells)) + 2
    table = Table("data.csv", ["x"], [pa.array(cells, pa.large_string())], rows, "." if commas else None)
    typed = type_columns(table, {"x": column}, notation)["x"]
    return typed.astype(object).where(typed.notna(), None).tolist()


@pytest.mark.parametrize("style", [("", "."), (",", "."), ("", ","), (".", ","), ("\u202f", ","), ("'", ".")])
def test_random_numbers_survive_every_notation(style):
    rng = np.random.default_rng(0)
    values = (rng.normal(size=500) * 10.0 ** rng.integers(-1, 9, 500)).round(2)
    cells = [f"{value:,.2f}".translate({ord(","): style[0], ord("."): style[1]}) for value in values]
    assert read(cells) == values.tolist()


def test_a_late_fraction_is_not_rounded():
    assert read(["1"] * 30_000 + ["2.6"])[-1] == 2.6


@pytest.mark.parametrize("commas", [False, True])
@pytest.mark.parametrize("cells", [["52.000", "1.200"], ["52.347", "950"], ["52,000", "1,234"]])
def test_a_number_with_two_readings_is_not_guessed(cells, commas):
    with pytest.raises(InputError, match=f"row 2, column 'x': '{cells[0]}' could be .* --decimal"):
        read(cells, commas=commas)


def test_what_settles_the_decimal_mark():
    assert read(["52.000"], notation=Notation(",")) == [52000]
    assert read(["52.000"], notation=Notation(".")) == [52]
    assert read(["52.000", "0.125"]) == [52, 0.125]
    assert read(["52.000", "1.250.000"]) == [52000, 1250000]
    assert read(["1.234", "2.718"], commas=True) == [1.234, 2.718]


@pytest.mark.parametrize("bad", ["inf", "1e999", "12 kg", "#DIV/0!", "None", "1,5", "1.2.3"])
def test_text_among_numbers_is_refused(bad):
    with pytest.raises(InputError, match=f"row 4, column 'x': '{bad}' is not a number"):
        read(["1.5", "2.5", bad, "3"])


def test_a_frequent_word_or_a_unit_does_not_turn_numbers_into_categories():
    for cells in (["<LOD"] * 10 + ["0.5", "0.7"], ["5%", "12%", "7%"]):
        with pytest.raises(InputError, match="is not a number"):
            read(cells)


def test_gaps():
    assert read(["1", "", "NA", "-", "NaN", "."]) == [1, None, None, None, None, None]
    assert read(["None", "some", "NA", "-"]) == ["None", "some", None, "-"]
    assert read(["1", "refused"], ColumnType(missing_codes=["refused"])) == [1, None]
    assert read(["EU", "NA"], notation=Notation(missing_text=[])) == ["EU", "NA"]
    assert read(["EU", "NA"], ColumnType("category", ["EU", "NA"])) == ["EU", "NA"]


def test_letter_case_is_merged_only_in_words():
    assert read(["Yes", "yes", "yes", "NO", "no", "no"]) == ["yes"] * 3 + ["no"] * 3
    with pytest.raises(InputError, match="is also written"):
        read(["AA", "Aa", "aa"])
    assert read(["AA", "Aa", "aa"], ColumnType("category", declared=True)) == ["AA", "Aa", "aa"]


def test_codes():
    assert read(["1", "2.0", "1"], ColumnType("category")) == [1, 2, 1]
    assert read(["01", "1", "250.1", "250.10"], ColumnType("category")) == ["01", "1", "250.1", "250.10"]


def test_known_categories_are_matched_and_others_kept():
    assert read(["MALE", "other"], ColumnType("category", ["female", "male"])) == ["male", "other"]
    assert read(["TRUE", "0", "false"], ColumnType("category", [False, True])) == [True, False, False]
    assert read(["1,0", "2", "9"], ColumnType("category", [1, 2])) == [1, 2, 9]
