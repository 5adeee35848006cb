"""Writing values into a copy of the user's table, which keeps its form and its types."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from pmtl_bayes.arrays import Array
from pmtl_bayes.data.names import Name, plain
from pmtl_bayes.data.sources import Cells, Source, is_polars
from pmtl_bayes.data.tables import Table
from pmtl_bayes.inputs import Features, Matrix


class Patch(NamedTuple):
    """Values for the rows that a mask marks, in one column of one source. Either may be new."""

    key: Name
    name: Name
    rows: Array
    values: Array
    place: int  # new columns are added in this order


def patched(table: Table, patches: Sequence[Patch]) -> Features:
    """The user's table, or dict of tables on their common rows. Where patches overlap, the first holds."""
    columns = {key: _columns(table, key) for key in table.sources}
    for patch in sorted(patches, key=lambda patch: patch.place):
        columns.setdefault(patch.key, {}).setdefault(patch.name, np.full(len(table), np.nan))
    for key, name, rows, values, _ in reversed(patches):
        if len(values):
            columns[key][name] = _write(columns[key][name], rows, values)
    tables = {}
    for key, cells in columns.items():
        frame = pd.DataFrame(
            {j: _keep_objects(column, table) for j, column in enumerate(cells.values())}, table.index
        )
        frame.columns = pd.Index(list(cells))
        if key in table.sources:
            tables[key] = _like(table.sources[key], frame)
        else:
            tables[key] = frame if any(s.named for s in table.sources.values()) else frame.to_numpy()
    return tables if table.is_dict else tables[None]


def _keep_objects(cells: Cells, table: Table) -> Cells | pd.Series:
    """Stop pandas from giving a column of objects another type."""
    return pd.Series(cells, table.index, object) if cells.dtype == object else cells


def _columns(table: Table, key: Name) -> dict[Name, Cells]:
    """A source's columns on the table's rows, as NumPy or pandas arrays."""
    source, order = table.sources[key], table.orders[key]
    columns: dict[Name, Cells] = dict.fromkeys(source.names)
    floats = np.flatnonzero([isinstance(dtype, np.dtype) and dtype.kind == "f" for dtype in source.dtypes])
    bulk = floats if source.is_frame else np.arange(len(source.names))
    if len(bulk):
        for j, cells in zip(bulk.tolist(), table.dense(table.starts[key] + bulk).T, strict=True):
            whole = source.kinds[j] != "f" and np.isnan(cells).any()
            columns[source.names[j]] = cells if whole else cells.astype(source.dtypes[j], copy=False)
    for j in np.setdiff1d(np.arange(len(source.names)), bulk).tolist():
        cells = source.cells(j)
        if isinstance(source.dtypes[j], np.dtype):
            cells = np.asarray(cells)
            if order is not None and (order < 0).any() and cells.dtype.kind in "biu":
                cells = pd.array(cells)
        columns[source.names[j]] = (
            cells if order is None else pd.api.extensions.take(cells, order, allow_fill=True)
        )
    return columns


def _write(cells: Cells, rows: Array, values: Array) -> Cells:
    """A copy of a column with new values in some rows, of the same type if that can hold them."""
    if isinstance(cells, np.ndarray) and cells.dtype.kind == "f" and values.dtype != object:
        cells = cells.copy()
        cells[rows] = values
        return cells
    if isinstance(cells, pd.Categorical):
        own = {plain(category): category for category in cells.categories}
        new = [value for value in dict.fromkeys(values.tolist()) if value not in own]
        cells = cells.add_categories(new) if new else cells.copy()
        cells[rows] = [own.get(value, value) for value in values.tolist()]
        return cells
    kind = cells.dtype.kind
    if kind in "biu" and values.dtype != object:
        values = np.round(values.astype(float)).astype(bool if kind == "b" else np.int64)
    merged = np.array(cells, object)
    merged[rows] = values
    if kind == "O" and values.dtype.kind == "f":  # numbers as text, among which there were bounds
        with suppress(ValueError, TypeError):
            return pd.to_numeric(pd.Series(merged)).to_numpy(float)
    if cells.dtype == object:
        return merged
    if kind not in "biuf" or values.dtype != object:
        try:
            return pd.Series(merged).astype(cells.dtype).array
        except TypeError, ValueError, OverflowError, NotImplementedError:
            pass  # such as an Arrow column of nulls alone
    return pd.Series(merged).infer_objects().array


def _like(source: Source, frame: pd.DataFrame) -> Matrix:
    """A frame in the form that a source came in."""
    original = source.original
    if is_polars(original):
        if not hasattr(original, "columns"):
            return type(original)(original.name, frame.iloc[:, 0])
        return _as_polars(frame, original)
    if sparse.issparse(original):
        return type(original)(frame.to_numpy())
    for j, (was, now) in enumerate(zip(source.dtypes, frame.dtypes, strict=False)):
        if isinstance(was, np.dtype) and was.kind in "biu" and now != was and now.kind == was.kind:
            column = frame.iloc[:, j]  # nullable while it had rows to be filled
            frame.isetitem(j, column if column.hasnans else column.astype(was))
    if isinstance(original, pd.Series):
        return frame.iloc[:, 0].rename(original.name)
    if isinstance(original, pd.DataFrame):
        frame.columns = original.columns.append(frame.columns[len(source.names) :])
        frame.columns.names = original.columns.names
    return frame if source.named else frame.to_numpy().reshape(len(frame), *np.shape(original)[1:])


def _as_polars(frame: pd.DataFrame, original: Matrix) -> Matrix:
    """A Polars frame with the original's types, where those can hold the new values."""
    result = type(original)(frame)
    for name, dtype in original.schema.items():
        column = result[name]
        if (
            column.dtype != dtype
            and (cast := column.cast(dtype, strict=False)).null_count() == column.null_count()
        ):
            result = result.with_columns(cast)
    return result
