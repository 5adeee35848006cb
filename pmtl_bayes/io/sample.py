"""A bounded random sample of a Parquet file that misses no rare class, category or column, in one pass."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pmtl_bayes.arrays import Array
from pmtl_bayes.data.limits import MAX_CLASSES
from pmtl_bayes.data.privacy import FEWEST_PEOPLE
from pmtl_bayes.io.parquet import Batch
from pmtl_bayes.io.table import is_text

SCARCE_LABELS, SCARCE_CELLS = 2_000, 50  # the fewest that are kept of a target, and of any other column
ALL = 2**64 - 1


def _known(cells: pa.ChunkedArray) -> Array:
    return ~pc.is_null(cells, nan_is_null=True).to_numpy()


def _values(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return cells.cast(cells.type.value_type) if pa.types.is_dictionary(cells.type) else cells


@dataclass
class Sampler:
    """Gives each row a random key, and keeps the `size` lowest. A group's rows have one key.

    It also keeps the lowest-keyed rows that have each scarce column, and each value of the `discrete` columns
    and of the text ones. A row's chance of being kept is thus the highest cutoff that applies to it.
    """

    size: int
    seed: int
    targets: Collection[str]
    discrete: Collection[str]
    groups: str | None
    cutoff: int = field(default=ALL, init=False)
    scarce: dict[str, int] = field(default_factory=dict, init=False)  # cutoffs
    seen: dict[str, tuple[pa.Array, Array]] = field(
        default_factory=dict, init=False
    )  # values, and their cutoffs

    def draw(self, batches: Iterable[Batch]) -> Batch:
        """The sample, in the file's order."""
        pool: list[Batch] = []
        for batch in batches:
            pool.append(batch.take(np.flatnonzero(self._wanted(batch))))
            if sum(len(part.positions) for part in pool[1:]) > self.size or len(pool) > 64:
                pool = [self._pruned(Batch.joined(pool))]
        sample = self._pruned(Batch.joined(pool))
        return sample.take(sample.positions.argsort())

    def units(self, sample: Batch) -> int:
        """How many groups, or rows, were drawn at random."""
        keys = self._keys(sample)
        return len(np.unique(keys[keys < self.cutoff]))

    def _keys(self, batch: Batch) -> Array:
        units = batch.positions.astype(np.uint64)
        if self.groups is not None:
            members = batch.stored[self.groups]
            names = pc.utf8_trim_whitespace(members.cast(pa.large_string())).fill_null("").to_numpy()
            units = np.where(_known(members) & (names != ""), pd.util.hash_array(names), units)
        return pd.util.hash_array(units + np.uint64(self.seed))

    def _cutoffs(self, batch: Batch) -> Array:
        cutoffs = np.full(len(batch.positions), self.cutoff, np.uint64)
        for name, cutoff in self.scarce.items():
            if cutoff > self.cutoff:
                cutoffs = np.maximum(cutoffs, _known(batch.stored[name]) * np.uint64(cutoff))
        for name, (values, limits) in self.seen.items():
            codes = pc.index_in(_values(batch.stored[name]), values).fill_null(-1).to_numpy()
            cutoffs = np.maximum(cutoffs, np.append(limits, np.uint64(ALL))[codes])
        return cutoffs

    def multiplicity(self, sample: Batch) -> Array:
        """How many of the file's rows each kept one stands for."""
        return ALL / self._cutoffs(sample).astype(float)

    def _wanted(self, batch: Batch) -> Array:
        """The rows that might earn a place."""
        return self._keys(batch) < self._cutoffs(batch)

    def _pruned(self, pool: Batch) -> Batch:
        pool = pool.take(np.lexsort([pool.positions, self._keys(pool)]))
        keys = np.append(self._keys(pool), np.uint64(ALL))
        self.cutoff = min(self.cutoff, int(keys[min(self.size, len(keys) - 1)]))
        share = max(
            self.size // max(len(self.targets), 1), SCARCE_CELLS
        )  # of the rows kept for all targets' sake
        for name, cells in zip(pool.stored.column_names, pool.stored.columns, strict=True):
            least = min(SCARCE_LABELS, share) if name in self.targets else SCARCE_CELLS
            past = np.append(np.flatnonzero(_known(cells))[least:], -1)[0]
            self.scarce[name] = min(self.scarce.get(name, ALL), int(keys[past]))
            if name in self.discrete or is_text(cells) or pa.types.is_dictionary(cells.type):
                values, before = _values(cells).unique(), self.seen.pop(name, None)
                if len(values) <= MAX_CLASSES + 1 and not pa.types.is_null(values.type):
                    codes = pc.index_in(_values(cells), values).to_numpy()
                    least = max(least // max(len(values), 1), 2 * FEWEST_PEOPLE)
                    limits = np.full(len(values), ALL, np.uint64)
                    past = np.flatnonzero(pd.Series(codes).groupby(codes).cumcount() == least)
                    limits[codes[past]] = keys[past]
                    if before is not None:
                        earlier = pc.index_in(values, before[0]).fill_null(-1).to_numpy()
                        limits = np.minimum(limits, np.append(before[1], np.uint64(ALL))[earlier])
                    self.seen[name] = values, limits
        return pool.take(np.flatnonzero(self._wanted(pool)))
