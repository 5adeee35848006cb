"""The particle filter, against sums over every combination of classes."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy.special import softmax

from pmtl_bayes.models import chain
from pmtl_bayes.models.chain import Chain, Step, mixture


def random_chain(sizes, rng, rows=3):
    scores = [np.array([[-1.0], [1.0]]) if size == 2 else rng.normal(size=(size, 2)) for size in sizes]
    steps = [Step(rng.dirichlet(np.full(len(s), 4), rows), s, np.ones((rows, len(s)))) for s in scores]
    widths = np.cumsum([0, *(s.shape[1] for s in scores)])
    weights = [
        np.vstack(
            [rng.normal(0, 1.2 / np.sqrt(d + 1), (d, s.shape[1])), np.zeros((1 + s.shape[1] + d, s.shape[1]))]
        )
        for d, s in zip(widths, scores, strict=False)
    ]
    return Chain(tuple(range(len(sizes))), tuple(weights), (np.zeros((2, 0), int),) * len(sizes)), steps


def enumerated(model, steps, row):
    """Every combination and its probability, with each step's offsets found by proportional fitting."""
    states, p = np.zeros((1, 0), int), np.ones(1)
    for t, step in enumerate(steps):
        earlier = np.hstack([np.zeros((len(p), 0)), *(steps[u].scores[states[:, u]] for u in range(t))])
        logits = earlier @ model.weights[t][: earlier.shape[1]] @ step.scores.T
        for _ in range(300):
            logits += np.log(step.masses[row] / (p @ softmax(logits, 1)))
        p = (p[:, None] * softmax(logits, 1)).ravel()
        states = np.array(list(product(*(range(len(s.scores)) for s in steps[: t + 1]))))
    return states, p


@pytest.mark.parametrize(
    ("sizes", "more", "tolerance"),
    # 0.125 is two standard errors of a mean over 64 draws. It is no bias: more particles remove it.
    [((2, 3, 2, 4), 1, 2e-3), ((2,) * 11, 1, 0.125), ((2,) * 11, 8, 0.01)],
    ids=["exact", "thinned", "thinned less"],
)
@pytest.mark.parametrize("seed", range(3))
def test_conditionals_are_those_of_the_whole_table(sizes, more, tolerance, seed, monkeypatch):
    monkeypatch.setattr(chain, "BLIND", more * chain.BLIND)
    monkeypatch.setattr(chain, "SLACK", 0.0)
    rng = np.random.default_rng(seed)
    model, steps = random_chain(sizes, rng)
    known = {t: rng.integers(sizes[t]) for t in rng.choice(len(sizes), seed, replace=False)}
    given = [
        s._replace(evidence=s.evidence * np.eye(sizes[t])[known[t]]) if t in known else s
        for t, s in enumerate(steps)
    ]
    masses = model.filter(given, more * chain.PARTICLES).masses
    for row in range(3):
        states, p = enumerated(model, steps, row)
        p = p * np.prod([np.ones(len(p)), *(states[:, t] == label for t, label in known.items())], 0)
        for t, size in enumerate(sizes):
            np.testing.assert_allclose(
                masses[t][row], np.bincount(states[:, t], p, size) / p.sum(), atol=tolerance
            )


def test_a_mixture_weighs_its_chains_by_the_evidence(monkeypatch):
    monkeypatch.setattr(chain, "SLACK", 0.0)
    (first, steps), rng = random_chain((2, 2, 2), np.random.default_rng(0)), np.random.default_rng(1)
    second = replace(random_chain((2, 2, 2), rng)[0], targets=(2, 1, 0))
    states, p = enumerated(first, steps, 0)
    p = (p + enumerated(second, steps[::-1], 0)[1].reshape(2, 2, 2).T.ravel()) * (
        states[:, 1:] == [0, 1]
    ).all(1)
    given = [steps[0], *(s._replace(evidence=s.evidence * np.eye(2)[k]) for k, s in enumerate(steps[1:]))]
    masses = mixture([first, second], given, 64).masses[0][0]
    np.testing.assert_allclose(masses, np.bincount(states[:, 0], p) / p.sum(), atol=2e-3)
