"""The rows that the default model keeps in memory, and the others as a stream."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from pmtl_bayes import assembly
from pmtl_bayes.arrays import Array, Head
from pmtl_bayes.assembly import Training
from pmtl_bayes.data.ordering import renumbered, row_hashes
from pmtl_bayes.inference.sampling import RARE, effective, importance_sample, rarity
from pmtl_bayes.inference.sharded import accumulate, local_share, require_agreement
from pmtl_bayes.models.families import owners, responses
from pmtl_bayes.runtime.parallel import each
from pmtl_bayes.runtime.progress import Counted, track

CORE_CELLS = 6_000_000  # the most rows times outputs that are kept
FEWEST_GROUPS = 100  # in a sample that stands for all the rows
STREAM_ROWS, PROBE_ROWS = 8192, 32
PART_ROWS = 2048  # of a streamed batch, for one thread
SAME_INPUT = "give every process the same data and the same whole number as random_state"


def core_size(heads: tuple[Head, ...]) -> int:
    return int(np.clip(CORE_CELLS // len(owners(heads)), 2000, assembly.CORE_ROWS))


def choose_core(training: Training) -> tuple[Array, Array]:
    """A sample of the rows, and how many each stands for. Rare classes and scarce labels are favoured.

    Groups stay whole, unless they are so large that only a few would fit.
    """
    size, groups = core_size(training.heads), training.groups
    if len(training) <= size and training.multiplicity is None:
        return np.arange(len(training)), np.ones(len(training))
    given = training.multiplicity
    importance = rarity(responses(training.heads, training.labels), given)
    whole = groups is not None and (groups.max() + 1) * size >= FEWEST_GROUPS * len(training)
    core, multiplicity = importance_sample(np.maximum(importance / RARE, 1), size, groups if whole else None)
    return core, effective(multiplicity * (1 if given is None else given[core]), importance[core])


def split(training: Training) -> tuple[Training, Array]:
    """The kept rows, with all the others as their `further` ones, and their positions.

    An unlabelled row leads the stream, so that a process whose share is empty still adds a zero to every sum.
    """
    kept, multiplicity = choose_core(training)
    core, others = training.take(kept), np.delete(np.arange(len(training)), kept)
    core = replace(core, groups=None if core.groups is None else renumbered(core.groups))
    if not len(others) and training.further is None:
        return core, kept
    probe = row_hashes(core.rows.take(slice(PROBE_ROWS))) % 997
    require_agreement(np.append(probe, [len(training), training.rng.integers(997)]), SAME_INPUT)
    others = others[local_share(len(others))]
    others = others[np.lexsort(training.rows.present[others].T)]  # the graph factorises a matrix per pattern
    parts = [others[start : start + STREAM_ROWS] for start in range(0, len(others), STREAM_ROWS)]
    blank = replace(training.take(slice(1)), labels=np.full_like(training.labels[:1], np.nan))
    further = training.further or Counted(tuple, 0)
    stream = Counted(
        lambda: chain([blank], map(training.take, parts), further), 1 + len(parts) + len(further)
    )
    total = len(training) if training.multiplicity is None else int(training.multiplicity.sum())
    return replace(core, multiplicity=multiplicity, further=stream, total=total), kept


def further_totals[K: Hashable](
    training: Training, add_up: Callable[[Training], list[tuple[K, Array]]]
) -> dict[K, Array]:
    """One pass over the further rows: by key, the total of what `add_up` gives for some of them."""

    def pieces() -> Iterator[tuple[K, Array]]:
        for batch in track(training.further or (), "rows", training.settings.progress):
            # Like gaps go together, since the graph factorises a matrix for each pattern in a part.
            parts = np.array_split(np.lexsort(batch.rows.present.T), -(-len(batch) // PART_ROWS))
            yield from chain(*each(add_up, map(batch.take, parts)))

    return accumulate(pieces())
