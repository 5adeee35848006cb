"""From encoded training rows to a `Fitted` model, whichever assembly the options ask for."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import jax
import numpy as np
from scipy import sparse

from pmtl_bayes.arrays import Array, Head, Record, Rows
from pmtl_bayes.assembly import Assembly, Completed, Predictor, Settings
from pmtl_bayes.forecast import Forecast
from pmtl_bayes.models.likelihoods import owners
from pmtl_bayes.parallel import each
from pmtl_bayes.published import fit_published
from pmtl_bayes.stacked.experts_fit import Stream
from pmtl_bayes.stacked.fit import fit_stack
from pmtl_bayes.stacked.sampling import subsample

CORE_ROWS = 20_000  # the most rows that a fit keeps; the default model takes the others as running sums
CORE_CELLS = 6_000_000  # and the most rows times outputs
BATCH_CELLS = 2_000_000  # of the intermediate arrays of one batch of rows


def row_hashes(rows: Rows) -> Array:
    """A uint64 for each row, from its encoded cells alone."""
    total = np.zeros(len(rows), np.uint64)
    for v, block in enumerate(rows.blocks):
        keys = np.random.default_rng(v).integers(2**63, size=block.shape[1], dtype=np.uint64) * 2 + 1
        if sparse.issparse(block):
            bits = block.data.astype("float32").view(np.uint32).astype(np.uint64)
            total += sparse.csr_array((bits, block.indices, block.indptr), block.shape) @ keys
        else:
            cells = np.where(np.isnan(block), np.inf, block + 0).astype("float32", copy=False)
            total += np.einsum("nd,d->n", cells.view(np.uint32), keys)
    return total


def core_size(heads: tuple[Head, ...]) -> int:
    return int(np.clip(CORE_CELLS // len(owners(heads)), 2000, CORE_ROWS))


def batches(n: int, width: int) -> list[slice]:
    """Slices of n rows, each small enough for arrays of that width."""
    step = max(BATCH_CELLS // width, 16)
    return [slice(start, start + step) for start in range(0, max(n, 1), step)]


def draws_for(heads: tuple[Head, ...]) -> int:
    """How many posterior draws a prediction averages over: fewer where each is dear."""
    return 2 * int(np.clip(64 // len(owners(heads)), 1, 8))


def forecast_by(heads: tuple[Head, ...], predictor: Callable[[slice], Predictor], rows: Rows) -> Forecast:
    width = 600 + len(owners(heads)) * (2 * len(rows.blocks) + draws_for(heads))
    return Forecast.joined(each(lambda part: Forecast.of(heads, predictor(part)), batches(len(rows), width)))


@dataclass(frozen=True)
class Fitted(Record):
    """An assembly, with what is needed to turn its heads into forecasts."""

    assembly: Assembly
    base: Forecast  # for a row with no view; it also holds the warps
    rows: int  # in training

    @property
    def heads(self) -> tuple[Head, ...]:
        return self.base.heads

    def forecast(self, rows: Rows, draws: int | None = None) -> Forecast:
        draws = draws or draws_for(self.heads)
        found = forecast_by(self.heads, lambda part: self.assembly.predictor(rows.take(part), draws), rows)
        for part, base in zip(found.parts, self.base.parts, strict=True):
            part[~rows.present.any(1)] = base
        return replace(found, warps=self.base.warps)

    def by_batch[R](self, function: Callable[[Rows], R], rows: Rows) -> list[R]:
        width = sum(block.shape[1] for block in rows.blocks) + len(owners(self.heads))
        return [function(rows.take(part)) for part in batches(len(rows), width // 4 + 1)]

    def complete(self, rows: Rows) -> Completed:
        means, sds = zip(*self.by_batch(self.assembly.complete, rows), strict=True)
        return Completed(stacked_blocks(means), stacked_blocks(sds))

    def draw(self, rows: Rows, rng: np.random.Generator) -> list[Array]:
        return stacked_blocks(self.by_batch(lambda part: self.assembly.draw(part, rng), rows))

    def embed(self, rows: Rows) -> Array:
        return np.vstack(self.by_batch(self.assembly.embed, rows))


def stacked_blocks(parts: list[list[Array]] | tuple[list[Array], ...]) -> list[Array]:
    return [np.vstack(blocks) for blocks in zip(*parts, strict=True)]


@dataclass(frozen=True)
class HeldOut:
    """The default model's predictions of its own training rows, each made without that row's label.

    It is kept in memory for ArviZ and the report, and never saved.
    """

    positions: Array  # among the training rows
    predictor: Callable[[Array | slice, int | None], Predictor]  # of some of those, under some draws


def fit_rows(
    rows: Rows,
    labels: Array,
    heads: tuple[Head, ...],
    groups: Array | None,
    preset: str | None,
    settings: Settings,
    rng: np.random.Generator,
    stream: Stream | None = None,
) -> tuple[Fitted, HeldOut | None]:
    """Fit on `rows`, and on the further rows of `stream`."""
    total, base = len(rows), Forecast.base_rates(heads, labels)
    if preset is not None:
        return Fitted(fit_published(rows, labels, heads, groups, settings, rng, preset), base, total), None
    core = choose_core(labels, core_size(heads), groups, rng) if stream is None else np.arange(total)
    if len(core) < total:
        others = np.setdiff1d(np.arange(total), core)[jax.process_index() :: jax.process_count()]
        stream = in_batches(rows, labels, others)
        rows, labels, groups = rows.take(core), labels[core], None if groups is None else groups[core]
    stack, opinions = fit_stack(rows, labels, heads, groups, settings, rng, stream)
    held_out = HeldOut(core, lambda part, draws: stack.fused(opinions.take(part), draws))
    if any(not head.classes for head in heads):
        warps = forecast_by(heads, lambda part: held_out.predictor(part, 2), rows).recalibrated(labels).warps
        base = replace(base, warps=warps)
    return Fitted(stack, base, total), held_out


def choose_core(labels: Array, size: int, groups: Array | None, rng: np.random.Generator) -> Array:
    """A random sample of about `size` rows, and beyond it up to 2,000 labels of each scarce target."""
    core, known = subsample(len(labels), size, groups, rng), ~np.isnan(labels)
    scarce = known[:, known[core].sum(0) < np.minimum(known.sum(0), 2000)]
    extra = np.flatnonzero((scarce & (scarce.cumsum(0) <= 2000)).any(1))
    return np.union1d(core, extra[:size])


def in_batches(rows: Rows, labels: Array, positions: Array) -> Iterator[tuple[Rows, Array]]:
    for start in range(0, len(positions), 8192):
        yield rows.take(positions[start : start + 8192]), labels[positions[start : start + 8192]]
