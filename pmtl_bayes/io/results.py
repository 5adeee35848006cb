"""The estimator's answers as flat tables that begin with the user's ids."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pmtl_bayes.inputs import Features
from pmtl_bayes.io.categories import unescape
from pmtl_bayes.io.dataset import Column, Dataset
from pmtl_bayes.io.joined import File, unused_name
from pmtl_bayes.io.numbers import plain_numbers
from pmtl_bayes.io.table import is_text


def with_ids(frame: pd.DataFrame) -> pd.DataFrame:
    """The index as the first column."""
    frame = frame.rename(columns=str)
    names = [unused_name("row" if name is None else str(name), frame.columns) for name in frame.index.names]
    return frame.reset_index(names=names, allow_duplicates=True)


def _as_stored(cells: pa.Array, typed: bool, as_text: bool) -> pd.Series:
    """A column that passes through. In a typed format it is numbers, if they say exactly the same."""
    if is_text(cells) and not typed:
        cells = unescape(pc.if_else(pc.equal(cells, ""), None, cells))
        numbers = None if as_text else plain_numbers(cells)
        if numbers is not None and pa.array(numbers, from_pandas=True).cast(cells.type).equals(cells):
            return pd.Series(numbers).convert_dtypes()
    return cells.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)


def _part(X: Features, column: Column) -> pd.Series:
    return (X if column.key is None else X[column.key])[column.name]


def _changed(read: pd.Series, filled: pd.Series) -> bool:
    return not read.equals(filled) and bool(
        (read.astype("str") != filled.astype("str"))[filled.notna()].any()
    )


def _filled_column(stored: pd.Series, read: pd.Series, filled: pd.Series, as_text: bool) -> pd.Series:
    """The filled column, with each observed cell as it was written.

    Numbers are written afresh only in a typed format, or where the file had decimal commas or the like.
    """
    if not isinstance(stored.dtype, pd.StringDtype):
        return filled
    if filled.dtype.kind not in "iuf":
        text = filled.astype("str")
        return stored.where(read.notna() & (read.astype("str") == text), text)
    if not as_text:
        return filled
    values = filled.to_numpy(float, na_value=np.nan)
    observed, cells = (
        pd.to_numeric(read, errors="coerce").to_numpy(float, na_value=np.nan) == values,
        pa.array(stored.array),
    )
    written = plain_numbers(cells.filter(observed))
    if written is None or (written != values[observed]).any():
        return filled
    text = pc.if_else(observed, cells, pa.array(values, from_pandas=True).cast(cells.type))
    return pd.Series(text, stored.index, "str")


def _columns(data: Dataset, filled: Features, as_text: bool) -> Iterator[tuple[File, str, pd.Series]]:
    """Each file's columns in their order, and then those of the absent views."""
    files, id_name = data.files, data.files.id_name
    for file, table in files.tables.items():
        features = {
            table.position(str(column.name)): column for column in data.features if file in column.files
        }
        for at, (name, cells) in enumerate(zip(table.names, table.columns, strict=True)):
            if id_name and at == table.position(id_name):
                continue
            column = features.get(at)
            if table.stored and not (column and _changed(_part(data.X, column), _part(filled, column))):
                yield (
                    file,
                    name,
                    files.align(file, pd.Series(pd.arrays.ArrowExtensionArray(table.stored[at]))),
                )
                continue
            stored = files.align(file, _as_stored(cells, table.typed, as_text or at in features))
            if column:
                yield (
                    file,
                    name,
                    _filled_column(stored, _part(data.X, column), _part(filled, column), as_text),
                )
            elif name or stored.notna().any():
                yield file, name, stored
    absent = {(column.key, column.name): column for column in data.features}
    for column in absent.values():
        if not column.files:
            yield str(column.key), str(column.name), _part(filled, column)


def completed(data: Dataset, filled: Features, as_text: bool) -> pd.DataFrame:
    """The user's table or tables as one, with the gaps of the features taken from `filled`.

    A name that several files use is given as "view:name".
    """
    columns = list(_columns(data, filled, as_text))
    owners = pd.Series({(file, name): name for file, name, _ in columns}).value_counts()
    names = [f"{file}:{name}" if file and owners[name] > 1 else name for file, name, _ in columns]
    return pd.concat([cells for _, _, cells in columns], axis=1).set_axis(names, axis=1)
