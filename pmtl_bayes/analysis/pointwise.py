"""The likelihood of each label, and a replica of it, under each posterior draw."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pmtl_bayes.arrays import Array, Head, Rows
from pmtl_bayes.assembly import Predictor
from pmtl_bayes.fitting import batches, row_hashes
from pmtl_bayes.models.likelihoods import Discrete, Numeric, families


def training_positions(model: Any, rows: Rows) -> Array:
    """Each row's place among the training rows, or -1. Rows with the same cells are paired in order."""
    if model._training_rows is None:
        return np.full(len(rows), -1)

    def numbered(hashes: Array) -> pd.MultiIndex:
        return pd.MultiIndex.from_arrays([hashes, pd.Series(hashes).groupby(hashes).cumcount()])

    return numbered(model._training_rows).get_indexer(numbered(row_hashes(rows)))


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
            # Near certainty the other classes keep digits that this one has lost, and PSIS refuses a constant.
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


@dataclass(frozen=True)
class Pointwise:
    """A fitted model on some rows, under the draws `kept` of every chain."""

    model: Any
    rows: Rows
    held_out: Array  # from `held_out_positions`
    kept: Array

    def predictors(self) -> Iterator[tuple[Array, Predictor]]:
        """Batches of rows with their positions, each small enough whatever the number of draws."""
        assembly, heads = self.model.fitted_.assembly, self.model.fitted_.heads
        samples = assembly.posterior.samples
        chains, draws = samples["delta"].shape[:2]
        width = len(heads) * max(2, *(head.classes for head in heads))
        thinned = replace(assembly.posterior, samples={name: v[:, self.kept] for name, v in samples.items()})
        assembly, new = replace(assembly, posterior=thinned), np.flatnonzero(self.held_out < 0)
        for part in batches(len(new), 600 + chains * len(self.kept) * width) if len(new) else ():
            yield new[part], assembly.predictor(self.rows.take(new[part]), None)
        old, merged = (
            np.flatnonzero(self.held_out >= 0),
            (np.arange(chains)[:, None] * draws + self.kept).ravel(),
        )
        for part in batches(len(old), chains * draws * width) if len(old) else ():
            eta, blur, own = self.model._held_out.predictor(self.held_out[old[part]], None)
            yield old[part], Predictor(eta[merged], blur[merged], {n: v[merged] for n, v in own.items()})

    def evaluate(self, labels: Array, wanted: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """The log-likelihoods and the replicas of the `wanted` cells, target by target: (chain, draw, cells)."""
        chains = len(self.model.fitted_.assembly.posterior.samples["delta"])
        place = (wanted.T.cumsum() - 1).reshape(wanted.T.shape).T
        density, replica = (np.empty((chains * len(self.kept), wanted.sum())) for _ in range(2))
        for positions, predictor in self.predictors():
            found = score_and_replicate(self.model.fitted_.heads, predictor, labels[positions], rng)
            here = wanted[positions]
            density[:, place[positions][here]], replica[:, place[positions][here]] = (
                x[:, here] for x in found
            )
        return density.reshape(chains, len(self.kept), -1), replica.reshape(chains, len(self.kept), -1)
