"""A bounded random sample of a Parquet file that misses no rare class, category or column, in one pass."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pmtl_bayes.arrays import Array
from pmtl_bayes.data.limits import MAX_CLASSES
from pmtl_bayes.io.parquet import Batch
from pmtl_bayes.io.table import is_text

SCARCE_LABELS, SCARCE_CELLS = 2_000, 50  # the fewest that are kept of a target, and of any other column


def _known(cells: pa.ChunkedArray) -> Array:
    return ~pc.is_null(cells, nan_is_null=True).to_numpy()


def _values(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return cells.cast(cells.type.value_type) if pa.types.is_dictionary(cells.type) else cells


@dataclass
class Sampler:
    """Gives each row a random key, and keeps the `size` lowest. A group's rows have one key.

    It also keeps the lowest-keyed rows that have each scarce column, and a row for each value of the
    `discrete` columns and of the text ones.
    """

    size: int
    seed: int
    targets: Collection[str]
    discrete: Collection[str]
    groups: str | None
    cutoff: int = field(default=2**64 - 1, init=False)
    scarce: list[str] = field(default_factory=list, init=False)
    seen: dict[str, pa.Array] = field(default_factory=dict, init=False)  # of columns with few values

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

    def _wanted(self, batch: Batch) -> Array:
        """The rows that might earn a place."""
        wanted = self._keys(batch) < self.cutoff
        for name in self.scarce:
            wanted |= _known(batch.stored[name])
        for name, values in self.seen.items():
            wanted |= ~pc.is_in(_values(batch.stored[name]), values).to_numpy()
        return wanted

    def _pruned(self, pool: Batch) -> Batch:
        keys = self._keys(pool)
        order = np.lexsort([pool.positions, keys])
        if len(order) > self.size:
            self.cutoff = min(self.cutoff, int(keys[order[self.size]]))
        drawn = keys[order] < self.cutoff
        topped, first = np.zeros((2, len(order)), bool)
        self.scarce, self.seen = [], {}
        for name, cells in zip(pool.stored.column_names, pool.stored.columns, strict=True):
            known, least = _known(cells)[order], SCARCE_LABELS if name in self.targets else SCARCE_CELLS
            if known[drawn].sum() < least:
                self.scarce.append(name)
                topped |= known & (known.cumsum() <= least) & ~drawn
            if name in self.discrete or is_text(cells) or pa.types.is_dictionary(cells.type):
                values = _values(cells).unique()
                if len(values) <= MAX_CLASSES + 1 and not pa.types.is_null(values.type):
                    self.seen[name], codes = values, pc.index_in(_values(cells), values).to_numpy()[order]
                    first[np.unique(codes, return_index=True)[1]] = True
        return pool.take(order[drawn | first | topped & (topped.cumsum() <= self.size)])
