"""The joint density against Eq. 9, written out a row at a time with a dense M."""

import jax
import numpy as np
import pytest
from numpyro.infer.util import log_density
from scipy import stats

from pmtl_bayes.arrays import Head
from pmtl_bayes.models.gpmt import TIE, Batch, GpmtSpec, gpmt

N, WIDTHS, Z, LAMBDA1, LAMBDA2, TYPICAL = 9, (2, 3, 2), 2, 0.3, 0.5, 0.8
VIEW = np.repeat(np.arange(3), WIDTHS)
rng = np.random.default_rng(0)
PRESENT = (rng.random((N, 3)) < 0.5) | np.eye(3, dtype=bool)[np.arange(N) % 3]
X, Y = rng.normal(size=(N, 7)) * PRESENT[:, VIEW], rng.normal(size=(N, 2))
NEAR = (np.arange(N)[:, None] + [1, 2, 4, 5, 7]) % N
INPUTS = np.stack([np.pad(X[:, i == VIEW], ((0, 0), (0, 3 - WIDTHS[i]))) for i in range(3)])
DATA = Batch(
    *(INPUTS, 1.0 * PRESENT, Y, X, 1.0 * PRESENT[:, VIEW], Y, NEAR, np.ones((N, 5))),
    *(1.0, LAMBDA1, LAMBDA2, TYPICAL),
    fixed={"real_noise": np.ones(2), "real_noise_slope": np.zeros(2)}  # which makes ℓ the square loss
    | {"log_missing_variance": np.full(3, -20.0), "log_missing_variance_by_target": np.zeros((2, 3))},
)


def point(seed, universal, form):
    rng = np.random.default_rng(seed)
    shapes = {"forward": (7, Z), "backward": (Z, 7), "heads": (7 if universal else Z, 2), "intercept": 2}
    sites = {name: rng.normal(size=shape) for name, shape in (shapes | {"blend": (N, 5)}).items()}
    scales = {"graph_excess": 0.5 + rng.random((1, 3)), "head_scale": 0.5 + rng.random()}
    return sites | scales | {"delta": rng.dirichlet([3, 3, 3])}


def equation_9(p, universal, lambda2):
    M, latent, total = np.zeros((N, N)), np.zeros((N, Z)), 0
    for j in range(N):
        M[NEAR[j], j] = p["blend"][j]
        delta = p["delta"] * PRESENT[j] / (p["delta"] @ PRESENT[j])
        latent[j] = p["forward"].T @ (delta[VIEW] * X[j])
    recovered = latent @ p["backward"]
    read = np.where(PRESENT[:, VIEW], X, recovered) if universal else latent
    for j in range(N):
        predicted = p["heads"].T @ read[j]
        total += np.sum((Y[j] - p["intercept"] - predicted) ** 2) / 2
        total += 0 if universal else LAMBDA1 / 2 * np.sum((X[j] - recovered[j])[PRESENT[j, VIEW]] ** 2)
        total += lambda2 / 2 * np.sum((predicted - Y.T @ M[:, j]) ** 2)
        total += lambda2 / 2 * np.sum((read[j] - read.T @ M[:, j]) ** 2)
    return total


def equations_1_to_3(p, form):
    theta, total = p["forward"] @ p["backward"], 0
    for x, has in zip(X, map(np.flatnonzero, PRESENT), strict=True):
        for j in has if len(has) > 1 else []:
            sources = has[has != j]
            if form == "product":
                means = [x[i == VIEW] @ theta[i == VIEW] for i in sources]
                pooled = stats.norm(np.average(means, 0, p["delta"][sources]), 0.1 + p["graph_excess"][0, j])
                total += pooled.logpdf(x)[j == VIEW].sum()
                continue
            proposals = [
                stats.norm(x[i == VIEW] @ theta[i == VIEW], 0.1 + p["graph_excess"][0, j]) for i in sources
            ]
            each = [proposal.pdf(x)[j == VIEW].prod() for proposal in proposals]
            total += np.log(np.average(each, weights=p["delta"][sources]))
            total += TIE * np.log(each).mean() * (len(each) > 1)
    return total


def log_prior(p, dictionary):
    return (
        stats.norm(0, np.array(WIDTHS)[VIEW, None] ** -0.5).logpdf(p["forward"]).sum()
        + stats.norm(0, Z**-0.5).logpdf(p["backward"]).sum()
        + stats.norm(0, p["head_scale"]).logpdf(p["heads"]).sum()
        + stats.norm(0, 5).logpdf(p["intercept"]).sum()
        + stats.dirichlet([2, 2, 2]).logpdf(p["delta"])
        + stats.lognorm(1, scale=np.exp(-0.5)).logpdf(p["graph_excess"]).sum()
        + stats.lognorm(0.5, scale=TYPICAL).logpdf(p["head_scale"])
        + dictionary * stats.norm(0.2, 5**-0.5).logpdf(p["blend"]).sum()
    )


@pytest.mark.parametrize(
    ("universal", "dictionary", "form"),
    [(False, True, "product"), (False, True, "mixture"), (True, True, "product"), (False, False, "product")],
    ids=["gpmt", "mixture", "gpmt-u", "gpmt-i"],
)
def test_the_negative_log_joint_is_equation_9_with_the_graph_and_the_priors(universal, dictionary, form):
    spec = GpmtSpec(
        (Head("real"),) * 2, WIDTHS, WIDTHS, Z, form, "sampled" if dictionary else None, universal
    )
    joint, gaps = jax.jit(lambda p, data: log_density(gpmt, (spec, data), {}, p)[0]), []
    for p in (point(seed, universal, form) for seed in range(4)):
        written = (
            equation_9(p, universal, LAMBDA2 * dictionary)
            - equations_1_to_3(p, form)
            - log_prior(p, dictionary)
        )
        gaps.append(float(joint(p, DATA)) + written)
    assert np.ptp(gaps) < 2e-3
