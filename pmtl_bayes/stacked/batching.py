"""The experts' held-out scores, as the minibatches that fusion is fitted on."""

from functools import partial
from typing import NamedTuple

import numpy as np

from pmtl_bayes.arrays import Array
from pmtl_bayes.assembly import Training
from pmtl_bayes.inference.sampling import RARE, design_effect, effective, importance_sample, rarity
from pmtl_bayes.models.bases import filled
from pmtl_bayes.models.families import owners, responses
from pmtl_bayes.models.fusion import FusionData, FusionSpec
from pmtl_bayes.models.mutual_information import Coupling, class_owners, coupled
from pmtl_bayes.runtime.deferred import jax
from pmtl_bayes.stacked.experts import Experts
from pmtl_bayes.stacked.experts.base import Scores
from pmtl_bayes.stacked.fitted import fusion_data
from pmtl_bayes.stacked.sharing import reach

MASKED = 0.3  # the weight of a row's copy with hidden views; the row as given has the rest
BATCH_SCORES = 1 << 16  # in one step of fusion, about
FUSION_SCORES = 3e7  # in all


class Batches(NamedTuple):
    data: list[FusionData]
    rows: list[Array]  # each batch's training rows, with -1 for padding


def batch_size(spec: FusionSpec) -> int:
    """It does not depend on the rows, so a fit on more or fewer of them compiles nothing."""
    return int(np.clip(BATCH_SCORES // (len(owners(spec.heads)) * spec.experts), 64, 512))


def blank_batch(spec: FusionSpec, size: int) -> FusionData:
    """Zeros in the shape of a batch, and the coupled targets' `reach`."""
    outputs, targets = len(owners(spec.heads)), len(spec.heads)
    zeros = partial(np.zeros, dtype="float32")
    blank = FusionData(
        scores=zeros((outputs, 2, spec.experts, size)),
        present=zeros((size, spec.views)),
        leverage=zeros((size, targets)),
        base=zeros(outputs),
        labels=zeros((size, targets)),
        weight=zeros((size, 1)),
        site=zeros(size) if spec.sites else None,
    )
    if not spec.pairs:
        return blank
    free, classes = reach(spec.heads, spec.pairs), len(class_owners(spec.heads, coupled(spec.pairs)))
    coupling = Coupling(zeros(()), zeros(size), zeros((classes, classes)))
    return blank._replace(features=zeros((size, len(free))), reach=free, coupling=coupling)


def fusion_batches(
    spec: FusionSpec, experts: Experts, copies: list[Scores], training: Training, size: int | None
) -> Batches:
    """The rows of every copy, shuffled into padded batches of `size`, or all in one.

    A group's rows count for less, the more alike they are. A row without a label is of use only to the
    mutual information. A row of a rare class is shared out among many batches, so that every step meets it.
    """
    labels, scale, rng = training.labels, experts.scale, training.rng
    useful, outputs = ~np.isnan(labels).all(1) | bool(spec.pairs), responses(scale.heads, labels)
    usable = np.stack([copy.present.any(1) & useful for copy in copies])
    shares = usable * training.mass
    if training.groups is not None:
        evidence = filled((outputs - scale.mean) / scale.spread * copies[0].consensus(scale)).sum(1)
        shares /= design_effect(evidence, training.groups)
    if len(copies) > 1:
        shares[1] *= MASKED
        shares[0] -= shares[1]
    copy, row = rng.permutation(np.argwhere(usable)).T
    rare = np.maximum(rarity(outputs)[row] / RARE, 1)
    kept, times = importance_sample(rare, int(FUSION_SCORES / (len(owners(spec.heads)) * spec.experts)))
    weights = shares[copy[kept], row[kept]] * (effective(times) if len(times) else 1)
    repeats = np.minimum(rare[kept], -(-len(kept) // (size or len(kept) + 1))).astype(int).clip(1)
    copy, row, weights = (part.repeat(repeats) for part in (copy[kept], row[kept], weights / repeats))
    count = 1 if size is None else max(-(-len(row) // size), 1)
    joined = (
        copies[0] if len(copies) == 1 else Scores.combined(lambda *each: np.concatenate(each, -2), *copies)
    )
    batches, blank = Batches([], []), blank_batch(spec, 0)
    for b in range(count):
        padding = (0, 0 if size is None else size - len(row[b::count]))
        rows, source = np.pad(row[b::count], padding, constant_values=-1), np.pad(copy[b::count], padding)
        weight = np.pad(count * weights[b::count], padding, constant_values=1)
        data = fusion_data(scale, experts.sets, joined.take(source * len(labels) + rows))._replace(
            labels=np.where(rows[:, None] < 0, np.nan, labels[rows]), weight=weight[:, None]
        )
        data = jax.tree.map(lambda part: part.astype("float32", copy=False), data)
        if blank.coupling is not None:
            mass = (weight * (rows >= 0)).astype("float32")
            data = data._replace(reach=blank.reach, coupling=blank.coupling._replace(mass=mass))
        batches.data.append(data)
        batches.rows.append(rows)
    return batches
