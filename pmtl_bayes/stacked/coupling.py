"""What engines need in order to fit coupled targets, and the choice of the factor's weight.

A batch of any model will do, if it has `labels`, a `weight` and a `coupling`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from pmtl_bayes.arrays import Array, Head, Tensor
from pmtl_bayes.inference.density import Data, Density
from pmtl_bayes.inference.map import find_mode
from pmtl_bayes.models.families import owners
from pmtl_bayes.models.mutual_information import (
    Coupling,
    Pairs,
    class_owners,
    coupled,
    joint_table,
    one_hot,
    pointwise,
)
from pmtl_bayes.runtime.progress import track

FOLDS = 4
STEPS = 12  # between updates of the joint table, in the fits that only choose the weight
STRENGTHS = (0.3, 1.0, 2.5)  # the candidates for λ n, in labels of the scarcest coupled target


def with_coupling(batches: Sequence[Data], **fields: Tensor) -> list[Data]:
    return [batch._replace(coupling=batch.coupling._replace(**fields)) for batch in batches]


@dataclass(frozen=True)
class Factor:
    """The mutual information in one density."""

    density: Density
    heads: tuple[Head, ...]
    pairs: Pairs
    chances: Callable[
        [Array, Sequence[Data]], list[Array]
    ]  # of the coupled classes in each batch, at a flat vector

    def refresh(self, flat: Array, batches: Sequence[Data]) -> list[Data]:
        """Give every batch the joint table of all the rows."""
        parts = zip(self.chances(flat, batches), batches, strict=True)
        table = sum(joint_table(self.heads, self.pairs, p, b.labels, b.coupling.mass) for p, b in parts)
        return with_coupling(batches, reference=pointwise(self.heads, self.pairs, table).astype("float32"))

    def blocks(self, by_output: dict[str, Array]) -> list[Array]:
        """For each coupled target, a mask of the parameters that move its predictions and no other's.

        `by_output` has the outputs along the last axis of some sites.
        """
        masks, by_target = [], [name for name, _ in self.density.sites if "by_target" in name]
        for t in coupled(self.pairs):
            mask = dict.fromkeys(by_target, np.arange(len(self.heads))[:, None] == t)
            masks.append(
                self.density.flatten(mask | {n: owners(self.heads)[c] == t for n, c in by_output.items()}) > 0
            )
        return masks

    def choose_weight(
        self, at: Callable[[float], list[Data]], rows: list[Array], labels: Array, fold: Array, show: bool
    ) -> tuple[float, Array]:
        """The weight of least held-out loss, and the coupled targets that gain by it.

        `at` gives the batches at a weight, and `rows` their training rows, with -1 for padding. Unless some
        target gains by more than a standard error, and by more than a nat in all, the weight is 0.
        """
        targets = coupled(self.pairs)
        counts = np.maximum((~np.isnan(labels[:, targets])).sum(0), 1)
        weights = [0.0, *(strength * counts.min() / len(labels) for strength in STRENGTHS)]
        by_target = class_owners(self.heads, targets)[:, None] == targets
        losses = np.zeros((len(weights), len(fold), len(targets)))
        for k in track(range(FOLDS), "coupling", show):
            held, flat = [(fold[index] == k) & (index >= 0) for index in rows], self.density.flatten()
            for loss, weight in zip(losses, weights, strict=True):
                taught = list(map(_without, batches := at(weight), held, strict=True))
                # The first fit must converge, or the further steps would pass for a gain from the factor.
                for steps in (STEPS, STEPS) if weight else (20 * STEPS,):
                    flat = find_mode(self.density, self.refresh(flat, taught), flat, max_steps=steps)[0]
                for p, b, index, out in zip(self.chances(flat, taught), batches, rows, held, strict=True):
                    each = (-np.log(p[out] + 1e-9) * one_hot(self.heads, targets, b.labels[out])) @ by_target
                    np.add.at(loss, index[out], each * b.weight[out] / len(batches))
        best = 1 + int((losses[1:].sum(1) / (losses[0].sum(0) + 1e-9)).sum(1).argmin())
        gains = losses[0] - losses[best]
        helped = (gains.sum(0) > 0) & (gains.sum(0) > np.sqrt((gains**2).sum(0) + 1)).any()
        return float(weights[best] * helped.any()), np.compress(helped, targets)


def _without(batch: Data, rows: Array) -> Data:
    """The batch with some rows left out of the likelihood and of the factor."""
    coupling: Coupling = batch.coupling._replace(mass=batch.coupling.mass * ~rows)
    return batch._replace(labels=np.where(rows[:, None], np.nan, batch.labels), coupling=coupling)
