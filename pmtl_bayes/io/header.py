"""Finding the header among a file's first rows, and columns by name in it."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from itertools import compress, pairwise, takewhile

from pmtl_bayes.errors import InputError
from pmtl_bayes.io.numbers import PLAIN

HEAD_ROWS = 60  # that are searched for the header, not counting notes
MOST_NOTES = 20_000  # rows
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


def is_note(row: Sequence[str]) -> bool:
    """Whether a row has one cell at most, or begins as a comment does."""
    return sum(bool(cell.strip()) for cell in row) < 2 or bool(re.match(r"\s*(#[\s#]|!|%\s|//)", row[0]))


def is_prose(row: Sequence[str]) -> bool:
    """Whether a row could be a sentence that its commas have cut up."""
    return not _is_terse(row) and not any(map(_is_number, row))


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(PLAIN, cell.strip().replace(",", ".")))


def find_header(head: Sequence[Sequence[str]], wanted: Collection[str]) -> int:
    """The position of the header among the first rows, which may begin with titles and notes.

    It is the row with most of the wanted names. Where no row has any, it is the first that is about full and
    starts a run of rows as wide as the table's, and one of short names goes before one of sentences.
    """
    scores, filled = (
        [header_score(row, wanted) for row in head],
        [sum(bool(c.strip()) for c in row) for row in head],
    )
    width = Counter(len(row) for row, n in zip(head[::-1][:30], filled[::-1], strict=False) if n).most_common(
        1
    )
    fits = [not n or abs(len(row) - width[0][0]) <= 1 for row, n in zip(head, filled, strict=True)]
    most = max(compress(filled, fits), default=0)
    full = [at for at, count in enumerate(filled) if count >= min(most, max(2, int(0.75 * most)))]
    if max(scores)[0]:
        return max(range(len(head)), key=lambda at: (scores[at][0], at in full, scores[at][1]))
    rows = [at for at in full if all(fits[at : at + 4]) and not is_note(head[at])] or full
    names = [
        at for at in takewhile(lambda at: not any(map(_is_number, head[at])), rows) if _is_terse(head[at])
    ]
    best = next((at for at in rows if scores[at][1] and at < rows[0] + HEAD_ROWS), rows[0])
    below_notes = names and names[0] + 1 < len(head) and any(map(_is_number, head[names[0] + 1]))
    return names[0] if below_notes and names[0] > best else best


def _is_terse(row: Sequence[str]) -> bool:
    return sum(len(cell.split()) for cell in row) <= 1.5 * len(row)


def refuse_headless(source: str, rows: Sequence[Sequence[str]], wanted: Collection[str]) -> None:
    """Refuse a first row that is like the others: numbers above numbers, and words that come again."""
    header, body = rows[0], [row for row in rows[1:] if len(row) == len(rows[0])]
    if len(body) < 4 or header_score(header, wanted)[0]:
        return
    numbers = [float(cell.replace(",", ".")) for cell in header if _is_number(cell)]
    alike = [
        (_is_number(name) and any(map(_is_number, cells))) or name in cells
        for name, *cells in zip(header, *body, strict=True)
        if name.strip()
    ]
    numbered = len(numbers) > 1 and all(b - a == numbers[1] - numbers[0] > 0 for a, b in pairwise(numbers))
    scale = len(numbers) > 7 and (numbers == sorted(set(numbers)) or numbers[::-1] == sorted(set(numbers)))
    distinct_ids = (
        len(numbers) > 7
        and len(set(numbers)) == len(numbers)
        and not any(n % 1 for n in numbers)
        and not alike[0]
    )
    if sum(alike) >= max(0.7 * len(alike), 2) and not (numbered or scale or distinct_ids):
        raise InputError(
            f"{source} seems to have no header: its first row ({', '.join(header[:4])[:60]}) "
            "is like the others; "
            "add a line of column names above it"
        )
