import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

from pmtl_bayes.data.limits import MAX_CELLS, MAX_DRAWS, check_draws
from pmtl_bayes.data.schema import Schema
from pmtl_bayes.errors import DataWarning, InputError

pytestmark = pytest.mark.filterwarnings("error")


def learn(X, **options):
    n = next(iter(X.values())).shape[0] if isinstance(X, dict) else X.shape[0]
    return Schema.learn(X, np.arange(n) % 2, **options)


def encode(values, new=None):
    X = pd.DataFrame({"x": values})
    return learn(X).rows(X if new is None else pd.DataFrame({"x": new})).blocks[0]


def columns(n, seed=0):
    rng = np.random.default_rng(seed)
    return {
        "normal": rng.normal(10, 2, n),
        "uniform": rng.random(n),
        "lognormal": rng.lognormal(0, 1.5, n),
        "two": (rng.random(n) < 0.3) * 1.0,
        "likert": rng.integers(1, 6, n) * 1.0,
    }


@pytest.mark.parametrize("name", ["normal", "uniform", "likert"])
def test_a_symmetric_column_is_standardised_and_no_more(name):
    x = columns(500)[name]
    np.testing.assert_allclose(encode(x)[:, 0], stats.zscore(x), atol=1e-6)


def test_a_skewed_column_is_straightened_only_if_it_is_not_negative():
    x = columns(500)["lognormal"]
    z = encode(x)[:, 0]
    assert abs(stats.skew(z)) < 1 and z.std() == pytest.approx(1, abs=0.03)
    assert stats.spearmanr(x, z).statistic == pytest.approx(1)
    z = encode(x - 5)[:, 0]
    assert np.corrcoef(x[z < 6], z[z < 6])[0, 1] == pytest.approx(1)


@pytest.mark.parametrize("name", columns(1))
@pytest.mark.parametrize(("scale", "offset"), [(1e12, 0), (1e-12, 0), (1, 1e9), (1e200, 0)])
def test_scale_and_offset_do_not_matter(name, scale, offset):
    x = columns(300)[name]
    np.testing.assert_allclose(encode(x * scale + offset), encode(x), atol=1e-4)


@pytest.mark.parametrize("name", columns(1))
@pytest.mark.parametrize("wild", [1e3, 1e15, -1e6])
@pytest.mark.parametrize("n", [200, 3000])
def test_one_wild_value_changes_practically_nothing(name, wild, n):
    x = columns(n)[name]
    np.testing.assert_allclose(encode(np.append(x, wild * x.max()), x), encode(x), atol=0.12)


def test_statistics_from_a_sample_serve_rare_columns_and_ignore_the_row_order():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(12_000, 200)))
    X[0] = np.where(X.index % 2000 == 1, 1.0, 0.0)
    X[1] = X[1].where(X.index % 400 == 0)
    block = learn(X).rows(X).blocks[0]
    np.testing.assert_allclose(block[:, 0], (X[0] - X[0].mean()) / 0.5, atol=2e-3)
    np.testing.assert_allclose(np.nanstd(block[:, 1:], axis=0), 1, atol=0.06)
    np.testing.assert_array_equal(learn(X[::-1]).rows(X).blocks[0], block)


@pytest.mark.parametrize("pair", [(0, 1), (3.5, 7.0), (False, True), ("no", "Yes"), ("False", "True")])
def test_a_two_valued_column_is_one_column(pair):
    flags = columns(100)["two"]
    block = encode([pair[int(flag)] for flag in flags] + [None])
    np.testing.assert_allclose(block, np.append((flags - flags.mean()) / 0.5, np.nan)[:, None], atol=1e-6)


def test_categories_are_one_hot_and_none_can_be_an_answer():
    x = pd.Series(["None", "a", "b", "a"] * 5 + [None, " "])
    hot = pd.get_dummies(x[:20])[["a", "b", "None"]].to_numpy(float)
    np.testing.assert_allclose(encode(x)[:20], (hot - hot.mean(0)) / 0.7, atol=1e-6)
    assert np.isnan(encode(x)[20:]).all()


def test_unseen_categories_are_missing_with_one_warning(clinic):
    X, *_, schema = clinic
    with pytest.warns(DataWarning, match="'east' in column 'region', 'other' in column 'sex'") as caught:
        rows = schema.rows(X.assign(sex="other", region="east"))
    assert len(caught) == 1 and caught[0].filename == __file__
    np.testing.assert_equal(rows.blocks, schema.rows(X.assign(sex=None, region=None)).blocks)


def test_codes_and_numbered_categories_can_be_declared():
    clean = pd.DataFrame(
        {"q1": [1, 2, 3, np.nan] * 5, "q2": [0.5, np.nan, 2, 4] * 5, "t": [*"ab", None, "c"] * 5}
    )
    coded = clean.fillna({"q1": 99, "t": "77"}).assign(q2=clean.q2.astype(object).fillna("refused"))
    codes = {"q*": [99, "refused"], "t": 77}
    block = learn(coded, categorical=["q1"], missing_codes=codes).rows(coded).blocks[0]
    assert block.shape == (20, 7) and coded["q1"].max() == 99
    np.testing.assert_array_equal(block, learn(clean, categorical="q1").rows(clean).blocks[0])


def test_constant_and_empty_columns_ignore_what_comes_later():
    schema = learn(pd.DataFrame({"same": [3.0] * 20, "empty": None, "word": "a"}))
    block = schema.rows(pd.DataFrame({"same": [9.0], "empty": "text", "word": "a"})).blocks[0]
    np.testing.assert_array_equal(block, [[np.nan, 0, 0]])


@pytest.mark.parametrize(("rows", "factor"), [(200, 0.01), (200, 2.2), (200, 1 / 2.54), (1, 10)])
def test_changed_units_are_pointed_out(clinic, rows, factor):
    X, *_, schema = clinic
    with pytest.warns(DataWarning, match="far outside.*'waist'"):
        schema.rows(X.assign(waist=X.waist * factor)[:rows])


@pytest.fixture
def words():
    counts = np.random.default_rng(0).poisson(0.2, (80, 150)).astype(float)
    counts[::5], counts[1] = np.nan, 0
    return counts


def test_word_counts_are_one_sparse_block_however_they_come(words):
    logs = np.log1p(np.nan_to_num(words)) * ((words > 0).sum(0) >= 3)
    expected = logs / np.sqrt(np.mean(logs[logs > 0] ** 2))
    frame = pd.DataFrame(words)
    for held in (words, words * 7, frame, sparse.coo_matrix(words), frame.astype(pd.SparseDtype(float, 0))):
        rows = learn(held).rows(held)
        assert isinstance(rows.blocks[0], sparse.csr_array) and rows.blocks[0].dtype == np.float32
        np.testing.assert_allclose(rows.blocks[0].toarray(), expected, atol=1e-6)
        np.testing.assert_array_equal(rows.present[:, 0], np.arange(80) % 5 > 0)


def test_a_gap_in_a_sparse_view_is_zero_with_a_warning(words):
    schema, row = learn(words), words[[2]]
    with pytest.warns(DataWarning, match="count as zero"):
        gapped = schema.rows(np.where(np.arange(150) < 70, np.nan, row)).blocks[0]
    assert (gapped != schema.rows(np.where(np.arange(150) < 70, 0, row)).blocks[0]).nnz == 0
    with pytest.raises(InputError, match="column 3, row 0 holds inf"):
        schema.rows(sparse.csr_array(np.where(np.arange(150) == 3, np.inf, row)))


def test_other_wide_views_stay_dense(words):
    gapped = words.copy()
    gapped[2, 2] = np.nan
    for held in (-words, words + 1, words[:, :90], gapped):
        assert isinstance(learn(held).rows(held, training=True).blocks[0], np.ndarray)


def test_a_large_sparse_view_is_never_made_dense():
    matrix = sparse.random_array((100_000, 27_000), density=1e-4, format="csr", rng=0)
    uses = np.bincount(matrix.indices)
    assert learn({"words": matrix}).rows({"words": matrix}).blocks[0].nnz == uses[uses >= 3].sum()


def test_limits_are_stated():
    with pytest.raises(InputError, match="1,500 categories in column 0.*limit of 1,000"):
        learn(np.arange(1500)[:, None], categorical=[0])
    for draws, cells in [(0, 1), (2.5, 1), (MAX_DRAWS + 1, 1), (2, MAX_CELLS)]:
        with pytest.raises(InputError, match="draw"):
            check_draws(draws, cells)
