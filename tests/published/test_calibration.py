"""Simulation-based calibration (Talts et al. 2018) of the sampler, on the embedding and a head.

With one view and the factors off, the density is a generative model. A parameter drawn from the prior then
has a uniform rank among the posterior draws given the data that it generated.
"""

import numpy as np
from scipy import stats

from pmtl_bayes.arrays import Head
from pmtl_bayes.inference.density import Density
from pmtl_bayes.inference.nuts import fit_nuts
from pmtl_bayes.models.gpmt import Batch, GpmtSpec, gpmt

SPEC = GpmtSpec((Head("binary", 2),), (2,), (2,), 2, dictionary=None)
RUNS, DRAWS, ROWS = 100, 25, 30


def identified(p):
    slopes = (p["forward"] @ p["heads"])[..., 0]
    return np.stack(
        [*slopes.T, p["intercept"][..., 0], p["head_scale"], (p["backward"] ** 2).sum((-2, -1))], -1
    )


def simulate(rng):
    scale, x = rng.lognormal(0, 0.5), rng.normal(size=(ROWS, 2))
    truth = {name: rng.normal(0, 2**-0.5, (2, 2)) for name in ("forward", "backward")}
    truth |= {"heads": rng.normal(0, scale, (2, 1)), "intercept": rng.normal(0, 5, 1), "head_scale": scale}
    y = 1.0 * (x @ truth["forward"] @ truth["heads"] + truth["intercept"] > rng.logistic(size=(ROWS, 1)))
    arrays = x[None], np.ones((ROWS, 1)), y, x, np.ones_like(x), y, None, None
    return truth, Batch(
        *arrays, weight=1.0, lambda1=0.0, lambda2=0.0, typical=1.0, fixed={}, anchor=np.eye(2)
    )


def test_the_ranks_of_true_parameters_are_uniform():
    rng, ranks = np.random.default_rng(0), []
    density = Density.of(gpmt, SPEC, simulate(rng)[1])
    start = density.flatten({"backward_free": np.eye(2), "forward": 0.3, "heads": 0.3})
    for _ in range(RUNS):
        truth, data = simulate(rng)
        found = fit_nuts(density, data, start, rng, draws=4 * DRAWS, chains=1, warmup=150)
        draws = identified({name: value[0, ::4] for name, value in found.samples.items()})
        ranks.append((draws < identified(truth)).sum(0))
    levels = (np.array(ranks) + rng.random(np.shape(ranks))) / (DRAWS + 1)
    assert stats.kstest(levels, "uniform").pvalue.min() > 0.002
    assert stats.kstest(2 * np.abs(levels - 0.5), "uniform").pvalue.min() > 0.002  # too narrow, or too wide
