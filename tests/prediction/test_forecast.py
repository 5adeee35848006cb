import numpy as np
import pytest
from scipy import integrate, stats

from pmtl_bayes.arrays import Head
from pmtl_bayes.inference.sampling import design_effect
from pmtl_bayes.models.families.count import NegativeBinomial
from pmtl_bayes.prediction.forecast import Forecast
from pmtl_bayes.prediction.margins import GRID

REAL, COUNT = Head("real"), Head("count", cap=20)


def learned(head, y, groups=None):
    """The forecast that knows only these labels, as a function of the number of rows."""
    base = Forecast.base_rates((head,), y[:, None], np.ones(len(y)))

    def repeated(n, warps):
        return Forecast(base.heads, (base.parts[0].repeat(n, 0),), warps)

    warps = repeated(len(y), {}).recalibrated(y[:, None], groups).warps
    return lambda n: repeated(n, warps).margins()[0]


def test_the_warp_takes_in_skew_and_stays_a_density():
    truth = stats.gamma(3)
    forecast, grid = learned(REAL, truth.rvs(20_000, random_state=0)), np.linspace(-8, 16, 20_000)
    lower, upper = forecast(1).interval(0.8)
    np.testing.assert_allclose([lower[0], upper[0]], truth.interval(0.8), atol=0.08)
    density = np.exp(forecast(len(grid)).log_density(grid))
    assert integrate.trapezoid(density, grid) == pytest.approx(1, abs=0.005)
    draws = forecast(1).draw(np.random.default_rng(0).random((5000, 1))).ravel()
    assert stats.kstest(draws, truth.cdf).statistic < 0.03


@pytest.mark.parametrize("copies", [1, 6])
def test_a_right_family_is_left_alone_even_where_a_person_repeats(copies):
    who = np.arange(150).repeat(copies)
    warp = learned(REAL, np.random.default_rng(0).normal(size=150)[who], who)(1).warp
    assert stats.entropy(np.diff(GRID), np.diff(warp)) < 0.01


def test_a_capped_count_sums_to_one_and_its_interval_is_short():
    truth = stats.nbinom(0.6, 0.1)
    forecast = learned(COUNT, np.minimum(truth.rvs(20_000, random_state=0), 20).astype(float))
    mass = np.exp(forecast(21).log_density(np.arange(21.0)))
    assert mass.sum() == pytest.approx(1)
    np.testing.assert_allclose(mass, [*truth.pmf(range(20)), truth.sf(19)], atol=0.015)
    lower, upper = forecast(1).interval(0.9)
    assert lower[0] == 0 and abs(upper[0] - truth.ppf(0.9)) <= 1


@pytest.mark.parametrize("draws", [1, 5, 200])
def test_the_quantiles_of_counts_are_scipys(draws):
    rng = np.random.default_rng(0)
    member, levels = stats.nbinom(rng.lognormal(0, 1, 50), rng.uniform(0.01, 1, 50)), rng.random((draws, 50))
    np.testing.assert_array_equal(
        NegativeBinomial(member.mean(), member.args[0], None).quantile(levels), member.ppf(levels)
    )


@pytest.mark.parametrize("correlation", [0, 0.5, 1])
def test_the_design_effect_is_kishs(correlation):
    rng, who = np.random.default_rng(0), np.arange(20_000) // 5
    values = correlation**0.5 * rng.normal(size=4000)[who] + (1 - correlation) ** 0.5 * rng.normal(
        size=20_000
    )
    assert design_effect(values, who) == pytest.approx(1 + 4 * correlation, rel=0.06)


@pytest.mark.parametrize("head", [COUNT, Head("count"), Head("real", floor=0.0), Head("real", log_scale=1.0)])
def test_the_mean_is_that_of_the_draws(head):
    rng = np.random.default_rng(0)
    y = np.minimum(rng.negative_binomial(0.7, 0.08, 3000), head.cap) / (1 if head.kind == "count" else 12)
    margin, decode = learned(head, y)(1), np.exp if head.log_scale else np.asarray
    draws = margin.draw((np.arange(40_000)[:, None] + 0.5) / 40_000)
    assert decode(margin.value()[0]) == pytest.approx(decode(draws).mean(), rel=0.015)
