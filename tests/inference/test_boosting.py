import numpy as np
import pytest
from scipy.special import expit

from pmtl_bayes.inference import boosting
from pmtl_bayes.inference.boosting import Growth, boost, quantise
from pmtl_bayes.models.trees import Forest

LOGISTIC = np.array([True, False])


def truth(x):
    corner = (x[:, 0] > 0.5) & (x[:, 1] < 0)
    return np.column_stack([np.where(corner, 3, -3), np.sign(x[:, 2])])


def boosted(x, y, rival):
    fold = np.arange(len(x)) % 4
    return boost(
        x,
        y,
        np.zeros(2, "float32"),
        rival,
        LOGISTIC,
        fold,
        np.ones(len(x)),
        Growth(),
        np.random.default_rng(0),
    )


def simulate(n=2000):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, 6)).astype("float32")
    y = truth(x) + np.column_stack([rng.logistic(size=n), rng.normal(0, 0.3, n)])
    y[:, 0] = y[:, 0] > 0
    return x, np.where(rng.random(y.shape) < 0.1, np.nan, y).astype("float32")


def test_a_forest_is_the_sum_of_its_trees_walked_one_by_one():
    rng = np.random.default_rng(0)
    column, threshold, value = rng.integers(4, size=(5, 7)), rng.normal(size=(5, 7)), rng.normal(size=(5, 8))
    output, x, expected = np.array([0, 0, 2, 2, 2]), rng.normal(size=(20, 4)), np.zeros((20, 3))
    for i, tree in np.ndindex(20, 5):
        node = 0
        while node < 7:
            node = 2 * node + 1 + (x[i, column[tree, node]] > threshold[tree, node])
        expected[i, output[tree]] += value[tree, node - 7]
    np.testing.assert_allclose(Forest(column, threshold, value, output)(x, 3), expected)


def test_thresholds_and_interactions_are_recovered():
    (x, y), new = simulate(), np.random.default_rng(1).normal(size=(1000, 6))
    forest, held_out = boosted(x, y, np.zeros_like(y))
    for found, expected in ((forest(new, 2), truth(new)), (held_out, truth(x))):
        assert np.abs(expit(found[:, 0]) - expit(expected[:, 0])).mean() < 0.05
        assert np.abs(found[:, 1] - expected[:, 1]).mean() < 0.12


def test_noise_grows_few_trees_and_no_held_out_gain():
    x, y = simulate()
    y = np.random.default_rng(2).permuted(y, axis=0)
    forest, held_out = boosted(x, y, np.zeros_like(y))
    assert (forest.output == 1).sum() < 20
    assert np.nanmean((y[:, 1] - held_out[:, 1]) ** 2) > 0.99 * np.nanvar(y[:, 1])


def test_trees_that_cannot_catch_up_stop_early():
    x, y = simulate()
    perfect = np.nan_to_num(np.column_stack([40 * y[:, 0] - 20, y[:, 1]]))
    assert len(boosted(x, y, perfect)[0].output) < 0.9 * len(boosted(x, y, np.zeros_like(y))[0].output)


def test_sharing_a_round_among_threads_changes_no_tree(monkeypatch):
    x, y = simulate(500)
    whole = boosted(x, y, np.zeros_like(y))
    monkeypatch.setattr(boosting, "PIECE", 1000)
    shared = boosted(x, y, np.zeros_like(y))
    np.testing.assert_array_equal(shared[1], whole[1])
    np.testing.assert_array_equal(shared[0](x, 2), whole[0](x, 2))


def test_no_threshold_is_a_rows_own_value():
    x = simulate(300)[0]
    assert not np.isin(quantise(x)[1], x).any()


@pytest.mark.parametrize("side", [-1, 1])
def test_a_threshold_is_found_far_in_either_tail(side):
    rng = np.random.default_rng(0)
    x = np.float32(rng.random((4000, 3)))
    truth = 5.0 * (x[:, :1] > 0.99)
    y, by_row = np.float32(truth + rng.normal(0, 0.1, truth.shape)), (np.arange(4000) % 4, np.ones(4000))
    links = np.zeros(1), np.zeros_like(y), np.zeros(1, bool)
    held_out = boosting.boost(side * x, y, *links, *by_row, boosting.Growth(), rng)[1]
    assert np.mean((held_out - truth) ** 2) < 0.3 * truth.var()


def test_a_forest_split_by_output_and_joined_in_any_order_predicts_the_same():
    rng = np.random.default_rng(0)
    splits = rng.integers(3, size=(12, 3)), rng.random((12, 3))
    forest, x = Forest(*splits, rng.random((12, 4)), np.arange(12) // 3), rng.random((20, 3))
    joined = Forest.joined([forest.of_outputs([1, 3]), forest.of_outputs([0, 2])])
    np.testing.assert_allclose(joined(x, 4), forest(x, 4))
