import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse, stats

from pmtl_bayes.data.schema import Schema
from pmtl_bayes.errors import InputError

pytestmark = pytest.mark.filterwarnings("error")


def beliefs(schema, X, mean=0.0, sd=1.0):
    blocks = [np.ones(block.shape) for block in schema.rows(X).blocks]
    return [block * mean for block in blocks], [block * sd for block in blocks]


def with_gaps(X):
    return X.mask(np.random.default_rng(1).random(X.shape) < 0.3)


FORMS = {
    "numpy types": lambda X: X.astype({"hdl": "float32", "smoker": object}),
    "nullable": lambda X: X.convert_dtypes(),
    "arrow": lambda X: X.convert_dtypes(dtype_backend="pyarrow"),
    "categorical": lambda X: X.astype({"sex": "category", "region": object, "smoker": object}),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_true_encoding_restores_hidden_cells_and_their_types(clinic, form):
    X, y, views, _ = clinic
    X = FORMS[form](X.dropna().assign(note="as is"))
    schema = Schema.learn(X, y.loc[X.index], views)
    gapped = with_gaps(X).assign(note=X.note)
    before, blocks = gapped.copy(), schema.rows(X).blocks
    for result in (schema.fill(gapped, blocks, [0 * b for b in blocks]), schema.decode(gapped, blocks)):
        assert result.dtypes.equals(gapped.dtypes)
        pd.testing.assert_frame_equal(result.where(gapped.notna()), gapped, check_exact=True)
        pd.testing.assert_frame_equal(
            result.drop(columns="crp"), X.drop(columns="crp"), check_dtype=False, atol=0.02
        )
        assert np.median(np.abs(result.crp - X.crp)[gapped.crp.isna()]) < 1e-5
    pd.testing.assert_frame_equal(gapped, before)


def test_means_and_intervals_agree_with_decoded_draws(clinic):
    X, *_, schema = clinic
    n = 20_000
    blank = X.iloc[[0] * n]
    z = stats.norm.ppf((np.arange(n) + 0.5) / n, 0.3, 0.8)
    draws = schema.decode(blank, [block * z[:, None] for block in beliefs(schema, blank)[1]])
    filled = schema.fill(X, *beliefs(schema, X, 0.3, 0.8)).iloc[0]
    bounds = schema.interval(X, *beliefs(schema, X, 0.3, 0.8), 0.8).iloc[0]
    for name in ("hdl", "crp"):
        assert filled[name] == pytest.approx(draws[name].mean(), rel=0.02)
        np.testing.assert_allclose(bounds[name], draws[name].quantile([0.1, 0.9]), rtol=1e-3)
    assert filled["crp"] > 1.2 * draws["crp"].median()


@pytest.mark.parametrize("mean", [-1e3, -0.37, 1e3])
def test_values_are_possible(clinic, mean):
    X, *_, schema = clinic
    gapped = with_gaps(X)
    centre, spread = beliefs(schema, gapped, mean, 3)
    for result in (schema.fill(gapped, centre, spread), schema.decode(gapped, centre)):
        assert all(result[name].isin(X[name]).all() for name in ("sex", "region", "smoker"))
        assert all(result[name].between(X[name].min(), X[name].max()).all() for name in ("age", "hdl", "crp"))
        assert (result.age % 1 == 0).all()


def test_an_interval_is_the_value_where_that_is_observed(clinic):
    X, *_, schema = clinic
    bounds = schema.interval(X, *beliefs(schema, X), 0.9)
    assert list(bounds.columns.unique(0)) == ["age", "hdl", "crp", "waist"]
    seen = X.hdl.notna()
    assert bounds["hdl"][seen].eq(X.hdl[seen], axis=0).all(axis=None)
    expected = stats.norm.interval(0.9, X.hdl.mean(), X.hdl.std(ddof=0))
    np.testing.assert_allclose(bounds["hdl"].iloc[0], expected)
    with pytest.raises(InputError, match="prob"):
        schema.interval(X, *beliefs(schema, X), 90)


def test_gaussian_draws_keep_the_rates_of_rare_levels():
    rng, n = np.random.default_rng(0), 40_000
    X = pd.DataFrame(
        {
            "flag": (rng.random(n) < 0.02) * 1,
            "answer": rng.choice(["no", "yes"], n, p=[0.1, 0.9]),
            "group": rng.choice([*"abcd"], n, p=[0.25, 0.01, 0.68, 0.06]),
        }
    )
    schema = Schema.learn(X, np.arange(n) % 2)
    covariance = np.cov(schema.rows(X).blocks[0].T.astype(float))
    z = rng.multivariate_normal(np.zeros(6), covariance, n)
    draws = schema.decode(X.mask(np.ones(X.shape, bool)), [z])
    for name in X:
        for level, rate in X[name].value_counts(normalize=True).items():
            assert (draws[name] == level).mean() == pytest.approx(
                rate, abs=4 * (rate * (1 - rate) / n) ** 0.5
            )


def test_a_view_that_does_not_apply_is_never_filled(clinic):
    X, y, views, _ = clinic
    schema = Schema.learn(X, y, views, applies={"labs": {"sex": "female"}})
    mean, sd = beliefs(schema, X)
    empty = X.hdl.isna() & (X.sex == "male")
    lower = schema.interval(X, mean, sd, 0.9)["hdl", "lower"]
    for result in (schema.fill(X, mean, sd).hdl, schema.decode(X, mean).hdl, lower):
        assert empty.any() and (result.isna() == empty).all()


def test_absent_views_and_missing_codes_are_filled(clinic):
    X, y, views, _ = clinic
    schema = Schema.learn(X, y, views, missing_codes={"age": 999})
    alone = schema.fill(X[["waist"]], *beliefs(schema, X))
    assert list(alone) == ["waist", *X.columns[:-1]]
    assert alone.iloc[0][["sex", "smoker"]].tolist() == [X.sex.mode()[0], False]
    coded = schema.fill(X.assign(age=999), *beliefs(schema, X))
    assert coded.age.dtype == X.age.dtype and (coded.age == round(X.age.mean())).all()


def test_each_form_of_table_comes_back_in_that_form(clinic):
    X, y, views, schema = clinic
    X = with_gaps(X.convert_dtypes()).assign(waist=X.waist)
    mean, sd = beliefs(schema, X)
    expected = schema.fill(X, mean, sd)

    held = pl.from_pandas(X).cast({"sex": pl.Enum(["male", "female"]), "age": pl.Int16})
    filled = schema.fill(held, mean, sd)
    assert filled.schema == held.schema and filled.rows() == list(expected.itertuples(index=False))

    parts = {"body": X[["waist"]], "person": X[views["person"]].dropna(how="all")[::-1]}
    filled = schema.fill(parts, mean, sd)
    assert list(filled) == ["body", "person", "labs"] and filled["labs"].notna().all(axis=None)
    pd.testing.assert_frame_equal(filled["person"], expected[views["person"]])

    array = clinic[0][["hdl", "waist"]].to_numpy("float32")
    schema = Schema.learn(array, y)
    filled = schema.fill(array, *beliefs(schema, array))
    assert filled.dtype == np.float32
    np.testing.assert_allclose(filled, np.where(np.isnan(array), np.nanmean(array, 0), array), rtol=1e-6)


def test_rows_that_a_table_lacks_get_its_types(clinic):
    X, y, views, _ = clinic
    parts = {"body": X[["waist"]], "person": X[views["person"]][50:]}
    schema = Schema.learn(parts, y)
    filled = schema.fill(parts, *beliefs(schema, parts))["person"]
    assert filled.notna().all(axis=None)
    pd.testing.assert_frame_equal(filled[50:], parts["person"])


def test_a_sparse_view_is_filled_in_its_missing_rows_only():
    words = np.random.default_rng(0).binomial(1, 0.22, (60, 120)).astype(float)
    schema = Schema.learn({"words": sparse.csr_array(words), "x": words[:, 0]}, np.arange(60) % 2)
    truth = [schema.rows({"words": words}).blocks[0].toarray(), np.zeros((60, 1))]
    gapped = words.copy()
    gapped[:10], gapped[:10, 0] = 0, np.nan
    filled = schema.fill({"words": sparse.csr_matrix(gapped)}, truth, [0 * block for block in truth])
    assert isinstance(filled["words"], sparse.csr_matrix) and filled["x"].shape == (60, 1)
    np.testing.assert_allclose(filled["words"].toarray(), words, atol=1e-5)
    np.testing.assert_array_equal(schema.decode({"x": words[:, 0]}, truth)["words"], words)
