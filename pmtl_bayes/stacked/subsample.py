"""The rows that the default model keeps in memory, and the others as a stream."""

from dataclasses import replace
from itertools import chain

import numpy as np

from pmtl_bayes import assembly
from pmtl_bayes.arrays import Array, Head
from pmtl_bayes.assembly import Training
from pmtl_bayes.data.ordering import renumbered, row_hashes
from pmtl_bayes.inference.sharded import own_share, require_agreement
from pmtl_bayes.models.likelihoods import owners
from pmtl_bayes.runtime.progress import Counted
from pmtl_bayes.stacked.sampling import subsample

CORE_CELLS = 6_000_000  # the most rows times outputs that are kept
STREAM_ROWS, PROBE_ROWS = 8192, 32
SAME_INPUT = "give every process the same data and the same whole number as random_state"


def core_size(heads: tuple[Head, ...]) -> int:
    return int(np.clip(CORE_CELLS // len(owners(heads)), 2000, assembly.CORE_ROWS))


def choose_core(training: Training) -> Array:
    """A random sample of the rows, and beyond it up to 2,000 labels of each scarce target."""
    size, known = core_size(training.heads), ~np.isnan(training.labels)
    core = subsample(len(training), size, training.groups, training.rng)
    scarce = known[:, known[core].sum(0) < np.minimum(known.sum(0), 2000)]
    extra = np.flatnonzero((scarce & (scarce.cumsum(0) <= 2000)).any(1))
    return np.union1d(core, extra[:size])


def split(training: Training) -> tuple[Training, Array]:
    """The kept rows, with all the others as their `further` ones, and their positions.

    An unlabelled row leads the stream, so that a process whose share is empty still adds a zero to every sum.
    """
    kept = choose_core(training)
    core, others = training.take(kept), np.delete(np.arange(len(training)), kept)
    core = replace(core, groups=None if core.groups is None else renumbered(core.groups))
    if not len(others) and training.further is None:
        return core, kept
    probe = row_hashes(core.rows.take(slice(PROBE_ROWS))) % 997
    require_agreement(np.append(probe, [len(training), training.rng.integers(997)]), SAME_INPUT)
    others = others[own_share(len(others))]
    others = others[np.lexsort(training.rows.present[others].T)]  # the graph factorises a matrix per pattern
    parts = [others[start : start + STREAM_ROWS] for start in range(0, len(others), STREAM_ROWS)]
    blank = replace(training.take(slice(1)), labels=np.full_like(training.labels[:1], np.nan))
    further = training.further or Counted((), 0)
    steps = chain([blank], map(training.take, parts), further)
    return replace(core, further=Counted(steps, 1 + len(parts) + len(further))), kept
