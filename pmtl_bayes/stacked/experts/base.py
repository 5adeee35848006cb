"""What every expert reads, what it gives, and what it is fitted on."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, Self

import numpy as np

from pmtl_bayes.arrays import Array, Record, Rows
from pmtl_bayes.assembly import Training
from pmtl_bayes.models.kernel import Basis
from pmtl_bayes.models.mutual_information import Pairs
from pmtl_bayes.stacked.completion import Graph
from pmtl_bayes.stacked.outputs import Scale, Targets


class Scores(NamedTuple):
    """The experts' predictions for some rows."""

    views: Array  # (m, n, C), 0 for a missing view
    squared: list[Array]  # (n, C) from each further square-loss expert
    linked: list[Array]  # and from each expert under the targets' own links
    leverage: Array  # (n, label sets)
    present: Array  # (n, m)
    site: Array | None = None  # (n, 1)
    features: Array | None = None  # (n, F), where targets are coupled

    @classmethod
    def of(cls, rows: Rows, views: Array) -> Scores:
        site = None if rows.site is None else rows.site[:, None]
        return cls(views, [], [], np.zeros((len(rows), 0)), rows.present, site)

    @classmethod
    def combined(cls, function: Callable[..., Array], *parts: Scores) -> Scores:
        """A function of each array, or of the like arrays of several."""

        def each(fields: tuple[Array, ...]) -> Array:
            if isinstance(fields[0], list):
                return list(map(function, *fields, strict=True))
            return None if fields[0] is None else function(*fields)

        return cls(*map(each, zip(*parts, strict=True)))

    def take(self, rows: Array | slice) -> Scores:
        return self.combined(lambda array: array[..., rows, :], self)

    def plus(self, expert: Expert, scores: Array) -> Scores:
        """With one more expert's."""
        if expert.linked:
            return self._replace(linked=[*self.linked, scores])
        return self._replace(squared=[*self.squared, scores])

    def pooled_views(self, scale: Scale) -> Array:
        """A rough pooling of the views' experts, on the scale of each output's link."""
        pooled = self.views.sum(0) / np.maximum(self.present.sum(1, keepdims=True), 1)
        chance = np.clip(scale.mean + pooled, scale.mean / 10, 1 - (1 - scale.mean) / 10).clip(1e-6, 1 - 1e-6)
        return np.where(scale.logistic, np.log(chance / (1 - chance)) - scale.log_odds, pooled).astype(
            "float32"
        )

    def consensus(self, scale: Scale) -> Array:
        """A rough pooling of the first experts, as a square-loss score, for the later ones to read."""
        count = np.maximum(self.present.sum(1, keepdims=True), 1).astype(self.views.dtype)
        kernels = (self.views.sum(0) / np.sqrt(count) + self.squared[0]) / 2
        return (kernels + 2 * scale.unlinked(np.mean(self.linked, 0))) / 3 if self.linked else kernels

    def channels(self, scale: Scale) -> Array:
        """Every expert's two channels, laid out for `models.fusion`: (C, 2, E, n)."""
        both = np.stack(scale.channels(np.concatenate([self.views, self.squared])))
        if self.linked:
            both = np.concatenate([both, scale.linked(np.stack(self.linked))], axis=1)
        return np.ascontiguousarray(both.transpose(3, 0, 1, 2))


class Inputs(NamedTuple):
    """Partial rows, as the experts that see a whole row read them."""

    completed: Array  # all the codes with their gaps filled, and then the flags
    cells: Array  # a narrow table of columns and leading codes, with NaN for missing
    filled: Array  # the same, with its gaps filled
    flags: Array  # which cells are missing, where that is informative
    absence: (
        Array  # and where it is not, (n, m): 1 for an absent view, or in training -1 if it never was there
    )


@dataclass(frozen=True)
class Reader(Record, tag="reader"):
    """Thresholds lie in columns, and not in principal directions. So a wide view adds some of its own."""

    graph: Graph
    flagged: Array  # the codes whose absence is a feature
    informative: bool = False
    codes: Array | None = None  # the leading codes that the narrow table has, if not all
    columns: dict[int, Array] = field(default_factory=dict)  # and those that follow them there, by view

    @property
    def views(self) -> Array:
        """The view of each column of the narrow table."""
        leading = np.repeat(np.arange(len(self.graph.nodes)), [node.joint for node in self.graph.nodes])
        return self._table(leading, [np.full(len(columns), v) for v, columns in self.columns.items()])

    def _table(self, leading: Array, columns: list[Array]) -> Array:
        return np.concatenate([leading if self.codes is None else leading[..., self.codes], *columns], -1)

    def narrow(self, rows: Rows, codes: list[Array] | None = None) -> Inputs:
        """What needs no completing."""
        leading = self.graph.leading(codes or self.graph.encode(rows))
        cells = self._table(leading, [rows.blocks[v][:, columns] for v, columns in self.columns.items()])
        flags = 2 * np.isnan(leading[:, self.flagged]).astype(leading.dtype)
        absence = (~rows.present[:, : 0 if self.informative else None]).astype(leading.dtype)
        return Inputs(cells[:, :0], cells, cells[:, :0], flags, absence)

    def __call__(self, rows: Rows) -> Inputs:
        codes = self.graph.encode(rows)
        inputs, completed, guesses = self.narrow(rows, codes), self.graph.expect(codes, rows.present), []
        for v, columns in self.columns.items():
            projection, cells = self.graph.nodes[v].projection, rows.blocks[v][:, columns]
            assert projection is not None
            guess = projection.mean[columns] + completed[v] @ projection.directions[columns].T
            guesses.append(np.where(np.isnan(cells), guess, cells))
        table = self._table(self.graph.leading(completed), guesses)
        return inputs._replace(completed=np.hstack([*completed, inputs.flags]), filled=table)


@dataclass
class Stage:
    """The training rows, and what the experts so far have made of them."""

    training: Training
    targets: Targets
    pairs: Pairs
    reader: Reader
    worth: Array  # (m,) how much each view explains by itself
    inputs: list[Inputs]  # of the rows, and of any copy with views hidden
    scores: list[Scores]  # held out, for each of those
    relevance: Array | None = field(default=None)  # of each column of the narrow table, once it is measured
    basis: Basis | None = field(default=None)  # of the completed row, once it is learned


class Expert(Protocol):
    """A regression of every output on the whole row. It is a `Record`."""

    name: str
    linked: bool  # its scores are on the scale of each output's link, and not of its mean

    @classmethod
    def suits(cls, training: Training, pairs: Pairs) -> bool:
        """By the data's shape alone, so that fusion can compile before the experts exist."""

    @classmethod
    def fit(cls, stage: Stage) -> tuple[Self, list[Scores]]:
        """The expert, and the stage's scores with its own held-out ones."""

    def __call__(self, inputs: Inputs, scores: Scores, scale: Scale) -> Scores:
        """The earlier experts' scores, with its own."""
