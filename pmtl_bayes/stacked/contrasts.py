"""Finding the ordinal targets whose odds are not proportional, and in which contrasts of their classes."""

from dataclasses import replace

import numpy as np

from pmtl_bayes.arrays import Array, Head
from pmtl_bayes.assembly import Training
from pmtl_bayes.data.privacy import FEWEST_PEOPLE
from pmtl_bayes.inference.conjugate import Exact
from pmtl_bayes.inference.sampling import subsample
from pmtl_bayes.models.bases import dense, filled
from pmtl_bayes.models.kernel import Basis
from pmtl_bayes.stacked.graph_fit import allot

ROWS, COLUMNS, LANDMARKS, MOST = 4000, 400, 128, 3
LEAST_GAIN = 0.004  # the share of a contrast's variance that the features must explain, beyond its level


def contrasts_of(phi: Array, y: Array, classes: int, groups: Array | None) -> tuple[tuple[float, ...], ...]:
    """Those that features predict, out of sample, beyond what any function of the predicted level does."""
    marked = (y[:, None] == np.arange(classes)).astype("float32")
    counts = marked.sum(0)
    whiten = np.float32((counts >= FEWEST_PEOPLE) / np.sqrt(counts / len(y) + 0.01))
    exact = Exact.of(phi, np.float32(y[:, None]), groups)
    level = exact.held_out(exact.choose_ridge(np.zeros(1, int)))[:, 0]
    curves = np.linalg.qr(np.vander(np.tanh((level - level.mean()) / (2 * level.std() + 1e-9)), 5)).Q
    rest = np.float32(marked - curves @ (curves.T @ marked)) * whiten
    exact = Exact.of(phi, rest, groups)
    held = exact.held_out(exact.choose_ridge(np.zeros(classes, int)))
    directions = np.linalg.eigh(held.T @ rest + rest.T @ held)[1][:, ::-1][:, :MOST]
    held, rest, contrasts = held @ directions, rest @ directions, directions.T * whiten
    correlation = (held * rest).sum(0) / (np.linalg.norm(held, axis=0) * np.linalg.norm(rest, axis=0) + 1e-9)
    contrasts -= contrasts.min(1, keepdims=True)
    contrasts /= contrasts.max(1, keepdims=True) + 1e-9
    clear = correlation > np.sqrt(max(LEAST_GAIN, 10 / len(y)))
    return tuple(map(tuple, contrasts[clear].astype(float).round(2).tolist()))


def with_contrasts(training: Training) -> tuple[Head, ...]:
    heads = list(training.heads)
    for t, head in enumerate(heads):
        labelled = np.flatnonzero(~np.isnan(training.labels[:, t]))
        if head.kind == "ordinal" and head.classes > 2 and len(labelled) >= 100:
            some = training.take(labelled[subsample(len(labelled), ROWS, None, training.rng)])
            widths = allot([block.shape[1] for block in some.rows.blocks], COLUMNS)
            x = np.hstack(
                [filled(dense(block[:, :d])) for block, d in zip(some.rows.blocks, widths, strict=True)]
            )
            phi = Basis.learn(x, np.ones(x.shape[1], "float32"), LANDMARKS, some.groups, training.rng)(
                x, training=True
            )
            heads[t] = replace(
                head, contrasts=contrasts_of(phi, some.labels[:, t], head.classes, some.groups)
            )
    return tuple(heads)
