import io

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from pmtl_bayes import PartialMultiTask

pytestmark = pytest.mark.usefixtures("fitted")
FEATURES = ["age", "sex", "lab_a", "lab_b", "fat"]


def read(source, **options):
    return pd.read_csv(source, **{"dtype": {"id": str}, "index_col": "id"} | options)


@pytest.fixture
def table(run):
    """The CSV that a command prints."""

    def table(*argv, **options):
        done = run(*argv)
        assert done.status == 0, done.err
        return read(io.StringIO(done.out), **options)

    return table


@pytest.fixture
def model(folder, fitted):
    return PartialMultiTask.load(folder / "model.pmtl")


@pytest.fixture
def new(folder):
    return read(folder / "new.csv")


def test_fit_prints_a_summary(fitted):
    assert "labs" in fitted and "pressure" in fitted


def test_predict_gives_the_library_s_answers(table, model, new):
    found = table("predict", "model.pmtl", "new.csv", "--prob", 0.8)
    assert found.index.tolist() == new.index.tolist() and found.index[7] == "007"
    assert list(found) == [
        *("sick", "sick_p_no", "sick_p_yes"),
        *("health", "health_p_Poor", "health_p_Fair", "health_p_Good"),
        *("pressure", "pressure_lower", "pressure_upper"),
    ]
    X = new[FEATURES]
    np.testing.assert_allclose(found.filter(like="_p_"), model.predict_proba(X))
    np.testing.assert_allclose(found.filter(like="pressure_"), model.predict_interval(X, 0.8))
    assert found["sick"].tolist() == model.predict(X)["sick"].tolist()
    assert roc_auc_score(new["sick"], found["sick_p_yes"]) > 0.7


def test_any_format_in_and_out(run, table, new, tmp_path):
    expected = table("predict", "model.pmtl", "new.csv")
    new[["age", "sex"]].to_excel(tmp_path / "intake.xlsx")
    new[["lab_a", "lab_b"]].dropna()[::-1].to_csv(tmp_path / "labs.csv", sep=";", decimal=",")
    new[["fat"]].dropna().to_parquet(tmp_path / "scan.parquet")
    views = ["--view", f"labs={tmp_path}/labs.csv", "--view", f"scan={tmp_path}/scan.parquet"]
    for name, reader in {"out.parquet": pd.read_parquet, "out.xlsx": pd.read_excel}.items():
        assert (
            run("predict", "model.pmtl", tmp_path / "intake.xlsx", *views, "-o", tmp_path / name).status == 0
        )
        found = reader(tmp_path / name).drop(columns="id").set_axis(expected.index)
        pd.testing.assert_frame_equal(found, expected, check_dtype=False)


def test_impute_fills_the_gaps_and_changes_nothing_else(table, model, new):
    before = read("new.csv", dtype=str)
    after = table("impute", "model.pmtl", "new.csv", dtype=str)
    pd.testing.assert_frame_equal(after.where(before.notna()), before)
    np.testing.assert_allclose(after["fat"].astype(float), model.impute(new[FEATURES])["fat"])


def test_impute_adds_an_absent_view_and_intervals(table, new, tmp_path):
    new.drop(columns="fat").to_csv(tmp_path / "new.csv")
    found = table("impute", "model.pmtl", tmp_path / "new.csv", "--intervals")
    assert ((found["fat_lower"] < found["fat"]) & (found["fat"] < found["fat_upper"])).all()
    assert (found["age_lower"] == new["age"]).all()


def test_impute_draws_differ_only_in_the_gaps(table, new):
    found = table("impute", "model.pmtl", "new.csv", "--draws", 3)
    assert found["draw"].tolist() == [1] * 60 + [2] * 60 + [3] * 60
    assert (found.groupby("id")["fat"].nunique() > 1).equals(new["fat"].isna())


def test_evaluate_beats_the_base_rate(run, tmp_path):
    assert "base_log_loss" in run("evaluate", "model.pmtl", "new.csv").out
    run("evaluate", "model.pmtl", "new.csv", "-o", tmp_path / "scores.csv")
    scores = pd.read_csv(tmp_path / "scores.csv", index_col="target")
    assert scores["labels"].to_dict() == {"sick": 60, "health": 60, "pressure": 60}
    assert (scores["log_loss"] < scores["base_log_loss"]).all()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("predict new.csv new.csv", "new.csv"),
        ("predict nothing.pmtl new.csv", "nothing.pmtl"),
        ("predict model.pmtl --view lab=new.csv", "nearest match is 'labs'"),
        ("predict model.pmtl new.csv --id key", "no column 'key'"),
        ("impute model.pmtl new.csv --draws 0", "draws"),
    ],
)
def test_a_mistake_is_one_line(run, command, message):
    done = run(*command.split())
    assert (done.status, done.out, done.err.count("\n")) == (1, "", 1)
    assert message in done.err


def test_next_view_uses_the_saved_costs_unless_told_otherwise(table, new):
    saved = table("next-view", "model.pmtl", "new.csv")
    dear = table("next-view", "model.pmtl", "new.csv", "--cost", "labs=2000")
    np.testing.assert_allclose(saved["labs"], 1000 * dear["labs"], rtol=1e-5)
    assert saved["labs"].isna().equals(new["lab_a"].notna())
    assert saved["next_view"].isna().equals(new[FEATURES].notna().all(axis=1))
    assert set(saved["next_view"][new["lab_a"].isna()]) == {"labs"}


def test_the_worth_of_each_view(run, tmp_path):
    run("next-view", "model.pmtl", "new.csv", "--worth", "--target", "sick", "-o", tmp_path / "worth.csv")
    assert pd.read_csv(tmp_path / "worth.csv", index_col="view").idxmax().to_dict() == {"sick": "labs"}


def test_correspondence(run, tmp_path):
    done = run(
        "correspondence",
        "model.pmtl",
        "health",
        "sick",
        "-o",
        tmp_path / "map.csv",
        "--plot",
        tmp_path / "map.png",
    )
    assert done.status == 0, done.err
    found = pd.read_csv(tmp_path / "map.csv", index_col=["health", "sick"])
    np.testing.assert_allclose(found.groupby("health")["probability"].sum(), 1, rtol=1e-5)
    assert found.at[("Poor", "yes"), "lower"] > found.at[("Good", "yes"), "upper"]
    assert (tmp_path / "map.png").read_bytes().startswith(b"\x89PNG")


def test_report(run, tmp_path):
    assert run("report", "model.pmtl", "new.csv", "-o", tmp_path / "page.html").status == 0
    assert "pressure" in (tmp_path / "page.html").read_text("utf-8")


def test_demo(run, tmp_path):
    done = run("demo", "--rows", 400, "-o", tmp_path / "demo.html")
    assert done.status == 0, done.err
    assert "base_log_loss" in done.out and done.out.count("Participant") == 3
    assert "diabetes" in (tmp_path / "demo.html").read_text("utf-8")


def test_labels_are_read_only_with_known_or_for_draws(table, run, model, new, tmp_path):
    some = new.assign(sick=np.nan)
    some.to_csv(tmp_path / "some.csv")
    for flags, known in ([], None), (["--known"], some[["health", "pressure"]]):
        printed = table("predict", "model.pmtl", tmp_path / "some.csv", *flags)
        np.testing.assert_allclose(
            printed["sick_p_yes"], model.predict_proba(new, known)["sick", "yes"], atol=1e-5
        )
    new[FEATURES].to_csv(tmp_path / "bare.csv")
    assert "no column of any target" in run("predict", "model.pmtl", tmp_path / "bare.csv", "--known").err
    gaps = new.index[new["lab_a"].isna()]
    fits = [
        table("impute", "model.pmtl", path, "--draws", 10)["lab_a"]
        .groupby("id")
        .mean()[gaps]
        .corr(new["pressure"])
        for path in (tmp_path / "bare.csv", "new.csv")
    ]
    assert fits[1] > max(fits[0], 0.7)


def test_the_tables_for_a_paper(table, run, tmp_path):
    risks = table("predict", "model.pmtl", "new.csv", "--risk-intervals")
    assert risks["sick_p_yes"].between(risks["sick_p_yes_lower"], risks["sick_p_yes_upper"]).all()
    shares = table("explain", "model.pmtl", "new.csv", "--target", "sick", "--by", "view")
    np.testing.assert_allclose(shares.sum(axis=1), risks["sick_p_yes"], atol=1e-4)
    assert (
        run("effects", "model.pmtl", "new.csv", "--column", "lab_a", "-o", out := tmp_path / "out.csv").status
        == 0
    )
    assert read(out, index_col=["target", "column"]).at[("pressure", "lab_a"), "lower"] > 0
    assert run("validate", "train.csv", "--cv", 2, "-o", out).status == 0
    scores = read(out, index_col=["target", "metric"])
    assert 0.75 < scores.at[("sick", "auc"), "estimate"] < scores.at[("sick", "auc"), "upper"]


def test_recalibrate_writes_a_model_and_never_over_other_files(run, model, new, tmp_path):
    new.assign(pressure=new["pressure"] + 30).to_csv(data := tmp_path / "site.csv")
    assert run("recalibrate", "model.pmtl", data, "-o", tmp_path / "site.pmtl").status == 0
    moved = (
        PartialMultiTask.load(tmp_path / "site.pmtl").predict(new)["pressure"]
        - model.predict(new)["pressure"]
    )
    assert moved.mean() == pytest.approx(30, abs=4)
    before = data.read_bytes()
    assert run("fit", "train.csv", "-o", data).status == 1 and data.read_bytes() == before


def test_a_weighted_survival_study_of_several_sites(run, table, new, tmp_path):
    rng = np.random.default_rng(0)
    study = new[FEATURES].assign(days=rng.exponential(90, 60).round(), died=rng.integers(2, size=60))
    study.assign(hospital=[*"abc"] * 20, w=rng.uniform(1, 2, 60)).to_csv(data := tmp_path / "study.csv")
    (spec := tmp_path / "study.toml").write_text(
        'id = "id"\nweight = "w"\nsite = "hospital"\n[views]\nall = ["age", "lab_*"]\n[targets]\n'
        'life = { kind = "survival", time = "days", event = "died" }\n'
    )
    assert run("fit", data, "--spec", spec, "-o", path := tmp_path / "study.pmtl").status == 0
    expected = PartialMultiTask.load(path).predict_survival(read(data), [30]).iloc[:, 0]
    np.testing.assert_allclose(
        table("predict", path, data, "--time", 30)["life_past_30"], expected, atol=1e-5
    )


def test_factors_without_labels(table, run, tmp_path, fitted):
    spec, model, out = tmp_path / "views.toml", tmp_path / "factors.pmtl", tmp_path / "out.csv"
    spec.write_text(
        'id = "id"\n[views]\nlabs = "lab_*"\nscan = "fat"\n[model]\npreset = "gpmt"\nlatent_size = 1'
    )
    assert run("fit", "train.csv", "--spec", spec, "-o", model).status == 0
    assert table("factors", model, "new.csv")["latent_0"].corr(read("new.csv", index_col="id")["lab_a"]) > 0.9
    assert run("factors", model, "new.csv", "--variance", "-o", out).status == 0
    assert read(out, index_col="view").at["labs", "latent_0"] > 0.8
    assert run("factors", model, "new.csv", "--loadings", "-o", out).status == 0
    assert list(read(out, index_col="column").index) == ["lab_a", "lab_b", "fat"]
    assert "has no factors" in run("factors", "model.pmtl", "new.csv").err
