"""From a path to a table of cells, whatever the format."""

import re
from collections.abc import Collection
from pathlib import Path

from pmtl_bayes.errors import InputError
from pmtl_bayes.io.delimited import read_delimited
from pmtl_bayes.io.non_data import drop_blank_rows, drop_further_headers, drop_totals
from pmtl_bayes.io.parquet import is_parquet, read_parquet
from pmtl_bayes.io.statistical import READERS, read_mudata, read_statistical
from pmtl_bayes.io.table import Table

_OTHER_FORMATS = {".xls", ".xlsb", ".ods", ".rds", ".rdata", ".json", ".zip", ".h5", ".h5ad", ".feather"}
_OTHER_FORMATS |= {".npz", ".toml", ".pmtl"}


def split_sheet(source: str | Path) -> tuple[Path, str | None]:
    """The file and the sheet in `book.xlsx#sheet`."""
    named = re.fullmatch(r"(.*\.xls[xm])#([^/\\]+)", str(source), re.IGNORECASE)
    return (Path(named[1]), named[2]) if named else (Path(source), None)


def read_table(source: str | Path, wanted: Collection[str] = ()) -> Table:
    """Read a file of any format. The wanted column names or patterns show where the header is."""
    path, sheet = split_sheet(source)
    suffix = path.suffix.lower()
    if not path.exists():
        raise InputError(f"{path}: no such file")
    if not path.is_file() and not path.is_dir():
        raise InputError(f"{path} is a pipe or a device; save the table to a file first")
    if suffix in _OTHER_FORMATS:
        raise InputError(
            f"{path}: a table must be text, Parquet, .xlsx, .sav, .dta, .sas7bdat, .xpt or .h5mu, "
            f"not {suffix}"
        )
    if is_parquet(path):
        table = read_parquet(path)
    elif suffix in READERS:
        table = read_statistical(path)
    elif suffix == ".h5mu":
        table = read_mudata(path)
    else:
        if suffix in (".xlsx", ".xlsm"):
            from pmtl_bayes.io.workbook import read_workbook  # openpyxl is slow to import

            table = read_workbook(path, sheet, wanted)
        else:
            table = read_delimited(path, wanted)
        table = drop_totals(drop_further_headers(drop_blank_rows(table)))
    if not len(table):
        raise InputError(f"{path} has no rows of data")
    return table
