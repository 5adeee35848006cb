"""Numbers as people write them: 1234.5, 1,234.5, 1.234,5 or 1 234,5."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pmtl_bayes.arrays import Array

MARKS = (".", ",")
PLAIN = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"
_GROUP_MARKS = {".": "[, '’]", ",": "[. '’]"}


def _pattern(mark: str) -> str:
    whole = rf"(\d+|[1-9]\d{{0,2}}({_GROUP_MARKS[mark]}\d{{3}})+)"
    return rf"^[+-]?({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?$"


def _as_floats(cells: pa.Array) -> Array:
    return pc.cast(cells, pa.float64()).to_numpy(zero_copy_only=False)


def plain_numbers(cells: pa.Array) -> Array | None:
    """The numbers in a column that a program wrote, or None if a cell is anything else. The quick path."""
    try:
        values = _as_floats(cells)
    except pa.ArrowInvalid:
        return None
    return values if np.isfinite(values).sum() == len(cells) - cells.null_count else None


def read_numbers(cells: pa.Array, mark: str) -> Array:
    """Text cells as numbers with the given decimal mark, and NaN for each cell that is not one."""
    cells = pc.replace_substring_regex(cells, "[\u00a0\u2009\u202f]", " ")
    cells = pc.replace_substring(cells, "\u2212", "-")
    cells = pc.if_else(pc.match_substring_regex(cells, _pattern(mark)), cells, None)
    cells = pc.replace_substring_regex(cells, _GROUP_MARKS[mark], "")
    return _as_floats(pc.replace_substring(cells, mark, "."))


def readings(cells: pa.Array) -> dict[str, Array]:
    """The column under each decimal mark that reads as many of its cells as any mark does.

    One entry settles the mark. Two mean whole numbers, which are equal under both, or cells such as
    52.000, which are not.
    """
    values = plain_numbers(cells)
    if values is not None:
        # A sample is enough to find a 2.6, which rules out the comma, and spares most columns the search.
        sample = cells.drop_null()[:20]
        if pc.any(pc.invert(pc.match_substring_regex(sample, _pattern(",")))).as_py():
            return {".": values}
        if not pc.any(pc.match_substring(cells, ".")).as_py():
            return dict.fromkeys(MARKS, values)
    found = {mark: read_numbers(cells, mark) for mark in MARKS}
    counts = {mark: np.isfinite(values).sum() for mark, values in found.items()}
    return {mark: found[mark] for mark in MARKS if counts[mark] == max(counts.values())}
