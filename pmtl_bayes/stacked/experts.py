"""The default model's experts, once fitted: what each sees of a row, and their scores for fusion.

In order: a kernel expert for each view; one for the completed row; one that reads the others' predictions
of all the targets, where there are several; one that learns from partners' rows, where targets are coupled;
and, on tall tables, an additive model and boosted trees.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np

from pmtl_bayes.arrays import Array, Record, Rows
from pmtl_bayes.models.bases import filled
from pmtl_bayes.models.kernel import Regression
from pmtl_bayes.models.likelihoods import owners
from pmtl_bayes.models.mutual_information import Pairs, coupled
from pmtl_bayes.models.trees import Forest
from pmtl_bayes.stacked.completion import Graph
from pmtl_bayes.stacked.kernel_expert import leverage_of
from pmtl_bayes.stacked.outputs import Scale
from pmtl_bayes.stacked.sharing import Sharing
from pmtl_bayes.stacked.table_experts import Additive, Flat


class Scores(NamedTuple):
    """The experts' predictions for some rows."""

    views: Array  # (m, n, C), 0 for a missing view
    squared: list[Array]  # (n, C) from each further square-loss expert
    linked: list[Array]  # and from each expert under the targets' own links
    leverage: Array  # (n, label sets)
    present: Array  # (n, m)
    features: Array | None = None  # (n, F), where targets are coupled

    @classmethod
    def joined(cls, parts: list[Scores]) -> Scores:
        return parts[0] if len(parts) == 1 else jax.tree.map(lambda *each: np.concatenate(each, -2), *parts)

    def take(self, rows: Array | slice) -> Scores:
        return jax.tree.map(lambda array: array[..., rows, :], self)

    def consensus(self, scale: Scale) -> Array:
        """A rough pooling of the first experts, as a square-loss score, for the later ones to read."""
        count = np.maximum(self.present.sum(1, keepdims=True), 1).astype(self.views.dtype)
        kernels = (self.views.sum(0) / np.sqrt(count) + self.squared[0]) / 2
        return (kernels + 2 * scale.unlinked(np.mean(self.linked, 0))) / 3 if self.linked else kernels

    def borrowed(self, scale: Scale, pairs: Pairs, scores: Array) -> Array:
        """The borrowing expert's scores. For an uncoupled target it repeats the completed row's."""
        return np.where(np.isin(owners(scale.heads), coupled(pairs)), scores, self.squared[0])

    def scores(self, scale: Scale) -> Array:
        """Every expert's two channels, laid out for `models.fusion`: (C, 2, E, n)."""
        squared = np.stack(scale.channels(np.concatenate([self.views, self.squared])))
        if self.linked:
            linked = scale.linked(np.stack(self.linked))
            squared = np.concatenate([squared, [linked, linked]], axis=1)
        return np.ascontiguousarray(squared.transpose(3, 0, 1, 2))


@dataclass(frozen=True)
class Reader(Record, tag="reader"):
    """Turns partial rows into the complete inputs of the experts that see a whole row."""

    graph: Graph
    flagged: Array  # the codes whose absence is a feature; none unless absence is informative

    def __call__(self, rows: Rows) -> tuple[Array, Flat]:
        """All the completed codes with the flags, and the narrow table of the leading codes."""
        codes = self.graph.encode(rows)
        completed, leading = self.graph.expect(codes, rows.present), self.graph.leading(codes)
        flags = 2 * np.isnan(leading[:, self.flagged]).astype(leading.dtype)
        return np.hstack([*completed, flags]), Flat(leading, self.graph.leading(completed), flags)


def tree_inputs(table: Flat, absence: Array) -> Array:
    """A gap is left at its column's mean: a guess past a threshold is not a measurement past it."""
    return np.hstack([filled(table.codes), table.flags, absence])


@dataclass(frozen=True)
class Experts(Record, tag="experts"):
    reader: Reader
    scale: Scale
    sets: Array  # (T,): each target's set of labelled rows
    views: tuple[Regression, ...]
    whole: Regression
    across: Regression | None
    borrower: Regression | None
    additive: Additive | None
    forest: Forest | None
    sharing: Sharing | None
    informative: bool

    @property
    def names(self) -> list[str]:
        """Of the experts after the views' own."""
        optional = {
            "other targets": self.across,
            "partners' rows": self.borrower,
            "additive": self.additive,
            "trees": self.forest,
        }
        return ["completed row", *(name for name, expert in optional.items() if expert is not None)]

    def __call__(self, rows: Rows) -> Scores:
        outputs = len(self.scale.mean)
        views = np.zeros((len(self.views), len(rows), outputs))
        for scores, expert, block, present in zip(
            views, self.views, rows.blocks, rows.present.T, strict=True
        ):
            if present.any():
                scores[present] = expert(filled(block[present]))
        completed, table = self.reader(rows)
        whole = self.whole(completed)
        opinions = Scores(views, [whole[:, :outputs]], [], leverage_of(whole[:, outputs:]), rows.present)
        if self.additive is not None and self.forest is not None:
            inputs = tree_inputs(table, ~rows.present[:, : 0 if self.informative else None])
            opinions.linked.extend([self.additive(table), self.forest(inputs, outputs)])
        if self.across is not None:
            opinions.squared.append(self.across(opinions.consensus(self.scale)))
        if self.sharing is None:
            return opinions
        if self.borrower is not None:
            opinions.squared.append(
                opinions.borrowed(self.scale, self.sharing.pairs, self.borrower(completed))
            )
        return opinions._replace(features=self.sharing(self.scale, opinions.consensus(self.scale), completed))
