"""Finding the header among a file's first rows, and columns by name in it."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase

from pmtl_bayes.io.numbers import PLAIN

HEAD_ROWS = 60  # how far down the header may be
ROW_NAMES = "row_names"  # what a first column with no name is called
FORMULA_START = r"\s*[=+@-]"
ESCAPED = f"^'({FORMULA_START})"  # text that an apostrophe keeps a spreadsheet from running
_NO_NAME = re.compile(r"|Unnamed: \d+|\.\.\.\d+|__index_level_\d+__")


def fold(text: str) -> str:
    """Text without the differences that people overlook: case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def is_glob(name: str) -> bool:
    return any(character in name for character in "*?[")


def matches(name: str, pattern: str) -> bool:
    return fnmatchcase(fold(name), fold(pattern))


def among(pattern: str, names: Collection[str]) -> list[str]:
    """The names that a name or a pattern stands for. An exact name is never a pattern."""
    if pattern in names:
        return [pattern]
    return [name for name in names if fold(name) == fold(pattern) or matches(name, pattern)]


def column_names(header: Sequence[str]) -> list[str]:
    """Header cells as names. A column with none is called "", or `ROW_NAMES` if it is the first."""
    names = [re.sub(ESCAPED, r"\1", unicodedata.normalize("NFC", cell.strip())) for cell in header]
    names = ["" if _NO_NAME.fullmatch(name) else name for name in names]
    return [names[0] or ROW_NAMES, *names[1:]] if names else names


def header_score(row: Sequence[str], wanted: Collection[str]) -> tuple[int, int]:
    """How many of the wanted names a row holds, and how many of its cells match a wanted pattern."""
    cells = {fold(cell) for cell in row} - {""}
    patterns = [fold(name) for name in wanted if is_glob(name)]
    words = [cell for cell in cells if not re.fullmatch(PLAIN, cell)] if patterns else []
    return (
        len(cells & {fold(name) for name in wanted}),
        sum(any(fnmatchcase(word, pattern) for pattern in patterns) for word in words),
    )


def find_header(head: Sequence[Sequence[str]], wanted: Collection[str]) -> int:
    """The position of the header among the first rows, which may begin with titles and notes.

    It is the row with most of the wanted names or, where no row has any, the first that is about full.
    """
    scores = [header_score(row, wanted) for row in head]
    if max(scores)[0]:
        return scores.index(max(scores))
    filled = [sum(bool(cell.strip()) for cell in row) for row in head]
    enough = min(max(filled), max(2, int(0.75 * max(filled))))
    full = [at for at, count in enumerate(filled) if count >= enough]
    return next((at for at in full if scores[at][1]), full[0])
