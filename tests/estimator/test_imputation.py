import numpy as np
import pandas as pd
import pytest
from scipy import stats

from pmtl_bayes import InputError, PartialMultiTask, pool
from pmtl_bayes.models.gaussian import Gaussian, LowRankGaussian


def conditional(covariance, x):
    gaps = np.isnan(x)
    slope = np.linalg.solve(covariance[np.ix_(~gaps, ~gaps)], covariance[np.ix_(~gaps, gaps)]).T
    return slope @ x[~gaps], np.diag(covariance[np.ix_(gaps, gaps)] - slope @ covariance[np.ix_(~gaps, gaps)])


@pytest.mark.parametrize("preset", [None, "gpmt"])
def test_a_fill_is_the_gaussian_conditional_on_the_cells_and_labels_that_a_row_has(preset):
    rng, covariance = np.random.default_rng(0), 0.7 ** np.abs(np.subtract.outer(range(7), range(7)))
    data = pd.DataFrame(rng.multivariate_normal(np.zeros(7), covariance, 3040), columns=[*"abcdef", "y"])
    data = data.mask(rng.random(data.shape) < 0.25)
    model = PartialMultiTask({"u": [*"abc"], "v": [*"def"]}, preset=preset).fit(
        data[:3000].drop(columns="y"), data.y[:3000]
    )
    new = data[3000:].dropna(subset="y")
    X, known = new.drop(columns="y"), new[["y"]]
    filled, ends = model.impute(X, known), model.impute_interval(X, known=known)
    widths = (ends.xs("upper", axis=1, level=1) - ends.xs("lower", axis=1, level=1)).to_numpy()
    for x, mean, width in zip(new.to_numpy(), filled.to_numpy(), widths, strict=True):
        expected, variance = conditional(covariance, x)
        np.testing.assert_allclose(mean[np.isnan(x[:6])], expected, atol=0.13)
        np.testing.assert_allclose(width[np.isnan(x[:6])], 3.29 * np.sqrt(variance), rtol=0.25)


def test_a_wide_views_gaps_are_filled_from_its_other_cells():
    rng = np.random.default_rng(0)
    directions, variances = np.linalg.qr(rng.normal(size=(90, 4))).Q, np.array([30.0, 20, 9, 4])
    covariance = directions * (variances - 0.5) @ directions.T + 0.5 * np.eye(90)
    x = np.where(rng.random((5, 90)) < 0.3, np.nan, rng.multivariate_normal(np.zeros(90), covariance, 5))
    for row, filled in zip(
        x, LowRankGaussian(np.zeros(90), directions, variances, 0.5).expect(x), strict=True
    ):
        np.testing.assert_allclose(filled[np.isnan(row)], conditional(covariance, row)[0], atol=1e-4)


def test_rubins_intervals_cover_a_slope_whose_gaps_depend_on_the_outcome():
    covered = []
    for rng in map(np.random.default_rng, range(150)):
        x = rng.normal(size=300)
        y = x + rng.normal(size=300)
        table = np.column_stack([np.where(2 * y > rng.logistic(size=300), np.nan, x), y])
        gaussian = Gaussian.learn(table, 2)
        mean, variance, noise = gaussian.spread(
            table, rng.normal(size=(10, 300, 2)), [gaussian.posterior_draw(rng) for _ in range(10)]
        )
        fits = [stats.linregress(*copy.T) for copy in mean + np.sqrt(variance) * noise]
        pooled = pool([fit.slope for fit in fits], [fit.stderr**2 for fit in fits], df=298).iloc[0]
        covered.append(pooled.lower < 1 < pooled.upper)
    assert 0.9 <= np.mean(covered) <= 0.99


def test_draws_given_the_outcome_keep_a_logistic_slope():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(3000, 2)), columns=["age", "lab"])
    y = pd.DataFrame({"sick": 1 * (X.lab > rng.logistic(size=3000))})
    gapped = X.assign(lab=X.lab.mask(rng.random(3000) < 0.3 + 0.4 * y.sick))
    model = PartialMultiTask({"intake": ["age"], "lab": ["lab"]}).fit(gapped, y)
    gap = np.mean(
        [np.diff(copy.lab.groupby(y.sick).mean()) for copy in model.impute_draws(gapped, 5, 0, known=y)]
    )
    assert gap == pytest.approx(np.diff(X.lab.groupby(y.sick).mean())[0], abs=0.1)


def test_pooling_is_rubins_rules():
    pooled = pool([1.0, 2.0, 3.0], [0.5, 0.5, 0.5]).iloc[0]
    total = 0.5 + 4 / 3
    assert (pooled.estimate, pooled.std_error**2, pooled.df) == pytest.approx(
        (2, total, 2 * (total / (4 / 3)) ** 2)
    )
    with pytest.raises(InputError, match="two or more"):
        pool([1.0], [0.5])


@pytest.mark.parametrize("reference", [0, 1])
def test_dummy_columns_are_filled_as_one_category(reference):
    rng = np.random.default_rng(0)
    X = (
        pd.DataFrame(np.eye(4)[rng.integers(4, size=400)][:, reference:])
        .add_prefix("ward")
        .assign(age=rng.normal(size=400))
    )
    X.iloc[:150, :-1] = X.iloc[150:160, 1] = np.nan
    model = PartialMultiTask({"ward": ["ward*"], "person": ["age"]}).fit(X, rng.normal(size=400))
    drawn = model.impute_draws(X, 1, 0)[0].filter(like="ward")
    for wards in (model.impute(X).filter(like="ward"), drawn):
        assert wards.sum(axis=1).between(1 - reference, 1).all()
    np.testing.assert_allclose(drawn[:150].mean(), 0.25, atol=0.12)


def test_a_bound_is_used_and_never_filled_on_its_wrong_side():
    rng = np.random.default_rng(0)
    level = rng.lognormal(size=400).round(2)
    X = pd.DataFrame({"crp": np.select([level < 0.5, level > 4], ["<0.5", "> 4"], level.astype(str))})
    model = PartialMultiTask().fit(X, 1 * (level + rng.normal(0, 0.3, 400) > 0.8))
    assert model.predict_proba(X)[0, 1][level < 0.5].mean() < 0.15
    for filled in (model.impute(X), model.impute_draws(X, 1, 0)[0]):
        assert (filled.crp[level < 0.5] <= 0.5).all() and (filled.crp[level > 4] >= 4).all()
