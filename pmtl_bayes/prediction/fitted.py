"""A fitted model on arrays: an assembly, and what turns its draws into answers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pmtl_bayes.arrays import Array, Head, Record, Rows
from pmtl_bayes.assembly import Assembly, Completed, Predictor
from pmtl_bayes.models.likelihoods import owners
from pmtl_bayes.prediction.forecast import Forecast
from pmtl_bayes.prediction.mapping import Mappings
from pmtl_bayes.runtime.parallel import each, serial_blas

BATCH_CELLS = 2_000_000  # of the intermediate arrays of one batch of rows
SHARED_DRAWS = 10


def batches(n: int, width: int) -> list[slice]:
    """Slices of n rows, each small enough for arrays of that width."""
    step = max(BATCH_CELLS // width, 16)
    return [slice(start, start + step) for start in range(0, max(n, 1), step)]


def draws_for(heads: tuple[Head, ...], rows: int) -> int:
    """How many posterior draws a prediction averages over.

    Fewer where each is dear, and more where few training `rows` leave the posterior wide.
    """
    more = int(np.clip(4000 // rows, 1, 8))
    return 2 * int(np.clip(64 * more // len(owners(heads)), 1, 8 * more))


def forecast_by(
    heads: tuple[Head, ...], predictor: Callable[[Array, int], Predictor], rows: Rows, draws: int
) -> Forecast:
    """In batches of rows with like gaps, since the graph factorises a matrix for each pattern in a batch."""
    width = 600 + len(owners(heads)) * (2 * len(rows.blocks) + draws)
    order = np.lexsort(rows.present.T)
    found = each(
        lambda part: Forecast.of(heads, predictor(order[part], draws)).parts, batches(len(rows), width)
    )
    back = order.argsort()
    return Forecast(heads, tuple(np.concatenate(part)[back] for part in zip(*found, strict=True)), {})


@dataclass(frozen=True)
class Fitted(Record, tag="fitted"):
    """An assembly, with what is needed to turn its heads into forecasts."""

    assembly: Assembly
    base: Forecast  # for a row with no view; it also holds the warps
    rows: int  # in training
    mappings: Mappings
    labelled: Array | None = None  # (T,) how many of the rows have each label

    @property
    def heads(self) -> tuple[Head, ...]:
        return self.base.heads

    def forecast(self, rows: Rows, draws: int | None = None) -> Forecast:
        draws = draws or draws_for(self.heads, self.rows)
        found = forecast_by(
            self.heads, lambda part, k: self.assembly.predictor(rows.take(part), k), rows, draws
        )
        for part, base in zip(found.parts, self.base.parts, strict=True):
            part[~rows.present.any(1)] = base
        return replace(found, warps=self.base.warps)

    @serial_blas()
    def by_batch[R](self, function: Callable[[Rows], R], rows: Rows, copies: int = 1) -> list[R]:
        width = sum(block.shape[1] for block in rows.blocks) + len(owners(self.heads))
        return [function(rows.take(part)) for part in batches(len(rows), copies * width // 4 + 1)]

    def complete(self, rows: Rows) -> Completed:
        means, sds = zip(*self.by_batch(self.assembly.complete, rows), strict=True)
        return Completed(stacked_blocks(means), stacked_blocks(sds))

    def draws(self, rows: Rows, count: int, rng: np.random.Generator) -> Iterator[list[Array]]:
        """Completed blocks, made a few at a time so that they share the conditioning."""
        for start in range(0, count, SHARED_DRAWS):
            generators = [rng] * min(SHARED_DRAWS, count - start)
            parts = self.by_batch(partial(self.assembly.draw, generators=generators), rows, len(generators))
            yield from map(list, zip(*stacked_blocks(parts), strict=True))

    def embed(self, rows: Rows) -> Array:
        return np.vstack(self.by_batch(self.assembly.embed, rows))


def stacked_blocks(parts: list[list[Array]] | tuple[list[Array], ...]) -> list[Array]:
    return [np.concatenate(blocks, axis=-2) for blocks in zip(*parts, strict=True)]
