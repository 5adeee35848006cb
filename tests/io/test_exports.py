"""Files as R, survey tools, statistics packages, spreadsheets and repositories write them."""

import gzip
import tomllib
from decimal import Decimal

import mudata
import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest
from anndata import AnnData
from pyarrow import parquet

from pmtl_bayes.data.schema import Schema
from pmtl_bayes.data.spellings import are_dates
from pmtl_bayes.errors import InputError
from pmtl_bayes.io.draft import draft_spec
from pmtl_bayes.io.read import read_table
from pmtl_bayes.io.results import completed
from pmtl_bayes.io.write import write_table

rng = np.random.default_rng(0)
PEOPLE = pd.DataFrame(
    {
        "age": rng.integers(20, 80, 60),
        "bmi": rng.normal(27, 4, 60).round(1),
        "sex": rng.choice(["female", "male"], 60),
        "sick": rng.choice(["no", "yes"], 60),
    }
)
IDS = [f"S{k:02}" for k in range(60)]
CSV = PEOPLE.to_csv(index=False)
SPEC = '[views]\nall = ["age", "bmi", "sex"]\n[targets]\nsick = "binary"\n'


def drafted(paths, *targets):
    return draft_spec(paths if isinstance(paths, dict) else {None: paths}, targets, None, None)


def features(spec):
    return [name for names in tomllib.loads(spec)["views"].values() for name in names]


def assert_people(read):
    pd.testing.assert_frame_equal(
        read.data.X.join(read.data.y).reset_index(drop=True), PEOPLE, check_dtype=False
    )


@pytest.mark.filterwarnings("ignore:.*further header")
@pytest.mark.parametrize(
    "text",
    [
        PEOPLE.to_csv(sep=" ", index_label=False),
        PEOPLE.to_string(index=False),
        PEOPLE.assign(later=None).to_csv(sep="\t", index_label=False),
        "# a note, on the data\n" * 300 + CSV,
        "Exported on Monday, by the registry, for the audit, in full\n" * 70 + "\n" + CSV,
        CSV.replace("\n", "\nHow old are you?,Your BMI,Your sex,Are you ill?\n", 1),
        CSV.replace("\n", '\nAge,BMI,Sex,Ill\n"{""ImportId"":""Q1""}",x,x,x\n', 1),
    ],
    ids=["spaces", "aligned", "blank last column", "comments", "notes", "questions", "import ids"],
)
def test_a_file_reads_like_the_clean_one_and_drafts_its_columns(text, save, train):
    assert_people(train(text, SPEC))
    assert {"age", "bmi", "sex", "sick"} <= set(read_table(save(text)).names)


def test_a_file_without_a_header_is_refused(save):
    for frame in (PEOPLE, PEOPLE[["sex", "sick"]], PEOPLE[["age", "bmi"]]):
        with pytest.raises(InputError, match="no header"):
            read_table(save(frame.to_csv(header=False, index=False)))
    assert read_table(
        save(PEOPLE[["age", "bmi"]].set_axis([2019, 2020], axis=1).to_csv(index=False))
    ).names == ["2019", "2020"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8"])
@pytest.mark.parametrize("word", ["élève", "Größe", "año"])
def test_accents_survive_even_far_down(word, encoding, save):
    text = CSV + CSV.partition("\n")[2] * 300 + f"1,2,{word},no\n"
    assert read_table(save(text, encoding=encoding))["sex"][-1].as_py() == word


def test_ticked_boxes_gaps_and_bounds_are_not_misread(train):
    frame = PEOPLE.assign(
        boxes=["1", "2,4", "4", "1,2"] * 15,
        crp=["< 0.5", "1.5", "2", ">10"] * 15,
        sick=["0", "1", ".a", "-", "?"] * 12,
    )
    data = train(frame.to_csv(index=False), SPEC.replace('"sex"', '"boxes", "crp"')).data
    assert set(data.X.boxes) == {"1", "2,4", "4", "1,2"} and data.X.crp[:4].tolist() == [
        "<0.5",
        1.5,
        2,
        ">10",
    ]
    assert data.y.sick.dropna().tolist() == [0, 1] * 12
    assert Schema.learn(PEOPLE[["age"]], pd.Series([b"HIGH", b"LOW  ", b""] * 20)).targets[0].classes == (
        "HIGH",
        "LOW",
    )


@pytest.mark.parametrize(
    "date",
    ["2021-03-04", "4/3/21", "04.03.2021", "04MAR2021", "March 4, 2021", "Mar-21", "2021-03-04T10:00:00Z"],
)
def test_dates_never_become_categories(date, save):
    frame = PEOPLE.assign(visit=date)
    assert "visit" not in features(drafted(save(frame.to_csv(index=False)), "sick"))
    with pytest.raises(InputError, match="'visit' holds dates"):
        Schema.learn(frame[["age", "visit"]], frame.sick)
    assert not are_dates(["18-24", "25-34"]) and not are_dates(["March", "May"]) and not are_dates(["1.2.3"])


def test_merged_cells_hold_their_value_in_every_row(tmp_path, train):
    book, frame = openpyxl.Workbook(), PEOPLE.sort_values("sex")
    for row in [list(frame), *frame.to_numpy().tolist()]:
        book.active.append(row)
    book.active.merge_cells(f"C2:C{1 + (frame.sex == 'female').sum()}")
    book.save(tmp_path / "a.xlsx")
    assert train({None: str(tmp_path / "a.xlsx")}, SPEC).data.X.sex.tolist() == frame.sex.tolist()


def test_parquet_columns_that_are_not_filled_keep_their_types(tmp_path, train):
    extra = {
        "code": pa.array([None, *range(2**60, 2**60 + 59)]),
        "fee": pa.array([Decimal("0.10")] * 60),
        "tags": pa.array([[1]] * 60),
    }
    table = pa.table(dict(PEOPLE.astype({"age": "int8", "sex": "category"}).items()) | extra)
    parquet.write_table(table, tmp_path / "a.parquet")
    data = train({None: str(tmp_path / "a.parquet")}, SPEC).data
    write_table(completed(data, data.X, False), tmp_path / "b.parquet")
    assert parquet.read_table(tmp_path / "b.parquet").equals(parquet.read_table(tmp_path / "a.parquet"))
    assert pd.read_parquet(tmp_path / "b.parquet").code[1] == 2**60


@pytest.mark.parametrize("suffix", ["sav", "dta", "xpt", "csv.gz"])
def test_other_formats_read_like_the_text(suffix, tmp_path, train):
    path, coded = tmp_path / f"a.{suffix}", PEOPLE.assign(sex=1 + (PEOPLE.sex == "male"))
    if suffix == "csv.gz":
        path.write_bytes(gzip.compress(CSV.encode()))
    elif suffix == "xpt":
        pyreadstat.write_xport(PEOPLE, str(path))
    else:
        getattr(pyreadstat, f"write_{suffix}")(
            coded, str(path), variable_value_labels={"sex": {1: "female", 2: "male"}}
        )
    assert_people(train({None: str(path)}, SPEC))


def test_declared_missing_values_are_gaps(tmp_path):
    pyreadstat.write_sav(
        PEOPLE.assign(age=[99, 30] * 30), str(tmp_path / "a.sav"), missing_ranges={"age": [99]}
    )
    assert read_table(tmp_path / "a.sav")["age"].to_pylist() == [None, 30] * 30


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_mudata_file_drafts_a_view_for_each_modality(tmp_path, train):
    parts = {
        name: AnnData(pd.DataFrame(rng.normal(size=(60, 3)), IDS).add_prefix(name[0])[k:])
        for name, k in (("rna", 0), ("prot", 9))
    }
    data = mudata.MuData(parts)
    data.obs["sick"] = PEOPLE.sick.to_numpy()
    data.write(tmp_path / "a.h5mu")
    read = train(paths := {None: str(tmp_path / "a.h5mu")}, drafted(paths, "sick"))
    assert list(read.options["views"]) == ["rna", "prot"] and read.data.X["prot:p0"].isna().sum() == 9


@pytest.mark.parametrize("layout", ["transposed", "long"])
def test_transposed_and_long_tables_are_read_through_a_key_that_is_drafted(layout, save, train):
    genes = pd.DataFrame(rng.normal(size=(60, 12)).round(2), pd.Index(IDS, name="id")).add_prefix("G")
    shaped = (
        genes.T.rename_axis("gene")
        if layout == "transposed"
        else genes.melt(var_name="gene", ignore_index=False)
    )
    paths = {None: save(PEOPLE.assign(id=IDS).to_csv(index=False)), "rna": save(shaped.to_csv(), "rna.csv")}
    spec = drafted(paths, "sick")
    np.testing.assert_array_equal(train(paths, spec).data.X[genes.columns], genes)
    with pytest.raises(InputError, match=rf"{layout}.*\[layout\]"):
        train(paths, 'id = "id"\n' + SPEC.replace("[targets]", 'rna = ["*"]\n[targets]'))


def test_a_draft_groups_by_the_id_that_repeats_and_keeps_people_out(save):
    who = np.arange(180) // 3
    visits = PEOPLE.iloc[who].assign(
        subject=who + 100, surname=[f"Smith{chr(97 + k % 26)}{chr(97 + k // 26)}" for k in who]
    )
    spec = drafted(
        save(
            visits.assign(contact=[f"{k}@example.org" for k in who], code=[f"AB-{k:03}" for k in who]).to_csv(
                index=False
            )
        ),
        "sick",
    )
    assert tomllib.loads(spec)["groups"] == "subject" and features(spec) == ["age", "bmi", "sex"]


@pytest.mark.parametrize(("target", "kind"), [("bmi", "real"), ("sick", "binary")])
def test_one_bad_cell_is_named_and_changes_no_kind(target, kind, save):
    spec = drafted(
        save(
            PEOPLE.astype(str)
            .assign(**{target: lambda f: f[target].mask(f.index == 7, "pending")})
            .to_csv(index=False)
        ),
        target,
    )
    assert tomllib.loads(spec)["targets"] == {target: kind} and f"row 9, column '{target}': 'pending'" in spec


def test_a_form_that_nobody_opened_is_a_missing_view(save, train):
    opened = np.arange(60) % 3 > 0
    form = {
        "pain___1": opened * rng.integers(2, size=60),
        "days": np.where(opened, 3.5, np.nan),
        "symptoms_complete": 2 * opened,
    }
    text = PEOPLE.assign(intake_complete=2, **form).to_csv(index=False)
    read = train(text, drafted(save(text), "sick"))
    assert read.options["views"] == {"intake": ["age", "bmi", "sex"], "symptoms": ["pain___1", "days"]}
    assert (read.data.X.pain___1.notna() == opened).all()


def test_a_time_and_an_event_are_drafted_as_one_target(save, train):
    text = PEOPLE.assign(time=rng.integers(1, 900, 60), status=rng.integers(1, 3, 60)).to_csv(index=False)
    read = train(
        text,
        "weight = 'age'\nsite = 'sex'\n"
        + drafted(save(text), "status").replace('"age", ', "").replace('"sex", ', ""),
    )
    assert read.options["targets"] == {
        "survival": {"kind": "survival", "time": "time", "event": "status", "censored": 1}
    }
    assert (
        list(read.data.y) == ["time", "status"]
        and read.options["site"] == "sex"
        and read.weights.tolist() == PEOPLE.age.tolist()
    )
