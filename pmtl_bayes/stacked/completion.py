"""The default model's graph: how the views that a row has fill in the ones that it lacks.

Everything happens among codes, which are a narrow view's own columns and a wide view's principal
components, so nothing grows with the square of the number of columns. Two proposals are blended for each
destination view. The δ-weighted single-view regressions of Eqs. 1-3 win where views are wide and redundant;
the joint Gaussian, over each view's leading codes, wins where they are narrow, and fills single cells. It
spans the labels too. So it is learned rightly where gaps depend on them, and known labels inform the fill.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pmtl_bayes.arrays import Array, Block, Head, Record, Rows
from pmtl_bayes.assembly import Completed, Generator
from pmtl_bayes.errors import REFIT, InputError
from pmtl_bayes.models.bases import Projection, dense, filled
from pmtl_bayes.models.families import responses
from pmtl_bayes.models.gaussian import Gaussian, LowRankGaussian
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
    widen_stray: Array | float | None = None  # and the same for a gap in a view that is otherwise there
    shrinkage: float | None = None  # of a wide view's covariance, towards a multiple of the identity

    @property
    def gaussian(self) -> bool:
        """Whether the joint Gaussian alone proposes its codes."""
        return self.blend == 1 and self.codes == self.joint

    @cached_property
    def wide(self) -> LowRankGaussian | None:
        if self.projection is None or self.shrinkage is None:
            return None
        width, kept = len(self.leftover), 1 - self.shrinkage
        floor = self.shrinkage * (self.variance.sum() + self.leftover.sum()) / width + 1e-9
        noise = float(floor + kept * self.leftover.sum() / max(width - self.codes, width / 2))
        variances = np.maximum(floor + kept * self.variance, noise)
        return LowRankGaussian(self.projection.mean, self.projection.directions, variances, noise)

    def whole(self, block: Block) -> Block:
        """Rows that have a wide view, with its gaps filled from its other cells."""
        if (
            self.wide is None
            or not isinstance(block, np.ndarray)
            or not (partial := np.isnan(block).any(1)).any()
        ):
            return filled(block)
        block = block.copy()
        block[partial] = self.wide.expect(block[partial])
        return block

    def encode(self, block: Block, present: Array) -> Array:
        """The codes, with NaN for missing."""
        if self.projection is None:
            return block
        codes = np.full((len(present), self.codes), np.nan, block.dtype)
        codes[present] = self.projection.encode(self.whole(block[present]))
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
        proposals = np.stack([edge(codes[edge.source]) for edge in self.edges])
        weights = renormalised(self.delta, available).T[..., None].astype(proposals.dtype)
        mean, variance = combine(
            proposals, np.stack([e.variance for e in self.edges])[:, None], weights, form
        )
        return mean, variance, available.any(1, keepdims=True)


@dataclass(frozen=True)
class LabelCodes(Record, tag="label_codes"):
    """The labels as further columns of the joint Gaussian: some of their responses, standardised."""

    heads: tuple[Head, ...]
    outputs: Array
    mean: Array
    scale: Array

    def __call__(self, labels: Array) -> Array:
        return (responses(self.heads, labels)[:, self.outputs] - self.mean) / self.scale


@dataclass(frozen=True)
class Graph(Record, tag="graph"):
    nodes: tuple[Node, ...]
    gaussian: Gaussian  # of the leading codes
    form: Completion
    labelled: Gaussian | None = None  # of those and the labels; models of format 2 lack it
    label_codes: LabelCodes | None = None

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

    @cached_property
    def _within(self) -> list[Gaussian]:
        return self.gaussian.margins(self.spans)

    def source(self, v: int, codes: Array, present: Array) -> Array:
        """A view's codes as its edges read them: with its gaps filled from its own other cells."""
        partial, whole = present & np.isnan(codes).any(1), filled(codes)
        if self.labelled is not None and partial.any():
            whole[partial] = self._within[v].expect(codes[partial])
        return whole

    def blended(
        self, codes: list[Array], present: Array, joint: Array, joint_variance: Array | None = None
    ) -> tuple[list[Array], list[Array]]:
        """Each view's completed codes and, given the joint Gaussian's, their variances."""
        means, variances = [], []
        sources: dict[int, Array] = {}
        for v, (node, span) in enumerate(zip(self.nodes, self.spans, strict=True)):
            head = slice(node.joint)
            mean = filled(codes[v])
            mean[:, head] = joint[:, span]
            variance = ~present[:, [v]] * node.variance
            if joint_variance is not None:
                variance[:, head] = joint_variance[:, span]
            if node.edges and not node.gaussian and len(absent := np.flatnonzero(~present[:, v])):
                for s in {edge.source for edge in node.edges} - sources.keys():
                    sources[s] = self.source(s, codes[s], present[:, s])
                given = {edge.source: sources[edge.source][absent] for edge in node.edges}
                proposed, spread, reached = node.propose(given, present[absent], self.form)
                share = reached * np.where(np.arange(node.codes) < node.joint, 1 - node.blend, 1)
                mean[absent] += share * (proposed - mean[absent])
                variance[absent] += share * (spread - variance[absent])
            means.append(mean)
            variances.append(variance)
        return means, variances

    def expect(self, codes: list[Array], present: Array) -> list[Array]:
        """The codes, with every gap at its mean."""
        return self.blended(codes, present, self.gaussian.expect(self.leading(codes)))[0]

    def mended(self, rows: Rows) -> Rows:
        """The rows, with the gaps filled in each view that they have."""
        stray = [
            has & np.isnan(x).any(1) if isinstance(x, np.ndarray) else has & False
            for x, has in zip(rows.blocks, rows.present.T, strict=True)
        ]
        if not (partial := np.any(stray, 0)).any():
            return rows
        some, blocks = rows.take(partial), list(rows.blocks)
        joint = self.gaussian.expect(self.leading(self.encode(some)))
        for v, node in enumerate(self.nodes):
            if (here := stray[v][partial]).any():
                blocks[v] = blocks[v].copy()
                blocks[v][stray[v]] = (
                    node.whole(some.blocks[v][here]) if node.projection else joint[here, self.spans[v]]
                )
        return replace(rows, blocks=tuple(blocks))

    def draw(
        self, rows: Rows, known: Array | None, generators: Sequence[Generator], seeds: Sequence[int] | None
    ) -> list[Array]:
        """See `Assembly.draw`."""

        def normal(width: int) -> Array:
            return np.stack([rng.standard_normal((len(rows), width)) for rng in generators])

        return self.complete(rows, known, normal, seeds or ()).mean

    def complete(
        self,
        rows: Rows,
        known: Array | None = None,
        normal: Callable[[int], Array] | None = None,
        seeds: Sequence[int] = (),
    ) -> Completed:
        """Each cell's mean and standard deviation.

        `normal` gives noise of shape (draws, n, width). With it, joint draws stand in place of the mean.
        """
        codes = self.encode(rows)
        leading, gaussian = self.leading(codes), self.gaussian
        given = leading
        if known is not None:
            if self.labelled is None or self.label_codes is None:
                raise InputError(REFIT)
            given, gaussian = np.hstack([leading, self.label_codes(known)]), self.labelled
        others = [gaussian.posterior_draw(np.random.default_rng(seed)) for seed in seeds]
        joint, joint_variance, noise = gaussian.spread(given, normal and normal(given.shape[1]), others)
        plain = (joint, joint_variance) if known is None else self.gaussian.spread(leading)[:2]
        means, variances = self.blended(codes, rows.present, *plain)
        completed = Completed([], [])
        for v, (node, span) in enumerate(zip(self.nodes, self.spans, strict=True)):
            # Known labels move and narrow the blend as they do the joint Gaussian.
            means[v][:, : node.joint] += joint[:, span] - plain[0][:, span]
            variances[v][:, : node.joint] *= (joint_variance[:, span] + 1e-30) / (plain[1][:, span] + 1e-30)
            block, has = dense(rows.blocks[v]), rows.present[:, [v]]
            gap, stray = np.isnan(block) | ~has, has & (node.projection is not None)
            mean, variance = node.decode(means[v], np.where(stray, node.variance, variances[v]))
            if node.wide is not None and (partial := has[:, 0] & gap.any(1)).any():
                mean[partial] = node.whole(block[partial])
                variance[partial] = node.wide.variance(1 - gap[partial].mean(1, keepdims=True))
            widen = node.widen if node.widen_stray is None else np.where(has, node.widen_stray, node.widen)
            shift = np.zeros(1)
            if normal is not None:
                shift = np.sqrt(variances[v]) * np.concatenate(
                    [noise[..., span], normal(node.codes - node.joint)], -1
                )
                if node.projection is not None:
                    alone = np.sqrt(np.where(stray, variance, node.leftover)) * normal(mean.shape[1])
                    shift = shift @ node.projection.directions.T + alone
                # The Gaussian's own variance is right on average, which is what Rubin's rules need.
                shift = shift if node.gaussian and node.projection is None else widen * shift
            completed.mean.append(np.where(gap, mean + shift, block))
            completed.sd.append(gap * widen * np.sqrt(variance))
        return completed
