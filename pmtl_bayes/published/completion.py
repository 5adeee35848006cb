"""Missing cells under the fitted graph: each is proposed by the row's other views."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pmtl_bayes.arrays import Array, Parameters, Rows
from pmtl_bayes.assembly import Completed, Generator
from pmtl_bayes.models import embedding
from pmtl_bayes.models.bases import dense
from pmtl_bayes.models.gpmt import Batch, GpmtSpec
from pmtl_bayes.models.graph import combine, renormalised
from pmtl_bayes.published.coding import Coded, ViewCoder, encode

ROWS = 2048


def noise_profile(spec: GpmtSpec, draws: list[Parameters], sample: Batch) -> Array:
    """(U,): each cell's share of its view's noise variance, with a mean of 1 in each view."""
    view, present, cells = embedding.view_of(spec.widths), sample.present[:ROWS], sample.cells[:ROWS]
    weights = embedding.source_weights(np.mean([one["delta"] for one in draws], 0), present).mT
    proposals = np.zeros_like(cells)
    for one in draws:
        each = embedding.by_view(sample.inputs[:, :ROWS], one["forward"], spec.ranks)
        for j in range(len(spec.ranks)):
            proposals[:, view == j] += (
                embedding.pooled(each, weights[..., j].T) @ one["backward"][:, view == j]
            )
    seen = sample.seen[:ROWS] * weights.sum(0)[:, view]
    errors = ((seen * (proposals / len(draws) - cells) ** 2).sum(0) + 1) / (seen.sum(0) + 1)
    return errors / (np.bincount(view, errors) / spec.widths)[view]


@dataclass(frozen=True)
class Completer:
    """Where a row has no other view, a missing cell has its column's mean and spread."""

    spec: GpmtSpec
    coders: tuple[ViewCoder, ...]
    profile: Array  # see `noise_profile`

    def _proposals(self, coded: Coded, one: Parameters, j: int) -> tuple[Array, Array, Array]:
        """For view j: each source's proposal in the latent space, its noise variance, and its weight."""
        weights = renormalised(one["delta"], coded.present * (np.arange(len(self.coders)) != j))
        each = embedding.by_view(coded.inputs, one["forward"], self.spec.ranks)
        return each, one["graph_noise"][:, j, None, None] ** 2, weights.T[..., None]

    def _gaps(self, rows: Rows) -> Iterator[tuple[int, Array, Array, Array, Coded]]:
        """For each view: its position, its dense block, the rows with gaps, their gaps, and their coding."""
        coded = encode(self.coders, rows, "float64")
        for j, block in enumerate(rows.blocks):
            values = np.where(rows.present[:, [j]], dense(block), np.nan).astype(float)
            gaps = np.isnan(values)
            index = np.flatnonzero(gaps.any(1))
            yield j, values, index, gaps[index], Coded(coded.inputs[:, index], *(a[index] for a in coded[1:]))

    def complete(self, rows: Rows, draws: list[Parameters]) -> Completed:
        """Each cell's mean and standard deviation, over some draws of the weights."""
        view, completed = embedding.view_of(self.spec.widths), Completed([], [])
        for j, values, index, gaps, coded in self._gaps(rows):
            coder, profile = self.coders[j], self.profile[view == j]
            first, second = np.zeros((2, *gaps.shape))
            for one in draws:
                each, noise, weights = self._proposals(coded, one, j)
                proposals = each @ one["backward"][:, view == j]
                mean, variance = combine(proposals, noise * profile, weights, self.spec.completion)
                mean = coder.columns(mean)
                first += mean / len(draws)
                second += (mean**2 + coder.column_variance(variance)) / len(draws)
            variance = np.where(weights.any(0), second - first**2, coder.variance)
            sd = np.zeros_like(values)
            values[index] = np.where(gaps, coder.axes.mean + first, values[index])
            sd[index] = gaps * np.sqrt(np.maximum(variance, 1e-12))
            completed.mean.append(values)
            completed.sd.append(sd)
        return completed

    def draw(self, rows: Rows, one: Parameters, rng: Generator) -> list[Array]:
        """Under one draw of the weights. Under the mixture, each row draws a source for each view."""
        view, blocks = embedding.view_of(self.spec.widths), []
        for j, values, index, gaps, coded in self._gaps(rows):
            coder = self.coders[j]
            each, noise, weights = self._proposals(coded, one, j)
            if self.spec.completion == "mixture":
                passed = weights.cumsum(0) > rng.random((len(index), 1)) * weights.sum(0)
                weights = passed & (passed.cumsum(0) == 1)
            h, variance = combine(each, noise, weights, self.spec.completion)
            spread = np.sqrt(variance[:, :1] * self.profile[view == j])
            cells = h @ one["backward"][:, view == j] + spread * rng.standard_normal(spread.shape)
            rest = rng.standard_normal(gaps.shape)
            proposed = coder.columns(cells) + np.sqrt(coder.outside) * rest
            offsets = np.where(weights.any(0), proposed, np.sqrt(coder.variance) * rest)
            values[index] = np.where(gaps, coder.axes.mean + offsets, values[index])
            blocks.append(values)
        return blocks
