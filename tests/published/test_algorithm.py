"""Algorithm 1: against the mode that L-BFGS finds, and Theorem 1."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from pmtl_bayes.arrays import Head, Rows
from pmtl_bayes.assembly import Settings
from pmtl_bayes.models.dictionary import NEIGHBOURS
from pmtl_bayes.published.bgd import hedge
from pmtl_bayes.published.fit import by_bgd, by_map
from pmtl_bayes.published.fitted import Published
from pmtl_bayes.published.problem import Problem

SETTINGS = Settings(latent_size=2, lambda1=0.3, lambda2=0.1)


def problem_with(share):
    """Three views of two traits, the last one the noisiest, each present in that share of the rows."""
    rng, n = np.random.default_rng(0), 120
    traits = rng.normal(size=(n, 2))
    blocks = [traits @ rng.normal(size=(2, 4)) + noise * rng.normal(size=(n, 4)) for noise in (0.4, 1, 4)]
    labels = 1.0 * (2 * traits @ rng.normal(size=(2, 4)) > rng.logistic(size=(n, 4)))
    hidden = (rng.random((n, 3)) > share) & ~np.eye(3, dtype=bool)[np.arange(n) % 3]
    rows = Rows(tuple(np.float32(b / b.std(0)) for b in blocks), np.ones((n, 3), bool)).hide(hidden)
    return rows, labels, Problem.of(rows, labels, (Head("binary", 2),) * 4, None, SETTINGS, rng)


def test_bgd_and_map_reach_the_same_objective_and_predictions():
    rows, labels, problem = problem_with(0.5)
    values = problem.start.values | {
        "heads": 0 * problem.start.values["heads"]
    }  # so that there is work to do
    problem, delta = (
        replace(problem, start=problem.start._replace(values=values)),
        np.float32([0.5, 0.3, 0.2]),
    )
    mode = by_map(problem, SETTINGS, None, delta)
    descent = by_bgd(problem, SETTINGS, None, delta, passes=400, tolerance=1e-6)
    constant = (
        problem.rows * NEIGHBOURS / 2 * np.log(2 * np.pi / NEIGHBOURS)
    )  # of M's prior, which MAP leaves out
    (first, *_, least), reached = mode.stats["objective"], descent.stats["objective"][-1] - constant
    assert reached == pytest.approx(least, rel=0.01)
    assert abs(reached - least) < 0.02 * (first - least)
    assert (np.diff(descent.stats["objective"]) < 1e-2).all()
    a, b = (expit(Published.of(problem, p).predictor(rows, None).eta) for p in (mode, descent))
    assert np.abs(a - b).mean() < 0.01
    assert np.abs(a - b).max() < 0.05


def test_a_run_obeys_the_regret_bound_and_finds_the_worst_view():
    found, passes = by_bgd(problem_with(1)[2], SETTINGS, None, passes=40, tolerance=0), 40
    regret, delta = found.stats["regret"], found.samples["delta"].ravel()
    assert regret.max() <= np.sqrt(np.log(3) / 2 * passes)
    assert delta.argmin() == 2


@pytest.mark.parametrize("adversary", [False, True])
def test_hedge_meets_the_regret_bound_with_a_convex_loss_in_the_unit_interval(adversary):
    """One view is better than the rest, or else the labels are chosen to be as far as can be from Hedge's."""
    rng, m, passes = np.random.default_rng(0), 4, 400
    losses, own = np.zeros(m), 0
    for _ in range(passes):
        views = rng.integers(2, size=m)
        together = np.asarray(hedge(losses, passes)) @ views
        y = together < 0.5 if adversary else views[2]
        losses, own = losses + np.abs(views - y), own + abs(together - y)
    assert 0 < own - losses.min() <= np.sqrt(np.log(m) / 2 * passes)
