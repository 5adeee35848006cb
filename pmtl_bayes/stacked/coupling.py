"""What engines need in order to fit coupled targets, and the choice of the factor's weight."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from pmtl_bayes.arrays import Array
from pmtl_bayes.inference.density import Density, Refresh
from pmtl_bayes.inference.map import find_mode
from pmtl_bayes.models.fusion import FusionData, FusionSpec, coupled_outputs, fuse
from pmtl_bayes.models.likelihoods import owners
from pmtl_bayes.models.mutual_information import (
    chances,
    class_owners,
    coupled,
    joint_table,
    one_hot,
    pointwise,
)
from pmtl_bayes.runtime.progress import track
from pmtl_bayes.stacked.batching import Batches

FOLDS = 4
STEPS = 12  # between updates of the joint table, in the fits that only choose the weight
STRENGTHS = (0.3, 1.0, 2.5)  # the candidates for λ n, in labels of the scarcest coupled target


def predicted(density: Density, flat: Array, batches: Sequence[FusionData]) -> list[Array]:
    """The coupled targets' class probabilities in each batch, at one value of the parameters."""
    spec, sites = cast(FusionSpec, density.spec), density.constrained(flat, batches[0])
    return [chances(spec.heads, coupled(spec.pairs), *fuse(spec, sites, data), sites) for data in batches]


def refresher(density: Density) -> Refresh:
    """Gives every batch the joint table of all the rows."""
    spec = cast(FusionSpec, density.spec)

    def refresh(flat: Array, batches: Sequence[Any]) -> list[Any]:
        parts = zip(predicted(density, flat, batches), batches, strict=True)
        table = sum(joint_table(spec.heads, spec.pairs, p, b.labels, b.coupling.mass) for p, b in parts)
        reference = pointwise(spec.heads, spec.pairs, table).astype("float32")
        return [b._replace(coupling=b.coupling._replace(reference=reference)) for b in batches]

    return refresh


def weighted(batches: Sequence[Any], weight: float, helped: Array | bool = True) -> list[FusionData]:
    """With the factor at a weight, and free weights for the coupled outputs that `helped` marks."""
    return [
        b._replace(coupling=b.coupling._replace(weight=np.float32(weight)), reach=b.reach * helped)
        for b in batches
    ]


def own_parameters(density: Density) -> list[Array]:
    """For each coupled target, a mask of the parameters that move its predictions and no other's."""
    spec, masks = cast(FusionSpec, density.spec), []
    owner = owners(spec.heads)
    for t in coupled(spec.pairs):
        own = {
            name: np.arange(len(spec.heads))[:, None] == t for name, _ in density.sites if "by_target" in name
        }
        own |= {"intercept": owner == t, "free_weights": owner[coupled_outputs(spec.heads, spec.pairs)] == t}
        masks.append(density.flatten(own) > 0)
    return masks


def without(batch: Any, rows: Array) -> FusionData:
    """The batch with some rows left out of the likelihood and of the factor."""
    coupling = batch.coupling._replace(mass=batch.coupling.mass * ~rows)
    return batch._replace(labels=np.where(rows[:, None], np.nan, batch.labels), coupling=coupling)


def held_out_losses(
    density: Density, batches: Batches, fold: Array, weights: list[float], show: bool
) -> Array:
    """(weights, training rows, coupled targets): each label's log loss at the mode without its fold.

    The first weight is 0, which also leaves out the free weights.
    """
    spec = cast(FusionSpec, density.spec)
    targets, refresh = coupled(spec.pairs), refresher(density)
    by_target = class_owners(spec.heads, targets)[:, None] == targets
    losses = np.zeros((len(weights), len(fold), len(targets)))
    for k in track(range(FOLDS), "coupling", show):
        held = [(fold[rows] == k) & (rows >= 0) for rows in batches.rows]
        taught = [without(b, out) for b, out in zip(batches.data, held, strict=True)]
        flat = density.flatten()
        for loss, weight in zip(losses, weights, strict=True):
            data = weighted(taught, weight, weight > 0)
            for _ in range(1 + (weight > 0)):
                flat = find_mode(density, refresh(flat, data), flat, max_steps=STEPS)[0]
            for p, b, rows, out in zip(predicted(density, flat, data), *batches, held, strict=True):
                each = (-np.log(p[out] + 1e-9) * one_hot(spec.heads, targets, b.labels[out])) @ by_target
                np.add.at(loss, rows[out], each * b.weight[out] / len(batches.data))
    return losses


def choose_weight(
    density: Density, batches: Batches, labels: Array, fold: Array, show: bool
) -> tuple[float, Array]:
    """The weight of least held-out loss, and the coupled outputs whose targets gain by it.

    Unless some target gains by more than a standard error, the weight is 0.
    """
    spec = cast(FusionSpec, density.spec)
    targets = coupled(spec.pairs)
    counts = np.maximum((~np.isnan(labels[:, targets])).sum(0), 1)
    weights = [0.0, *(strength * counts.min() / len(labels) for strength in STRENGTHS)]
    losses = held_out_losses(density, batches, fold, weights, show)
    best = 1 + int((losses[1:].sum(1) / (losses[0].sum(0) + 1e-9)).sum(1).argmin())
    gains = losses[0] - losses[best]
    helped = (gains.sum(0) > 0) & (gains.sum(0) > np.sqrt((gains**2).sum(0))).any()
    owner = owners(spec.heads)[coupled_outputs(spec.heads, spec.pairs)]
    return float(weights[best] * helped.any()), np.isin(owner, np.compress(helped, targets))
