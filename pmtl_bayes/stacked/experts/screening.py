"""Which codes and columns make up the narrow table that the additive model and the trees read."""

from dataclasses import replace

import numpy as np

from pmtl_bayes.arrays import Array
from pmtl_bayes.assembly import Training
from pmtl_bayes.models.bases import filled
from pmtl_bayes.models.families import owners, responses
from pmtl_bayes.stacked.experts.base import Reader
from pmtl_bayes.stacked.graph_fit import allot, joint_widths

COLUMNS = 384  # of wide dense views, in all
DIRECTIONS = 8  # leading codes that such a view keeps beside its columns
TALL, STANDING_OUT = 10, 3.0  # rows for each column; and the best columns' strength over that of good ones
FEW_OUTPUTS = 4
ROWS = 4000  # that screen them


def _strengths(x: Array, outputs: Array) -> Array:
    """(columns, outputs): the squared correlations of a column and of its size, added up."""
    y, total = filled(outputs - np.nansum(outputs, 0) / np.maximum((~np.isnan(outputs)).sum(0), 1)), 0
    for part in (filled(x), filled(np.abs(x) - np.nanmean(np.abs(x[~np.isnan(x).all(1)])))):
        total += (part.T @ y) ** 2 / np.outer((part**2).sum(0) + 1e-9, (y**2).sum(0) + 1e-9)
    return total


def widths(training: Training) -> tuple[Array, Array]:
    """For each view, at most how many leading codes and how many of its own columns.

    With few rows a column and many outputs, trees are dear. A view then gives its columns only if a few
    of them stand out: where they all say a little, as in an image, the kernels do better and sooner.
    """
    rows, codes = training.rows, joint_widths(training.rows)
    wide = np.array(
        [
            x.shape[1] * (isinstance(x, np.ndarray) and x.shape[1] > d)
            for x, d in zip(rows.blocks, codes, strict=True)
        ]
    )
    if len(rows) < TALL * wide.sum() and len(owners(training.heads)) > FEW_OUTPUTS:
        outputs = responses(training.heads, training.labels[:ROWS])
        for v in np.flatnonzero(wide * rows.present[:ROWS].any(0)):
            strength = np.sort(_strengths(rows.blocks[v][:ROWS], outputs), 0)
            most = strength[-int(np.clip(len(strength) // 10, 1, 20))] + 4 / len(outputs)
            wide[v] *= strength[-3:].mean(0).sum() > STANDING_OUT * most.sum()
    return np.where(wide, np.minimum(codes, DIRECTIONS), codes), allot(wide.tolist(), COLUMNS)


def screened(reader: Reader, training: Training) -> Reader:
    """Of too many columns, those most correlated with some output are kept (Fan and Lv, 2008)."""
    (codes, counts), columns = widths(training), {}
    for v in np.flatnonzero(counts * training.rows.present[:ROWS].any(0)).tolist():
        strength = _strengths(
            training.rows.blocks[v][:ROWS], responses(training.heads, training.labels[:ROWS])
        )
        columns[v] = np.sort(np.argsort(-strength.max(1), kind="stable")[: counts[v]])
    kept = [
        np.arange(span.start, span.stop)[:count]
        for span, count in zip(reader.graph.spans, codes, strict=True)
    ]
    return replace(reader, codes=np.concatenate(kept), columns=columns)
