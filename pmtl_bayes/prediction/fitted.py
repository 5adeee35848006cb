"""A fitted model on arrays: an assembly, and what turns its draws into answers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pmtl_bayes.arrays import Array, Head, Record, Rows
from pmtl_bayes.assembly import Assembly, Completed, Predictor
from pmtl_bayes.errors import REFIT, InputError, require_targets
from pmtl_bayes.models.adjustment import Adjustment
from pmtl_bayes.models.families import families, owners
from pmtl_bayes.prediction.dependence import INDEPENDENT, Dependence
from pmtl_bayes.prediction.forecast import Forecast
from pmtl_bayes.prediction.mapping import Mappings
from pmtl_bayes.prediction.margins import Margin
from pmtl_bayes.prediction.spread import Spread
from pmtl_bayes.runtime.parallel import each, serial_blas

BATCH_CELLS = 2_000_000  # of the intermediate arrays of one batch of rows
SHARED_DRAWS = 10


def batches(n: int, width: int) -> list[slice]:
    """Slices of n rows, each small enough for arrays of that width."""
    step = max(BATCH_CELLS // width, 16)
    return [slice(start, start + step) for start in range(0, max(n, 1), step)]


def draws_for(heads: tuple[Head, ...], rows: int, pairs: int = 8) -> int:
    """How many posterior draws a prediction averages over.

    Fewer where each is dear, and more where few training `rows` leave the posterior wide.
    """
    require_targets(heads)
    more = int(np.clip(4000 // rows, 1, 8))
    return 2 * int(np.clip(64 * more // len(owners(heads)), 1, max(pairs, 8 * more)))


def forecast_by(
    heads: tuple[Head, ...], predictor: Callable[[Array, int], Predictor], rows: Rows, draws: int
) -> Forecast:
    """In batches of rows with like gaps, since the graph factorises a matrix for each pattern in a batch."""
    width = 600 + len(owners(heads)) * (2 * len(rows.blocks) + draws)
    order = np.lexsort(rows.present.T)
    parts = each(
        lambda part: Forecast.of(heads, predictor(order[part], draws)).parts, batches(len(rows), width)
    )
    back = order.argsort()
    return Forecast(heads, tuple(np.concatenate(part)[back] for part in zip(*parts, strict=True)), {})


@dataclass(frozen=True)
class Fitted(Record, tag="fitted"):
    """An assembly, with what is needed to turn its heads into forecasts."""

    assembly: Assembly
    base: Forecast  # for a row with no view; it also holds the warps
    rows: int  # in training
    mappings: Mappings
    labelled: Array | None = None  # (T,) how many of the rows have each label
    dependence: Dependence | None = None  # models of format 2 did not learn it
    spread: Spread | None = None
    shift: Array | None = None  # (C,), from a recalibration
    pairs: int = 8  # the most pairs of draws that a prediction from many rows averages over

    @property
    def heads(self) -> tuple[Head, ...]:
        return self.base.heads

    def adjustment(self, rows: Rows) -> Adjustment:
        graph = self.assembly.graph
        spread = 1.0 if self.spread is None or graph is None else self.spread(graph, rows, len(self.heads))
        return Adjustment(0.0 if self.shift is None else self.shift, spread)

    def adjusted(self, predictor: Predictor, rows: Rows) -> Predictor:
        if self.spread is None and self.shift is None:
            return predictor
        return Predictor(*self.adjustment(rows)(predictor.eta, predictor.variance), predictor.parameters)

    def predictor(self, rows: Rows, draws: int | None) -> Predictor:
        return self.adjusted(self.assembly.predictor(rows, draws), rows)

    def finished(self, forecast: Forecast, blank: Array) -> Forecast:
        """With the warps, and with the base rates in the `blank` rows, which have no view."""
        for part, base in zip(forecast.parts, self.base.parts, strict=True):
            part[blank] = base
        return replace(self.base, parts=forecast.parts)

    def forecast(self, rows: Rows, draws: int | None = None) -> Forecast:
        draws = draws or draws_for(self.heads, self.rows, self.pairs)
        forecast = forecast_by(self.heads, lambda part, k: self.predictor(rows.take(part), k), rows, draws)
        return self.finished(forecast, ~rows.present.any(1))

    def by_draw(self, predictor: Predictor, blank: Array) -> list[Margin]:
        """The margins under each of a predictor's S draws, over S · n rows."""
        parts = tuple(np.concatenate(family.summary(*predictor)) for family in families(self.heads))
        return self.finished(Forecast(self.heads, parts, {}), np.tile(blank, len(predictor.eta))).margins()

    def joint(self, known: Array | None) -> Dependence:
        if self.dependence is None and known is not None:
            raise InputError(REFIT)
        return self.dependence or INDEPENDENT

    @serial_blas()
    def margins(self, rows: Rows, known: Array | None = None) -> list[Margin]:
        """Each target's distribution, given the rows and their (n, T) known labels."""
        margins = self.forecast(rows).margins()
        return margins if known is None else self.joint(known).given(margins, known)

    def by_batch[R](
        self, function: Callable[[Rows, Array | None], R], rows: Rows, known: Array | None, copies: int = 1
    ) -> list[R]:
        width = sum(block.shape[1] for block in rows.blocks) + len(owners(self.heads))
        with serial_blas():
            parts = batches(len(rows), copies * width // 4 + 1)
            return [function(rows.take(part), None if known is None else known[part]) for part in parts]

    def complete(self, rows: Rows, known: Array | None = None) -> Completed:
        means, sds = zip(*self.by_batch(self.assembly.complete, rows, known), strict=True)
        return Completed(stacked_blocks(means), stacked_blocks(sds))

    def draws(
        self, rows: Rows, known: Array | None, count: int, rng: np.random.Generator
    ) -> Iterator[list[Array]]:
        """Completed blocks, made a few at a time so that they share the conditioning."""
        for start in range(0, count, SHARED_DRAWS):
            seeds = rng.integers(2**63, size=min(SHARED_DRAWS, count - start)).tolist()
            draw = partial(self.assembly.draw, generators=[rng] * len(seeds), seeds=seeds)
            yield from map(
                list, zip(*stacked_blocks(self.by_batch(draw, rows, known, len(seeds))), strict=True)
            )

    def embed(self, rows: Rows) -> Array:
        return np.vstack(self.by_batch(lambda part, _: self.assembly.embed(part), rows, None))


def stacked_blocks(parts: list[list[Array]] | tuple[list[Array], ...]) -> list[Array]:
    return [np.concatenate(blocks, axis=-2) for blocks in zip(*parts, strict=True)]
