"""From a path to a table of cells, whatever the format."""

import re
from collections.abc import Collection
from pathlib import Path

from pmtl_bayes.errors import InputError
from pmtl_bayes.io.delimited import read_delimited
from pmtl_bayes.io.non_data import drop_blank_rows, drop_totals
from pmtl_bayes.io.parquet import is_parquet, read_parquet
from pmtl_bayes.io.table import Table
from pmtl_bayes.io.workbook import read_workbook

_OTHER_FORMATS = {".xls", ".xlsb", ".ods", ".sav", ".dta", ".sas7bdat", ".xpt", ".rds", ".rdata", ".json"}
_OTHER_FORMATS |= {".gz", ".zip", ".h5", ".h5ad", ".h5mu", ".feather", ".npz", ".toml", ".pmtl"}


def split_sheet(source: str | Path) -> tuple[Path, str | None]:
    """The file and the sheet in `book.xlsx#sheet`."""
    named = re.fullmatch(r"(.*\.xls[xm])#([^/\\]+)", str(source), re.IGNORECASE)
    return (Path(named[1]), named[2]) if named else (Path(source), None)


def read_table(source: str | Path, wanted: Collection[str] = ()) -> Table:
    """Read CSV, TSV, Parquet or .xlsx. The wanted column names or patterns show where the header is."""
    path, sheet = split_sheet(source)
    suffix = path.suffix.lower()
    if not path.exists():
        raise InputError(f"{path}: no such file")
    if not path.is_file() and not path.is_dir():
        raise InputError(f"{path} is a pipe or a device; save the table to a file first")
    if suffix in _OTHER_FORMATS:
        raise InputError(f"{path}: a table must be CSV, TSV, Parquet or .xlsx, not {suffix}")
    if is_parquet(path):
        table = read_parquet(path)
    else:
        is_workbook = suffix in (".xlsx", ".xlsm")
        table = read_workbook(path, sheet, wanted) if is_workbook else read_delimited(path, wanted)
        table = drop_totals(drop_blank_rows(table))
    if not len(table):
        raise InputError(f"{path} has no rows of data")
    return table
