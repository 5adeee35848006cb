"""The default model's graph: how the views that a row has fill in the ones that it lacks.

Everything happens among codes, which are a narrow view's own columns and a wide view's principal
components, so nothing grows with the square of the number of columns. Two proposals are blended for each
destination view. The δ-weighted single-view regressions of Eqs. 1-3 win where views are wide and redundant;
the joint Gaussian, over each view's leading codes, wins where they are narrow, and fills single cells.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pmtl_bayes.arrays import Array, Block, Record, Rows
from pmtl_bayes.assembly import Completed
from pmtl_bayes.models.bases import Projection, dense, filled
from pmtl_bayes.models.gaussian import Gaussian
from pmtl_bayes.models.graph import Completion, combine, renormalised
from pmtl_bayes.models.kernel import Kernel


@dataclass(frozen=True)
class Edge(Record, tag="edge"):
    """One view's proposal for the codes of another."""

    source: int
    weights: Array
    intercept: Array
    variance: Array  # held-out, per code
    kernel: Kernel | None = None  # for a curved edge
    curved: Array | None = None  # the weights of its landmarks

    def __call__(self, codes: Array) -> Array:
        straight = codes @ self.weights + self.intercept
        if self.kernel is None or self.curved is None:
            return straight
        return straight + self.kernel(codes) @ self.curved


@dataclass(frozen=True)
class Node(Record, tag="node"):
    """One view as a destination."""

    projection: Projection | None
    codes: int
    joint: int  # how many of the leading codes are in the joint Gaussian
    variance: Array  # of each code
    leftover: Array  # the variance of each column that the codes leave out
    edges: tuple[Edge, ...] = ()
    delta: Array | None = None  # over the edges
    blend: float = 1.0  # the joint Gaussian's share of the leading codes
    widen: Array | float = 1.0  # per column: the factor that calibrates intervals

    def encode(self, block: Block, present: Array) -> Array:
        """The codes, with NaN for missing."""
        if self.projection is None:
            return block
        codes = np.full((len(present), self.codes), np.nan, block.dtype)
        codes[present] = self.projection.encode(filled(block[present]))
        return codes

    def decode(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        """The mean and variance of the columns, from those of the codes."""
        if self.projection is None:
            return mean, variance
        return self.projection.decode(mean), variance @ self.projection.directions.T**2 + self.leftover

    def propose(
        self, codes: dict[int, Array], present: Array, form: Completion
    ) -> tuple[Array, Array, Array]:
        """The edges' mean and variance for some rows, and whether a row has any of their sources."""
        available = present[:, [edge.source for edge in self.edges]]
        proposals = np.stack([edge(filled(codes[edge.source])) for edge in self.edges])
        weights = renormalised(self.delta, available).T[..., None].astype(proposals.dtype)
        mean, variance = combine(
            proposals, np.stack([e.variance for e in self.edges])[:, None], weights, form
        )
        return mean, variance, available.any(1, keepdims=True)


@dataclass(frozen=True)
class Graph(Record, tag="graph"):
    nodes: tuple[Node, ...]
    gaussian: Gaussian
    form: Completion

    @cached_property
    def spans(self) -> list[slice]:
        """Where each view lies in the joint Gaussian."""
        ends = np.cumsum([node.joint for node in self.nodes]).tolist()
        return [slice(end - node.joint, end) for node, end in zip(self.nodes, ends, strict=True)]

    def encode(self, rows: Rows) -> list[Array]:
        return [
            node.encode(*view) for node, *view in zip(self.nodes, rows.blocks, rows.present.T, strict=True)
        ]

    def leading(self, codes: list[Array]) -> Array:
        """The codes of the joint Gaussian, side by side."""
        return np.hstack([code[:, : node.joint] for node, code in zip(self.nodes, codes, strict=True)])

    def blended(
        self, codes: list[Array], present: Array, joint: Array, joint_variance: Array | None = None
    ) -> tuple[list[Array], list[Array]]:
        """Each view's completed codes and, given the joint Gaussian's, their variances."""
        means, variances = [], []
        for v, (node, span) in enumerate(zip(self.nodes, self.spans, strict=True)):
            head = slice(node.joint)
            mean = filled(codes[v])
            mean[:, head] = joint[:, span]
            variance = ~present[:, [v]] * node.variance
            if joint_variance is not None:
                variance[:, head] = joint_variance[:, span]
            if node.edges and len(absent := np.flatnonzero(~present[:, v])):
                sources = {edge.source: codes[edge.source][absent] for edge in node.edges}
                proposed, spread, reached = node.propose(sources, present[absent], self.form)
                share = reached * np.where(np.arange(node.codes) < node.joint, 1 - node.blend, 1)
                mean[absent] += share * (proposed - mean[absent])
                variance[absent] += share * (spread - variance[absent])
            means.append(mean)
            variances.append(variance)
        return means, variances

    def expect(self, codes: list[Array], present: Array) -> list[Array]:
        """The codes, with every gap at its mean."""
        return self.blended(codes, present, self.gaussian.expect(self.leading(codes)))[0]

    def complete(self, rows: Rows, normal: Callable[[int], Array] | None = None) -> Completed:
        """Each cell's mean and standard deviation.

        `normal` gives noise of shape (draws, n, width). With it, joint draws stand in place of the mean.
        """
        codes = self.encode(rows)
        leading = self.leading(codes)
        noise = None if normal is None else normal(leading.shape[1])
        joint, joint_variance, joint_noise = self.gaussian.spread(leading, noise)
        means, variances = self.blended(codes, rows.present, joint, joint_variance)
        completed = Completed([], [])
        for v, node in enumerate(self.nodes):
            # A gap in a wide view that is otherwise there is as uncertain as its column.
            stray = rows.present[:, [v]] & (node.projection is not None)
            mean, variance = node.decode(means[v], np.where(stray, node.variance, variances[v]))
            shift = np.zeros(1)
            if normal is not None:
                parts = joint_noise[..., self.spans[v]], normal(node.codes - node.joint)
                shift = np.sqrt(variances[v]) * np.concatenate(parts, axis=-1)
                if node.projection is not None:
                    alone = np.sqrt(np.where(stray, variance, node.leftover)) * normal(mean.shape[1])
                    shift = shift @ node.projection.directions.T + alone
            block = dense(rows.blocks[v])
            gap = np.isnan(block) | ~rows.present[:, [v]]
            completed.mean.append(np.where(gap, mean + node.widen * shift, block))
            completed.sd.append(gap * node.widen * np.sqrt(variance))
        return completed
