"""REDCap's forms. Each ends in a status column, and has 0 in its checkboxes even if nobody opened it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pmtl_bayes.arrays import Array
from pmtl_bayes.io.table import Table

STATUS, CHECKBOX = "_complete", "___"
STATUSES = ("", "0", "1", "2", "Incomplete", "Unverified", "Complete")


class Form(NamedTuple):
    name: str
    fields: list[int]  # positions in the table
    status: int
    unopened: Array  # rows


def _among(cells: pa.Array, texts: tuple[str, ...]) -> Array:
    return np.asarray(
        pc.is_in(pc.utf8_trim_whitespace(cells.cast(pa.string())).fill_null(""), pa.array(texts))
    )


def forms(table: Table) -> list[Form]:
    """A form takes the columns since the last status, less any first ones that are filled without it."""
    listed, start = [], 0
    for status, name in enumerate(table.names):
        if name.endswith(STATUS) and _among(table.columns[status], STATUSES).all():
            fields = [k for k in range(start, status) if not pa.types.is_nested(table.columns[k].type)]
            unopened = _among(table.columns[status], ("", "0", "Incomplete"))
            blank = {
                k: _among(
                    table.columns[k], ("", "0", "Unchecked") if CHECKBOX in table.names[k] else ("", "NA")
                )
                for k in fields
            }
            while (
                fields
                and unopened.any()
                and CHECKBOX not in table.names[fields[0]]
                and blank[fields[0]][unopened].mean() < 0.2
            ):
                fields.pop(0)
            listed.append(
                Form(
                    name.removesuffix(STATUS), fields, status, np.all([unopened, *map(blank.get, fields)], 0)
                )
            )
            start = status + 1
    return listed


def without_unopened(table: Table) -> Table:
    """The table with gaps in the checkboxes and the status of each form that a row never opened."""
    columns = list(table.columns)
    for form in forms(table) if any(CHECKBOX in name for name in table.names) else ():
        for k in [form.status, *(k for k in form.fields if CHECKBOX in table.names[k])]:
            columns[k] = pc.if_else(form.unopened, None, columns[k])
    return replace(table, columns=columns)
