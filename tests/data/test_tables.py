"""The same data, held in any form, is encoded alike; and mismatched data is refused by name."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from anndata import AnnData
from mudata import MuData
from scipy import sparse

from pmtl_bayes.data.schema import Schema
from pmtl_bayes.data.tables import as_table
from pmtl_bayes.errors import InputError

pytestmark = pytest.mark.filterwarnings("error::pmtl_bayes.errors.DataWarning")


def assert_same(rows, expected):
    np.testing.assert_array_equal(rows.present, expected.present)
    for block, wanted in zip(rows.blocks, expected.blocks, strict=True):
        assert block.dtype == np.float32
        np.testing.assert_allclose(block, wanted, atol=1e-6)


def split(X, views):
    return {view: X[columns].dropna(how="all") for view, columns in views.items()}


FORMS = {
    "nullable": lambda X: X.convert_dtypes(),
    "arrow": lambda X: X.convert_dtypes(dtype_backend="pyarrow"),
    "object": lambda X: X.astype(object),
    "categorical": lambda X: X.astype({"sex": "category", "region": "category"}),
    "polars": pl.from_pandas,
    "reordered": lambda X: X.iloc[:, ::-1],
    "with other columns": lambda X: X.assign(note=X.index, seen=pd.Timestamp(0)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_wide_table_gives_the_same_rows(clinic, form):
    X, y, views, schema = clinic
    held = FORMS[form](X)
    assert_same(schema.rows(held), schema.rows(X))
    assert_same(Schema.learn(held, y, views).rows(X), schema.rows(X))


def test_a_dict_is_joined_on_its_ids(clinic):
    X, y, views, schema = clinic
    parts = {view: part.sample(frac=1, random_state=len(view)) for view, part in split(X, views).items()}
    table = as_table(parts)
    joined, expected = Schema.learn(table, y), schema.rows(X.loc[table.index])
    assert [joined.view_names[v] for v in joined.listed] == list(views)
    assert_same(joined.rows(table), expected)
    assert_same(schema.rows(table), expected)
    assert_same(joined.rows(X), schema.rows(X))
    np.testing.assert_allclose(joined.labels(table, y), schema.labels(X, y)[X.index.get_indexer(table.index)])


def test_tables_that_share_column_names_are_kept_apart(clinic):
    X, y, *_ = clinic
    parts = {"rna": X[["age"]].set_axis(["TP53"], axis=1), "protein": X[["waist"]].set_axis(["TP53"], axis=1)}
    schema = Schema.learn(parts, y)
    rows = schema.rows({"protein": parts["protein"]})
    assert not rows.present[:, 1].any()
    np.testing.assert_array_equal(rows.blocks[0], schema.rows(parts).blocks[0])
    with pytest.raises(InputError, match="must be a dict"):
        schema.rows(parts["protein"])
    with pytest.raises(InputError, match="unknown table 'rnna'.*'rna'"):
        schema.rows({"rnna": parts["rna"], "protein": parts["protein"]})


@pytest.mark.filterwarnings("ignore:::mudata")
def test_mudata_is_a_dict_of_its_modalities(clinic):
    X, y, *_ = clinic
    parts = split(X, {"body": ["waist"], "labs": ["hdl", "crp"]})
    held = MuData({view: AnnData(part) for view, part in parts.items()})
    assert_same(Schema.learn(held, y).rows(held), Schema.learn(parts, y).rows(parts))


def test_arrays_go_by_position(clinic):
    X, y, *_ = clinic
    X = X[["age", "hdl", "crp"]]
    named = Schema.learn(X, y, {"a": ["age"], "b": ["hdl", "crp"]})
    schema = Schema.learn(X.to_numpy(), y.to_numpy(), {"a": [0], "b": range(1, 3)}, {"i": None, "c": "real"})
    parts = {"a": X["age"].to_numpy(), "b": sparse.csr_matrix(X.to_numpy()[:, 1:])}
    for held in (X, X.to_numpy(), X.to_numpy().tolist(), parts):
        assert_same(schema.rows(held), schema.rows(X))
        assert_same(named.rows(held), named.rows(X))
    np.testing.assert_array_equal(schema.rows(X).blocks[1], named.rows(X).blocks[1][:, ::-1])
    np.testing.assert_array_equal(schema.labels(X, y.to_numpy()), named.labels(X, y))
    with pytest.raises(InputError, match="X has 2 features, but PartialMultiTask is expecting 3"):
        schema.rows(X.to_numpy()[:, :2])
    with pytest.raises(InputError, match="unknown table 'c'"):
        named.rows({"c": parts["b"]})


def test_patterns_match_names_and_an_exact_name_wins(clinic):
    X, y, *_ = clinic
    X = X.rename(columns={"hdl": "lab[1]", "crp": "lab1"})
    schema = Schema.learn(X, y, {"all": "lab*", "one": ["lab[1]", "age"], "two": ["age"]})
    assert [view.listed for view in schema.views] == [("lab[1]", "lab1"), ("lab[1]", "age"), ("age",)]


def test_a_row_is_encoded_alike_alone_and_in_a_batch(clinic):
    X, *_, schema = clinic
    for i in range(12):
        alone, batch = schema.rows(X.iloc[[i]]), schema.rows(X).take([i])
        np.testing.assert_equal((alone.blocks, alone.present), (batch.blocks, batch.present))


def test_an_absent_view_is_a_missing_one(clinic):
    X, y, views, schema = clinic
    blank = X.assign(hdl=np.nan, crp=None)
    assert not schema.rows(blank).present[:, 1].any()
    assert_same(schema.rows(X.drop(columns=["hdl", "crp"])), schema.rows(blank))
    sharing = Schema.learn(X, y, views | {"labs": ["age", "hdl", "crp"]})
    assert_same(sharing.rows(X.drop(columns=["hdl", "crp"])), sharing.rows(blank))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X: X.rename(columns={"hdl": "hld"}), "'hdl' of view 'labs'.*'hld'"),
        (lambda X: X.rename(columns={"waist": "Waist "}), "'waist' of view 'body'.*'Waist '"),
        (lambda X: X.drop(columns="crp"), "'crp' of view 'labs'"),
        (lambda X: X[["age"]].set_axis(["other"], axis=1), "lacks column 'waist'"),
        (lambda X: X.assign(hdl=X.hdl.mask(X.index == "P-5", np.inf)), "'hdl', row 'P-5' holds inf"),
        (
            lambda X: X.assign(hdl=X.hdl.astype(object).mask(X.index == "P-5", "3 kg")),
            "'hdl', row 'P-5'.*'3 kg'",
        ),
    ],
)
def test_bad_columns_are_named_in_training_and_at_prediction(clinic, change, message):
    X, y, views, schema = clinic
    with pytest.raises(InputError, match=message):
        schema.rows(change(X))
    with pytest.raises(InputError, match="holds|is not in X"):
        Schema.learn(change(X), y, views)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X: X.assign(code=X.index), "'code'.*id or free text"),
        (lambda X: X.assign(patient_id=range(200)), "'patient_id'.*id or free text"),
        (lambda X: X.assign(seen=pd.Timestamp(0)), "'seen' holds dates"),
        (lambda X: X.assign(tags=[[1]] * 200), "'tags' holds lists"),
        (lambda X: X.assign(ill=1), "target 'ill' is also a feature"),
        (lambda X: X.rename({"P-7": "P-3"}), "duplicate id 'P-3', at positions 3 and 7"),
        (lambda X: X.rename(columns={"hdl": "crp"}), "several columns named 'crp'"),
        (lambda X: X.reset_index(drop=True), "not the same set"),
        (lambda X: X[1:], "only y has 'P-0'"),
        (lambda X: X[:0], "0 sample"),
        (lambda X: np.ones((200, 0)), r"0 feature\(s\) \(shape=\(200, 0\)\) while a minimum of 1"),
        (lambda X: np.ones(200), "Reshape your data"),
        (lambda X: np.ones((200, 2), complex), "Complex data not supported"),
        (lambda X: np.ones((199, 2)), "inconsistent numbers of samples"),
        (lambda X: "data.csv", "must be a table"),
        (lambda X: {"a": X[["age"]], "b": X[["waist"]].rename(lambda i: i.replace("-", "."))}, "spells them"),
        (lambda X: {"a": X[["age"]], "b": X[["hdl", "waist"]].T}, "'b'.*transposed"),
        (lambda X: {"a": X[["age"]], "b": X[["waist"]].reset_index(drop=True)}, "set its id column"),
        (lambda X: {"a": X[["age"]], "b": np.ones((150, 2))}, "'b' has no ids"),
    ],
)
def test_unusable_training_data_is_refused(clinic, change, message):
    X, y, *_ = clinic
    with pytest.raises(InputError, match=message) as error:
        Schema.learn(change(X), y)
    assert "\n" not in str(error.value)


def test_labels_go_by_index_or_else_by_position(clinic):
    X, y, views, schema = clinic
    expected = schema.labels(X, y)
    for held in (y[::-1], y[["cost", "ill"]], y.to_numpy(), pl.from_pandas(y)):
        np.testing.assert_array_equal(schema.labels(X, held), expected)
    np.testing.assert_array_equal(schema.labels(X, y["ill"]), expected * [1, np.nan])
    with pytest.raises(InputError, match="y needs an index"):
        schema.labels(split(X, views), y.to_numpy())
    with pytest.raises(InputError, match="requires y to be passed"):
        Schema.learn(X, None)


def test_groups_come_as_an_array_a_series_or_a_column(clinic):
    X, y, *_ = clinic
    expected = np.arange(200) // 4
    X = X.assign(family=[f"f{i}" for i in expected])
    schema = Schema.learn(X, y, groups="family")
    assert "family" not in schema.views[0].columns and schema.groups(X, None) is None
    for groups in ("family", X["family"][::-1], expected + 10**15, list(X["family"])):
        np.testing.assert_array_equal(schema.groups(X, groups), expected)
    assert schema.groups(X[:4], [np.nan, 5, np.nan, 5]).tolist() == [1, 0, 2, 0]
    with pytest.raises(InputError, match="'famly'.*'family'"):
        schema.groups(X, "famly")


def test_ids_that_lost_their_leading_zeros_are_refused_though_the_longer_ones_match():
    def table(ids):
        return pd.DataFrame({"x": 1.0}, list(ids))

    padded, bare = table(f"{i:03}" for i in range(300)), table(map(str, range(300)))
    with pytest.raises(InputError, match="spell 100 ids differently, as in '000' and '0'"):
        as_table({"main": padded, "labs": bare})
    assert len(as_table({"main": pd.concat([padded, bare[:100]]), "labs": bare})) == 400
