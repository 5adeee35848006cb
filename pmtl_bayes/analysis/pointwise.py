"""The likelihood of each label, and a replica of it, under each posterior draw."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from math import prod

import numpy as np
import pandas as pd

from pmtl_bayes.arrays import Array, Rows
from pmtl_bayes.assembly import Assembly, Predictor
from pmtl_bayes.data.ordering import row_hashes
from pmtl_bayes.methods.state import State
from pmtl_bayes.prediction.fitted import Fitted, batches
from pmtl_bayes.prediction.forecast import log_densities


def training_positions(model: State, rows: Rows) -> Array:
    """Each row's place among the training rows, or -1. Rows with the same cells are paired in order."""
    if model._training_rows is None:
        return np.full(len(rows), -1)

    def numbered(hashes: Array) -> pd.MultiIndex:
        return pd.MultiIndex.from_arrays([hashes, pd.Series(hashes).groupby(hashes).cumcount()])

    given = numbered(model._training_rows).get_indexer(numbered(row_hashes(rows)))
    return np.append(model._training_order.argsort(), -1)[given]


def held_out_positions(model: State, training: Array) -> Array:
    """The place of some training rows among those that have held-out predictions, or -1."""
    if model._held_out is None:
        return np.full(len(training), -1)
    return pd.Index(model._held_out.positions).get_indexer(training)


def score_and_replicate(
    fitted: Fitted, predictor: Predictor, blank: Array, labels: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Two (S, n, T) arrays on the models' scale. An unknown label is scored as if it were 0.

    The base rate of a `blank` row is no function of the draws. It is moved by a trace of noise, since ArviZ
    refuses a constant.
    """
    predictor, (draws, n) = predictor._replace(eta=predictor.eta.astype(float)), predictor.eta.shape[:2]
    margins = fitted.by_draw(predictor, blank)
    density = log_densities(margins, np.tile(np.nan_to_num(labels), (draws, 1))).reshape(draws, n, -1)
    density[:, blank] += 1e-6 * rng.random(density[:, blank].shape)
    replica = np.column_stack([margin.draw(rng.random((1, draws * n)))[0] for margin in margins])
    return density, replica.reshape(density.shape)


def thinned(assembly: Assembly, kept: Array) -> Assembly:
    """With some draws of every chain."""
    samples = {name: value[:, kept] for name, value in assembly.posterior.samples.items()}
    return replace(assembly, posterior=replace(assembly.posterior, samples=samples))  # type: ignore[type-var]


def predictors(
    model: State, assembly: Assembly, rows: Rows, held_out: Array
) -> Iterator[tuple[Array, Predictor]]:
    """Batches of rows with their positions, under `assembly`'s draws. `held_out` is `held_out_positions`."""
    heads, draws = model.fitted_.heads, prod(assembly.posterior.samples["delta"].shape[:2])
    width = 600 + draws * len(heads) * max(4, *(head.classes + np.size(head.hazards) for head in heads))
    new, old = np.flatnonzero(held_out < 0), np.flatnonzero(held_out >= 0)
    for part in batches(len(new), width) if len(new) else ():
        yield new[part], assembly.predictor(rows.take(new[part]), None)
    for part in batches(len(old), width) if len(old) else ():
        assert model._held_out is not None
        yield old[part], model._held_out.predictor(assembly, held_out[old[part]], None)


def by_label(
    fitted: Fitted,
    rows: Rows,
    parts: Iterable[tuple[Array, Predictor]],
    labels: Array,
    wanted: Array,
    rng: np.random.Generator,
) -> list[Array]:
    """The log-likelihoods and the replicas of the `wanted` cells, target by target: (S, cells) each."""
    place = (wanted.T.cumsum() - 1).reshape(wanted.T.shape).T
    results: list[Array] = []
    for positions, predictor in parts:
        results = results or [np.empty((len(predictor.eta), wanted.sum())) for _ in range(2)]
        some, here = rows.take(positions), wanted[positions]
        both = score_and_replicate(
            fitted, fitted.adjusted(predictor, some), ~some.present.any(1), labels[positions], rng
        )
        for result, values in zip(results, both, strict=True):
            result[:, place[positions][here]] = values[:, here]
    return results
