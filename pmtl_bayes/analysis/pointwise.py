"""The likelihood of each label, and a replica of it, under each posterior draw."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from pmtl_bayes.arrays import Array, Head, Rows
from pmtl_bayes.assembly import Predictor
from pmtl_bayes.data.ordering import row_hashes
from pmtl_bayes.models.likelihoods import Discrete, Numeric, families
from pmtl_bayes.prediction.fitted import batches


def training_positions(model: Any, rows: Rows) -> Array:
    """Each row's place among the training rows, or -1. Rows with the same cells are paired in order."""
    if model._training_rows is None:
        return np.full(len(rows), -1)

    def numbered(hashes: Array) -> pd.MultiIndex:
        return pd.MultiIndex.from_arrays([hashes, pd.Series(hashes).groupby(hashes).cumcount()])

    given = numbered(model._training_rows).get_indexer(numbered(row_hashes(rows)))
    return np.append(model._training_order.argsort(), -1)[given]


def held_out_positions(model: Any, training: Array) -> Array:
    """The place of some training rows among those that have held-out predictions, or -1."""
    if model._held_out is None:
        return np.full(len(training), -1)
    return pd.Index(model._held_out.positions).get_indexer(training)


def score_and_replicate(
    heads: tuple[Head, ...], predictor: Predictor, labels: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Two (S, n, T) arrays on the models' scale. An unknown label is scored as if it were 0."""
    predictor = predictor._replace(eta=predictor.eta.astype(float))
    density, replica = np.empty((2, *predictor.eta.shape[:2], len(heads)))
    for family in families(heads):
        y = np.nan_to_num(labels[:, family.targets])
        if isinstance(family, Discrete):
            log_p = family.log_probabilities(*predictor)
            p, given = np.exp(log_p), np.arange(log_p.shape[-1]) == y[..., None]
            # Near certainty only the other classes keep their digits, and PSIS refuses a constant.
            rest = (p * ~given).sum(-1)
            own = np.where(rest < 0.5, np.log1p(-np.minimum(rest, 0.5)), (log_p * given).sum(-1))
            drawn = (rng.random((*rest.shape, 1)) > p.cumsum(-1)).sum(-1).clip(max=family.classes - 1)
        else:
            assert isinstance(family, Numeric)
            member = family.member(*np.broadcast_arrays(*family.moments(*predictor)))
            own = member.logpmf(y) if family.kind == "count" else member.logpdf(y)
            drawn = np.minimum(member.rvs(own.shape, rng), [heads[t].cap for t in family.targets])
        density[..., family.targets], replica[..., family.targets] = own, drawn
    return density, replica


def thinned(assembly: Any, kept: Array) -> Any:
    """With some draws of every chain."""
    samples = {name: value[:, kept] for name, value in assembly.posterior.samples.items()}
    return replace(assembly, posterior=replace(assembly.posterior, samples=samples))


def predictors(model: Any, assembly: Any, rows: Rows, held_out: Array) -> Iterator[tuple[Array, Predictor]]:
    """Batches of rows with their positions, under `assembly`'s draws. `held_out` is `held_out_positions`."""
    heads, draws = model.fitted_.heads, prod(assembly.posterior.samples["delta"].shape[:2])
    width = 600 + draws * len(heads) * max(2, *(head.classes for head in heads))
    new, old = np.flatnonzero(held_out < 0), np.flatnonzero(held_out >= 0)
    for part in batches(len(new), width) if len(new) else ():
        yield new[part], assembly.predictor(rows.take(new[part]), None)
    for part in batches(len(old), width) if len(old) else ():
        yield old[part], model._held_out.predictor(assembly, held_out[old[part]], None)


def by_label(
    heads: tuple[Head, ...],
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
        found, here = score_and_replicate(heads, predictor, labels[positions], rng), wanted[positions]
        for result, values in zip(results, found, strict=True):
            result[:, place[positions][here]] = values[:, here]
    return results
