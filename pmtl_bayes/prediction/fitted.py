"""From encoded training rows to a `Fitted` model, whichever assembly the options ask for."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import numpy as np

from pmtl_bayes import assembly
from pmtl_bayes.arrays import Array, Head, Record, Rows
from pmtl_bayes.assembly import Assembly, Completed, Predictor, Settings
from pmtl_bayes.data.ordering import canonical_order, renumbered, row_hashes
from pmtl_bayes.inference.sharded import own_share, require_agreement
from pmtl_bayes.models.likelihoods import owners
from pmtl_bayes.prediction.forecast import Forecast
from pmtl_bayes.prediction.mapping import Mappings
from pmtl_bayes.published import fit_published
from pmtl_bayes.runtime.parallel import each, serial_blas
from pmtl_bayes.runtime.progress import Counted
from pmtl_bayes.stacked.experts import Opinions
from pmtl_bayes.stacked.experts_fit import Stream
from pmtl_bayes.stacked.fit import fit_stack
from pmtl_bayes.stacked.fitted import Stack, fusion_spec
from pmtl_bayes.stacked.sampling import subsample

CORE_CELLS = 6_000_000  # and the most rows times outputs
BATCH_CELLS = 2_000_000  # of the intermediate arrays of one batch of rows
SHARED_DRAWS = 10
STREAM_ROWS, PROBE_ROWS = 8192, 32
SAME_INPUT = "give every process the same data and the same whole number as random_state"
SAME_SOFTWARE = "run every process on the same kind of machine, with the same libraries and threads"


def core_size(heads: tuple[Head, ...]) -> int:
    return int(np.clip(CORE_CELLS // len(owners(heads)), 2000, assembly.CORE_ROWS))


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


@dataclass(frozen=True)
class HeldOut:
    """The default model's predictions of its own training rows, each made without that row's label.

    It is kept in memory for ArviZ and the report, and never saved.
    """

    positions: Array  # among the training rows, ascending
    stack: Stack
    opinions: Opinions

    def predictor(self, part: Array | slice, draws: int | None) -> Predictor:
        """Of some of those rows, under some draws."""
        return self.stack.fused(self.opinions.take(part), draws)


def fit_rows(
    rows: Rows,
    labels: Array,
    heads: tuple[Head, ...],
    groups: Array | None,
    preset: str | None,
    settings: Settings,
    rng: np.random.Generator,
    further: Counted[tuple[Rows, Array]] | None = None,
) -> tuple[Fitted, HeldOut | None]:
    """Fit on `rows`, whatever their order, and on this process's share of any `further` ones."""
    order = canonical_order(rows, labels, groups)
    base = Forecast.base_rates(heads, labels[order])
    groups = None if groups is None else renumbered(groups[order])
    kept = np.arange(len(rows))
    if preset is None:
        kept = choose_core(labels[order], core_size(heads), groups, rng)
    core, others = order[kept], np.delete(order, kept)
    groups = None if groups is None else renumbered(groups[kept])
    if preset is not None:
        joint = fit_published(rows.take(core), labels[core], heads, groups, settings, rng, preset)
        mappings = Mappings.learn(
            heads, labels[core], (), lambda i: joint.predictor(rows.take(core[i]), 4), rng
        )
        return Fitted(joint, base, len(rows), mappings), None

    stream, core_rows = None, rows.take(core)
    probe = core_rows.take(slice(PROBE_ROWS))
    if len(others) or further is not None:
        require_agreement(np.append(row_hashes(probe) % 997, [len(rows), rng.integers(997)]), SAME_INPUT)
        stream = as_stream(rows, labels, others[own_share(len(others))], further or Counted((), 0))
    stack, opinions = fit_stack(core_rows, labels[core], heads, groups, settings, rng, stream)
    if stream is not None:
        require_agreement(stack.predictor(probe, 2).eta.mean(0), SAME_SOFTWARE)
    if any(not head.classes for head in heads):
        forecast = forecast_by(heads, lambda part, k: stack.fused(opinions.take(part), k), core_rows, 2)
        base = replace(base, warps=forecast.recalibrated(labels[core], groups).warps)
    pairs = fusion_spec(stack.experts).pairs
    mappings = Mappings.learn(heads, labels[core], pairs, lambda i: stack.fused(opinions.take(i), 4), rng)
    held_out = HeldOut(np.sort(core), stack, opinions.take(core.argsort()))
    return Fitted(stack, base, len(rows), mappings), held_out


def choose_core(labels: Array, size: int, groups: Array | None, rng: np.random.Generator) -> Array:
    """A random sample of about `size` rows, and beyond it up to 2,000 labels of each scarce target."""
    core, known = subsample(len(labels), size, groups, rng), ~np.isnan(labels)
    scarce = known[:, known[core].sum(0) < np.minimum(known.sum(0), 2000)]
    extra = np.flatnonzero((scarce & (scarce.cumsum(0) <= 2000)).any(1))
    return np.union1d(core, extra[:size])


def as_stream(rows: Rows, labels: Array, positions: Array, further: Counted[tuple[Rows, Array]]) -> Stream:
    """Some of the rows in batches, then the further ones.

    An unlabelled row leads, so that a process whose share is empty still has a zero to add to every sum.
    """
    positions = positions[np.lexsort(rows.present[positions].T)]  # like gaps together, as in `forecast_by`
    parts = [positions[start : start + STREAM_ROWS] for start in range(0, len(positions), STREAM_ROWS)]
    blank = rows.take(slice(1)), np.full_like(labels[:1], np.nan)
    steps = chain([blank], ((rows.take(part), labels[part]) for part in parts), further)
    return Counted(steps, 1 + len(parts) + len(further))
