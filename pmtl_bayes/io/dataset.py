"""Columns of the files, gathered into the `X` and `y` that the estimator takes."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pmtl_bayes.arrays import Array
from pmtl_bayes.data.names import Name
from pmtl_bayes.inputs import Features
from pmtl_bayes.io.cells import ColumnType
from pmtl_bayes.io.joined import File, Joined


@dataclass(frozen=True)
class Column:
    """A column to read, from some files or from none, and the table of a dict `X` that it goes in."""

    name: Name
    type: ColumnType
    files: Sequence[File]
    key: Name = None


@dataclass(frozen=True)
class Dataset:
    """What was read for a command."""

    files: Joined
    features: Sequence[Column]
    X: Features  # a DataFrame, or a dict of them where two files use one name for different features
    y: pd.DataFrame

    @classmethod
    def gather(cls, files: Joined, features: Sequence[Column], targets: Sequence[Column]) -> Dataset:
        """Read the columns. One that is in no file is all gaps."""
        types: dict[File, dict[str, ColumnType]] = defaultdict(dict)
        for column in [*features, *targets]:
            for file in column.files:
                types[file][str(column.name)] = column.type
        frames = {file: files.columns(file, own) for file, own in types.items()}

        def frame(columns: Sequence[Column]) -> pd.DataFrame:
            return pd.DataFrame(
                {column.name: _cells(files, frames, column) for column in columns}, files.index
            )

        by_key: dict[Name, list[Column]] = defaultdict(list)
        for column in features:
            by_key[column.key].append(column)
        parts = {key: frame(columns) for key, columns in by_key.items()}
        return cls(files, features, parts.get(None, parts), frame(targets))


def _cells(files: Joined, frames: Mapping[File, pd.DataFrame], column: Column) -> Array | pd.Series:
    name = str(column.name)
    if not column.files:
        return np.full(len(files.index), np.nan)
    if len(column.files) == 1:
        return frames[column.files[0]][name]
    return files.merge(name, {file: frames[file][name] for file in column.files})
