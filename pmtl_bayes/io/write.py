"""Writing tables, whole or not at all, with users' text kept as text."""

import json
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from pmtl_bayes.errors import InputError
from pmtl_bayes.io.atomic import atomic_path
from pmtl_bayes.io.header import FORMULA_START
from pmtl_bayes.io.numbers import PLAIN
from pmtl_bayes.io.read import split_sheet

SEPARATORS = {".csv": ",", ".tsv": "\t"}
TABLE_SUFFIXES = (*SEPARATORS, ".parquet", ".xlsx")


def check_output(path: Path, inputs: Iterable[str | Path], suffixes: Iterable[str] = ()) -> None:
    """Refuse, before any work is done, an output that cannot be written or would replace an input."""
    for source, _ in map(split_sheet, inputs):
        if source.exists() and path.exists() and path.samefile(source):
            raise InputError(f"{path} is an input of this command; choose another name for the output")
        if source.is_dir() and path.resolve().is_relative_to(source.resolve()):
            raise InputError(f"{path} is inside the input folder {source}; choose another place for it")
    if suffixes and path.suffix.lower() not in suffixes:
        raise InputError(f"{path}: the output's name must end in one of {', '.join(suffixes)}")
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file for the output")
    if not path.parent.is_dir():
        raise InputError(f"{path}: the folder {path.parent} does not exist")


def _defuse(cells: pd.Series) -> pd.Series:
    """Put an apostrophe before text that a spreadsheet would run. Numbers and bare signs need none."""
    if pd.api.types.is_numeric_dtype(cells):
        return cells
    text = cells.astype("str")
    array = pa.array(text.array)
    risky = pc.and_not(
        pc.match_substring_regex(array, f"^{FORMULA_START}"),
        pc.match_substring_regex(array, rf"^\s*({PLAIN}|[+-]+)\s*$"),
    ).fill_null(False)
    return text.mask(np.asarray(risky), "'" + text) if pc.any(risky).as_py() else text


def write_delimited(frames: Iterable[pd.DataFrame], stream: TextIO, separator: str = ",") -> None:
    """Write batches of rows as one CSV table."""
    for number, frame in enumerate(frames):
        safe = pd.concat([_defuse(cells) for _, cells in frame.items()], axis=1)
        header = False if number else _defuse(pd.Series(frame.columns, dtype="str")).tolist()
        safe.to_csv(stream, sep=separator, header=header, index=False, lineterminator="\n")


def _write_parquet(frames: Iterator[pd.DataFrame], path: Path) -> None:
    first = next(frames)
    if not first.columns.is_unique:
        twice = first.columns[first.columns.duplicated()][0]
        raise InputError(f"Parquet cannot hold two columns called {twice!r}; write CSV")
    schema = pa.Schema.from_pandas(first, preserve_index=False)
    for j, column in enumerate(schema):
        if pa.types.is_null(column.type):  # text, of which the first batch has none
            schema = schema.set(j, column.with_type(pa.large_string()))
    about = schema.pandas_metadata
    for column, (_, cells) in zip(about["columns"], first.items(), strict=True):
        if isinstance(cells.dtype, pd.ArrowDtype):  # pandas cannot read back the names of all such types
            gaps = cells.dtype.kind in "iu" and cells.hasnans
            column["numpy_type"] = (
                str(cells.dtype.pyarrow_dtype).title().replace("Ui", "UI") if gaps else "object"
            )
    with parquet.ParquetWriter(path, schema.with_metadata({"pandas": json.dumps(about)})) as writer:
        for frame in chain([first], frames):
            writer.write_table(pa.Table.from_pandas(frame, schema, preserve_index=False))


def write_table(table: pd.DataFrame | Iterable[pd.DataFrame], path: Path) -> None:
    """Write a table's columns, not its index, in the format that the suffix names. It may come in batches."""
    check_output(path, (), TABLE_SUFFIXES)
    suffix, frames = path.suffix.lower(), in_batches(table)
    with atomic_path(path) as draft:
        if suffix == ".parquet":
            _write_parquet(frames, draft)
        elif suffix == ".xlsx":
            from pmtl_bayes.io.write_workbook import write_workbook  # openpyxl is slow to import

            write_workbook(frames, draft)
        else:
            with draft.open("w", encoding="utf-8", newline="") as stream:
                write_delimited(frames, stream, SEPARATORS[suffix])


def in_batches(table: pd.DataFrame | Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    return iter([table] if isinstance(table, pd.DataFrame) else table)
