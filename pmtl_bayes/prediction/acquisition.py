"""What a missing view would tell about the targets, found by drawing it from the graph.

For a row with observed cells x, the information of view v about target y is I(y; x_v | x), the entropy of
the mean forecast over draws of x_v less the mean entropy of the forecasts. It is never negative.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special

from pmtl_bayes.arrays import Array, Block, Rows
from pmtl_bayes.models.likelihoods import families, owners
from pmtl_bayes.prediction.fitted import Fitted, batches
from pmtl_bayes.prediction.forecast import entropy, mix
from pmtl_bayes.runtime.progress import track

DRAWS = 16


class Stratum:
    """Stands in for a generator in one of `count` draws, and gives every row the same numbers.

    So a row's answer does not depend on its batch. Over the draws, each column's numbers are evenly spread
    in probability, in antithetic pairs, which takes out most of the Monte Carlo error.
    """

    def __init__(self, draw: int, count: int) -> None:
        self.draw, self.count, self.shared = draw, count, np.random.default_rng(0)
        edges = special.ndtri(np.linspace(0, 1, count + 1))
        means = -np.diff(np.exp(-(edges**2) / 2))
        self.normals = means / means.std()

    def _ranks(self, shape: tuple[int, ...]) -> Array:
        half, width = self.count // 2, shape[1:]
        ranks = self.shared.random((half, *width)).argsort(0)[self.draw // 2]
        flipped = (self.shared.random((half, *width)) < 0.5)[self.draw // 2] ^ bool(self.draw % 2)
        return np.broadcast_to(np.where(flipped, self.count - 1 - ranks, ranks), shape)

    def standard_normal(self, shape: tuple[int, ...]) -> Array:
        return self.normals[self._ranks(shape)]

    def random(self, shape: tuple[int, ...]) -> Array:
        return (self._ranks(shape) + 0.5) / self.count

    def integers(self, high: int) -> int:
        return high * self.draw // self.count


class Outcomes(NamedTuple):
    """Forecasts for the possible results of acquiring one view."""

    view: int
    rows: Array  # the positions of the rows that are offered it
    parts: list[Array]  # for each family, (draws, rows, targets, ·) summaries


def with_results(rows: Rows, results: dict[int, Array]) -> Rows:
    """The rows once for each draw, given some views as (draws, n, d) arrays."""
    draws = len(next(iter(results.values())))
    tiled = rows.take(np.tile(np.arange(len(rows)), draws))
    blocks: list[Block] = list(tiled.blocks)
    for v, drawn in results.items():
        cells = drawn.reshape(len(tiled), -1)
        blocks[v] = sparse.csr_array(cells.clip(0)) if sparse.issparse(blocks[v]) else cells
        tiled.present[:, v] = True
    return Rows(tuple(blocks), tiled.present)


def drawn_views(
    fitted: Fitted, rows: Rows, draws: int, label: str, progress: bool
) -> Iterator[tuple[Array, list[Array]]]:
    """For each batch, the rows' positions and every view as a (draws, rows, d) array."""
    width = sum(block.shape[1] for block in rows.blocks) + 4 * len(owners(fitted.heads))
    for part in track(batches(len(rows), draws * width // 2), label, progress):
        batch = rows.take(part)
        strata: list[Any] = [Stratum(d, draws) for d in range(draws)]
        yield np.arange(len(rows))[part], fitted.assembly.draw(batch, strata)


def forecasts(
    fitted: Fitted, rows: Rows, results: dict[int, Array], never: Array | None = None
) -> list[Array]:
    """Each family's (draws, n, targets, ·) summaries given the results, but for the views `never` to come."""
    informed = with_results(rows, results)
    if never is not None and never.any():
        informed = informed.hide(np.resize(never, informed.present.shape))
    parts = fitted.forecast(informed, 2).parts
    return [part.reshape(-1, len(rows), *part.shape[1:]) for part in parts]


def outcomes(
    fitted: Fitted, rows: Rows, offered: Array, draws: int = DRAWS, progress: bool = False
) -> Iterator[Outcomes]:
    """For every view and batch of the rows that the (n, m) mask offers it to."""
    for positions, views in drawn_views(fitted, rows, draws, "next view", progress):
        for v, drawn in enumerate(views):
            if (here := offered[positions, v]).any():
                yield Outcomes(
                    v, positions[here], forecasts(fitted, rows.take(positions[here]), {v: drawn[:, here]})
                )


def information(
    fitted: Fitted, rows: Rows, offered: Array, draws: int = DRAWS, progress: bool = False
) -> Array:
    """(n, m, T) in nats, NaN where a view is not offered."""
    gain = np.full((*offered.shape, len(fitted.heads)), np.nan, "float32")
    for view, positions, parts in outcomes(fitted, rows, offered, draws, progress):
        for family, part in zip(families(fitted.heads), parts, strict=True):
            nats = entropy(family, mix(family, part)) - entropy(family, part).mean(0)
            gain[positions[:, None], view, family.targets] = nats.clip(0)  # below 0 only by rounding
    return gain
