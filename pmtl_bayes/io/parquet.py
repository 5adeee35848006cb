"""Reading a Parquet file, or a folder of them, a batch of rows at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import dataset, parquet

from pmtl_bayes.arrays import Array
from pmtl_bayes.errors import InputError
from pmtl_bayes.io.header import column_names
from pmtl_bayes.io.table import Table

BATCH_CELLS, BATCH_ROWS = 6_000_000, 16_384  # the most in one batch


class Batch(NamedTuple):
    """Some rows, and their positions from 0 in the file or folder."""

    stored: pa.Table
    positions: Array

    def take(self, index: Array) -> Batch:
        return Batch(self.stored.take(index), self.positions[index])

    @classmethod
    def joined(cls, batches: list[Batch]) -> Batch:
        stored, positions = zip(*batches, strict=True)
        return cls(pa.concat_tables(stored), np.concatenate(positions))


def is_parquet(path: Path) -> bool:
    return path.is_dir() or (path.is_file() and path.suffix.lower() in (".parquet", ".pq"))


class Parquet:
    """A file, or a folder whose subfolders may be named `column=value`. Opening it reads only footers."""

    def __init__(self, path: Path) -> None:
        if not path.exists():
            raise InputError(f"{path}: no such file")
        self.path = path
        self._files: list[tuple[str, dict[str, object], list[int]]] = []  # with their row groups' sizes
        with self._reading():
            found = dataset.dataset(path, format="parquet", partitioning="hive" if path.is_dir() else None)
            self.schema: pa.Schema = found.schema
            for file in found.get_fragments():
                footer = parquet.read_metadata(file.path)
                schemas = [self.schema, footer.schema.to_arrow_schema()]
                self.schema = pa.unify_schemas(schemas, promote_options="permissive")
                sizes = [footer.row_group(k).num_rows for k in range(footer.num_row_groups)]
                self._files.append((file.path, dataset.get_partition_keys(file.partition_expression), sizes))
        self.rows = sum(sum(sizes) for *_, sizes in self._files)
        if not self.rows:
            raise InputError(f"{path} has no rows of data")
        self.step = max(min(BATCH_CELLS // len(self.schema), BATCH_ROWS), 256)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError, PermissionError, MemoryError:
            raise
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{self.path} is damaged, or not Parquet: {error}") from error

    def batches(self, span: slice = slice(None)) -> Iterator[Batch]:
        """The rows of a span in order. Row groups outside it are not read."""
        (start, stop, _), offset = span.indices(self.rows), 0
        for path, keys, sizes in self._files:
            edges = offset + np.cumsum([0, *sizes])
            offset, groups = edges[-1], np.flatnonzero((edges[:-1] < stop) & (edges[1:] > start)).tolist()
            if not groups:
                continue
            at = edges[groups[0]]
            with self._reading(), parquet.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as file:
                for read in file.iter_batches(self.step, groups):
                    positions = np.arange(max(at, start), min(at + len(read), stop))
                    if len(positions):
                        yield Batch(
                            self._conform(read.slice(positions[0] - at, len(positions)), keys), positions
                        )
                    at += len(read)

    def _conform(self, read: pa.RecordBatch, keys: dict[str, object]) -> pa.Table:
        """One file's rows with the columns and types of the whole folder."""
        own = dict(zip(read.schema.names, read.columns, strict=True))
        columns = [
            own[field.name]
            if field.name in own
            else pa.repeat(pa.scalar(keys.get(field.name), field.type), len(read))
            for field in self.schema
        ]
        return pa.Table.from_arrays(columns, schema=self.schema)

    @property
    def _indexes(self) -> list[str | dict]:
        """What pandas saved of an index: the name of a column, or the name and the bounds of a range."""
        return (self.schema.pandas_metadata or {}).get("index_columns", [])

    def _counted_ids(self, positions: Array) -> pd.Index | None:
        for index in self._indexes:
            if isinstance(index, dict) and index["name"] and not self.path.is_dir():
                ids = range(index["start"], index["stop"], index["step"])
                if len(ids) == self.rows:
                    return pd.Index(ids.start + ids.step * positions, name=str(index["name"]))
        return None

    def frame(self, batch: Batch) -> pd.DataFrame:
        """A batch as pandas reads it. Without a saved index, the file's rows are numbered from 1."""
        frame, ids = batch.stored.to_pandas(), self._counted_ids(batch.positions)
        if any(index in self.schema.names for index in self._indexes):
            return frame
        return frame.set_axis(pd.Index(batch.positions + 1, name="row") if ids is None else ids)

    def cells(self, batch: Batch) -> Table:
        """A batch as the command line reads it. An index that pandas saved comes first."""
        columns = dict(zip(batch.stored.column_names, batch.stored.columns, strict=True))
        for index in self._indexes:
            if isinstance(index, str) and index in columns:
                columns = {index: columns.pop(index), **columns}
        if (ids := self._counted_ids(batch.positions)) is not None:
            columns = {ids.name: pa.chunked_array([pa.array(ids)]), **columns}
        names, stored = column_names(list(columns)), list(columns.values())
        return Table(
            str(self.path), names, list(map(_plain, stored)), batch.positions + 1, typed=True, stored=stored
        )


def _plain(column: pa.ChunkedArray) -> pa.Array:
    """A column in its simplest type. Ordered categories stay as they are, since a target needs the order."""
    kind = column.type
    if pa.types.is_dictionary(kind) and not kind.ordered:
        column = column.cast(kind.value_type)
    elif pa.types.is_decimal(kind):
        column = column.cast(pa.int64() if kind.scale == 0 and kind.precision < 19 else pa.float64())
    elif pa.types.is_string_view(kind):
        column = column.cast(pa.large_string())
    return column.combine_chunks()


def read_parquet(path: Path) -> Table:
    """The whole table."""
    file = Parquet(path)
    return file.cells(Batch.joined(list(file.batches())))
