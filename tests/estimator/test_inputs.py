"""The same data gives the same fit however it is held, and awkward data gives a sound one."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from anndata import AnnData
from mudata import MuData
from scipy import sparse

from pmtl_bayes import DataWarning, InputError, PartialMultiTask


def shuffled(frame, seed):
    return frame.sample(frac=1, random_state=seed)


def by_view(X, views):
    return {view: shuffled(X[columns].dropna(how="all"), len(view)) for view, columns in views.items()}


def test_no_order_of_rows_columns_or_views_changes_the_fit(model, clinic, answers):
    backwards = {view: clinic.views[view][::-1] for view in reversed(clinic.views)}
    X, y = shuffled(clinic.X, 1).iloc[:, ::-1], shuffled(clinic.y, 2).iloc[:, ::-1]
    expected = answers(model, clinic.new)
    np.testing.assert_array_equal(answers(clinic.fit(X, y, views=backwards), clinic.new), expected)
    without_ids = X.reset_index(drop=True), y.loc[X.index].reset_index(drop=True)
    np.testing.assert_array_equal(answers(clinic.fit(*without_ids), clinic.new), expected)
    np.testing.assert_allclose(answers(model, clinic.new.iloc[::-1, ::-1])[::-1], expected, atol=1e-9)


def test_nor_does_it_with_groups(clinic, answers):
    groups = pd.Series(np.arange(240) // 3, clinic.X.index)
    one, other = clinic.fit(groups=groups), clinic.fit(shuffled(clinic.X, 1), groups=-groups)
    np.testing.assert_array_equal(answers(one, clinic.new), answers(other, clinic.new))


@pytest.mark.parametrize(
    "form",
    [
        lambda X: X.convert_dtypes(),
        lambda X: X.convert_dtypes(dtype_backend="pyarrow"),
        lambda X: X.astype({"sex": "category", "region": object}),
        pl.from_pandas,
    ],
    ids=["nullable", "arrow", "categorical", "polars"],
)
def test_any_kind_of_wide_table_gives_the_same_fit(model, clinic, answers, form):
    fitted = clinic.fit(form(clinic.X))
    np.testing.assert_allclose(answers(fitted, form(clinic.new)), answers(model, clinic.new), atol=1e-6)
    assert type(fitted.impute(form(clinic.new))) is type(form(clinic.new))


def test_a_table_per_view_gives_the_same_fit(model, clinic, answers):
    fitted = clinic.fit(by_view(clinic.X, clinic.views), views=None)
    found = fitted.predict_proba(by_view(clinic.new, clinic.views)).loc[clinic.new.index]
    np.testing.assert_allclose(found, model.predict_proba(clinic.new), atol=1e-6)


@pytest.mark.filterwarnings("ignore:::mudata")
def test_arrays_sparse_views_and_mudata_give_the_same_fit(clinic, answers):
    rng = np.random.default_rng(0)
    words = rng.poisson(0.03 + 0.3 * np.outer(clinic.y["sick"] == "yes", np.arange(150) < 20)).astype(float)
    arrays = {view: clinic.X[clinic.views[view]].to_numpy() for view in ("labs", "body")} | {"notes": words}
    dense = clinic.fit(arrays, clinic.y.to_numpy(), views=None)
    frames = {view: pd.DataFrame(cells, clinic.X.index).add_prefix(view) for view, cells in arrays.items()}
    modalities = MuData({view: AnnData(frame) for view, frame in frames.items()})
    for X in (arrays | {"notes": sparse.csr_matrix(words)}, modalities):
        np.testing.assert_allclose(answers(clinic.fit(X, views=None), X), answers(dense, arrays), atol=1e-6)


def test_an_array_for_a_view_follows_the_order_in_which_its_columns_were_listed(model, clinic, answers):
    labs = clinic.new[clinic.views["labs"]]
    np.testing.assert_array_equal(answers(model, {"labs": labs.to_numpy()}), answers(model, labs))


def test_an_absent_view_and_an_unseen_category_are_missing(model, clinic, answers):
    blank = clinic.new.assign(waist=np.nan, fat=np.nan, region=None)
    with pytest.warns(DataWarning, match="'east' in column 'region'") as caught:
        found = model.predict_proba(clinic.new.drop(columns=["waist", "fat"]).assign(region="east"))
    assert len(caught) == 1
    pd.testing.assert_frame_equal(found, model.predict_proba(blank))


def test_changed_units_and_a_misspelt_column_are_named(model, clinic):
    with pytest.warns(DataWarning, match="'sugar'.*units"):
        model.predict(clinic.new.assign(sugar=clinic.new["sugar"] * 18))
    with pytest.raises(InputError, match="'hdl'.*'hld'"):
        model.predict(clinic.new.rename(columns={"hdl": "hld"}))
    with pytest.raises(InputError, match=r"'fat'.*'Fat \(%\)'"):
        model.predict(clinic.new.rename(columns={"waist": "Waist [cm]", "fat": "Fat (%)"}))
    with pytest.raises(InputError, match="transposed"):
        model.predict(clinic.new.T)


@pytest.mark.parametrize("pair", [(False, True), (-1, 1), (0.0, 1.0), ("-1", "+1"), ("absent", "present")])
def test_labels_in_any_spelling_give_the_same_fit(model, clinic, answers, pair):
    spelling = dict(zip(["no", "yes"], pair, strict=True))
    health = pd.Categorical(clinic.y["health"], clinic.targets["health"], ordered=True)
    fitted = clinic.fit(y=clinic.y.assign(sick=clinic.y["sick"].map(spelling), health=health), targets=None)
    np.testing.assert_array_equal(answers(fitted, clinic.new), answers(model, clinic.new))
    assert (
        fitted.predict(clinic.new)["sick"].tolist()
        == model.predict(clinic.new)["sick"].map(spelling).tolist()
    )


@pytest.mark.parametrize("change", [lambda x: x * 1e12, lambda x: x + 1e9], ids=["scale", "offset"])
def test_a_columns_units_do_not_matter(model, clinic, answers, change):
    X, new = (part.assign(hdl=change(part["hdl"])) for part in (clinic.X, clinic.new))
    assert np.abs(answers(clinic.fit(X), new) - answers(model, clinic.new)).mean() < 0.02


def test_one_wild_outlier_changes_little(model, clinic):
    X = clinic.X.copy()
    X.loc[X["hdl"].first_valid_index(), "hdl"] = 1e9
    with pytest.warns(DataWarning, match="'hdl'"):
        fitted = clinic.fit(X)
    assert (fitted.predict_proba(clinic.new) - model.predict_proba(clinic.new)).abs().mean(axis=None) < 0.025
    assert fitted.score(clinic.new, clinic.truth) > model.score(clinic.new, clinic.truth) - 0.03


def test_declared_codes_are_missing_and_others_are_pointed_out(clinic, answers):
    refused = np.arange(240) % 12 == 0
    coded, blank = (clinic.X.assign(age=clinic.X["age"].mask(refused, gap)) for gap in (777, np.nan))
    declared = clinic.fit(coded, missing_codes={"age": [777]})
    np.testing.assert_array_equal(answers(declared, coded), answers(clinic.fit(blank), blank))
    with pytest.warns(DataWarning, match="777 in column 'age'"):
        clinic.fit(coded)


def assert_sound(fitted, X):
    """Every call gives finite numbers of the right shape."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)
        warnings.simplefilter("error", RuntimeWarning)
        table = fitted.predict_table(X)
        assert len(table) == len(X) and table.notna().all(axis=None)
        assert np.isfinite(table.select_dtypes("number").to_numpy(float)).all()
        assert fitted.impute(X).shape == X.shape == fitted.impute_draws(X, 1)[0].shape
        assert np.isfinite(fitted.transform(X).to_numpy()).all()
        assert not np.isinf(fitted.next_view(X[:4]).to_numpy()).any()
        assert fitted.sample(X, 3).sizes == {"draw": 3, "row": len(X)}


def test_idle_columns_are_named_once_and_do_no_harm(model, clinic):
    X, new = (part.assign(same=1, blank=np.nan, copy=part["hdl"]) for part in (clinic.X, clinic.new))
    with pytest.warns(DataWarning) as caught:
        fitted = clinic.fit(
            X, views=clinic.views | {"labs": [*clinic.views["labs"], "same", "blank", "copy"]}
        )
    for name in ("'same'", "'blank'", "'copy'"):
        assert sum(name in str(warning.message) for warning in caught) == 1
    assert_sound(fitted, new)
    assert fitted.score(new, clinic.truth) > model.score(clinic.new, clinic.truth) - 0.03


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X: X.assign(waist=np.nan, fat=np.nan), "no row has.*'body'"),
        (lambda X: X.assign(waist=90.0, fat=30.0), "constant"),
        (lambda X: X.assign(**{c: X[c].where(X["hdl"].isna()) for c in ("waist", "fat")}), "not identified"),
        (lambda X: X.assign(**{c: X[c].dropna()[:1] for c in ("waist", "fat")}), "no row has"),
    ],
    ids=["never seen", "constant", "never with the labs", "in one row"],
)
def test_a_degenerate_view_is_named_and_the_others_still_serve(clinic, change, message):
    with pytest.warns(DataWarning, match=message):
        fitted = clinic.fit(change(clinic.X))
    assert_sound(fitted, clinic.new)
    new = change(clinic.new)
    assert fitted.score(new, clinic.truth) > fitted.score(new.map(lambda _: None), clinic.truth) + 0.05


ROW = np.arange(240)


@pytest.mark.parametrize(
    "change",
    [
        lambda y: y.assign(sick=np.where(ROW < 2, "yes", "no")),
        lambda y: y.assign(sick="no"),
        lambda y: y.assign(health=np.where(ROW < 2, "poor", "good")),
        lambda y: y.assign(cost=5.0),
        lambda y: y.assign(sick=y["sick"].mask(ROW < 120), cost=y["cost"].mask(ROW >= 120)),
        lambda y: y.assign(sick=y["sick"].dropna()[:1], cost=y["cost"].dropna()[:2]),
    ],
    ids=["class of two", "one class", "unused class", "constant number", "never together", "one label"],
)
def test_degenerate_labels_give_finite_answers(clinic, change):
    y = change(clinic.y)
    fitted = clinic.fit(y=y)
    assert_sound(fitted, clinic.new)
    if y["sick"].count() > 100:
        chance = fitted.predict_proba(clinic.new)["sick", "yes"].mean()
        assert chance == pytest.approx((y["sick"].dropna() == "yes").mean(), abs=0.1)


def test_pure_noise_gets_about_the_base_rates(clinic):
    fitted = clinic.fit(y=clinic.patients(240, seed=7)[1].set_axis(clinic.X.index))
    assert fitted.predict_proba(clinic.new).std().max() < 0.06
    assert fitted.predict(clinic.new)["cost"].std() < 0.2 * clinic.y["cost"].std()


@pytest.mark.filterwarnings("ignore::pmtl_bayes.DataWarning")
@pytest.mark.parametrize("n", [2, 3, 10])
def test_a_few_rows_give_a_cautious_fit(clinic, n):
    y = clinic.y.dropna()[:n]
    fitted = clinic.fit(clinic.X.loc[y.index], y)
    assert_sound(fitted, clinic.new)
    assert fitted.predict_proba(clinic.new).to_numpy().min() > 0.002


def test_one_view_and_one_target(clinic):
    fitted = PartialMultiTask().fit(clinic.X, clinic.y["sick"])
    assert_sound(fitted, clinic.new)
    assert (fitted.predict(clinic.new)["sick"] == clinic.truth["sick"]).sum() > 0.72 * clinic.truth[
        "sick"
    ].count()


def test_awkward_names_survive_saving_arviz_and_the_report(clinic, tmp_path):
    columns = {"hdl": "ЛПВП mg/dl", "crp": "反応性蛋白" * 30, "fat": "<b>$fat$</b>"}
    targets = {"sick": "draw", "health": "health/mood", "cost": "chain"}
    views = {
        "per/son": ["sex", "age", "region"],
        "検査": [*list(columns.values())[:2], "age"],
        "draw": ["<*"],
    }
    X, y = clinic.X.rename(columns=columns), clinic.y.rename(columns=targets)
    fitted = clinic.fit(X, y, views=views, targets={targets[t]: kind for t, kind in clinic.targets.items()})
    fitted.save(tmp_path / "模型.pmtl")
    loaded = PartialMultiTask.load(tmp_path / "模型.pmtl")
    assert list(loaded.predict(X)) == list(y) and list(loaded.next_view(X[:2])) == list(views)
    assert len(loaded.to_datatree(X[:30], y[:30])["posterior_predictive"].data_vars) >= 3
    loaded.report(X[:30], y[:30], tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "health/mood" in page and "検査" in page and "<b>$fat" not in page
