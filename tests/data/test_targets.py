"""Labels in, and the user's own labels out."""

import numpy as np
import pandas as pd
import pytest

from pmtl_bayes.arrays import Head
from pmtl_bayes.data import outputs
from pmtl_bayes.data.schema import Schema
from pmtl_bayes.errors import DataWarning, InputError

pytestmark = pytest.mark.filterwarnings("error")


def learn(labels, spec=None, **options):
    y = pd.DataFrame({"t": labels})
    X = pd.DataFrame({"x": np.arange(len(y))})
    return Schema.learn(X, y, None, {"t": spec}, **options), X, y


@pytest.mark.parametrize(
    ("pair", "dtype"),
    [
        (("no", "yes"), "str"),
        (("no", "Yes"), object),
        (("no", "yes"), "category"),
        (("no", "yes"), "string[pyarrow]"),
        (("well", "ill"), pd.CategoricalDtype(["well", "ill"], ordered=True)),
        ((False, True), bool),
        ((False, True), "boolean"),
        ((False, True), object),
        ((-1, 1), "int8"),
        ((0, 1), "Int64"),
        ((0, 1), "int64[pyarrow]"),
        ((0.0, 1.0), "float32"),
    ],
)
def test_binary_labels_are_coded_alike_and_come_back_as_given(pair, dtype):
    codes = np.array([1, 0, 0, 1])
    labels = pd.Series([pair[code] for code in codes], dtype=dtype)
    schema, X, y = learn(labels)
    assert schema.heads == (Head("binary", 2),) and repr(schema.classes("t")) == repr(pair)
    np.testing.assert_array_equal(schema.labels(X, y)[:, 0], codes)
    pd.testing.assert_frame_equal(outputs.predict(schema, X, [np.eye(2)[codes]]), y)
    assert outputs.predict_proba(schema, X, [np.eye(2)[codes]])["t", pair[1]].tolist() == codes.tolist()
    assert outputs.sample(schema, X, codes[None, :, None])["t"].values[0].tolist() == labels.tolist()

    schema = learn(labels, applies={"t": {"x": {"max": 2}}})[0]
    predicted = outputs.predict(schema, X, [np.eye(2)[codes]])["t"]
    assert predicted[:3].tolist() == labels[:3].tolist() and pd.isna(predicted[3])
    assert pd.isna(outputs.sample(schema, X, codes[None, :, None])["t"].values[0]).tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize(
    ("labels", "spec", "head", "classes"),
    [
        (["b", "a", "c", None], None, Head("categorical", 3), ("a", "b", "c")),
        ([0.5, 1, 2], None, Head("real"), ()),
        (pd.Categorical([*"zx"], [*"zyx"], ordered=True), None, Head("ordinal", 3), ("z", "y", "x")),
        (["good", "poor"], ["poor", "fair", "good"], Head("ordinal", 3), ("poor", "fair", "good")),
        ([3, 1, 2], {"kind": "ordinal", "order": [3, 2, 1]}, Head("ordinal", 3), (3, 2, 1)),
        ([3, 10, 2], "ordinal", Head("ordinal", 3), (2, 3, 10)),
        (pd.cut([1, 3, 5], [0, 2, 4, 6]), None, Head("ordinal", 3), ("(0, 2]", "(2, 4]", "(4, 6]")),
        ([0, 3, 9], {"kind": "count", "cap": 30}, Head("count", cap=30), ()),
        ([0, 0], "binary", Head("binary", 2), (0, 1)),
        ([-1, -1], "binary", Head("binary", 2), (-1, 1)),
        ([True, None], "binary", Head("binary", 2), (False, True)),
        (["No", "No"], "binary", Head("binary", 2), ("No", "Yes")),
        (pd.Categorical(["b"], ["a", "b"]), "binary", Head("binary", 2), ("a", "b")),
    ],
)
def test_kinds_and_classes(labels, spec, head, classes):
    schema = learn(labels, spec)[0]
    assert schema.heads == (head,) and schema.classes("t") == classes


def test_a_lone_class_is_certain():
    schema, X, _ = learn(["benign"] * 3, "binary")
    probabilities = [np.tile([0.4, 0.6], (3, 1))]
    assert schema.heads == (Head("binary", 2),)
    assert outputs.predict_proba(schema, X, probabilities).to_dict("list") == {("t", "benign"): [1.0] * 3}
    assert set(outputs.predict(schema, X, probabilities)["t"]) == {"benign"}
    assert set(outputs.sample(schema, X, np.ones((1, 3, 1)))["t"].values[0]) == {"benign"}


@pytest.mark.parametrize(
    ("labels", "spec", "message"),
    [
        ([0, 1, 2], None, "kind of target 't'.*declare"),
        (["poor", "fair", "good"], "ordinal", "needs its order"),
        (["poor", "fare"], ["poor", "fair"], "'t', row 1 holds 'fare'"),
        ([0, 1, 2], "binary", "has 3 classes"),
        ([0, 1], "binery", "nearest match is 'binary'"),
        ([0, 1], {"kind": "count", "max": 3}, "unknown option 'max'"),
        ([0, 1], {"kind": "real", "cap": 3}, "a cap is"),
        ([0, 1], [0, 0, 1], "once each"),
        ([np.nan, np.nan], "real", "no label"),
        ([None, None], None, "no label"),
        ([1, -2], "count", "row 1 holds -2: a count cannot be negative"),
        ([1, 2.5], "count", "row 1 holds 2.5"),
        ([1, 31], {"kind": "count", "cap": 30}, "row 1 holds 31.*cap"),
        ([1, np.inf], "binary", "row 1 holds inf"),
        ([1, np.inf], None, "row 1 holds inf"),
        ([1.5, "n/a"], "real", "row 1 holds the text 'n/a'"),
        (range(1001), "categorical", "limit of 1,000"),
    ],
)
def test_unusable_targets_are_refused(labels, spec, message):
    with pytest.raises(InputError, match=message):
        learn(labels, spec)


@pytest.mark.parametrize("seed", range(10))
def test_a_cap_is_inferred_only_from_a_pile(seed):
    counts = np.random.default_rng(seed).negative_binomial(1, 0.1, 1000)
    assert learn(counts, "count")[0].heads[0].cap == np.inf
    assert learn(counts.clip(max=30), "count")[0].heads[0].cap == 30


def test_impossible_labels_at_scoring_come_with_a_warning():
    schema, X, _ = learn(["a", "b", "c"])
    with pytest.warns(DataWarning, match="'t', row 1"):
        np.testing.assert_array_equal(schema.labels(X, ["c", "d", None])[:, 0], [2, np.nan, np.nan])
    schema = learn([0, 1, 2], {"kind": "count", "cap": 5})[0]
    with pytest.warns(DataWarning, match="cap"):
        np.testing.assert_array_equal(schema.labels(X, [0, 9, 5])[:, 0], [0, 5, 5])


def test_real_targets_are_standardised_inside_only(clinic):
    X, y, _, schema = clinic
    z = schema.labels(X, y)[:, 1]
    np.testing.assert_allclose(z - z.mean(), (y.cost - y.cost.mean()) / y.cost.std(ddof=0))
    assert abs(z.mean()) <= 1 / 8  # its floor is on a grid
    pd.testing.assert_series_equal(outputs.predict(schema, X, [np.ones((200, 2)), z])["cost"], y.cost)
    bounds = outputs.predict_interval(schema, X, {1: np.stack([z - 1, z])})
    assert list(bounds) == [("cost", "lower"), ("cost", "upper")] and bounds.index.equals(X.index)
    np.testing.assert_allclose(bounds["cost", "lower"], y.cost - y.cost.std(ddof=0))


def test_classes_of_different_types_stay_apart_in_one_frame():
    y = pd.DataFrame({"b": [True, False], "a": [0, 1], "s": ["x", "y"], "f": [0.0, 1.0]})
    X = np.eye(2)
    proba = outputs.predict_proba(Schema.learn(X, y), X, [np.eye(2)] * 4)
    assert [type(label) for label in proba["b"]] == [bool, bool] and list(proba["a"]) == [0, 1]
    assert proba["b"][True].tolist() == proba["a"][1].tolist() == proba["f", 1.0].tolist() == [0, 1]


def test_awkward_names_survive_in_a_dataset():
    names = ["draw", "row", "mg/dl", "mg_dl", "血圧"]
    y = pd.DataFrame(np.random.default_rng(0).normal(size=(4, 5)), [*"wxyz"], names)
    X = pd.DataFrame({"x": range(4)}, y.index)
    schema = Schema.learn(X, y)
    draws = outputs.sample(schema, X, schema.labels(X, y)[None])
    assert list(draws.data_vars) == ["draw_", "row_", "mg_dl_", "mg_dl", "血圧"]
    for variable in draws.data_vars.values():
        np.testing.assert_allclose(variable.sel(draw=0, row="x"), y.loc["x", variable.attrs["target"]])


def test_conditions_say_where_views_and_targets_apply(clinic):
    X, y, views, _ = clinic
    X = X.assign(sex=X.sex.mask(X.age % 7 == 0))
    rule = {"sex": ["female"], "age": {"min": 30}}
    schema = Schema.learn(X, y, views, applies={"labs": rule, "ill": rule})
    expected = (X.sex != "male") & (X.age >= 30)
    for_views, for_targets = schema.applicable(X)
    assert (for_views[:, 1] == expected).all() and for_views[:, [0, 2]].all()
    assert (for_targets[:, 0] == expected).all()
    assert (np.isnan(schema.labels(X, y)[:, 0]) == ~expected).all()
    assert (outputs.predict_proba(schema, X, [np.ones((200, 2))]).isna().all(axis=1) == ~expected).all()
    assert schema.applicable(X[["waist"]])[0].all()


@pytest.mark.parametrize(
    ("applies", "message"),
    [
        ({"lab": {"sex": "female"}}, "nearest match is 'labs'"),
        ({"labs": {"sexx": "female"}}, "nearest match is 'sex'"),
        ({"labs": {"sex": "Female"}}, "never holds"),
        ({"labs": {"age": {"over": 3}}}, "min and max"),
    ],
)
def test_mistaken_conditions_are_refused(clinic, applies, message):
    with pytest.raises(InputError, match=message):
        Schema.learn(*clinic[:3], applies=applies)
