"""The files given to one command, on their common rows."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from types import MappingProxyType

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pmtl_bayes.data.ids import join
from pmtl_bayes.data.names import Name, warn
from pmtl_bayes.data.sources import Source, as_source
from pmtl_bayes.errors import InputError
from pmtl_bayes.io.categories import unescape
from pmtl_bayes.io.cells import ColumnType, Notation, type_columns
from pmtl_bayes.io.forms import without_unopened
from pmtl_bayes.io.header import ROW_NAMES, fold
from pmtl_bayes.io.layouts import MAIN, Layout, guessed_layout, layout_line, reshaped
from pmtl_bayes.io.read import read_table
from pmtl_bayes.io.table import Table, is_text

NO_LAYOUTS: Mapping[str, Layout] = MappingProxyType({})

type File = str | None  # the view that a file was given for, or None for the main file
type Paths = Mapping[File, str | Table]  # a table stands for a file of which some rows have been read


def _identifiers(table: Table, name: str) -> pd.Series:
    """A column of ids or groups, as it was written."""
    cells = table[name]
    if is_text(cells):
        cells = unescape(pc.utf8_trim_whitespace(cells))
        return pc.if_else(pc.equal(cells, ""), None, cells).to_pandas()
    return cells.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get).convert_dtypes()


def _read_ids(table: Table, name: str) -> pd.Index:
    ids = pd.Index(_identifiers(table, name), name=name)
    if ids.hasnans:
        raise table.error(
            name, ids.isna().argmax(), "the id is empty; add it, or delete a row of units or notes"
        )
    if not ids.is_unique:
        again = ids.duplicated().argmax()
        first = table.rows[np.argmax(ids == ids[again])]
        advice = "give each row its own id; a column that marks rows of one person goes under `groups`"
        raise table.error(name, again, f"the id {str(ids[again])!r} is also in row {first}; {advice}")
    return ids


def _count_rows(table: Table) -> pd.Index:
    """Numbers from 1, for a table without ids."""
    name = unused_name("row", table.names)
    if table.typed:  # no row was skipped, but this may be a batch or a sample
        return pd.Index(table.rows, name=name)
    if gaps := np.flatnonzero(np.diff(table.rows) > 1).tolist():
        warn(
            f"{table.source}, row {table.rows[gaps[0]] + 1} is empty; empty rows are skipped, and not counted"
        )
    return pd.RangeIndex(1, len(table) + 1, name=name)


def open_tables(paths: Paths, wanted: Collection[str], layouts: Mapping[str, Layout]) -> dict[File, Table]:
    """The files as they are, whose headers hold some of the wanted names or patterns."""
    if not paths:
        raise InputError("give a data file, or one for each view as --view NAME=FILE")
    return {
        file: path
        if isinstance(path, Table)
        else read_table(path, () if (file or MAIN) in layouts else wanted)
        for file, path in paths.items()
    }


def read_tables(
    paths: Paths,
    wanted: Collection[str],
    layouts: Mapping[str, Layout] = NO_LAYOUTS,
    id_name: str | None = None,
) -> dict[File, Table]:
    """The files, each with a row for each sample. `layouts` says which have another shape."""
    tables = open_tables(paths, wanted, layouts)
    for file, table in tables.items():
        others = [other for other in tables.values() if other is not table]
        if (file or MAIN) in layouts:
            table = reshaped(table, layouts[file or MAIN], id_name, wanted)
        elif guess := guessed_layout(table, wanted, others, id_name):
            shape = (
                "transposed, with a column for each sample"
                if guess == "transposed"
                else "a long table of id, variable and value"
            )
            raise InputError(
                f"{table.source} seems to be {shape}; "
                f"in the TOML file, put {layout_line(file, guess)} under [layout]"
            )
        tables[file] = without_unopened(table)
    return tables


def unused_name(name: str, taken: Collection[str]) -> str:
    """A name for a column that is added to the user's."""
    while name in taken:
        name += "_"
    return name


@dataclass(frozen=True)
class Joined:
    """Tables, each one's ids, and all the ids in order of first appearance."""

    tables: dict[File, Table]
    ids: dict[File, pd.Index]
    index: pd.Index
    notation: Notation
    id_name: str | None

    @classmethod
    def of(cls, tables: dict[File, Table], id_name: str | None, notation: Notation) -> Joined:
        """Join tables on a column of ids. Without one, a single table's rows are counted."""
        if id_name is None:
            if len(tables) > 1:
                raise InputError('several files are joined on an id column: name it, as id = "..." or --id')
            ids = {file: _count_rows(table) for file, table in tables.items()}
        else:
            ids = {file: _read_ids(table, id_name) for file, table in tables.items()}
        if len({own.dtype for own in ids.values()}) > 1:
            ids = {file: own.astype("str") for file, own in ids.items()}
        sources: dict[Name, Source] = {}
        for file, table in tables.items():
            outline = pd.DataFrame(np.broadcast_to(False, (len(table), len(set(table.names)))), copy=False)
            outline.index, outline.columns = ids[file], list(set(table.names))
            sources[table.source] = as_source(outline, table.source)
        return cls(tables, ids, join(sources), notation, id_name)

    def file_for(self, view: str) -> File:
        """A view's own file, or else the main one."""
        return view if view in self.tables else None

    def holders(self, name: str) -> list[File]:
        """The files that have a column."""
        return [file for file, table in self.tables.items() if name in table]

    def require(self, name: str) -> list[File]:
        """The files that have a column, which must be at least one."""
        if not self.holders(name):
            next(iter(self.tables.values())).position(name)
        return self.holders(name)

    def align(self, file: File, cells: pd.DataFrame | pd.Series) -> pd.DataFrame | pd.Series:
        """One file's cells on the common rows."""
        return cells.set_axis(self.ids[file]).reindex(self.index)

    def columns(self, file: File, types: Mapping[str, ColumnType]) -> pd.DataFrame:
        """Typed columns of one file, on the common rows."""
        return self.align(file, type_columns(self.tables[file], types, self.notation))

    def numbers(self, name: str) -> pd.Series:
        """A column of numbers, from whichever files have it."""
        return self.merge(
            name,
            {file: self.columns(file, {name: ColumnType("number")})[name] for file in self.require(name)},
        )

    def groups(self, name: str) -> pd.Series:
        """Each row's group, as text."""
        files = self.require(name)
        parts = {
            file: self.align(file, _identifiers(self.tables[file], name).astype("str")) for file in files
        }
        merged = self.merge(name, parts)
        return merged.mask(merged.isin(self.notation.missing_text))

    def merge(self, name: str, parts: Mapping[File, pd.Series]) -> pd.Series:
        """One column from all the files that have it, which must not contradict each other."""
        merged, *others = parts.values()
        for file, cells in zip(list(parts)[1:], others, strict=True):
            both = merged.notna() & cells.notna()
            differ = merged[both].astype(object) != cells[both].astype(object)
            if differ.any():
                at = self.ids[file].get_loc(differ.idxmax())
                raise self.tables[file].error(name, at, "another file has a different value for this id")
            merged = merged.astype(object).where(merged.notna(), cells.astype(object)).convert_dtypes()
        return merged.rename(name)

    def other_names(self, used: Collection[str]) -> list[str]:
        """The files' columns that are not among the used ones."""
        taken = {"", ROW_NAMES, *map(fold, used)}
        return [name for table in self.tables.values() for name in table.names if fold(name) not in taken]
