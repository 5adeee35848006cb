"""From a view's block to what the model reads (φ) and what it reconstructs (cells), and back."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from pmtl_bayes.arrays import Array, Block, Record, Rows
from pmtl_bayes.models.bases import Projection, dense, filled
from pmtl_bayes.stacked.completion import Graph

SAMPLE = 4096  # rows that a view's directions are learned from
WAVES = 512  # random frequencies of the kernel basis, each with a sine and a cosine


def leading(x: Block, rank: int, rng: np.random.Generator) -> tuple[Projection, float]:
    """Principal directions that have variance, and the root mean square of the scores along them.

    There are fewer directions than rows, so that they never span the training rows.
    """
    rank = max(min(rank, 3 * x.shape[0] // 4), 1)
    projection = Projection.learn(x, rank + rank // 4, rng)
    variance = (projection.encode(x) ** 2).mean(0)[:rank]
    kept = max(int((variance > 1e-5 * variance[0] + 1e-10).sum()), 1)
    directions = np.ascontiguousarray(projection.directions[:, :kept], "float32")
    return Projection(projection.mean, directions), float(np.sqrt(variance[:kept].mean())) or 1.0


def with_waves(scores: Array, frequencies: Array) -> Array:
    """The scores and their random Fourier features, of which the second have the more variance."""
    phase, size = scores @ frequencies, scores.shape[1]
    return np.hstack([scores / (4 * size) ** 0.5, np.cos(phase) / WAVES**0.5, np.sin(phase) / WAVES**0.5])


@dataclass(frozen=True)
class ViewCoder(Record, tag="view_coder"):
    """One view. φ is its principal scores, which is only a rotation unless the view is wide.

    The cells of a narrow view are its columns, and those of a wide one its scores. Both are divided by one
    number for the whole view, to a mean variance of 1.
    """

    axes: Projection
    unit: float  # of the scores
    cell_unit: float
    wide: bool
    variance: Array  # (d,) of each column
    outside: Array  # (d,) the part of it that the cells leave out
    frequencies: Array | None = None  # (r, WAVES) for the kernel basis
    wave_axes: Projection | None = None  # of the scores and their waves, side by side
    wave_unit: float = 1.0

    @classmethod
    def learn(cls, block: Block, rank: int, kernel: bool, rng: np.random.Generator) -> ViewCoder:
        """From the rows that have the view."""
        if not block.shape[0]:
            block = np.zeros((1, block.shape[1]), "float32")
        x, wide = filled(block), block.shape[1] > rank
        axes, unit = leading(x, rank, rng)
        count = x.shape[0] if sparse.issparse(x) else np.maximum((~np.isnan(block)).sum(0), 1)
        variance = (np.maximum((x * x).sum(0) / count - axes.mean**2, 0)).astype("float32")
        scores = axes.encode(x)
        outside = np.maximum(variance - axes.directions**2 @ scores.var(0), 0) * wide
        cell_unit = unit if wide else float(np.sqrt(variance.mean())) or 1.0
        coder = cls(axes, unit, cell_unit, wide, variance, outside)
        if not kernel:
            return coder
        # The kernel is exp(-|a - b|² / mean squared distance between rows).
        size = scores.shape[1]
        frequencies = rng.standard_normal((size, WAVES), "float32") / size**0.5
        wave_axes, wave_unit = leading(with_waves(scores / unit, frequencies), min(rank, 8 * size), rng)
        return replace(coder, frequencies=frequencies, wave_axes=wave_axes, wave_unit=wave_unit)

    @property
    def rank(self) -> int:
        return (self.wave_axes or self.axes).directions.shape[1]

    @property
    def width(self) -> int:
        return self.axes.directions.shape[self.wide]

    def encode(self, block: Block, whole: Block) -> tuple[Array, Array]:
        """φ of the `whole` block, whose gaps are filled, and the cells with NaN for the missing ones."""
        inputs = self.axes.encode(filled(whole)) / self.unit
        cells = inputs if self.wide else (dense(block) - self.axes.mean) / self.cell_unit
        if self.wave_axes is not None and self.frequencies is not None:
            inputs = self.wave_axes.encode(with_waves(inputs, self.frequencies)) / self.wave_unit
        return inputs, cells

    def columns(self, cells: Array) -> Array:
        """Offsets from the columns' means, from cells along the last axis."""
        return self.cell_unit * (cells @ self.axes.directions.T if self.wide else cells)

    def column_variance(self, variance: Array) -> Array:
        """The columns' variance, when the cells vary independently by so much."""
        inside = variance @ (self.axes.directions**2).T if self.wide else variance
        return self.cell_unit**2 * inside + self.outside

    def slopes(self, weights: Array) -> Array:
        """Weights on the columns, from (..., rank, k) weights on φ. Of a kernel basis, the linear part."""
        if self.wave_axes is not None:
            size = self.axes.directions.shape[1]
            weights = self.wave_axes.directions[:size] @ weights / (self.wave_unit * (4 * size) ** 0.5)
        return self.axes.directions @ weights / self.unit


class Coded(NamedTuple):
    """Rows as the model takes them: see `models.gpmt.Batch`."""

    inputs: Array
    present: Array
    cells: Array
    seen: Array


def learn_coders(rows: Rows, rank: int, kernel: bool, rng: np.random.Generator) -> tuple[ViewCoder, ...]:
    samples = (np.sort(rng.permutation(np.flatnonzero(has))[:SAMPLE]) for has in rows.present.T)
    pairs = zip(rows.blocks, samples, strict=True)
    return tuple(ViewCoder.learn(block[sample], rank, kernel, rng) for block, sample in pairs)


def encode(
    coders: Sequence[ViewCoder], rows: Rows, dtype: str = "float32", graph: Graph | None = None
) -> Coded:
    whole = rows if graph is None else graph.mended(rows)
    inputs = np.zeros((len(coders), len(rows), max(coder.rank for coder in coders)), dtype)
    parts = [np.full((len(rows), coder.width), np.nan, dtype) for coder in coders]
    for i, (coder, block) in enumerate(zip(coders, rows.blocks, strict=True)):
        has = np.flatnonzero(rows.present[:, i])
        inputs[i, has, : coder.rank], parts[i][has] = coder.encode(
            block[has].astype(dtype), whole.blocks[i][has].astype(dtype)
        )
    cells = np.hstack(parts)
    seen = ~np.isnan(cells)
    return Coded(inputs, rows.present.astype(dtype), np.where(seen, cells, 0), seen.astype(dtype))
