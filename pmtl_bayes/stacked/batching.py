"""The experts' held-out opinions, as the minibatches that fusion is fitted on."""

from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from pmtl_bayes.arrays import Array
from pmtl_bayes.models.bases import filled
from pmtl_bayes.models.fusion import FusionData, FusionSpec
from pmtl_bayes.models.likelihoods import owners
from pmtl_bayes.models.mutual_information import Coupling, class_owners, coupled
from pmtl_bayes.stacked.experts import Scores
from pmtl_bayes.stacked.fitted import fusion_data
from pmtl_bayes.stacked.outputs import Targets
from pmtl_bayes.stacked.sampling import design_effect
from pmtl_bayes.stacked.sharing import reach

REHEARSED = 0.3  # the weight of a row's copy with hidden views; the row as given has the rest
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
    )
    if not spec.pairs:
        return blank
    free, classes = reach(spec.heads, spec.pairs), len(class_owners(spec.heads, coupled(spec.pairs)))
    coupling = Coupling(zeros(()), zeros(size), zeros((classes, classes)))
    return blank._replace(features=zeros((size, len(free))), reach=free, coupling=coupling)


def fusion_batches(
    spec: FusionSpec,
    targets: Targets,
    copies: list[Scores],
    labels: Array,
    size: int | None,
    rng: np.random.Generator,
) -> Batches:
    """The rows of every copy, shuffled into padded batches of `size`, or all in one.

    A group's rows count for less, the more alike they are. A row without a label is of use only to the
    mutual information.
    """
    useful = ~np.isnan(labels).all(1) | bool(spec.pairs)
    usable = np.stack([copy.present.any(1) & useful for copy in copies])
    shares = usable.astype(float)
    if targets.groups is not None:
        evidence = filled(targets.deviations * copies[0].consensus(targets.scale)).sum(1)
        shares /= design_effect(evidence, targets.groups)
    if len(copies) > 1:
        shares[1] *= REHEARSED
        shares[0] -= shares[1]
    most = int(FUSION_SCORES / (len(owners(spec.heads)) * spec.experts))
    copy, row = rng.permutation(np.argwhere(usable))[:most].T
    count = 1 if size is None else max(-(-len(row) // size), 1)
    joined, blank = Scores.joined(copies), blank_batch(spec, 0)
    batches = Batches([], [])
    for b in range(count):
        padding = (0, 0 if size is None else size - len(row[b::count]))
        rows, source = np.pad(row[b::count], padding, constant_values=-1), np.pad(copy[b::count], padding)
        weight = np.where(rows < 0, 1, count * shares[source, rows])
        data = fusion_data(targets.scale, targets.sets, joined.take(source * len(labels) + rows))._replace(
            labels=np.where(rows[:, None] < 0, np.nan, labels[rows]), weight=weight[:, None]
        )
        data = jax.tree.map(lambda part: part.astype("float32", copy=False), data)
        if blank.coupling is not None:
            data = data._replace(
                reach=blank.reach, coupling=blank.coupling._replace(mass=weight * (rows >= 0))
            )
        batches.data.append(data)
        batches.rows.append(rows)
    return batches
