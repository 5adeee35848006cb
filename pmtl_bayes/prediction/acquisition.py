"""What a missing view would tell about the targets, found by drawing it from the graph.

For a row with observed cells x, the information of view v about target y is I(y; x_v | x), the entropy of
the mean forecast over draws of x_v less the mean entropy of the forecasts. It is never negative. Known
labels join x, and a label that could be acquired takes the place of x_v.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from pmtl_bayes.arrays import Array, Block, Rows
from pmtl_bayes.models.families import families, owners
from pmtl_bayes.prediction.fitted import Fitted, batches
from pmtl_bayes.prediction.margins import ClassMargin
from pmtl_bayes.runtime.progress import track

DRAWS = 16
LABEL_DRAWS = 8  # quantiles that stand for a label without classes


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
    return replace(tiled, blocks=tuple(blocks))


def drawn_views(
    fitted: Fitted, rows: Rows, draws: int, label: str, progress: bool, known: Array | None = None
) -> Iterator[tuple[Array, list[Array]]]:
    """For each batch, the rows' positions and every view as a (draws, rows, d) array."""
    width = sum(block.shape[1] for block in rows.blocks) + 4 * len(owners(fitted.heads))
    for part in track(batches(len(rows), draws * width // 2), label, progress):
        strata, labels = [Stratum(d, draws) for d in range(draws)], None if known is None else known[part]
        yield np.arange(len(rows))[part], fitted.assembly.draw(rows.take(part), labels, strata, None)


def forecasts(
    fitted: Fitted,
    rows: Rows,
    results: dict[int, Array],
    never: Array | None = None,
    known: Array | None = None,
) -> list[Array]:
    """Each family's (draws, n, targets, ·) summaries given the results, but for the views `never` to come."""
    informed = with_results(rows, results)
    if never is not None and never.any():
        informed = informed.hide(np.resize(never, informed.present.shape))
    forecast = fitted.forecast(informed, 2)
    if known is not None:
        forecast = forecast.given(
            fitted.joint(known).given(forecast.margins(), np.resize(known, (len(informed), known.shape[1])))
        )
    return [part.reshape(-1, len(rows), *part.shape[1:]) for part in forecast.parts]


def outcomes(
    fitted: Fitted,
    rows: Rows,
    offered: Array,
    draws: int = DRAWS,
    progress: bool = False,
    known: Array | None = None,
) -> Iterator[Outcomes]:
    """For every view and batch of the rows that the (n, m) mask offers it to."""
    for positions, views in drawn_views(fitted, rows, draws, "next view", progress, known):
        for v, drawn in enumerate(views):
            if len(chosen := positions[here := offered[positions, v]]):
                labels = None if known is None else known[chosen]
                yield Outcomes(
                    v, chosen, forecasts(fitted, rows.take(chosen), {v: drawn[:, here]}, None, labels)
                )


def _gain(fitted: Fitted, parts: Sequence[Array], weights: Array | None = None) -> Array:
    """(n, T), from each family's summaries after each result. The (results, n) weights have a mean of 1."""
    gain, by_result = (
        np.empty((parts[0].shape[1], len(fitted.heads))),
        1 if weights is None else weights[..., None],
    )
    for family, part in zip(families(fitted.heads), parts, strict=True):
        mixed = family.mix(part, None if weights is None else weights[..., None, None])
        gain[:, family.targets] = family.entropy(mixed) - (by_result * family.entropy(part)).mean(0)
    return gain.clip(0)  # below 0 only by rounding


def information(
    fitted: Fitted,
    rows: Rows,
    offered: Array,
    draws: int = DRAWS,
    progress: bool = False,
    known: Array | None = None,
) -> Array:
    """(n, m, T) in nats, NaN where a view is not offered."""
    gain = np.full((*offered.shape, len(fitted.heads)), np.nan, "float32")
    for view, positions, parts in outcomes(fitted, rows, offered, draws, progress, known):
        gain[positions, view] = _gain(fitted, parts)
    return gain


def label_information(fitted: Fitted, rows: Rows, known: Array, t: int) -> Array:
    """(n, T): what the label of target t would tell about each of the others."""
    forecast, joint = fitted.forecast(rows), fitted.joint(known)
    margins = forecast.margins()
    margin, weights = joint.given(margins, known)[t], None
    if isinstance(margin, ClassMargin):
        results, weights = np.arange(margin.head.classes), margin.head.classes * margin.masses.T
    else:
        results = margin.draw(np.tile((np.arange(LABEL_DRAWS)[:, None] + 0.5) / LABEL_DRAWS, len(rows)))
    labels = (
        np.where(np.arange(len(margins)) == t, np.reshape(result, (-1, 1)), known) for result in results
    )
    after = [forecast.given(joint.given(margins, given)).parts for given in labels]
    return _gain(fitted, list(map(np.stack, zip(*after, strict=True))), weights) * (
        np.arange(len(margins)) != t
    )
