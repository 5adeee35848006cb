"""Reading a Parquet file, or a folder of them."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from pmtl_bayes.data.files.header import column_names
from pmtl_bayes.data.files.table import Table
from pmtl_bayes.errors import InputError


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
    """The table in the file or folder. An index that pandas saved comes first."""
    try:
        stored = parquet.read_table(path)
    except pa.ArrowException as error:
        raise InputError(f"{path} is damaged, or not Parquet: {error}") from error
    columns = dict(zip(stored.column_names, map(_plain, stored.columns), strict=True))
    for index in (stored.schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(index, str) and index in columns:
            columns = {index: columns.pop(index), **columns}
        elif isinstance(index, dict) and index["name"] and not path.is_dir():
            ids = pa.array(range(index["start"], index["stop"], index["step"]))
            columns = {str(index["name"]): ids, **columns} if len(ids) == len(stored) else columns
    rows = np.arange(len(stored)) + 1
    return Table(str(path), column_names(list(columns)), list(columns.values()), rows, typed=True)
